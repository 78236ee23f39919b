"""The mean of many planes at once, which is most of the work in a series.

Weights are laid out cell by cell, and each pixel's planes side by side, so that one vector
instruction serves them all. The arithmetic is that of `reducers.Mean`, to the bit.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.methods.overlaps import Overlaps, Pixels
from subzarr.methods.reducers import Indices, Totals, with_pixel

PLANES = 32
_TILE = 128  # cells or pixels that are turned about at once, within the processor's cache


class Matrix(NamedTuple):
    """A subtree's weights on several rasters, without those that are 0."""

    cells: Indices  # those that are reached
    lane_ends: Indices  # by cell
    entry_ends: Indices  # by lane
    places: Indices  # by entry, among all the `used` pixels
    weights: NDArray[np.float32]  # by entry
    used: list[Indices]  # by raster, its flat pixels that have any weight

    @classmethod
    def of(cls, rasters: Iterable[tuple[Iterable[Overlaps], tuple[int, int]]]) -> "Matrix":
        """From each raster's weights and shape, in the order in which a reducer would take them."""
        none, used = np.empty(0, np.int32), list[Indices]()
        parts = [(none, none, none, np.empty(0, np.float32))]
        for batches, shape in rasters:
            own, marks = (
                [_entries(batch, shape) for batch in batches],
                np.zeros(shape, bool).ravel(),
            )
            for _, _, pixels, _ in own:
                marks[pixels] = True
            numbers = marks.cumsum(dtype=np.int32) + (sum(map(len, used)) - 1) if own else none
            parts += [(cells, counts, numbers[at], weights) for cells, counts, at, weights in own]
            used.append(np.flatnonzero(marks).astype(np.int32))
        cells, counts, places, weights = map(np.concatenate, zip(*parts, strict=True))
        order, starts = cells.argsort(kind="stable"), counts.cumsum() - counts
        ends = counts[order].cumsum(dtype=np.int32)
        taken = np.repeat(starts[order] - ends + counts[order], counts[order]) + np.arange(
            len(places)
        )
        reached, lanes = np.unique(cells, return_counts=True)
        return cls(reached, lanes.cumsum(dtype=np.int32), ends, places[taken], weights[taken], used)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self[:-1], *self.used))

    def means(
        self, pixels: Sequence[Pixels | None], least: float, out: NDArray, coverage: Totals
    ) -> None:
        """Fill (planes, cells) from each raster's planes, of which there are at most `PLANES`.

        A raster that is not used may be None, and `coverage` may have no planes.
        """
        given = [
            (own, used) for own, used in zip(pixels, self.used, strict=True) if own is not None
        ]
        if not given:
            return
        table, start = np.empty((sum(len(used) for _, used in given), PLANES), given[0][0].dtype), 0
        for own, used in given:
            _gather(own.reshape(len(own), -1), used, table[start : start + len(used)])
            start += len(used)
        _means(*self[:-1], table, least, out, coverage)


@kernel
def _entries(
    overlaps: Overlaps, shape: tuple[int, int]
) -> tuple[Indices, Indices, Indices, NDArray]:
    """Each lane's cell and count of entries, then each entry's flat pixel and weight."""
    cells, counts = np.empty_like(overlaps.cells), np.empty_like(overlaps.cells)
    pixels, weights = np.empty(len(overlaps.weights), np.int32), np.empty_like(overlaps.weights)
    lane, entry = 0, 0
    for first, lanes, width, height, start in overlaps.strips:
        for i in range(lanes):
            row, col, before = overlaps.rows[first + i], overlaps.cols[first + i], entry
            for y in range(max(-row, 0), min(height, shape[0] - row)):
                for x in range(max(-col, 0), min(width, shape[1] - col)):
                    weight = overlaps.weights[start + (y * width + x) * lanes + i]
                    if weight > 0:
                        pixels[entry], weights[entry] = (row + y) * shape[1] + col + x, weight
                        entry += 1
            if entry > before:
                cells[lane], counts[lane] = overlaps.cells[first + i], entry - before
                lane += 1
    return cells[:lane].copy(), counts[:lane].copy(), pixels[:entry].copy(), weights[:entry].copy()


@kernel
def _gather(planes: Pixels, used: Indices, table: Pixels) -> None:
    flat, last = table.ravel(), len(planes) - 1
    for start in range(0, len(used), 4 * _TILE):
        some = used[start : start + 4 * _TILE].view(np.uint32)
        for k in range(0, PLANES, 4):
            a, b = planes[min(k, last)], planes[min(k + 1, last)]
            c, d = planes[min(k + 2, last)], planes[min(k + 3, last)]
            rows = flat[start * PLANES + k :]
            for i in range(len(some)):
                at, pixel = i * PLANES, some[i]
                rows[at], rows[at + 1], rows[at + 2], rows[at + 3] = (
                    a[pixel],
                    b[pixel],
                    c[pixel],
                    d[pixel],
                )


@kernel
def _means(
    cells: Indices,
    lane_ends: Indices,
    entry_ends: Indices,
    places: Indices,
    weights: NDArray,
    table: Pixels,
    least: float,
    out: NDArray,
    coverage: Totals,
) -> None:
    flat, lane, entry = table.ravel(), 0, 0
    areas, bases, excess = (
        np.zeros(PLANES, flat.dtype),
        np.zeros(PLANES, flat.dtype),
        np.zeros(PLANES, flat.dtype),
    )
    covered, totals = np.empty(_TILE * PLANES), np.empty(_TILE * PLANES)
    means = np.empty(_TILE * PLANES, np.float32)
    for start in range(0, len(cells), _TILE):
        some = cells[start : start + _TILE].view(np.uint32)
        covered[:], totals[:] = 0, 0
        for i in range(len(some)):
            while lane < lane_ends[start + i]:
                while entry < entry_ends[lane]:
                    weight, at = weights[entry], np.uint64(places[entry]) * np.uint64(PLANES)
                    for k in range(PLANES):
                        areas[k], bases[k], excess[k] = with_pixel(
                            weight, flat[at + np.uint64(k)], areas[k], bases[k], excess[k]
                        )
                    entry += 1
                for k in range(PLANES):
                    covered[i * PLANES + k] += areas[k]
                    totals[i * PLANES + k] += np.float64(areas[k]) * bases[k] + excess[k]
                    areas[k], excess[k] = 0, 0
                lane += 1
        for j in range(len(means)):
            means[j] = totals[j] / covered[j] if covered[j] >= least else np.nan
        for k in range(len(out)):
            for i in range(len(some)):
                out[k, some[i]] = means[i * PLANES + k]
        for k in range(len(coverage)):
            for i in range(len(some)):
                coverage[k, some[i]] = covered[i * PLANES + k]
