"""Writing the manifest. Only flows do, before they write columns and again when they end."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from subzarr.errors import DamagedError
from subzarr.layout.format import manifest
from subzarr.layout.format.manifest import NO_COLUMNS, Manifest
from subzarr.layout.grid.types import Integers
from subzarr.layout.records import revisions
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore


def publish(
    store: ColumnStore,
    columns: Manifest | None,
    changing: Integers = NO_COLUMNS,
    finished: Mapping[int, str | None] | None = None,
) -> None:
    """Tell readers of `columns` (by default, those they know of), and of the records' parts.

    Until a later call finds new rows for the `changing` segments, readers will not trust the index
    for them. So a run that dies between an object and its row misleads no one. `finished` gives
    some blocks of a series a digest, or takes theirs away.
    """
    records, layout, previous = store.records, store.layout, None
    with suppress(DamagedError):
        previous = store.reload_manifest()
    if not (published := columns or previous):
        return
    pending, since = changing, previous.pending_since if previous else 0
    if len(changing) or (previous and len(previous.pending)):
        index = Index(store)
        pending = np.union1d(changing, index.unsettled())
        since = index.clock if len(changing) else since
    pending = pending[np.isin(layout.column_of(pending), published.columns)]
    digests = {**(previous.finished if previous else {}), **(finished or {})}
    digests |= dict.fromkeys(np.unique(layout.block_of(pending)).tolist())
    published = replace(
        published,
        pending=pending,
        pending_since=since if len(pending) else 0,
        records={},
        finished={block: digest for block, digest in sorted(digests.items()) if digest},
    )
    # A racing run may merge parts meanwhile, and must not be left with our older list of them.
    while (names := revisions.names_by_folder(records)) != published.records:
        published = replace(published, records=names)
        if not previous or previous.encode() != published.encode():
            records.put(manifest.KEY, published.encode())
            previous = None
    store.reload_manifest()
