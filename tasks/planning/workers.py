"""How many columns can be computed at once."""

from subzarr import limits, memory
from subzarr.layout.format.addresses import Layout
from subzarr.layout.store import ColumnStore

THREADS_PER_WORKER = 3  # the rest of them wait for the network
_BYTES_PER_CELL = 32  # in each layer, while its column is in hand


def worker_count(wanted: int | None, layout: Layout, layers: int) -> int:
    """By default one a core, or as many as memory allows. Refuses a number that would not fit."""
    each = layout.capacity * layers * _BYTES_PER_CELL * THREADS_PER_WORKER
    workers = wanted or max(min(limits.core_count(), memory.budget() // each), 1)
    memory.check(
        each * workers,
        f"a column of {layout.capacity:,} cells in {layers} layers, on {workers} workers,",
        "use a finer --ancestor-level, or fewer --workers or --bands",
    )
    return workers


def load_of(store: ColumnStore) -> int:
    """As `Recipe.load`, for work that reads a store."""
    stacked = max(array.codec.planes for array in store.arrays.values()) // 2
    return max(stacked, *(len(dataset.layers) for dataset in store.datasets.values()))
