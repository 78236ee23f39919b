"""A layer at the ancestor level and above, where the index can answer in place of the columns."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout.format import aggregates
from subzarr.layout.format.aggregates import Subtrees
from subzarr.layout.format.layers import LARGEST_EXACT_FLOAT, Layer
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Entries, expected_entries
from subzarr.layout.store import ColumnStore
from subzarr.methods.coarsening import Counts

Tally = tuple[Integers, NDArray, Counts]  # each value's column, then as `aggregates.tally` gives

_BYTES_PER_CLASS = 64


class Summaries:
    def __init__(self, store: ColumnStore, array: Array) -> None:
        self._store, self._array, self._layer = store, array, array.layer
        # A row says nothing of single planes, nor of a deviation's means.
        self._has_rows = not (array.shape or array.layer.regridding.coarsening.needs_means)

    @cached_property
    def _entries(self) -> Entries:
        return expected_entries(self._store)(self._array)

    @cached_property
    def _columns(self) -> Integers:
        if self._has_rows:
            return self._entries.segments
        return self._store.readable_columns(self._array.name)

    def at(self, block: int, level: int, ranks: Integers) -> NDArray:
        """The values (*leading, ranks) of some cells, in one block of steps."""
        store, array, layout, columns = self._store, self._array, self._array.layout, self._columns
        owners = layout.grid.ancestor_rank(columns, layout.ancestor_level, level)
        needed = np.isin(owners, ranks)
        if self._layer.regridding.coarsening.centre_only:
            needed &= (
                layout.grid.central_descendant(owners, level, layout.ancestor_level) == columns
            )
        answered, known = self._from_rows(needed) if self._has_rows else (needed & False, [])

        def from_object(column: int) -> list[Tally]:
            read = partial(store.read_segment, block * layout.column_count + column)
            planes = store.for_coarsening(array, read).reshape(array.codec.planes, -1)
            whole = Subtrees.of_column(layout, column)
            tallies = (aggregates.tally(self._layer, plane, whole) for plane in planes)
            return [(np.full(len(values), column), values, counts) for values, counts in tallies]

        found = store.map_columns(from_object, columns[needed & ~answered].tolist())
        planes = [
            self._combined(known + [tallies[plane] for tallies in found], level, ranks)
            for plane in range(array.codec.planes)
        ]
        return np.reshape(planes, (*array.codec.leading, len(ranks)))

    def _from_rows(self, needed: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], list[Tally]]:
        """Which of the columns the index answers for, and its answer."""
        layer, entries = self._layer, self._entries
        answered = needed & entries.trusted & _row_suffices(layer, entries)
        if layer.regridding.is_for_classes:
            size = int(entries.field("valid", 0)[needed & entries.trusted & ~answered].sum())
            memory.check(size * _BYTES_PER_CLASS, f"the mode of {size:,} values", "select less")
        return answered, [_tallies_of_rows(layer, entries.rows.filter(answered))]

    def _combined(self, tallies: list[Tally], level: int, ranks: Integers) -> NDArray:
        coarse, layout = self._layer.coarse(), self._array.layout
        result = np.full(len(ranks), coarse.fill, coarse.dtype)
        if any(len(columns) for columns, _, _ in tallies):
            columns, values, counts = map(np.concatenate, zip(*tallies, strict=True))
            order = columns.argsort(kind="stable")
            owners = layout.grid.ancestor_rank(columns[order], layout.ancestor_level, level)
            known, starts = np.unique(owners, return_index=True)
            summaries = aggregates.combine(self._layer, values[order], counts[order], starts)
            found = np.isin(ranks, known)
            result[found] = summaries[known.searchsorted(ranks[found])]
        return result


def _row_suffices(layer: Layer, entries: Entries) -> NDArray[np.bool_]:
    """A row has floats, which cannot tell large integers apart, and only so many classes."""
    sizes = np.maximum(-entries.field("min", 0.0), entries.field("max", 0.0))
    suffices = ~(sizes >= LARGEST_EXACT_FLOAT) | (layer.dtype.kind == "f")
    if layer.regridding.is_for_classes:
        classes = pc.list_value_length(entries.rows["classes"]).fill_null(0).to_numpy()
        suffices &= (classes > 0) | (entries.field("valid", 0) == 0)
    return suffices


def _tallies_of_rows(layer: Layer, rows: pa.Table) -> Tally:
    field = layer.regridding.coarsening.statistic
    rows = (
        rows.filter(pc.invert(pc.is_nan(rows[field])))
        if layer.regridding.coarsening.centre_only
        else rows
    )
    rows = rows.filter(pc.greater(rows["valid"], 0))
    count = "valid" if rows["area"].null_count == len(rows) else "area"
    columns, values, counts = (rows[key].to_numpy() for key in ("column", field, count))
    if layer.regridding.is_for_classes:
        columns = np.repeat(columns, pc.list_value_length(rows["classes"]).to_numpy())
        values, counts = (pc.list_flatten(rows[key]).to_numpy() for key in ("classes", "counts"))
    elif not layer.regridding.keeps_type:
        return columns, values, counts
    return columns, values.astype(layer.dtype), counts
