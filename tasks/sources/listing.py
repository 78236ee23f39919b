"""From what users name (files, folders, patterns, archives) to the rasters there now."""

import glob
import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from fsspec import AbstractFileSystem

from subzarr.errors import AccessError, InputError
from subzarr.layout.targets import absolute, is_local
from subzarr.tasks.sources import access
from subzarr.tasks.sources.access import Stamp
from subzarr.tasks.sources.files import Location

_RASTERS = (
    ".tif", ".tiff", ".hgt", ".vrt", ".nc", ".nc4", ".jp2", ".img", ".asc", ".dem", ".dt0", ".dt1",
    ".dt2", ".bil", ".bsq", ".flt", ".grd", ".grib", ".grib2", ".grb", ".grb2", ".h5", ".zip",
)  # fmt: skip
_SIDECARS = (
    ".xml",
    ".tfw",
    ".tifw",
    ".wld",
    ".pgw",
    ".jgw",
    ".j2w",
    ".prj",
    ".hdr",
    ".msk",
    ".aux",
)
_NOT_RASTERS = (*_SIDECARS, ".ovr", ".rrd", ".txt", ".md", ".json", ".pdf", ".kml", ".html", ".md5")
_SKIPPED = re.compile(r"(^|/)(AUXFILES/|PREVIEW/|__MACOSX/|\.)", re.I)
_FORMS = (  # a pattern with the groups prefix, file and part, and the form that it gives
    (re.compile(r'([a-z]\w+(?::\w+)?):"(.+)":(.+)', re.I), '{0}:"{{}}":{2}'),
    (re.compile(r"(netcdf|hdf5):(.+):(/{0,2}[^:/][^:]*)", re.I), '{0}:"{{}}":{2}'),
    (re.compile(r"(gpkg):(.+):([^:]+)", re.I), "{0}:{{}}:{2}"),
    (re.compile(r"(zip://|/vsizip/)(.+?\.zip)[!/]+(.+)", re.I), "/vsizip/{{}}/{2}"),
)

Files = dict[str, Stamp]  # by URL


def _split(source: str) -> tuple[str, str]:
    """The file in a source's name, and the form of GDAL's name for what is inside it."""
    for pattern, form in _FORMS:
        if match := pattern.fullmatch(source):
            return match[2], form.format(match[1].upper(), *match.groups()[1:])
    return re.sub(r"^(zip://|/vsizip/)", "", source), "{}"


def normalise(source: str) -> str:
    """A source's name as it is recorded: the same from any working directory."""
    url, form = _split(source)
    return form.replace("{}", url if url.startswith("/vsi") else absolute(url))


class Lister:
    """Lists each folder once, however many sources are in it."""

    def __init__(self) -> None:
        self._local_folder = cache(self._sidecars_in_local_folder)

    def rasters(self, source: str) -> list[Location]:
        """The rasters that a source names, in the order of their names; none if it is not there."""
        url, form = _split(source)
        if url.startswith("/vsi"):
            return [Location(url, form, version="unknown")]
        named, around = _match(url) if _is_pattern(url) else _expand(url)
        sidecars = _by_stem(around)
        found = []
        for file, (size, version) in sorted(named.items()):
            beside = self._local_folder(posixpath.dirname(file)) if is_local(file) else sidecars
            own = (*beside.get(file, ()), *beside.get(posixpath.splitext(file)[0], ()))
            location = Location(file, form, size, version, tuple(sorted(own)))
            is_archive = form == "{}" and file.lower().endswith(".zip")
            found += _unzipped(location) if is_archive else [location]
        return found

    @staticmethod
    def is_sidecar(source: str) -> bool:
        """Whether a source is a file that a shell's `*` would bring along with the rasters."""
        return source.lower().endswith(_NOT_RASTERS) and Path(source).is_file()

    @staticmethod
    def _sidecars_in_local_folder(folder: str) -> dict[str, list[tuple[str, int, str]]]:
        files = (str(path) for path in Path(folder).iterdir())
        return _by_stem(_stamps(file for file in files if file.lower().endswith(_SIDECARS)))


def _is_pattern(url: str) -> bool:
    if is_local(url):
        return glob.has_magic(url) and not Path(url).exists()
    return glob.has_magic(url) and not url.startswith("http")


def _match(pattern: str) -> tuple[Files, Files]:
    """The files that a pattern names, and others among which their sidecars are."""
    around: Files = {}
    if is_local(pattern):
        named: Files = {}
        for match in glob.glob(pattern, recursive=True):  # noqa: PTH207
            if "**" not in pattern or not Path(match).is_dir():
                named |= _expand(match)[0]
    elif named := _remote(pattern, "glob"):
        around = _remote(posixpath.splitext(pattern)[0] + ".*", "glob")
    fixed = len(posixpath.dirname(re.split(r"[*?[]", pattern)[0]))
    if not _SKIPPED.search(pattern[fixed:]):
        named = {file: stamp for file, stamp in named.items() if not _SKIPPED.search(file[fixed:])}
    return {f: stamp for f, stamp in named.items() if not f.lower().endswith(_NOT_RASTERS)}, around


def _expand(url: str) -> tuple[Files, Files]:
    """The file at a URL or the rasters under it, and others among which their sidecars are."""
    if is_local(url) and Path(url).is_dir():
        return _stamps(_walk(url)), {}
    if url.lower().endswith(_NOT_RASTERS):
        return {}, {}
    if is_local(url) or url.startswith("http"):
        return ({url: stamp} if any(stamp := access.stamp(url)) else {}), {}
    if _is_raster(posixpath.basename(url)) and (stamp := access.stamp(url))[0]:
        return {url: stamp}, _beside(url)
    under = _remote(url, "find")
    return {f: stamp for f, stamp in under.items() if f == url or _is_raster(f[len(url) :])}, under


def _is_raster(name: str) -> bool:
    return name.lower().endswith(_RASTERS) and not _SKIPPED.search(name)


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise AccessError(f"cannot list {error.filename}: {error.strerror}")

    for parent, _, names in os.walk(folder, onerror=refuse, followlinks=True):
        paths = (f"{parent}/{name}" for name in names)
        yield from (path for path in paths if _is_raster(path[len(folder) :]))


def _stamps(paths: Iterable[str]) -> Files:
    return {path: access.stamp(path) for path in paths}


def _remote(url: str, method: str) -> Files:
    try:
        found = access.call(url, lambda fs, path: getattr(fs, method)(path, detail=True))
    except FileNotFoundError:
        return {}
    protocol = url.partition("://")[0]
    files = {path: info for path, info in found.items() if info["type"] == "file"}
    return {
        f"{protocol}://{path.lstrip('/')}": access.stamp_of(info) for path, info in files.items()
    }


def _beside(url: str) -> Files:
    try:
        return _remote(glob.escape(posixpath.splitext(url)[0]) + ".*", "glob")
    except AccessError:  # a bucket may allow reading but not listing
        return {}


def _by_stem(files: Files) -> dict[str, list[tuple[str, int, str]]]:
    sidecars = defaultdict(list)
    for url, (size, version) in files.items():
        if url.lower().endswith(_SIDECARS):
            sidecars[re.sub(r"(\.aux)?\.\w+$", "", url, flags=re.I)].append((url, size, version))
    return sidecars


def _unzipped(archive: Location) -> list[Location]:
    def members(fs: AbstractFileSystem, path: str) -> list[str]:
        with fs.open(path) as file:
            try:
                return zipfile.ZipFile(file).namelist()
            except zipfile.BadZipFile:
                raise InputError(f"{archive.url} is not a whole zip file") from None

    names = sorted(filter(_is_raster, access.call(archive.url, members)))
    return [archive._replace(form=f"/vsizip/{{}}/{name}") for name in names]
