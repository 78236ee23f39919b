"""Z7 ids and their ranks.

An id has a base cell in its top four bits, then twenty 3-bit digits, the unused ones 7. A cell's
rank is its place among the cells of its level, in ascending order. A cell whose digits are all 0
is a pentagon: it comes first under its base, and lacks one child.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.jit import kernel
from subzarr.layout.grid.types import Cells

MAX_LEVEL = 20
BASES = 12
HEXAGON_SIZE = 7 ** np.arange(MAX_LEVEL + 1, dtype=np.int64)  # cells in a subtree, by its depth
PENTAGON_SIZE = (5 * HEXAGON_SIZE + 1) // 6


# Kernels take ids as int64, since numba turns a mix of signed and unsigned into floats.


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
def missing_digit(base: int) -> int:
    return 2 if base < 6 else 5


@kernel
def is_pentagon(cell: int, level: int) -> bool:
    return (cell & (1 << 60) - 1) >> (60 - 3 * level) == 0


@kernel
def level_of(cell: int) -> int:
    """The level of `cell`, or -1 if it is no cell's id."""
    level, lead = 0, 0
    while level < MAX_LEVEL and digit_of(cell, level + 1) != 7:
        level += 1
        lead = lead or digit_of(cell, level)
    unused = (1 << (60 - 3 * level)) - 1
    base = base_of(cell)
    return level if base < BASES and lead != missing_digit(base) and cell & unused == unused else -1


@kernel
def rank_of(cell: int, level: int) -> int:
    base, rank = base_of(cell), 0
    for place in range(1, level + 1):
        digit = digit_of(cell, place)
        if rank:
            rank += digit * HEXAGON_SIZE[level - place]
        elif digit:
            hexagons_before = digit - 1 - (digit > missing_digit(base))
            rank = PENTAGON_SIZE[level - place] + hexagons_before * HEXAGON_SIZE[level - place]
    return base * PENTAGON_SIZE[level] + rank


@kernel
def _levels(cells: NDArray[np.int64]) -> NDArray[np.int8]:
    found = np.empty(len(cells), np.int8)
    for i, cell in enumerate(cells):
        found[i] = level_of(cell)
    return found


@kernel
def _ranks(cells: NDArray[np.int64], level: int) -> NDArray[np.int64]:
    ranks = np.empty_like(cells)
    for i, cell in enumerate(cells):
        ranks[i] = rank_of(cell, level)
    return ranks


@kernel
def _unrank(ranks: NDArray[np.int64], level: int) -> NDArray[np.int64]:
    cells = np.empty_like(ranks)
    last_digit, left = 1 << (60 - 3 * level), 0
    for i in range(len(ranks)):
        if left and ranks[i] == ranks[i - 1] + 1:  # the next id, by counting on in base 7
            cell, unit, left = cells[i - 1], last_digit, left - 1
            while cell & 7 * unit == 6 * unit:
                cell, unit = cell - 6 * unit, unit << 3
            cells[i] = cell + unit
            continue
        base, rest = divmod(ranks[i], PENTAGON_SIZE[level])
        left = 0
        cell = base << 60 | (1 << (60 - 3 * level)) - 1
        if rest:
            depth = level - 1
            while rest < PENTAGON_SIZE[depth]:
                depth -= 1
            rest -= PENTAGON_SIZE[depth]
            if i + 1 < len(ranks) and ranks[i + 1] == ranks[i] + 1:
                left = HEXAGON_SIZE[depth] - 1 - rest % HEXAGON_SIZE[depth]  # under this hexagon
            for place in range(level, level - depth, -1):
                cell = with_digit(cell, place, rest % 7)
                rest //= 7
            cell = with_digit(cell, level - depth, rest + 1 + (rest + 1 >= missing_digit(base)))
        cells[i] = cell
    return cells


def signed(cells: Cells) -> NDArray[np.int64]:
    """Ids as the flat array that kernels take."""
    return np.ascontiguousarray(cells).ravel().view(np.int64)


def as_cells(cells: ArrayLike, level: int | None = None) -> Cells:
    """Checked uint64 ids from integers or Z7 text, all of `level` if that is given."""
    ids = np.asarray(cells)
    if ids.dtype.kind not in "iu":  # text, or Python integers on both sides of 2**63
        items = np.asarray(cells, object)
        ids = np.array([_parse(item) for item in items.flat], np.uint64).reshape(items.shape)
    ids = ids.astype(np.uint64, copy=False)
    found = _levels(signed(ids))
    if (found < 0).any():
        raise InputError(f"{int(ids.flat[found.argmin()]):#018x} is not a Z7 cell id")
    if level is not None and (found != level).any():
        i = (found != level).argmax()
        raise InputError(f"cell {to_text(ids.flat[i])} is at level {found[i]}, not level {level}")
    return ids


def _parse(item: object) -> int:
    if isinstance(item, int | np.integer) and 0 <= item < 2**64:
        return int(item)
    item = item.decode(errors="replace") if isinstance(item, bytes) else item
    if not isinstance(item, str) or not re.fullmatch(r"(0[0-9]|1[01])[0-6]{0,20}", item):
        raise InputError(f"{item!r} is not a Z7 id: a base 00 to 11, then a digit 0 to 6 a level")
    cell = int(item[:2]) << 60 | int(item[2:].ljust(MAX_LEVEL, "7"), 8)
    if level_of(np.uint64(cell).astype(np.int64)) < 0:
        raise InputError(f"{item!r} is not a Z7 id: its pentagon has no such child")
    return cell


def to_text(cells: ArrayLike) -> NDArray[np.str_]:
    ids = np.asarray(cells, np.uint64)
    text = _spell(signed(ids))
    return text.view(f"U{text.shape[1]}").reshape(ids.shape)


@kernel
def _spell(cells: NDArray[np.int64]) -> NDArray[np.uint32]:
    found = _levels(cells)
    text = np.zeros((len(cells), 2 + (max(found.max(), 0) if len(cells) else 0)), np.uint32)
    for i, cell in enumerate(cells):
        text[i, 0], text[i, 1] = 48 + base_of(cell) // 10, 48 + base_of(cell) % 10
        for place in range(1, found[i] + 1):
            text[i, 1 + place] = 48 + digit_of(cell, place)
    return text


def levels(cells: Cells) -> NDArray[np.int8]:
    return _levels(signed(cells)).reshape(np.shape(cells))


def ancestors(cells: Cells, level: int) -> Cells:
    return cells | np.uint64((1 << (60 - 3 * level)) - 1)


def rank(cells: Cells, level: int) -> NDArray[np.int64]:
    return _ranks(signed(cells), level).reshape(np.shape(cells))


def unrank(ranks: ArrayLike, level: int) -> Cells:
    ranks = np.asarray(ranks, np.int64)
    return _unrank(ranks.ravel(), level).view(np.uint64).reshape(ranks.shape)


def cell_count(level: int) -> int:
    return 10 * 7**level + 2


def first_descendant(ranks: Any, level: int, finer: int) -> Any:
    """The rank at level `finer` where each subtree starts; one past the end maps likewise."""
    base, place = divmod(ranks, PENTAGON_SIZE[level])
    pentagon, hexagon = PENTAGON_SIZE[finer - level], HEXAGON_SIZE[finer - level]
    return base * PENTAGON_SIZE[finer] + place * hexagon - (place > 0) * (hexagon - pentagon)


def ancestor_rank(ranks: Any, level: int, coarser: int) -> Any:
    """The rank of each cell's ancestor at level `coarser`."""
    base, place = divmod(ranks, PENTAGON_SIZE[level])
    pentagon, hexagon = PENTAGON_SIZE[level - coarser], HEXAGON_SIZE[level - coarser]
    return base * PENTAGON_SIZE[coarser] + (place + hexagon - pentagon) // hexagon
