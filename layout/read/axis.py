"""A layer as one lazy axis of cells in id order, at its own level or any coarser one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from subzarr import memory
from subzarr.errors import InputError
from subzarr.layout.format import aggregates, metadata
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.chunks import ChunkReader
from subzarr.layout.read.lazy import lazy_array
from subzarr.layout.read.summaries import summarise
from subzarr.layout.records.index import Entries, expected_entries
from subzarr.layout.store import ColumnStore

_MOST_CHUNKS = 10**7
_WORTH_A_LISTING = 5000  # columns, of which most may be open sea


class CellAxis:
    """A layer's values for every cell on the Earth, read only when indexed.

    It is indexed by rank, with an integer, a slice or an integer array. Padding is never seen.
    """

    ndim = 1

    def __init__(self, store: ColumnStore, name: str, level: int | None = None) -> None:
        self.store, self.name, self._array = store, name, store.array(name)
        finest = self._array.layout.level
        self.level = finest if level is None else store.layout.grid.check_level(level)
        if self.level > finest:
            raise InputError(f"level {level} is finer than the store's level {finest}")
        if name in store.layers and self.level in store.overviews:
            self._array = store.arrays[metadata.overview_name(name, self.level)]
        self._is_stored_level = self._array.layout.level == self.level
        self.layer = self._array.layer if self._is_stored_level else self._array.layer.coarse()
        self.dtype, self.shape = self.layer.dtype, (store.layout.grid.cell_count(self.level),)
        self._chunks = ChunkReader(store.fetch, store.cache, store.target.threads_per_object)
        self._layout = store.layout.at(max(self.level, store.layout.ancestor_level))

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self):,} {self.dtype} cells of level {self.level}, not loaded>"

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise InputError("this view is read-only; write whole columns with store.write_column")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)

    @property
    def attributes(self) -> dict[str, Any]:
        """The layer's, for its values as they are read."""
        fill = {} if np.isnan(self.layer.fill) else {"_FillValue": self.layer.fill}
        return {**self.layer.attributes, "regridding_method": self.layer.method, **fill}

    @property
    def chunks(self) -> tuple[tuple[int, ...]]:
        """The columns' real lengths."""
        if self.level < self._layout.level:
            return (self.shape,)
        if (count := self._layout.column_count) > _MOST_CHUNKS:
            raise InputError(f"{count:,} columns are too many to list; select a region")
        return (tuple(np.diff(self._layout.start(np.arange(count + 1))).tolist()),)

    def to_dask(self) -> Any:
        """The same values as a Dask array, with a chunk for each column."""
        everything = Ranges(np.array([0]), np.array([len(self)]))
        return lazy_array(self.read, everything, self.dtype, self.chunks)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 1:
            (key,) = key
        if key is Ellipsis or isinstance(key, slice):
            span = range(len(self))[slice(None) if key is Ellipsis else key]
            if span.step == 1:
                return self.read(Ranges(np.array([span.start]), np.array([span.start + len(span)])))
            memory.check(len(span) * 48, f"reading {len(span):,} cells")
            key = np.arange(span.start, span.stop, span.step)
        ranks = np.asarray(key)
        if ranks.size and ranks.dtype.kind not in "iu":
            raise IndexError("index with an integer, a slice or an array of integers")
        if ranks.size and not -len(self) <= ranks.min() <= ranks.max() < len(self):
            raise IndexError(
                f"out of range for {len(self):,} cells; for ids, use store.read(cells)"
            )
        flat = ranks.astype(np.int64).ravel()
        flat[flat < 0] += len(self)
        return self._at_ranks(flat).reshape(ranks.shape)[()]

    def read(self, ranges: Ranges) -> NDArray:
        """The values of ranges of ranks, in ascending order."""
        memory.check(len(ranges) * self.dtype.itemsize, f"reading {len(ranges):,} cells")
        values = np.full(len(ranges), self.layer.fill, self.dtype)
        if self._from_index or not len(ranges):
            return self._at_ranks(ranges.ranks())

        def read_column(column: int, start: int, stop: int) -> None:
            if stop - start == self._layout.column_length(column):
                values[start:stop] = self._read_column(column)
            else:
                rows = ranges.part(start, stop).ranks() - self._layout.start(column)
                values[start:stop] = self._read_rows(column, rows)

        first, last = self._layout.address(np.array([ranges.starts, ranges.stops - 1]))[0]
        columns = np.unique(Ranges(first, last + 1).ranks())
        self._for_each_column(
            read_column, columns, ranges.count_below(self._layout.start(columns)), len(ranges)
        )
        return values

    def _for_each_column(
        self, read: Callable[[int, int, int], None], columns: Integers, starts: Integers, end: int
    ) -> None:
        """Call `read(column, start, stop)` for the columns that may have been written."""
        spans = np.column_stack([columns, starts, np.append(starts[1:], end)])
        if len(spans) > _WORTH_A_LISTING:
            spans = spans[np.isin(columns, self.store.readable_columns(self._array.name))]
        self.store.map_columns(lambda span: read(*span), spans.tolist())

    @property
    def _from_index(self) -> bool:
        return not self._is_stored_level and self.level <= self._layout.ancestor_level

    def _at_ranks(self, ranks: Integers) -> NDArray:
        values = np.full(len(ranks), self.layer.fill, self.dtype)
        if not len(ranks):
            return values
        if self._from_index:
            return summarise(self.store, self._array, self._entries, self.level, ranks)
        columns, rows = self._layout.address(ranks)
        offsets = columns - columns.min()
        order = offsets.astype(np.min_scalar_type(offsets.max())).argsort(kind="stable")
        columns = columns[order]
        starts = np.flatnonzero(np.diff(columns, prepend=-1))

        def read_column(column: int, start: int, stop: int) -> None:
            values[order[start:stop]] = self._read_rows(column, rows[order[start:stop]])

        self._for_each_column(read_column, columns[starts], starts, len(ranks))
        return values

    def _read_rows(self, column: int, rows: Integers) -> NDArray:
        if self._is_stored_level:
            return self._chunks.take(self._array, column, rows)
        grid, fine = self._layout.grid, self._array.layout
        wanted, places = np.unique(rows + self._layout.start(column), return_inverse=True)
        under = grid.descendants(wanted, self.level, fine.level)
        if 4 * len(under) > fine.capacity:
            return self._read_column(column)[rows]
        values = self._chunks.take(self._array, column, under.ranks() - fine.start(column))
        return aggregates.of_subtrees(self._array.layer, values, under.count_below(under.starts))[
            places
        ]

    def _read_column(self, column: int) -> NDArray:
        values = self.store.read_column(column, self._array.name)
        if self._is_stored_level:
            return values
        return aggregates.coarsen(self._array.layer, self._array.layout, column, values, self.level)

    @cached_property
    def _entries(self) -> Entries:
        return expected_entries(self.store, self._array)
