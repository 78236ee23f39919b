"""Storing a column, and describing it for the index."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from numpy.typing import NDArray

from subzarr.layout.records.index import IndexRow
from subzarr.layout.store import ColumnStore
from subzarr.tasks.cores import waiting
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.planning.rules import RULE
from subzarr.tasks.work.compute import compute


def write(store: ColumnStore, column: int, values: Mapping[str, NDArray]) -> list[IndexRow]:
    encoded = store.encode_column(column, values)
    rows = [
        replace(IndexRow.describing(part.array, column, part.values, len(part.data)), rule=RULE)
        for part in encoded
    ]
    encoded = [part._replace(values=part.values[:0].copy()) for part in encoded]
    del values  # so that a thread that waits holds only the bytes
    with waiting():
        store.put(encoded)
    return rows


@dataclass(frozen=True)
class Write:
    """Regrid a column and store it."""

    verb: ClassVar[str] = "write"
    plan_ref: PlanRef

    def __call__(self, column: int) -> list[IndexRow]:
        store, plan = self.plan_ref.load()
        sources = int(plan.fingerprints[plan.columns.searchsorted(column)])
        return [
            replace(row, sources=sources)
            for row in write(store, column, compute(plan, column).values)
        ]
