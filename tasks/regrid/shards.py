"""Convex polygons in their facets' tangent planes, and cutting them along a raster's pixels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.types import Floats, Integers
from subzarr.methods.overlaps import Pixels, pixel_at
from subzarr.tasks.regrid.edges import Edges, pixel_holding
from subzarr.tasks.regrid.outlines import Rings

_NEW_VERTICES = 16  # from four cuts: each adds one, or up to four if edges curve inward


class Shards(NamedTuple):
    starts: Integers  # each shard's first vertex, and one more at the end
    vertices: Floats  # rows of (u, v)
    facets: Integers  # the facet that each is a part of


def whole(outlines: Floats, facets: Integers) -> Shards:
    """Some facets, as yet uncut."""
    return Shards(
        outlines.shape[1] * np.arange(len(facets) + 1), outlines[facets].reshape(-1, 2), facets
    )


def areas(outlines: Floats) -> Floats:
    u, v = np.moveaxis(outlines, 2, 0)
    return (u * np.roll(v, -1, axis=1) - v * np.roll(u, -1, axis=1)).sum(axis=1) / 2


def as_rings(shards: Shards, maps: Floats, cells: Integers, scales: Floats) -> Rings:
    """The shards in a raster's pixels. `maps`, `cells` and `scales` are by facet."""
    own = np.repeat(maps[shards.facets], np.diff(shards.starts), axis=0)
    x, y = np.ascontiguousarray((own[..., 0] + (own[..., 1:] * shards.vertices[:, None]).sum(2)).T)
    ends = [f.reduceat(a, shards.starts[:-1]) for f in (np.minimum, np.maximum) for a in (x, y)]
    facets = shards.facets
    # A facet whose centre has no place in the raster's plane is given bounds that miss.
    bounds = np.nan_to_num(np.stack(ends, axis=1), nan=-1.0)
    return Rings(shards.starts, x, y, cells[facets], 0 * facets, scales[facets], bounds)


def outside(
    shards: Shards, maps: Floats, near: NDArray[np.bool_], pixels: Pixels, edges: Edges
) -> Shards:
    """The parts that lie on no valid pixel. `maps` to the pixels, and `near`, are by facet."""
    room = 4 * len(shards.vertices) + 1024
    while True:
        out = Shards(np.zeros(room + 1, np.int64), np.empty((room, 2)), np.empty(room, np.int64))
        if (count := _cut(shards, maps, near, pixels, edges, out)) >= 0:
            starts = out.starts[: count + 1]
            return Shards(starts, out.vertices[: starts[-1]], out.facets[:count])
        room *= 4


@kernel
def _cut(
    shards: Shards, maps: Floats, near: NDArray[np.bool_], pixels: Pixels, edges: Edges, out: Shards
) -> int:
    """Fill `out` with a shard for each run of gaps in a row; gives their count, or -1 if full."""
    height, (cols, rows) = len(pixels), edges
    most = np.diff(shards.starts).max() + _NEW_VERTICES if len(shards.facets) else 0
    band, scratch, count = np.empty((most, 2)), np.empty((most, 2)), 0
    for i, facet in enumerate(shards.facets):
        shard = shards.vertices[shards.starts[i] : shards.starts[i + 1]]
        across, down = maps[facet, 0], maps[facet, 1]
        first_row, last_row = -1, -1  # rows and columns past the edges count as one gap each
        if near[facet] and math.isfinite(across[0] + down[0]):
            first_row, last_row = _reach(shard, down, rows)
        for row in range(first_row, last_row + 1):
            size = _between(shard, down, rows, row, row, first_row, last_row, scratch, band)
            if size < 3:
                continue
            first, last = _reach(band[:size], across, cols) if 0 <= row < height else (-1, -1)
            start = first
            for col in range(first, last + 2):
                if col <= last and math.isnan(pixel_at(pixels, row, col)):
                    continue
                if start < col:
                    if out.starts[count] + most > len(out.vertices):
                        return -1
                    into = out.vertices[out.starts[count] :]
                    kept = _between(
                        band[:size], across, cols, start, col - 1, first, last, scratch, into
                    )
                    if kept >= 3:
                        out.facets[count], out.starts[count + 1] = facet, out.starts[count] + kept
                        count += 1
                start = col + 1
    return count


@kernel
def _along(vertices: Floats, k: int, axis: Floats) -> float:
    return axis[0] + axis[1] * vertices[k, 0] + axis[2] * vertices[k, 1]


@kernel
def _reach(vertices: Floats, axis: Floats, edges: Floats) -> tuple[int, int]:
    """The first and last pixel that a polygon reaches along an axis, as `pixel_holding` counts."""
    low, high = math.inf, -math.inf
    for k in range(len(vertices)):
        low, high = min(low, _along(vertices, k, axis)), max(high, _along(vertices, k, axis))
    return pixel_holding(edges, low), pixel_holding(edges, high)


@kernel
def _between(
    vertices: Floats,
    axis: Floats,
    edges: Floats,
    start: int,
    end: int,
    first: int,
    last: int,
    scratch: Floats,
    out: Floats,
) -> int:
    """The part in pixels `start` to `end`, of a polygon in `first` to `last`; gives its size."""
    size = _clip(vertices, axis, edges[max(start, 0)], 1.0 if start > first else 0.0, scratch)
    return _clip(
        scratch[:size], axis, edges[min(end + 1, len(edges) - 1)], -1.0 if end < last else 0.0, out
    )


@kernel
def _clip(vertices: Floats, axis: Floats, edge: float, side: float, out: Floats) -> int:
    """Keep what lies on one side (1 or -1) of a pixel edge; side 0 keeps all."""
    count, size = 0, len(vertices)
    for k in range(size):
        j = (k if k else size) - 1
        before = side * (_along(vertices, j, axis) - edge) if side else 0.0
        here = side * (_along(vertices, k, axis) - edge) if side else 0.0
        if before * here < 0 and count < len(out):
            part = before / (before - here)
            out[count, 0] = vertices[j, 0] + part * (vertices[k, 0] - vertices[j, 0])
            out[count, 1] = vertices[j, 1] + part * (vertices[k, 1] - vertices[j, 1])
            count += 1
        if here >= 0 and count < len(out):
            out[count, 0], out[count, 1] = vertices[k, 0], vertices[k, 1]
            count += 1
    return count
