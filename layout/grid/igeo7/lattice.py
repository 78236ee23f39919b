"""Cells as points of a hexagonal lattice in the plane around their base.

The plane is complex, with the base at 0 and its neighbours at distance 1. Only five sectors exist
around a base, so a point is read in a *chart*: the plane laid flat about the direction of the
cell's first digit that is not 0. A chart is numbered like the third that lies left of that
direction.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import finite_kernel, kernel
from subzarr.layout.grid.aperture7.pattern import CORNERS, DIGITS, DIRECTIONS, SPACING, STEPS, TURNS
from subzarr.layout.grid.igeo7 import isea, z7
from subzarr.layout.grid.placement import Placement, to_vectors
from subzarr.layout.grid.types import Floats, Integers, Vector

_ROOT3 = math.sqrt(3)

# Whole-number form: a + bω, with the six unit steps by direction.
_UNITS = np.array([(1, 0), (1, 1), (0, 1), (-1, 0), (-1, -1), (0, -1)])


@kernel
def _direction_of_chart(chart: int) -> int:
    base, side = divmod(chart, 5)
    return side + (side >= DIRECTIONS[z7.MISSING[base]])


@kernel
def locate(cell: int, level: int) -> tuple[int, complex]:
    """A cell's chart, and its centre there."""
    base, lead, centre = z7.base_of(cell), 0, 0j
    for place in range(level, 0, -1):
        digit = z7.digit_of(cell, place)
        centre += STEPS[digit] * SPACING[place]
        lead = digit or lead
    direction = max(DIRECTIONS[lead], 0)
    return 5 * base + direction - (direction > DIRECTIONS[z7.MISSING[base]]), centre


@kernel
def unproject(chart: int, point: complex) -> Vector:
    """The unit vector of a point of a chart, through whichever face it lies in."""
    point *= TURNS[_direction_of_chart(chart)].conjugate()
    steep = abs(point.imag) > _ROOT3 * point.real
    sector = int(steep) if point.imag >= 0 else -1 - int(steep)
    third = chart - chart % 5 + (chart + sector) % 5
    return isea.unproject(third, point * TURNS[sector].conjugate())


@kernel
def points_around(
    cells: Integers, levels: NDArray[np.int8], offsets: NDArray[np.complex128]
) -> Floats:
    """Unit vectors (cells, offsets, 3) at `offsets` steps from each centre."""
    vectors = np.empty((len(cells), len(offsets), 3))
    for i, cell in enumerate(cells):
        chart, centre = locate(cell, levels[i])
        for k, offset in enumerate(offsets):
            x, y, z = unproject(chart, centre + offset * SPACING[levels[i]])
            vectors[i, k, 0], vectors[i, k, 1], vectors[i, k, 2] = x, y, z
    return vectors


def centres(cells: Integers, levels: NDArray[np.int8]) -> Floats:
    """Unit vectors (cells, 3)."""
    return points_around(cells, levels, np.zeros(1, complex))[:, 0]


def corners(cells: Integers, levels: NDArray[np.int8]) -> Floats:
    """Unit vectors (cells, 6, 3), anticlockwise. A pentagon repeats its last."""
    vectors = points_around(cells, levels, CORNERS)
    _mend_pentagons(cells, levels, vectors)
    return vectors


@kernel
def _mend_pentagons(cells: Integers, levels: NDArray[np.int8], vectors: Floats) -> None:
    for i, cell in enumerate(cells):
        if z7.is_pentagon(cell, levels[i]):
            for k in range(6):
                third = 5 * z7.base_of(cell) + min(k, 4)
                x, y, z = isea.unproject(third, CORNERS[0] * SPACING[levels[i]])
                vectors[i, k, 0], vectors[i, k, 1], vectors[i, k, 2] = x, y, z


def _packed(digits: NDArray[np.int64]) -> int:
    """A table of digits in one integer, since a shift vectorises better than a look-up."""
    return int(np.sum(digits << 3 * np.arange(len(digits))))


def _digits_by_remainder(per_a: int, per_b: int) -> int:
    table = np.zeros(7, np.int64)
    table[3 + _UNITS @ (per_a, per_b)] = DIGITS
    return _packed(table)


# By a level's parity: seven times the parent of a + bω, as multiples of a and b.
_TO_PARENT = np.array([[2.0, 1, -1, 3], [3, -1, 1, 2]])
_LAST_DIGIT = np.array([_digits_by_remainder(2, 1), _digits_by_remainder(3, -1)])
# By sixths of a turn: what each digit becomes.
_TURNED = np.array(
    [_packed(np.append(0, DIGITS[(DIRECTIONS[1:] + turn) % 6])) for turn in range(6)]
)
_POINTS_AT_ONCE = 512


@finite_kernel
def _round_to_lattice(x: Floats, y: Floats, level: int) -> None:
    """Turn points, in place, into the nearest lattice points a + bω."""
    scale = 1 / SPACING[level]
    for i in range(len(x)):
        b = (x[i] * scale.imag + y[i] * scale.real) * (2 / _ROOT3)
        a = x[i] * scale.real - y[i] * scale.imag + b / 2
        # Three families of lines cut the plane into triangles that each have one nearest point.
        p, q, r = np.floor(2 * a - b), np.floor(2 * b - a), np.floor(a + b)
        x[i], y[i] = np.rint((p + r + 1) * (1 / 3)), np.rint((q + r + 1) * (1 / 3))


@finite_kernel
def _climb(a: Floats, b: Floats, level: int, digits: Integers, leads: Integers) -> None:
    """Go from each point to its parent, up to a corner of the face, noting the digits."""
    digits[:], leads[:] = 0, 0
    for place in range(level, 0, -1):
        (aa, ab, ba, bb), table = _TO_PARENT[place % 2], _LAST_DIGIT[place % 2]
        for i in range(len(a)):
            seven_a, seven_b, lead = aa * a[i] + ab * b[i], ba * a[i] + bb * b[i], leads[i]
            a[i], b[i] = parent, _ = np.rint(seven_a * (1 / 7)), np.rint(seven_b * (1 / 7))
            digit = table >> 3 * np.int64(seven_a - 7 * parent + 3) & 7
            digits[i] |= digit << (60 - 3 * place)
            leads[i] = digit if digit else lead


@kernel
def _bases_and_turns() -> Integers:
    """By third, corner and first digit: the base, and how its own plane turns the digits."""
    table = np.empty((60, 3, 7, 2), np.int64)
    for first in range(60):
        third = first
        for corner in range(3):
            for lead, direction in enumerate(DIRECTIONS):
                chart = third - third % 5 + (third + (direction - 2 * corner + 2) % 6 - 2) % 5
                table[first, corner, lead, 0] = z7.base_cell(third // 5)
                table[first, corner, lead, 1] = _TURNED[
                    (_direction_of_chart(chart) - direction) % 6
                ]
            third = isea.NEXT_THIRD[third]
    return table


@kernel
def cells_at(placement: Placement, lon: Floats, lat: Floats, level: int) -> Integers:
    """Each step is a loop of its own over a few hundred points, which vectorises."""
    cells, table = np.empty(len(lon), np.int64), _bases_and_turns()
    for start in range(0, len(lon), _POINTS_AT_ONCE):
        some = slice(start, start + _POINTS_AT_ONCE)
        ids = cells[some]
        count = len(ids)
        x, y, z = np.empty(count), np.empty(count), np.empty(count)
        thirds, digits, turns = np.zeros_like(ids), np.empty_like(ids), np.empty_like(ids)
        to_vectors(placement, lon[some], lat[some], x, y, z)
        isea.project(x, y, z, thirds)
        _round_to_lattice(x, y, level)
        _climb(x, y, level, digits, turns)
        for i in range(count):
            corner, lead = int(x[i] + y[i]), turns[i]
            ids[i], turns[i] = table[thirds[i], corner, lead, 0], table[thirds[i], corner, lead, 1]
        for place in range(1, level + 1):
            for i in range(count):
                ids[i] = z7.with_digit(
                    ids[i], place, turns[i] >> 3 * z7.digit_of(digits[i], place) & 7
                )
    return cells
