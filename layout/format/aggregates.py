"""A layer at coarser levels: each cell aggregates its valid descendants by the layer's method."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer, is_fill
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.types import Floats, Integers
from subzarr.methods import coarsening
from subzarr.methods.coarsening import Counts

MEANS = "means"  # the attribute of a `std` layer that names the layer of its means
MOST_CLASSES = 1024  # in a row of the index; with more, coarse reads go to the column


@dataclass(frozen=True, eq=False)
class Subtrees:
    """Ascending `ranks` of a `level`, whose descendants at a `finer` one follow one another."""

    grid: Grid
    ranks: Integers
    level: int
    finer: int

    @classmethod
    def of_column(cls, layout: Layout, column: int, level: int | None = None) -> "Subtrees":
        """A whole column, or its parts at a `level` between its ancestor's and its own."""
        coarse = layout.at(layout.ancestor_level if level is None else level)
        return cls(layout.grid, coarse.ranges(column).ranks(), coarse.level, layout.level)

    @cached_property
    def starts(self) -> Integers:
        """Where each begins among the descendants."""
        under = self.grid.descendants(self.ranks, self.level, self.finer)
        return np.cumsum(sizes := under.stops - under.starts) - sizes

    @property
    def centres(self) -> Integers:
        """Where the cell at each one's centre is among the descendants."""
        place = self.ranks, self.level, self.finer
        return (
            self.starts + self.grid.central_descendant(*place) - self.grid.first_descendant(*place)
        )

    @cached_property
    def _areas(self) -> Floats | None:
        return self.grid.areas_under(self.ranks, self.level, self.finer)

    def areas(self, layer: Layer, kept: NDArray[np.bool_] | slice = slice(None)) -> Floats | None:
        """Those of the descendants that are `kept`, unless they all count alike in this layer."""
        if not layer.regridding.coarsening.weighs_areas or self._areas is None:
            return None
        return self._areas[kept]


class Statistics(NamedTuple):
    """Enough about a column to aggregate it, alone or with others, without reading it."""

    valid: int
    area: float | None  # of the valid cells, if the mean weighs them by it
    min: float
    max: float
    mean: float
    centre: float
    classes: list[float]  # with their counts, for `mode` layers that have few
    counts: list[int]


def statistics(layer: Layer, values: NDArray, column: Subtrees) -> Statistics:
    floats = layer.as_floats(values)
    kept = ~absent if (absent := np.isnan(floats)).any() else slice(None)
    if not len(valid := floats[kept]):
        return Statistics(0, None, np.nan, np.nan, np.nan, np.nan, [], [])
    classes, counts = np.unique(
        valid if layer.regridding.is_for_classes else valid[:0], return_counts=True
    )
    if len(classes) > MOST_CLASSES:
        classes, counts = classes[:0], counts[:0]
    mean, area = coarsening.mean_of(valid, areas := column.areas(layer, kept))
    low, high, centre = float(valid.min()), float(valid.max()), float(floats[column.centres[0]])
    return Statistics(
        len(valid),
        None if areas is None else area,
        low,
        high,
        mean,
        centre,
        classes.tolist(),
        counts.tolist(),
    )


def tally(layer: Layer, values: NDArray, column: Subtrees) -> tuple[NDArray, Counts]:
    """A column as few values as `combine` needs, each with the number of cells it stands for."""
    rule = layer.regridding.coarsening
    values = values[column.centres] if rule.centre_only else values
    if not len(valid := values[kept := ~is_fill(values, layer.fill)]):
        return valid, np.empty(0, np.int64)
    return rule.tally(valid, column.areas(layer, kept))


def of_subtrees(layer: Layer, values: NDArray, subtrees: Subtrees) -> NDArray:
    """Aggregate each of `subtrees`, whose descendants are along the last dimension."""
    if layer.regridding.coarsening.centre_only:
        return values[..., subtrees.centres]
    valid, areas = ~is_fill(values, layer.fill), subtrees.areas(layer)
    counts = valid.astype(np.int64) if areas is None else valid * areas
    starts = np.add.outer(np.arange(0, values.size, values.shape[-1]), subtrees.starts)
    coarse = combine(layer, values.ravel(), counts.ravel(), starts.ravel())
    return coarse.reshape(*values.shape[:-1], -1)


def combine(layer: Layer, values: NDArray, counts: Counts, starts: Integers) -> NDArray:
    """Aggregate the tallies that begin at `starts`; fill where one counts no cell."""
    coarse, result = layer.coarse(), layer.regridding.coarsening.combine(values, counts, starts)
    return np.where(np.add.reduceat(counts, starts) > 0, result, coarse.fill).astype(coarse.dtype)
