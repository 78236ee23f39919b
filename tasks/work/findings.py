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
        self._columns = {name: rows["column"].to_numpy() for name, rows in self._rows.items()}
        self.findings: list[Problem] = []
        self.corrections: list[IndexRow] = []
        self.checked: set[int] = set()
        self.unrecorded: set[int] = set()
        self.miscomputed: dict[int, str] = {}  # what an earlier verify found by recomputing

    def add_inspections(self, inspections: Sequence[Inspection]) -> None:
        for column, layer, digest, size, damage in inspections:
            self.checked.add(column)
            row = self._recorded(layer, column)
            if digest and not row.hash:
                self.unrecorded.add(column)
            elif digest and digest != row.hash:
                damage = Damage("hash", f"its {layer} values are not those that were written")
            if damage:
                self._add_damage(row, damage)
            elif row.damage and row.damage.startswith("recompute"):  # decoding cannot clear that
                self.miscomputed[column] = row.damage.partition(": ")[2]
            else:
                self._correct(row, damage=None, bytes=size if row.hash else None)

    def add_comparisons(self, comparisons: Sequence[Comparison]) -> None:
        for column, layer, damage in comparisons:
            self.checked.add(column)
            if damage:
                self._add_damage(self._recorded(layer, column), damage)
            else:
                self._correct(self._recorded(layer, column), damage=None)

    def _add_damage(self, row: IndexRow, damage: Damage) -> None:
        self.findings.append(Problem(self._layout.ancestors(row.column), row.column, *damage))
        if damage.check != "missing":  # a listing shows that
            self._correct(row, damage=": ".join(damage))

    def renew_doubtful_rows(self, store: ColumnStore, index: Index) -> None:
        """Renew the rows that were in doubt, as in a copied store, and have proved true."""
        doubted = [problem.column for problem in self.findings] + [
            row.column for row in self.corrections
        ]
        for array in store.arrays.values():
            entries = index.entries(array)
            sound = (entries.field("hash", "") != "") & ~np.isin(entries.columns, doubted)
            self.corrections += as_rows(entries.rows.filter(entries.doubtful & sound))

    def _recorded(self, name: str, column: int) -> IndexRow:
        at, columns = self._columns[name].searchsorted(column), self._columns[name]
        if at < len(columns) and columns[at] == column:
            return as_rows(self._rows[name].slice(at, 1))[0]
        return IndexRow(column, name)

    def _correct(self, row: IndexRow, **changes: Any) -> None:
        if (corrected := replace(row, **changes)) != row:
            self.corrections.append(corrected)


def check_ancestor_ids(store: ColumnStore) -> list[Problem]:
    """The coordinate that other readers rely on, against the grid's arithmetic."""
    name = store.attributes["dggs"]["subzone_layout"].get("ancestor_coordinate")
    if (
        not name
        or (fault := metadata.coordinate_fault(store.target, store.zarr_format, name, store.layout))
        is None
    ):
        return []
    return [Problem(name, -1, "metadata", fault)]
