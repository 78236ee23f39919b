"""The HEALPix projection (Górski and others, 2005), between the sphere and its twelve faces.

A face is a square of `side` cells, with x to the north-east and y to the north-west of its southern
corner. The bits of x and y alternate in an id. Faces lie in three rows, from the north.

A point's *ring* is its distance from the nearer pole, in cells: `side` at 41.8°, and twice that at
the equator. The *caps* are within `side` of the poles, and the map has a kink at their edges.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.placement import Placement, authalic
from subzarr.layout.grid.types import Floats, Integers, Vector

CORNERS = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2  # north, west, south, east

# The area between an edge and its great circle is at most this much of a cell, over its ring.
_SAG = 0.2
_SLIVER = 2e-4  # of a cell, between an edge and the great circles that stand for it
_BESIDE_POLE = 1e-20  # so that a corner there keeps its face's longitude
_MASKS = np.array(
    [sum(1 << bit for bit in range(63) if not bit >> k & 1) for k in range(6)], np.int64
)  # runs of 1, 2, 4, ... bits


@kernel
def _spread(bits: int) -> int:
    for k in range(4, -1, -1):
        bits = (bits | bits << (1 << k)) & _MASKS[k]
    return bits


@kernel
def _gather(bits: int) -> int:
    bits &= _MASKS[0]
    for k in range(5):
        bits = (bits | bits >> (1 << k)) & _MASKS[k + 1]
    return bits


@kernel
def _locate(cell: int, level: int) -> tuple[int, int, int]:
    """A cell's face, and the x and y of its southern corner."""
    within = cell & (1 << 2 * level) - 1
    return cell >> 2 * level, _gather(within), _gather(within >> 1)


@kernel
def _northing(face: int, x: float, y: float, side: int) -> float:
    """Rings north of the equator."""
    return x + y - face // 4 * side


@kernel
def _unproject(face: int, x: float, y: float, side: int, in_cap: bool) -> Vector:
    """By one zone's formula, which goes on smoothly past the ends of the zone and of the face."""
    northing, across = _northing(face, x, y, side), (x - y) / side
    if in_cap:
        ring = (2 * side - abs(northing)) / side or _BESIDE_POLE
        z, across = math.copysign(1 - ring**2 / 3, northing), across / ring
        radius = ring * np.sqrt(6 - ring**2) / 3
    else:
        z = 2 / 3 * northing / side
        radius = np.sqrt((1 - z) * (1 + z))
    lon = math.pi / 4 * (2 * (face % 4) + (face // 4 != 1) + across)
    return radius * math.cos(lon), radius * math.sin(lon), z


@kernel
def points_around(cells: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
    """Unit vectors (cells, offsets, 3) at `offsets` from each centre, by that centre's zone."""
    vectors, side = np.empty((len(cells), len(offsets), 3)), 1 << level
    for i, cell in enumerate(cells):
        face, x, y = _locate(cell, level)
        in_cap = abs(_northing(face, x + 0.5, y + 0.5, side)) > side
        for k, offset in enumerate(offsets):
            vector = _unproject(face, x + 0.5 + offset.real, y + 0.5 + offset.imag, side, in_cap)
            vectors[i, k, 0], vectors[i, k, 1], vectors[i, k, 2] = vector
    return vectors


@kernel
def rings(cells: Integers, level: int) -> Integers:
    """That of each cell's centre."""
    found, side = np.empty_like(cells), 1 << level
    for i, cell in enumerate(cells):
        face, x, y = _locate(cell, level)
        found[i] = 2 * side - abs(_northing(face, x + 0.5, y + 0.5, side))
    return found


def corners(cells: Integers, level: int) -> Floats:
    """Unit vectors (cells, 4, 3)."""
    return _vertices(cells, level, 1)


def outlines(cells: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
    """As `Grid.outlines`, with as many vertices as each cell's curved edges need."""
    pieces = _most_pieces(rings(cells, level), 1 << level)
    for count in np.unique(pieces).tolist():
        places = np.flatnonzero(pieces == count)
        yield places, _vertices(cells[places], level, count)


@kernel
def _pieces(ring: float, side: int) -> int:
    """Of an edge whose middle is at `ring`. Both its cells get the same answer."""
    count = 1
    while _SLIVER * min(ring + 0.5, side) * count**2 < _SAG:
        count *= 2
    return count


@kernel
def _most_pieces(centres: Integers, side: int) -> Integers:
    return np.array([_pieces(ring - 0.5, side) for ring in centres])


@kernel
def _vertices(cells: Integers, level: int, count: int) -> Floats:
    """So many on each edge. One that needs fewer repeats them."""
    vectors, side = np.empty((len(cells), 4 * count, 3)), 1 << level
    for i, cell in enumerate(cells):
        face, left, right = _locate(cell, level)
        for edge in range(4):
            start = complex(left + 0.5, right + 0.5) + CORNERS[edge]
            along = CORNERS[(edge + 1) % 4] - CORNERS[edge]
            middle = start + along / 2
            ring = 2 * side - abs(_northing(face, middle.real, middle.imag, side))
            pieces = _pieces(ring, side)
            for k in range(count):
                at = start + along * (k * pieces // count / pieces)
                x, y, z = _unproject(face, at.real, at.imag, side, ring < side)
                vectors[i, edge * count + k, 0], vectors[i, edge * count + k, 1] = x, y
                vectors[i, edge * count + k, 2] = z
    return vectors


@kernel
def cells_at(placement: Placement, lon: Floats, lat: Floats, level: int) -> Integers:
    """By the paper's formulas, so that a point on an edge goes the way that it does in healpy."""
    cells, side = np.empty(len(lon), np.int64), 1 << level
    for i in range(len(lon)):
        latitude, quarters = authalic(placement, math.radians(lat[i])), lon[i] / 90 % 4 % 4
        z = math.cos(math.pi / 2 - latitude)
        if abs(z) <= 2 / 3:  # count the edges of each slope that lie to the west
            east, north = side * (quarters + 0.5), side * (0.75 * z)
            rising, falling = int(east - north), int(east + north)
            a, b = rising >> level, falling >> level
            face = min(a, b) % 4 + 4 * (1 + (a > b) - (a < b))
            x, y = falling % side, side - 1 - rising % side
        else:
            face, part = int(quarters), quarters % 1
            ring = side * math.cos(latitude) * math.sqrt(3 / (1 + abs(z)))
            x, y = min(int(part * ring), side - 1), min(int((1 - part) * ring), side - 1)
            face, x, y = (face, side - 1 - y, side - 1 - x) if z > 0 else (face + 8, x, y)
        cells[i] = face << 2 * level | _spread(x) | _spread(y) << 1
    return cells
