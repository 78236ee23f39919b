"""Choosing what a build writes and deletes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import RecordedBuild, check_matches, open_target
from subzarr.tasks.planning.states import ColumnStates
from subzarr.tasks.planning.survey import plan_for_store
from subzarr.tasks.planning.workers import worker_count


class Changes(NamedTuple):
    write: Integers
    delete: Integers


def changes_for(
    store: ColumnStore, previous: RecordedBuild | None, plan: Plan, prune: bool
) -> Changes:
    """An unplanned column goes if a build made it. One written by hand goes only with `prune`."""
    index = Index(store)
    states = ColumnStates(store, index, plan.columns, plan)
    unplanned = states.columns("unplanned")
    if len(unplanned) and not prune:
        fingerprints = index.rows(next(iter(store.layers)), unplanned)["sources"].fill_null(0)
        built = fingerprints.to_numpy() != 0
        if previous:
            built |= np.isin(unplanned, Plan(previous.recipe, previous.files).columns)
        unplanned = unplanned[built]
    return Changes(states.columns("missing", "damaged", "stale", "unrecorded"), unplanned)


def preview(
    url: str, sources: Sequence[str], options: Options, prune: bool, execution: Execution
) -> tuple[Layout, Changes]:
    """What a build would do, or its refusal. Nothing is written."""
    target, previous = open_target(url)
    plan = plan_for_store(target.url, sources, options, previous, prune)
    worker_count(execution.workers, layout := plan.recipe.layout, len(plan.recipe.outputs))
    if not target.listing():
        return layout, Changes(plan.columns, plan.columns[:0])
    check_matches(store := ColumnStore(target), plan.recipe)
    return layout, changes_for(store, previous, plan, prune)
