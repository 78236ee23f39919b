"""Bring a store in line with its recipe and today's sources."""

import numpy as np

from subzarr.errors import some
from subzarr.flows.run import Run, running
from subzarr.flows.store_flow import store_flow
from subzarr.layout.runs import Integers
from subzarr.layout.targets import concurrently
from subzarr.tasks.changes import changes_for
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.report import Report
from subzarr.tasks.survey import Job, establish, look, restore, stamped, survey
from subzarr.tasks.work import Write


@store_flow()
def build(
    store: str,
    sources: list[str] | None = None,
    options: Options | None = None,
    prune: bool = False,
    execution: Execution | None = None,
) -> Report:
    """Plan, create the store once, write every column that is not current, and verify those."""
    with running("build", store, execution) as run:
        (target, past), options, notes = look(store), options or Options(), run.report.notes
        if past and (restored := restore(target, past)):
            notes.append(f"Restored {some(restored)}.")
        plan = stamped(survey(sources or [], options, past, target.url, prune), past)
        run.fit_workers(plan.recipe.layout, len(plan.recipe.outputs))
        if not past:
            notes += plan.recipe.choices(options)
        job = establish(target, past, plan, prune)
        opened = job.load()[0]
        run.vouch_for_old_rows(opened)
        changes = changes_for(opened, past, plan, prune)
        run.announce(opened, plan.columns, np.union1d(*changes))
        write_from_sources(run, job, changes.write)
        deleted = changes.delete[:0]
        if len(changes.delete):
            keys = [
                array.key(c) for array in opened.arrays.values() for c in changes.delete.tolist()
            ]
            with run.recording("the deletions"):
                concurrently(target.delete, keys, target.threads)
                deleted = changes.delete  # their rows stay until then, for the next run to find
                notes.append(f"Pruned {len(deleted):,} columns that are no longer planned.")
        run.close_records(opened, job.revision, plan.columns, deleted)
    return run.report


def write_from_sources(run: Run, job: Job, columns: Integers) -> None:
    store, plan = job.load()
    run.report.planned = len(plan.columns)
    run.write(store, Write(job), plan.in_sweep_order(columns), plan.pixels_per_column())
