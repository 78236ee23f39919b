"""Writing users' own values: a column at a time, or many cells at once."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import DeniedError, FormatError, InputError
from subzarr.layout.format import manifest
from subzarr.layout.format.addresses import Column, Layout
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.grid.types import Cells
from subzarr.layout.records import revisions
from subzarr.layout.records.publishing import publish
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import concurrently


class ColumnWriter:
    """Writes to a store that no recipe makes."""

    def __init__(self, store: ColumnStore) -> None:
        self._store = store

    def write(self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]) -> None:
        store = self._store
        encoded = store.encode_column(column, values)
        store.check_writable()
        known = store.reload_manifest()
        if known.has_recipe if known else self._has_revision_with_recipe:
            raise InputError(
                f"the layers of {store.url} are made by its recipe, and the next build would "
                "overwrite this column; write it to a store of your own, or add a source"
            )
        if known:  # it would hide this column from readers that cannot list
            store.target.delete(manifest.KEY)
            store.reload_manifest()
        store.put(encoded)

    @cached_property
    def _has_revision_with_recipe(self) -> bool:
        with suppress(DeniedError):  # a writer of columns need not be allowed to list
            revision = revisions.latest_revision(self._store.target)
            return bool(revision and revision.recipe)
        return False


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
            rows, padded = self._ranks[part] - self._layout.start(column), {}
            for name, array in values.items():
                padded[name] = np.ma.masked_array(
                    np.zeros(self._layout.column_length(column), array.dtype), True
                )
                padded[name][rows] = array[self._order[part]]
            writer.write(column, padded)

        concurrently(write_one, range(len(self.columns)), store.target.threads)
        # So that the store can be read from where nothing can be listed.
        publish(store, Manifest(False, manifest.NO_COLUMNS, store.stored_columns()))
