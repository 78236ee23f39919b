"""Cells as points of a hexagonal lattice in the plane around their base.

The plane is complex, with the base at 0 and its neighbours at distance 1. Each digit of an id is
one step, in one of six directions, of its level's lattice. Only five sectors exist around a base,
so a point is read in a *chart*: the plane laid flat about the direction of the cell's first digit
that is not 0. A chart is numbered like the third that lies left of that direction.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid import isea, z7
from subzarr.layout.grid.placement import Floats, Placement, to_vector

_ROOT3 = math.sqrt(3)
_OMEGA = complex(-0.5, _ROOT3 / 2)
_DIGITS = np.array([5, 4, 6, 2, 3, 1])  # by direction: 0°, 60°, ... 300°
_TURNS = np.exp(1j * np.pi / 3 * np.arange(6))
_DIRECTIONS = np.append(-1, np.argsort(_DIGITS))  # by digit
_STEPS = np.append(0, _TURNS[_DIRECTIONS[1:]])  # by digit

# By level, the step at 0°. Odd levels are turned 19.1° from the icosahedron's edges.
SPACING = 1 / np.cumprod([1, *[2 - _OMEGA, 3 + _OMEGA] * (z7.MAX_LEVEL // 2)])
CORNERS = _TURNS * np.exp(1j * np.pi / 6) / _ROOT3  # in steps, counter-clockwise
REACH = 1 / (math.sqrt(7) - 1)  # in steps: no part of a subtree is farther from its centre

# Whole-number form: a + bω, with the six unit steps by direction.
_UNITS = np.array([(1, 0), (1, 1), (0, 1), (-1, 0), (-1, -1), (0, -1)])


@kernel
def _direction_of_chart(chart: int) -> int:
    base, side = divmod(chart, 5)
    return side + (side >= _DIRECTIONS[z7.missing_digit(base)])


@kernel
def locate(cell: int, level: int) -> tuple[int, complex]:
    """A cell's chart, and its centre there."""
    base, lead, centre = z7.base_of(cell), 0, 0j
    for place in range(level, 0, -1):
        digit = z7.digit_of(cell, place)
        centre += _STEPS[digit] * SPACING[place]
        lead = digit or lead
    direction = max(_DIRECTIONS[lead], 0)
    return 5 * base + direction - (direction > _DIRECTIONS[z7.missing_digit(base)]), centre


@kernel
def unproject(chart: int, point: complex) -> isea.Vector:
    """The unit vector of a point of a chart, through whichever face it lies in."""
    point *= _TURNS[_direction_of_chart(chart)].conjugate()
    steep = abs(point.imag) > _ROOT3 * point.real
    sector = int(steep) if point.imag >= 0 else -1 - int(steep)
    third = chart - chart % 5 + (chart + sector) % 5
    return isea.unproject(third, point * _TURNS[sector].conjugate())


@kernel
def points_around(cells: NDArray[np.int64], offsets: NDArray[np.complex128]) -> Floats:
    """Unit vectors (cells, offsets, 3) at `offsets` steps from each centre."""
    vectors = np.empty((len(cells), len(offsets), 3))
    for i, cell in enumerate(cells):
        level = z7.level_of(cell)
        chart, centre = locate(cell, level)
        for k, offset in enumerate(offsets):
            x, y, z = unproject(chart, centre + offset * SPACING[level])
            vectors[i, k, 0], vectors[i, k, 1], vectors[i, k, 2] = x, y, z
    return vectors


def centres(cells: z7.Cells) -> Floats:
    """Unit vectors (cells, 3)."""
    return points_around(z7.signed(cells), np.zeros(1, complex))[:, 0]


def corners(cells: z7.Cells) -> Floats:
    """Unit vectors (cells, 6, 3), counter-clockwise. A pentagon repeats its last."""
    ids = z7.signed(cells)
    vectors = points_around(ids, CORNERS)
    _mend_pentagons(ids, vectors)
    return vectors


@kernel
def _mend_pentagons(cells: NDArray[np.int64], vectors: Floats) -> None:
    for i, cell in enumerate(cells):
        level = z7.level_of(cell)
        if z7.is_pentagon(cell, level):
            for k in range(6):
                third = 5 * z7.base_of(cell) + min(k, 4)
                x, y, z = isea.unproject(third, CORNERS[0] * SPACING[level])
                vectors[i, k, 0], vectors[i, k, 1], vectors[i, k, 2] = x, y, z


def subtree_offsets(level: int, depth: int) -> NDArray[np.complex128]:
    """Centres of a hexagon's descendants, in id order, in steps of the hexagon's `level`."""
    offsets = np.zeros(1, complex)
    for finer in range(level + 1, level + depth + 1):
        offsets = np.add.outer(offsets, _STEPS * SPACING[finer] / SPACING[level]).ravel()
    return offsets


def _digit_table(omega: int) -> NDArray[np.int64]:
    """By (a + bω) mod 7, where ω stands for `omega`: the digit and its step (a, b)."""
    table = np.zeros((7, 3), np.int64)
    table[_UNITS @ (1, omega) % 7] = np.column_stack([_DIGITS, _UNITS])
    return table


_ODD, _EVEN = _digit_table(2), _digit_table(4)
# By sixths of a turn, then digit.
_TURNED = np.array([np.append(0, _DIGITS[(_DIRECTIONS[1:] + turn) % 6]) for turn in range(6)])


@kernel
def _nearest(point: complex) -> tuple[int, int]:
    """The lattice point a + bω nearest to `point`."""
    b = point.imag * (2 / _ROOT3)
    a = point.real + b / 2
    # The three families of lattice lines cut the plane into triangles with one nearest corner.
    p, q, r = math.floor(2 * a - b), math.floor(2 * b - a), math.floor(a + b)
    return (p + r + 2) // 3, (q + r + 2) // 3


@kernel
def _cell_of(third: int, a: int, b: int, level: int) -> int:
    digits, lead = 0, 0
    for place in range(level, 0, -1):  # take off a step, then divide by the level's multiplier
        if place % 2:
            row = (a + 2 * b) % 7
            digit, a, b = _ODD[row, 0], a - _ODD[row, 1], b - _ODD[row, 2]
            a, b = (3 * a - b) // 7, (a + 2 * b) // 7
        else:
            row = (a + 4 * b) % 7
            digit, a, b = _EVEN[row, 0], a - _EVEN[row, 1], b - _EVEN[row, 2]
            a, b = (2 * a + b) // 7, (3 * b - a) // 7
        digits |= digit << (60 - 3 * place)
        lead = digit or lead
    # What is left is a corner of the face. Turn the digits into that base's own plane.
    corner = a + b
    for _ in range(corner):
        third = isea.NEXT_THIRD[third]
    sides = (_DIRECTIONS[lead] - 2 * corner + 2) % 6 - 2
    chart = third - third % 5 + (third + sides) % 5
    turn = (_direction_of_chart(chart) - _DIRECTIONS[lead]) % 6
    cell = (third // 5) << 60 | (1 << (60 - 3 * level)) - 1
    for place in range(1, level + 1):
        cell |= _TURNED[turn, z7.digit_of(digits, place)] << (60 - 3 * place)
    return cell


@kernel
def cells_at(placement: Placement, lon: Floats, lat: Floats, level: int) -> NDArray[np.int64]:
    cells = np.empty(len(lon), np.int64)
    steps_per_unit = 1 / SPACING[level]
    for i in range(len(lon)):
        x, y, z = to_vector(placement, lon[i], lat[i])
        third, point = isea.project(x, y, z)
        a, b = _nearest(point * steps_per_unit)
        cells[i] = _cell_of(third, a, b, level)
    return cells
