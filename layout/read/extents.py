"""The box that a picture or a raster of a store should show."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import shapely

from subzarr.errors import InputError
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import is_fill
from subzarr.layout.grid import regions
from subzarr.layout.grid.cover import subtree_bounds
from subzarr.layout.grid.types import Bounds, Floats, Integers
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.store import ColumnStore

_FEW_COLUMNS = 40  # up to this many are read, to fit the box to their data
_PARTS_OF_A_COLUMN = 200_000  # at most, in which its data is looked for


def extent(
    axes: Sequence[CellAxis], bbox: regions.Box | None, region: regions.Region | None = None
) -> Bounds:
    """The box asked for, or else one around their data. East passes 180 if it crosses there."""
    if bbox is not None:
        return regions.parse_box(bbox)
    if region is not None:
        return around_boxes(shapely.bounds(shapely.get_parts(regions.parse_region(region))))
    layout = axes[0].store.layout
    readable = [axis.store.readable_columns(axis.name) for axis in axes]
    if 0 < len(columns := np.unique(np.concatenate(readable))) <= _FEW_COLUMNS:
        level = min(layout.level, layout.ancestor_level + layout.grid.depth_for(_PARTS_OF_A_COLUMN))
        finest = (axis.at_level(None) for axis in axes)
        found = [columns[:0]]
        for axis, column in product((b for a in finest for b in a.in_blocks()), columns.tolist()):
            absent = is_fill(axis.read(layout.ranges([column])), axis.layer.fill)
            rows = np.flatnonzero(~absent.reshape(-1, absent.shape[-1]).all(axis=0))
            ranks = layout.grid.ancestor_rank(layout.start(column) + rows, layout.level, level)
            found.append(ranks[np.diff(ranks, prepend=-1) > 0])
        if len(ranks := np.concatenate(found)):
            return around_columns(Layout(layout.level, level, layout.grid), ranks)
    return around_columns(layout, columns)


def around_columns(layout: Layout, columns: Integers) -> Bounds:
    if not len(columns):
        raise InputError("the store has no columns yet")
    return around_boxes(subtree_bounds(layout.grid, columns, layout.ancestor_level))


def around_boxes(boxes: Floats) -> Bounds:
    """The narrowest box around others, which leaves out the widest gap in longitude."""
    south, north = float(boxes[:, 1].min()), float(boxes[:, 3].max())
    west, width = regions.narrowest_arc(boxes[:, 0], boxes[:, 2] - boxes[:, 0])
    return (-180.0, south, 180.0, north) if width > 340 else (west, south, west + width, north)


def level_for_spacing(store: ColumnStore, spacing: float) -> int:
    """The coarsest level with cells at most `spacing` metres apart, or else the store's."""
    levels = range(store.layout.level)
    return next((n for n in levels if store.layout.grid.spacing(n) <= spacing), store.layout.level)
