"""Ranges of cells as a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from subzarr.extras import needs_extra
from subzarr.layout.grid.ranges import Ranges


class _Slices:
    """What Dask slices; each slice is read on demand."""

    ndim = 1

    def __init__(self, read: Callable[[Ranges], NDArray], ranges: Ranges, dtype: DTypeLike) -> None:
        self._read, self._ranges = read, ranges
        self.shape, self.dtype = (len(ranges),), np.dtype(dtype)

    def __getitem__(self, key: tuple[slice]) -> NDArray:
        start, stop, step = key[0].indices(len(self._ranges))
        return self._read(self._ranges.part(start, stop))[::step]


def lazy_array(
    read: Callable[[Ranges], NDArray], ranges: Ranges, dtype: DTypeLike, chunks: Any
) -> Any:
    """What `read` would give for `ranges`, in Dask's `chunks`."""
    with needs_extra("xarray"):
        import dask.array

    slices, meta = _Slices(read, ranges, dtype), np.empty(0, dtype)
    return dask.array.from_array(slices, chunks, name=False, asarray=False, fancy=False, meta=meta)
