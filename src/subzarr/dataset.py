"""A store's cells as a lazy xarray Dataset."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.lazy import Read, lazy_array
from subzarr.layout.read.selections import cell_ids, select_ranges
from subzarr.layout.store import ColumnStore
from subzarr.xdggs import index_for

_CHUNK = 1 << 23
_BYTES_PER_INDEXED_CELL = 48  # its id, and pandas' table of them


def _lazy(axis: CellAxis, read: Read, ranges: Ranges, dtype: np.dtype) -> Any:
    leading = axis.leading_chunks
    cells = max(_CHUNK // max(math.prod(map(max, leading)), 1), 1)
    return lazy_array(read, ranges, dtype, (*leading, cells), axis.shape[:-1])


def _as_stored(axis: CellAxis, ranges: Ranges) -> xarray.Variable:
    return xarray.Variable(axis.dims, _lazy(axis, axis.read, ranges, axis.dtype), axis.attributes)


def _decoded(axis: CellAxis, ranges: Ranges) -> xarray.Variable:
    """With NaN for fill. xarray's own decoding would round large integers without a word."""
    dtype, way_out = axis.layer.float_dtype, "use to_xarray(mask_and_scale=False)"

    def read(part: Ranges, *leading: slice) -> NDArray:
        floats = axis.layer.as_exact_floats(axis.read(part, *leading), axis.name, way_out)
        return floats.astype(dtype, copy=False)

    return as_decoded(axis.layer, axis.dims, _lazy(axis, read, ranges, dtype))


def as_coordinates(dimensions: Mapping[str, Dimension]) -> dict[str, xarray.Variable]:
    coordinates = {}
    for name, dimension in dimensions.items():
        values, about = dimension.coordinate(), dimension.attributes
        if dimension.calendar:
            about = {key: value for key, value in about.items() if key not in ("units", "calendar")}
            if (
                values.dtype.kind == "M"
                and ((narrow := values.astype("M8[ns]")).astype(values.dtype) == values).all()
            ):
                values = narrow  # as xarray gives dates, where they fit
        coordinates[name] = xarray.Variable(name, values, about)
    return coordinates


def as_decoded(layer: Layer, dimensions: Any, floats: Any) -> xarray.Variable:
    """A layer's values, with NaN for fill, as xarray would have decoded them."""
    attributes = {**layer.attributes, "regridding_method": layer.method}
    masked = xarray.Variable(dimensions, floats.astype(layer.float_dtype, copy=False), attributes)
    scaled = masked
    if {"scale_factor", "add_offset"} & attributes.keys():
        decoded = xarray.decode_cf(
            xarray.Dataset({"v": masked}), decode_times=False, decode_timedelta=False
        )
        scaled = decoded["v"].variable
    if not np.isnan(layer.fill):  # so that it is saved in its own type again
        scaled.encoding |= {"_FillValue": layer.fill, "dtype": layer.dtype}
    return scaled


def to_xarray(
    store: ColumnStore,
    bbox: Box | None,
    region: Region | None,
    level: int | None,
    mask_and_scale: bool,
) -> xarray.Dataset:
    axes = {name: CellAxis(store, name, level) for name in store.layers}
    level = next(iter(axes.values())).level
    grid, ranges = store.layout.grid, select_ranges(store, bbox, region, level)
    variable = _decoded if mask_and_scale else _as_stored
    ids = partial(cell_ids, grid, level)
    # xdggs needs the ids in memory, so too many of them go without its index.
    fits = len(ranges) * _BYTES_PER_INDEXED_CELL <= memory.budget()
    cells = ids(ranges) if fits else lazy_array(ids, ranges, np.uint64, _CHUNK)
    dataset = on_cells(grid, level, cells, {n: variable(axis, ranges) for n, axis in axes.items()})
    return dataset.assign_coords(as_coordinates(store.dimensions))


def on_cells(grid: Grid, level: int, cells: Any, variables: Mapping[str, Any]) -> xarray.Dataset:
    """A Dataset of `variables` on a `cells` dimension, which xdggs understands."""
    ids = xarray.Variable("cells", cells, grid.xdggs_attributes(level))
    if isinstance(cells, np.ndarray):
        coordinates = xarray.Coordinates.from_xindex(index_for(ids))
    else:
        coordinates = xarray.Coordinates({"cell_ids": ids}, indexes={})
    dataset = xarray.Dataset(variables, coordinates)
    dataset["cell_ids"].attrs.update(ids.attrs)
    return dataset
