"""Write the columns that are missing or damaged, or the named ones, and no other."""

from prefect import flow

from subzarr.flows.build import write_from_sources
from subzarr.flows.run import running
from subzarr.layout.store import open as open_store
from subzarr.tasks.backfill import choose
from subzarr.tasks.options import Execution
from subzarr.tasks.report import Report
from subzarr.tasks.survey import establish


@flow(name="subzarr-backfill", persist_result=False)
def backfill(
    store: str,
    columns: list[str] | None = None,
    bbox: str | None = None,
    execution: Execution | None = None,
) -> Report:
    """`columns` are ancestors' ids; `bbox` is WEST,SOUTH,EAST,NORTH."""
    with running("backfill", store, execution) as run:
        opened = open_store(store, "r+")
        past, plan, chosen, run.report.notes = choose(opened, columns or [], bbox)
        run.check_memory(opened.layout, len(opened.layers))
        write_from_sources(run, establish(opened.target, past, plan), chosen)
        run.close_records(opened)
    return run.report
