"""Reading parts of columns: only the inner chunks that are needed, through a bounded cache."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from subzarr.cache import ArrayCache
from subzarr.errors import DamagedError, StorageError
from subzarr.layout.format.codecs import ABSENT
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Integers
from subzarr.layout.store import forget_segment
from subzarr.layout.targets import concurrently

_INDEX = -1  # its place in the cache, beside the chunks' numbers

Fetch = Callable[[Array, int, int | None, int | None], bytes | None]


class ChunkReader:
    """`fetch` gives part of an object, as `ColumnStore.fetch` does."""

    def __init__(self, fetch: Fetch, cache: ArrayCache, threads: int = 1) -> None:
        self._fetch, self._cache, self._threads = fetch, cache, threads

    def take(self, array: Array, segment: int, rows: Integers) -> NDArray:
        """The values (*leading, rows) at some rows of a segment."""
        codec, length = array.codec, array.codec.chunk_length
        numbers = rows // length
        wanted = np.flatnonzero(np.bincount(numbers))
        # Each wanted chunk takes one row of a table.
        places = np.zeros(codec.chunk_count, np.int64)
        places[wanted] = (np.arange(len(wanted)) * codec.planes - wanted) * length
        table, at = self._chunks(array, segment, wanted), rows + places[numbers]
        planes = np.arange(codec.planes).reshape(*codec.leading, 1) * length
        stored = table.ravel()[at + planes if codec.leading else at]
        return array.layer.decode(stored.astype(codec.dtype.newbyteorder("="), copy=False))

    def _chunks(self, array: Array, segment: int, numbers: Integers) -> NDArray:
        codec = array.codec
        table, missing = (
            np.empty((len(numbers), codec.planes * codec.chunk_length), codec.dtype),
            {},
        )
        for row, number in zip(table, numbers.tolist(), strict=True):
            if (cached := self._cache.get((array.name, segment, number))) is None:
                missing[number] = row
            else:
                row[:] = cached
        if not missing:
            return table
        whole = 2 * len(missing) > codec.chunk_count  # then one request beats several
        try:
            written = self._load(array, segment, missing, whole)
        except (DamagedError, StorageError) as error:
            if whole and isinstance(error, DamagedError):
                raise DamagedError(f"{array.key(segment)} is damaged: {error}") from None
            if whole or type(error) not in (DamagedError, StorageError):
                raise
            # The column may have been rewritten since its index was read.
            forget_segment(self._cache, array, segment)
            return self._chunks(array, segment, np.arange(codec.chunk_count))[numbers]
        # A scan of whole columns would only push out the chunks that point reads come back to.
        if written and not (whole and codec.chunk_count > 1):
            for number, row in missing.items():
                self._cache.put((array.name, segment, number), row.copy())
        return table

    def _load(self, array: Array, segment: int, into: dict[int, NDArray], whole: bool) -> bool:
        """Decode chunks into their rows; false if the segment has no object."""
        codec, key = array.codec, (array.name, segment, _INDEX)
        index = None if whole else self._cache.get(key)
        if index is None:
            data = self._fetch(array, segment, None if whole else -codec.index_size, None)
            if data is None:
                for row in into.values():
                    row[:] = codec.fill
                return False
            index = codec.index(data)
            self._cache.put(key, index)
        parts = [(0, data or b"")] if whole else self._ranges(array, segment, index, list(into))
        codec.decode_chunks(index, parts, into)
        return True

    def _ranges(
        self, array: Array, segment: int, index: NDArray[np.uint64], numbers: list[int]
    ) -> list[tuple[int, bytes]]:
        offsets, sizes = index[numbers][index[numbers, 0] != ABSENT].astype(np.int64).T
        ranges = Ranges.merged(offsets, offsets + sizes)  # neighbours share a request
        spans = zip(ranges.starts.tolist(), ranges.stops.tolist(), strict=True)
        return concurrently(
            lambda span: (span[0], self._fetch(array, segment, *span) or b""), spans, self._threads
        )
