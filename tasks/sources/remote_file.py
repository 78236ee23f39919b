"""A remote file as a seekable one, read by ranges."""

import io

from subzarr.errors import SourceError, SubzarrError
from subzarr.tasks.sources import access

_READ_AHEAD = 1 << 18
_HEADER_READ = 4096  # a longer read is for pixels
_WHOLE_FILE = 1 << 23  # up to this size one request costs less than several ranges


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
        if self._size <= _WHOLE_FILE and end - start > _HEADER_READ:
            start, end = 0, self._size
        ahead = _READ_AHEAD
        if end - start < _READ_AHEAD and 0 <= start - self._start <= len(self._data):
            ahead = min(max(2 * len(self._data), ahead), _WHOLE_FILE)  # as through an archive
        end = min(max(end, start + ahead), self._size)
        data = access.fetch(self._url, self._public, start, end)
        if len(data) not in (end - start, self._size):
            raise SourceError(f"{self._url} has changed since it was listed; run again")
        # Some web servers answer any range with the whole file.
        self._start, self._data = 0 if len(data) == self._size else start, data
