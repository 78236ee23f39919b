"""What the index answers in place of the columns: a layer's coarsest levels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout.format import aggregates
from subzarr.layout.format.layers import LARGEST_EXACT_FLOAT, Layer
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Entries
from subzarr.layout.store import ColumnStore

_BYTES_PER_CLASS = 64


def summarise(
    store: ColumnStore, array: Array, entries: Entries, level: int, ranks: Integers
) -> NDArray:
    """The values of some cells at the ancestor level or above."""
    layer, layout, coarse = array.layer, array.layout, array.layer.coarse()
    owners = layout.grid.ancestor_rank(entries.columns, layout.ancestor_level, level)
    needed = np.isin(owners, ranks)
    if layer.regridding.coarsening.centre_only:
        first = layout.grid.first_descendant(owners, level, layout.ancestor_level)
        needed &= first == entries.columns
    answered = needed & entries.trusted & _row_suffices(layer, entries)
    unread = entries.columns[needed & ~answered]
    if layer.regridding.is_for_classes:
        size = int(entries.field("valid", 0)[needed & entries.trusted & ~answered].sum())
        memory.check(size * _BYTES_PER_CLASS, f"the mode of {size:,} values", "select less")

    def from_object(column: int) -> tuple[NDArray, Integers]:
        return aggregates.tally(layer, store.read_column(column, array.name))

    tallies = store.map_columns(from_object, unread.tolist())
    columns, values, counts = _tallies_of_rows(layer, entries.rows.filter(answered))
    columns = np.append(columns, np.repeat(unread, [len(found) for found, _ in tallies] or 0))
    values = np.concatenate([values, *(found for found, _ in tallies)])
    counts = np.concatenate([counts, *(found for _, found in tallies)])
    result = np.full(len(ranks), coarse.fill, coarse.dtype)
    if len(order := columns.argsort(kind="stable")):
        owners = layout.grid.ancestor_rank(columns[order], layout.ancestor_level, level)
        known, starts = np.unique(owners, return_index=True)
        summaries = aggregates.combine(layer, values[order], counts[order], starts)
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


def _tallies_of_rows(layer: Layer, rows: pa.Table) -> tuple[Integers, NDArray, Integers]:
    """Each value's column, with what `aggregates.tally` gives for those columns."""
    field = layer.regridding.coarsening.statistic
    rows = (
        rows.filter(pc.invert(pc.is_nan(rows[field])))
        if layer.regridding.coarsening.centre_only
        else rows
    )
    rows = rows.filter(pc.greater(rows["valid"], 0))
    columns, values, counts = (rows[key].to_numpy() for key in ("column", field, "valid"))
    if layer.regridding.is_for_classes:
        columns = np.repeat(columns, pc.list_value_length(rows["classes"]).to_numpy())
        values, counts = (pc.list_flatten(rows[key]).to_numpy() for key in ("classes", "counts"))
    elif not layer.regridding.keeps_type:
        return columns, values, counts
    return columns, values.astype(layer.dtype), counts
