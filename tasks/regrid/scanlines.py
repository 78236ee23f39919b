"""Weights for rings of any size, in time that follows the pixels under them.

In each pixel row, an edge changes the covered height of everything to its right. Those changes are
noted where the edge passes, and a running sum along the row gives every pixel's covered area.
Each row is a lane.
"""

import math
from collections.abc import Iterator

import numpy as np

from subzarr.jit import kernel
from subzarr.layout.grid.types import Floats
from subzarr.methods.overlaps import MAX_WIDTH, Overlaps, add_strip
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.regrid.outlines import Rings

_ROWS = 32  # in a strip
_NOISE = 1e-12  # of a cell's area
_PIXEL_NOISE = 1e-6  # of a pixel's, where that is less


def batches(
    rings: Rings,
    to_levels: Transform,
    edges: Floats,
    width: int,
    bounds: Floats,
    out: Overlaps,
    noise: float = _NOISE,
) -> Iterator[Overlaps]:
    """The rings' weights on one raster; each batch is overwritten by the next.

    `to_levels` and `edges` are from `Frame.rows`; `bounds` are the raster's, in the plane.
    """
    at = (0, 0)
    while at[0] < len(rings.cells):
        at, count = _weigh(rings, at, to_levels, edges, width, bounds, out, noise)
        if count:
            yield out.first(count)


@kernel
def _weigh(
    rings: Rings,
    resume: tuple[int, int],
    to_levels: Transform,
    edges: Floats,
    width: int,
    bounds: Floats,
    out: Overlaps,
    noise: float,
) -> tuple[tuple[int, int], int]:
    """Fill `out` from the (ring, row) `resume` on; gives where to go on and the strips' count."""
    a, b, c, d, e, f = to_levels
    changes, count = np.empty((MAX_WIDTH + 1) * _ROWS), 0
    x, y = np.empty(64), np.empty(64)
    for ring in range(resume[0], len(rings.cells)):
        if rings.bounds[ring, 0] >= bounds[2] or rings.bounds[ring, 2] <= bounds[0]:
            continue
        if rings.bounds[ring, 1] >= bounds[3] or rings.bounds[ring, 3] <= bounds[1]:
            continue
        size = rings.starts[ring + 1] - rings.starts[ring]
        if size > len(x):
            x, y = np.empty(size), np.empty(size)
        least_x, least_y, most_x, most_y = math.inf, math.inf, -math.inf, -math.inf
        for k in range(size):
            at = rings.starts[ring] + k
            x[k] = a * rings.x[at] + b * rings.height[at] + c
            y[k] = d * rings.x[at] + e * rings.height[at] + f
            least_x, most_x = min(least_x, x[k]), max(most_x, x[k])
            least_y, most_y = min(least_y, y[k]), max(most_y, y[k])
        levels = edges[rings.northern[ring]]
        left = math.floor(max(least_x, 0.0))
        cols = math.ceil(min(most_x, width)) - left
        top = max(int(np.searchsorted(levels, least_y, "right")) - 1, 0)
        bottom = min(int(np.searchsorted(levels, most_y)), len(levels) - 1)
        if cols <= 0:
            continue
        scale = -rings.scales[ring] / (a * e - b * d)
        for row in range(max(top, resume[1] if ring == resume[0] else 0), bottom, _ROWS):
            lanes = min(_ROWS, bottom - row)
            first, start = add_strip(out, count, lanes, cols, 1)
            if first < 0:
                return (ring, row), count
            count += 1
            changes[: (cols + 1) * lanes] = 0
            for k in range(size):
                j = (k if k else size) - 1
                edge = x[j] - left, y[j], x[k] - left, y[k]
                _note_edge(changes, edge, levels, row, lanes, cols)
            for i in range(lanes):
                out.cells[first + i] = rings.cells[ring]
                out.cols[first + i], out.rows[first + i] = left, row + i
            pixel = abs(scale) * (levels[row + lanes] - levels[row]) / lanes
            least = min(noise, _PIXEL_NOISE * pixel)
            for i in range(cols * lanes):
                changes[i + lanes] += changes[i]
                weight = changes[i] * scale
                out.weights[start + i] = weight if weight > least else 0.0
    return (len(rings.cells), 0), count


@kernel
def _note_edge(
    changes: Floats, edge: tuple, levels: Floats, row: int, lanes: int, cols: int
) -> None:
    x0, y0, x1, y1 = edge
    slope, sign = (x1 - x0) / (y1 - y0), math.copysign(1, y1 - y0)
    for lane in range(lanes):
        low = max(min(y0, y1), levels[row + lane])
        high = min(max(y0, y1), levels[row + lane + 1])
        if low >= high:
            continue
        rise = sign * (high - low)
        at_low, at_high = x0 + (low - y0) * slope, x0 + (high - y0) * slope
        left, right = min(at_low, at_high), max(at_low, at_high)
        if right <= 0:
            changes[lane] += rise
            continue
        if left < 0:
            changes[lane] += rise * -left / (right - left)
        for col in range(math.floor(max(left, 0.0)), math.floor(min(right, cols - 1.0)) + 1):
            enter, leave = max(left, col), min(right, col + 1)
            part = rise * (leave - enter) / (right - left) if right > left else rise
            across = (enter + leave) / 2 - col
            changes[col * lanes + lane] += part * (1 - across)
            changes[(col + 1) * lanes + lane] += part * across
