"""What state each planned column is in, from listings and the index alone."""

from dataclasses import dataclass

import numpy as np

from subzarr.errors import InputError, StorageError
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import Options, State
from subzarr.tasks.planning import rules
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import RecordedBuild, check_matches, read_recorded
from subzarr.tasks.planning.survey import plan_for_store


class ColumnStates:
    """`empty` columns are `current` too; the other states of planned columns do not overlap.

    Without a `plan`, nothing is stale.
    """

    def __init__(
        self, store: ColumnStore, index: Index, planned: Integers, plan: Plan | None
    ) -> None:
        missing, flagged, unrecorded, changed, outdated, resized, filled = np.zeros(
            (7, len(planned)), bool
        )
        self.bytes, stored = 0, planned[:0]
        for array in store.arrays.values():
            entries = index.entries(array)
            self.bytes += int(entries.sizes.sum())
            stored = np.union1d(stored, entries.columns)
            missing |= ~np.isin(planned, entries.columns)
            _, at, rows = np.intersect1d(planned, entries.columns, True, return_indices=True)
            recorded = entries.field("bytes", -1)[rows]
            flagged[at] |= entries.field("damage", "")[rows] != ""
            unrecorded[at] |= recorded < 0
            resized[at] |= recorded != entries.sizes[rows]
            filled[at] |= entries.field("valid", 0)[rows] > 0
            if plan:
                changed[at] |= entries.field("sources", 0)[rows] != plan.fingerprints[at]
                if array.name in store.layers:
                    outdated[at] |= rules.outdated(plan, entries, rows)
        unsettled = np.isin(planned, index.unsettled())
        names = ["missing", "damaged", "unrecorded", "stale", "damaged", "unrecorded"]
        conditions = [missing, flagged, unrecorded, changed | outdated, resized, unsettled]
        states = np.select(conditions, names, "current")
        self.outdated = planned[(states == "stale") & ~changed]  # by a rule since corrected
        self._columns = {name: planned[states == name] for name in ("current", *names)} | {
            "planned": planned,
            "empty": planned[(states == "current") & ~filled],
            "unplanned": np.setdiff1d(stored, planned),
        }

    def columns(self, *states: State) -> Integers:
        return np.unique(np.concatenate([self._columns[state] for state in states]))

    def count(self, state: State) -> int:
        return len(self._columns[state])


@dataclass(frozen=True)
class Status:
    store: ColumnStore
    index: Index
    states: ColumnStates
    previous: RecordedBuild | None
    note: str | None  # why today's sources could not be used


def status(store: ColumnStore, as_recorded: bool = False) -> Status:
    """Against today's sources, unless they cannot be listed or the `as_recorded` plan is wanted."""
    index, previous, note = Index(store), read_recorded(store.target), None
    if previous is None:
        written = index.table.filter(index.table["hash"].is_valid())["column"].to_numpy()
        states = ColumnStates(store, index, np.union1d(store.stored_columns(), written), None)
        return Status(
            store,
            index,
            states,
            None,
            "The store has no recipe, so what is stored counts as planned.",
        )
    check_matches(store, previous.recipe)
    plan = None
    try:
        plan = None if as_recorded else plan_for_store(store.url, (), Options(), previous)
    except (InputError, StorageError) as error:
        note = f"Judged by the sources as last recorded, since: {error}"
    plan = plan or Plan(previous.recipe, previous.files)
    return Status(store, index, ColumnStates(store, index, plan.columns, plan), previous, note)
