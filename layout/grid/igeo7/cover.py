"""Which subtrees meet a box.

A subtree's footprint is a fractal that spills out of its ancestor's hexagon, so the search goes
down the tree: past any node whose bounding cap misses the box, until a centre lies inside it.
A box is (west, south, east, north) in degrees, with west <= east; east may pass 180.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.igeo7 import lattice, z7
from subzarr.layout.grid.placement import Placement, to_lonlat
from subzarr.layout.grid.types import Floats

# By level, in degrees. A unit of the plane is 1.2046 radians, stretched by at most 1.2.
CAP_RADIUS = np.degrees(lattice.REACH * 1.2046 * 1.2 * np.abs(lattice.SPACING))

Cap = tuple[float, float, float, float]  # longitude, latitude, and the reach in each


@kernel
def _cap(placement: Placement, cell: int, level: int) -> Cap:
    chart, centre = lattice.locate(cell, level)
    lon, lat = to_lonlat(placement, lattice.unproject(chart, centre))
    radius = CAP_RADIUS[level]
    if abs(lat) + radius >= 90:
        return lon, lat, 180.0, radius
    reach = math.asin(math.sin(math.radians(radius)) / math.cos(math.radians(lat)))
    return lon, lat, math.degrees(reach), radius


@kernel
def _meets(cap: Cap, box: Floats) -> bool:
    lon, lat, lon_reach, lat_reach = cap
    if lat + lat_reach < box[1] or lat - lat_reach > box[3]:
        return False
    past_west = lon + lon_reach - box[0]
    return past_west - 360 * math.floor(past_west / 360) <= box[2] - box[0] + 2 * lon_reach


@kernel
def _push_children(cell: int, level: int, stack: NDArray[np.int64], top: int) -> int:
    missing = z7.missing_digit(z7.base_of(cell)) if z7.is_pentagon(cell, level) else -1
    for digit in range(6, -1, -1):
        if digit != missing:
            stack[top, 0], stack[top, 1] = z7.with_digit(cell, level + 1, digit), level + 1
            top += 1
    return top


@kernel
def _touches(
    placement: Placement, cell: int, level: int, leaves: int, box: Floats, stack: NDArray[np.int64]
) -> bool:
    stack[0, 0], stack[0, 1] = cell, level
    top = 1
    while top:
        top -= 1
        cell, level = stack[top, 0], stack[top, 1]
        cap = _cap(placement, cell, level)
        if _meets(cap, box):
            if level == leaves or _meets((cap[0], cap[1], 0.0, 0.0), box):
                return True
            top = _push_children(cell, level, stack, top)
    return False


@kernel
def cover(
    placement: Placement, boxes: Floats, within: Floats, level: int, leaves: int, limit: int
) -> NDArray[np.int64]:
    """Rows (box, rank) for each subtree of `level` that meets a box, and the box `within` too.

    Footprints are true to a cell of level `leaves`. The search stops after `limit` + 1 rows.
    """
    rows, count = np.empty((1024, 2), np.int64), 0
    stack, inner = np.empty((2, 12 + 6 * z7.MAX_LEVEL, 2), np.int64)
    for i, box in enumerate(boxes):
        for top in range(z7.BASES):
            stack[top, 0], stack[top, 1] = z7.base_cell(z7.BASES - 1 - top), 0
        top = z7.BASES
        while top and count <= limit:
            top -= 1
            cell, at = stack[top, 0], stack[top, 1]
            if at < level:
                cap = _cap(placement, cell, at)
                if _meets(cap, box) and _meets(cap, within):
                    top = _push_children(cell, at, stack, top)
            elif _touches(placement, cell, at, leaves, box, inner) and _touches(
                placement, cell, at, leaves, within, inner
            ):
                if count == len(rows):
                    rows = np.concatenate((rows, rows))
                rows[count, 0], rows[count, 1] = i, z7.rank_of(cell, level)
                count += 1
    return rows[:count]


@kernel
def near(placement: Placement, cells: NDArray[np.int64], level: int, boxes: Floats) -> NDArray:
    """Whether each cell's subtree may meet any of the boxes."""
    found = np.zeros(len(cells), np.bool_)
    for i, cell in enumerate(cells):
        cap = _cap(placement, cell, level)
        for box in boxes:
            if _meets(cap, box):
                found[i] = True
                break
    return found


@kernel
def bounds(placement: Placement, cells: NDArray[np.int64], level: int) -> Floats:
    """A box around each cell's subtree."""
    boxes = np.empty((len(cells), 4))
    for i, cell in enumerate(cells):
        lon, lat, lon_reach, lat_reach = _cap(placement, cell, level)
        boxes[i, 0], boxes[i, 1] = lon - lon_reach, max(lat - lat_reach, -90.0)
        boxes[i, 2], boxes[i, 3] = lon + lon_reach, min(lat + lat_reach, 90.0)
    return boxes
