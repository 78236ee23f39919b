"""Where each cell lives: its ancestor's column, and its row there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid import z7
from subzarr.layout.grid.igeo7 import IGeo7
from subzarr.layout.runs import Integers, Runs

Column = int | np.integer | str  # a number, or the ancestor's id as text


class Hierarchy(Protocol):
    """All that a layout asks of a grid. Every subtree must be one run of ranks."""

    def cell_count(self, level: int) -> int: ...
    def first_descendant(self, ranks: Any, level: int, finer: int) -> Any: ...
    def ancestor_rank(self, ranks: Any, level: int, coarser: int) -> Any: ...
    def rank(self, cells: ArrayLike, level: int) -> Integers: ...
    def unrank(self, ranks: ArrayLike, level: int) -> NDArray[np.uint64]: ...


@dataclass(frozen=True, init=False)
class Layout:
    """The cells of `level`, in one column for each cell of `ancestor_level`."""

    level: int
    ancestor_level: int
    grid: Any  # a Hierarchy; stores use IGeo7

    def __init__(self, level: int, ancestor_level: int, grid: str | Hierarchy = "wgs84") -> None:
        object.__setattr__(self, "level", z7.check_level(level))
        object.__setattr__(self, "ancestor_level", z7.check_level(ancestor_level, "ancestor level"))
        object.__setattr__(self, "grid", IGeo7(grid) if isinstance(grid, str) else grid)
        if ancestor_level > level:
            raise InputError(f"ancestor level {ancestor_level} is finer than level {level}")

    @property
    def cell_count(self) -> int:
        return self.grid.cell_count(self.level)

    @property
    def column_count(self) -> int:
        return self.grid.cell_count(self.ancestor_level)

    @cached_property
    def capacity(self) -> int:
        """The length of the longest column. A short one never follows another short one."""
        return max(self.column_length(0), self.column_length(min(1, self.column_count - 1)))

    def at(self, level: int) -> "Layout":
        """The same columns, holding the cells of another level."""
        return Layout(level, self.ancestor_level, self.grid)

    def start(self, columns: Any) -> Any:
        """The rank of each column's first cell."""
        return self.grid.first_descendant(columns, self.ancestor_level, self.level)

    def runs(self, columns: Integers) -> Runs:
        return Runs(self.start(columns), self.start(columns + 1))

    def column(self, column: Column) -> int:
        """A checked column number."""
        if isinstance(column, str):
            return int(self.grid.rank(column, self.ancestor_level))
        if not isinstance(column, int | np.integer) or not 0 <= column < self.column_count:
            raise InputError(f"no column {column}: they are numbered 0 to {self.column_count - 1}")
        return int(column)

    def column_length(self, column: Column) -> int:
        number = self.column(column)
        return int(self.start(number + 1) - self.start(number))

    def ancestors(self, columns: ArrayLike) -> Any:
        """Each column's ancestor as text, in a list; a single column gives a string."""
        return z7.to_text(self.grid.unrank(columns, self.ancestor_level)).tolist()

    def cells(self, column: Column) -> NDArray[np.uint64]:
        """One column's ids, in ascending order."""
        number = self.column(column)
        return self.grid.unrank(np.arange(self.start(number), self.start(number + 1)), self.level)

    def locate(self, cells: ArrayLike) -> tuple[Integers, Integers]:
        """The zero-based column and row of each cell."""
        return self.address(self.grid.rank(cells, self.level))

    def address(self, ranks: Integers) -> tuple[Integers, Integers]:
        """The column and row of each rank."""
        columns = self.grid.ancestor_rank(ranks, self.level, self.ancestor_level)
        return columns, ranks - self.start(columns)
