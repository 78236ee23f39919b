"""What state each planned column is in, from listings and the index alone."""

import numpy as np

from subzarr.layout.index import Index
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.tasks import rules
from subzarr.tasks.options import State
from subzarr.tasks.plan import Plan


class States:
    """`empty` columns are `current` too; the other states of planned columns do not overlap.

    Without a `plan`, nothing is stale.
    """

    def __init__(self, store: Store, index: Index, planned: Integers, plan: Plan | None) -> None:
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
