"""Where each cell lives: its ancestor's column, and its row there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid.protocol import Grid, span_of
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.registry import DEFAULT_GRID, grid_named
from subzarr.layout.grid.types import Integers

Column = int | np.integer | str  # a number, or the ancestor's id as text


@dataclass(frozen=True, init=False)
class Layout:
    """The cells of one level, in a column for each cell of a coarser one.

    Parameters
    ----------
    level
        The level of the cells that hold values.
    ancestor_level
        The level whose cells' subtrees are the columns.
    grid
        A grid, or its name: "igeo7", "igeo7-sphere", "healpix", "healpix-wgs84" or "h3".

    Examples
    --------
    >>> layout = Layout(level=12, ancestor_level=5)
    >>> layout.column_count, layout.capacity, layout.column("0061154")
    (168072, 823543, 12036)
    """

    level: int
    ancestor_level: int
    grid: Grid

    def __init__(self, level: int, ancestor_level: int, grid: str | Grid = DEFAULT_GRID) -> None:
        grid = grid_named(grid)
        object.__setattr__(self, "level", grid.check_level(level))
        object.__setattr__(
            self, "ancestor_level", grid.check_level(ancestor_level, "ancestor level")
        )
        object.__setattr__(self, "grid", grid)
        if ancestor_level > level:
            raise InputError(f"ancestor level {ancestor_level} is finer than level {level}")

    @property
    def cell_count(self) -> int:
        """The cells on the Earth."""
        return self.grid.cell_count(self.level)

    @cached_property
    def column_count(self) -> int:
        """The columns on the Earth."""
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

    def ranges(self, columns: ArrayLike) -> Ranges:
        """The ranks of the cells in `columns`."""
        return self.grid.descendants(columns, self.ancestor_level, self.level)

    def column(self, column: Column) -> int:
        """The checked number of a `column` given by number, or by its ancestor's text id."""
        if isinstance(column, str):
            return int(self.grid.rank(column, self.ancestor_level))
        if not isinstance(column, int | np.integer) or not 0 <= column < self.column_count:
            raise InputError(f"no column {column}: they are numbered 0 to {self.column_count - 1}")
        return int(column)

    def column_length(self, column: Column) -> int:
        """The cells in a `column`, without padding."""
        return len(span_of(self.grid, self.column(column), self.ancestor_level, self.level))

    def ancestors(self, columns: ArrayLike) -> Any:
        """Each column's ancestor as text, in a list; a single column gives a string."""
        return self.grid.to_text(self.grid.unrank(columns, self.ancestor_level)).tolist()

    def segments(self, columns: ArrayLike, blocks: ArrayLike) -> Integers:
        """The numbers of some `columns` in each of some `blocks` of steps, block after block.

        A segment is stored as one object. Those of block 0, or of a layer with no time, have
        their columns' numbers.
        """
        starts = np.asarray(blocks, np.int64) * self.column_count
        return np.add.outer(starts, np.asarray(columns, np.int64)).ravel()

    def column_of(self, segments: Any) -> Any:
        """The column of each of `segments`."""
        return segments % self.column_count

    def block_of(self, segments: Any) -> Any:
        """The block of steps of each of `segments`."""
        return segments // self.column_count

    def columns_of(self, segments: ArrayLike) -> Integers:
        """The different columns of some `segments`, in ascending order."""
        return np.unique(self.column_of(np.asarray(segments, np.int64)))

    def cells(self, column: Column) -> NDArray[np.uint64]:
        """The ascending ids in a `column`, which is a number or its ancestor's text id."""
        return self.grid.unrank(self.ranges(self.column(column)).ranks(), self.level)

    def locate(self, cells: ArrayLike) -> tuple[Integers, Integers]:
        """The zero-based column and row of each of `cells`, which are ids as integers or text."""
        return self.address(self.grid.rank(cells, self.level))

    def address(self, ranks: Integers) -> tuple[Integers, Integers]:
        """The column and row of each rank."""
        columns = self.grid.ancestor_rank(ranks, self.level, self.ancestor_level)
        return columns, ranks - self.start(columns)
