"""Ids and exact points from h3ronpy, as NumPy arrays. Cells are flat arrays of valid ids."""

import h3ronpy
import numpy as np
import pyarrow as pa
from h3ronpy import vector

from subzarr.layout.grid.types import Cells, Floats, Integers

_WKB_HEADER = 13  # bytes before the points of a polygon with one ring


def cells_at(lon: Floats, lat: Floats, level: int) -> Cells:
    return np.array(vector.coordinates_to_cells(lat, lon, level))


def centres(cells: Cells) -> Floats:
    """Unit vectors (cells, 3)."""
    found = vector.cells_to_coordinates(cells, radians=True)
    return _as_vectors(np.asarray(found["lng"]), np.asarray(found["lat"]))


def boundaries(cells: Cells) -> tuple[Floats, Integers]:
    """Unit vectors (cells, at least 6, 3), where a short ring repeats its last; and the counts."""
    polygons = pa.array(vector.cells_to_wkb_polygons(cells, radians=True))
    # Read in place, which is thirty times as quick as through shapely.
    _, offsets, data = polygons.cast(pa.large_binary()).buffers()
    ends = np.frombuffer(offsets, np.int64, len(cells) + 1)
    counts = (np.diff(ends) - _WKB_HEADER) // 16 - 1  # a ring ends with its first point
    numbers = np.minimum(np.arange(counts.max(initial=6)), counts[:, None] - 1)
    places = ends[:-1, None] + _WKB_HEADER + 16 * numbers
    at_each_byte = np.ndarray(max(len(data) - 7, 0), "<f8", data, strides=(1,))
    return _as_vectors(at_each_byte[places], at_each_byte[places + 8]), counts


def areas(cells: Cells) -> Floats:
    """In steradians."""
    return np.asarray(h3ronpy.cells_area_rads2(cells))


def _as_vectors(lon: Floats, lat: Floats) -> Floats:
    radius = np.cos(lat)
    return np.stack([radius * np.cos(lon), radius * np.sin(lon), np.sin(lat)], axis=-1)
