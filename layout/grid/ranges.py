"""Sets of cells as ranges of ranks, which stay small where a list of ids would not."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subzarr.layout.grid.types import Integers


@dataclass(frozen=True, eq=False)
class Ranges:
    """The ranks from each start up to its stop."""

    starts: Integers
    stops: Integers

    @classmethod
    def merged(cls, starts: Integers, stops: Integers) -> "Ranges":
        """Disjoint ranges in ascending order, joined where they touch."""
        starts, stops = np.sort(starts), np.sort(stops)
        gap = np.flatnonzero(starts[1:] > stops[:-1])
        return cls(np.append(starts[:1], starts[gap + 1]), np.append(stops[gap], stops[-1:]))

    @cached_property
    def _before(self) -> Integers:
        return np.append(0, np.cumsum(self.stops - self.starts))

    def __len__(self) -> int:
        return int(self._before[-1])

    def __and__(self, other: "Ranges") -> "Ranges":
        """The ranks in both; each must be disjoint and ascending."""
        starts, stops = np.sort(np.hstack([[self.starts, self.stops], [other.starts, other.stops]]))
        shared = starts[1:] < stops[:-1]
        return Ranges(starts[1:][shared], stops[:-1][shared])

    def ranks(self) -> Integers:
        shifts = np.repeat(self.starts - self._before[:-1], self.stops - self.starts)
        return shifts + np.arange(len(self))

    def count_below(self, ranks: Integers) -> Integers:
        """How many of these ranges' ranks are below each of `ranks`."""
        run = np.maximum(self.starts.searchsorted(ranks, "right") - 1, 0)
        return (
            self._before[run] + np.clip(ranks, self.starts[run], self.stops[run]) - self.starts[run]
        )

    def part(self, start: int, stop: int) -> "Ranges":
        """The same as `ranks()[start:stop]`."""
        ranges = slice(
            self._before.searchsorted(start, "right") - 1, self._before.searchsorted(stop)
        )
        before = self._before[:-1][ranges]
        starts = self.starts[ranges] + np.maximum(start - before, 0)
        return Ranges(starts, np.minimum(self.stops[ranges], self.starts[ranges] + stop - before))

    def parts(self, size: int) -> Iterator["Ranges"]:
        return (self.part(start, start + size) for start in range(0, len(self), size))
