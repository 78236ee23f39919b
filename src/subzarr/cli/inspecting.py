"""The commands that report on a plan or a store, and need no Prefect."""

from typing import Annotated, get_args

from cyclopts import Parameter

import subzarr
from subzarr.cli.common import (
    NO_OPTIONS,
    USUAL_EXECUTION,
    AllowMissing,
    ExecutionOptions,
    Json,
    RecipeOptions,
    print_json,
    print_table,
)
from subzarr.errors import InputError
from subzarr.tasks.options import State
from subzarr.tasks.report import size

_USUAL_COMPRESSION = 1.5  # of float32 terrain under the default profile


def plan(
    *sources: str,
    options: RecipeOptions = NO_OPTIONS,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Say what a build of these sources would write, and write nothing.

    Parameters
    ----------
    sources
        Files, folders, patterns, s3:// prefixes, copernicus:glo-90 or copernicus:glo-30.
    """
    from subzarr.tasks.survey import survey
    from subzarr.tasks.workers import worker_count

    if not sources:
        raise InputError("name at least one source")
    planned = survey(sources, options, None)
    recipe, layers = planned.recipe, planned.recipe.layers()
    worker_count(execution.workers, recipe.layout, len(recipe.outputs))  # as a build would refuse
    cell_bytes = sum(layer.stored_dtype.itemsize for layer in layers.values())
    raw = planned.cell_count * cell_bytes
    facts = {
        "columns": len(planned.columns),
        "cells": planned.cell_count,
        "tiles": len(planned.used_files()),
        "level": recipe.level,
        "ancestor_level": recipe.ancestor_level,
        "grid": recipe.grid,
    }
    estimate = round(planned.covered_cell_count * cell_bytes / _USUAL_COMPRESSION)
    if as_json:
        print_json(facts | {"layers": list(layers), "raw_bytes": raw, "estimated_bytes": estimate})
        return
    rows = [(key.replace("_", " "), value) for key, value in facts.items()]
    print_table(
        [
            *rows,
            ("layers", ", ".join(layers)),
            ("raw size", size(raw)),
            ("estimated size", size(estimate)),
        ]
    )
    for choice in recipe.choices(options):
        print(choice)


def status(
    store: str,
    /,
    *,
    listed: Annotated[State | None, Parameter(name="--list")] = None,
    as_json: Json = False,
) -> None:
    """Count a store's columns by state, from listings and the index alone.

    Parameters
    ----------
    listed
        Print the ancestors' ids of the columns in this state.
    """
    from subzarr.tasks.status import status as status_of

    found = status_of(subzarr.open(store))
    facts = found.summary()
    ids = found.store.layout.ancestors(found.states.columns(listed)) if listed else None
    if as_json:
        print_json(facts | ({"ids": ids} if listed else {}))
    elif ids is not None:
        print(*ids, sep="\n", end="\n" if ids else "")
    else:
        print_table(
            [*((state, facts[state]) for state in get_args(State)), ("size", size(facts["bytes"]))]
        )
        if run := facts["last_run"]:
            print(
                f"Last run: {run['kind']} at {run['started']:%Y-%m-%d %H:%M:%S} UTC, "
                f"{run['written']:,} columns written and {run['failed']:,} failed."
            )
        if found.note:
            print(found.note)


def hash(
    store: str,
    /,
    *,
    recompute: bool = False,
    allow_missing: AllowMissing = False,
    as_json: Json = False,
) -> None:
    """Print each layer's content hash, which no choice of storage changes.

    Parameters
    ----------
    recompute
        Read every column, rather than trust the index.
    """
    from subzarr.layout.summaries import layer_hash

    opened = subzarr.open(store, allow_missing=allow_missing)
    hashes = {name: layer_hash(opened, name, recompute) for name in opened.layers}
    if as_json:
        print_json(hashes)
    else:
        print_table((digest, name) for name, digest in hashes.items())


def diff(
    a: str,
    b: str,
    /,
    *,
    recompute: bool = False,
    allow_missing: AllowMissing = False,
    as_json: Json = False,
) -> int:
    """Name the columns in which two stores differ, and say by how much. Exits 1 if any do.

    Parameters
    ----------
    recompute
        Read every column, rather than trust the indexes.
    """
    from subzarr.layout.diff import Difference, differences, mismatches

    one, other = (subzarr.open(url, allow_missing=allow_missing) for url in (a, b))
    found, notes = differences(one, other, recompute), mismatches(one, other)
    if as_json:
        print_json({"columns": [row._asdict() for row in found], "notes": notes})
    else:
        if found:
            rows = [
                (*row[:2], str(row.column), *row[3:6], *(f"{gap:.6g}" for gap in row[6:]))
                for row in found
            ]
            print_table([[name.replace("_", " ") for name in Difference._fields], *rows])
        print(
            *notes, f"{len(found):,} columns differ." if found else "No column differs.", sep="\n"
        )
    return int(bool(found or notes))


def layout(store: str, /, *, at: str | None = None, as_json: Json = False) -> None:
    """Show how each layer is stored, and what reading a window costs under each profile.

    Parameters
    ----------
    at
        LON,LAT of the windows' centre. By default, in the largest column.
    """
    from subzarr.layout.costs import describe
    from subzarr.points import points_at

    opened, point = subzarr.open(store, allow_missing=True), points_at([at]) if at else None
    layers = [
        describe(opened, name, point and (point.lon[0], point.lat[0])) for name in opened.layers
    ]
    if as_json:
        print_json({"zarr_format": opened.zarr_format, "layers": layers})
        return
    for layer in layers:
        shards = f"shards {layer['shards']}" if layer["shards"] else "no shards"
        print(f"{layer['layer']}: {layer['dtype']} {layer['shape']}, Zarr v{opened.zarr_format}")
        print(f"  chunks {layer['chunks']}, {shards}; {layer['codecs']}")
        ratio = layer["compression"] or "-"
        print(f"  {layer['columns']:,} columns, {size(layer['bytes'])}, compression {ratio}")
        for window in layer["windows"]:
            print()
            rows = [
                (
                    name,
                    cost["requests"],
                    size(cost["bytes"]),
                    cost["decoded"],
                    cost["needed"],
                    f"{cost['decoded'] / cost['needed']:,.1f}",
                )
                for name, cost in window["costs"].items()
            ]
            print_table(
                [(window["window"], "requests", "fetched", "decoded", "needed", "ratio"), *rows],
                "  ",
            )
