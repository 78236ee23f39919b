"""A layer as one lazy axis of cells in id order, at its own level or any coarser one."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from subzarr import memory
from subzarr.errors import InputError, some
from subzarr.layout.format import aggregates, dates, metadata
from subzarr.layout.format.aggregates import Subtrees
from subzarr.layout.format.dates import When
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.chunks import ChunkReader
from subzarr.layout.read.lazy import lazy_array
from subzarr.layout.read.summaries import Summaries
from subzarr.layout.store import ColumnStore

_MOST_CHUNKS = 10**7
_WORTH_A_LISTING = 5000  # columns, of which most may be open sea


class _Block(NamedTuple):
    number: int
    steps: slice  # those of its own that are read
    places: slice  # where they go in the result


class CellAxis:
    """A layer's values for every cell on the Earth, read only when indexed.

    Cells are its last dimension, and are indexed by rank, with an integer, a slice or an integer
    array. Padding is never seen. A series may be kept to some `steps`, or to one, without time.
    """

    def __init__(
        self,
        store: ColumnStore,
        name: str,
        level: int | None = None,
        steps: range | int | None = None,
    ) -> None:
        self.store, self.name, self._array = store.holding(name), name, store.array(name)
        finest = self._array.layout.level
        self.level = finest if level is None else store.layout.grid.check_level(level)
        if self.level > finest:
            raise InputError(f"level {level} is finer than the store's level {finest}")
        if name in store.layers and self.level in store.overviews:
            self._array = store.arrays[metadata.overview_name(name, self.level)]
        self._is_stored_level = self._array.layout.level == self.level
        self.layer = self._array.layer if self._is_stored_level else self._array.layer.coarse()
        self._chunks = ChunkReader(self.store.fetch, store.cache, store.target.threads_per_object)
        self._layout = store.layout.at(max(self.level, store.layout.ancestor_level))
        self.steps, self._leading = range(0), self._array.shape
        self._drops_time = self._array.is_series and isinstance(steps, int)
        if self._array.is_series:
            every = range(self._array.shape[0])
            self.steps = every[steps : steps + 1] if isinstance(steps, int) else steps or every
            self._leading = len(self.steps), *self._leading[1:]
        self.dims = (*self.layer.dimensions[self._drops_time :], "cells")
        self.cell_count = store.layout.grid.cell_count(self.level)
        self.dtype, self.ndim = self.layer.dtype, len(self.dims)
        self.shape = (*self._leading[self._drops_time :], self.cell_count)

    def __repr__(self) -> str:
        sizes = "".join(f"{n:,} {d} × " for d, n in zip(self.dims[:-1], self.shape, strict=False))
        cells = f"{self.cell_count:,} {self.dtype} cells of level {self.level}"
        return f"<{self.name}: {sizes}{cells}, not loaded>"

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
    def has_time(self) -> bool:
        return self._array.is_series and not self._drops_time

    @property
    def dimensions(self) -> list[Dimension]:
        """Its layer's leading ones. Time is among them even where it is dropped."""
        found = list(map(self.store.dimension, self.layer.dimensions))
        if self._array.is_series:
            found[0] = found[0]._replace(values=found[0].values[self.steps.start : self.steps.stop])
        return found

    def during(self, steps: range | int) -> "CellAxis":
        return CellAxis(self.store, self.name, self.level, steps)

    def at_level(self, level: int | None) -> "CellAxis":
        return CellAxis(
            self.store, self.name, level, self.steps[0] if self._drops_time else self.steps
        )

    def in_blocks(self) -> list["CellAxis"]:
        """The same steps, in parts that are each read from one block."""
        if not self.has_time:
            return [self]
        return [self.during(self.steps[block.places]) for block in self._blocks]

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """Along cells, the columns' real lengths."""
        if self.level < self._layout.level:
            return *self.leading_chunks, self.shape[-1:]
        if (count := self._layout.column_count) > _MOST_CHUNKS:
            raise InputError(f"{count:,} columns are too many to list; select a region")
        lengths = np.diff(self._layout.start(np.arange(count + 1)))
        return *self.leading_chunks, tuple(lengths.tolist())

    @property
    def leading_chunks(self) -> list[tuple[int, ...]]:
        chunks: list[tuple[int, ...]] = [(size,) for size in self.shape[:-1]]
        if self.has_time and self.steps:
            chunks[0] = tuple(len(self.steps[block.places]) for block in self._blocks)
        return chunks

    def to_dask(self) -> Any:
        """The same values as a Dask array, with a chunk for each stored object."""
        everything = Ranges(np.array([0]), np.array([self.cell_count]))
        return lazy_array(self.read, everything, self.dtype, self.chunks, self.shape[:-1])

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        at = next((i for i, part in enumerate(keys) if part is Ellipsis), len(keys))
        keys[at : at + 1] = [slice(None)] * (self.ndim - len(keys) + (at < len(keys)))
        if len(keys) != self.ndim:
            raise IndexError(f"too many indices for the dimensions {self.dims}")
        axis, (*leading, cells) = self, keys
        if self.has_time and (wanted := np.arange(len(self))[leading[0]]).size:
            axis = self.during(self.steps[wanted.min() : wanted.max() + 1])
            leading[0] = wanted - wanted.min()
        values = axis._cells(cells)
        for dimension, index in reversed(list(enumerate(leading))):  # each by itself, as in Zarr
            values = values[(slice(None),) * dimension + (index,)]
        return values[()]

    def _cells(self, key: Any) -> NDArray:
        count = self.cell_count
        if isinstance(key, slice):
            if (span := range(count)[key]).step == 1:
                return self.read(Ranges(np.array([span.start]), np.array([span.start + len(span)])))
            memory.check(len(span) * 48, f"reading {len(span):,} cells")
            key = np.arange(span.start, span.stop, span.step)
        ranks = np.asarray(key)
        if ranks.size and ranks.dtype.kind not in "iu":
            raise IndexError("index with an integer, a slice or an array of integers")
        if ranks.size and not -count <= ranks.min() <= ranks.max() < count:
            raise IndexError(f"out of range for {count:,} cells; for ids, use store.read(cells)")
        flat = ranks.astype(np.int64).ravel()
        flat[flat < 0] += count
        return self._at_ranks(flat).reshape((*self.shape[:-1], *ranks.shape))

    def read(self, ranges: Ranges, *leading: slice) -> NDArray:
        """The values of ranges of ranks, in ascending order; perhaps of `leading` slices only."""
        if leading and self.has_time and (steps := self.steps[leading[0]]):
            return self.during(steps).read(ranges)[(slice(None), *leading[1:])]
        if leading:
            return self.read(ranges)[leading]
        values = self._blank(len(ranges))
        if self._is_above_columns or not len(ranges):
            return self._at_ranks(ranges.ranks()).reshape(*self.shape[:-1], len(ranges))

        def read_part(block: _Block, column: int, start: int, stop: int) -> None:
            segment = block.number * self._layout.column_count + column
            if stop - start == self._layout.column_length(column):
                found = self._read_segment(segment)
            else:
                rows = ranges.part(start, stop).ranks() - self._layout.start(column)
                found = self._read_rows(segment, rows)
            values[block.places][..., start:stop] = found[block.steps]

        first, last = self._layout.address(np.array([ranges.starts, ranges.stops - 1]))[0]
        columns = np.unique(Ranges(first, last + 1).ranks())
        self._for_each_segment(
            read_part, columns, ranges.count_below(self._layout.start(columns)), len(ranges)
        )
        return values.reshape(*self.shape[:-1], len(ranges))

    def _blank(self, cells: int) -> NDArray:
        count = math.prod(self._leading) * cells
        memory.check(count * self.dtype.itemsize, f"reading {count:,} values")
        return np.full((*self._leading, cells), self.layer.fill, self.dtype)

    @cached_property
    def _blocks(self) -> list[_Block]:
        if not self._array.is_series:
            return [_Block(0, slice(None), slice(None))]
        length, (first, end), blocks = (
            self._array.block_length,
            (self.steps.start, self.steps.stop),
            [],
        )
        for number in range(first // length, -(-end // length)):
            start, stop = max(number * length, first), min((number + 1) * length, end)
            own = slice(start - number * length, stop - number * length)
            blocks.append(_Block(number, own, slice(start - first, stop - first)))
        return blocks

    def _for_each_segment(
        self, read: Callable[..., None], columns: Integers, starts: Integers, end: int
    ) -> None:
        """Call `read(block, column, start, stop)` for the columns that may have been written."""
        spans = np.column_stack([columns, starts, np.append(starts[1:], end)])
        if len(spans) > _WORTH_A_LISTING:
            spans = spans[np.isin(columns, self.store.readable_columns(self._array.name))]
        parts = [(block, *span) for span in spans.tolist() for block in self._blocks]
        self.store.map_columns(lambda part: read(*part), parts)

    @property
    def _is_above_columns(self) -> bool:
        return not self._is_stored_level and self.level <= self._layout.ancestor_level

    def _at_ranks(self, ranks: Integers) -> NDArray:
        values = self._blank(len(ranks))
        if not len(ranks):
            return values
        if self._is_above_columns and (centres := self._unindexed_centres(ranks)) is not None:
            return self.at_level(None)._at_ranks(centres)
        if self._is_above_columns:
            for block in self._blocks:
                found = self._summaries.at(block.number, self.level, ranks)
                values[block.places] = found[block.steps]
            return values
        columns, rows = self._layout.address(ranks)
        offsets = columns - columns.min()
        order = offsets.astype(np.min_scalar_type(offsets.max())).argsort(kind="stable")
        columns = columns[order]
        starts = np.flatnonzero(np.diff(columns, prepend=-1))

        def read_part(block: _Block, column: int, start: int, stop: int) -> None:
            segment, at = block.number * self._layout.column_count + column, order[start:stop]
            values[block.places][..., at] = self._read_rows(segment, rows[at])[block.steps]

        self._for_each_segment(read_part, columns[starts], starts, len(ranks))
        return values

    def _unindexed_centres(self, ranks: Integers) -> Integers | None:
        """The cells whose values `ranks` take, where those are not the centres of columns."""
        if not self.layer.regridding.coarsening.centre_only:
            return None
        layout, central = self._array.layout, self._array.layout.grid.central_descendant
        centres = central(ranks, self.level, layout.level)
        indexed = central(layout.address(centres)[0], layout.ancestor_level, layout.level)
        return None if np.array_equal(centres, indexed) else centres

    @cached_property
    def _summaries(self) -> Summaries:
        return Summaries(self.store, self._array)

    def _read_rows(self, segment: int, rows: Integers) -> NDArray:
        if self._is_stored_level:
            return self._chunks.take(self._array, segment, rows)
        grid, fine, column = self._layout.grid, self._array.layout, self._layout.column_of(segment)
        wanted, places = np.unique(rows + self._layout.start(column), return_inverse=True)
        under = grid.descendants(wanted, self.level, fine.level)
        if 4 * len(under) > fine.capacity:
            return self._read_segment(segment)[..., rows]
        below = under.ranks() - fine.start(column)
        values = self.store.for_coarsening(
            self._array, lambda name: self._chunks.take(self.store.array(name), segment, below)
        )
        subtrees = Subtrees(grid, wanted, self.level, fine.level)
        return aggregates.of_subtrees(self._array.layer, values, subtrees)[..., places]

    def _read_segment(self, segment: int) -> NDArray:
        array, read = self._array, partial(self.store.read_segment, segment)
        if self._is_stored_level:
            return read(array.name)
        values, column = self.store.for_coarsening(array, read), array.layout.column_of(segment)
        subtrees = Subtrees.of_column(array.layout, column, self.level)
        return aggregates.of_subtrees(array.layer, values, subtrees)


def axes_of(
    store: ColumnStore, names: Iterable[str], level: int | None, time: When = None
) -> list[CellAxis]:
    """Some layers at a `level`; those that are series, within a `time`."""
    axes, chosen = [CellAxis(store, name, level) for name in names], {}
    if time is None:
        return axes
    for dimension in {axis.dimensions[0] for axis in axes if axis.has_time}:
        chosen[dimension.name] = dates.select(dimension.values, dimension.calendar or "", time)
    if not chosen:
        raise InputError(f"{some([axis.name for axis in axes])} has no time to choose from")
    return [axis.during(chosen[axis.dims[0]]) if axis.has_time else axis for axis in axes]
