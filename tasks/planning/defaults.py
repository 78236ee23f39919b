"""The level that suits some sources."""

import math
from collections.abc import Sequence
from functools import lru_cache

import pyproj

from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.grid.protocol import Grid
from subzarr.tasks.regrid.frames import full_turn
from subzarr.tasks.sources.copernicus import Preset
from subzarr.tasks.sources.files import Header, SourceFile


def level_for(grid: Grid, files: Sequence[SourceFile]) -> int:
    """The coarsest level whose cells are not much larger than the finest pixels."""
    return _level_for_area(grid, min(pixel_area(file.header) for file in files))


def level_for_presets(grid: Grid, presets: Sequence[Preset]) -> int:
    """The same for their tiles, whatever other sources come with them."""
    step = math.radians(1 / max(preset.rows for preset in presets))
    return _level_for_area(grid, (step * AUTHALIC_RADIUS) ** 2)


def _level_for_area(grid: Grid, area: float) -> int:
    fine_enough = (
        n for n in range(grid.max_level) if grid.cell_area(n) <= grid.largest_cell * area
    )
    return next(fine_enough, grid.max_level)


def pixel_area(header: Header) -> float:
    """Roughly, in square metres."""
    return _pixel_area(header.crs, *header.transform[:2], *header.transform[3:5])


@lru_cache(1024)
def _pixel_area(crs: str, a: float, b: float, d: float, e: float) -> float:
    if turn := full_turn(crs):
        # Rows set the size: nearer the poles, products widen their columns to keep it.
        return (min(math.hypot(a, d), math.hypot(b, e)) * math.tau / turn * AUTHALIC_RADIUS) ** 2
    return abs(a * e - b * d) * pyproj.CRS(crs).axis_info[0].unit_conversion_factor ** 2
