"""Boxes and polygons in longitude and latitude, and the cells and columns that they select."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import shape

from subzarr.errors import InputError
from subzarr.layout.grid.cover import subtree_bounds
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Bounds, Floats, Integers

Box = Sequence[float] | str  # as users give it: west, south, east, north
# A geometry, GeoJSON, or a GeoJSON file.
Region: TypeAlias = shapely.Geometry | Mapping[str, Any] | str | os.PathLike[str]

_NODES_AT_ONCE = 1 << 13
_MOST_EDGE_NODES = 20_000_000


def parse_box(box: Box) -> Bounds:
    """A checked box with -180 <= west < 180 and west <= east; east passes 180 if the box does."""
    try:
        west, south, east, north = map(float, box.split(",") if isinstance(box, str) else box)
    except (ValueError, TypeError):
        raise InputError(f"a box is four numbers, WEST,SOUTH,EAST,NORTH, not {box!r}") from None
    if not -90 <= south <= north <= 90:
        raise InputError(
            f"box {box}: latitudes must rise from south to north, within ±90; "
            "the order is WEST,SOUTH,EAST,NORTH"
        )
    if not (abs(west) <= 360 and abs(east) <= 360):
        raise InputError(f"box {box}: longitudes must be within ±360")
    if east - west >= 360:
        return -180.0, south, 180.0, north
    start = west - 360 * math.floor((west + 180) / 360)
    return start, south, east + 360 * math.ceil((start - east) / 360), north


def parse_region(region: Region) -> shapely.Geometry:
    """The union of the polygons in a geometry, a GeoJSON object or a GeoJSON file."""
    name = os.fspath(region) if isinstance(region, str | os.PathLike) else "the region"
    try:
        if isinstance(region, str | os.PathLike):
            region = json.loads(Path(region).read_bytes())
        parts = [region] if isinstance(region, shapely.Geometry) else _geometries(region)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{name} is not GeoJSON: {error}") from None
    if not (np.abs(shapely.get_coordinates(parts)) <= (360, 90)).all():
        raise InputError(f"{name} is not in longitude and latitude; convert it to EPSG:4326")
    pieces = shapely.get_parts(shapely.get_parts(shapely.make_valid(np.array(parts, object))))
    polygons = shapely.force_2d(pieces[shapely.area(pieces) > 0])
    if not len(polygons):
        raise InputError(f"{name} holds no polygon")
    for polygon in polygons:
        lon, lat = shapely.get_coordinates(polygon.exterior).T
        along_seam = np.minimum(np.abs(lon[1:]), np.abs(lon[:-1])) == 180
        if ((np.abs(np.diff(lon)) > 270) & ~along_seam & (np.abs(lat[1:]) < 90)).any():
            raise InputError(
                f"{name} has an edge that could go either way round the Earth; split the polygon "
                "at the antimeridian, or let its longitudes run past 180"
            )
    return shapely.union_all(polygons)


def _geometries(geojson: Any) -> list[shapely.Geometry]:
    geojson = getattr(geojson, "__geo_interface__", geojson)
    if geojson["type"] == "FeatureCollection":
        return [part for feature in geojson["features"] for part in _geometries(feature)]
    if geojson["type"] == "Feature":
        return _geometries(geojson["geometry"]) if geojson["geometry"] else []
    return [shape(geojson)]


def narrowest_arc(wests: Floats, widths: Floats | float = 0.0) -> tuple[float, float]:
    """The west end and the width of the shortest arc of longitude that holds some others."""
    wests = (wests.ravel() + 180) % 360 - 180
    order = wests.argsort()
    wests, easts = wests[order], np.maximum.accumulate((wests + widths)[order])
    gaps = wests - np.maximum(np.append(-np.inf, easts[:-1]), easts[-1] - 360)
    return float(wests[gaps.argmax()]), 360 - float(gaps.max())


def repeated(geometry: shapely.Geometry) -> shapely.Geometry:
    """The geometry at every turn of longitude that a cell's box can reach."""
    return shapely.union_all([translate(geometry, turn) for turn in (-360, 0, 360)])


def area_of(bbox: Box | None, region: Region | None) -> shapely.Geometry | None:
    """What a box and a region have in common; None if neither is given."""
    shapes = [] if bbox is None else [shapely.convex_hull(shapely.box(*parse_box(bbox)))]
    shapes += [] if region is None else [parse_region(region)]
    return shapely.intersection_all([repeated(part) for part in shapes]) if shapes else None


def cells_within(grid: Grid, area: shapely.Geometry, level: int) -> Ranges:
    """The cells whose centres are in `area`. The cost follows its outline."""
    shapely.prepare(area)
    ranks, whole = np.arange(grid.cell_count(0)), []
    last = max(level - 2, 0)
    for at in range(last + 1):
        boxes = _boxes(grid, ranks, at)
        inside = shapely.contains(area, boxes)
        whole.append(grid.descendants(ranks[inside], at, level))
        ranks = ranks[~inside & shapely.intersects(area, boxes)]
        if len(ranks) * grid.aperture ** ((level - at) / 2 - 1) > _MOST_EDGE_NODES:
            raise InputError(f"the region is too large at level {level}; ask for a coarser level")
        ranks = grid.descendants(ranks, at, at + 1).ranks() if at < last else ranks
    for start in range(0, len(ranks), _NODES_AT_ONCE):
        cells = grid.descendants(ranks[start : start + _NODES_AT_ONCE], last, level).ranks()
        cells = cells[shapely.intersects_xy(area, *grid.center_points(cells, level))]
        whole.append(Ranges.merged(cells, cells + 1))
    return Ranges.merged(*np.hstack([[part.starts, part.stops] for part in whole]))


def columns_meeting(
    grid: Grid, area: shapely.Geometry, columns: Integers, level: int, leaves: int
) -> Integers:
    """Those of `columns` whose footprint meets `area`, to within a cell of level `leaves`."""
    shapely.prepare(area)
    ranks, found = columns, columns[:0]
    for at in range(level, leaves + 1):
        ranks = ranks[shapely.intersects(area, _boxes(grid, ranks, at))]
        owners = grid.ancestor_rank(ranks, at, level)
        hit = shapely.intersects_xy(area, *grid.center_points(ranks, at)) | (at == leaves)
        found = np.union1d(found, owners[hit])
        ranks = grid.descendants(ranks[~np.isin(owners, found)], at, min(at + 1, leaves)).ranks()
    return columns[np.isin(columns, found)]


def _boxes(grid: Grid, ranks: Integers, level: int) -> Any:
    return shapely.box(*subtree_bounds(grid, ranks, level).T)
