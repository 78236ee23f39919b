"""The one way in which GDAL opens a source.

GDAL gets no network of its own. Remote files reach it through a Python opener, which uses the
user's settings and keeps our errors, and a VRT is rewritten to name its members through that.
GDAL's worker threads cannot call an opener, and drop the errors that they meet, so they are off.
"""

import contextvars
import io
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import rasterio
from rasterio._vsiopener import _OPEN_FILE_EXIT_STACKS, _opener_registration
from rasterio.abc import FileContainer
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from subzarr.errors import SourceError, SubzarrError
from subzarr.layout.targets import is_local
from subzarr.tasks.cores import waiting
from subzarr.tasks.sources import access, names
from subzarr.tasks.sources.files import Location
from subzarr.tasks.sources.remote_file import RemoteFile
from subzarr.tasks.sources.vrt import Vrt

T = TypeVar("T")

_SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_NUM_THREADS": "1",
    "VRT_NUM_THREADS": "1",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    # With their defaults, GDAL makes up the pixels past the end of a cut file.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_ONE_BIG_READ": "NO",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
}
_LOCK_FREE = (".tif", ".tiff", ".jp2")  # their drivers share no lock between rasters

# We refuse such files ourselves, by name.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class Files:
    """The files that GDAL can see while one source is open.

    Those are the `members` and what the listing found, so GDAL's guesses at sidecars cost no
    request. With no `members`, each guess is looked up, and `opened` tells which were used.
    Local files are opened directly, unless they are to be `traced` in that way too.
    """

    _numbers = itertools.count()

    def __init__(
        self, location: Location, members: Mapping[str, int] | None, traced: bool = False
    ) -> None:
        self.location, self.number = location, next(self._numbers)
        self.opened: dict[str, None] = {}  # an ordered set
        self.errors: list[Exception] = []
        self.exploring, self.traced = members is None, traced
        self._sizes = {url: size for url, size, _ in location.sidecars}
        self._sizes |= {**(members or {}), location.url: location.size}
        self._last: RemoteFile | None = None
        self._members = members

    @property
    def may_call_under_a_lock(self) -> bool:
        """Whether GDAL may call the opener while it holds a lock that other rasters need.

        It does so for archives, for a VRT's members, and in several drivers.
        """
        url, members = self.location.url, self._members
        if names.is_vrt(url):
            return members is None or any(names.is_vrt(m) or not is_local(m) for m in members)
        plain = self.location.form == "{}" and url.lower().endswith(_LOCK_FREE)
        return not plain and (self.exploring or not is_local(url))

    def path_of(self, url: str) -> str:
        """GDAL's path for a file. The number keeps GDAL's caches from outliving this opening."""
        if is_local(url) and not (self.traced or names.is_vrt(url)):
            return url
        protocol, _, rest = url.rpartition("://")
        path = f"{_PREFIX}{self.number}/{protocol or 'file'}/{rest.lstrip('/')}"
        if url.lower().endswith((".tif", ".tiff", ".vrt")):
            return path
        # GDAL's cache stands between for two faults. An opener cannot say that a file has ended,
        # so text sidecars seem empty; and GDAL 3.12 closes an archive twice, which would crash.
        return f"/vsicached?file={quote(path)}"

    def size(self, url: str) -> int:
        """0 if the file is not there."""
        if is_local(url):
            return Path(url).stat().st_size if Path(url).is_file() else 0
        if url not in self._sizes and self.exploring and "?" not in url:
            self._sizes[url] = access.probe(url)[0]
        return self._sizes.get(url, 0)

    def open(self, url: str) -> io.IOBase:
        if not (size := self.size(url)):
            raise FileNotFoundError(url)
        self.opened[url] = None
        if names.is_vrt(url):
            return io.BytesIO(Vrt(url, access.fetch(url)).rewritten(self.path_of))
        if is_local(url):
            return Path(url).open("rb")
        self._last = RemoteFile(url, size, self.location.public, self.errors, self._last)
        return self._last

    def with_urls(self, message: str) -> str:
        """A message of GDAL's, with the names that the user knows."""
        first, *rest = message.replace("/vsicached?file=", "").split(f"{_PREFIX}{self.number}/")
        return first + "".join(map(_url_of, rest))


def _url_of(path: str) -> str:
    protocol, _, rest = path.partition("/")
    return f"/{rest}" if protocol == "file" else f"{protocol}://{rest}"


class _Opener(FileContainer):
    """Passes each of GDAL's calls to the `Files` that its path is numbered for."""

    def __init__(self) -> None:
        self.open_sources: dict[str, Files] = {}

    def _call(self, path: str, action: Callable[[Files, str], T]) -> T:
        number, _, rest = path.partition("/")
        if not (files := self.open_sources.get(number)):
            raise FileNotFoundError(path)
        try:
            return action(files, _url_of(rest))
        except SubzarrError as error:  # GDAL would turn it into one of its own
            files.errors.append(error)
            raise FileNotFoundError(path) from None

    def open(self, path: str, mode: str = "r", **options: Any) -> io.IOBase:
        if not mode.startswith("r") or "+" in mode:
            raise FileNotFoundError(path)
        return self._call(path, Files.open)

    def size(self, path: str) -> int:
        return self._call(path, Files.size)

    def isfile(self, path: str) -> bool:
        return self.size(path) > 0

    def isdir(self, path: str) -> bool:
        return self._call(path, lambda _, url: is_local(url) and Path(url).is_dir())

    def ls(self, path: str) -> list[str]:
        if not self.isdir(path):
            return []
        return self._call(path, lambda _, url: [entry.name for entry in Path(url).iterdir()])

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


# Registered once and for good, since GDAL's table of file systems has no lock. rasterio keeps its
# state in context variables, which threads must share: one may close a file that another opened.
_opener, _context = _Opener(), contextvars.Context()
_registration = _opener_registration("-", _opener)
_PREFIX = _context.run(_registration.__enter__).removesuffix("-")
_context.run(_OPEN_FILE_EXIT_STACKS.set, {})


_turns, _inside = threading.Condition(), list[bool]()


@contextmanager
def _in_gdal(alone: bool) -> Iterator[None]:
    """Enter GDAL beside other threads, or `alone`.

    rasterio waits for GDAL's locks without letting go of the GIL, which the opener needs. So a
    thread that calls the opener under such a lock, and any other in GDAL, would wait for ever.
    """

    def enter() -> bool:
        if not (any(_inside) or (alone and _inside)):
            _inside.append(alone)
            return True
        return False

    with _turns:
        entered = enter()
    if not entered:
        with waiting(), _turns:
            _turns.wait_for(enter)
    try:
        yield
    finally:
        with _turns:
            _inside.remove(alone)
            _turns.notify_all()


@contextmanager
def open_raster(files: Files) -> Iterator[rasterio.DatasetReader]:
    """Whatever goes wrong while it is open is raised as one of our errors, naming the file."""
    location = files.location
    _opener.open_sources[str(files.number)] = files
    try:
        with ExitStack() as stack:
            if not files.traced:  # a trace is made while the raster is already open
                stack.enter_context(_in_gdal(alone=files.may_call_under_a_lock))
            for variable, value in _context.items():
                stack.callback(variable.reset, variable.set(value))
            stack.enter_context(rasterio.Env(session=DummySession(), **_SETTINGS))
            path = files.path_of(location.url)
            yield stack.enter_context(rasterio.open(location.form.replace("{}", path)))
    except (RasterioError, OSError) as error:
        files.errors.append(error)
    finally:
        del _opener.open_sources[str(files.number)]
    if not files.errors:
        return
    if isinstance(cause := files.errors[0], SubzarrError):
        raise cause
    gone = isinstance(cause, FileNotFoundError) or not (location.size or location.version)
    reason = "it is listed, but not there" if gone else str(cause.__cause__ or cause)
    raise SourceError(f"cannot read {location.name}: {files.with_urls(reason)}")
