"""Write the columns that are missing or damaged, or the named ones, and no other."""

import numpy as np

from subzarr.errors import some
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.checking import check_doubtful_rows
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_from_sources
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.backfills import choose, columns_of
from subzarr.tasks.planning.commit import commit_recipe
from subzarr.tasks.planning.progress import Progress
from subzarr.tasks.planning.recorded import read_recorded
from subzarr.tasks.planning.workers import load_of
from subzarr.tasks.report import Report


@store_flow()
def backfill(
    store: str,
    columns: list[str] | None = None,
    bbox: str | None = None,
    execution: Execution | None = None,
    dry_run: bool = False,
    time: str | None = None,
) -> Report:
    """Write the missing columns and those that verify found damaged, and no other.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        columns: Write these instead: ancestors' ids, or column numbers.
        bbox: WEST,SOUTH,EAST,NORTH in degrees: only columns that meet this box.
        time: A date, or FIRST/LAST: only the blocks of a series that have these steps.
        dry_run: Name the columns in the run's summary, and write nothing.
        execution: How the run is spread out.
    """
    with running("backfill", store, execution) as run:
        run_backfill(run, columns or [], bbox, time, dry_run)
    return run.report


def run_backfill(
    run: Run, columns: list[str], bbox: str | None, time: str | None, dry_run: bool = False
) -> None:
    """Its steps, on any executor."""
    store, report = ColumnStore(Target(run.report.store), "r+"), run.report
    if not dry_run:
        run.executor.fit_workers(store.layout, load_of(store))
        for view in store.by_dataset():
            if read_recorded(view.target, view.dataset.records):
                check_doubtful_rows(run, view)
    chosen = choose(store, columns, bbox, time)
    report.notes = [note for own in chosen for note in own.notes]
    if dry_run:
        ids = store.layout.ancestors(columns_of(chosen, store.layout))
        run.count(
            "planned", store.layout, (c for own in chosen for c in own.job.plan.columns.tolist())
        )
        report.notes.insert(0, f"Would write {len(ids):,} columns: {some(ids, 500)}.")
        report.dry_run = True
        return
    for job, blocks, segments, left, _ in chosen:
        plan_ref = commit_recipe(store.target, store, job)
        view = plan_ref.load()[0].only(plan_ref.dataset, blocks)
        write_manifest(view, job.plan.columns, segments)
        failed = write_from_sources(run, view, plan_ref, segments, afresh=True)
        progress = Progress(job.plan, np.union1d(left, failed), has_seen_all=blocks is None)
        close_records(run, view, plan_ref.revision, job.plan.columns, progress=progress)
