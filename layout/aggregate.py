"""A layer at coarser levels: each cell aggregates its valid descendants by the layer's method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.layers import Layer, is_fill
from subzarr.layout.metadata import overview_layer
from subzarr.layout.runs import Integers
from subzarr.layout.subzones import Layout

MOST_CLASSES = 1024  # in a row of the index; with more, coarse reads go to the column


class Statistics(NamedTuple):
    """Enough about a column to aggregate it, alone or with others, without reading it."""

    valid: int
    min: float
    max: float
    mean: float
    centre: float  # the first cell's value
    classes: list[float]  # with their counts, for `mode` layers that have few
    counts: list[int]


def statistics(layer: Layer, values: NDArray) -> Statistics:
    floats = layer.as_floats(values)
    valid = floats[~absent] if (absent := np.isnan(floats)).any() else floats
    if not len(valid):
        return Statistics(0, np.nan, np.nan, np.nan, np.nan, [], [])
    classes, counts = np.unique(valid if layer.method == "mode" else valid[:0], return_counts=True)
    if len(classes) > MOST_CLASSES:
        classes, counts = classes[:0], counts[:0]
    low, high, mean = float(valid.min()), float(valid.max()), _total(valid) / len(valid)
    return Statistics(
        len(valid), low, high, mean, float(floats[0]), classes.tolist(), counts.tolist()
    )


def tally(layer: Layer, values: NDArray) -> tuple[NDArray, Integers]:
    """A column as few values as `combine` needs, each with the number of cells it stands for."""
    values = values[:1] if layer.method == "nearest" else values
    valid = values[~is_fill(values, layer.fill)]
    if layer.method in ("mode", "nearest") or not len(valid):
        return np.unique(valid, return_counts=True)
    if layer.method in ("min", "max"):
        return getattr(valid, layer.method)(keepdims=True), np.array([len(valid)])
    return np.array([statistics(layer, values).mean]), np.array([len(valid)])


@kernel
def _total(values: NDArray) -> float:
    lanes, whole = np.zeros(64), len(values) // 64 * 64  # separate sums, so that it vectorises
    for start in range(0, whole, 64):
        run = values[start : start + 64]
        for i in range(len(run)):
            lanes[i] += run[i]
    return lanes.sum() + values[whole:].astype(np.float64).sum()


def coarsen(layer: Layer, layout: Layout, column: int, values: NDArray, level: int) -> NDArray:
    """A column's values at a level between its ancestor's and its own."""
    coarse = layout.at(level)
    ranks = np.arange(coarse.start(column), coarse.start(column + 1))
    starts = layout.grid.first_descendant(ranks, level, layout.level) - layout.start(column)
    return runs(layer, values, starts)


def runs(layer: Layer, values: NDArray, starts: Integers) -> NDArray:
    """Aggregate the subtrees that begin at `starts`."""
    if layer.method == "nearest":  # a subtree's first cell is the one at its centre
        return values[starts]
    return combine(layer, values, (~is_fill(values, layer.fill)).astype(np.int64), starts)


def combine(layer: Layer, values: NDArray, counts: Integers, starts: Integers) -> NDArray:
    """Aggregate the runs that begin at `starts`, where each value stands for `counts` cells."""
    coarse, valid = overview_layer(layer), np.add.reduceat(counts, starts)
    if layer.method == "nearest":
        result = values[starts]
    elif layer.method == "mode":
        result = _modes(values, counts, np.append(starts, len(values)))
    elif layer.method in ("min", "max"):
        present = values[counts > 0]
        if not len(present):
            return np.full(len(starts), coarse.fill, coarse.dtype)
        best, worst = (
            (np.minimum, present.max()) if layer.method == "min" else (np.maximum, present.min())
        )
        result = best.reduceat(np.where(counts > 0, values, worst), starts)
    else:
        result = np.add.reduceat(np.where(counts > 0, values, 0) * counts.astype(float), starts)
        result = result if layer.method == "sum" else result / np.maximum(valid, 1)
    return np.where(valid > 0, result, coarse.fill).astype(coarse.dtype)


@kernel
def _modes(values: NDArray, counts: Integers, bounds: Integers) -> NDArray:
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
