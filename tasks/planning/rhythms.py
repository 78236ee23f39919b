"""Growing a time axis. Where its steps are regular, a gap keeps its slot for a late file."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import cftime
import numpy as np

from subzarr.errors import InputError
from subzarr.layout.format import dates
from subzarr.layout.grid.types import Integers

MOST_STEPS = 1_000_000
_SHORTEST_MONTH = 28 * dates.DAY


def extended(axis: Sequence[int], later: Sequence[int], calendar: str) -> tuple[int, ...]:
    """`axis`, then the `later` steps in order, with a slot for each that their rhythm lacks."""
    steps = np.array([*axis, *later], np.int64)
    if not later or len(steps) < 3:
        return tuple(steps.tolist())
    counts, to_steps = _in_months(steps, calendar) or (steps, lambda counts: counts)
    gaps, first = np.diff(counts), max(len(axis) - 1, 0)
    beat = _beat(gaps)
    slots = np.where(gaps % beat == 0, gaps // beat, 1)[first:] if beat else np.ones(len(later))
    if len(axis) + slots.sum() > MOST_STEPS:
        ends = " to ".join(dates.as_text(steps[[0, -1]], calendar))
        raise InputError(f"the series from {ends} is past the limit of {MOST_STEPS:,} steps")
    missing = [
        np.arange(start + beat, stop, beat)
        for start, stop in pairwise(counts[first:].tolist())
        if beat and stop - start > beat and (stop - start) % beat == 0
    ]
    return tuple(np.union1d(steps, to_steps(np.concatenate([steps[:0], *missing]))).tolist())


def _beat(gaps: Integers) -> int:
    """The regular step, or 0 if there is none."""
    sizes, counts = np.unique(gaps, return_counts=True)
    if not (gaps % sizes[0]).any() and gaps.sum() // sizes[0] <= 3 * len(gaps):
        return int(sizes[0])
    return int(sizes[counts.argmax()]) if 2 * counts.max() >= len(gaps) else 0


def _in_months(
    steps: Integers, calendar: str
) -> tuple[Integers, Callable[[Integers], Integers]] | None:
    """Each step's month and the way back, if all are at its end or middle, or on one day of it."""
    if np.diff(steps).min() < _SHORTEST_MONTH:
        return None
    fields = dates.fields_of(steps, calendar)
    months = fields[:, 0] * 12 + fields[:, 1] - 1

    def within(months: Integers, halves: int) -> Integers:
        start, end = (_month_starts(months + i, calendar) for i in (0, 1))
        return start + (end - start) * halves // 2

    for halves in (2, 1, 0):
        offsets = np.unique(steps - within(months, halves))
        if len(offsets) == 1 and (not halves or abs(offsets[0]) <= halves * dates.DAY // 2):
            return months, lambda wanted: within(wanted, halves) + offsets[0]  # noqa: B023
    return None


def _month_starts(months: Integers, calendar: str) -> Integers:
    firsts = [cftime.datetime(n // 12, n % 12 + 1, 1, calendar=calendar) for n in months.tolist()]
    return dates.steps_of(np.array(firsts), calendar) if firsts else months
