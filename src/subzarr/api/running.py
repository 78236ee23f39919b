"""The calls that run a flow. Each raises `RunError`, which holds the `report`, if a column fails.

They import the engine only once the embedded server is starting; see `prefect_access`.
"""

import os
import tempfile
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from subzarr.api.arguments import (
    Sources,
    execution_of,
    recipe_options,
    source_names,
    time_as_text,
)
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
    dataset: str | None = None,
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
    dataset
        The one to build, in a store of several. By default, all, or the one with these sources.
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
    execution = execution_of(workers, batch, dask)
    return _build(
        "build", store, sources, options, dry_run, execution, prune=prune, dataset=dataset
    )


def add(
    store: "Url",
    *sources: Sources,
    dry_run: bool = False,
    workers: int | None = None,
    batch: int | None = None,
    dask: str | None = None,
    **options: Any,
) -> Report | DryRun:
    """Put another dataset into a store, and touch none that is there.

    Parameters
    ----------
    store, sources, dry_run, workers, batch, dask
        As `build` takes them.
    options
        The dataset's recipe, such as `layer="people", method="sum"`. The grid, the levels and the
        area are the store's.

    Returns
    -------
    A `Report` of what was written and verified.
    """
    return _build("add", store, sources, options, dry_run, execution_of(workers, batch, dask))


def _build(
    flow: str,
    store: "Url",
    sources: Iterable[Sources],
    options: dict[str, Any],
    dry_run: bool,
    execution: Execution,
    **more: Any,
) -> Report | DryRun:
    with (
        recipe_options(options) as recipe,
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as listing,
    ):
        server = None if dry_run else start_server()
        from subzarr.tasks.planning.changes import preview
        from subzarr.tasks.planning.datasets import Request
        from subzarr.tasks.planning.recorded import open_target
        from subzarr.tasks.planning.settings import settings_from

        names = list(settings_from(source_names(sources), recipe).get("sources", ()))
        url = open_target(os.fspath(store)).url
        if dry_run:
            request = Request(names, recipe, is_adding=flow == "add", **more)
            layout, changes = preview(url, request, execution)
            return DryRun(layout.ancestors(changes.write), layout.ancestors(changes.delete), [])
        if sum(map(len, names)) > _PARAMETER_BYTES:
            print(*names, sep="\n", file=listing, flush=True)
            names = [f"@{listing.name}"]
        from subzarr.flows import build as flows

        parameters = {"store": url, "sources": names, "options": recipe, "execution": execution}
        return run_flow(getattr(flows, flow), server, **parameters, **more)


def backfill(
    store: "Url",
    columns: Iterable[str | int] | str | int = (),
    *,
    bbox: "Box | None" = None,
    time: Any = None,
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
    time
        A date, or a slice of dates: only the blocks of a series that have these steps.
    dry_run
        Change nothing, and return a `DryRun`.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.

    Returns
    -------
    A `Report` of what was written and verified.
    """
    execution = execution_of(workers, batch, dask)
    server = None if dry_run else start_server()
    from subzarr.store import column_store
    from subzarr.tasks.planning.backfills import choose, columns_of

    opened, box = column_store(store), as_text(bbox)
    named = [
        column if isinstance(column, str) else opened.layout.ancestors(opened.layout.column(column))
        for column in ([columns] if isinstance(columns, str | int) else columns)
    ]
    if dry_run:
        chosen = choose(opened, named, box, time)
        ids = opened.layout.ancestors(columns_of(chosen, opened.layout))
        return DryRun(ids, [], [note for dataset in chosen for note in dataset.notes])
    from subzarr.flows.backfill import backfill as flow

    return run_flow(
        flow,
        server,
        store=opened.url,
        columns=named,
        bbox=box,
        time=time_as_text(time),
        execution=execution,
    )


def verify(
    store: "Url",
    *,
    sample: int = 8,
    time: Any = None,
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
        How many columns to recompute from the sources, in each dataset.
    time
        A date, or a slice of dates: only the blocks of a series that have these steps.
    workers, batch, dask
        Columns computed at once (one a core), columns in a task run, and a Dask scheduler's
        address or "local". None of them changes a stored bit.

    Returns
    -------
    A `Report` of what was checked.
    """
    if sample < 0:
        raise InputError(f"--sample cannot be negative: {sample}")
    execution, server = execution_of(workers, batch, dask), start_server()
    from subzarr.store import column_store

    url = column_store(store).url
    from subzarr.flows.verify import verify as flow

    return run_flow(
        flow, server, store=url, sample=sample, time=time_as_text(time), execution=execution
    )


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
    execution, server = execution_of(workers, batch, dask), start_server()
    from subzarr.layout.format.profiles import load_profile
    from subzarr.store import column_store
    from subzarr.tasks.planning.recorded import open_target

    load_profile(profile or "default")
    urls = {"store": column_store(store).url, "new": open_target(os.fspath(new)).url}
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
