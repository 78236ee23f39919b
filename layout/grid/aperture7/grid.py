"""The part of a `Grid` that follows from its ids being digits in base 7."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid import checks
from subzarr.layout.grid.aperture7 import digits
from subzarr.layout.grid.aperture7.digits import HEXAGON_SIZE, PENTAGON_SIZE, Tree, signed
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.types import Cells, Integers


class Aperture7(Grid):
    """A subclass gives its `tree`, and how its ids are read from text."""

    aperture, column_depth, is_uniform, largest_cell = 7, 7, False, 1.1
    tree: Tree

    def _parse(self, text: object) -> int:
        raise NotImplementedError

    @cached_property
    def _pentagons(self) -> Integers:
        """Their ranks, by level."""
        return self.tree.starts[:, np.flatnonzero(self.tree.missing != digits.NO_DIGIT)].copy()

    def cell_count(self, level: int) -> int:
        return (len(self.tree.missing) - 2) * 7**level + 2

    def first_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        hexagon, pentagon = HEXAGON_SIZE[finer - level], PENTAGON_SIZE[finer - level]
        passed = digits.count_below(self._pentagons[level], ranks)
        return ranks * hexagon - passed * (hexagon - pentagon)

    def central_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        return self.first_descendant(ranks, level, finer)

    def ancestor_rank(self, ranks: Any, level: int, coarser: int) -> Any:
        hexagon, pentagon = HEXAGON_SIZE[level - coarser], PENTAGON_SIZE[level - coarser]
        passed = digits.count_below(self._pentagons[level] + (pentagon - 1), ranks)
        return (ranks + passed * (hexagon - pentagon)) // hexagon

    def from_text(self, cells: ArrayLike, level: int | None = None) -> Cells:
        ids = checks.as_ids(cells, self._parse)
        found = digits.levels(self.tree, signed(ids))
        if (found < 0).any():
            raise InputError(f"{int(ids.flat[found.argmin()]):#x} is no cell's id on {self.title}")
        if level is not None and (found != level).any():
            i = (found != level).argmax()
            text = self.to_text(ids.flat[i])
            raise InputError(f"cell {text} is at level {found[i]}, not level {level}")
        return ids

    def levels(self, cells: ArrayLike) -> NDArray[np.int8]:
        ids = self.from_text(cells)
        return digits.levels(self.tree, signed(ids)).reshape(ids.shape)

    def ancestors(self, cells: ArrayLike, level: int, from_level: int | None = None) -> Cells:
        ids = self.from_text(cells, from_level)
        if (self.levels(ids) < self.check_level(level)).any():
            raise InputError(f"a cell coarser than level {level} has no ancestor there")
        return digits.ancestors(self.tree, ids, level)

    def rank(self, cells: ArrayLike, level: int) -> Integers:
        return self._rank(self.from_text(cells, self.check_level(level)), level)

    def rank_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Integers:
        return self._rank(self.cell_at(lon, lat, level), level)  # these ids need no checking

    def _rank(self, ids: Cells, level: int) -> Integers:
        return digits.rank(self.tree, signed(ids), level).reshape(ids.shape)

    def unrank(self, ranks: ArrayLike, level: int) -> Cells:
        ranks = checks.as_ranks(ranks, level, self.cell_count(self.check_level(level)))
        return digits.unrank(self.tree, ranks.ravel(), level).view(np.uint64).reshape(ranks.shape)
