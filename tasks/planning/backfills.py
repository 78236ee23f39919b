"""Choosing what a backfill writes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subzarr.errors import InputError, some
from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid import regions
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import Options, State
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import RecordedBuild, read_recorded
from subzarr.tasks.planning.states import ColumnStates
from subzarr.tasks.planning.survey import plan_for_store

_KEPT: tuple[State, ...] = ("stale", "unrecorded")


class Backfill(NamedTuple):
    previous: RecordedBuild | None
    plan: Plan
    columns: Integers
    notes: list[str]


def choose(store: ColumnStore, named: Sequence[str], bbox: str | None) -> Backfill:
    """The named columns, or else the missing and damaged ones; within `bbox` if it is given."""
    layout, previous = store.layout, read_recorded(store.target)
    wanted = np.unique(
        [_column(layout, word) for text in named for word in text.replace(",", " ").split()]
    ).astype(np.int64)
    plan = plan_for_store(store.url, (), Options(), previous)
    if len(outside := np.setdiff1d(wanted, plan.columns)):
        raise InputError(
            f"no source of the store's recipe meets column {some(layout.ancestors(outside))}"
        )
    states = ColumnStates(store, Index(store), plan.columns, plan)
    columns = wanted if named else states.columns("missing", "damaged")
    if (area := regions.area_of(bbox, None)) is not None:
        columns = regions.columns_meeting(
            layout.grid, area, columns, layout.ancestor_level, layout.level
        )
    kept = {state: len(np.setdiff1d(states.columns(state), columns)) for state in _KEPT}
    notes = [
        f"Kept {n:,} {state} columns; `subzarr build` rewrites those."
        for state, n in kept.items()
        if n
    ]
    return Backfill(previous, plan, columns, notes)


def _column(layout: Layout, word: str) -> int:
    """A word as long as an ancestor's id is one. A plain number of another length is a column's."""
    is_number = word.isdecimal() and str(int(word)) == word
    if len(word) == len(layout.ancestors(0)) or not is_number:
        return layout.column(word)
    return layout.column(int(word))
