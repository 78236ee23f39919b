"""Telling a cube from a raster, and which engine reads it."""

import zipfile
from collections.abc import Callable
from typing import IO, TypeVar

from fsspec import AbstractFileSystem

from subzarr.errors import InputError, SourceError
from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import Location, without_subdataset

T = TypeVar("T")

CLASSIC, HDF5, GRIB, ZARR = "classic", "hdf5", "grib", "zarr"

_ZIPPED = "/vsizip/{}/"
_SIGNATURES = {b"CDF": CLASSIC, b"\x89HDF": HDF5, b"GRIB": GRIB}
_HDF4 = b"\x0e\x03\x13\x01"
_BY_EXTENSION = {  # these formats allow other bytes before their signatures
    **dict.fromkeys((".nc", ".nc4", ".h5", ".hdf5", ".he5"), HDF5),
    **dict.fromkeys((".grib", ".grib2", ".grb", ".grb2"), GRIB),
}
_FOR_GDAL = (".tif", ".tiff", ".hgt", ".jp2", ".vrt", ".kea", ".bag")  # the last two are HDF5


def engine_for(location: Location) -> str | None:
    """None for a raster, which GDAL reads."""
    location = without_subdataset(location)[0]
    if location.is_zarr:
        return ZARR
    name = location.name.partition("?")[0].lower()
    if name.endswith(_FOR_GDAL) or not (location.form == "{}" or is_zipped(location)):
        return None
    try:
        if is_zipped(location):
            start = in_archive(location, lambda file: file.read(4))
        else:
            start = access.fetch(location.url, start=0, end=4)[:4] if location.size else b""
    except FileNotFoundError:
        raise SourceError(f"cannot read {location.name}: it is listed, but not there") from None
    if start == _HDF4:
        raise InputError(
            f"{location.name} is an HDF4 file, which subzarr does not read; convert it to NetCDF "
            "or GeoTIFF, as with h4tonccf or gdal_translate"
        )
    signed = (engine for signature, engine in _SIGNATURES.items() if start.startswith(signature))
    return next(signed, _BY_EXTENSION.get(name[name.rfind(".") :]))


def is_zipped(location: Location) -> bool:
    return location.form.startswith(_ZIPPED)


def in_archive(location: Location, read: Callable[[IO[bytes]], T]) -> T:
    """Call `read` on the file that a location names in a zip archive."""

    def open_member(fs: AbstractFileSystem, path: str) -> T:
        with fs.open(path) as archive:
            try:
                with zipfile.ZipFile(archive).open(location.form.removeprefix(_ZIPPED)) as file:
                    return read(file)
            except (KeyError, zipfile.BadZipFile) as error:
                raise SourceError(f"cannot read {location.name}: {error}") from None

    return access.call(location.url, open_member)
