"""Cells as points of a hexagonal lattice in the complex plane.

Each digit of an id is one step of its level's lattice, in one of six directions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.protocol import Lattice

_OMEGA = complex(-0.5, math.sqrt(3) / 2)
DIGITS = np.array([5, 4, 6, 2, 3, 1])  # by direction: 0°, 60°, ... 300°
TURNS = np.exp(1j * np.pi / 3 * np.arange(6))
DIRECTIONS = np.append(-1, np.argsort(DIGITS))  # by digit
STEPS = np.append(0, TURNS[DIRECTIONS[1:]])  # by digit

# By level, the step at 0°. Odd levels are turned 19.1° from even ones.
SPACING = 1 / np.cumprod([1, *[2 - _OMEGA, 3 + _OMEGA] * 10])
CORNERS = TURNS * np.exp(1j * np.pi / 6) / math.sqrt(3)  # in steps, anticlockwise
REACH = 1 / (math.sqrt(7) - 1)  # in steps: no part of a subtree is farther from its centre


class Hexagons(Lattice):
    """A grid adds where the pattern lies on the Earth, and where it breaks."""

    fit_depth, patch_depth = 5, 3  # float32 holds the coordinates of a patch of this depth
    corners, cell_area, reach = CORNERS, math.sqrt(3) / 2, REACH

    def step(self, level: int) -> complex:
        return SPACING[level]

    def descendant_offsets(self, level: int, depth: int) -> NDArray[np.complex128]:
        offsets = np.zeros(1, complex)
        for finer in range(level + 1, level + depth + 1):
            offsets = np.add.outer(offsets, STEPS * SPACING[finer] / SPACING[level]).ravel()
        return offsets
