"""Writing users' own values: a column at a time, or many cells at once."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import DeniedError, FormatError, InputError, some
from subzarr.layout.format import manifest
from subzarr.layout.format.addresses import Column, Layout
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Cells
from subzarr.layout.records import revisions
from subzarr.layout.records.publishing import publish
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import concurrently


class ColumnWriter:
    """Writes the layers that no recipe makes."""

    def __init__(self, store: ColumnStore) -> None:
        self._store, self._has_recipe = store, dict[str, bool]()

    def write(self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]) -> None:
        store, number = self._store, self._store.layout.column(column)
        named = values if isinstance(values, Mapping) else {store.array().name: values}
        blocks = defaultdict[int, dict[str, ArrayLike]](dict)
        for name, given in named.items():
            for block, part in enumerate(_in_blocks(store.array(name), given)):
                blocks[block][name] = part
        segments = store.layout.segments([number], list(blocks)).tolist()
        encoded = list(map(store.encode_segment, segments, blocks.values()))
        store.check_writable()
        views = [view for view in store.by_dataset() if view.arrays.keys() & named.keys()]
        for view in views:
            self._check_own(view)
        for view in views:
            if view.manifest:  # it would hide this column from readers that cannot list
                view.records.delete(manifest.KEY)
                view.reload_manifest()
        store.put(chain.from_iterable(encoded))

    def _check_own(self, store: ColumnStore) -> None:
        known, name = store.reload_manifest(), store.dataset.name
        if not known and name not in self._has_recipe:
            self._has_recipe[name] = False
            with suppress(DeniedError):  # a writer of columns need not be allowed to list
                revision = revisions.latest_revision(store.records)
                self._has_recipe[name] = bool(revision and revision.recipe)
        if known.has_recipe if known else self._has_recipe[name]:
            raise InputError(
                f"{some(list(store.layers))} of {store.url} is made by its recipe, and the next "
                "build would overwrite this column; write to a layer from `add_layer`, or add a "
                "source"
            )


def _in_blocks(array: Array, given: ArrayLike) -> list[ArrayLike]:
    """A column's values for each block of steps, the last one padded."""
    if array.shape and np.shape(given)[:-1] != array.shape:
        declared = f"{array.name} on {array.layer.dimensions} of {array.shape}, then cells"
        raise FormatError("values_shape", declared, np.shape(given))
    if not array.is_series:
        return [given]
    values: np.ma.MaskedArray = np.ma.asarray(given)
    padding = np.ma.masked_all((-len(values) % array.block_length, *values.shape[1:]), values.dtype)
    return list(np.split(np.ma.concatenate([values, padding]), array.block_count))


class SortedCells:
    """Cells in any order, grouped by column."""

    def __init__(self, layout: Layout, cells: Cells) -> None:
        self._layout, self._order = layout, cells.argsort(kind="stable")
        self._ranks = layout.grid.rank(cells[self._order], layout.level)
        if len(twice := np.flatnonzero(np.diff(self._ranks) == 0)):
            text = layout.grid.to_text(cells[self._order[twice[0]]])
            raise FormatError("duplicate_cell", "each cell once", f"{text} twice")
        owners = layout.address(self._ranks)[0]
        self._starts = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        self.columns = owners[self._starts[:-1]]

    def check_whole_columns(self) -> None:
        ranges, counts = self._layout.ranges(self.columns), np.diff(self._starts)
        if len(short := np.flatnonzero(counts != ranges.stops - ranges.starts)):
            column = self.columns[short[0]]
            declared = (
                f"{self._layout.column_length(column)} cells under {self._layout.ancestors(column)}"
            )
            raise FormatError("incomplete_subtree", declared, counts[short[0]])

    def write(self, store: ColumnStore, values: Mapping[str, NDArray]) -> None:
        """Write each layer's `values`, in the cells' own order, and fill for other cells."""
        writer = ColumnWriter(store)

        def write_one(i: int) -> None:
            column, part = self.columns[i], slice(*self._starts[i : i + 2])
            rows, length = (
                self._ranks[part] - self._layout.start(column),
                self._layout.column_length(column),
            )
            padded = {name: array[..., self._order[part]] for name, array in values.items()}
            for name, known in padded.items() if len(rows) < length else ():
                padded[name] = np.ma.array(
                    np.zeros((*known.shape[:-1], length), known.dtype), mask=True
                )
                padded[name][..., rows] = known
            writer.write(column, padded)

        concurrently(write_one, range(len(self.columns)), store.target.threads)
        # So that the store can be read from where nothing can be listed.
        publish(store, Manifest(False, manifest.NO_COLUMNS, store.stored_columns()))
