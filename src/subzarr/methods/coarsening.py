"""How a cell's value at a coarser level follows from its descendants'.

A *tally* is some values, each with the number of valid cells that it stands for. A column's cells
are one, with counts of 1 or 0; its row in the index is a much shorter one.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel

Counts = NDArray[np.int64]


class Coarsening:
    picks = True  # whether the result is one of the values
    counts_classes = False
    centre_only = False  # whether only a subtree's first cell, at its centre, counts
    needs_means = False  # whether each value comes with its cell's mean; see `with_means`
    statistic = "mean"  # the field of an index row that holds its column's tally

    def tally(self, valid: NDArray) -> tuple[NDArray, Counts]:
        """The shortest tally that `combine` treats as it would some valid values."""
        return np.unique(valid, return_counts=True)

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        """A value for each tally, which begin at `starts`; anything, for one with no cells."""
        raise NotImplementedError


class Sum(Coarsening):
    picks = False

    def tally(self, valid: NDArray) -> tuple[NDArray, Counts]:
        return np.array([total(valid) / len(valid)]), np.array([len(valid)])

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        return np.add.reduceat(np.where(counts > 0, values, 0) * counts.astype(float), starts)


class Mean(Sum):
    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        cells = np.add.reduceat(counts, starts)
        return super().combine(values, counts, starts) / np.maximum(cells, 1)


class Deviation(Coarsening):
    """The spread within the descendants, and that between their means."""

    picks, needs_means = False, True

    def tally(self, valid: NDArray) -> tuple[NDArray, Counts]:
        whole = np.ones(len(valid), np.int64), np.zeros(1, np.int64)
        mean = Mean().combine(valid.imag, *whole)
        return with_means(self.combine(valid, *whole), mean), np.array([len(valid)])

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        means = Mean().combine(values.imag, counts, starts)
        offsets = values.imag - np.repeat(means, np.diff(starts, append=len(values)))
        return np.sqrt(Mean().combine(values.real**2 + offsets**2, counts, starts))


def with_means(deviations: NDArray, means: NDArray) -> NDArray[np.complex128]:
    """Each pair as one complex number, so that it is selected, masked and sorted as one value."""
    return deviations + 1j * means.astype(np.float64)


class Extreme(Coarsening):
    def __init__(self, statistic: Literal["min", "max"]) -> None:
        self.statistic = statistic
        both: tuple[np.ufunc, np.ufunc] = np.minimum, np.maximum
        self._best, self._worst = both if statistic == "min" else both[::-1]

    def tally(self, valid: NDArray) -> tuple[NDArray, Counts]:
        return self._best.reduce(valid, keepdims=True), np.array([len(valid)])

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        worst = self._worst.reduce(values[counts > 0]) if counts.any() else 0
        return self._best.reduceat(np.where(counts > 0, values, worst), starts)


class Mode(Coarsening):
    counts_classes = True

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        return _modes(values, counts, np.append(starts, len(values)))


class Centre(Coarsening):
    centre_only, statistic = True, "centre"

    def combine(self, values: NDArray, counts: Counts, starts: Counts) -> NDArray:
        return values[starts]


@kernel
def total(values: NDArray) -> float:
    lanes, whole = np.zeros(64), len(values) // 64 * 64  # separate sums, so that it vectorises
    for start in range(0, whole, 64):
        run = values[start : start + 64]
        for i in range(len(run)):
            lanes[i] += run[i]
    return lanes.sum() + values[whole:].astype(np.float64).sum()


@kernel
def _modes(values: NDArray, counts: Counts, bounds: Counts) -> NDArray:
    """The most common value of each run; the lowest, in a tie."""
    modes = np.zeros(len(bounds) - 1, values.dtype)
    for run in range(len(modes)):
        present = bounds[run] + np.flatnonzero(counts[bounds[run] : bounds[run + 1]])
        order = present[values[present].argsort()]
        most, count = 0, 0
        for k, i in enumerate(order):
            count = counts[i] + (count if k and values[i] == values[order[k - 1]] else 0)
            if count > most:
                most, modes[run] = count, values[i]
    return modes
