"""A store's cells as a lazy xarray Dataset."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array
import numpy as np
import xarray
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout.regions import Box, Region
from subzarr.layout.runs import Runs
from subzarr.layout.store import Store
from subzarr.layout.view import CellAxis, cell_ids, chosen_runs
from subzarr.xdggs import IGeo7Index, IGeo7Info

_CHUNK = 7**8
_BYTES_PER_INDEXED_CELL = 48  # its id, and pandas' table of them


class _Lazy:
    """Slices of a selection, as Dask asks for them."""

    ndim = 1

    def __init__(self, read: Callable[[Runs], NDArray], runs: Runs, dtype: Any) -> None:
        self._read, self._runs, self.shape, self.dtype = read, runs, (len(runs),), np.dtype(dtype)

    def __getitem__(self, key: tuple[slice]) -> NDArray:
        start, stop, step = key[0].indices(len(self._runs))
        return self._read(self._runs.part(start, stop))[::step]

    def to_dask(self) -> Any:
        meta = np.empty(0, self.dtype)
        return dask.array.from_array(
            self, _CHUNK, name=False, asarray=False, fancy=False, meta=meta
        )


def _as_stored(axis: CellAxis, runs: Runs) -> xarray.Variable:
    return xarray.Variable("cells", _Lazy(axis.read, runs, axis.dtype).to_dask(), axis.attributes)


def _decoded(axis: CellAxis, runs: Runs) -> xarray.Variable:
    """With NaN for fill. xarray's own decoding would round large integers without a word."""
    dtype, attributes = np.result_type(axis.dtype, np.float32), axis.attributes
    fill = {key: attributes.pop(key) for key in ("_FillValue",) if key in attributes}

    def read(part: Runs) -> NDArray:
        way_out = "use to_xarray(mask_and_scale=False)"
        return axis.layer.as_exact_floats(axis.read(part), axis.name, way_out).astype(
            dtype, copy=False
        )

    masked = xarray.Variable("cells", _Lazy(read, runs, dtype).to_dask(), attributes)
    scaled = xarray.decode_cf(
        xarray.Dataset({"v": masked}), decode_times=False, decode_timedelta=False
    )["v"].variable
    if fill:  # so that it is saved in its own type again
        scaled.encoding |= fill | {"dtype": axis.dtype}
    return scaled


def to_xarray(
    store: Store, bbox: Box | None, region: Region | None, level: int | None, mask_and_scale: bool
) -> xarray.Dataset:
    axes = {name: CellAxis(store, name, level) for name in store.layers}
    level = next(iter(axes.values())).level
    runs, info = chosen_runs(store, bbox, region, level), IGeo7Info.of(store.layout.grid, level)
    if len(runs) * _BYTES_PER_INDEXED_CELL <= memory.budget():
        index = IGeo7Index(cell_ids(runs, level), "cells", "cell_ids", info)
        coordinates = xarray.Coordinates.from_xindex(index)
    else:  # xdggs needs the ids in memory, so these go without its index
        ids = _Lazy(partial(cell_ids, level=level), runs, np.uint64).to_dask()
        coordinates = xarray.Coordinates({"cell_ids": ("cells", ids)}, indexes={})
    variable = _decoded if mask_and_scale else _as_stored
    variables = {name: variable(axis, runs) for name, axis in axes.items()}
    dataset = xarray.Dataset(variables, coordinates)
    dataset["cell_ids"].attrs.update(info.to_dict())
    return dataset
