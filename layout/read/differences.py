"""Where two stores differ, and by how much."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.layout.format.layers import Layer, is_fill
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
    return notes + [
        f"{name} is {x} in one and {y} in the other" for name, (x, y) in types.items() if x != y
    ]


def differences(a: ColumnStore, b: ColumnStore, recompute: bool = False) -> list[Difference]:
    """The columns of `a`'s layout that differ. Those with equal hashes are not read."""
    if (a.layout.level, a.layout.grid) != (b.layout.level, b.layout.grid):
        raise InputError(f"the stores hold different cells: {a.layout} and {b.layout}")
    layout = a.layout

    def compare(name: str, column: int) -> Difference:
        cells = slice(layout.start(column), layout.start(column + 1))
        x, y = (CellAxis(store, name)[cells] for store in (a, b))
        in_x, in_y = ~is_fill(x, a.layers[name].fill), ~is_fill(y, b.layers[name].fill)
        gaps = _gaps(x[in_x & in_y], y[in_x & in_y])
        only = int((in_x & ~in_y).sum()), int((in_y & ~in_x).sum())
        sizes = float(gaps.max(initial=0)), float(gaps.sum() / max(len(gaps), 1))
        return Difference(
            name, layout.ancestors(column), column, len(gaps) + sum(only), *only, *sizes
        )

    work = [
        (name, column)
        for name in a.layers
        if name in b.layers
        for column in _suspects(a, b, name, recompute).tolist()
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
    a.check_complete(ours.columns)
    b.check_complete(theirs.columns)
    if other > level:
        return np.union1d(ours.columns, grid.ancestor_rank(theirs.columns, other, level))
    columns = np.union1d(ours.columns, grid.descendants(theirs.columns, other, level).ranks())
    if recompute or other != level or _kind(a.layers[name]) != _kind(b.layers[name]):
        return columns
    both, i, j = np.intersect1d(ours.columns, theirs.columns, True, return_indices=True)
    same = ours.field("hash", "")[i] == theirs.field("hash", "")[j]
    return np.setdiff1d(columns, both[same & ours.trusted[i] & theirs.trusted[j]])


def _kind(layer: Layer) -> tuple[np.dtype, str]:
    """Equal hashes mean equal cells only between layers of one type and fill."""
    return layer.dtype, repr(layer.fill)
