"""How a cell's value at a coarser level follows from its descendants'.

A *tally* is some values, each with the number of valid cells that it stands for. A column's cells
are one, with counts of 1 or 0; its row in the index is a much shorter one. Where a grid's cells
differ in area, a rule that `weighs_areas` counts each by its own.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel

Counts = NDArray[np.int64 | np.float64]
Starts = NDArray[np.int64]


class Coarsening:
    picks = True  # whether the result is one of the values
    counts_classes = False
    centre_only = False  # whether only the cell at a subtree's centre counts
    weighs_areas = False
    needs_means = False  # whether each value comes with its cell's mean; see `with_means`
    statistic = "mean"  # the field of an index row that holds its column's tally

    def tally(self, valid: NDArray, areas: Counts | None) -> tuple[NDArray, Counts]:
        """The shortest tally that `combine` treats as it would some valid values."""
        return np.unique(valid, return_counts=True)

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        """A value for each tally, which begin at `starts`; anything, for one with no cells."""
        raise NotImplementedError


class Sum(Coarsening):
    picks = False

    def tally(self, valid: NDArray, areas: Counts | None) -> tuple[NDArray, Counts]:
        mean, count = mean_of(valid, areas)
        return np.array([mean]), np.array([count])

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        return np.add.reduceat(np.where(counts > 0, values, 0) * counts.astype(float), starts)


class Mean(Sum):
    weighs_areas = True

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        cells = np.add.reduceat(counts, starts)
        return super().combine(values, counts, starts) / np.where(cells > 0, cells, 1)


class Deviation(Coarsening):
    """The spread within the descendants, and that between their means."""

    picks, needs_means, weighs_areas = False, True, True

    def tally(self, valid: NDArray, areas: Counts | None) -> tuple[NDArray, Counts]:
        counts, starts = np.ones(len(valid), np.int64) if areas is None else areas, np.zeros(1, int)
        deviation, mean = (
            self.combine(valid, counts, starts),
            Mean().combine(valid.imag, counts, starts),
        )
        return with_means(deviation, mean), counts.sum(keepdims=True)

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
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

    def tally(self, valid: NDArray, areas: Counts | None) -> tuple[NDArray, Counts]:
        return self._best.reduce(valid, keepdims=True), np.array([len(valid)])

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        worst = self._worst.reduce(values[counts > 0]) if counts.any() else 0
        return self._best.reduceat(np.where(counts > 0, values, worst), starts)


class Mode(Coarsening):
    counts_classes = True

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        return _modes(values, counts, np.append(starts, len(values)))


class Centre(Coarsening):
    centre_only, statistic = True, "centre"

    def combine(self, values: NDArray, counts: Counts, starts: Starts) -> NDArray:
        return values[starts]


def mean_of(values: NDArray, areas: Counts | None) -> tuple[float, float]:
    """With the number of the values, or their whole area."""
    if areas is None:
        return _total(values) / len(values), len(values)
    return _weighted_total(values, areas) / (area := _total(areas)), area


@kernel
def _total(values: NDArray) -> float:
    lanes, whole = np.zeros(64), len(values) // 64 * 64  # separate sums, so that it vectorises
    for start in range(0, whole, 64):
        run = values[start : start + 64]
        for i in range(len(run)):
            lanes[i] += run[i]
    return lanes.sum() + values[whole:].astype(np.float64).sum()


@kernel
def _weighted_total(values: NDArray, weights: NDArray) -> float:
    total = 0.0
    for start in range(0, len(values), 4096):  # so that the products stay in the processor's cache
        total += _total(values[start : start + 4096] * weights[start : start + 4096])
    return total


@kernel
def _modes(values: NDArray, counts: Counts, bounds: Starts) -> NDArray:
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
