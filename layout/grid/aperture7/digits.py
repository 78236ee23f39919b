"""Ids that are a base cell and a 3-bit digit for each level, and their ranks.

The digits that a level does not use are 7. Under twelve of the bases, the cell whose digits are all
0 is a pentagon: it comes first there, and lacks one child.

Kernels take ids as int64, since numba turns a mix of signed and unsigned into floats.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.types import Cells, Integers

HEXAGON_SIZE = 7 ** np.arange(21, dtype=np.int64)  # cells in a subtree, by its depth
PENTAGON_SIZE = (5 * HEXAGON_SIZE + 1) // 6
NO_DIGIT = 7


class Tree(NamedTuple):
    """One grid's ids."""

    max_level: int
    base_mask: int  # of the bits above the digits
    headers: Integers  # by level, the bits above the base
    missing: Integers  # by base, the child that its pentagons lack; `NO_DIGIT` for a hexagon
    starts: Integers  # by level and base, the first rank; and one more at the end

    @classmethod
    def of(cls, base_bits: int, headers: Sequence[int], missing: Sequence[int]) -> "Tree":
        levels, lacking = len(headers), np.array(missing, np.int64)
        sizes = np.where(lacking == NO_DIGIT, HEXAGON_SIZE[:, None], PENTAGON_SIZE[:, None])
        starts = np.pad(sizes[:levels].cumsum(axis=1), ((0, 0), (1, 0)))
        return cls(levels - 1, (1 << base_bits) - 1, np.array(headers, np.int64), lacking, starts)


def signed(cells: Cells) -> Integers:
    """Ids as the flat array that kernels take."""
    return np.ascontiguousarray(cells).ravel().view(np.int64)


@kernel
def levels(tree: Tree, cells: Integers) -> NDArray[np.int8]:
    """The level of each cell, or -1 if it is no cell's id."""
    found, bits = np.empty(len(cells), np.int8), 3 * tree.max_level
    missing, headers = tree.missing, tree.headers
    for i, cell in enumerate(cells):
        level, lead, shift = 0, 0, bits
        while shift and cell >> shift - 3 & 7 != NO_DIGIT:
            level, shift = level + 1, shift - 3
            lead = lead or cell >> shift & 7
        base, unused = cell >> bits & tree.base_mask, (1 << shift) - 1
        expected = headers[level] | base << bits | cell & (1 << bits) - 1 | unused
        found[i] = (
            level if cell == expected and base < len(missing) and lead != missing[base] else -1
        )
    return found


@kernel
def rank(tree: Tree, cells: Integers, level: int) -> Integers:
    ranks, bits = np.empty_like(cells), 3 * tree.max_level
    starts, missing = tree.starts[level], tree.missing
    for i, cell in enumerate(cells):
        base, place = cell >> bits & tree.base_mask, 0
        in_pentagon = missing[base] != NO_DIGIT
        for depth in range(level - 1, -1, -1):
            digit = cell >> bits - 3 * (level - depth) & 7
            place += digit * HEXAGON_SIZE[depth]
            if in_pentagon and digit:
                place += PENTAGON_SIZE[depth] - (1 + (digit > missing[base])) * HEXAGON_SIZE[depth]
                in_pentagon = False
        ranks[i] = starts[base] + place
    return ranks


@kernel
def unrank(tree: Tree, ranks: Integers, level: int) -> Integers:
    cells, bits = np.empty_like(ranks), 3 * tree.max_level
    starts, missing, header = tree.starts[level], tree.missing, tree.headers[level]
    last_digit, left = 1 << bits - 3 * level, 0
    for i in range(len(ranks)):
        if left and ranks[i] == ranks[i - 1] + 1:  # the next id, by counting on in base 7
            cell, unit, left = cells[i - 1], last_digit, left - 1
            while cell & 7 * unit == 6 * unit:
                cell, unit = cell - 6 * unit, unit << 3
            cells[i] = cell + unit
            continue
        base = min(int(ranks[i] / starts[-1] * len(missing)), len(missing) - 1)  # a close guess
        while not starts[base] <= ranks[i] < starts[base + 1]:
            base += 1 if starts[base] <= ranks[i] else -1
        cell, place = header | base << bits | last_digit - 1, ranks[i] - starts[base]
        depth = level  # of the largest subtree around it that has no pentagon
        if missing[base] != NO_DIGIT:
            while depth and place < PENTAGON_SIZE[depth]:
                depth -= 1
            if place:
                child, place = divmod(place - PENTAGON_SIZE[depth], HEXAGON_SIZE[depth])
                cell |= (child + 1 + (child + 1 >= missing[base])) * (last_digit << 3 * depth)
        left = HEXAGON_SIZE[depth] - 1 - place
        for k in range(depth):
            cell, place = cell | place % 7 * (last_digit << 3 * k), place // 7
        cells[i] = cell
    return cells


def count_below(few: Integers, ranks: ArrayLike) -> Any:
    """How many of a `few` ranks are below each of `ranks`; quicker than a binary search."""
    given = np.asarray(ranks, np.int64)
    return _count_below(few, given.ravel()).reshape(given.shape)[()]


@kernel
def _count_below(few: Integers, ranks: Integers) -> Integers:
    counts = np.zeros(len(ranks), np.int64)
    for start in range(0, len(ranks), 1024):  # so that each pass stays in the processor's cache
        some, own = ranks[start : start + 1024], counts[start : start + 1024]
        for rank in few:
            for i in range(len(some)):
                own[i] += rank < some[i]
    return counts


def ancestors(tree: Tree, cells: Cells, level: int) -> Cells:
    bits = 3 * tree.max_level
    body = np.uint64((tree.base_mask + 1 << bits) - 1)
    return cells & body | np.uint64(int(tree.headers[level]) | (1 << bits - 3 * level) - 1)
