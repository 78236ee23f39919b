"""What the index answers in place of the columns: a layer's hash, and its coarsest levels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr import memory
from subzarr.layout import aggregate
from subzarr.layout.hashing import leaf_layout
from subzarr.layout.index import Entries, Index
from subzarr.layout.layers import LARGEST_EXACT_FLOAT, Layer
from subzarr.layout.metadata import Array, overview_layer
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store, hash_tree

_BYTES_PER_CLASS = 64


def layer_hash(store: Store, name: str, recompute: bool = False) -> str:
    """A layer's content hash.

    Parameters
    ----------
    store
        An open store. A missing column is an error, unless it was opened with `allow_missing`.
    name
        The layer.
    recompute
        Read every column, rather than trust the index.
    """
    array = store.array(name)
    tree, layout, leaves = hash_tree(array), array.layout, leaf_layout(array.layout)
    entries = Index(store).entries(array)
    store.check_complete(entries.columns)
    if layout.ancestor_level <= leaves.ancestor_level:
        known = entries.trusted & (not recompute)
        hashes = map(bytes.fromhex, entries.field("hash", "")[known])
        nodes = dict(zip(entries.columns[known].tolist(), hashes, strict=True))
        unknown = entries.columns[~known].tolist()
        fresh = store.map_columns(lambda c: tree.column(c, store.read_column(c, name)), unknown)
        return tree.root(nodes | dict(zip(unknown, fresh, strict=True)), layout.ancestor_level)
    ranks = np.unique(leaves.address(layout.start(entries.columns))[0])
    found: dict[int, bytes] = {}
    for some in np.array_split(ranks, len(ranks) // 1024 + 1):  # columns shorter than a leaf
        found |= tree.leaves(some, store[name].read(leaves.runs(some)))
    return tree.root(found, leaves.ancestor_level)


def summarise(store: Store, array: Array, entries: Entries, level: int, ranks: Integers) -> NDArray:
    """The values of some cells at the ancestor level or above."""
    layer, layout, coarse = array.layer, array.layout, overview_layer(array.layer)
    owners = layout.grid.ancestor_rank(entries.columns, layout.ancestor_level, level)
    needed = np.isin(owners, ranks)
    if layer.method == "nearest":  # a subtree's first cell is the one at its centre
        first = layout.grid.first_descendant(owners, level, layout.ancestor_level)
        needed &= first == entries.columns
    answered = needed & entries.trusted & _row_suffices(layer, entries)
    unread = entries.columns[needed & ~answered]
    if layer.method == "mode":
        size = int(entries.field("valid", 0)[needed & entries.trusted & ~answered].sum())
        memory.check(size * _BYTES_PER_CLASS, f"the mode of {size:,} values", "select less")

    def from_object(column: int) -> tuple[NDArray, Integers]:
        return aggregate.tally(layer, store.read_column(column, array.name))

    tallies = store.map_columns(from_object, unread.tolist())
    columns, values, counts = _tallies_of_rows(layer, entries.rows.filter(answered))
    columns = np.append(columns, np.repeat(unread, [len(found) for found, _ in tallies] or 0))
    values = np.concatenate([values, *(found for found, _ in tallies)])
    counts = np.concatenate([counts, *(found for _, found in tallies)])
    result = np.full(len(ranks), coarse.fill, coarse.dtype)
    if len(order := columns.argsort(kind="stable")):
        owners = layout.grid.ancestor_rank(columns[order], layout.ancestor_level, level)
        known, starts = np.unique(owners, return_index=True)
        summaries = aggregate.combine(layer, values[order], counts[order], starts)
        found = np.isin(ranks, known)
        result[found] = summaries[known.searchsorted(ranks[found])]
    return result


def _row_suffices(layer: Layer, entries: Entries) -> NDArray[np.bool_]:
    """A row has floats, which cannot tell large integers apart, and only so many classes."""
    sizes = np.maximum(-entries.field("min", 0.0), entries.field("max", 0.0))
    suffices = ~(sizes >= LARGEST_EXACT_FLOAT) | (layer.dtype.kind == "f")
    if layer.method == "mode":
        classes = pc.list_value_length(entries.rows["classes"]).fill_null(0).to_numpy()
        suffices &= (classes > 0) | (entries.field("valid", 0) == 0)
    return suffices


def _tallies_of_rows(layer: Layer, rows: pa.Table) -> tuple[Integers, NDArray, Integers]:
    """Each value's column, with what `aggregate.tally` gives for those columns."""
    field = {"min": "min", "max": "max", "nearest": "centre"}.get(layer.method, "mean")
    rows = rows.filter(pc.invert(pc.is_nan(rows[field]))) if field == "centre" else rows
    rows = rows.filter(pc.greater(rows["valid"], 0))
    columns, values, counts = (rows[key].to_numpy() for key in ("column", field, "valid"))
    if layer.method == "mode":
        columns = np.repeat(columns, pc.list_value_length(rows["classes"]).to_numpy())
        values, counts = (pc.list_flatten(rows[key]).to_numpy() for key in ("classes", "counts"))
    elif field == "mean":
        return columns, values, counts
    return columns, values.astype(layer.dtype), counts
