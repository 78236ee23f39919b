"""What state each planned column is in, from listings and the index alone."""

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.index import Index
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.tasks.options import State


class States:
    """`empty` columns are `current` too; the other states of planned columns do not overlap.

    Without `fingerprints`, nothing is stale.
    """

    def __init__(
        self, store: Store, index: Index, planned: Integers, fingerprints: NDArray[np.uint64] | None
    ) -> None:
        missing, flagged, unrecorded, stale, resized, filled = np.zeros((6, len(planned)), bool)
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
            if fingerprints is not None:
                stale[at] |= entries.field("sources", 0)[rows] != fingerprints[at]
        names = ["missing", "damaged", "unrecorded", "stale", "damaged"]
        states = np.select([missing, flagged, unrecorded, stale, resized], names, "current")
        self._columns = {name: planned[states == name] for name in ("current", *names)} | {
            "planned": planned,
            "empty": planned[(states == "current") & ~filled],
            "unplanned": np.setdiff1d(stored, planned),
        }

    def columns(self, *states: State) -> Integers:
        return np.unique(np.concatenate([self._columns[state] for state in states]))

    def count(self, state: State) -> int:
        return len(self._columns[state])
