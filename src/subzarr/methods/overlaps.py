"""Cell-pixel weights: what the geometry makes and every method reduces.

A *lane* is a window of pixels whose weights belong to one cell. A *strip* is a run of lanes with
windows of one shape, stored so that loops over its lanes vectorise: pixel (x, y) of lane `i` has
weight `weights[start + (y·width + x)·lanes + i]`. A weight is a fraction of the cell's area, and is
exactly 0 for a pixel that the cell does not touch. Windows may stick out of the raster. Only a
window of one row can be a part of a cell, or have no weight at all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel

Pixels = NDArray[np.floating]  # (rows, columns), NaN where not valid

MAX_WIDTH = 4096  # of a raster that the kernels take; wider ones come in pieces
_WEIGHTS = 1 << 18  # with its lanes, a batch stays in the processor's cache
_LANES = 1 << 16
_STRIPS = 1 << 13
NO_SIZES = np.empty(0)


class Overlaps(NamedTuple):
    strips: NDArray[np.int64]  # rows of (first lane, lanes, width, height, start)
    cells: NDArray[np.int32]  # by lane, as are the next two
    cols: NDArray[np.int32]
    rows: NDArray[np.int32]
    weights: NDArray[np.float32]
    sizes: NDArray[np.float64] = NO_SIZES  # by cell, in the units of `Frame.row_areas`; for sums

    @classmethod
    def buffer(cls, sizes: NDArray[np.float64]) -> "Overlaps":
        cells, cols, rows = np.empty((3, _LANES), np.int32)
        strips = np.empty((_STRIPS, 5), np.int64)
        return cls(strips, cells, cols, rows, np.empty(_WEIGHTS, np.float32), sizes)

    def first(self, count: int) -> "Overlaps":
        return self._replace(strips=self.strips[:count])


@kernel
def add_strip(out: Overlaps, count: int, lanes: int, width: int, height: int) -> tuple[int, int]:
    """Make room after `count` strips; gives the first lane and the start, or -1s if full."""
    first, start = 0, 0
    if count:
        strips, last = out.strips, count - 1
        first = strips[last, 0] + strips[last, 1]
        start = strips[last, 4] + strips[last, 1] * strips[last, 2] * strips[last, 3]
    if count == _STRIPS or first + lanes > _LANES or start + lanes * width * height > _WEIGHTS:
        return -1, -1
    for field, value in enumerate((first, lanes, width, height, start)):
        out.strips[count, field] = value
    return first, start


@kernel
def pixel_at(pixels: Pixels, row: int, col: int) -> np.floating:
    inside = 0 <= row < pixels.shape[0] and 0 <= col < pixels.shape[1]
    return pixels[row, col] if inside else pixels.dtype.type(np.nan)


@kernel
def pairs(overlaps: Overlaps, pixels: Pixels) -> tuple[NDArray[np.int32], NDArray, Pixels]:
    """Each overlap with a valid pixel, as (cells, weights, values), lane after lane."""
    size = len(overlaps.weights)
    cells, weights = np.empty(size, np.int32), np.empty(size, np.float32)
    values, count = np.empty(size, pixels.dtype), 0
    for first, lanes, width, height, start in overlaps.strips:
        for i in range(lanes):
            row, col = overlaps.rows[first + i], overlaps.cols[first + i]
            for y in range(height):
                for x in range(width):
                    weight = overlaps.weights[start + (y * width + x) * lanes + i]
                    value = pixel_at(pixels, row + y, col + x)
                    cells[count], weights[count] = overlaps.cells[first + i], weight
                    values[count] = value
                    count += (weight > 0) & (value == value)
    return cells[:count], weights[:count], values[:count]


@kernel
def are_inside(rows: NDArray, cols: NDArray, last_row: int, last_col: int) -> bool:
    outside = False
    for i in range(len(rows)):
        outside |= (rows[i] < 0) | (rows[i] > last_row) | (cols[i] < 0) | (cols[i] > last_col)
    return not outside


@kernel
def mark_reached(overlaps: Overlaps, shape: tuple[int, int], reached: NDArray[np.bool_]) -> None:
    """Mark the cells that have weight on any pixel of a raster."""
    totals = np.empty(overlaps.strips[:, 1].max(), np.float32)
    for first, lanes, width, height, start in overlaps.strips:
        rows, cols = overlaps.rows[first : first + lanes], overlaps.cols[first : first + lanes]
        is_inside = height > 1 and are_inside(rows, cols, shape[0] - height, shape[1] - width)
        totals[:lanes] = is_inside
        for y in range(0 if is_inside else height):
            for x in range(width):
                weights = overlaps.weights[start : start + lanes]
                _note_inside(weights, rows, cols, (y, x), shape, totals)
                start += lanes
        for i, cell in enumerate(overlaps.cells[first : first + lanes]):
            if totals[i] > 0:
                reached[cell] = True


@kernel
def _note_inside(
    weights: NDArray, rows: NDArray, cols: NDArray, shift: tuple, shape: tuple, totals: NDArray
) -> None:
    """Add the weights whose pixels, so far into each window, are on a raster."""
    top, bottom = np.int32(-shift[0]), np.int32(shape[0] - shift[0])
    left, right = np.int32(-shift[1]), np.int32(shape[1] - shift[1])
    for i in range(len(weights)):
        inside = (rows[i] >= top) & (rows[i] < bottom) & (cols[i] >= left) & (cols[i] < right)
        totals[i] += weights[i] if inside else np.float32(0)
