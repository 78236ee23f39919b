"""Bring a store in line with its recipe and today's sources."""

from collections.abc import Sequence

import numpy as np

from subzarr.errors import some
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.checking import check_doubtful_rows
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_from_sources
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.grid.types import Integers
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import concurrently
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.planning.changes import changes_for
from subzarr.tasks.planning.commit import commit_recipe, restore
from subzarr.tasks.planning.recorded import open_target
from subzarr.tasks.planning.survey import plan_for_store
from subzarr.tasks.report import Report


@store_flow()
def build(
    store: str,
    sources: list[str] | None = None,
    options: Options | None = None,
    prune: bool = False,
    execution: Execution | None = None,
) -> Report:
    """Plan, create the store once, write every column that is not current, and verify those.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        sources: Files, folders, patterns, prefixes or presets. By default, the store's own.
        options: The recipe. What is left out comes from the store, or suits the sources.
        prune: Drop the data of vanished sources, and columns that are no longer planned.
        execution: How the run is spread out.
    """
    with running("build", store, execution) as run:
        run_build(run, sources or [], options or Options(), prune)
    return run.report


def run_build(run: Run, sources: Sequence[str], options: Options, prune: bool) -> None:
    """The build's steps, on any executor."""
    (target, previous), notes = open_target(run.report.store), run.report.notes
    if previous and (restored := restore(target, previous)):
        notes.append(f"Restored {some(restored)}.")
    plan = plan_for_store(target.url, sources, options, previous, prune)
    run.executor.fit_workers(plan.recipe.layout, len(plan.recipe.outputs))
    if not previous:
        notes += plan.recipe.choices(options)
    plan_ref = commit_recipe(target, previous, plan, prune)
    store = plan_ref.load()[0]
    check_doubtful_rows(run, store)
    changes = changes_for(store, previous, plan, prune)
    write_manifest(store, plan.columns, np.union1d(*changes))
    write_from_sources(run, plan_ref, changes.write)
    deleted = _delete(run, store, changes.delete)
    close_records(run, store, plan_ref.revision, plan.columns, deleted)


def _delete(run: Run, store: ColumnStore, columns: Integers) -> Integers:
    """Gives those that are surely gone. The others keep their rows, for the next run to find."""
    if keys := [array.key(c) for array in store.arrays.values() for c in columns.tolist()]:
        with run.recording("the deletions"):
            concurrently(store.target.delete, keys, store.target.threads)
            run.report.notes.append(f"Pruned {len(columns):,} columns that are no longer planned.")
            return columns
    return NO_COLUMNS
