"""Which subtrees meet a box.

A subtree's footprint may be a fractal that spills out of its ancestor, so a search goes down the
tree: past any node whose bounding cap misses the box, until a centre lies inside it.
A box is (west, south, east, north) in degrees, with west <= east; east may pass 180.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.types import WORLD, Floats, Integers

Nodes = tuple[int, Integers, Integers]  # a level, then a label and a rank for each

_NODES_AT_ONCE = 1 << 14
_MISSES, _NEAR, _HOLDS_CENTRE = range(3)


def subtree_bounds(grid: Grid, ranks: Integers, level: int) -> Floats:
    """A box around all the descendants of each cell."""
    lon, lat, lon_reach, lat_reach = _caps(grid, ranks, level).T
    south, north = np.maximum(lat - lat_reach, -90), np.minimum(lat + lat_reach, 90)
    return np.column_stack([lon - lon_reach, south, lon + lon_reach, north])


def may_meet(grid: Grid, ranks: Integers, level: int, boxes: Floats) -> NDArray[np.bool_]:
    """Whether each cell's subtree may meet any of `boxes`."""
    return _near_any(_caps(grid, ranks, level), boxes)


def cover(
    grid: Grid, boxes: Floats, within: Floats, level: int, leaves: int, limit: int
) -> Integers:
    """Ascending rows (box, rank) for each subtree of `level` that meets a box, and `within` too.

    Footprints are true to a cell of level `leaves`. The search stops once it is past `limit` rows.
    """
    found, count = [np.empty((0, 2), np.int64)], 0
    for numbers, ranks in _candidates(grid, boxes, within, level):
        kept = _touches(grid, ranks, level, leaves, boxes[numbers])
        if not np.array_equal(within, WORLD):
            distinct, back = np.unique(ranks[kept], return_inverse=True)
            bounds = np.tile(within, (len(distinct), 1))
            kept[kept] = _touches(grid, distinct, level, leaves, bounds)[back]
        found.append(np.column_stack([numbers[kept], ranks[kept]]))
        if (count := count + len(found[-1])) > limit:
            break
    return np.concatenate(found)


def _candidates(
    grid: Grid, boxes: Floats, within: Floats, level: int
) -> Iterator[tuple[Integers, Integers]]:
    """In order and in batches: boxes' numbers, and ranks of `level` whose parents are near them."""
    bases = grid.cell_count(0)
    waiting = [(0, *np.divmod(np.arange(len(boxes) * bases), bases))]
    for at, numbers, ranks in _in_batches(waiting):
        if at == level:
            yield numbers, ranks
            continue
        distinct, back = np.unique(ranks, return_inverse=True)
        caps = _caps(grid, distinct, at)
        near = _near_any(caps, np.array([within]))[back]
        near &= _relations(caps[back], boxes[numbers]) != _MISSES
        waiting.append(_children(grid, at, numbers[near], ranks[near]))


def _touches(
    grid: Grid, ranks: Integers, level: int, leaves: int, boxes: Floats
) -> NDArray[np.bool_]:
    """Whether each subtree meets its own box."""
    found, waiting = np.zeros(len(ranks), bool), [(level, np.arange(len(ranks)), ranks)]
    for at, owners, nodes in _in_batches(waiting):
        relations = _relations(_caps(grid, nodes, at), boxes[owners])
        found[owners[relations >= (_NEAR if at == leaves else _HOLDS_CENTRE)]] = True
        if (undecided := (relations == _NEAR) & ~found[owners]).any():
            waiting.append(_children(grid, at, owners[undecided], nodes[undecided]))
    return found


def _in_batches(waiting: list[Nodes]) -> Iterator[Nodes]:
    """Empty a stack that grows meanwhile. Going deep first keeps it small."""
    while waiting:
        level, labels, ranks = waiting.pop()
        if len(ranks) > _NODES_AT_ONCE:
            waiting.append((level, labels[_NODES_AT_ONCE:], ranks[_NODES_AT_ONCE:]))
        if len(ranks):
            yield level, labels[:_NODES_AT_ONCE], ranks[:_NODES_AT_ONCE]


def _children(grid: Grid, level: int, labels: Integers, ranks: Integers) -> Nodes:
    """Each with its parent's label."""
    children = grid.descendants(ranks, level, level + 1)
    return level + 1, np.repeat(labels, children.stops - children.starts), children.ranks()


def _caps(grid: Grid, ranks: Integers, level: int) -> Floats:
    """Rows of longitude, latitude, and the reach in each."""
    return _with_reach(*grid.center_points(ranks, level), grid.subtree_radius(level))


@kernel
def _with_reach(lon: Floats, lat: Floats, radius: float) -> Floats:
    caps, sine = np.empty((len(lon), 4)), math.sin(math.radians(radius))
    for i in range(len(lon)):
        reach = 180.0
        if abs(lat[i]) + radius < 90:
            reach = math.degrees(math.asin(sine / math.cos(math.radians(lat[i]))))
        caps[i, 0], caps[i, 1], caps[i, 2], caps[i, 3] = lon[i], lat[i], reach, radius
    return caps


@kernel
def _meets(lon: float, lat: float, lon_reach: float, lat_reach: float, box: Floats) -> bool:
    if lat + lat_reach < box[1] or lat - lat_reach > box[3]:
        return False
    past_west = lon + lon_reach - box[0]
    return past_west - 360 * math.floor(past_west / 360) <= box[2] - box[0] + 2 * lon_reach


@kernel
def _relations(caps: Floats, boxes: Floats) -> Integers:
    """Of each cap to its own box."""
    found = np.full(len(caps), _MISSES)
    for i, box in enumerate(boxes):
        if _meets(caps[i, 0], caps[i, 1], caps[i, 2], caps[i, 3], box):
            found[i] = _HOLDS_CENTRE if _meets(caps[i, 0], caps[i, 1], 0.0, 0.0, box) else _NEAR
    return found


@kernel
def _near_any(caps: Floats, boxes: Floats) -> NDArray[np.bool_]:
    found = np.zeros(len(caps), np.bool_)
    for i in range(len(caps)):
        for box in boxes:
            if _meets(caps[i, 0], caps[i, 1], caps[i, 2], caps[i, 3], box):
                found[i] = True
                break
    return found
