"""From what users name (files, folders, patterns, archives) to the rasters there now."""

import glob
import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from subzarr.errors import AccessError, InputError
from subzarr.layout.retries import attempt
from subzarr.layout.targets import is_local, is_web
from subzarr.tasks.sources import access, names, zarr_stores
from subzarr.tasks.sources.access import Stamp
from subzarr.tasks.sources.files import Location, Stamped

_PROBED = (".aux.xml", ".msk")  # where nothing can be listed: the sidecars that change values

Stamps = dict[str, Stamp]  # by URL
Sidecars = dict[str, list[Stamped]]  # by the URL of their raster, with or without its extension


class Lister:
    """Lists each local folder once, however many sources are in it."""

    def __init__(self) -> None:
        self._local_sidecars = cache(_sidecars_in_local_folder)

    def rasters(self, source: str) -> list[Location]:
        """The rasters that a source names, in the order of their names; none if it is not there."""
        url, form = names.split(source)
        found = []
        for location in sorted(self._matches(url) if is_pattern(url) else self._contents(url)):
            is_archive = form == "{}" and location.url.lower().endswith(".zip")
            found += _unzipped(location) if is_archive else [location._replace(form=form)]
        return found

    def locate(self, url: str) -> Location:
        """One file and its sidecars. It has no size or version if it is not there."""
        folder, name = posixpath.split(url)
        if is_local(url):
            return _location(url, access.stamp(url), self._local_sidecars(folder))
        if not is_web(url):
            with suppress(AccessError):  # a bucket may allow reading but not listing
                around = access.find(folder, name[: name.rfind(".") + 1] or name)
                return _location(url, around.get(url, access.ABSENT), _by_stem(around))
        stamp = access.stamp(url)
        may_have_sidecars = any(stamp) and "?" not in url and not url.endswith(names.SIDECARS)
        probed = {url + end: access.probe(url + end) for end in _PROBED if may_have_sidecars}
        return _location(url, stamp, _by_stem({k: v for k, v in probed.items() if v[0]}))

    @staticmethod
    def is_sidecar(source: str) -> bool:
        """Whether a source is a file that a shell's `*` would bring along with the rasters."""
        return source.lower().endswith(names.NOT_RASTERS) and Path(source).is_file()

    def _contents(self, url: str) -> list[Location]:
        """The file or Zarr store at a URL; or the rasters under it, or else the Zarr stores."""
        if is_local(url) and Path(url).is_dir():
            if zarr_stores.is_root(url):
                return _stores([url])
            files = [f"{folder}/{name}" for folder, inside in _walk(url) for name in inside]
            rasters = [self.locate(file) for file in files if names.is_raster(file[len(url) :])]
            return rasters or _stores(zarr_stores.roots_among(files))
        if url.lower().endswith(names.NOT_RASTERS):
            return []
        is_plain = "?" not in url and not names.is_raster(posixpath.basename(url))
        if is_web(url) and is_plain and zarr_stores.is_root(url):
            return _stores([url])
        if is_local(url) or is_web(url) or names.is_raster(posixpath.basename(url)):
            if (location := self.locate(url)).version:
                return [location]
            if is_local(url) or is_web(url):
                return []
        if under := access.find(url):
            rasters = _locations(under, (f for f in under if names.is_raster(f[len(url) :])))
            return rasters or _stores(zarr_stores.roots_among(under))
        return [self.locate(url)] if any(access.stamp(url)) else []

    def _matches(self, pattern: str) -> list[Location]:
        folder, start = posixpath.split(re.split(r"[*?[]", pattern)[0])
        rest = pattern[len(folder) :].lstrip("/")
        if is_local(pattern):
            paths = dict.fromkeys(_glob(folder, rest.split("/")))
            if "**" in rest:  # which finds the files in every folder by itself
                paths = dict.fromkeys(path for path in paths if not Path(path).is_dir())
            found = [location for path in paths for location in self._contents(path)]
        else:
            under, matches = access.find(folder, start), re.compile(glob_translate(rest)).match
            found = _locations(under, (file for file in under if matches(file[len(folder) + 1 :])))
            roots = zarr_stores.roots_among(under)
            found += _stores(root for root in roots if matches(root[len(folder) + 1 :]))
        return [
            location
            for location in found
            if not location.url.lower().endswith(names.NOT_RASTERS)
            and (
                names.SKIPPED.search(rest) or not names.SKIPPED.search(location.url[len(folder) :])
            )
        ]


def _stores(urls: Iterable[str]) -> list[Location]:
    return [zarr_stores.locate(url) for url in urls if not zarr_stores.holds_cells(url)]


def is_pattern(url: str) -> bool:
    return glob.has_magic(url) and not (Path(url).exists() if is_local(url) else is_web(url))


def _glob(folder: str, parts: list[str]) -> Iterator[str]:
    """Python's own passes over a folder that it cannot list, and follows links in circles."""
    if not parts:
        yield folder
    elif parts[0] == "**":
        for inner, _ in _walk(folder):
            yield from _glob(inner, parts[1:] or ["*"])
    elif Path(folder).is_dir():
        matches = re.compile(glob_translate(re.sub(r"\*+", "*", parts[0]))).match
        for entry in _entries(folder):
            if matches(entry.name):
                yield from _glob(entry.path, parts[1:])


def _walk(top: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `top`, with the names of its files. None comes twice, through a link."""
    real = Path(top).resolve()
    seen, folders, links = {*real.parents}, [top] if real.is_dir() else [], list[str]()
    while folders or links:
        folder = folders.pop() if folders else links.pop(0)
        if (real := Path(folder).resolve()) in seen:
            continue
        seen.add(real)
        files = []
        for entry in _entries(folder):
            if not os.path.isdir(entry):  # noqa: PTH112
                files.append(entry.name)
            elif not entry.name.startswith("."):
                (links if entry.is_symlink() else folders).append(entry.path)
        yield folder, files


def _entries(folder: str) -> list[os.DirEntry[str]]:
    return attempt(folder, lambda: sorted(os.scandir(folder), key=lambda entry: entry.name))


def _sidecars_in_local_folder(folder: str) -> Sidecars:
    paths = [entry.path for entry in _entries(folder)] if Path(folder).is_dir() else []
    return _by_stem({p: access.stamp(p) for p in paths if p.lower().endswith(names.SIDECARS)})


def _by_stem(files: Stamps) -> Sidecars:
    sidecars = defaultdict(list)
    for url, (size, version) in files.items():
        if url.lower().endswith(names.SIDECARS):
            stem = re.sub(r"(\.aux|\.vat)?\.\w+$", "", url, flags=re.I)
            sidecars[stem].append((url, size, version))
    return sidecars


def _location(url: str, stamp: Stamp, sidecars: Sidecars) -> Location:
    own = {*sidecars.get(url, ()), *sidecars.get(posixpath.splitext(url)[0], ())}
    return Location(url, "{}", *stamp, tuple(sorted(own)))


def _locations(listed: Stamps, urls: Iterable[str]) -> list[Location]:
    sidecars = _by_stem(listed)
    return [_location(url, listed[url], sidecars) for url in urls]


def _unzipped(archive: Location) -> list[Location]:
    def members(fs: AbstractFileSystem, path: str) -> list[str]:
        with fs.open(path) as file:
            try:
                return zipfile.ZipFile(file).namelist()
            except zipfile.BadZipFile:
                raise InputError(f"{archive.url} is not a whole zip file") from None

    inside = sorted(filter(names.is_raster, access.call(archive.url, members)))
    return [archive._replace(form=f"/vsizip/{{}}/{name}") for name in inside]
