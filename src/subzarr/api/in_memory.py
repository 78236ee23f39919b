"""A whole plan's values in memory, at once or as Dask arrays."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from subzarr import limits, memory
from subzarr.errors import InputError
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.regions import cells_within
from subzarr.layout.grid.types import Cells
from subzarr.layout.read.selections import Selection
from subzarr.layout.targets import concurrently
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Field
from subzarr.tasks.planning.sweeps import in_sweep_order, passes
from subzarr.tasks.planning.workers import worker_count
from subzarr.tasks.sources import reading
from subzarr.tasks.work.compute import compute, reached_cells

_BYTES_PER_ID = 24  # the ids of the cells, with room for an index of them
_IDS_AT_ONCE = 1 << 17  # so that no large array is made but the result

Mask = NDArray[np.bool_]  # over a column's cells


def compute_cells(plan: Plan) -> Selection:
    """The cells that the sources reach, in id order."""
    recipe, layout, shapes = plan.recipe, plan.recipe.layout, _leading_shapes(plan)
    layers, planes = recipe.layers(), sum(map(math.prod, shapes.values()))
    _check_fits(plan, _BYTES_PER_ID + 8 * planes)
    # With one field and no time, the cells are noted as they are regridded.
    finder, is_simple = _Rows(plan), not recipe.time and len(recipe.fields) == 1
    rows = {} if is_simple else finder.by_geometry()

    parts = defaultdict[int, dict[str, NDArray]](dict)

    def regrid_segment(fields: Sequence[Field], segment: int) -> None:
        column = layout.column_of(segment)
        for field in (field for field in plan.fields(segment) if field in fields):
            found, reached = compute(plan, column, field, _slots(plan, field, segment), is_simple)
            if is_simple:
                rows[column] = finder.of(column, reached)
            for name, own in found.items():
                parts[segment][name] = _kept(own, rows[column], layers[name])

    workers = worker_count(None, layout, recipe.load)
    try:
        for fields in passes(plan):
            segments = in_sweep_order(plan, plan.segments(), fields).tolist()
            concurrently(partial(regrid_segment, fields), segments, workers)
    finally:
        reading.forget(plan.run)
    rows = dict(sorted(rows.items()))
    cells, counts = _cells(plan, rows), [int(np.count_nonzero(kept)) for kept in rows.values()]
    values = {
        n: np.empty((*shape, len(cells)), layers[n].float_dtype) for n, shape in shapes.items()
    }
    for block in range(plan.block_count):
        start, steps = 0, slice(block * recipe.block_length, (block + 1) * recipe.block_length)
        for segment, count in zip(plan.segments([block]).tolist(), counts, strict=True):
            for name, part in parts.pop(segment).items():
                whole = values[name][steps] if recipe.field_making(name).is_series else values[name]
                whole[..., start : start + count] = part
            start += count
    return Selection(cells, values)


def defer_cells(plan: Plan) -> Selection:
    """The same with Dask arrays, in a chunk for each segment. No pixel is read yet."""
    layout, layers, shapes = plan.recipe.layout, plan.recipe.layers(), _leading_shapes(plan)
    _check_fits(plan, _BYTES_PER_ID)
    rows, values = _Rows(plan).by_geometry(), {}

    def regrid_segment(field: Field, segment: int) -> dict[str, NDArray]:
        column = layout.column_of(segment)
        found = compute(plan, column, field, _slots(plan, field, segment)).values
        return {n: _kept(found[n], rows[column], layers[n]) for n in found}

    def chunks(field: Field, segment: int) -> dict[str, Any]:
        found = dask.delayed(partial(regrid_segment, field), pure=False)(segment)
        steps = [len(_slots(plan, field, segment))] * field.is_series
        shape = np.count_nonzero(rows[layout.column_of(segment)])
        return {
            name: dask.array.from_delayed(
                found[name], (*steps, *shapes[name][len(steps) :], shape), layers[name].float_dtype
            )
            for name in field.names
        }

    columns = [column for column, kept in rows.items() if kept.any()]
    for field in plan.recipe.fields.values():
        blocks = range(plan.block_count if field.is_series else 1)
        parts = [[chunks(field, s) for s in layout.segments(columns, [b]).tolist()] for b in blocks]
        for name in field.names if columns else ():
            strips = [dask.array.concatenate([own[name] for own in row], -1) for row in parts]
            values[name] = dask.array.concatenate(strips)
    return Selection(_cells(plan, rows), values)


def _kept(values: NDArray, rows: Mask, layer: Layer) -> NDArray:
    # With `...` before it, a mask would be turned into indices first.
    return (values[rows] if values.ndim == 1 else values[..., rows]).astype(
        layer.float_dtype, copy=False
    )


def _leading_shapes(plan: Plan) -> dict[str, tuple[int, ...]]:
    schema = plan.recipe.as_schema(steps=plan.steps)
    return {
        name: tuple(len(schema.dimensions[dimension].values) for dimension in layer.dimensions)
        for name, layer in schema.layers.items()
    }


def _check_fits(plan: Plan, bytes_per_cell: int) -> None:
    count, way_out = plan.covered_cell_count, "use a coarser level, Dask, or `subzarr.build`"
    memory.check(count * bytes_per_cell, f"regridding to {count:,} cells", way_out)


def _slots(plan: Plan, field: Field, segment: int) -> range:
    slots = plan.slots(field, segment)
    return slots[: len(plan.steps) - slots.start] if field.is_series else slots


class _Rows:
    """The rows of each column that are reached, and within the recipe's area."""

    def __init__(self, plan: Plan) -> None:
        self._plan, area, layout = plan, plan.recipe.area, plan.recipe.layout
        self._wanted = None if area is None else cells_within(layout.grid, area, layout.level)

    def of(self, column: int, reached: Mask) -> Mask:
        if self._wanted is None:
            return reached
        layout, kept = self._plan.recipe.layout, np.zeros_like(reached)
        kept[(self._wanted & layout.ranges([column])).ranks() - layout.start(column)] = True
        return kept & reached

    def by_geometry(self) -> dict[int, Mask]:
        plan, columns = self._plan, self._plan.columns.tolist()
        found = concurrently(
            lambda c: self.of(c, reached_cells(plan, c)), columns, limits.core_count()
        )
        return dict(zip(columns, found, strict=True))


def _cells(plan: Plan, rows: dict[int, Mask]) -> Cells:
    layout = plan.recipe.layout
    if not (count := sum(map(np.count_nonzero, rows.values()))):
        raise InputError(
            f"the source reaches no cell of level {layout.level}; check the method and the area"
        )
    cells, start = np.empty(count, np.uint64), 0
    for column, kept in rows.items():
        for first in range(0, len(kept), _IDS_AT_ONCE):
            if not (some := kept[first : first + _IDS_AT_ONCE]).any():
                continue
            ranks = np.flatnonzero(some)
            ranks += layout.start(column) + first
            cells[start : start + len(ranks)] = layout.grid.unrank(ranks, layout.level)
            start += len(ranks)
    return cells
