"""The calls that run a flow. Each raises `RunError`, which holds the `report`, if a column fails.

They import the engine only once the embedded server is starting; see `prefect_access`.
"""

import os
import tempfile
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from subzarr.api.arguments import Sources, checked, recipe_options, source_names
from subzarr.api.prefect_access import run_flow, start_server
from subzarr.errors import InputError
from subzarr.tasks.options import Execution, as_text
from subzarr.tasks.report import Report

if TYPE_CHECKING:
    from subzarr.layout.grid.regions import Box
    from subzarr.layout.targets import Url

_PARAMETER_BYTES = 200_000  # Prefect refuses a flow's parameters past 512 kB


class DryRun(NamedTuple):
    """The ancestors' ids of the columns that a run would write and delete."""

    write: list[str]
    delete: list[str]
    notes: list[str]


def build(
    store: "Url",
    *sources: Sources,
    prune: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    batch: int | None = None,
    dask: str | None = None,
    **options: Any,
) -> Report | DryRun:
    """Regrid rasters into a store. With no sources, resume or update it from its recipe.

    Parameters
    ----------
    store
        A folder, or an s3:// or other fsspec URL.
    sources
        Files, folders, patterns, s3:// prefixes or "copernicus:glo-90", singly or in lists.
    prune
        Drop the data of sources that have vanished, and columns that are no longer planned.
    dry_run
        Change nothing, and return a `DryRun`.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.
    options
        The recipe, as the command takes it: `level`, `method`, `bbox=(west, south, east, north)`,
        `region`, `bands=[1, 2]`, `overviews=[8, 10]` and the other fields of
        `subzarr.tasks.options.Options`.

    Returns
    -------
    A `Report` of what was written and verified.

    Examples
    --------
    >>> subzarr.build("alps.zarr", "copernicus:glo-90", bbox=(5, 43, 17, 48))  # doctest: +SKIP
    """
    execution = checked(Execution, {"workers": workers, "batch": batch, "dask": dask})
    with (
        recipe_options(options) as recipe,
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as listing,
    ):
        server = None if dry_run else start_server()
        from subzarr.tasks.planning.changes import preview
        from subzarr.tasks.planning.recipe import settings_from
        from subzarr.tasks.planning.recorded import open_target

        names = list(settings_from(source_names(sources), recipe).get("sources", ()))
        url = open_target(os.fspath(store))[0].url
        if dry_run:
            layout, changes = preview(url, names, recipe, prune, execution)
            return DryRun(layout.ancestors(changes.write), layout.ancestors(changes.delete), [])
        if sum(map(len, names)) > _PARAMETER_BYTES:
            print(*names, sep="\n", file=listing, flush=True)
            names = [f"@{listing.name}"]
        from subzarr.flows.build import build as flow

        return run_flow(
            flow, server, store=url, sources=names, options=recipe, prune=prune, execution=execution
        )


def backfill(
    store: "Url",
    columns: Iterable[str | int] | str | int = (),
    *,
    bbox: "Box | None" = None,
    dry_run: bool = False,
    workers: int | None = None,
    batch: int | None = None,
    dask: str | None = None,
) -> Report | DryRun:
    """Write the missing columns and those that `verify` found damaged, and no other.

    Parameters
    ----------
    store
        A folder, or an s3:// or other fsspec URL.
    columns
        Write these instead: ancestors' ids as text, or column numbers.
    bbox
        (west, south, east, north) in degrees: only columns that meet this box.
    dry_run
        Change nothing, and return a `DryRun`.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.

    Returns
    -------
    A `Report` of what was written and verified.
    """
    execution = checked(Execution, {"workers": workers, "batch": batch, "dask": dask})
    server = None if dry_run else start_server()
    from subzarr.store import column_store
    from subzarr.tasks.planning.backfills import choose

    opened, box = column_store(store), as_text(bbox)
    named = [
        column if isinstance(column, str) else opened.layout.ancestors(opened.layout.column(column))
        for column in ([columns] if isinstance(columns, str | int) else columns)
    ]
    if dry_run:
        chosen = choose(opened, named, box)
        return DryRun(opened.layout.ancestors(chosen.columns), [], chosen.notes)
    from subzarr.flows.backfill import backfill as flow

    return run_flow(flow, server, store=opened.url, columns=named, bbox=box, execution=execution)


def verify(
    store: "Url",
    *,
    sample: int = 8,
    workers: int | None = None,
    batch: int | None = None,
    dask: str | None = None,
) -> Report:
    """Check the metadata and every column, and recompute a sample. Any finding raises.

    Parameters
    ----------
    store
        A folder, or an s3:// or other fsspec URL.
    sample
        How many columns to recompute from the sources.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.

    Returns
    -------
    A `Report` of what was checked.
    """
    if sample < 0:
        raise InputError(f"--sample cannot be negative: {sample}")
    execution, server = (
        checked(Execution, {"workers": workers, "batch": batch, "dask": dask}),
        start_server(),
    )
    from subzarr.store import column_store

    url = column_store(store).url
    from subzarr.flows.verify import verify as flow

    return run_flow(flow, server, store=url, sample=sample, execution=execution)


def relayout(
    store: "Url",
    new: "Url",
    *,
    profile: "Url | None" = None,
    ancestor_level: int | None = None,
    precision: float | None = None,
    narrow: bool = False,
    workers: int | None = None,
    batch: int | None = None,
    dask: str | None = None,
) -> Report:
    """Copy a store into a new one that is stored differently, and prove the values by hash.

    Parameters
    ----------
    store, new
        The store to copy, and a new folder or URL.
    profile
        "default", "unsharded", "fast", "archival", "julia", or a TOML file.
    ancestor_level
        The level whose subtrees are the new store's columns.
    precision
        Store whole steps of this size. Lossy: a value moves by up to half a step.
    narrow
        Use the smallest type that gives back every value exactly.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.

    Returns
    -------
    A `Report`, whose notes give each layer's hash or error.
    """
    execution, server = (
        checked(Execution, {"workers": workers, "batch": batch, "dask": dask}),
        start_server(),
    )
    from subzarr.layout.format.profiles import load_profile
    from subzarr.store import column_store
    from subzarr.tasks.planning.recorded import open_target

    load_profile(profile or "default")
    urls = {"store": column_store(store).url, "new": open_target(os.fspath(new))[0].url}
    from subzarr.flows.relayout import relayout as flow

    return run_flow(
        flow,
        server,
        **urls,
        profile=as_text(profile),
        ancestor_level=ancestor_level,
        precision=precision,
        narrow=narrow,
        execution=execution,
    )
