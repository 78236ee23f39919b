"""A planned column's values, for a build and for `subzarr.regrid` alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.regrid.cell_values import regrid_subtree
from subzarr.tasks.regrid.subtree import Subtree


class Computed(NamedTuple):
    values: dict[str, NDArray]  # by layer, with NaN for fill
    reached: NDArray[np.bool_]  # as in `Regridded`


def compute(plan: Plan, column: int, note_reach: bool = False) -> Computed:
    recipe = plan.recipe
    bands = regrid_subtree(
        Subtree(recipe.layout.grid, column, recipe.ancestor_level, recipe.level),
        plan.rasters(column),
        bands=len(recipe.outputs),
        method=recipe.regridding,
        min_coverage=recipe.min_coverage,
        coverage=recipe.coverage,
        note_reach=note_reach,
    )
    values = {}
    for output, band in zip(recipe.outputs, bands, strict=True):
        # Rounded first, so that quantising here equals quantising a finished store.
        rounded = output.fill is None
        values[output.name] = (
            band.values.astype(output.dtype, copy=False) if rounded else band.values
        )
    for name, band in zip(recipe.coverage_names, bands, strict=False):
        values[name] = np.asarray(band.coverage)
    return Computed(values, bands[0].reached)
