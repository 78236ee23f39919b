"""Keeping weights, so that a series computes them once for all its steps and variables.

They are packed into long strips, which reducers take far more quickly than a strip a cell. A cell's
lanes keep their order, so every sum has the bits that it would have had.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from subzarr.cache import ArrayCache
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Floats, Integers
from subzarr.methods.matrices import Matrix
from subzarr.methods.overlaps import NO_SIZES, Overlaps, Pixels
from subzarr.tasks.cores import waiting

CACHE_BYTES = 192 << 20
BYTES_PER_CELL, BYTES_PER_PIXEL = 64, 8  # roughly
_LANES = 512  # in a strip
_WEIGHTS = 1 << 18  # in a batch, roughly

_cache = ArrayCache[Any](CACHE_BYTES)


class Weights(NamedTuple):
    """A subtree's on one raster. `traced` and `sizes` are those of `Areas`."""

    batches: Iterable[Overlaps]
    traced: Integers = np.empty(0, np.int64)
    sizes: Floats = NO_SIZES

    @property
    def nbytes(self) -> int:
        arrays = [array for batch in self.batches for array in batch[:-1]]
        return sum(array.nbytes for array in (*arrays, self.traced, self.sizes))


def kept(key: Hashable, weigh: Callable[[], Weights]) -> Weights:
    """What `weigh` gives, or gave before. `key` must say all that the weights depend on."""

    def weigh_and_pack() -> Weights:
        batches, traced, sizes = weigh()
        packed = [batch._replace(sizes=sizes) for batch in _packed(batches)]
        # A repeat of a raster may well be out of reach, and then none of the rest is needed.
        return Weights(packed, traced.astype(np.int32), sizes) if packed else Weights([])

    return _cache.made(key, weigh_and_pack, waiting)


def kept_matrix(key: Hashable, make: Callable[[], Matrix]) -> Matrix:
    return _cache.made(key, make, waiting)


def _packed(batches: Iterable[Overlaps]) -> Iterator[Overlaps]:
    tables, parts, size = [], [], 0
    for batch in batches:
        first, lanes, width, height, start = batch.strips.T
        at = Ranges(first, first + lanes).ranks()
        by_strip = np.repeat([width, height, lanes, size + start - first], lanes, axis=1)
        by_strip[-1] += at
        tables.append(np.vstack([batch.cells[at], batch.cols[at], batch.rows[at], by_strip]))
        parts.append(batch.weights[: (start + lanes * width * height).max()].copy())
        size += len(parts[-1])
    if not tables:
        return
    table, weights = np.hstack(tables), np.concatenate(parts)
    table = table[:, table[0].argsort(kind="stable")]
    turns = np.arange(table.shape[1]) - table[0].searchsorted(table[0])  # within each cell
    order = np.lexsort((table[3], table[4], turns))
    table, turns = table[:, order], turns[order]
    changes = np.diff([turns, table[3], table[4]], prepend=-1, append=-1).any(axis=0)
    bounds = np.flatnonzero(changes).tolist()
    strips: list[Integers] = []
    for start, stop in pairwise(bounds):
        for lane in range(start, stop, _LANES):
            strips.append(strip := table[:, lane : min(lane + _LANES, stop)])
            size = strip[3].sum() * strip[4, 0] + (size if len(strips) > 1 else 0)
            if size >= _WEIGHTS:
                yield _batch(strips, weights)
                strips = []
    if strips:
        yield _batch(strips, weights)


def _batch(strips: list[Integers], weights: Pixels) -> Overlaps:
    """A strip has rows of cell, col, row, width, height, and its weights' stride and start."""
    lanes, width, height = np.array([(s.shape[1], s[3, 0], s[4, 0]) for s in strips]).T
    sizes = lanes * width * height
    table = np.column_stack([lanes.cumsum() - lanes, lanes, width, height, sizes.cumsum() - sizes])
    cells, cols, rows = np.hstack([strip[:3] for strip in strips]).astype(np.int32, order="C")
    taken = [weights[s[6] + np.outer(np.arange(s[3, 0] * s[4, 0]), s[5])].ravel() for s in strips]
    return Overlaps(table, cells, cols, rows, np.concatenate(taken).astype(np.float32))
