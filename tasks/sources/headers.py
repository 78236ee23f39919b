"""Opening a raster once to learn where it lies and what its bands are, or why it cannot be used."""

from functools import cache

import pyproj
import rasterio
from pyproj.exceptions import ProjError
from rasterio.enums import ColorInterp

from subzarr.errors import InputError, some
from subzarr.layout.grid.types import Floats
from subzarr.tasks.regrid.frames import Transform, full_turn, plane_bounds, transformer
from subzarr.tasks.sources import access
from subzarr.tasks.sources.classes import class_bands
from subzarr.tasks.sources.files import HEADER_EDITION, LONLAT, Band, Header, Location, SourceFile
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.sources.listing import Lister
from subzarr.tasks.sources.members import files_to_explore, members_of, stamp_members, vrt_members
from subzarr.tasks.sources.names import is_vrt
from subzarr.tasks.sources.opening import open_raster

_EARTH_RADII = (6.3e6, 6.4e6)


def read_header(location: Location, source_crs: str | None, lister: Lister) -> SourceFile:
    with open_raster(files := files_to_explore(location)) as raster:
        name = location.name
        if not raster.count:
            inside = some(raster.subdatasets, 20)
            raise InputError(f"{name} holds subdatasets; name one as the source: {inside}")
        if raster.transform.is_identity and (raster.gcps[0] or raster.rpcs):
            raise InputError(
                f"{name} is placed by ground control points or RPCs, and not on a grid; "
                "warp it first, as with gdalwarp"
            )
        own_crs = raster.crs.to_wkt() if raster.crs else _crs_beside(location)
        if not own_crs and not source_crs:
            raise InputError(f"{name} has no CRS; say what it is with --source-crs")
        if raster.transform.is_identity or raster.transform.is_degenerate:
            raise InputError(f"{name} has no geotransform; give it one, as with gdalwarp")
        if "complex" in raster.dtypes[0]:
            raise InputError(f"{name} holds complex numbers; convert it to amplitude or phase")
        try:
            crs = earth_crs(own_crs or source_crs)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        transform: Transform = tuple(raster.transform)[:6]
        check_degrees(name, crs, plane_bounds(transform, raster.shape))
        bands = _bands(raster)
        alpha = tuple(b for b in bands if raster.colorinterp[b.number - 1] == ColorInterp.alpha)
        header = Header(
            crs,
            transform,
            raster.shape,
            raster.block_shapes[0],
            tuple(band for band in bands if band not in alpha),
            footprint(crs, transform, raster.shape),
            alpha=alpha,
            classes=class_bands(location, raster),
            shared_nodata=raster.get_tag_item("NODATA_VALUES") or "",
        )
        used = members_of(files, raster)
    if is_vrt(location.url):
        used = vrt_members(location.url, lister)
    # The header has all that these say, so statistics that a viewer adds make nothing stale.
    summarised = {url for url, _, _ in location.sidecars if not url.lower().endswith(".hdr")}
    members = stamp_members((url for url in used if url not in summarised), lister)
    return SourceFile(location, header, members, HEADER_EDITION)


def _crs_beside(location: Location) -> str | None:
    """GDAL reads a world file for any format, but a .prj for only a few."""
    urls = (url for url, _, _ in location.sidecars if url.lower().endswith(".prj"))
    return next((access.fetch(url).decode("utf-8-sig", "replace").strip() for url in urls), None)


def check_degrees(name: str, crs: str, bounds: Floats) -> None:
    west, south, _, north = bounds
    if (turn := full_turn(crs)) and max(abs(south + north) * 2, abs(west) / 4) > turn:
        raise InputError(
            f"{name} has the bounds {bounds.tolist()}, which are not the degrees that its CRS says"
        )


def _bands(raster: rasterio.DatasetReader) -> tuple[Band, ...]:
    nodata = [None if value is None else repr(value) for value in raster.nodatavals]
    fields = (
        raster.indexes,
        raster.dtypes,
        nodata,
        raster.scales,
        raster.offsets,
        raster.descriptions,
        raster.units,
    )
    return tuple(Band(*band) for band in zip(*fields, strict=True))


@cache
def earth_crs(text: str) -> str:
    """A CRS's shortest exact name, if it is a CRS of the Earth."""
    try:
        crs = pyproj.CRS(text).to_2d()
    except ProjError:
        raise InputError(f"{text!r} is not a CRS; try a code such as EPSG:4326") from None
    if crs.equals(LONLAT, ignore_axis_order=True):
        return LONLAT
    radius = crs.ellipsoid.semi_major_metre if crs.ellipsoid else 0
    if not _EARTH_RADII[0] < radius < _EARTH_RADII[1] or crs.is_geocentric:
        raise InputError(f"its CRS, {crs.name}, is not a map of the Earth; leave this file out")
    code = crs.to_authority(min_confidence=100)
    name = ":".join(code) if code else crs.to_wkt()
    try:
        transformer(name)
    except ProjError as error:
        raise InputError(f"its CRS, {crs.name}, cannot be reached from WGS84: {error}") from None
    return name
