"""Write the columns that are missing or damaged, or the named ones, and no other."""

from subzarr.errors import some
from subzarr.flows.runtime.run import running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.checking import check_doubtful_rows
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_from_sources
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.backfills import choose
from subzarr.tasks.planning.commit import commit_recipe
from subzarr.tasks.report import Report


@store_flow()
def backfill(
    store: str,
    columns: list[str] | None = None,
    bbox: str | None = None,
    execution: Execution | None = None,
    dry_run: bool = False,
) -> Report:
    """Write the missing columns and those that verify found damaged, and no other.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        columns: Write these instead: ancestors' ids, or column numbers.
        bbox: WEST,SOUTH,EAST,NORTH in degrees: only columns that meet this box.
        dry_run: Name the columns in the run's summary, and write nothing.
        execution: How the run is spread out.
    """
    with running("backfill", store, execution) as run:
        opened = ColumnStore(Target(store), "r+")
        if dry_run:
            found = choose(opened, columns or [], bbox)
            ids = opened.layout.ancestors(found.columns)
            run.report.planned = len(found.plan.columns)
            run.report.notes = [
                f"Would write {len(ids):,} columns: {some(ids, 500)}.",
                *found.notes,
            ]
            run.report.dry_run = True
            return run.report
        run.executor.fit_workers(opened.layout, len(opened.layers))
        check_doubtful_rows(run, opened)
        previous, plan, chosen, run.report.notes = choose(opened, columns or [], bbox)
        plan_ref = commit_recipe(opened.target, previous, plan)
        write_manifest(opened, plan.columns, chosen)
        write_from_sources(run, plan_ref, chosen)
        close_records(run, opened, plan_ref.revision, plan.columns)
    return run.report
