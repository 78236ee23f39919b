"""Checking a stored column: by decoding it, or by regridding it again."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.format.metadata import Array
from subzarr.layout.store import ColumnStore, decode_segment, hash_tree
from subzarr.tasks.cores import waiting
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.sources.versions import is_unchanged
from subzarr.tasks.work.compute import compute
from subzarr.tasks.work.protocol import DatasetWork
from subzarr.tasks.work.write import checksum_of

_ROUNDING = 1e-4  # of a column's range: how far two processors' arithmetic may differ
_FLIPS = 1e-5  # of its cells: those that such rounding may push over a threshold


class Damage(NamedTuple):
    check: Literal["missing", "decode", "hash", "recompute"]
    cause: str


class Inspection(NamedTuple):
    """One object as it was read back: its hash and size, or what is wrong with it."""

    segment: int
    layer: str
    hash: str | None = None
    bytes: int | None = None
    damage: Damage | None = None


class Comparison(NamedTuple):
    """One layer of a segment, set against its sources."""

    segment: int
    layer: str
    damage: Damage | None


@dataclass(frozen=True)
class ReadBack(DatasetWork):
    """Decode each of a segment's objects."""

    verb: ClassVar[str] = "verify"

    def __call__(self, segment: int) -> list[Inspection]:
        store = self.store
        return [_inspect(store, a, segment) for a in store.arrays.values() if a.has(segment)]


@dataclass(frozen=True)
class Checksum(DatasetWork):
    """A segment with the checksum of its objects, for a run that has just written them."""

    verb: ClassVar[str] = "verify"

    def __call__(self, segment: int) -> tuple[int, int]:
        store = self.store
        with waiting():
            found = [
                store.target.get(a.key(segment)) for a in store.arrays.values() if a.has(segment)
            ]
        return segment, checksum_of(filter(None, found))


def _inspect(store: ColumnStore, array: Array, segment: int) -> Inspection:
    # Storage with no listings refuses a missing object.
    get = store.target.get if store.target.can_list else store.target.peek
    with waiting():
        data = get(key := array.key(segment))
    if data is None:
        return Inspection(segment, array.name, damage=Damage("missing", f"{key} is missing"))
    try:
        values = decode_segment(array, segment, data)
    except DamagedError as error:
        return Inspection(segment, array.name, damage=Damage("decode", str(error)))
    digest = hash_tree(array).column(array.layout.column_of(segment), values).hex()
    return Inspection(segment, array.name, digest, len(data))


@dataclass(frozen=True)
class Recompute:
    """Regrid a segment again, but for steps whose sources have changed since they were recorded."""

    verb: ClassVar[str] = "recompute"
    plan_ref: PlanRef

    def __call__(self, segment: int) -> list[Comparison]:
        store, plan = self.plan_ref.load()
        column, found, unchanged = store.layout.column_of(segment), [], cache(is_unchanged)
        for field in plan.fields(segment):
            slots = plan.slots(field, segment)
            claims = plan.claims(column, field, slots)
            steps = [i for i, own in enumerate(claims) if all(unchanged(c.file) for _, c in own)]
            if not any(claims[i] for i in steps) and any(claims):
                continue
            for name, values in compute(
                plan, column, field, [slots[i] for i in steps]
            ).values.items():
                stored = store.read_segment(segment, name)
                stored = stored[steps] if field.is_series else stored
                found.append(_compare(store.arrays[name], segment, stored, values))
        return found


def _compare(array: Array, segment: int, stored: NDArray, values: NDArray) -> Comparison:
    layer = array.layer
    highest = np.fmax.reduce(values, -1, keepdims=True, initial=-np.inf)
    spread = np.maximum(highest - np.fmin.reduce(values, -1, keepdims=True, initial=np.inf), 0)
    slack = _ROUNDING * spread + (layer.packing.max_error if layer.packing else 0)
    wrong = (~np.isclose(layer.as_floats(stored), values, 1e-6, slack, equal_nan=True)).sum(axis=-1)
    if wrong.max() <= _FLIPS * values.shape[-1]:
        return Comparison(segment, array.name, None)
    cause = f"{wrong.sum():,} cells of {array.key(segment)} are not what the sources give"
    return Comparison(segment, array.name, Damage("recompute", cause))
