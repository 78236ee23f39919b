"""Where a raster in any CRS lies in longitude and latitude, and which rasters overlap."""

from collections.abc import Iterator

import numpy as np
import shapely

from subzarr.layout.grid.regions import narrowest_arc
from subzarr.layout.grid.types import Bounds, Floats, Integers
from subzarr.tasks.regrid.frames import Transform, apply, full_turn, pixel_coordinates, transformer
from subzarr.tasks.sources.files import LONLAT

NOWHERE: Bounds = (0.0, 100.0, 0.0, 100.0)
_BOXES_AT_ONCE = 64


def footprint(crs: str, transform: Transform, shape: tuple[int, int]) -> Bounds:
    """West, south, east, north; east may pass 180."""
    a, b, c, d, e, f = transform
    if crs == LONLAT and b == d == 0:
        (west, east), (south, north) = sorted((c, c + a * shape[1])), sorted((f, f + e * shape[0]))
        return west, south, min(east, west + 360), north
    lon, lat = _sample(crs, transform, shape, 5)
    if not np.isfinite(lon).all() or narrowest_arc(lon)[1] > 3:
        lon, lat = _sample(crs, transform, shape, 65)
    seen = np.isfinite(lon)
    if seen.all():
        # Between samples an edge bulges by far less than it does over two of them.
        bulge = [
            np.abs((np.diff(z, 2, k) + 180) % 360 - 180).max() for z in (lon, lat) for k in (0, 1)
        ]
        lon_margin, lat_margin = max(bulge[:2]) / 2, max(bulge[2:]) / 2
    else:  # part of the raster is off the Earth, so look for the Earth in the raster
        mesh = np.meshgrid(np.arange(-180, 180, 0.5), np.arange(-90, 90.1, 0.5))
        inside = holds(crs, transform, shape, *mesh)
        lon, lat = np.append(lon[seen], mesh[0][inside]), np.append(lat[seen], mesh[1][inside])
        if not len(lon):
            return NOWHERE
        lat_margin = 2.0
        lon_margin = lat_margin / max(np.cos(np.radians(np.abs(lat).max())), 0.01)
    west, width = narrowest_arc(lon)
    south, north = lat.min() - lat_margin, lat.max() + lat_margin
    poles = holds(crs, transform, shape, np.zeros(2), np.array([-90.0, 90.0]))
    if poles.any() or width + 2 * lon_margin > 340:
        return (
            -180.0,
            -90.0 if poles[0] else float(south),
            180.0,
            90.0 if poles[1] else float(north),
        )
    return float(west - lon_margin), float(south), float(west + width + lon_margin), float(north)


def _sample(crs: str, transform: Transform, shape: tuple[int, int], count: int) -> Floats:
    return lonlats(crs, transform, *np.meshgrid(*(np.linspace(0, n, count) for n in shape[::-1])))


def lonlats(crs: str, transform: Transform, cols: Floats, rows: Floats) -> Floats:
    """The longitudes and latitudes of points in a raster; not finite where off the Earth."""
    x, y = apply(transform, cols, rows)
    if turn := full_turn(crs):
        y = np.clip(y, -turn / 4, turn / 4)
    return np.array(transformer(crs).transform(x, y, direction="INVERSE"))


def holds(
    crs: str, transform: Transform, shape: tuple[int, int], lon: Floats, lat: Floats
) -> np.ndarray:
    """Whether each point is within a raster."""
    with np.errstate(invalid="ignore"):
        col, row = pixel_coordinates(crs, transform, shape, lon, lat)
    return (col >= 0) & (col <= shape[1]) & (row >= 0) & (row <= shape[0])


def later_overlaps(boxes: Floats) -> Iterator[tuple[int, Integers, Floats]]:
    """Each box that later ones overlap: its place, theirs, and the share of it that each covers."""
    boxes = boxes - np.outer(np.floor((boxes[:, 0] + 180) / 360), (360, 0, 360, 0))
    turned = np.concatenate([boxes + np.array([turn, 0, turn, 0]) for turn in (-360, 0, 360)])
    shapes = shapely.box(*turned.T)
    tree = shapely.STRtree(shapes)
    for start in range(0, len(boxes), _BOXES_AT_ONCE):  # a pile of daily files has very many pairs
        own, others = tree.query(
            shapes[len(boxes) : 2 * len(boxes)][start : start + _BOXES_AT_ONCE]
        )
        a, b = boxes[own := own + start], turned[others]
        shared = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
        shares = (shared / np.maximum(a[:, 2:] - a[:, :2], 1e-300)).prod(axis=1)
        kept = ((others := others % len(boxes)) > own) & (shared > 1e-9).all(axis=1)
        for number in np.unique(own[kept]).tolist():
            pairs = np.flatnonzero(kept & (own == number))
            pairs = pairs[others[pairs].argsort()]
            yield number, others[pairs], shares[pairs]
