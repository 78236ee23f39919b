"""The column index: a row for each written object, and what it answers without reading any."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from subzarr.layout import aggregate
from subzarr.layout.hashing import leaf_layout
from subzarr.layout.metadata import Array, overview_layer
from subzarr.layout.records import INDEX, Log
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store, hash_tree
from subzarr.layout.targets import concurrently

SCHEMA = pa.schema([
    ("column", pa.int64()), ("ancestor", pa.string()), ("layer", pa.string()),
    ("hash", pa.string()), ("bytes", pa.int64()), ("valid", pa.int64()),
    ("min", pa.float64()), ("max", pa.float64()), ("mean", pa.float64()), ("centre", pa.float64()),
    ("classes", pa.list_(pa.float64())), ("counts", pa.list_(pa.int64())),
    ("sources", pa.uint64()), ("run", pa.string()), ("written", pa.timestamp("us", "UTC")),
    ("damage", pa.string()),
])  # fmt: skip

Row = dict[str, Any]


def describe(array: Array, column: int, values: NDArray, size: int) -> Row:
    """The part of a row that follows from a column's values."""
    return {
        "column": column,
        "layer": array.name,
        "hash": hash_tree(array).column(column, values).hex(),
        "bytes": size,
        **aggregate.statistics(array.layer, values)._asdict(),
    }


class Entries(NamedTuple):
    """An array's objects in ascending order, each with its row of the index, or nulls."""

    columns: Integers
    sizes: Integers
    modified: Integers
    rows: pa.Table

    def field(self, name: str, absent: Any) -> NDArray:
        return self.rows[name].fill_null(absent).to_numpy(zero_copy_only=False)

    @property
    def touched(self) -> NDArray[np.bool_]:
        """Whether each object is newer than its row: rewritten by hand, or only copied."""
        return self.modified > self.rows["written"].cast(pa.int64()).fill_null(0).to_numpy()

    @property
    def trusted(self) -> NDArray[np.bool_]:
        """Whether each row can stand in for its object."""
        return (
            (self.field("bytes", -1) == self.sizes)
            & (self.field("damage", "") == "")
            & ~self.touched
        )


class Index:
    def __init__(self, store: Store) -> None:
        self._store, self._log = store, Log(store.target, INDEX, SCHEMA)
        self.table = _latest(self._log.read())
        self._clock = pc.max(self.table["written"].cast(pa.int64())).as_py() or 0

    def entries(self, array: Array) -> Entries:
        stored = sorted(
            (column, *item) for column, item in array.stored(self._store.target).items()
        )
        columns, sizes, modified = np.array(stored, np.int64).reshape(-1, 3).T
        return Entries(columns, sizes, modified, self.rows(array.name, columns))

    def of(self, name: str) -> pa.Table:
        """An array's rows, in column order."""
        return self.table.filter(pc.equal(self.table["layer"], name))

    def rows(self, name: str, columns: Integers) -> pa.Table:
        """A row for each of `columns`: nulls where there is none."""
        rows = self.of(name)
        return rows.take(
            pc.index_in(pa.array(columns, pa.int64()), rows["column"].combine_chunks())
        )

    def append(self, rows: Sequence[Row]) -> None:
        """Record rows, after their objects are written. `table` does not change."""
        if rows:
            # Later than any row seen, even if another machine's clock ran ahead.
            self._clock = max(time.time_ns() // 1000, self._clock + 1)
            names = self._store.layout.ancestors([row["column"] for row in rows])
            stamped = [
                row | {"ancestor": name, "written": self._clock}
                for row, name in zip(rows, names, strict=True)
            ]
            self._log.append(pa.Table.from_pylist(stamped, SCHEMA))


def compact(store: Store, without: Sequence[int] = ()) -> None:
    """Leave one part, with one row for each object, dropping the columns named."""
    gone = pa.array(without, pa.int64())
    Log(store.target, INDEX, SCHEMA).merge(
        0 if without else 1,
        lambda table: _latest(table.filter(pc.invert(pc.is_in(table["column"], gone)))),
    )


def _latest(table: pa.Table) -> pa.Table:
    table = table.sort_by([(key, "ascending") for key in ("layer", "column", "written")])
    columns, layers = (
        table["column"].to_numpy(),
        table["layer"].combine_chunks().dictionary_encode(),
    )
    changes = np.diff(columns, append=-1) | np.diff(layers.indices.to_numpy(), append=-1)
    return table.filter(changes != 0)


def current_rows(store: Store, array: Array, recompute: bool = False) -> pa.Table:
    """A true row for every object of an array, reading those that the index cannot vouch for."""
    entries = Index(store).entries(array)
    unknown = np.ones(len(entries.columns), bool) if recompute else ~entries.trusted

    def from_bytes(column: int) -> Row:
        return describe(array, column, store.read_column(column, array.name), 0)

    fresh = concurrently(from_bytes, entries.columns[unknown].tolist(), store.target.threads)
    parts = [entries.rows.filter(~unknown), pa.Table.from_pylist(fresh, SCHEMA)]
    return pa.concat_tables(parts).sort_by("column")


def layer_hash(store: Store, name: str, recompute: bool = False) -> str:
    """A layer's content hash, from the index unless told to `recompute` it from the bytes."""
    array = store.array(name)
    tree, layout, leaves = hash_tree(array), array.layout, leaf_layout(array.layout)
    if layout.ancestor_level <= leaves.ancestor_level:
        rows = current_rows(store, array, recompute)
        nodes = zip(
            rows["column"].to_pylist(), map(bytes.fromhex, rows["hash"].to_pylist()), strict=True
        )
        return tree.root(dict(nodes), layout.ancestor_level)
    ranks = np.unique(leaves.address(layout.start(store.stored_columns(name)))[0])
    found: dict[int, bytes] = {}
    for some in np.array_split(ranks, len(ranks) // 1024 + 1):  # columns shorter than a leaf
        found |= tree.leaves(some, store[name].read(leaves.runs(some)))
    return tree.root(found, leaves.ancestor_level)


def summarise(store: Store, array: Array, level: int) -> tuple[Integers, NDArray]:
    """The ranks and values of the cells with data, at the ancestor level or above."""
    layer, layout = array.layer, array.layout
    rows = current_rows(store, array)
    rows = rows.filter(pc.greater(rows["valid"], 0))
    columns, counts = rows["column"].to_numpy(), rows["valid"].to_numpy()
    ranks = layout.grid.ancestor_rank(columns, layout.ancestor_level, level)
    if layer.method == "nearest" or not len(rows):
        first = layout.grid.first_descendant(ranks, level, layout.ancestor_level) == columns
        return ranks[first], overview_layer(layer).encode(rows["centre"].to_numpy()[first])
    if layer.method == "mode":
        ranks = np.repeat(ranks, pc.list_value_length(rows["classes"]).to_numpy())
        values, counts = (pc.list_flatten(rows[key]).to_numpy() for key in ("classes", "counts"))
    else:
        values = rows[layer.method if layer.method in ("min", "max") else "mean"].to_numpy()
    known, starts = np.unique(ranks, return_index=True)
    return known, aggregate.combine(layer, values, counts, starts)
