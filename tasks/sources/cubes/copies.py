"""Cubes on disk, for the engines that take nothing else."""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from subzarr.cache import ArrayCache
from subzarr.layout.targets import is_local
from subzarr.tasks.cores import waiting
from subzarr.tasks.sources.cubes.formats import in_archive, is_zipped
from subzarr.tasks.sources.files import Location
from subzarr.tasks.sources.remote_file import fetch_range

_DISK_BYTES, _MOST_FILES = 4 << 30, 64  # that are kept at once
_PART = 1 << 26

_kept = ArrayCache["OnDisk"](_DISK_BYTES)


class OnDisk:
    """The file itself if it is local, and otherwise a copy, which goes when this does."""

    def __init__(self, location: Location) -> None:
        self.path, self.nbytes = location.url, _DISK_BYTES // _MOST_FILES
        self.opened: Any = None  # what an engine has made of it, if that is slow to make
        if is_zipped(location) or not is_local(location.url):
            self.path = str(self.folder / "cube")
            if is_zipped(location):
                in_archive(location, self._save)
            else:
                self._download(location)
            self.nbytes = max(self.nbytes, Path(self.path).stat().st_size)

    @cached_property
    def folder(self) -> Path:
        path = tempfile.mkdtemp(prefix="subzarr-")
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return Path(path)

    def _save(self, source: IO[bytes]) -> None:
        with Path(self.path).open("wb") as copy:
            shutil.copyfileobj(source, copy)

    def _download(self, location: Location) -> None:
        with Path(self.path).open("wb") as copy:
            for start in range(0, location.size, _PART):
                copy.write(fetch_range(location, start, min(start + _PART, location.size)))


def on_disk(location: Location) -> OnDisk:
    key = location, is_local(location.url) and Path(location.url).stat().st_ctime_ns
    return _kept.made(key, lambda: OnDisk(location), waiting)
