"""What cells should hold, by another road: other libraries' outlines and GEOS's clipping.

Nothing here comes from subzarr. Cell and pixels are laid in an equal-area plane about the cell.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyproj
import rasterio
import shapely
import zarr

from tests.grids import IGEO7, WGS84, grid_of

cell_at = IGEO7.cell_at


def centre(cell):
    return grid_of(cell).centre(cell)


def cells_near(lon, lat, level, count, spacings=4, seed=0, grid=IGEO7):
    """The cell at a point, and others within a few spacings of it."""
    rng = np.random.default_rng(seed)
    reach = spacings * grid.spacing(level) * np.append(0, rng.random(count))
    lons, lats, _ = WGS84.fwd(reach * 0 + lon, reach * 0 + lat, rng.random(count + 1) * 360, reach)
    return sorted({grid.cell_at(x, y, level) for x, y in zip(lons, lats, strict=True)})


class Stored:
    """A layer read with plain zarr; NaN for fill."""

    def __init__(self, url, layer=None, plane=()):
        group = zarr.open_group(url, mode="r")
        dggs = group.attrs["dggs"]
        declared = dggs.get("subzone_layout") or group.attrs["subzarr"]["layout"]
        self.level, self.ancestor_level = dggs["refinement_level"], declared["ancestor_level"]
        self.array = group[layer or declared["variables"][0]]
        length = declared["chunk_shape"][-1]

        def column(number):
            is_flat = "spatial_dimension" in dggs
            return self.array[
                (*plane, slice(number * length, (number + 1) * length) if is_flat else number)
            ]

        self._column = cache(column)

    def __getitem__(self, cell):
        column, row = grid_of(cell).address(cell, self.ancestor_level)
        value = self._column(column)[row]
        return np.nan if value == self.array.fill_value else float(value)


class Source:
    def __init__(self, path, band=1, crs=None):
        with rasterio.open(path) as raster:
            values = raster.read(band, masked=True).astype(float).filled(np.nan)
            self.values = values * raster.scales[band - 1] + raster.offsets[band - 1]
            self.matrix = np.array(raster.transform).reshape(3, 3)
            self.crs = pyproj.CRS(crs or raster.crs.to_wkt())
        self._to_lonlat = pyproj.Transformer.from_crs(self.crs, 4326, always_xy=True)

    def lonlat(self, column, row):
        x, y, _ = np.tensordot(self.matrix, np.broadcast_arrays(column, row, 1.0), 1)
        return self._to_lonlat.transform(x, np.clip(y, -90, 90) if self.crs.is_geographic else y)

    def pixel(self, lon, lat):
        """Fractional columns and rows, with longitudes taken about the raster's middle."""
        x, y = map(np.asarray, self._to_lonlat.transform(lon, lat, direction="INVERSE"))
        if self.crs.is_geographic:
            middle = self.matrix[0] @ (*np.array(self.values.shape[::-1]) / 2, 1)
            x = (x - middle + 180) % 360 + middle - 180
        return np.tensordot(np.linalg.inv(self.matrix), np.broadcast_arrays(x, y, 1.0), 1)[:2]

    def candidates(self, lon, lat):
        """The valid pixels that may touch a closed outline."""
        (height, width), (columns, rows) = self.values.shape, self.pixel(lon, lat)
        if not np.isfinite(columns).all():
            return np.empty((2, 0), int)
        if self.crs.is_geographic and np.abs(lat).max() > 90 - 3 * np.ptp(lat):
            wanted, rows = np.arange(width), np.append(rows, self.pixel(0, 90 * np.sign(lat[0]))[1])
        elif np.abs(np.diff(columns)).max() > width / 2:  # it may cross the raster's seam
            wanted = np.arange(width)
        else:
            wanted = np.arange(max(int(columns.min()) - 2, 0), min(int(columns.max()) + 3, width))
        rows = np.arange(max(int(rows.min()) - 1, 0), min(int(rows.max()) + 2, height))
        pairs = np.array(np.meshgrid(rows, wanted)).reshape(2, -1)
        return pairs[:, np.isfinite(self.values[tuple(pairs)])]

    def interpolate(self, lon, lat):
        """The nearest pixel and the bilinear blend at a point."""
        column, row = self.pixel(lon, lat)
        rows, columns = np.indices(self.values.shape) + 0.5
        weights = np.maximum(1 - abs(rows - row), 0) * np.maximum(1 - abs(columns - column), 0)
        if not (0 <= row < self.values.shape[0] and 0 <= column < self.values.shape[1]):
            return np.nan, np.nan
        nearest, weights = self.values[int(row), int(column)], weights * np.isfinite(self.values)
        return nearest, nearest if np.isnan(nearest) else np.nansum(
            weights * self.values
        ) / weights.sum()


class Uneven(Source):
    """Pixels between tables of ascending edges."""

    def __init__(self, values, x_edges, y_edges, crs=4326):
        self.values, self.crs, self._edges = (
            np.array(values, float),
            pyproj.CRS(crs),
            (x_edges, y_edges),
        )
        self._to_lonlat = pyproj.Transformer.from_crs(self.crs, 4326, always_xy=True)

    def lonlat(self, column, row):
        places = zip(np.broadcast_arrays(column, row), self._edges, strict=True)
        return self._to_lonlat.transform(*(np.interp(at, range(len(e)), e) for at, e in places))

    def pixel(self, lon, lat):
        x, y = np.broadcast_arrays(*self._to_lonlat.transform(lon, lat, direction="INVERSE"))
        if self.crs.is_geographic:
            middle = (self._edges[0][0] + self._edges[0][-1]) / 2
            x = (x - middle + 180) % 360 + middle - 180
        places = zip((x, y), self._edges, strict=True)
        return np.array([np.interp(at, e, range(len(e)), -1, len(e)) for at, e in places])


@dataclass
class Overlap:
    values: np.ndarray  # of the pixels that touch the cell, or all but touch it
    areas: np.ndarray  # as fractions of the cell
    shares: np.ndarray  # as fractions of each pixel

    @property
    def coverage(self):
        return self.areas.sum()

    @property
    def mean(self):
        return self.areas @ self.values / self.coverage if self.coverage >= 0.5 else np.nan

    @property
    def allowed(self):
        """The error that a mean may have: 0.1% of the spread, and float32's rounding."""
        return (
            1e-3 * np.ptp(self.values) + 2e-7 * np.abs(self.values).max() if len(self.values) else 0
        )


def overlap(cell, sources, steps=8):
    (lon, lat), geod = centre(cell), grid_of(cell).geod
    outline = grid_of(cell).outline(cell, steps * 2)

    def flat(lons, lats):
        """By hand, since PROJ's polar aspect loses digits within metres of the pole."""
        bearing, _, distance = geod.inv(
            np.full_like(lons, lon), np.full_like(lats, lat), lons, lats
        )
        radius = 2 * 6371007 * np.sin(distance / 2 / 6371007)
        return np.stack(
            [radius * np.sin(np.radians(bearing)), radius * np.cos(np.radians(bearing))], -1
        )

    whole = left = shapely.Polygon(flat(*outline.T.copy()))
    found = [np.empty((3, 0))]
    along = np.arange(steps) / steps
    ring = np.concatenate(
        [
            (along, 0 * along),
            (1 + 0 * along, along),
            (1 - along, 1 + 0 * along),
            (0 * along, 1 - along),
        ],
        1,
    )
    for source in reversed(sources):
        rows, columns = source.candidates(*outline.T)
        if not len(rows):
            continue
        points = flat(*source.lonlat(columns[:, None] + ring[0], rows[:, None] + ring[1]))
        seen = (np.linalg.norm(points, axis=-1) < 1e7).all(axis=1)  # not near the antipode
        pixels = shapely.make_valid(shapely.polygons(points[seen]))
        near = shapely.dwithin(pixels, left, whole.length * 1e-4)
        pixels, values = pixels[near], source.values[rows, columns][seen][near]
        areas = shapely.area(shapely.intersection(pixels, left))
        found.append([values, areas / whole.area, areas / shapely.area(pixels)])
        if len(sources) > 1:
            left = left.difference(shapely.union_all(pixels))
    return Overlap(*np.concatenate(found, axis=1))


def assert_means(url, paths, cells, layer=None, band=1, crs=None, steps=8, plane=()):
    """Gives the worst error, as a share of what is allowed."""
    stored = Stored(url, layer, plane)
    sources = [path if isinstance(path, Source) else Source(path, band, crs) for path in paths]
    worst, filled = 0.0, 0
    for cell in cells:
        exact = overlap(cell, sources, steps)
        if abs(exact.coverage - 0.5) < 2e-3:
            continue
        assert np.isnan(stored[cell]) == np.isnan(exact.mean), f"{cell}: {exact.coverage} covered"
        if not np.isnan(exact.mean):
            error, filled = abs(stored[cell] - exact.mean), filled + 1
            assert error <= exact.allowed, f"{cell}: {stored[cell]} is not {exact.mean}"
            worst = max(worst, error / (exact.allowed or 1))
    assert filled, "no sampled cell has data"
    return worst


def cells_over(path, level, count, crs=None, seed=0, grid=IGEO7):
    """Cells anywhere on a raster, and as many along its edges."""
    source = path if isinstance(path, Source) else Source(path, crs=crs)
    rng = np.random.default_rng(seed)
    size = np.array(source.values.shape[::-1])
    inside, edges = rng.random((2, count, 2)) * size
    side = rng.integers(0, 2, count)
    edges[np.arange(count), side] = rng.integers(0, 2, count) * size[side] + rng.uniform(
        -1, 1, count
    )
    lons, lats = source.lonlat(*np.concatenate([inside, edges]).T)
    return sorted(
        {grid.cell_at(x, y, level) for x, y in zip(lons, lats, strict=True) if np.isfinite(x)}
    )
