"""The commands that run a flow."""

import gc
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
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
    print_json,
)
from subzarr.cli.stopping import stop_on_signals
from subzarr.errors import FormatError, InputError, RunError, some
from subzarr.infra.prefect_server import prefect_server
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.report import FailedRunError, Problem, Report

_PARAMETER_BYTES = 200_000  # Prefect refuses a flow's parameters past 512 kB


@contextmanager
def flow_runner(name: str, as_json: bool = False) -> Iterator[Callable[..., None]]:
    """Gives a function that runs the flow and prints its report.

    Callers check their arguments first, so that a mistake shows at once and no credential
    reaches Prefect. Its embedded server starts meanwhile.
    """
    memory.share_one_heap()
    stop_on_signals()
    # Prefect's console log would repeat our report, with a traceback for every failed column.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

    def run(**parameters: Any) -> None:
        flow = getattr(importlib.import_module(f"subzarr.flows.{name}"), name)
        from subzarr.flows.session import session
        from subzarr.tasks.warm_up import warm_up

        warm_up()
        gc.freeze()  # or every full collection walks all that the imports made
        try:
            with session(started=server):
                _show(flow(**parameters), as_json)
        except FailedRunError as error:
            _show(error.report, as_json)
            raise

    with nullcontext() if os.environ.get("PREFECT_API_URL") else prefect_server() as server:
        yield run


def _show(report: Report, as_json: bool) -> None:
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
    dry_run
        Say how many columns would be written and deleted, and change nothing.
    """
    if dry_run:
        _preview(store, sources, options, prune, execution, as_json)
        return
    with (
        flow_runner("build", as_json) as run,
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as listing,
    ):
        from subzarr.tasks.recipe import settings_from
        from subzarr.tasks.survey import look

        names = list(settings_from(sources, options).get("sources", ()))
        if sum(map(len, names)) > _PARAMETER_BYTES:
            print(*names, sep="\n", file=listing, flush=True)
            names = [f"@{listing.name}"]
        run(
            store=look(store)[0].url,
            sources=names,
            options=options,
            prune=prune,
            execution=execution,
        )


def _preview(
    url: str,
    sources: Sequence[str],
    options: Options,
    prune: bool,
    execution: Execution,
    as_json: bool,
) -> None:
    from subzarr.tasks.changes import preview

    layout, changes = preview(url, sources, options, prune, execution)
    ids = {verb: layout.ancestors(columns) for verb, columns in changes._asdict().items()}
    if as_json:
        print_json(ids)
        return
    for verb, names in ids.items():
        print(f"Would {verb} {len(names):,} columns{': ' if names else ''}{some(names)}.")


def backfill(
    store: str,
    /,
    *,
    columns: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    bbox: str | None = None,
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
    if not dry_run:
        with flow_runner("backfill", as_json) as run:
            run(
                store=subzarr.open(store).url, columns=list(columns), bbox=bbox, execution=execution
            )
        return
    from subzarr.tasks.backfill import choose

    opened = subzarr.open(store)
    chosen = choose(opened, columns, bbox)
    ids = opened.layout.ancestors(chosen.columns)
    print(f"Would write {len(ids):,} columns.", *chosen.notes, sep="\n", file=sys.stderr)
    if as_json:
        print_json({"columns": ids})
    elif ids:
        print(*ids, sep="\n")


def verify(
    store: str,
    /,
    *,
    sample: int = 8,
    execution: ExecutionOptions = USUAL_EXECUTION,
    as_json: Json = False,
) -> None:
    """Check the metadata and every column, and recompute a sample. Exits 1 on any finding.

    Parameters
    ----------
    sample
        How many columns to recompute from the sources.
    """
    if sample < 0:
        raise InputError(f"--sample cannot be negative: {sample}")
    try:
        with flow_runner("verify", as_json) as run:
            run(store=subzarr.open(store).url, sample=sample, execution=execution)
    except FormatError as error:
        report = Report(
            "verify", store, findings=[Problem("metadata", -1, error.check, str(error))]
        )
        if as_json:
            _show(report, as_json)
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
    with flow_runner("relayout", as_json) as run:
        from subzarr.layout.profiles import load_profile
        from subzarr.tasks.survey import look

        load_profile(profile or "default")
        run(
            store=subzarr.open(store).url, new=look(new)[0].url, profile=profile,
            ancestor_level=ancestor_level, precision=precision, narrow=narrow, execution=execution,
        )  # fmt: skip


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
    from subzarr.tasks.survey import recorded

    opened = subzarr.open(store)
    if not recorded(opened.target):
        raise InputError(f"{opened.url} has no recipe; build it once from its sources")
    from subzarr.flows.schedules import serve_store

    serve_store(opened.url, cron, verify_cron, timezone, execution)
