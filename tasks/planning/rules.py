"""The numbered rules by which columns are computed, so that a fix redoes only what it affects.

Each index row records the rule in force when its column was written; one without counts as rule 1.
To correct a rule, raise `RULE`, and list the columns that the old one could get wrong.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Entries
from subzarr.layout.targets import is_local
from subzarr.tasks.planning import defaults
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.regrid.frames import frame_of
from subzarr.tasks.regrid.mosaic import Raster, occluders
from subzarr.tasks.regrid.triangles import unit
from subzarr.tasks.sources import gaps, names
from subzarr.tasks.sources.files import LONLAT
from subzarr.tasks.sources.pieces import Piece

RULE = 2

_THREADED_PIXELS = 10**6  # from this size GDAL shared a VRT's window among threads
_TINY_PIXEL = 1e-9  # of a cell
_LARGE_CELL = 2000  # metres


def _overlaps_across_grids(plan: Plan, column: int) -> bool:
    """A hidden raster leaked through at the edges of the gaps in the later one."""
    rasters = _rasters(plan, column)
    return len({raster.sheet for raster in rasters}) > 1 and any(occluders(rasters[::-1]))


def _tiny_pixels(plan: Plan, column: int) -> bool:
    """Their weights were taken for rounding."""
    if all(method.weights != "area" for method in plan.recipe.methods):
        return False
    least = _TINY_PIXEL * plan.recipe.layout.grid.cell_area(plan.recipe.level)
    return any(defaults.pixel_area(piece.file.header) < least for piece in _pieces(plan, column))


def _read_on_threads(plan: Plan, column: int) -> bool:
    """GDAL's worker threads gave zeros or fill for what they could not read."""
    return any(
        (names.is_vrt(piece.file.location.url) and np.prod(piece.shape) >= _THREADED_PIXELS)
        or (
            piece.file.location.url.lower().endswith(".jp2")
            and not is_local(piece.file.location.url)
        )
        for piece in _pieces(plan, column)
    )


def _at_a_maps_end(plan: Plan, column: int) -> bool:
    """A strip was left out along the limb of a disc."""
    layout = plan.recipe.layout
    if all(method.keeps_total for method in plan.recipe.methods):  # which keeps its cells whole
        return False
    place = np.array([column]), layout.ancestor_level
    ((_, corners),) = layout.grid.outlines(*place)
    around = unit(1.5 * corners - 0.5 * layout.grid.center_vectors(*place))
    return any(
        np.isnan(frame_of(layout.grid.placement, r.crs, r.transform).place(around)[0]).any()
        for r in _rasters(plan, column)
        if r.crs != LONLAT
    )


def _large_projected_cells(plan: Plan, column: int) -> bool:
    """A map's change of scale across a cell was underrated."""
    layout, methods = plan.recipe.layout, plan.recipe.methods
    if layout.grid.spacing(layout.level) < _LARGE_CELL:
        return False
    placed = (frame_of(layout.grid.placement, r.crs, r.transform) for r in _rasters(plan, column))
    by_area = any(method.weights == "area" and not method.keeps_total for method in methods)
    return by_area and any(not frame.period for frame in placed)


def _rasters(plan: Plan, column: int) -> list[Raster]:
    """For their geometry alone."""
    return [plan.raster(number, ()) for number in plan.piece_numbers(column)]


def _pieces(plan: Plan, column: int) -> list[Piece]:
    return [plan.pieces[number] for number in plan.piece_numbers(column)]


# The rule that mended each fault, and whether it could have struck a column.
_FIXES: list[tuple[int, Callable[[Plan, int], bool]]] = [
    (2, _overlaps_across_grids),
    (2, _tiny_pixels),
    (2, _read_on_threads),
    (2, _at_a_maps_end),
    (2, _large_projected_cells),
]


def outdated(plan: Plan, entries: Entries, at: Integers) -> NDArray[np.bool_]:
    """Whether each of those planned `entries` was written by a rule that could get it wrong."""
    rules, columns = (
        entries.field("rule", 1)[at],
        plan.recipe.layout.column_of(entries.segments[at]),
    )
    found = np.zeros(len(at), bool)
    if not plan.recipe.gaps.rest_is_data:  # rule 1 took undeclared gaps for values
        ends = np.array([entries.field(name, np.nan)[at] for name in ("min", "max")])
        found |= (rules < 2) & gaps.is_usual_marker(ends).any(axis=0)
    for mended_by, struck in _FIXES:
        for i in np.flatnonzero((rules < mended_by) & ~found):
            found[i] = struck(plan, int(columns[i]))
    return found
