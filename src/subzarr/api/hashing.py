"""Comparing stores by their content."""

from subzarr.layout.read.content import hash_layer
from subzarr.layout.targets import Url
from subzarr.store import Store, column_store


def layer_hash(store: Store | Url, name: str, recompute: bool = False) -> str:
    """A layer's content hash, which no choice of storage changes. A missing column is an error.

    Parameters
    ----------
    store
        An open store, or its path or URL.
    name
        The layer.
    recompute
        Read every column, rather than trust the index.
    """
    return hash_layer(column_store(store), name, recompute)
