"""One column's worth of work. Each kind is a small value that can be sent to any worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import DamagedError
from subzarr.layout.index import Row, describe
from subzarr.layout.metadata import Array
from subzarr.layout.store import Store, decode_column, hash_tree
from subzarr.layout.targets import Target
from subzarr.tasks.cores import waiting
from subzarr.tasks.plan import Plan
from subzarr.tasks.regrid.column import regrid
from subzarr.tasks.regrid.patches import Subtree
from subzarr.tasks.rules import RULE
from subzarr.tasks.sources.catalog import is_unchanged
from subzarr.tasks.survey import Job

_ROUNDING = 1e-4  # of a column's range: how far two processors' arithmetic may differ
_FLIPS = 1e-5  # of its cells: those that such rounding may push over a threshold


class Work(Protocol):
    """Safe to repeat. It gives index rows, or rows in the same form that say what it found."""

    verb: ClassVar[str]

    def __call__(self, column: int) -> list[Row]: ...


@lru_cache(8)
def opened(url: str, run: str) -> Store:
    """A store, opened once in each process for a run."""
    return Store(Target(url), "r+")


def compute(plan: Plan, column: int) -> dict[str, NDArray]:
    """A planned column's values in every layer, with NaN for fill."""
    recipe = plan.recipe
    bands = regrid(
        recipe.layout.grid.placement,
        Subtree(column, recipe.ancestor_level, recipe.level),
        plan.rasters(column),
        bands=len(recipe.outputs),
        method=recipe.method,
        min_coverage=recipe.min_coverage,
        coverage=recipe.coverage,
    )
    values = {}
    for output, band in zip(recipe.outputs, bands, strict=True):
        # Rounded first, so that quantising here equals quantising a finished store.
        values[output.name] = (
            band.values if output.fill is not None else band.values.astype(output.dtype, copy=False)
        )
    return values | {
        n: np.asarray(b.coverage) for n, b in zip(recipe.coverage_names, bands, strict=False)
    }


def write(store: Store, column: int, values: Mapping[str, NDArray]) -> list[Row]:
    encoded = store.encode_column(column, values)
    rows = [describe(part.array, column, part.values, len(part.data)) for part in encoded]
    rows = [row | {"rule": RULE} for row in rows]
    encoded = [part._replace(values=part.values[:0].copy()) for part in encoded]
    del values  # so that a thread that waits holds only the bytes
    with waiting():
        store.put(encoded)
    return rows


@dataclass(frozen=True)
class Write:
    """Regrid a column and store it."""

    verb: ClassVar[str] = "write"
    job: Job

    def __call__(self, column: int) -> list[Row]:
        store, plan = self.job.load()
        sources = int(plan.fingerprints[plan.columns.searchsorted(column)])
        return [row | {"sources": sources} for row in write(store, column, compute(plan, column))]


@dataclass(frozen=True)
class ReadBack:
    """Decode a column's objects: a row for each, with its hash or what is wrong with it."""

    verb: ClassVar[str] = "verify"
    url: str
    run: str

    def __call__(self, column: int) -> list[Row]:
        store = opened(self.url, self.run)
        return [self._read(store, array, column) for array in store.arrays.values()]

    @staticmethod
    def _read(store: Store, array: Array, column: int) -> Row:
        row = {"column": column, "layer": array.name}
        # Storage with no listings refuses a missing object.
        get = store.target.get if store.target.can_list else store.target.peek
        with waiting():
            data = get(array.key(column))
        if data is None:
            return row | {"check": "missing", "damage": f"{array.key(column)} is missing"}
        try:
            return row | {
                "hash": hash_tree(array).column(column, decode_column(array, column, data)).hex(),
                "bytes": len(data),
            }
        except DamagedError as error:
            return row | {"check": "decode", "damage": str(error), "bytes": len(data)}


@dataclass(frozen=True)
class Recompute:
    """Regrid a column again: a row for each layer that is not what its sources give.

    A column whose sources have changed since the store recorded them is not checked.
    """

    verb: ClassVar[str] = "recompute"
    job: Job

    def __call__(self, column: int) -> list[Row]:
        store, plan = self.job.load()
        files = {plan.pieces[number].file for number in plan.piece_numbers(column)}
        if not all(map(is_unchanged, files)):
            return []
        rows = []
        for name, values in compute(plan, column).items():
            layer = store.layers[name]
            stored = layer.as_floats(store.read_column(column, name))
            spread = np.fmax.reduce(values, initial=-np.inf) - np.fmin.reduce(
                values, initial=np.inf
            )
            slack = _ROUNDING * max(float(spread), 0) + (
                layer.packing.max_error if layer.packing else 0
            )
            wrong = (~np.isclose(stored, values, 1e-6, slack, equal_nan=True)).sum()
            damage = (
                f"{wrong:,} cells of {store.arrays[name].key(column)} are not what the sources give"
            )
            found = {"check": "recompute", "damage": damage} if wrong > _FLIPS * len(values) else {}
            rows.append({"column": column, "layer": name, "recomputed": True, **found})
        return rows
