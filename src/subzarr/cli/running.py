"""The commands that run a flow."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

import subzarr
from subzarr import memory
from subzarr.cli.common import (
    NO_OPTIONS,
    USUAL_EXECUTION,
    ExecutionOptions,
    Json,
    RecipeOptions,
    Time,
    print_json,
)
from subzarr.cli.stopping import stop_on_signals
from subzarr.errors import FormatError, InputError, RunError, some
from subzarr.tasks.report import FailedRunError, Problem, Report


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    """Make this process ready for a flow, and print the report of one that fails."""
    memory.share_one_heap()
    stop_on_signals()
    try:
        yield
    except FailedRunError as error:
        print_report(error.report, as_json)
        raise


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        problems = {
            key: [p._asdict() for p in getattr(report, key)] for key in ("failures", "findings")
        }
        print_json(asdict(report) | problems)
    else:
        print("\n".join(report.summary()))


def build(
    store: str,
    /,
    *sources: str,
    options: RecipeOptions = NO_OPTIONS,
    prune: bool = False,
    dataset: str | None = None,
    dry_run: bool = False,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Regrid rasters into a store. With no sources, resume or update it from its recipe.

    Parameters
    ----------
    store
        A folder, or an s3:// or other fsspec URL.
    sources
        Files, folders, patterns, s3:// prefixes, copernicus:glo-90 or copernicus:glo-30.
    prune
        Drop the data of sources that have vanished, and columns that are no longer planned.
    dataset
        The one to build, in a store of several. By default, all, or the one with these sources.
    dry_run
        Say how many columns would be written and deleted, and change nothing.
    """
    with reporting(as_json):
        done = subzarr.build(
            store,
            sources,
            prune=prune,
            dataset=dataset,
            dry_run=dry_run,
            **dict(execution),
            **dict(options),
        )
    _print_built(done, as_json)


def add(
    store: str,
    /,
    *sources: str,
    options: RecipeOptions = NO_OPTIONS,
    dry_run: bool = False,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Put another dataset into a store, with its own sources and methods.

    Parameters
    ----------
    sources
        As for build. The grid, the levels and the area are the store's.
    dry_run
        Say how many columns would be written, and change nothing.
    """
    with reporting(as_json):
        done = subzarr.add(store, sources, dry_run=dry_run, **dict(execution), **dict(options))
    _print_built(done, as_json)


def remove(store: str, /, *names: str) -> None:
    """Delete a dataset from a store, with all its layers.

    Parameters
    ----------
    names
        The dataset. Where its layers are named apart, as a cube's variables are, each of those.
    """
    print(f"Removed {some(subzarr.remove(store, *names), 20)}.")


def _print_built(done: Any, as_json: bool) -> None:
    if isinstance(done, Report):
        print_report(done, as_json)
    elif as_json:
        print_json({"write": done.write, "delete": done.delete})
    else:
        for verb, ids in {"write": done.write, "delete": done.delete}.items():
            print(f"Would {verb} {len(ids):,} columns{': ' if ids else ''}{some(ids)}.")


def backfill(
    store: str,
    /,
    *,
    columns: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    bbox: str | None = None,
    time: Time = None,
    dry_run: bool = False,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Write the missing columns and those that verify found damaged, and no other.

    Parameters
    ----------
    columns
        Write these instead: ancestors' ids, or column numbers.
    bbox
        WEST,SOUTH,EAST,NORTH in degrees: only columns that meet this box.
    dry_run
        List the columns, and write nothing.
    """
    with reporting(as_json):
        done = subzarr.backfill(
            store, columns, bbox=bbox, time=time, dry_run=dry_run, **dict(execution)
        )
    if isinstance(done, Report):
        print_report(done, as_json)
        return
    ids = done.write
    print(f"Would write {len(ids):,} columns.", *done.notes, sep="\n", file=sys.stderr)
    if as_json:
        print_json({"columns": ids})
    elif ids:
        print(*ids, sep="\n")


def verify(
    store: str,
    /,
    *,
    sample: int = 8,
    time: Time = None,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Check the metadata and every column, and recompute a sample. Exits 1 on any finding.

    Parameters
    ----------
    sample
        How many columns to recompute from the sources.
    """
    try:
        with reporting(as_json):
            print_report(
                subzarr.verify(store, sample=sample, time=time, **dict(execution)), as_json
            )
    except FormatError as error:
        report = Report(
            "verify", store, findings=[Problem("metadata", -1, error.check, str(error))]
        )
        if as_json:
            print_report(report, as_json)
        raise RunError(f"the store's metadata is wrong: {error}") from None


def relayout(
    store: str,
    new: str,
    /,
    *,
    profile: str | None = None,
    ancestor_level: int | None = None,
    precision: float | None = None,
    narrow: bool = False,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Copy a store into a new one that is stored differently, and prove the values by hash.

    Parameters
    ----------
    profile
        default, unsharded, fast, archival, julia, or a TOML file.
    ancestor_level
        The level whose subtrees are the new store's columns.
    precision
        Store whole steps of this size. Lossy: a value moves by up to half a step.
    narrow
        Use the smallest type that gives back every value exactly.
    """
    with reporting(as_json):
        report = subzarr.relayout(
            store, new, profile=profile, ancestor_level=ancestor_level, precision=precision,
            narrow=narrow, **dict(execution),
        )  # fmt: skip
    print_report(report, as_json)


def serve(
    store: str,
    /,
    *,
    cron: str,
    verify_cron: str = "0 6 * * 0",
    timezone: str = "UTC",
    execution: ExecutionOptions = USUAL_EXECUTION,
) -> None:
    """Serve a scheduled build, a scheduled verify, and a backfill to start from Prefect's UI.

    Parameters
    ----------
    cron
        When to build, such as "0 2 * * *".
    verify_cron
        When to verify.
    timezone
        Of both schedules.
    """
    from subzarr.store import column_store
    from subzarr.tasks.planning.recorded import recorded_in

    opened = column_store(store)
    if not recorded_in(opened):
        raise InputError(f"{opened.url} has no recipe; build it once from its sources")
    from subzarr.flows.schedules import serve_store

    serve_store(opened.url, cron, verify_cron, timezone, execution)
