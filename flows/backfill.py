"""Write the columns that are missing or damaged, or the named ones, and no other."""

from subzarr.flows.build import write_from_sources
from subzarr.flows.run import running
from subzarr.flows.store_flow import store_flow
from subzarr.layout.store import open as open_store
from subzarr.tasks.backfill import choose
from subzarr.tasks.options import Execution
from subzarr.tasks.report import Report
from subzarr.tasks.survey import establish


@store_flow()
def backfill(
    store: str,
    columns: list[str] | None = None,
    bbox: str | None = None,
    execution: Execution | None = None,
) -> Report:
    """`columns` are ancestors' ids; `bbox` is WEST,SOUTH,EAST,NORTH."""
    with running("backfill", store, execution) as run:
        opened = open_store(store, "r+")
        run.fit_workers(opened.layout, len(opened.layers))
        run.vouch_for_old_rows(opened)
        past, plan, chosen, run.report.notes = choose(opened, columns or [], bbox)
        job = establish(opened.target, past, plan)
        run.announce(opened, plan.columns, chosen)
        write_from_sources(run, job, chosen)
        run.close_records(opened, job.revision, plan.columns)
    return run.report
