"""The unit that is regridded at once."""

from typing import NamedTuple

from subzarr.layout.grid.protocol import Grid, span_of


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
