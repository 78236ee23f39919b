"""A whole plan's values in memory, at once or as Dask arrays."""

from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from subzarr import memory
from subzarr.errors import InputError
from subzarr.layout.grid.regions import cells_within
from subzarr.layout.grid.types import Cells, Integers
from subzarr.layout.read.selections import Selection
from subzarr.layout.targets import concurrently
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.workers import worker_count
from subzarr.tasks.sources import reading
from subzarr.tasks.work.compute import compute

_BYTES_PER_ID = 24  # the ranks and ids of the cells, and a copy


def compute_cells(plan: Plan) -> Selection:
    """The cells that the sources reach, in id order."""
    recipe, layout, names = plan.recipe, plan.recipe.layout, list(plan.recipe.layers())
    count = plan.covered_cell_count
    memory.check(
        count * (_BYTES_PER_ID + 12 * len(names)),
        f"regridding to {count:,} cells",
        "use a coarser level, or `subzarr.build`",
    )
    wanted = None if recipe.area is None else cells_within(layout.grid, recipe.area, layout.level)

    def regrid_column(column: int) -> Selection:
        values, reached = compute(plan, column, note_reach=True)
        ranks = layout.start(column) + np.flatnonzero(reached)
        if wanted is not None:
            ranks = np.intersect1d(ranks, (wanted & layout.ranges([column])).ranks(), True)
        rows = ranks - layout.start(column)
        return Selection(
            layout.grid.unrank(ranks, layout.level), {n: values[n][rows] for n in names}
        )

    columns = plan.in_sweep_order(plan.columns)
    try:
        parts = concurrently(
            regrid_column, columns.tolist(), worker_count(None, layout, len(names))
        )
    finally:
        reading.forget(plan.reading)
    if not any(len(part.cells) for part in parts):
        raise InputError(
            f"the source reaches no cell of level {layout.level}; check the method and the area"
        )
    parts = [parts[i] for i in columns.argsort()]
    values = {name: np.concatenate([part.values.pop(name) for part in parts]) for name in names}
    return Selection(np.concatenate([part.cells for part in parts]), values)


def defer_cells(plan: Plan, cells: Cells) -> dict[str, Any]:
    """Each layer's values for ascending `cells`, with a Dask chunk for each column."""
    layout, layers = plan.recipe.layout, plan.recipe.layers()
    types = {name: np.result_type(layer.dtype, np.float32) for name, layer in layers.items()}

    def regrid_column(column: int, rows: Integers) -> dict[str, NDArray]:
        values = compute(plan, column).values
        return {name: values[name][rows].astype(dtype) for name, dtype in types.items()}

    owners, rows = layout.locate(cells)
    columns, starts = np.unique(owners, return_index=True)
    chunks: dict[str, list[Any]] = {name: [] for name in layers}
    for column, own in zip(columns.tolist(), np.split(rows, starts[1:]), strict=True):
        values = dask.delayed(regrid_column, pure=False)(column, own)
        for name, dtype in types.items():
            chunks[name].append(dask.array.from_delayed(values[name], own.shape, dtype))
    return {name: dask.array.concatenate(parts) for name, parts in chunks.items()}
