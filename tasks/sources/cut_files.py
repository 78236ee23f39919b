"""Noticing a cut file, in the formats whose libraries read the lost pixels as zeros."""

import math
from collections.abc import Callable

import numpy as np
import rasterio

from subzarr.errors import SourceError
from subzarr.tasks.sources import access, classic
from subzarr.tasks.sources.classic import Head
from subzarr.tasks.sources.files import Location


def check_whole(location: Location, raster: rasterio.DatasetReader) -> None:
    """Raise if the file is shorter than its header says."""
    if raster.driver not in _SIZES or "/vsi" in location.form:  # an archive has its own checks
        return
    _check_size(location.url, location.size, _SIZES[raster.driver](raster, Head(location)))


def check_netcdf_whole(location: Location, copy: str | None) -> None:
    """The same for a classic NetCDF file, by its `copy` on disk if it is in an archive."""
    file = Location(copy, size=access.stamp(copy)[0]) if copy else location
    _check_size(location.name, file.size, classic.layout_of(Head(file)).size)


def _check_size(name: str, size: int, needed: int) -> None:
    if needed > size:
        raise SourceError(
            f"{name} is cut short: it has {size:,} bytes of the {needed:,} that its "
            "header describes"
        )


def _pixel_bytes(raster: rasterio.DatasetReader) -> int:
    return raster.count * math.prod(raster.shape) * np.dtype(raster.dtypes[0]).itemsize


def _envi(raster: rasterio.DatasetReader, head: Head) -> int:
    fields = raster.tags(ns="ENVI")
    compressed = fields.get("file_compression", "0") != "0"
    return 0 if compressed else int(fields.get("header_offset", 0)) + _pixel_bytes(raster)


def _sqlite(raster: rasterio.DatasetReader, head: Head) -> int:
    head.take(16)
    page_size, _ = head.number(2), head.take(10)
    return head.number(4) * (1 << 16 if page_size == 1 else page_size)


_SIZES: dict[str, Callable[[rasterio.DatasetReader, Head], int]] = {
    "ENVI": _envi,
    "GPKG": _sqlite,
    "MBTiles": _sqlite,
    "netCDF": lambda raster, head: classic.layout_of(head).size,  # as a member of a VRT
    "PCIDSK": lambda raster, head: 512 * int(head.take(32)[16:]),
    "PCRaster": lambda raster, head: 256 + _pixel_bytes(raster),
}
