"""A dataset's index: a row for each written object, on a page for each block of steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.format import aggregates
from subzarr.layout.format.aggregates import Subtrees
from subzarr.layout.format.layers import is_fill
from subzarr.layout.format.manifest import NO_COLUMNS, Manifest
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.logs import Log
from subzarr.layout.records.revisions import INDEX
from subzarr.layout.store import ColumnStore, hash_tree

SCHEMA = pa.schema([
    ("column", pa.int64()), ("ancestor", pa.string()), ("layer", pa.string()),
    ("hash", pa.string()), ("bytes", pa.int64()), ("valid", pa.int64()),
    ("min", pa.float64()), ("max", pa.float64()), ("mean", pa.float64()), ("centre", pa.float64()),
    ("classes", pa.list_(pa.float64())), ("counts", pa.list_(pa.int64())),
    ("sources", pa.uint64()), ("run", pa.string()), ("written", pa.timestamp("us", "UTC")),
    ("damage", pa.string()), ("rule", pa.int32()),
    ("block", pa.int64()), ("steps", pa.list_(pa.uint64())), ("area", pa.float64()),
])  # fmt: skip


@dataclass(frozen=True)
class IndexRow:
    """What is known of one array's object. `docs/format.md` describes each field."""

    segment: int  # stored as `column` and `block`
    layer: str
    hash: str | None = None
    bytes: int | None = None
    valid: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    centre: float | None = None
    classes: list[float] | None = None
    counts: list[int] | None = None
    sources: int | None = None
    run: str | None = None
    damage: str | None = None
    rule: int | None = None
    steps: list[int] | None = None
    area: float | None = None

    @classmethod
    def describing(cls, array: Array, segment: int, values: NDArray, size: int) -> "IndexRow":
        """The part of a row that follows from a segment's values."""
        column = array.layout.column_of(segment)
        digest = hash_tree(array).column(column, values).hex()
        if array.shape:  # no reader asks the index for such a layer's statistics
            valid = values.size - int(np.count_nonzero(is_fill(values, array.layer.fill)))
            return cls(segment, array.name, digest, size, valid)
        statistics = aggregates.statistics(
            array.layer, values, Subtrees.of_column(array.layout, column)
        )
        return cls(segment, array.name, digest, size, **statistics._asdict())


def as_rows(table: pa.Table) -> list[IndexRow]:
    table = table.drop_columns(["column", "block", "ancestor", "written"])
    return [IndexRow(**row) for row in table.to_pylist()]


class Entries(NamedTuple):
    """An array's objects in ascending order, each with its row of the index, or nulls."""

    segments: Integers
    sizes: Integers
    doubtful: NDArray[np.bool_]  # whether each may have been rewritten since its row
    rows: pa.Table

    def field(self, name: str, absent: Any) -> NDArray:
        return self.rows[name].fill_null(absent).to_numpy(zero_copy_only=False)

    @property
    def trusted(self) -> NDArray[np.bool_]:
        """Whether each row can stand in for its object."""
        recorded = self.field("bytes", -1) == self.sizes
        return recorded & (self.field("damage", "") == "") & ~self.doubtful


class Index:
    def __init__(self, store: ColumnStore, table: pa.Table | None = None) -> None:
        """All the parts that the store has now, unless a `table` of rows is given."""
        self._store, self._log = store, Log(store.records, INDEX, SCHEMA, store.blocks)
        self._manifest: Manifest | None = None
        with suppress(DamagedError):  # verify and build must get far enough to write it anew
            self._manifest = store.manifest
        table = _latest(self._log.read() if table is None else table)
        self.table = table.append_column("segment", pa.array(_segments(store, table), pa.int64()))
        since = self._manifest.pending_since if self._manifest else 0
        self.clock: int = max(int(_written(table).max(initial=0)), since)

    def entries(self, array: Array) -> Entries:
        """The objects that are there now."""
        stored = sorted((segment, *item) for segment, item in self._store.objects(array).items())
        segments, sizes, modified = np.array(stored, np.int64).reshape(-1, 3).T
        rows = self.rows(array.name, segments)
        doubtful = np.isin(segments, self.unsettled())
        if not (self._manifest and self._manifest.has_recipe):  # so anyone may write to it
            doubtful |= modified > _written(rows)
        return Entries(segments, sizes, doubtful, rows)

    def unsettled(self) -> Integers:
        """The segments that a run set out to write, and has not yet recorded."""
        if not self._manifest:
            return NO_COLUMNS
        pending, since = self._manifest.pending, self._manifest.pending_since
        settled = [
            (_written(self.rows(name, pending)) > since) | ~array.has(pending)
            for name, array in self._store.arrays.items()
        ]
        return pending[~np.all(settled, axis=0)]

    def rows_of(self, name: str) -> pa.Table:
        """An array's rows, in order of segment."""
        return self.table.filter(pc.equal(self.table["layer"], name))

    def rows(self, name: str, segments: Integers) -> pa.Table:
        """A row for each of `segments`: nulls where there is none."""
        rows = self.rows_of(name)
        return rows.take(
            pc.index_in(pa.array(segments, pa.int64()), rows["segment"].combine_chunks())
        )

    def append(self, rows: Sequence[IndexRow]) -> None:
        """Record rows, after their objects are written. `table` does not change."""
        if not rows:
            return
        # Later than any row seen, even if another machine's clock ran ahead.
        self.clock = max(time.time_ns() // 1000, self.clock + 1)
        layout, pages = self._store.layout, defaultdict(list)
        columns = [layout.column_of(row.segment) for row in rows]
        for row, column, name in zip(rows, columns, layout.ancestors(columns), strict=True):
            place = {"column": column, "ancestor": name, "block": layout.block_of(row.segment)}
            pages[place["block"]].append(vars(row) | place | {"written": self.clock})
        for block, page in pages.items():
            self._log.append(pa.Table.from_pylist(page, SCHEMA), block)


def expected_entries(store: ColumnStore) -> Callable[[Array], Entries]:
    """For each array, the objects that a reader should find. A recipe's manifest spares listing."""
    manifest = store.reload_manifest() if store.manifest else None
    if not (manifest and manifest.has_recipe):
        return Index(store).entries
    # If a run has just merged the parts, the columns are read instead.
    table = Log(store.records, INDEX, SCHEMA).read_parts(manifest.records.get(INDEX, ()))
    index = Index(store, SCHEMA.empty_table() if table is None else table)

    def entries(array: Array) -> Entries:
        rows = index.rows(array.name, segments := store.segments(array, manifest.columns))
        sizes = rows["bytes"].fill_null(0).to_numpy()
        return Entries(segments, sizes, np.isin(segments, index.unsettled()), rows)

    return entries


def _written(rows: pa.Table) -> Integers:
    return rows["written"].cast(pa.int64()).fill_null(0).to_numpy()


def _segments(store: ColumnStore, rows: pa.Table) -> Integers:
    return _blocks(rows) * store.layout.column_count + rows["column"].to_numpy()


def _blocks(rows: pa.Table) -> Integers:
    return rows["block"].fill_null(0).to_numpy()


def compact(store: ColumnStore, without: Sequence[int] = ()) -> None:
    """Leave one part on each page, with one row for each object, dropping the segments named."""

    def tidy(table: pa.Table) -> pa.Table:
        return _bounded(_latest(table.filter(~np.isin(_segments(store, table), without))))

    Log(store.records, INDEX, SCHEMA, store.blocks).merge(0 if without else 1, tidy)


def _bounded(table: pa.Table) -> pa.Table:
    """Without the long lists of classes that rows of the first release can have."""
    long = pc.greater(pc.list_value_length(table["classes"]), aggregates.MOST_CLASSES)
    for name in ("classes", "counts") if pc.any(long).as_py() else ():
        lists = pc.if_else(long, pa.scalar([], SCHEMA.field(name).type), table[name])
        table = table.set_column(SCHEMA.get_field_index(name), SCHEMA.field(name), lists)
    return table


def _latest(table: pa.Table) -> pa.Table:
    table = table.set_column(SCHEMA.get_field_index("block"), "block", table["block"].fill_null(0))
    table = table.sort_by([(key, "ascending") for key in ("layer", "block", "column", "written")])
    layers = table["layer"].combine_chunks().dictionary_encode().indices.to_numpy()
    changes = np.diff([table["column"].to_numpy(), _blocks(table), layers], append=-1).any(axis=0)
    return table.filter(changes)
