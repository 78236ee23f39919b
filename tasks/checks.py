"""Setting what was read back against the index."""

from collections.abc import Sequence

import numpy as np

from subzarr.layout import metadata
from subzarr.layout.index import Index, Row
from subzarr.layout.store import Store
from subzarr.tasks.report import Problem


class Checker:
    """Collects findings, and the index rows that record them or clear old ones."""

    def __init__(self, store: Store, index: Index) -> None:
        self._layout = store.layout
        self._rows = {name: index.of(name) for name in store.arrays}
        self._columns = {name: rows["column"].to_numpy() for name, rows in self._rows.items()}
        self.findings: list[Problem] = []
        self.corrections: list[Row] = []
        self.checked: set[int] = set()
        self.unrecorded: set[int] = set()
        self.miscomputed: dict[int, str] = {}  # what an earlier verify found by recomputing

    def take(self, observed: Sequence[Row]) -> None:
        """One column's rows, from `ReadBack` or `Recompute`."""
        self.checked.update(seen["column"] for seen in observed)
        for seen in observed:
            column, row = seen["column"], self._recorded(seen["layer"], seen["column"])
            check, damage = seen.get("check"), seen.get("damage")
            if "hash" in seen and not row.get("hash"):
                self.unrecorded.add(column)
            elif "hash" in seen and seen["hash"] != row["hash"]:
                check, damage = (
                    "hash",
                    f"its {seen['layer']} values are not those that were written",
                )
            if damage:
                self.findings.append(
                    Problem(self._layout.ancestors(column), column, str(check), damage)
                )
                if check != "missing":  # a listing shows that
                    self._correct(row, damage=f"{check}: {damage}")
            elif "hash" in seen and not (row.get("damage") or "").startswith("recompute"):
                self._correct(row, damage=None, bytes=seen["bytes"] if row.get("hash") else None)
            elif seen.get("recomputed"):
                self._correct(row, damage=None)
            elif "hash" in seen:
                self.miscomputed[column] = row["damage"].partition(": ")[2]

    def vouch_for_copies(self, store: Store, index: Index) -> None:
        """Renew the rows that were in doubt, as in a copied store, and have proved true."""
        doubted = [problem.column for problem in self.findings] + [
            row["column"] for row in self.corrections
        ]
        for array in store.arrays.values():
            entries = index.entries(array)
            sound = (entries.field("hash", "") != "") & ~np.isin(entries.columns, doubted)
            self.corrections += entries.rows.filter(entries.doubtful & sound).to_pylist()

    def _recorded(self, name: str, column: int) -> Row:
        at, columns = self._columns[name].searchsorted(column), self._columns[name]
        if at < len(columns) and columns[at] == column:
            return self._rows[name].slice(at, 1).to_pylist()[0]
        return {"column": column, "layer": name}

    def _correct(self, row: Row, **changes: object) -> None:
        if any(row.get(key) != value for key, value in changes.items()):
            self.corrections.append(row | changes)


def check_ancestor_ids(store: Store) -> list[Problem]:
    """The coordinate that other readers rely on, against the grid's arithmetic."""
    name = store.attributes["dggs"]["subzone_layout"].get("ancestor_coordinate")
    if (
        not name
        or (fault := metadata.coordinate_fault(store.target, store.zarr_format, name, store.layout))
        is None
    ):
        return []
    return [Problem(name, -1, "metadata", fault)]
