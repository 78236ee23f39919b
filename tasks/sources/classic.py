"""Where a classic NetCDF file keeps its values, by the format's specification.

Its library reads only files on disk, and gives zeros for what a cut one lacks.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from subzarr.errors import SourceError
from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import Location

_HEAD_BYTES = 1 << 16
_TYPE_SIZES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


class Head:
    """Reads a file from its start, fetching more as it is needed."""

    def __init__(self, location: Location) -> None:
        self.url, self._size, self._data, self._position = location.url, location.size, b"", 0

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > self._size:
            raise SourceError(f"{self.url} is cut short, within its header")
        if self._position > len(self._data):
            end = min(2 * self._position + _HEAD_BYTES, self._size)
            self._data = access.fetch(self.url, start=0, end=end)
        return self._data[start : self._position]

    @property
    def taken(self) -> bytes:
        return self._data[: self._position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")


class Extent(NamedTuple):
    """Of a variable, or of its first record."""

    start: int
    size: int
    has_records: bool


class FileLayout(NamedTuple):
    variables: dict[str, Extent]
    records: int

    @property
    def record_size(self) -> int:
        sizes = [extent.size for extent in self.variables.values() if extent.has_records]
        return sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))

    @property
    def size(self) -> int:
        """The end of the last value."""
        last = (self.records - 1) * self.record_size
        ends = (
            start + size + last * has_records
            for start, size, has_records in self.variables.values()
            if self.records or not has_records
        )
        return max(ends, default=0)


def layout_of(head: Head) -> FileLayout:
    """Empty for a NetCDF-4 file, which HDF5 checks and reads by itself."""
    if head.take(3) != b"CDF":
        return FileLayout({}, 0)
    version = head.number(1)
    count_size, offset_size = 8 if version == 5 else 4, 4 if version == 1 else 8

    def count() -> int:
        return head.number(count_size)

    def names() -> Iterator[str]:
        """Steps through a list, past its tag and each item's name."""
        head.take(4)
        for _ in range(count()):
            length = count()
            yield head.take(_padded(length))[:length].decode(errors="replace")

    def type_size() -> int:
        if not 0 < (code := head.number(4)) < len(_TYPE_SIZES):
            raise SourceError(f"{head.url} has a damaged header")
        return _TYPE_SIZES[code]

    def skip_attributes() -> None:
        for _ in names():
            head.take(_padded(type_size() * count()))

    records, lengths, variables = count(), [count() for _ in names()], {}
    skip_attributes()
    for name in names():
        if max(dims := [count() for _ in range(count())], default=-1) >= len(lengths):
            raise SourceError(f"{head.url} has a damaged header")
        shape = [lengths[dim] for dim in dims]
        skip_attributes()
        size = type_size() * math.prod(filter(None, shape))
        count()
        variables[name] = Extent(head.number(offset_size), size, 0 in shape)
    is_streamed = records == (1 << 8 * count_size) - 1
    return FileLayout(variables, 0 if is_streamed else records)


def _padded(size: int) -> int:
    return size + -size % 4
