"""Ranges of cells as a Dask array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from subzarr.extras import needs_extra
from subzarr.layout.grid.ranges import Ranges

Read = Callable[..., NDArray]  # takes ranges, then a slice for each leading dimension


class _Slices:
    """What Dask slices; each slice is read on demand."""

    def __init__(
        self, read: Read, ranges: Ranges, dtype: DTypeLike, leading: Sequence[int]
    ) -> None:
        self._read, self._ranges, self.ndim = read, ranges, len(leading) + 1
        self.shape, self.dtype = (*leading, len(ranges)), np.dtype(dtype)

    def __getitem__(self, key: tuple[slice | int, ...]) -> NDArray:
        # Dask passes on the steps and single indices of later selections.
        spans = [range(size)[index] for size, index in zip(self.shape, key, strict=True)]
        *leading, cells = (
            slice(span, span + 1) if isinstance(span, int) else slice(span.start, span.stop)
            for span in spans
        )
        values = self._read(self._ranges.part(cells.start, cells.stop), *leading)
        return values[tuple(0 if isinstance(s, int) else slice(None, None, s.step) for s in spans)]


def lazy_array(
    read: Read, ranges: Ranges, dtype: DTypeLike, chunks: Any, leading: Sequence[int] = ()
) -> Any:
    """What `read` would give for `ranges`, in Dask's `chunks`."""
    with needs_extra("xarray"):
        import dask.array

    slices = _Slices(read, ranges, dtype, leading)
    meta = np.empty((0,) * slices.ndim, dtype)
    return dask.array.from_array(slices, chunks, name=False, asarray=False, fancy=False, meta=meta)
