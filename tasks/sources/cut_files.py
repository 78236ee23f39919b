"""Noticing a cut file, in the formats where GDAL reads the lost pixels as zeros."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import rasterio

from subzarr.errors import SourceError
from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import Location

_HEAD_BYTES = 1 << 16
_NETCDF_TYPE_SIZES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


class _Head:
    """Reads a file from its start, fetching more as it is needed."""

    def __init__(self, location: Location) -> None:
        self._location, self._data, self._position = location, b"", 0

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > self._location.size:
            raise SourceError(f"{self._location.url} is cut short, within its header")
        if self._position > len(self._data):
            end = min(2 * self._position + _HEAD_BYTES, self._location.size)
            self._data = access.fetch(self._location.url, start=0, end=end)
        return self._data[start : self._position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")


def check_whole(location: Location, raster: rasterio.DatasetReader) -> None:
    """Raise if the file is shorter than its header says."""
    if raster.driver not in _SIZES or "/vsi" in location.form:  # an archive has its own checks
        return
    if (needed := _SIZES[raster.driver](raster, _Head(location))) > location.size:
        raise SourceError(
            f"{location.url} is cut short: it has {location.size:,} bytes of the {needed:,} that "
            "its header describes"
        )


def _pixel_bytes(raster: rasterio.DatasetReader) -> int:
    return raster.count * math.prod(raster.shape) * np.dtype(raster.dtypes[0]).itemsize


def _envi(raster: rasterio.DatasetReader, head: _Head) -> int:
    fields = raster.tags(ns="ENVI")
    compressed = fields.get("file_compression", "0") != "0"
    return 0 if compressed else int(fields.get("header_offset", 0)) + _pixel_bytes(raster)


def _sqlite(raster: rasterio.DatasetReader, head: _Head) -> int:
    head.take(16)
    page_size, _ = head.number(2), head.take(10)
    return head.number(4) * (1 << 16 if page_size == 1 else page_size)


def _netcdf(raster: rasterio.DatasetReader, head: _Head) -> int:
    """The end of the last value, by the classic format's specification. HDF5 checks for itself."""
    if head.take(3) != b"CDF":
        return 0
    version = head.number(1)
    count_size, offset_size = 8 if version == 5 else 4, 4 if version == 1 else 8

    def count() -> int:
        return head.number(count_size)

    def named_items() -> Iterator[None]:
        """Steps through a list, past its tag and each item's name."""
        head.take(4)
        for _ in range(count()):
            head.take(_padded(count()))
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            head.take(_padded(_NETCDF_TYPE_SIZES[head.number(4)] * count()))

    records, lengths = count(), [count() for _ in named_items()]
    skip_attributes()
    # The start and size of each variable, or of its first record.
    fixed, repeated = list[tuple[int, int]](), list[tuple[int, int]]()
    for _ in named_items():
        shape = [lengths[count()] for _ in range(count())]
        skip_attributes()
        size = _NETCDF_TYPE_SIZES[head.number(4)] * math.prod(filter(None, shape))
        count()
        (repeated if 0 in shape else fixed).append((head.number(offset_size), size))
    if records and records != (1 << 8 * count_size) - 1:  # which marks a streamed file
        step = sum(size if len(repeated) == 1 else _padded(size) for _, size in repeated)
        fixed += [(start + (records - 1) * step, size) for start, size in repeated]
    return max((start + size for start, size in fixed), default=0)


def _padded(size: int) -> int:
    return size + -size % 4


_SIZES: dict[str, Callable[[rasterio.DatasetReader, _Head], int]] = {
    "ENVI": _envi,
    "GPKG": _sqlite,
    "MBTiles": _sqlite,
    "netCDF": _netcdf,
    "PCIDSK": lambda raster, head: 512 * int(head.take(32)[16:]),
    "PCRaster": lambda raster, head: 256 + _pixel_bytes(raster),
}
