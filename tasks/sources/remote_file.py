"""A remote file as a seekable one, read by ranges."""

import io
from functools import lru_cache
from typing import Any

from subzarr.errors import SourceError, SubzarrError
from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import Location

_READ_AHEAD = 1 << 18
_HEADER_READ = 4096  # a longer read is for pixels
WHOLE_FILE = 1 << 23  # up to this size one request costs less than several ranges


class RemoteFile(io.RawIOBase):
    """For GDAL, which cannot pass on our errors, so they are added to `errors` instead.

    GDAL opens some files many times over; what the `previous` opening fetched is used again.
    """

    def __init__(
        self,
        url: str,
        size: int,
        public: bool,
        errors: list[Exception],
        previous: "RemoteFile | None" = None,
    ) -> None:
        self._url, self._size, self._public, self._errors = url, size, public, errors
        self._position, self._start, self._data = 0, 0, b""
        if previous and previous._url == url:
            self._start, self._data = previous._start, previous._data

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
        if self._size <= WHOLE_FILE and end - start > _HEADER_READ:
            start, end = 0, self._size
        ahead = _READ_AHEAD
        if end - start < _READ_AHEAD and 0 <= start - self._start <= len(self._data):
            ahead = min(max(2 * len(self._data), ahead), WHOLE_FILE)  # as through an archive
        end = min(max(end, start + ahead), self._size)
        self._start, self._data = _fetch(self._url, self._size, self._public, start, end)


class RangedFile(io.RawIOBase):
    """For HDF5, whose metadata is scattered. Small reads share blocks, which outlast this."""

    def __init__(self, location: Location) -> None:
        self._location, self._position = location, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._location.size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, out = self._position, memoryview(buffer).cast("B")
        end = max(min(start + len(out), self._location.size), start)
        if end - start > _READ_AHEAD // 4:
            out[: end - start] = fetch_range(self._location, start, end)
        elif end > start:
            blocks = range(start // _READ_AHEAD, (end - 1) // _READ_AHEAD + 1)
            data = b"".join(_block(self._location, number) for number in blocks)
            out[: end - start] = data[start % _READ_AHEAD :][: end - start]
        self._position = end
        return end - start


@lru_cache(128)
def _block(location: Location, number: int) -> bytes:
    start = number * _READ_AHEAD
    return fetch_range(location, start, min(start + _READ_AHEAD, location.size))


def fetch_range(location: Location, start: int, end: int) -> bytes:
    offset, data = _fetch(location.url, location.size, location.public, start, end)
    return data[start - offset : end - offset]


def _fetch(url: str, size: int, public: bool, start: int, end: int) -> tuple[int, bytes]:
    """Bytes, and where they start: some web servers answer any range with the whole file."""
    data = access.fetch(url, public, start, end)
    if len(data) not in (end - start, size):
        raise SourceError(f"{url} has changed since it was listed; run again")
    return 0 if len(data) == size else start, data
