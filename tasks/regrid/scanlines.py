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
from subzarr.tasks.regrid.edges import pixel_holding
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.regrid.outlines import Rings

_ROWS = 32  # in a strip
_NOISE = 1e-12  # of a cell's area
_PIXEL_NOISE = 1e-6  # of a pixel's, where that is less


def batches(
    rings: Rings,
    to_levels: Transform,
    row_levels: Floats,
    sides: Floats,
    bounds: Floats,
    out: Overlaps,
    noise: float = _NOISE,
) -> Iterator[Overlaps]:
    """The rings' weights on one raster; each batch is overwritten by the next.

    `to_levels` and `row_levels` are from `Frame.rows`, and `sides` are the columns' edges.
    `bounds` are the raster's, in the plane.
    """
    at = (0, 0)
    while at[0] < len(rings.cells):
        at, count = _weigh(rings, at, to_levels, row_levels, sides, bounds, out, noise)
        if count:
            yield out.first(count)


@kernel
def _weigh(
    rings: Rings,
    resume: tuple[int, int],
    to_levels: Transform,
    row_levels: Floats,
    sides: Floats,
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
        levels = row_levels[rings.northern[ring]]
        left = max(pixel_holding(sides, least_x), 0)
        cols = min(int(np.searchsorted(sides, most_x)), len(sides) - 1) - left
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
            own = levels[row : row + lanes + 1]
            for k in range(size):
                j = (k if k else size) - 1
                edge = x[j] - sides[left], y[j], x[k] - sides[left], y[k]
                _note_edge(changes, edge, own, sides, left, cols)
            for i in range(lanes):
                out.cells[first + i] = rings.cells[ring]
                out.cols[first + i], out.rows[first + i] = left, row + i
            pixel = abs(scale) * (levels[row + lanes] - levels[row]) / lanes
            least = min(noise, _PIXEL_NOISE * pixel)
            for col in range(cols):
                to_weight = scale * (sides[left + col + 1] - sides[left + col])
                for i in range(col * lanes, (col + 1) * lanes):
                    changes[i + lanes] += changes[i]
                    weight = changes[i] * to_weight
                    out.weights[start + i] = weight if weight > least else 0.0
    return (len(rings.cells), 0), count


@kernel
def _note_edge(
    changes: Floats, edge: tuple, levels: Floats, sides: Floats, first: int, cols: int
) -> None:
    """`levels` are those of the strip's rows. An edge's x is from the side of column `first`."""
    x0, y0, x1, y1 = edge
    slope, sign = (x1 - x0) / (y1 - y0), math.copysign(1, y1 - y0)
    lanes, origin = len(levels) - 1, sides[first]
    for lane in range(lanes):
        low, high = max(min(y0, y1), levels[lane]), min(max(y0, y1), levels[lane + 1])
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
        # One pixel sooner, since adding the origin may round up onto a side.
        for col in range(max(pixel_holding(sides, origin + left) - first - 1, 0), cols):
            near, far = sides[first + col] - origin, sides[first + col + 1] - origin
            if near > right:
                break
            if far <= left:
                continue
            enter, leave = max(left, near), min(right, far)
            part = rise * (leave - enter) / (right - left) if right > left else rise
            across = ((enter + leave) / 2 - near) / (far - near)
            changes[col * lanes + lane] += part * (1 - across)
            changes[(col + 1) * lanes + lane] += part * across
