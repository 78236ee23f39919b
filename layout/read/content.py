"""A stored layer's content hash."""

import numpy as np

from subzarr.layout.format.hashes import leaf_layout
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore, hash_tree


def hash_layer(store: ColumnStore, name: str, recompute: bool = False) -> str:
    """From the index, unless told to `recompute` it. A missing column is an error."""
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
        found |= tree.leaves(some, CellAxis(store, name).read(leaves.ranges(some)))
    return tree.root(found, leaves.ancestor_level)
