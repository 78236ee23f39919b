"""A stored layer's content hash."""

import math

import numpy as np

from subzarr.layout.format.hashes import NODE_BYTES, join_planes, leaf_layout
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.records.index import Entries, Index
from subzarr.layout.store import ColumnStore, hash_tree

_LEAVES_AT_ONCE = 1024


def hash_layer(store: ColumnStore, name: str, recompute: bool = False) -> str:
    """From the index, unless told to `recompute` it. A missing column is an error."""
    store, array = store.holding(name), store.array(name)
    entries = Index(store).entries(array)
    store.check_complete(array, entries.segments)
    long = array.layout.ancestor_level <= leaf_layout(array.layout).ancestor_level
    roots = (
        _roots_of_columns(store, array, entries, recompute)
        if long
        else _roots_of_leaves(store, array, array.layout.columns_of(entries.segments))
    )
    if not array.shape:
        return roots[0]
    labels = [store.dimension(dimension).labels() for dimension in array.layer.dimensions]
    return join_planes(labels, roots[: math.prod(array.shape)])


def _roots_of_columns(
    store: ColumnStore, array: Array, entries: Entries, recompute: bool
) -> list[str]:
    """Each plane's hash, up to the end of the last block."""
    tree, layout = hash_tree(array), array.layout
    shown = layout.block_of(entries.segments) < array.block_count
    known = entries.trusted & shown & (not recompute)
    hashes = map(bytes.fromhex, entries.field("hash", "")[known])
    nodes = dict(zip(entries.segments[known].tolist(), hashes, strict=True))

    def from_object(segment: int) -> bytes:
        return tree.column(layout.column_of(segment), store.read_segment(segment, array.name))

    unknown = entries.segments[shown & ~known].tolist()
    nodes |= zip(unknown, store.map_columns(from_object, unknown), strict=True)
    blocks: list[dict[int, bytes]] = [{} for _ in range(array.block_count)]
    for segment, joined in nodes.items():
        blocks[layout.block_of(segment)][layout.column_of(segment)] = joined
    return [
        tree.root({c: n[at : at + NODE_BYTES] for c, n in block.items()}, layout.ancestor_level)
        for block in blocks
        for at in range(0, array.codec.planes * NODE_BYTES, NODE_BYTES)
    ]


def _roots_of_leaves(store: ColumnStore, array: Array, columns: Integers) -> list[str]:
    """The same from the values, for columns that are shorter than a leaf."""
    tree, leaves, roots = hash_tree(array), leaf_layout(array.layout), []
    ranks = np.unique(leaves.address(array.layout.start(columns))[0])
    for axis in CellAxis(store, array.name).in_blocks():
        planes: list[dict[int, bytes]] = [{} for _ in range(math.prod(axis.shape[:-1]))]
        for some in np.array_split(ranks, len(ranks) * len(planes) // _LEAVES_AT_ONCE + 1):
            values = axis.read(ranges := leaves.ranges(some)).reshape(len(planes), len(ranges))
            for found, plane in zip(planes, values, strict=True):
                found |= tree.leaves(some, plane)
        roots += [tree.root(found, leaves.ancestor_level) for found in planes]
    return roots
