"""Z7 ids: a base cell in the top four bits, then twenty digits. Every base is a pentagon."""

import re

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.jit import kernel
from subzarr.layout.grid.aperture7.digits import Tree
from subzarr.layout.grid.types import Integers

MAX_LEVEL = 20
MISSING = np.repeat([2, 5], 6)  # by base, the child that its pentagons lack
TREE = Tree.of(4, [0] * (MAX_LEVEL + 1), MISSING.tolist())


@kernel
def base_of(cell: int) -> int:
    return (cell >> 60) & 15


@kernel
def digit_of(cell: int, level: int) -> int:
    return (cell >> (60 - 3 * level)) & 7


@kernel
def with_digit(cell: int, level: int, digit: int) -> int:
    shift = 60 - 3 * level
    return cell & ~(7 << shift) | digit << shift


@kernel
def base_cell(base: int) -> int:
    return base << 60 | (1 << 60) - 1


@kernel
def is_pentagon(cell: int, level: int) -> bool:
    return (cell & (1 << 60) - 1) >> (60 - 3 * level) == 0


def parse(text: object) -> int:
    if not isinstance(text, str) or not re.fullmatch(r"(0[0-9]|1[01])[0-6]{0,20}", text):
        raise InputError(f"{text!r} is not a Z7 id: a base 00 to 11, then a digit 0 to 6 a level")
    if text[2:].lstrip("0").startswith(str(MISSING[int(text[:2])])):
        raise InputError(f"{text!r} is not a Z7 id: its pentagon has no such child")
    return int(text[:2]) << 60 | int(text[2:].ljust(MAX_LEVEL, "7"), 8)


@kernel
def spell(cells: Integers, levels: NDArray[np.int8]) -> NDArray[np.uint32]:
    """A row of code points for each cell."""
    text = np.zeros((len(cells), 2 + (levels.max() if len(cells) else 0)), np.uint32)
    for i, cell in enumerate(cells):
        text[i, 0], text[i, 1] = 48 + base_of(cell) // 10, 48 + base_of(cell) % 10
        for place in range(1, levels[i] + 1):
            text[i, 1 + place] = 48 + digit_of(cell, place)
    return text
