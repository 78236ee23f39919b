"""A raster's own plane. Cells are carried into it, so that pixels are never warped."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyproj
from numpy.typing import NDArray

from subzarr.layout.grid.placement import Placement, lonlats
from subzarr.layout.grid.types import Floats

# GDAL's affine map from (column, row): x = a·column + b·row + c, y = d·column + e·row + f.
Transform = tuple[float, float, float, float, float, float]


@cache
def transformer(crs: str) -> pyproj.Transformer:
    """From WGS84 longitude and latitude to `crs`, in GDAL's axis order."""
    return pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)


@cache
def full_turn(crs: str) -> float:
    """360 degrees in the units of a longitude-latitude CRS; 0 for any other."""
    parsed = pyproj.CRS(crs)
    if not parsed.is_geographic:
        return 0.0
    return round(math.tau / parsed.axis_info[0].unit_conversion_factor, 9)


def _hidden(crs: str, lon: Floats, lat: Floats, x: Floats, y: Floats) -> NDArray[np.bool_]:
    """Whether each point has no image, or one that belongs to another point."""
    lon_back, lat_back = transformer(crs).transform(x, y, direction="INVERSE")
    with np.errstate(invalid="ignore"):
        east = ((lon_back - lon + 180) % 360 - 180) * np.cos(np.radians(lat))
        return ~(np.hypot(east, lat_back - lat) < 0.01)


@cache
def _folds(crs: str) -> bool:
    """Whether PROJ lays far ground over near, as for a geostationary view of a sphere."""
    lon, lat = np.meshgrid(np.arange(-177.0, 180, 10), np.arange(-83.0, 90, 10))
    x, y = transformer(crs).transform(lon, lat)
    return bool((_hidden(crs, lon, lat, x, y) & np.isfinite(x + y)).any())


def invert(transform: Transform) -> Transform:
    a, b, c, d, e, f = transform
    det = a * e - b * d
    return e / det, -b / det, (b * f - e * c) / det, -d / det, a / det, (d * c - a * f) / det


def apply(transform: Transform, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    a, b, c, d, e, f = transform
    return a * x + b * y + c, d * x + e * y + f


@dataclass(frozen=True)
class Frame:
    """Any CRS's plane, where a point that has no image is NaN."""

    placement: Placement
    crs: str
    middle: float = 0.0  # longitudes are taken within half a turn of this

    @property
    def period(self) -> float:
        """The distance along x after which the plane repeats; 0 if it does not."""
        return 0.0

    def place(self, vectors: Floats) -> tuple[Floats, Floats]:
        lon, lat = lonlats(self.placement, vectors)
        x, y = transformer(self.crs).transform(lon, lat)
        lost = _hidden(self.crs, lon, lat, x, y) if _folds(self.crs) else ~np.isfinite(x + y)
        x[lost] = y[lost] = np.nan
        if turn := full_turn(self.crs):
            x -= np.round((x - self.middle) / turn) * turn
        return x, y

    def beside(self, x: Floats, other: Floats) -> Floats:
        """`x` in the repeat of the plane that is nearest to `other`."""
        return x - np.round((x - other) / self.period) * self.period if self.period else x

    def height(self, y: Floats, pole: Floats | float) -> Floats:
        """A stand-in for `y` in which outlines are straight and areas are measured."""
        return y

    def density(self, y: Floats) -> Floats:
        """The slope of `height`."""
        return np.ones_like(y)

    def rows(self, transform: Transform, edges: Floats) -> tuple[Transform, Floats]:
        """A map from (x, height) to (column, level), and by pole the level of each row's edge."""
        return invert(transform), np.tile(edges, (2, 1))

    def row_areas(self, transform: Transform, edges: Floats) -> Floats:
        """The area of a pixel in each row, if its width is 1."""
        (a, b, _, d, e, _), levels = self.rows(transform, edges)
        nearer_pole = np.abs(levels[:, 1:]).argmin(axis=0)
        return np.diff(levels)[nearer_pole, np.arange(len(edges) - 1)] / abs(a * e - b * d)


@dataclass(frozen=True)
class Graticule(Frame):
    """The plane of a raster whose rows are parallels. Areas measured here are ground areas."""

    @property
    def period(self) -> float:
        return full_turn(self.crs)

    def height(self, y: Floats, pole: Floats | float) -> Floats:
        """The area from a pole (+1 or -1) to a parallel, which keeps its digits near that pole."""
        from_pole = np.clip(math.pi / 2 - pole * y * (math.tau / self.period), 0, math.pi)
        drop = 2 * np.sin(from_pole / 2) ** 2
        e2, sine = self.placement.eccentricity_squared, 1 - drop
        squares = 1 + sine * (1 + sine)
        fourths = 1 + sine * (1 + sine * squares)
        return -pole * drop * (1 + 2 / 3 * e2 * squares + 3 / 5 * e2**2 * fourths)

    def density(self, y: Floats) -> Floats:
        radians = math.tau / self.period
        flattening = self.placement.eccentricity_squared * np.sin(y * radians) ** 2
        return radians * np.cos(y * radians) * (1 + flattening * (2 + 3 * flattening))

    def rows(self, transform: Transform, edges: Floats) -> tuple[Transform, Floats]:
        a, _, c, _, e, f = transform
        sign = math.copysign(1, e)
        levels = self.height(f + e * edges, np.array([[-1.0], [1.0]]))
        return (1 / a, 0.0, -c / a, 0.0, sign, 0.0), sign * levels


def frame_of(placement: Placement, crs: str, transform: Transform) -> Frame:
    if not full_turn(crs):
        return Frame(placement, crs)
    if transform[1] == transform[3] == 0:
        return Graticule(placement, crs)
    return Frame(placement, crs, middle=transform[2])


def plane_bounds(transform: Transform, shape: tuple[int, int]) -> NDArray[np.float64]:
    """(least x, least y, greatest x, greatest y) of a raster."""
    x, y = apply(transform, np.array([0, 0, 1, 1]) * shape[1], np.array([0, 1, 0, 1]) * shape[0])
    return np.array([x.min(), y.min(), x.max(), y.max()])


def pixel_coordinates(
    crs: str, transform: Transform, shape: tuple[int, int], lon: Floats, lat: Floats
) -> tuple[Floats, Floats]:
    """The fractional column and row of each point, in the turn of longitude nearest the raster."""
    x, y = transformer(crs).transform(lon, lat)
    if turn := full_turn(crs):
        x = x - np.round((x - plane_bounds(transform, shape)[::2].mean()) / turn) * turn
    return apply(invert(transform), x, y)
