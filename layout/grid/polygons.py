"""Cells as polygons that are valid in longitude and latitude."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from subzarr.layout.grid.placement import lonlats
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.types import Floats, Integers

_WORLD = shapely.box(-180, -90, 180, 90)
_ROUNDING = 1e-3  # degrees of longitude, beside a pole


def uncut_polygons(grid: Grid, ranks: Integers, level: int) -> Any:
    """Shapely polygons, anticlockwise, with longitudes that run on past ±180 rather than jump."""
    shapes = np.empty(len(ranks), object)
    for places, rings in _rings(grid, ranks, level):
        shapes[places] = shapely.polygons(rings)
        steps = np.abs(np.roll(rings[..., 0], -1, axis=1) - rings[..., 0])
        is_polar = (steps > 180 - _ROUNDING) | (np.abs(rings[..., 1]) == 90)
        for i in np.flatnonzero(is_polar.any(axis=1)):
            shapes[places[i]] = shapely.Polygon(list(_by_way_of_the_pole(rings[i])))
    return shapes


def polygons(grid: Grid, ranks: Integers, level: int) -> Any:
    """The same, where one that crosses the antimeridian is cut in two there."""
    shapes = uncut_polygons(grid, ranks, level)
    for i in np.flatnonzero((np.abs(shapely.bounds(shapes)[:, ::2]) > 180).any(axis=1)):
        turns = [translate(shapes[i], turn) for turn in (-360, 0, 360)]
        parts = shapely.get_parts(shapely.intersection(turns, _WORLD))
        shapes[i] = shapely.orient_polygons(shapely.union_all(parts[shapely.area(parts) > 0]))
    return shapes


def _rings(grid: Grid, ranks: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
    """The outlines, with longitudes within half a turn of each cell's centre."""
    centres = grid.center_points(ranks, level)[0]
    for places, vertices in grid.outlines(ranks, level):
        lon, lat = lonlats(grid.placement, vertices)
        lon -= np.round((lon - centres[places, None]) / 360) * 360
        # A corner on the antimeridian must not stick out by its rounding.
        lon = np.where(np.abs(np.abs(lon) - 180) < 1e-12, np.copysign(180, lon), lon)
        yield places, np.stack([lon, lat], axis=-1)


def _by_way_of_the_pole(ring: Floats) -> Iterator[tuple[float, float]]:
    """The vertices of a cell that has a pole at a corner, on an edge or inside it."""
    around = zip(np.roll(ring[:, 0], 1), ring, np.roll(ring, -1, axis=0), strict=True)
    for before, (lon, lat), (next_lon, next_lat) in around:
        pole, step = np.copysign(90, lat), next_lon - lon
        yield from [(before, pole), (next_lon, pole)] if lat == pole else [(lon, lat)]
        if abs(step) > 180 + _ROUNDING:  # the ring has gone round the pole
            yield (lon := next_lon - np.copysign(360, step)), next_lat
        if abs(step) > 180 - _ROUNDING:
            yield from [(lon, pole), (next_lon, pole)]
