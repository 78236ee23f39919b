"""Choosing cells by id, ancestor, box or region, and reading them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr import memory
from subzarr.errors import InputError
from subzarr.layout.format.dates import When
from subzarr.layout.grid import regions
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.grid.types import Cells
from subzarr.layout.read.axis import axes_of
from subzarr.layout.store import ColumnStore

_CELLS_AT_ONCE = 1 << 22


class Selection(NamedTuple):
    """Some cells' ids, and each layer's values for them, by name."""

    cells: Cells
    values: dict[str, NDArray]


def select_ranges(
    store: ColumnStore, bbox: Box | None, region: Region | None, level: int
) -> Ranges:
    """The cells with centres in a box and a region; with neither, those of the store's columns."""
    layout = store.layout
    if (area := regions.area_of(bbox, region)) is not None:
        return regions.cells_within(layout.grid, area, level)
    columns = store.readable_columns()
    if level >= layout.ancestor_level:
        ranges = layout.at(level).ranges(columns)
        return Ranges.merged(ranges.starts, ranges.stops)
    ranks = np.unique(layout.grid.ancestor_rank(columns, layout.ancestor_level, level))
    return Ranges.merged(ranks, ranks + 1)


def read_cells(
    store: ColumnStore, cells: ArrayLike, level: int | None, names: list[str], time: When
) -> Selection:
    """Some layers at `cells`, or at their ancestors of a coarser `level`."""
    grid = store.layout.grid
    own = store.layout.level if level is None else level
    own = grid.level_of(cells, own) if np.size(cells) else own
    level = own if level is None else level
    ids = grid.ancestors(cells, level, own)
    ranks = grid.rank(ids, level)
    return Selection(ids, {a.name: a[..., ranks] for a in axes_of(store, names, level, time)})


def read_area(
    store: ColumnStore,
    ancestor: str | int | None,
    bbox: Box | None,
    region: Region | None,
    level: int | None,
    names: list[str],
    time: When,
) -> Selection:
    """Some layers under an `ancestor`, or else in the cells of `select_ranges`."""
    grid, axes = store.layout.grid, {a.name: a for a in axes_of(store, names, level, time)}
    level = axes[names[0]].level
    if ancestor is None:
        ranges = select_ranges(store, bbox, region, level)
    elif (top := grid.level_of([ancestor], store.layout.ancestor_level)) <= level:
        ranges = grid.descendants(grid.rank([ancestor], top), top, level)
    else:
        raise InputError(f"ancestor {ancestor} is finer than level {level}")
    size = 8 + sum(axis.dtype.itemsize * math.prod(axis.shape[:-1]) for axis in axes.values())
    memory.check(len(ranges) * size, f"reading {len(ranges):,} cells")
    values = {name: axis.read(ranges) for name, axis in axes.items()}
    return Selection(cell_ids(grid, level, ranges), values)


def cell_ids(grid: Grid, level: int, ranges: Ranges) -> Cells:
    ids = np.empty(len(ranges), np.uint64)
    for start in range(0, len(ranges), _CELLS_AT_ONCE):
        stop = start + _CELLS_AT_ONCE
        ids[start:stop] = grid.unrank(ranges.part(start, stop).ranks(), level)
    return ids
