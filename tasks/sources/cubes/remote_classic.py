"""A remote classic NetCDF file, read by ranges. Its library sees the header, and no value."""

import math
import tempfile
from functools import lru_cache
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.core import indexing  # as xarray's guide to adding a backend has it

from subzarr.layout.targets import concurrently
from subzarr.tasks.sources.classic import Extent, Head, layout_of
from subzarr.tasks.sources.files import Location
from subzarr.tasks.sources.remote_file import fetch_range

_NEAR = 1 << 16  # ranges with less than this between them are fetched as one
_LONGEST = 1 << 26


@lru_cache(16)
def open_dataset(location: Location) -> xarray.Dataset:
    """With nothing decoded."""
    layout = layout_of(head := Head(location))
    with tempfile.NamedTemporaryFile() as hollow:
        hollow.write(head.taken)
        hollow.flush()
        options: dict[str, Any] = {"decode_cf": False, "create_default_indexes": False}
        with xarray.open_dataset(hollow.name, engine="netcdf4", **options) as described:
            variables = {}
            for name, own in described.variables.items():
                stored = _Stored(location, layout.variables[str(name)], layout.record_size, own)
                values = indexing.LazilyIndexedArray(stored)
                variables[name] = xarray.Variable(own.dims, values, own.attrs, own.encoding)
    return xarray.Dataset(variables)


class _Stored(xarray.backends.BackendArray):
    def __init__(self, location: Location, extent: Extent, record_size: int, like: Any) -> None:
        self._location, self._extent, self.shape, self.dtype = (
            location,
            extent,
            like.shape,
            like.dtype,
        )
        strides = [math.prod(like.shape[i + 1 :]) * like.dtype.itemsize for i in range(like.ndim)]
        self._strides = [record_size, *strides[1:]] if extent.has_records else strides

    def __getitem__(self, key: Any) -> NDArray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> NDArray:
        """One range for the wanted rows of each plane."""
        picks = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        if not all(pick.size for pick in picks):
            return np.empty([pick.size for pick in picks if pick.ndim], self.dtype)
        outer, starts = max(len(picks) - 2, self._extent.has_records), np.array(self._extent.start)
        for pick, stride in zip(picks[:outer], self._strides, strict=False):
            starts = np.add.outer(starts, pick * stride)
        shape = list(self.shape[outer:])
        if shape:
            first, shape[0] = picks[outer].min(), int(np.ptp(picks[outer])) + 1
            starts, picks[outer] = starts + first * self._strides[outer], picks[outer] - first
        data = self._fetch(starts.ravel().tolist(), math.prod(shape) * self.dtype.itemsize)
        values = np.frombuffer(data, self.dtype.newbyteorder(">")).reshape((*starts.shape, *shape))
        for axis, pick in enumerate(picks[outer:], outer - len(picks)):
            values = values.take(pick, axis)
        return np.asarray(values, self.dtype)

    def _fetch(self, starts: list[int], size: int) -> bytes:
        runs = [[starts[0]]]
        for start in starts[1:]:
            if 0 < start - runs[-1][-1] < size + _NEAR and start - runs[-1][0] < _LONGEST:
                runs[-1].append(start)
            else:
                runs.append([start])

        def fetch(run: list[int]) -> bytes:
            data = memoryview(fetch_range(self._location, run[0], run[-1] + size))
            return b"".join(data[start - run[0] :][:size] for start in run)

        return b"".join(concurrently(fetch, runs))
