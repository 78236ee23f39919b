"""Checking a stored column: by decoding it, or by regridding it again."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.format.metadata import Array
from subzarr.layout.store import ColumnStore, decode_column, hash_tree
from subzarr.tasks.cores import waiting
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.sources.catalog import is_unchanged
from subzarr.tasks.work.compute import compute
from subzarr.tasks.work.protocol import opened

_ROUNDING = 1e-4  # of a column's range: how far two processors' arithmetic may differ
_FLIPS = 1e-5  # of its cells: those that such rounding may push over a threshold


class Damage(NamedTuple):
    check: Literal["missing", "decode", "hash", "recompute"]
    cause: str


class Inspection(NamedTuple):
    """One object as it was read back: its hash and size, or what is wrong with it."""

    column: int
    layer: str
    hash: str | None = None
    bytes: int | None = None
    damage: Damage | None = None


class Comparison(NamedTuple):
    """One layer of a column, set against its sources."""

    column: int
    layer: str
    damage: Damage | None


@dataclass(frozen=True)
class ReadBack:
    """Decode each of a column's objects."""

    verb: ClassVar[str] = "verify"
    url: str
    run: str

    def __call__(self, column: int) -> list[Inspection]:
        store = opened(self.url, self.run)
        return [_inspect(store, array, column) for array in store.arrays.values()]


def _inspect(store: ColumnStore, array: Array, column: int) -> Inspection:
    # Storage with no listings refuses a missing object.
    get = store.target.get if store.target.can_list else store.target.peek
    with waiting():
        data = get(key := array.key(column))
    if data is None:
        return Inspection(column, array.name, damage=Damage("missing", f"{key} is missing"))
    try:
        values = decode_column(array, column, data)
    except DamagedError as error:
        return Inspection(column, array.name, damage=Damage("decode", str(error)))
    return Inspection(column, array.name, hash_tree(array).column(column, values).hex(), len(data))


@dataclass(frozen=True)
class Recompute:
    """Regrid a column again, unless its sources have changed since the store recorded them."""

    verb: ClassVar[str] = "recompute"
    plan_ref: PlanRef

    def __call__(self, column: int) -> list[Comparison]:
        store, plan = self.plan_ref.load()
        files = {plan.pieces[number].file for number in plan.piece_numbers(column)}
        if not all(map(is_unchanged, files)):
            return []
        expected = compute(plan, column).values
        return [_compare(store, column, name, values) for name, values in expected.items()]


def _compare(store: ColumnStore, column: int, name: str, values: NDArray) -> Comparison:
    layer = store.layers[name]
    stored = layer.as_floats(store.read_column(column, name))
    spread = np.fmax.reduce(values, initial=-np.inf) - np.fmin.reduce(values, initial=np.inf)
    slack = _ROUNDING * max(float(spread), 0) + (layer.packing.max_error if layer.packing else 0)
    wrong = (~np.isclose(stored, values, 1e-6, slack, equal_nan=True)).sum()
    if wrong <= _FLIPS * len(values):
        return Comparison(column, name, None)
    cause = f"{wrong:,} cells of {store.arrays[name].key(column)} are not what the sources give"
    return Comparison(column, name, Damage("recompute", cause))
