"""Bring a store in line with its recipe and today's sources."""

from prefect import flow

from subzarr.flows.run import Run, running
from subzarr.layout.index import Index
from subzarr.layout.runs import Integers
from subzarr.layout.targets import concurrently
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.report import Report
from subzarr.tasks.states import States
from subzarr.tasks.survey import Job, establish, look, stamped, survey
from subzarr.tasks.work import Write


@flow(name="subzarr-build", persist_result=False)
def build(
    store: str,
    sources: list[str] | None = None,
    options: Options | None = None,
    prune: bool = False,
    execution: Execution | None = None,
) -> Report:
    """Plan, create the store once, write every column that is not current, and verify those."""
    with running("build", store, execution) as run:
        target, past = look(store)
        plan = stamped(survey(sources or [], options or Options(), past, target.url, prune))
        recipe = plan.recipe
        run.check_memory(recipe.layout, len(recipe.outputs))
        if not past and (not options or options.level is None):
            run.report.notes.append(recipe.level_note())
        job = establish(target, past, plan, prune)
        opened = job.load()[0]
        states = States(opened, Index(opened), plan.columns, plan.fingerprints)
        write_from_sources(run, job, states.columns("missing", "damaged", "stale", "unrecorded"))
        removed = states.columns("unplanned") if prune else plan.columns[:0]
        if len(removed):
            keys = [
                array.key(column) for array in opened.arrays.values() for column in removed.tolist()
            ]
            concurrently(target.delete, keys, target.threads)
            run.report.notes.append(f"Pruned {len(removed):,} columns that are no longer planned.")
        run.close_records(opened, removed)
    return run.report


def write_from_sources(run: Run, job: Job, columns: Integers) -> None:
    store, plan = job.load()
    run.report.planned = len(plan.columns)
    run.write(store, Write(job), plan.in_sweep_order(columns), plan.pixels_per_column())
