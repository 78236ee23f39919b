"""A layer as one lazy axis of cells in id order, at its own level or any coarser one."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from subzarr import memory
from subzarr.errors import InputError
from subzarr.extras import require
from subzarr.layout import aggregate, metadata
from subzarr.layout.grid import z7
from subzarr.layout.runs import Integers, Runs

if TYPE_CHECKING:
    from subzarr.layout.index import Entries
    from subzarr.layout.regions import Box, Region
    from subzarr.layout.store import Store

_MOST_CHUNKS = 10**7
_CELLS_AT_ONCE = 1 << 22
_WORTH_A_LISTING = 5000  # columns, of which most may be open sea


class CellAxis:
    """Indexed by rank, with an integer, a slice or an integer array. Padding is never seen."""

    ndim = 1

    def __init__(self, store: "Store", name: str, level: int | None = None) -> None:
        self.store, self.name, self._array = store, name, store.array(name)
        finest = self._array.layout.level
        self.level = finest if level is None else z7.check_level(level)
        if self.level > finest:
            raise InputError(f"level {level} is finer than the store's level {finest}")
        if name in store.layers and self.level in store.overviews:
            self._array = store.arrays[metadata.overview_name(name, self.level)]
        self._stored = self._array.layout.level == self.level
        self.layer = (
            self._array.layer if self._stored else metadata.overview_layer(self._array.layer)
        )
        self.dtype, self.shape = self.layer.dtype, (store.layout.grid.cell_count(self.level),)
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
        dask = require("dask.array", "xarray")
        meta = np.empty(0, self.dtype)
        return dask.from_array(self, self.chunks, name=False, asarray=False, meta=meta)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 1:
            (key,) = key
        if key is Ellipsis or isinstance(key, slice):
            span = range(len(self))[slice(None) if key is Ellipsis else key]
            if span.step == 1:
                return self.read(Runs(np.array([span.start]), np.array([span.start + len(span)])))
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
        return self._take(flat).reshape(ranks.shape)[()]

    def read(self, runs: Runs) -> NDArray:
        """The values of runs of ranks, in ascending order."""
        memory.check(len(runs) * self.dtype.itemsize, f"reading {len(runs):,} cells")
        values = np.full(len(runs), self.layer.fill, self.dtype)
        if self._from_index or not len(runs):
            return self._take(runs.ranks())

        def read_column(column: int, start: int, stop: int) -> None:
            if stop - start == self._layout.column_length(column):
                values[start:stop] = self._column(column)
            else:
                rows = runs.part(start, stop).ranks() - self._layout.start(column)
                values[start:stop] = self._rows(column, rows)

        first, last = self._layout.address(np.array([runs.starts, runs.stops - 1]))[0]
        columns = np.unique(Runs(first, last + 1).ranks())
        self._each(read_column, columns, runs.count_below(self._layout.start(columns)), len(runs))
        return values

    def _each(
        self, read: Callable[[int, int, int], None], columns: Integers, starts: Integers, end: int
    ) -> None:
        """Call `read(column, start, stop)` for the columns that may have been written."""
        spans = np.column_stack([columns, starts, np.append(starts[1:], end)])
        if len(spans) > _WORTH_A_LISTING:
            spans = spans[np.isin(columns, self.store.readable_columns(self._array.name))]
        self.store.map_columns(lambda span: read(*span), spans.tolist())

    @property
    def _from_index(self) -> bool:
        return not self._stored and self.level <= self._layout.ancestor_level

    def _take(self, ranks: Integers) -> NDArray:
        values = np.full(len(ranks), self.layer.fill, self.dtype)
        if not len(ranks):
            return values
        if self._from_index:
            from subzarr.layout.summaries import summarise  # brings pyarrow

            return summarise(self.store, self._array, self._entries, self.level, ranks)
        columns, rows = self._layout.address(ranks)
        offsets = columns - columns.min()
        order = offsets.astype(np.min_scalar_type(offsets.max())).argsort(kind="stable")
        columns = columns[order]
        starts = np.flatnonzero(np.diff(columns, prepend=-1))

        def read_column(column: int, start: int, stop: int) -> None:
            values[order[start:stop]] = self._rows(column, rows[order[start:stop]])

        self._each(read_column, columns[starts], starts, len(ranks))
        return values

    def _rows(self, column: int, rows: Integers) -> NDArray:
        if self._stored:
            return self.store.chunks.take(self._array, column, rows)
        grid, fine = self._layout.grid, self._array.layout
        wanted, places = np.unique(rows + self._layout.start(column), return_inverse=True)
        under = Runs(*grid.first_descendant(np.array([wanted, wanted + 1]), self.level, fine.level))
        if 4 * len(under) > fine.capacity:
            return self._column(column)[rows]
        values = self.store.chunks.take(self._array, column, under.ranks() - fine.start(column))
        return aggregate.runs(self._array.layer, values, under.count_below(under.starts))[places]

    def _column(self, column: int) -> NDArray:
        values = self.store.read_column(column, self._array.name)
        if self._stored:
            return values
        return aggregate.coarsen(self._array.layer, self._array.layout, column, values, self.level)

    @cached_property
    def _entries(self) -> "Entries":
        from subzarr.layout.index import expected_entries

        return expected_entries(self.store, self._array)


class Selection(NamedTuple):
    cells: NDArray[np.uint64]
    values: dict[str, NDArray]


def chosen_runs(store: "Store", bbox: "Box | None", region: "Region | None", level: int) -> Runs:
    """The cells with centres in a box and a region; with neither, those of the written columns."""
    from subzarr.layout import regions  # brings shapely

    layout = store.layout
    if (area := regions.area_of(bbox, region)) is not None:
        return regions.cells_within(layout.grid, area, level)
    columns = store.readable_columns()
    if level >= layout.ancestor_level:
        runs = layout.at(level).runs(columns)
        return Runs.merged(runs.starts, runs.stops)
    ranks = np.unique(layout.grid.ancestor_rank(columns, layout.ancestor_level, level))
    return Runs.merged(ranks, ranks + 1)


def select(
    store: "Store",
    cells: ArrayLike | None,
    ancestor: str | int | None,
    bbox: "Box | None",
    region: "Region | None",
    level: int | None,
    names: list[str],
) -> Selection:
    if (cells is not None) + (ancestor is not None) + (bbox is not None or region is not None) > 1:
        raise InputError("select by cells, by ancestor, or by box and region, but not by several")
    if cells is not None:
        ids = z7.as_cells(cells)
        own = int(z7.levels(ids).flat[0]) if ids.size else store.layout.level
        level = own if level is None else z7.check_level(level)
        ids = store.layout.grid.ancestors(z7.as_cells(ids, own), level)
        ranks = z7.rank(ids, level)
        return Selection(ids, {name: CellAxis(store, name, level)[ranks] for name in names})
    axes = {name: CellAxis(store, name, level) for name in names}
    level = axes[names[0]].level
    if ancestor is None:
        runs = chosen_runs(store, bbox, region, level)
    else:
        top = int(z7.levels(root := z7.as_cells([ancestor]))[0])
        if top > level:
            raise InputError(f"ancestor {ancestor} is finer than level {level}")
        rank = z7.rank(root, top)
        runs = Runs(*z7.first_descendant(np.array([rank, rank + 1]), top, level))
    size = 8 + sum(axis.dtype.itemsize for axis in axes.values())
    memory.check(len(runs) * size, f"reading {len(runs):,} cells")
    return Selection(cell_ids(runs, level), {name: axis.read(runs) for name, axis in axes.items()})


def cell_ids(runs: Runs, level: int) -> NDArray[np.uint64]:
    ids = np.empty(len(runs), np.uint64)
    for start in range(0, len(runs), _CELLS_AT_ONCE):
        stop = start + _CELLS_AT_ONCE
        ids[start:stop] = z7.unrank(runs.part(start, stop).ranks(), level)
    return ids
