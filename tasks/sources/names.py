"""What a source's name says: which file holds it, where inside that, and of what kind it is."""

import os
import re

from subzarr.errors import InputError
from subzarr.layout.targets import absolute, check_no_secret

RASTERS = (
    ".tif", ".tiff", ".hgt", ".vrt", ".nc", ".nc4", ".jp2", ".img", ".asc", ".dem", ".dt0", ".dt1",
    ".dt2", ".bil", ".bsq", ".flt", ".grd", ".grib", ".grib2", ".grb", ".grb2", ".h5", ".zip",
    ".hdf5", ".he5", ".cdf",
)  # fmt: skip
SIDECARS = (
    ".xml", ".tfw", ".tifw", ".wld", ".pgw", ".jgw", ".j2w", ".prj", ".hdr", ".msk", ".aux", ".ovr",
    ".vat.dbf",
)  # fmt: skip
NOT_RASTERS = (*SIDECARS, ".rrd", ".txt", ".md", ".json", ".pdf", ".kml", ".html", ".md5", ".idx")
SKIPPED = re.compile(r"(^|/)(AUXFILES/|PREVIEW/|__MACOSX/|\.)", re.I)

_SELF_CONTAINED = (".tif", ".tiff", ".hgt", ".jp2", ".zip")
_NEEDS_A_REAL_FILE = re.compile(r"^(NETCDF|HDF\w+):|\.(nc|nc4|h5|hdf|hdf5|he5)$", re.I)
_ARCHIVES = r"\.(?:zip|kmz|tar|tgz|tar\.gz|7z|rar)"
_FORMS = [  # a pattern with the groups prefix, file and part, and the form that it gives
    (re.compile(pattern, re.I), form)
    for pattern, form in (
        (r'([a-z]\w+(?::\w+)?):"(.+)":(.+)', '{upper}:"{{}}":{part}'),
        (r"(netcdf|hdf5):(.+):(/{0,2}[^:/][^:]*)", '{upper}:"{{}}":{part}'),
        (r"(gpkg):(.+):([^:]+)", "{upper}:{{}}:{part}"),
        (r"((?:gtiff_dir|nitf_im|derived_subdataset):\w+):(.+)()", "{upper}:{{}}"),
        (r"(vrt)://([^?]+)(\?.*|)", "vrt://{{}}{part}"),
        (r"/(vsi(?:zip|tar|7z|rar))/\{(.+)\}/(.+)", "/{lower}/{{{{}}}}/{part}"),
        (rf"/(vsi(?:zip|tar|7z|rar))/(.+?{_ARCHIVES})[!/]+(.+)", "/{lower}/{{}}/{part}"),
        (r"(zip)://(.+?\.zip)[!/]+(.+)", "/vsizip/{{}}/{part}"),
        (r"(zip://|/vsizip/)(.+)()", "{{}}"),
        (r"/(vsigzip|vsitar)/(.+)()", "/{lower}/{{}}"),
    )
]
_NETWORK = re.compile(r"/(vsi[a-z\d]+?)(?:_streaming)?/(.*)")
_PROTOCOLS = {
    "vsicurl": "",
    "vsis3": "s3://",
    "vsigs": "gs://",
    "vsiaz": "az://",
    "vsiadls": "az://",
}


def split(source: str) -> tuple[str, str]:
    """The file in a source's name, and GDAL's name for the raster with {} in that file's place.

    GDAL's network paths become URLs, so that they are read with the user's settings.
    """
    for pattern, template in _FORMS:
        if match := pattern.fullmatch(source):
            prefix, file, part = match.groups()
            url, inner = split(file)
            outer = template.format(upper=prefix.upper(), lower=prefix.lower(), part=part)
            return url, outer.replace("{}", inner)
    if (match := _NETWORK.fullmatch(source)) and match[1] in _PROTOCOLS:
        return _PROTOCOLS[match[1]] + match[2], "{}"
    return source, "{}"


def resolve(source: str) -> tuple[str, str]:
    """As `split`, with a URL that is safe to record and means the same from any folder."""
    check_no_secret(source)
    url, form = split(source)
    if url.startswith("/vsi") and not os.path.lexists(url):
        raise InputError(
            f"{source} cannot be checked for changes; name the file by its path or URL"
        )
    return absolute(url), form


def normalise(source: str) -> str:
    """A source's name as it is recorded."""
    url, form = resolve(source)
    return form.replace("{}", url)


def is_raster(name: str) -> bool:
    """Whether a file that is found in a folder or an archive counts as a source."""
    return name.lower().endswith(RASTERS) and not SKIPPED.search(name)


def is_vrt(url: str) -> bool:
    return url.partition("?")[0].lower().endswith(".vrt")


def is_self_contained(name: str) -> bool:
    """Whether a raster's format keeps all that it needs in one file and the usual sidecars."""
    return name.partition("?")[0].lower().endswith(_SELF_CONTAINED) or needs_a_real_file(name)


def needs_a_real_file(name: str) -> bool:
    """Whether GDAL reads a format through a library that takes only files on disk or in memory."""
    return bool(_NEEDS_A_REAL_FILE.search(name))
