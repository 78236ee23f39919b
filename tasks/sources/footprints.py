"""A box of longitude and latitude around a raster in any CRS."""

import numpy as np

from subzarr.layout.grid.placement import Floats
from subzarr.tasks.regrid.frames import Transform, apply, full_turn, invert, transformer
from subzarr.tasks.sources.files import LONLAT

Box = tuple[float, float, float, float]

NOWHERE: Box = (0.0, 100.0, 0.0, 100.0)


def footprint(crs: str, transform: Transform, shape: tuple[int, int]) -> Box:
    """West, south, east, north; east may pass 180."""
    a, b, c, d, e, f = transform
    if crs == LONLAT and b == d == 0:
        (west, east), (south, north) = sorted((c, c + a * shape[1])), sorted((f, f + e * shape[0]))
        return west, south, min(east, west + 360), north
    lon, lat = _sample(crs, transform, shape, 5)
    if not np.isfinite(lon).all() or _arc(lon)[1] > 3:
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
        inside = _holds(crs, transform, shape, *mesh)
        lon, lat = np.append(lon[seen], mesh[0][inside]), np.append(lat[seen], mesh[1][inside])
        if not len(lon):
            return NOWHERE
        lat_margin = 2.0
        lon_margin = lat_margin / max(np.cos(np.radians(np.abs(lat).max())), 0.01)
    west, width = _arc(lon)
    south, north = lat.min() - lat_margin, lat.max() + lat_margin
    poles = _holds(crs, transform, shape, np.zeros(2), np.array([-90.0, 90.0]))
    if poles.any() or width + 2 * lon_margin > 340:
        return (
            -180.0,
            -90.0 if poles[0] else float(south),
            180.0,
            90.0 if poles[1] else float(north),
        )
    return float(west - lon_margin), float(south), float(west + width + lon_margin), float(north)


def _sample(crs: str, transform: Transform, shape: tuple[int, int], count: int) -> Floats:
    x, y = apply(transform, *np.meshgrid(*(np.linspace(0, size, count) for size in shape[::-1])))
    if turn := full_turn(crs):
        y = np.clip(y, -turn / 4, turn / 4)
    return np.array(transformer(crs).transform(x, y, direction="INVERSE"))


def _holds(
    crs: str, transform: Transform, shape: tuple[int, int], lon: Floats, lat: Floats
) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        column, row = apply(invert(transform), *transformer(crs).transform(lon, lat))
    return (column >= 0) & (column <= shape[1]) & (row >= 0) & (row <= shape[0])


def _arc(longitudes: Floats) -> tuple[float, float]:
    """The west end and the width of the shortest arc that holds them all."""
    ordered = np.sort((longitudes.ravel() + 180) % 360 - 180)
    gaps = np.diff(ordered, prepend=ordered[-1] - 360)
    return ordered[gaps.argmax()], 360 - gaps.max()
