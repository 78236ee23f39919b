"""A store's cells as a lazy xarray Dataset."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.lazy import lazy_array
from subzarr.layout.read.selections import cell_ids, select_ranges
from subzarr.layout.store import ColumnStore
from subzarr.xdggs import GridIndex, GridInfo

_CHUNK = 1 << 23
_BYTES_PER_INDEXED_CELL = 48  # its id, and pandas' table of them


def _as_stored(axis: CellAxis, ranges: Ranges) -> xarray.Variable:
    return xarray.Variable(
        "cells", lazy_array(axis.read, ranges, axis.dtype, _CHUNK), axis.attributes
    )


def _decoded(axis: CellAxis, ranges: Ranges) -> xarray.Variable:
    """With NaN for fill. xarray's own decoding would round large integers without a word."""
    dtype = _float_type(axis.layer)

    def read(part: Ranges) -> NDArray:
        way_out = "use to_xarray(mask_and_scale=False)"
        return axis.layer.as_exact_floats(axis.read(part), axis.name, way_out).astype(
            dtype, copy=False
        )

    return as_decoded(axis.layer, "cells", lazy_array(read, ranges, dtype, _CHUNK))


def _float_type(layer: Layer) -> np.dtype:
    return np.result_type(layer.dtype, np.float32)


def as_decoded(layer: Layer, dimensions: Any, floats: Any) -> xarray.Variable:
    """A layer's values, with NaN for fill, as xarray would have decoded them."""
    attributes = {**layer.attributes, "regridding_method": layer.method}
    masked = xarray.Variable(dimensions, floats.astype(_float_type(layer), copy=False), attributes)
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
    return on_cells(grid, level, cells, {n: variable(axis, ranges) for n, axis in axes.items()})


def on_cells(grid: Grid, level: int, cells: Any, variables: Mapping[str, Any]) -> xarray.Dataset:
    """A Dataset of `variables` on a `cells` dimension, which xdggs understands."""
    info = GridInfo.of(grid, level)
    if isinstance(cells, np.ndarray):
        coordinates = xarray.Coordinates.from_xindex(GridIndex(cells, "cells", "cell_ids", info))
    else:
        coordinates = xarray.Coordinates({"cell_ids": ("cells", cells)}, indexes={})
    dataset = xarray.Dataset(variables, coordinates)
    dataset["cell_ids"].attrs.update(info.to_dict())
    return dataset
