"""The column index: a row for each written object."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.format import aggregates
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
])  # fmt: skip


@dataclass(frozen=True)
class IndexRow:
    """What is known of one array's object for a column. `docs/format.md` describes each field."""

    column: int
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

    @classmethod
    def describing(cls, array: Array, column: int, values: NDArray, size: int) -> "IndexRow":
        """The part of a row that follows from a column's values."""
        digest = hash_tree(array).column(column, values).hex()
        statistics = aggregates.statistics(array.layer, values)
        return cls(column, array.name, digest, size, **statistics._asdict())


def as_rows(table: pa.Table) -> list[IndexRow]:
    return [IndexRow(**row) for row in table.drop_columns(["ancestor", "written"]).to_pylist()]


class Entries(NamedTuple):
    """An array's objects in ascending order, each with its row of the index, or nulls."""

    columns: Integers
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
        self._store, self._log = store, Log(store.target, INDEX, SCHEMA)
        self._manifest: Manifest | None = None
        with suppress(DamagedError):  # verify and build must get far enough to write it anew
            self._manifest = store.manifest
        self.table = _latest(self._log.read() if table is None else table)
        self.clock: int = pc.max(self.table["written"].cast(pa.int64())).as_py() or 0

    def entries(self, array: Array) -> Entries:
        """The objects that are there now."""
        stored = sorted((column, *item) for column, item in self._store.objects(array).items())
        columns, sizes, modified = np.array(stored, np.int64).reshape(-1, 3).T
        rows = self.rows(array.name, columns)
        doubtful = np.isin(columns, self.unsettled())
        if not (
            self._manifest and self._manifest.has_recipe
        ):  # so `write_column` may have been used
            doubtful |= modified > _written(rows)
        return Entries(columns, sizes, doubtful, rows)

    def unsettled(self) -> Integers:
        """The columns that a run set out to write, and has not yet recorded."""
        if not self._manifest:
            return NO_COLUMNS
        pending, since = self._manifest.pending, self._manifest.pending_since
        settled = [_written(self.rows(name, pending)) > since for name in self._store.arrays]
        return pending[~np.all(settled, axis=0)]

    def rows_of(self, name: str) -> pa.Table:
        """An array's rows, in column order."""
        return self.table.filter(pc.equal(self.table["layer"], name))

    def rows(self, name: str, columns: Integers) -> pa.Table:
        """A row for each of `columns`: nulls where there is none."""
        rows = self.rows_of(name)
        return rows.take(
            pc.index_in(pa.array(columns, pa.int64()), rows["column"].combine_chunks())
        )

    def append(self, rows: Sequence[IndexRow]) -> None:
        """Record rows, after their objects are written. `table` does not change."""
        if rows:
            # Later than any row seen, even if another machine's clock ran ahead.
            self.clock = max(time.time_ns() // 1000, self.clock + 1)
            names = self._store.layout.ancestors([row.column for row in rows])
            stamped = [
                vars(row) | {"ancestor": name, "written": self.clock}
                for row, name in zip(rows, names, strict=True)
            ]
            self._log.append(pa.Table.from_pylist(stamped, SCHEMA))


def expected_entries(store: ColumnStore, array: Array) -> Entries:
    """The objects that a reader should find. With a recipe's manifest, this lists nothing."""
    manifest = store.reload_manifest() if store.manifest else None
    if not (manifest and manifest.has_recipe):
        return Index(store).entries(array)
    # If a run has just merged the parts, the columns are read instead.
    table = Log(store.target, INDEX, SCHEMA).read_parts(manifest.records.get(INDEX, ()))
    index, columns = (
        Index(store, SCHEMA.empty_table() if table is None else table),
        manifest.columns,
    )
    rows = index.rows(array.name, columns)
    sizes = rows["bytes"].fill_null(0).to_numpy()
    return Entries(columns, sizes, np.isin(columns, index.unsettled()), rows)


def _written(rows: pa.Table) -> Integers:
    return rows["written"].cast(pa.int64()).fill_null(0).to_numpy()


def compact(store: ColumnStore, without: Sequence[int] = ()) -> None:
    """Leave one part, with one row for each object, dropping the columns named."""
    gone = pa.array(without, pa.int64())
    Log(store.target, INDEX, SCHEMA).merge(
        0 if without else 1,
        lambda table: _bounded(_latest(table.filter(pc.invert(pc.is_in(table["column"], gone))))),
    )


def _bounded(table: pa.Table) -> pa.Table:
    """Without the long lists of classes that rows of the first release can have."""
    long = pc.greater(pc.list_value_length(table["classes"]), aggregates.MOST_CLASSES)
    for name in ("classes", "counts") if pc.any(long).as_py() else ():
        lists = pc.if_else(long, pa.scalar([], SCHEMA.field(name).type), table[name])
        table = table.set_column(SCHEMA.get_field_index(name), SCHEMA.field(name), lists)
    return table


def _latest(table: pa.Table) -> pa.Table:
    table = table.sort_by([(key, "ascending") for key in ("layer", "column", "written")])
    columns, layers = (
        table["column"].to_numpy(),
        table["layer"].combine_chunks().dictionary_encode(),
    )
    changes = np.diff(columns, append=-1) | np.diff(layers.indices.to_numpy(), append=-1)
    return table.filter(changes != 0)
