"""Taking datasets out of a store."""

from subzarr.errors import InputError
from subzarr.layout.amending import datasets_named, remove_dataset
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target, Url


def remove(store: Url, *names: str) -> list[str]:
    """Delete some datasets, with their layers and records, and touch no other.

    Parameters
    ----------
    store
        A folder, or an s3:// or other fsspec URL.
    names
        Their names. Where a dataset's layers are named apart, as a cube's are, name each layer.

    Returns
    -------
    The names of the layers that were deleted.
    """
    if not names:
        raise InputError("name the dataset to remove")
    opened = ColumnStore(Target(store), "r+")
    chosen = datasets_named(opened, names)
    for name in chosen:
        remove_dataset(opened, name)
    return [layer for name in chosen for layer in opened.datasets[name].layers]
