"""The commands that run a flow."""

import importlib
import os
import sys
import tempfile
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

from subzarr.cli.common import (
    NO_OPTIONS,
    USUAL_EXECUTION,
    ExecutionOptions,
    Json,
    RecipeOptions,
    print_json,
)
from subzarr.cli.stopping import stop_on_signals
from subzarr.errors import FormatError, InputError, RunError
from subzarr.tasks.report import FailedRunError, Problem, Report

_PARAMETER_BYTES = 200_000  # Prefect refuses a flow's parameters past 512 kB


def run_flow(name: str, as_json: bool = False, **parameters: Any) -> None:
    stop_on_signals()
    # Prefect's console log would repeat our report, with a traceback for every failed column.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from subzarr.flows.session import session

    def show(report: Report) -> None:
        if as_json:
            problems = {
                key: [p._asdict() for p in getattr(report, key)] for key in ("failures", "findings")
            }
            print_json(asdict(report) | problems)
        else:
            print("\n".join(report.summary()))

    try:
        with session():
            show(getattr(importlib.import_module(f"subzarr.flows.{name}"), name)(**parameters))
    except FailedRunError as error:
        show(error.report)
        raise


def build(
    store: str,
    /,
    *sources: str,
    options: RecipeOptions = NO_OPTIONS,
    prune: bool = False,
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
    """
    from subzarr.tasks.recipe import settings_from
    from subzarr.tasks.survey import look

    # Before Prefect starts, so that a mistake shows at once and no credential reaches it.
    names = list(settings_from(sources, options).get("sources", ()))
    url = look(store)[0].url
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as listing:
        if sum(map(len, names)) > _PARAMETER_BYTES:
            print(*names, sep="\n", file=listing, flush=True)
            names = [f"@{listing.name}"]
        run_flow(
            "build",
            as_json,
            store=url,
            sources=names,
            options=options,
            prune=prune,
            execution=execution,
        )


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
    from subzarr.layout.store import open as open_store
    from subzarr.tasks.backfill import choose

    opened = open_store(store)
    if not dry_run:
        run_flow(
            "backfill",
            as_json,
            store=opened.url,
            columns=list(columns),
            bbox=bbox,
            execution=execution,
        )
        return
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
    from subzarr.layout.store import open as open_store

    if sample < 0:
        raise InputError(f"--sample cannot be negative: {sample}")
    try:
        url = open_store(store).url
    except FormatError as error:
        finding = Problem("metadata", -1, error.check, str(error))
        if as_json:
            print_json(
                {"kind": "verify", "store": store, "failures": [], "findings": [finding._asdict()]}
            )
        raise RunError(f"the store's metadata is wrong: {error}") from None
    run_flow("verify", as_json, store=url, sample=sample, execution=execution)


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
    from subzarr.layout.profiles import load_profile
    from subzarr.layout.store import open as open_store
    from subzarr.tasks.survey import look

    load_profile(profile or "default")
    run_flow(
        "relayout", as_json, store=open_store(store).url, new=look(new)[0].url, profile=profile,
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
    from subzarr.layout.store import open as open_store
    from subzarr.tasks.survey import recorded

    opened = open_store(store)
    if not recorded(opened.target):
        raise InputError(f"{opened.url} has no recipe; build it once from its sources")
    from subzarr.flows.schedules import serve_store

    serve_store(opened.url, cron, verify_cron, timezone, execution)
