"""Where two stores differ, and by how much."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.layout.format.layers import is_fill
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import concurrently


class Difference(NamedTuple):
    layer: str
    ancestor: str
    column: int
    cells: int  # that differ, those of the next two fields included
    only_in_a: int  # that are fill in the other store
    only_in_b: int
    max_difference: float
    mean_difference: float  # absolute, over the cells that differ and are valid in both


def mismatches(a: ColumnStore, b: ColumnStore) -> list[str]:
    """How the stores' layers differ as wholes."""
    notes = [
        f"{name} is only in {s.url}"
        for s, other in ((a, b), (b, a))
        for name in s.layers
        if name not in other.layers
    ]
    types = {
        name: (layer.dtype, b.layers[name].dtype)
        for name, layer in a.layers.items()
        if name in b.layers
    }
    notes += [
        f"{name} has other dates or coordinates in each, so its values are not compared"
        for name in types
        if _labels(a, name) != _labels(b, name)
    ]
    return notes + [
        f"{name} is {x} in one and {y} in the other" for name, (x, y) in types.items() if x != y
    ]


def _labels(store: ColumnStore, name: str) -> list[list[str]]:
    return [store.dimension(dimension).labels() for dimension in store.layers[name].dimensions]


def differences(a: ColumnStore, b: ColumnStore, recompute: bool = False) -> list[Difference]:
    """The columns of `a`'s layout that differ. Those with equal hashes are not read."""
    if (a.layout.level, a.layout.grid) != (b.layout.level, b.layout.grid):
        raise InputError(f"the stores hold different cells: {a.layout} and {b.layout}")
    layout = a.layout

    def compare(name: str, column: int) -> Difference:
        cells = slice(layout.start(column), layout.start(column + 1))
        count, only_a, only_b, most, total = 0, 0, 0, 0.0, 0.0
        for axis in CellAxis(a, name).in_blocks():
            x, y = axis[..., cells], CellAxis(b, name, steps=axis.steps)[..., cells]
            in_x, in_y = ~is_fill(x, a.layers[name].fill), ~is_fill(y, b.layers[name].fill)
            gaps = _gaps(x[in_x & in_y], y[in_x & in_y])
            only_a, only_b = only_a + int((in_x & ~in_y).sum()), only_b + int((in_y & ~in_x).sum())
            count, most, total = count + len(gaps), gaps.max(initial=most), total + gaps.sum()
        sizes = float(most), float(total / max(count, 1))
        return Difference(
            name, layout.ancestors(column), column, count + only_a + only_b, only_a, only_b, *sizes
        )

    work = [
        (name, column)
        for name in a.layers
        if name in b.layers and _labels(a, name) == _labels(b, name)
        for column in _suspects(a.holding(name), b.holding(name), name, recompute).tolist()
    ]
    return [found for found in concurrently(lambda pair: compare(*pair), work, 4) if found.cells]


def _gaps(x: NDArray, y: NDArray) -> NDArray[np.float64]:
    """The differences that are not 0."""
    if any(v.dtype.kind != "f" and v.dtype.itemsize == 8 for v in (x, y)):
        if x.dtype == y.dtype:  # only to spare the slow arithmetic that follows
            x, y = x[x != y], y[x != y]
        x, y = x.astype(object), y.astype(object)  # Python's numbers compare exactly
    else:
        x, y = x.astype(float), y.astype(float)
    return np.abs(x[x != y] - y[x != y]).astype(float)


def _suspects(a: ColumnStore, b: ColumnStore, name: str, recompute: bool) -> Integers:
    grid, level, other = a.layout.grid, a.layout.ancestor_level, b.layout.ancestor_level
    ours, theirs = (Index(store).entries(store.array(name)) for store in (a, b))
    a.check_complete(a.array(name), ours.segments)
    b.check_complete(b.array(name), theirs.segments)
    own, others = a.layout.columns_of(ours.segments), b.layout.columns_of(theirs.segments)
    if other > level:
        return np.union1d(own, grid.ancestor_rank(others, other, level))
    if recompute or other != level or _kind(a.array(name)) != _kind(b.array(name)):
        return np.union1d(own, grid.descendants(others, other, level).ranks())
    both, i, j = np.intersect1d(ours.segments, theirs.segments, True, return_indices=True)
    same = ours.field("hash", "")[i] == theirs.field("hash", "")[j]
    equal = both[same & ours.trusted[i] & theirs.trusted[j]]
    return a.layout.columns_of(np.setdiff1d(np.union1d(ours.segments, theirs.segments), equal))


def _kind(array: Array) -> tuple[np.dtype, str, int]:
    """Equal hashes mean equal cells only between arrays of one type, fill and block."""
    return array.layer.dtype, repr(array.layer.fill), array.block_length
