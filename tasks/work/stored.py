"""What a segment already holds, so that only its new and changed steps are regridded."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.format.metadata import Array
from subzarr.layout.records.index import Index, IndexRow, as_rows
from subzarr.layout.store import decode_segment, hash_tree
from subzarr.tasks.cores import waiting
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.planning.rules import RULE


class Stored:
    """One array's object and row. With no row, the object is fetched only if it is `needed`."""

    def __init__(self, plan_ref: PlanRef, array: Array, segment: int, needed: bool) -> None:
        store, block = plan_ref.load()[0], array.layout.block_of(segment)
        self._array, self._segment, self.data = array, segment, None
        self._row = _rows(plan_ref, block, array.name)(segment)
        if self._row or needed:
            with waiting():
                self.data = store.target.get(array.key(segment))

    def read(self) -> tuple[NDArray, NDArray[np.bool_]]:
        """Its steps, with NaN for fill, and whether each is as it was written."""
        array, length = self._array, self._array.block_length
        with suppress(DamagedError):
            if self.data is not None:
                values = decode_segment(array, self._segment, self.data)
                found = hash_tree(array).column(array.layout.column_of(self._segment), values)
                recorded = bytes.fromhex(self._row.hash or "") if self._row else found
                a, b = (
                    np.frombuffer(nodes, "u8").reshape(length, -1) for nodes in (found, recorded)
                )
                steps = values if array.is_series else values[None]
                return array.layer.as_floats(steps), (a == b).all(axis=1)
        return np.empty(0), np.zeros(length, bool)

    @property
    def fingerprints(self) -> NDArray[np.uint64] | None:
        """Of its steps, if its row has them."""
        if not self._row or self._row.sources is None:
            return None
        return np.array(self._row.steps or [self._row.sources], np.uint64)

    @property
    def is_sound(self) -> bool:
        return bool(self._row and self._row.rule == RULE and not self._row.damage)


@lru_cache(8)
def _index(plan_ref: PlanRef, block: int) -> Index:
    return Index(plan_ref.load()[0].only(plan_ref.dataset, [block]))


@lru_cache(256)
def _rows(plan_ref: PlanRef, block: int, name: str) -> Callable[[int], IndexRow | None]:
    """Finds a segment's row, if it has one with a hash."""
    rows = _index(plan_ref, block).rows_of(name)
    rows = rows.filter(rows["hash"].is_valid())
    places = {segment: at for at, segment in enumerate(rows["segment"].to_pylist())}
    return lambda s: as_rows(rows.slice(places[s], 1))[0] if s in places else None
