"""Weights for cells that span a few pixels, a patch at a time, with no branches.

Let Q(X, Y) be a cell's area where x < X and y < Y. The sides of that quadrant pass through (X, Y),
so Q is a fan of triangles from there to the part of each edge that lies in the quadrant. A pixel's
weight is the mixed difference of Q over its four corners.

Every inner loop runs over a patch's cells in float32, in one flat scratch array whose rows are at
fixed offsets. That, and a visible bound of one row on each loop, is what lets LLVM vectorise it.
Corners are kept relative to the cell's centre, so rounding follows the cell's size, however small
it is against a pixel.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import finite_kernel
from subzarr.methods.overlaps import Overlaps, add_strip
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.regrid.patches import MAX_WINDOW, Patches, expand, terms_of

Row = NDArray[np.float32]

_ROW = 384  # the most cells in a patch; a whole number of vectors
# Rows of the scratch array, for one axis, with room for six corners; those of y follow those of x.
_CORNER, _RECIPROCAL, _PIXEL, _HIGH, _ORIGIN = 0, 6 * _ROW, 12 * _ROW, 13 * _ROW, 14 * _ROW
_Y = 15 * _ROW
_SCALE, _LEFT, _Q = 2 * _Y, 2 * _Y + _ROW, 2 * _Y + 2 * _ROW

_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-20)
_NOISE = np.float32(2e-6)  # of a cell's area: anything less is rounding, and no overlap


@finite_kernel
def weigh(
    patches: Patches, resume: int, to_pixels: Transform, shape: tuple[int, int], out: Overlaps
) -> tuple[int, int]:
    """Fill `out` from patch `resume` on; gives the next patch and the number of strips."""
    scratch = np.empty(_Q + _ROW, np.float32)
    above = np.empty(MAX_WINDOW * _ROW, np.float32)
    u, v = np.zeros(_ROW, np.float32), np.zeros(_ROW, np.float32)
    count, corners, depth = 0, patches.corners, -1
    for patch in range(resume, len(patches.sizes)):
        lanes = patches.sizes[patch]
        x_fit, y_fit = terms_of(patches.fits, patch, 0), terms_of(patches.fits, patch, 1)
        col, x_terms = _in_pixels(x_fit, y_fit, to_pixels[:3])
        row, y_terms = _in_pixels(x_fit, y_fit, to_pixels[3:])
        reach = 1.2 * patches.reach * math.sqrt(lanes)
        if _misses(col, x_terms, reach, shape[1]) or _misses(row, y_terms, reach, shape[0]):
            continue
        if depth != patches.depths[patch]:
            depth = patches.depths[patch]
            for i in range(patches.u.shape[1]):
                u[i], v[i] = patches.u[depth, i], patches.v[depth, i]
        padded = (lanes + 15) // 16 * 16
        width = _place_corners(x_terms, corners, u, v, padded, scratch[:_Y])
        height = _place_corners(y_terms, corners, u, v, padded, scratch[_Y:])
        first, start = add_strip(out, count, lanes, width, height)
        if first < 0:
            return patch, count
        count += 1
        _label(out.cols[first : first + lanes], col, scratch[_PIXEL:])
        _label(out.rows[first : first + lanes], row, scratch[_Y + _PIXEL :])
        cells, first_cell = out.cells[first : first + lanes], patches.firsts[patch]
        for i in range(lanes):
            cells[i] = first_cell + i
        _scale(scratch, corners, padded)
        above[: width * _ROW] = 0
        for y in range(height):
            scratch[_LEFT:_Q] = 0
            for x in range(width):
                whole = x == width - 1 and y == height - 1
                if whole:
                    scratch[_Q:] = 1
                else:
                    _quadrant(scratch, corners, np.float32(x + 1), np.float32(y + 1), padded)
                _difference(scratch, above[x * _ROW :], out.weights[start : start + lanes])
                start += lanes
    return len(patches.sizes), count


@finite_kernel
def _in_pixels(x: tuple, y: tuple, to_axis: tuple) -> tuple[int, tuple]:
    """The pixel edge nearest a patch's centre, and its fit along that axis from there."""
    a, b, c = to_axis
    centre = a * x[0] + b * y[0] + c
    edge = math.floor(centre + 0.5)
    return edge, (
        np.float32(centre - edge),
        np.float32(a * x[1] + b * y[1]),
        np.float32(a * x[2] + b * y[2]),
        np.float32(a * x[3] + b * y[3]),
        np.float32(a * x[4] + b * y[4]),
        np.float32(a * x[5] + b * y[5]),
    )


@finite_kernel
def _misses(edge: int, terms: tuple, steps: float, size: int) -> bool:
    reach = steps * math.sqrt(terms[1] ** 2 + terms[2] ** 2)
    return not -reach < edge + terms[0] < size + reach


@finite_kernel
def _place_corners(terms: tuple, corners: tuple, u: Row, v: Row, lanes: int, axis: Row) -> np.int64:
    """Fill one axis's rows; gives the most pixels that a cell spans."""
    _, _, _, uu, uv, vv = terms
    span = np.int32(1)
    for i in range(min(lanes, _ROW)):
        centre, per_u, per_v = expand(terms, u[i], v[i])
        local = _ZERO, per_u, per_v, uu, uv, vv
        previous = expand(local, *corners[-1])[0]
        low, high = previous, previous
        for k in range(len(corners)):
            corner = expand(local, *corners[k])[0]
            run = corner - previous
            axis[_CORNER + k * _ROW + i] = corner
            axis[_RECIPROCAL + k * _ROW + i] = _ONE / (run if abs(run) > _TINY else _TINY)
            low, high, previous = min(low, corner), max(high, corner), corner
        origin = np.floor(centre + low)
        axis[_PIXEL + i], axis[_HIGH + i], axis[_ORIGIN + i] = origin, high, origin - centre
        span = max(span, np.int32(np.ceil(centre + high) - origin))
    return np.int64(span)


@finite_kernel
def _label(labels: NDArray[np.int32], edge: int, origins: Row) -> None:
    for i in range(len(labels)):
        labels[i] = np.int32(edge) + np.int32(origins[i])


@finite_kernel
def _scale(scratch: Row, corners: tuple, lanes: int) -> None:
    """One over twice each cell's signed area."""
    last = (len(corners) - 1) * _ROW
    for i in range(min(lanes, _ROW)):
        total = _ZERO
        x0, y0 = scratch[last + i], scratch[_Y + last + i]
        for k in range(len(corners)):
            x1, y1 = scratch[k * _ROW + i], scratch[_Y + k * _ROW + i]
            total += x0 * y1 - x1 * y0
            x0, y0 = x1, y1
        scratch[_SCALE + i] = _ONE / total


@finite_kernel
def _quadrant(scratch: Row, corners: tuple, right: float, below: float, lanes: int) -> None:
    """Q, as a fraction of the cell, at so many pixels from each lane's origin."""
    last = (len(corners) - 1) * _ROW
    for i in range(min(lanes, _ROW)):
        corner_x = min(scratch[_ORIGIN + i] + right, scratch[_HIGH + i])
        corner_y = min(scratch[_Y + _ORIGIN + i] + below, scratch[_Y + _HIGH + i])
        total = _ZERO
        x0, y0 = corner_x - scratch[last + i], corner_y - scratch[_Y + last + i]
        for k in range(len(corners)):
            x1, y1 = corner_x - scratch[k * _ROW + i], corner_y - scratch[_Y + k * _ROW + i]
            per_x = scratch[_RECIPROCAL + k * _ROW + i]
            per_y = scratch[_Y + _RECIPROCAL + k * _ROW + i]
            at_x, at_y = x0 * per_x, y0 * per_y  # where the edge crosses X and Y, from 0 to 1
            enter = max(_ZERO, max(at_x if per_x < 0 else _ZERO, at_y if per_y < 0 else _ZERO))
            leave = min(_ONE, min(_ONE if per_x < 0 else at_x, _ONE if per_y < 0 else at_y))
            total += (x0 * y1 - x1 * y0) * max(leave - enter, _ZERO)
            x0, y0 = x1, y1
        scratch[_Q + i] = total * scratch[_SCALE + i]


@finite_kernel
def _difference(scratch: Row, above: Row, weights: Row) -> None:
    for i in range(min(len(weights), _ROW)):
        band = scratch[_Q + i] - scratch[_LEFT + i]
        weight = band - above[i]
        scratch[_LEFT + i], above[i] = scratch[_Q + i], band
        weights[i] = weight if weight > _NOISE else _ZERO
