"""Telling bands of class codes, which must not be averaged, from bands of amounts."""

import json
import struct
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp

from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import Location, SourceFile
from subzarr.tasks.sources.opening import Files, open_raster

_TEXT_FIELD = "2"  # in GDAL's attribute tables
_DBASE_FIELD = 32  # bytes that describe one; the file's own header has as many


def class_bands(location: Location, raster: rasterio.DatasetReader) -> tuple[int, ...]:
    """The numbers of the bands that have a palette, or names for their values."""
    whole = [n for n in raster.indexes if np.dtype(raster.dtypes[n - 1]).kind in "iu"]
    if whole and any(_names_values(url) for url, _, _ in location.sidecars):
        return tuple(whole)
    # A plain GeoTIFF holds no names, and asking costs more than opening it.
    named = _bands_with_names(raster) if whole and _may_hold_names(location, raster) else set()
    return tuple(
        number
        for number in whole
        if number in named
        or raster.colorinterp[number - 1] == ColorInterp.palette
        or "flag_meanings" in (tags := raster.tags(number))
        or tags.get("LAYER_TYPE") == "thematic"
    )


def _may_hold_names(location: Location, raster: rasterio.DatasetReader) -> bool:
    return raster.driver != "GTiff" or bool(location.sidecars) or location.form != "{}"


def _bands_with_names(raster: rasterio.DatasetReader) -> set[int]:
    return {
        number
        for number, band in _band_elements(raster).items()
        if band.find("CategoryNames") is not None
        or band.find(f"GDALRasterAttributeTable/FieldDefn[Type='{_TEXT_FIELD}']") is not None
    }


def _band_elements(raster: rasterio.DatasetReader) -> dict[int, ElementTree.Element]:
    """rasterio shows neither category names nor attribute tables, but a VRT copy has both."""
    with rasterio.MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(raster, copy.name, driver="VRT")
        with suppress(ElementTree.ParseError):
            bands = ElementTree.fromstring(copy.read().decode(errors="replace"))
            return {int(band.attrib["band"]): band for band in bands.findall("VRTRasterBand")}
    return {}


def _names_values(url: str) -> bool:
    """Whether a sidecar is an ArcGIS table with text in it. Any raster has one of counts."""
    if not url.lower().endswith(".vat.dbf"):
        return False
    table = access.fetch(url)
    fields = table[_DBASE_FIELD : int.from_bytes(table[8:10], "little") - 1]
    return b"C" in fields[11::_DBASE_FIELD]


def listed_classes(file: SourceFile, band: int) -> list[float]:
    """The codes that a file gives names to; none if it has no such table."""
    if variable := file.header.variable:
        codes = np.ravel(json.loads(variable.attributes).get("flag_values", ()))
        return codes.tolist() if codes.dtype.kind in "iuf" else []
    for url, _, _ in file.location.sidecars:
        if _names_values(url):
            return _dbase_values(access.fetch(url))
    with open_raster(Files(file.location, {url: size for url, size, _ in file.members})) as raster:
        element = _band_elements(raster).get(band, ElementTree.Element("VRTRasterBand"))
    if names := element.findall("CategoryNames/Category"):
        return [code for code, name in enumerate(names) if name.text]
    fields = [(name.text or "").lower() for name in element.findall("*/FieldDefn/Name")]
    rows = element.findall("GDALRasterAttributeTable/Row") if "value" in fields else []
    return [float(row[fields.index("value")].text or 0) for row in rows]


def _dbase_values(table: bytes) -> list[float]:
    """ArcGIS puts the codes first in each record, after a mark for deletion."""
    count, start, size = struct.unpack_from("<IHH", table, 4)
    width = table[_DBASE_FIELD + 16]
    return [
        float(table[at + 1 : at + 1 + width]) for at in range(start, start + count * size, size)
    ]
