"""A Dataset of cells as a store's layers and dimensions."""

import json
from collections.abc import Collection
from typing import Any

import cftime
import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.layout.format import dates
from subzarr.layout.format.attributes import DatasetInfo
from subzarr.layout.format.dimensions import Dimension, attributes_as_json
from subzarr.layout.format.documents import Schema
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.registry import grid_described
from subzarr.layout.grid.types import Cells
from subzarr.methods import MEAN


def grid_of_dataset(data: Any) -> tuple[Grid, int | None]:
    """With the level, as its index has them, or else its ids' attributes."""
    if "cell_ids" not in getattr(data, "coords", ()):
        raise InputError("give a Dataset with a cell_ids coordinate, or ids and their layers")
    info = getattr(data.xindexes.get("cell_ids"), "grid_info", None)
    about = info.to_dict() if info else data["cell_ids"].attrs
    return grid_described(about), about.get("level")


def from_dataset(data: Any, taken: Collection[str]) -> tuple[Cells, Schema, dict[str, NDArray]]:
    """A dimension whose name is `taken` gets the first layer's before it."""
    data = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "value")
    if data.sizes.get("band") == 1:  # which rioxarray gives every raster
        data = data.squeeze("band")
    ids, first = data["cell_ids"], next(map(str, data.data_vars), "")
    leading = {dim for array in data.data_vars.values() for dim in array.dims} - {*ids.dims}
    dimensions = {
        dim: _dimension(f"{first}_{dim}" if dim in taken else str(dim), data[dim])
        for dim in leading
    }
    if len(times := [dim for dim, own in dimensions.items() if own.calendar]) > 1:
        raise InputError(
            f"{' and '.join(map(str, times))} both hold dates; write each apart, with add=True"
        )
    layers, values = {}, {}
    for name, array in data.data_vars.items():
        if not {*ids.dims} <= {*array.dims}:
            raise InputError(f"{name} does not vary by cell; drop it")
        array = array.transpose(*times, ..., *ids.dims, missing_dims="ignore")
        layers[str(name)] = _layer_of(array, [dimensions[dim].name for dim in array.dims[:-1]])
        values[str(name)] = array.values
    info = DatasetInfo(first, tuple(layers), time=dimensions[times[0]].name if times else None)
    schema = Schema(info, layers, {own.name: own for own in dimensions.values()})
    return ids.values, schema, values


def _dimension(name: str, coordinate: Any) -> Dimension:
    values, about = coordinate.values, coordinate.attrs
    if not len(values):
        raise InputError(f"{name} is empty")
    if values.dtype.kind == "m":
        return Dimension.of(name, values / np.timedelta64(1, "s"), about | {"units": "seconds"})
    if not (values.dtype.kind == "M" or isinstance(values[0], cftime.datetime)):
        return Dimension.of(name, values, about)
    calendar = getattr(values[0], "calendar", dates.GREGORIAN)
    if coordinate.isnull().any() or (np.diff(steps := dates.steps_of(values, calendar)) <= 0).any():
        raise InputError(f"the dates of {name} must rise; sort them, and drop any repeats")
    return Dimension.of_time(name, steps.tolist(), dates.calendar_named(calendar, steps.tolist()))


def _layer_of(variable: Any, dimensions: list[str]) -> Layer:
    """In the type that it had before fill became NaN."""
    attributes, encoding = dict(variable.attrs), variable.encoding
    method, fill = attributes.pop("regridding_method", None), attributes.pop("_FillValue", None)
    dtype = variable.dtype
    if {"dtype", "_FillValue"} <= encoding.keys() and not {
        "scale_factor",
        "add_offset",
    } & encoding.keys():
        dtype, fill = encoding["dtype"], encoding["_FillValue"]
    plain = json.loads(attributes_as_json(attributes))
    return Layer(dtype, fill, method or MEAN.name, plain, dimensions=dimensions)
