"""The order in which segments are written, so that pixels and weights are each made once."""

import math
from collections.abc import Sequence

import numpy as np

from subzarr.layout.grid.types import Integers
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Field
from subzarr.tasks.regrid import reuse
from subzarr.tasks.sources import reading


def passes(plan: Plan) -> list[list[Field]]:
    """The fields in groups, each with as many as the cache has room for. Each is swept in turn."""
    groups, room = list[list[Field]](), 0.0
    for field in plan.recipe.fields.values():
        own = [
            p
            for p, n in zip(plan.pieces, plan.stack_numbers, strict=True)
            if plan.stacks[n].field is field
        ]
        size = sum(math.prod(piece.shape) for piece in own) * _bytes_per_pixel(plan, field)
        if not groups or size > room:
            groups.append([])
            room = reading.CACHE_BYTES / 2
        groups[-1].append(field)
        room -= size
    return groups


def _bytes_per_pixel(plan: Plan, field: Field) -> int:
    steps = plan.recipe.block_length if field.is_series else 1
    return len(field.reading.bands) * np.dtype(field.reading.dtype).itemsize * steps


def in_sweep_order(plan: Plan, segments: Integers, fields: Sequence[Field]) -> Integers:
    """Groups of columns whose weights fit the cache, each through all its blocks of steps."""
    layout = plan.recipe.layout
    if not any(field.is_series for field in fields):
        segments = segments[layout.block_of(segments) == 0]
    if not len(segments):
        return segments
    columns, back = np.unique(layout.column_of(segments), return_inverse=True)
    turns = _bands(plan, columns, sum(_bytes_per_pixel(plan, f) for f in fields)).argsort()[back]
    pixels = plan.pixels_per_column() / len(plan.recipe.fields)
    cells = plan.covered_cell_count / len(plan.columns)
    weights = reuse.BYTES_PER_CELL * cells + reuse.BYTES_PER_PIXEL * pixels
    group = max(int(0.8 * reuse.CACHE_BYTES / max(weights, 1)), 1)
    return segments[np.lexsort((turns, layout.block_of(segments), turns // group))]


def _bands(plan: Plan, columns: Integers, depth: int) -> Integers:
    """Bands of latitude from west to east, as tall as lets the cache keep the sweep's front."""
    layout = plan.recipe.layout
    size = np.percentile([math.prod(piece.shape) for piece in plan.pieces], 90) * depth
    piece_height = np.percentile(plan.boxes[:, 3] - plan.boxes[:, 1], 90)
    height = max(reading.CACHE_BYTES / size / 2.5 - 1, 1) * piece_height
    lon, lat = layout.grid.center_points(columns, layout.ancestor_level)
    bands = (lat - lat.min()) // max(height, 1e-9)
    return np.lexsort((np.where(bands % 2, -lon, lon), bands))
