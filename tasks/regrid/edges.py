"""Where a raster's pixels begin and end, which matters when they are unevenly spaced.

A raster's transform spreads its pixels evenly over its extent. `Edges` are where they really lie,
in those even pixels: each table runs from 0 to the number of pixels.
"""

import math
from typing import NamedTuple

import numpy as np

from subzarr.jit import kernel
from subzarr.layout.grid.types import Floats


class Edges(NamedTuple):
    cols: Floats
    rows: Floats

    @classmethod
    def even(cls, shape: tuple[int, int]) -> "Edges":
        return cls(np.arange(shape[1] + 1.0), np.arange(shape[0] + 1.0))

    def to_pixels(self, col: Floats, row: Floats) -> tuple[Floats, Floats]:
        """From even pixels to real ones."""
        even = Edges.even((len(self.rows) - 1, len(self.cols) - 1))
        return _between(col, self.cols, even.cols), _between(row, self.rows, even.rows)

    def from_pixels(self, col: Floats, row: Floats) -> tuple[Floats, Floats]:
        even = Edges.even((len(self.rows) - 1, len(self.cols) - 1))
        return _between(col, even.cols, self.cols), _between(row, even.rows, self.rows)


class Middles(NamedTuple):
    """The centres of uneven pixels, with one more at each end: a neighbouring piece's, if any."""

    cols: Floats
    rows: Floats

    def to_pixels(self, col: Floats, row: Floats) -> list[Floats]:
        """From even pixels to real ones, in proportion between each two centres."""
        tables = zip((col, row), self, strict=True)
        return [
            _between(at, table, np.arange(-0.5, len(table) - 0.5, dtype=float))
            for at, table in tables
        ]


def _between(at: Floats, table: Floats, values: Floats) -> Floats:
    """Linear interpolation, which goes on past the table's ends."""
    i = np.clip(table.searchsorted(at) - 1, 0, len(table) - 2)
    return values[i] + (at - table[i]) * (np.diff(values) / np.diff(table))[i]


@kernel
def pixel_holding(edges: Floats, at: float) -> int:
    """Along one axis: from -1, before the first pixel, to the count, after the last."""
    count = len(edges) - 1
    guess = math.floor(min(max(at, -1.0), count))
    if guess < 0 or guess == count or edges[guess] <= at < edges[guess + 1]:
        return guess
    return int(np.searchsorted(edges, at, "right")) - 1
