"""The commands that report on a plan or a store, and need no Prefect."""

from dataclasses import asdict
from typing import Annotated, Any, get_args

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
from subzarr.tasks.options import State
from subzarr.tasks.report import size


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
    summary = subzarr.plan(sources, workers=execution.workers, **dict(options))
    if as_json:
        print_json(asdict(summary))
        return
    facts = ("columns", "cells", "tiles", "level", "ancestor_level", "grid")
    print_table(
        [
            *((key.replace("_", " "), getattr(summary, key)) for key in facts),
            ("layers", ", ".join(summary.layers)),
            *[("steps", summary.steps)] * bool(summary.steps),
            ("raw size", size(summary.raw_bytes)),
            ("estimated size", size(summary.estimated_bytes)),
        ]
    )
    for note in summary.notes:
        print(note)


def info(store: str, /, *, as_json: Json = False) -> None:
    """Say what a store holds: its grid, extent, layers, size, sources and last run."""
    facts = subzarr.info(store)
    if as_json:
        print_json(_as_dict(facts))
    else:
        print(facts)


def _as_dict(summary: Any) -> dict[str, Any]:
    facts = {key: value for key, value in vars(summary).items() if not key.startswith("_")}
    return facts | {"last_run": summary.last_run and summary.last_run._asdict()}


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
    found = subzarr.status(store)
    facts, ids = _as_dict(found), found.ids(listed) if listed else None
    if as_json:
        print_json(facts | ({"ids": ids} if listed else {}))
    elif ids is not None:
        print(*ids, sep="\n", end="\n" if ids else "")
    else:
        print_table(
            [*((state, facts[state]) for state in get_args(State)), ("size", size(facts["bytes"]))]
        )
        if found.last_run:
            print(f"Last run: {found.last_run}.")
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
    opened = subzarr.open(store, allow_missing=allow_missing)
    hashes = {name: subzarr.layer_hash(opened, name, recompute) for name in opened.layers}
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
    from subzarr.layout.read.differences import Difference, differences, mismatches
    from subzarr.store import column_store

    one, other = (column_store(subzarr.open(url, allow_missing=allow_missing)) for url in (a, b))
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
    from subzarr.layout.read.costs import describe_costs
    from subzarr.points import points_at
    from subzarr.store import column_store

    opened, point = (
        column_store(subzarr.open(store, allow_missing=True)),
        points_at([at]) if at else None,
    )
    layers = [
        describe_costs(opened, name, point and (point.lon[0], point.lat[0]))
        for name in opened.layers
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
