"""The unit that is regridded at once."""

from collections.abc import Iterator
from typing import NamedTuple

from subzarr.layout.grid.protocol import Grid, span_of
from subzarr.layout.grid.types import Floats, Integers

_CELLS_AT_ONCE = 1 << 14


class Subtree(NamedTuple):
    """The cells of `level` under the cell of rank `root` at `root_level`."""

    grid: Grid
    root: int
    root_level: int
    level: int

    def at(self, level: int) -> range:
        """The ranks of its ancestor, or of its descendants, at `level`."""
        if level <= self.root_level:
            rank = int(self.grid.ancestor_rank(self.root, self.root_level, level))
            return range(rank, rank + 1)
        return span_of(self.grid, self.root, self.root_level, level)

    @property
    def ranks(self) -> range:
        return self.at(self.level)

    def outlines(self, ranks: Integers, most: int) -> Iterator[tuple[Integers, Floats]]:
        """As `Grid.outlines` gives them for some of its cells, with at `most` so many vertices."""
        for start in range(0, len(ranks), _CELLS_AT_ONCE):
            some = ranks[start : start + _CELLS_AT_ONCE]
            for places, vertices in self.grid.outlines(some, self.level):
                size = max(most // vertices.shape[1], 1)
                for i in range(0, len(places), size):
                    yield start + places[i : i + size], vertices[i : i + size]
