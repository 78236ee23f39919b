"""H3 ids: a mode and a level, then a base cell in seven bits, then fifteen digits."""

import re

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.layout.grid.aperture7 import digits
from subzarr.layout.grid.aperture7.digits import NO_DIGIT, Tree
from subzarr.layout.grid.types import Cells, Integers

MAX_LEVEL = 15
PENTAGONS = (4, 14, 24, 38, 49, 58, 63, 72, 83, 97, 107, 117)  # of the 122 bases
TREE = Tree.of(
    7,
    [1 << 59 | level << 52 for level in range(MAX_LEVEL + 1)],
    [1 if base in PENTAGONS else NO_DIGIT for base in range(122)],
)
_HEXADECIMAL = np.array([*map(ord, "0123456789abcdef")], np.uint32)


def at(ranks: Integers, level: int) -> Cells:
    return digits.unrank(TREE, np.array(ranks), level).view(np.uint64)


def parse(text: object) -> int:
    if not isinstance(text, str) or not re.fullmatch(r"8[0-9a-fA-F]{14}", text):
        raise InputError(f"{text!r} is not an H3 id: 15 hexadecimal digits, or an integer")
    return int(text, 16)


def spell(cells: Cells) -> NDArray[np.str_]:
    nibbles = cells.reshape(-1, 1) >> np.arange(56, -1, -4).astype(np.uint64) & np.uint64(15)
    return _HEXADECIMAL[nibbles].view("U15").reshape(cells.shape)
