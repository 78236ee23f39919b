"""A layer at coarser levels: each cell aggregates its valid descendants by the layer's method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer, is_fill
from subzarr.layout.grid.types import Integers
from subzarr.methods import coarsening

MEANS = "means"  # the attribute of a `std` layer that names the layer of its means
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
    classes, counts = np.unique(
        valid if layer.regridding.is_for_classes else valid[:0], return_counts=True
    )
    if len(classes) > MOST_CLASSES:
        classes, counts = classes[:0], counts[:0]
    low, high, mean = float(valid.min()), float(valid.max()), coarsening.total(valid) / len(valid)
    return Statistics(
        len(valid), low, high, mean, float(floats[0]), classes.tolist(), counts.tolist()
    )


def tally(layer: Layer, values: NDArray) -> tuple[NDArray, Integers]:
    """A column as few values as `combine` needs, each with the number of cells it stands for."""
    rule = layer.regridding.coarsening
    values = values[:1] if rule.centre_only else values
    valid = values[~is_fill(values, layer.fill)]
    return rule.tally(valid) if len(valid) else (valid, np.empty(0, np.int64))


def coarsen(layer: Layer, layout: Layout, column: int, values: NDArray, level: int) -> NDArray:
    """A column's values at a level between its ancestor's and its own."""
    coarse = layout.at(level)
    ranks = np.arange(coarse.start(column), coarse.start(column + 1))
    starts = layout.grid.first_descendant(ranks, level, layout.level) - layout.start(column)
    return of_subtrees(layer, values, starts)


def of_subtrees(layer: Layer, values: NDArray, starts: Integers) -> NDArray:
    """Aggregate the subtrees whose cells begin at `starts`, along the last dimension."""
    if layer.regridding.coarsening.centre_only:
        return values[..., starts]
    flat, planes = values.ravel(), np.arange(0, values.size, values.shape[-1])
    counts = (~is_fill(flat, layer.fill)).astype(np.int64)
    coarse = combine(layer, flat, counts, np.add.outer(planes, starts).ravel())
    return coarse.reshape(*values.shape[:-1], -1)


def combine(layer: Layer, values: NDArray, counts: Integers, starts: Integers) -> NDArray:
    """Aggregate the tallies that begin at `starts`; fill where one counts no cell."""
    coarse, result = layer.coarse(), layer.regridding.coarsening.combine(values, counts, starts)
    return np.where(np.add.reduceat(counts, starts) > 0, result, coarse.fill).astype(coarse.dtype)
