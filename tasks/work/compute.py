"""A planned column's values, for a build and for `subzarr.regrid` alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.methods.matrices import PLANES
from subzarr.tasks.planning.plan import PieceClaim, Plan
from subzarr.tasks.planning.recipe import Field, Recipe
from subzarr.tasks.planning.stacks import Claim
from subzarr.tasks.regrid.cell_values import Regridded, regrid_subtree
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.subtree import Subtree
from subzarr.tasks.sources.reading import Part

_MANY_PLANES = 8
_FEW_CELLS = 10**7  # on the Earth; such large ones bend too much for patches


class Computed(NamedTuple):
    values: dict[str, NDArray]  # by layer, with NaN for fill; a series' begin with the slots
    reached: NDArray[np.bool_]  # as in `Regridded`


def compute(
    plan: Plan, column: int, field: Field, slots: Sequence[int] = (0,), note_reach: bool = False
) -> Computed:
    """A field's layers, at some `slots` of the axis if it is a series."""
    recipe = plan.recipe
    planes: dict[int, list[Regridded]] = defaultdict(list)  # by band; a variable has one
    for steps, some in _batches(field, plan.claims(column, field, slots)):
        by_piece = zip(*steps, strict=True)
        rasters = [
            plan.raster(own[0][0], _parts(field, [c for _, c in own], some)) for own in by_piece
        ]
        found = regrid_subtree(
            _subtree(recipe, column),
            rasters,
            field.reductions,
            bands=len(steps) * len(some),
            coverage=recipe.coverage,
            note_reach=note_reach,
            reuse=_keeps_weights(recipe, field, rasters, len(slots)),
        )
        for band, plane in zip([*some] * len(steps), found, strict=True):
            planes[1 if field.variable else band].append(plane)
    leading, values = (len(slots),) * field.is_series + field.shape, {}
    for output in field.outputs:
        method = field.reductions.index(recipe.reduction(output))
        own = _stacked([plane.values[method] for plane in planes[output.band]], leading)
        # Rounded first, so that quantising here equals quantising a finished store.
        values[output.name] = own.astype(output.dtype, copy=False) if output.fill is None else own
    for name, band in field.coverage.items():
        values[name] = _stacked([np.asarray(plane.coverage) for plane in planes[band]], leading)
    reached = reduce(np.logical_or, (plane.reached for plane in next(iter(planes.values()))))
    return Computed(values, reached)


def reached_cells(plan: Plan, column: int) -> NDArray[np.bool_]:
    """Those that any field reaches at any step. No pixel is read."""
    recipe, found = plan.recipe, []
    for field in recipe.fields.values():
        rasters = [plan.raster(number, ()) for number in plan.piece_numbers(column, field)]
        blanks = [replace(r, read=partial(np.zeros, (1, *r.shape), np.float32)) for r in rasters]
        reductions = [r._replace(all_classes=False) for r in field.reductions]
        found += regrid_subtree(
            _subtree(recipe, column), blanks, reductions, coverage=recipe.coverage, note_reach=True,
            reuse=_keeps_weights(recipe, field, rasters, len(plan.steps)),
        )  # fmt: skip
    return reduce(np.logical_or, (band.reached for band in found))


def _keeps_weights(recipe: Recipe, field: Field, rasters: Sequence[Raster], steps: int) -> bool:
    """Small cells on even pixels are weighed so quickly that only many planes repay keeping."""
    if not (field.is_series or field.variable):
        return False
    planes = len(field.reading.bands) * steps
    are_traced = recipe.layout.cell_count < _FEW_CELLS or any(raster.uneven for raster in rasters)
    return planes >= _MANY_PLANES or (
        are_traced and (field.is_series or len(recipe.fields) * planes > 1)
    )


def _subtree(recipe: Recipe, column: int) -> Subtree:
    return Subtree(recipe.layout.grid, column, recipe.ancestor_level, recipe.level)


def _batches(
    field: Field, claims: Sequence[list[PieceClaim]]
) -> Iterator[tuple[list[list[PieceClaim]], tuple[int, ...]]]:
    """In order: steps that have the same pieces, and those of the field's bands to take of each."""
    bands = field.reading.bands
    width = min(len(bands), PLANES) if field.variable else len(bands)
    depth = max(PLANES // len(bands), 1)
    for _, alike in groupby(claims, lambda own: [pair[0] for pair in own]):
        steps = list(alike)
        for step in range(0, len(steps), depth):
            for band in range(0, len(bands), width):
                yield steps[step : step + depth], bands[band : band + width]


def _parts(field: Field, claims: Sequence[Claim], bands: tuple[int, ...]) -> list[Part]:
    """What to read for those bands of each claim: one part for a file's steps in a row."""
    parts, count = [], len(field.reading.bands)
    for _, group in groupby(claims, lambda claim: claim.rank):
        own = list(group)
        parts.append((own[0].file, tuple(c.position * count + b for c in own for b in bands)))
    return parts


def _stacked(planes: Sequence[NDArray], leading: tuple[int, ...]) -> NDArray:
    if not leading:
        return planes[0]
    whole = planes[0].base  # a matrix's planes are already the rows of one array
    if (
        whole is None
        or whole.shape != (len(planes), *planes[0].shape)
        or planes[-1].base is not whole
    ):
        whole = np.stack(planes)
    return whole.reshape(*leading, *planes[0].shape)
