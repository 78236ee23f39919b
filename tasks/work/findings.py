"""Setting what was read back against the index."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from subzarr.layout.format import metadata
from subzarr.layout.records.index import Index, IndexRow, as_rows
from subzarr.layout.store import ColumnStore
from subzarr.tasks.report import Problem
from subzarr.tasks.work.verify import Comparison, Damage, Inspection


class Findings:
    """Collects findings, and the index rows that record them or clear old ones."""

    def __init__(self, store: ColumnStore, index: Index) -> None:
        self._layout = store.layout
        self._rows = {name: index.rows_of(name) for name in store.arrays}
        self._segments = {name: rows["segment"].to_numpy() for name, rows in self._rows.items()}
        self.findings: list[Problem] = []
        self.corrections: list[IndexRow] = []
        self.unsound: set[int] = set()  # these and the rest hold segments
        self.checked: set[int] = set()
        self.unrecorded: set[int] = set()
        self.miscomputed: dict[int, str] = {}  # what an earlier verify found by recomputing

    def add_inspections(self, inspections: Sequence[Inspection]) -> None:
        for segment, layer, digest, size, damage in inspections:
            self.checked.add(segment)
            row = self._recorded(layer, segment)
            if digest and not row.hash:
                self.unrecorded.add(segment)
            elif digest and digest != row.hash:
                damage = Damage("hash", f"its {layer} values are not those that were written")
            if damage:
                self._add_damage(row, damage)
            elif row.damage and row.damage.startswith("recompute"):  # decoding cannot clear that
                self.miscomputed[segment] = row.damage.partition(": ")[2]
            else:
                self._correct(row, damage=None, bytes=size if row.hash else None)

    def add_comparisons(self, comparisons: Sequence[Comparison]) -> None:
        for segment, layer, damage in comparisons:
            self.checked.add(segment)
            if damage:
                self._add_damage(self._recorded(layer, segment), damage)
            else:
                self._correct(self._recorded(layer, segment), damage=None)

    def _add_damage(self, row: IndexRow, damage: Damage) -> None:
        self.findings.append(Problem.at(self._layout, row.segment, *damage))
        self.unsound.add(row.segment)
        if damage.check != "missing":  # a listing shows that
            self._correct(row, damage=": ".join(damage))

    def renew_doubtful_rows(self, store: ColumnStore, index: Index) -> None:
        """Renew the rows that were in doubt, as in a copied store, and have proved true."""
        doubted = [*self.unsound, *(row.segment for row in self.corrections)]
        for array in store.arrays.values():
            entries = index.entries(array)
            sound = (entries.field("hash", "") != "") & ~np.isin(entries.segments, doubted)
            self.corrections += as_rows(entries.rows.filter(entries.doubtful & sound))

    def _recorded(self, name: str, segment: int) -> IndexRow:
        at, segments = self._segments[name].searchsorted(segment), self._segments[name]
        if at < len(segments) and segments[at] == segment:
            return as_rows(self._rows[name].slice(at, 1))[0]
        return IndexRow(segment, name)

    def _correct(self, row: IndexRow, **changes: Any) -> None:
        if (corrected := replace(row, **changes)) != row:
            self.corrections.append(corrected)


def check_ancestor_ids(store: ColumnStore) -> list[Problem]:
    """The coordinate that other readers rely on, against the grid's arithmetic."""
    name = store.form.own(store.attributes).get("ancestor_coordinate")
    if (
        not name
        or (fault := metadata.coordinate_fault(store.target, store.zarr_format, name, store.layout))
        is None
    ):
        return []
    return [Problem(name, -1, "metadata", fault)]
