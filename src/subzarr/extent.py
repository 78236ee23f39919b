"""The box that a picture or a raster of a store should show."""

import numpy as np
import shapely

from subzarr.errors import InputError
from subzarr.layout import regions
from subzarr.layout.grid import cover, z7
from subzarr.layout.grid.placement import Floats
from subzarr.layout.layers import is_fill
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.layout.subzones import Layout

Bounds = tuple[float, float, float, float]

_FEW_COLUMNS = 40  # up to this many are read, to fit the box to their data


def extent(store: Store, bbox: regions.Box | None, region: regions.Region | None = None) -> Bounds:
    """The box asked for, or else one around the data. East passes 180 if it crosses there."""
    if bbox is not None:
        return regions.parse_box(bbox)
    if region is not None:
        return _around(shapely.bounds(shapely.get_parts(regions.parse_region(region))))
    layout, columns = store.layout, store.readable_columns()
    if len(columns) <= _FEW_COLUMNS and len(columns):
        level = min(layout.level, layout.ancestor_level + 6)
        found = []
        for column in columns.tolist():
            for name, layer in store.layers.items():
                rows = np.flatnonzero(~is_fill(store.read_column(column, name), layer.fill))
                ranks = z7.ancestor_rank(layout.start(column) + rows, layout.level, level)
                found.append(ranks[np.diff(ranks, prepend=-1) > 0])
        if len(ranks := np.concatenate(found)):
            return around_columns(Layout(layout.level, level, layout.grid), ranks)
    return around_columns(layout, columns)


def around_columns(layout: Layout, columns: Integers) -> Bounds:
    if not len(columns):
        raise InputError("the store has no columns yet")
    cells = z7.signed(z7.unrank(columns, layout.ancestor_level))
    return _around(cover.bounds(layout.grid.placement, cells, layout.ancestor_level))


def _around(boxes: Floats) -> Bounds:
    """The narrowest box around others, which leaves out the widest gap in longitude."""
    south, north = float(boxes[:, 1].min()), float(boxes[:, 3].max())
    wests = (boxes[:, 0] + 180) % 360 - 180
    order = wests.argsort()
    wests, easts = wests[order], np.maximum.accumulate((wests + boxes[:, 2] - boxes[:, 0])[order])
    gaps = wests - np.maximum(np.append(-np.inf, easts[:-1]), easts[-1] - 360)
    if gaps.max() < 20:
        return -180.0, south, 180.0, north
    west = float(wests[gaps.argmax()])
    return west, south, west + 360 - float(gaps.max()), north


def level_for(store: Store, spacing: float) -> int:
    """The coarsest level with cells at most `spacing` metres apart, or else the store's."""
    levels = range(store.layout.level)
    return next((n for n in levels if store.layout.grid.spacing(n) <= spacing), store.layout.level)
