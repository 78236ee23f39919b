"""Where two stores differ, and by how much."""

from typing import NamedTuple

import numpy as np

from subzarr.errors import InputError
from subzarr.layout.grid import z7
from subzarr.layout.index import Index
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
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


def mismatches(a: Store, b: Store) -> list[str]:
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


def differences(a: Store, b: Store, recompute: bool = False) -> list[Difference]:
    """The columns of `a`'s layout that differ. Those with equal hashes are not read."""
    if (a.layout.level, a.layout.grid) != (b.layout.level, b.layout.grid):
        raise InputError(f"the stores hold different cells: {a.layout} and {b.layout}")
    layout = a.layout

    def compare(name: str, column: int) -> Difference:
        cells = slice(layout.start(column), layout.start(column + 1))
        x, y = (store.layers[name].as_floats(store[name][cells]).astype(float) for store in (a, b))
        with np.errstate(invalid="ignore"):
            gaps = np.abs(x - y)
        gaps = gaps[gaps > 0]
        only = int((np.isnan(y) & ~np.isnan(x)).sum()), int((np.isnan(x) & ~np.isnan(y)).sum())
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


def _suspects(a: Store, b: Store, name: str, recompute: bool) -> Integers:
    grid, level, other = a.layout.grid, a.layout.ancestor_level, b.layout.ancestor_level
    ours, theirs = (Index(store).entries(store.array(name)) for store in (a, b))
    if other > level:
        return np.union1d(ours.columns, grid.ancestor_rank(theirs.columns, other, level))
    columns = np.union1d(ours.columns, z7.descendants(theirs.columns, other, level))
    if recompute or other != level or a.layers[name].dtype != b.layers[name].dtype:
        return columns
    both, i, j = np.intersect1d(ours.columns, theirs.columns, True, return_indices=True)
    same = ours.field("hash", "")[i] == theirs.field("hash", "")[j]
    return np.setdiff1d(columns, both[same & ours.trusted[i] & theirs.trusted[j]])
