"""Bring a store in line with its recipe and today's sources."""

import numpy as np

from subzarr.errors import some
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.checking import check_doubtful_rows
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_from_sources
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.grid.types import Integers
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import concurrently
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.planning.changes import changes_for, unfinished
from subzarr.tasks.planning.commit import commit_recipe, restore
from subzarr.tasks.planning.datasets import Job, Request, jobs_for
from subzarr.tasks.planning.progress import Progress
from subzarr.tasks.planning.recorded import open_target, recorded_at
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.report import Report


@store_flow()
def build(
    store: str,
    sources: list[str] | None = None,
    options: Options | None = None,
    prune: bool = False,
    execution: Execution | None = None,
    dataset: str | None = None,
) -> Report:
    """Plan, create the store once, write every column that is not current, and verify those.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        sources: Files, folders, patterns, prefixes or presets. By default, the store's own.
        options: The recipe. What is left out comes from the store, or suits the sources.
        prune: Drop the data of vanished sources, and columns that are no longer planned.
        execution: How the run is spread out.
        dataset: The one to build, in a store of several. By default, all.
    """
    with running("build", store, execution) as run:
        run_build(run, Request(sources or [], options or Options(), prune, dataset))
    return run.report


@store_flow()
def add(
    store: str,
    sources: list[str],
    options: Options | None = None,
    execution: Execution | None = None,
) -> Report:
    """Put another dataset into a store, and touch none that is there.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        sources: Files, folders, patterns, prefixes or presets.
        options: Its recipe. The grid, the levels and the area are the store's.
        execution: How the run is spread out.
    """
    with running("add", store, execution) as run:
        run_build(run, Request(sources, options or Options(), is_adding=True))
    return run.report


def run_build(run: Run, request: Request) -> None:
    """The steps of both, on any executor."""
    target, notes = open_target(run.report.store), run.report.notes
    if (recorded := recorded_at(target)) and (restored := restore(target, recorded)):
        notes.append(f"Restored {some(restored)}.")
    store = ColumnStore(target, "r+") if recorded or request.is_adding else None
    jobs = jobs_for(target.url, store, recorded, request)
    run.executor.fit_workers(jobs[0].plan.recipe.layout, max(j.plan.recipe.load for j in jobs))
    for job in jobs:
        if not job.previous:
            notes += job.plan.recipe.choices(request.options, has_level=request.is_adding)
        _build_dataset(run, commit_recipe(target, store, job, request.prune), job, request.prune)


def _build_dataset(run: Run, plan_ref: PlanRef, job: Job, prune: bool) -> None:
    store, plan = retry_with_backoff(lambda: unfinished(plan_ref.load()[0], job)), job.plan
    check_doubtful_rows(run, store)
    changes = changes_for(store, job, prune)
    write_manifest(store, plan.columns, np.union1d(*changes))
    progress = Progress(plan, write_from_sources(run, store, plan_ref, changes.write))
    deleted = _delete(run, store, changes.delete)
    close_records(run, store, plan_ref.revision, plan.columns, deleted, progress=progress)


def _delete(run: Run, store: ColumnStore, segments: Integers) -> Integers:
    """Gives those that are surely gone. The others keep their rows, for the next run to find."""
    if keys := [a.key(s) for a in store.arrays.values() for s in segments.tolist() if a.has(s)]:
        with run.recording("the deletions"):
            concurrently(store.target.delete, keys, store.target.threads)
            count = len(store.layout.columns_of(segments))
            run.report.notes.append(f"Pruned {count:,} columns that are no longer planned.")
            return segments
    return NO_COLUMNS
