"""Choosing what a build writes and deletes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subzarr.layout.index import Index
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.layout.subzones import Layout
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.plan import Plan
from subzarr.tasks.states import States
from subzarr.tasks.survey import Recorded, check_matches, look, stamped, survey
from subzarr.tasks.workers import worker_count


class Changes(NamedTuple):
    write: Integers
    delete: Integers


def changes_for(store: Store, past: Recorded | None, plan: Plan, prune: bool) -> Changes:
    """An unplanned column goes if a build made it. One written by hand goes only with `prune`."""
    index = Index(store)
    states = States(store, index, plan.columns, plan)
    unplanned = states.columns("unplanned")
    if len(unplanned) and not prune:
        fingerprints = index.rows(next(iter(store.layers)), unplanned)["sources"].fill_null(0)
        built = fingerprints.to_numpy() != 0
        if past:
            built |= np.isin(unplanned, Plan(past.recipe, past.files).columns)
        unplanned = unplanned[built]
    return Changes(states.columns("missing", "damaged", "stale", "unrecorded"), unplanned)


def preview(
    url: str, sources: Sequence[str], options: Options, prune: bool, execution: Execution
) -> tuple[Layout, Changes]:
    """What a build would do, or its refusal. Nothing is written."""
    target, past = look(url)
    plan = stamped(survey(sources, options, past, target.url, prune), past)
    worker_count(execution.workers, layout := plan.recipe.layout, len(plan.recipe.outputs))
    if not target.listing():
        return layout, Changes(plan.columns, plan.columns[:0])
    check_matches(store := Store(target), plan.recipe)
    return layout, changes_for(store, past, plan, prune)
