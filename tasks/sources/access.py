"""Reaching source files. Their settings are apart from the store's."""

import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import rasterio
from rasterio.abc import FileContainer
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from subzarr.errors import AccessError, SourceError, SubzarrError
from subzarr.layout.targets import (
    SOURCE_OPTIONS,
    Options,
    attempt,
    filesystem,
    is_local,
    options_from,
)
from subzarr.tasks.cores import waiting
from subzarr.tasks.sources.files import Location

T = TypeVar("T")
Stamp = tuple[int, str]  # size and version

_PUBLIC = {"anon": True, "endpoint_url": "https://s3.eu-central-1.amazonaws.com"}
_READ_AHEAD = 1 << 18
_HEADER_READ = 4096  # a longer read is for pixels
_WHOLE_FILE = 1 << 23  # up to this size one request costs less than several ranges
_NEED_A_REAL_FILE = (".nc", ".nc4", ".h5", ".hdf")
_private_buckets: set[tuple[str, str]] = set()

# We refuse such files ourselves, by name.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def call(
    url: str, action: Callable[[fsspec.AbstractFileSystem, str], T], public: bool = False
) -> T:
    """Run `action(filesystem, path)`. S3 is tried unsigned first, so public data needs no keys."""
    options = options_from(SOURCE_OPTIONS)

    def run(options: Options) -> T:
        return attempt(url, lambda: action(*filesystem(url, options)))

    if is_local(url):
        return run({})
    with waiting():
        if public or not url.startswith("s3") or {"anon", "key", "profile"} & options.keys():
            return run(_PUBLIC if public else options)
        bucket = url.split("/")[2], json.dumps(options)
        if bucket not in _private_buckets:
            with suppress(AccessError):
                return run(options | {"anon": True})
        result = run(options)
        _private_buckets.add(bucket)
        return result


def stamp_of(info: Mapping[str, Any]) -> Stamp:
    keys = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return info.get("size") or 0, next((str(info[key]) for key in keys if info.get(key)), "")


def stamp(url: str, public: bool = False) -> Stamp:
    """A file's size and version; (0, "") if it is not there."""
    try:
        if is_local(url):
            status = attempt(url, Path(url).stat)
            return status.st_size, str(status.st_mtime_ns)
        return stamp_of(call(url, lambda fs, path: fs.info(path), public))
    except FileNotFoundError:
        return 0, ""


def fetch(
    url: str, public: bool = False, start: int | None = None, end: int | None = None
) -> bytes:
    return call(url, lambda fs, path: fs.cat_file(path, start=start, end=end), public)


class _RemoteFile(io.RawIOBase):
    """Ranged reads for GDAL, which would turn our errors into its own, so they are kept aside."""

    def __init__(self, url: str, size: int, public: bool, errors: list[Exception]) -> None:
        self._url, self._size, self._public, self._errors = url, size, public, errors
        self._position, self._start, self._data = 0, 0, b""

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if start >= end or self._errors:
            return b""
        if start < self._start or end > self._start + len(self._data):
            try:
                self._fill(start, end)
            except (SubzarrError, OSError) as error:
                self._errors.append(error)
                return b""
        self._position = end
        return self._data[start - self._start : end - self._start]

    def _fill(self, start: int, end: int) -> None:
        if self._size <= _WHOLE_FILE and end - start > _HEADER_READ:
            start, end = 0, self._size
        end = min(max(end, start + _READ_AHEAD), self._size)
        data = fetch(self._url, self._public, start, end)
        if len(data) not in (end - start, self._size):
            raise SourceError(f"{self._url} has changed since it was listed; run again")
        # Some web servers answer any range with the whole file.
        self._start, self._data = 0 if len(data) == self._size else start, data


class _RemoteFolder(FileContainer):
    """Answers GDAL's search for sidecars from the listing, without a request for each guess."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._sizes = {url: size for url, size, _ in location.sidecars} | {
            location.url: location.size
        }
        self._protocol = location.url.partition("://")[0]
        self.errors: list[Exception] = []

    def size(self, path: str) -> int:
        url = f"{self._protocol}://{path}"
        own = self._location.url
        # A VRT names files that no listing has seen. rasterio also probes with a made-up name.
        beside_a_vrt = own.lower().endswith(".vrt") and url.split("/")[2] == own.split("/")[2]
        if url not in self._sizes and beside_a_vrt:
            try:
                self._sizes[url] = stamp(url)[0]
            except SubzarrError as error:
                self.errors.append(error)
        return self._sizes.get(url, 0)

    def open(self, path: str, mode: str = "r", **options: Any) -> _RemoteFile:
        if not (size := self.size(path)):
            raise FileNotFoundError(path)
        return _RemoteFile(f"{self._protocol}://{path}", size, self._location.public, self.errors)

    def isfile(self, path: str) -> bool:
        return self.size(path) > 0

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@contextmanager
def open_raster(location: Location) -> Iterator[rasterio.DatasetReader]:
    """Whatever goes wrong while it is open is raised as one of our errors, naming the file."""
    url, errors = location.url, []
    try:
        with ExitStack() as stack:
            stack.enter_context(
                rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE", session=DummySession())
            )
            if is_local(url) or url.startswith("/vsi"):
                dataset = rasterio.open(location.name)
            elif location.form != "{}" or url.lower().endswith(_NEED_A_REAL_FILE):
                copy = rasterio.MemoryFile(fetch(url), filename=url.rpartition("/")[2])
                dataset = rasterio.open(location.form.replace("{}", stack.enter_context(copy).name))
            else:
                folder = _RemoteFolder(location)
                errors = folder.errors
                dataset = rasterio.open(url.partition("://")[2], opener=folder)
            yield stack.enter_context(dataset)
    except (RasterioError, OSError) as error:
        errors.append(error)
    if not errors:
        return
    if isinstance(cause := errors[0], SubzarrError):
        raise cause
    gone = isinstance(cause, FileNotFoundError) or not (location.size or location.version)
    reason = "it is listed, but not there" if gone else cause.__cause__ or cause
    raise SourceError(f"cannot read {location.name}: {reason}")
