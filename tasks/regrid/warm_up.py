"""Compiling the kernels all at once, so that no later run stops for one that it meets first."""

import sys
from contextlib import suppress

import numba
import numpy as np

from subzarr import jit
from subzarr.layout.format import aggregates
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.cover import cover
from subzarr.layout.grid.registry import DEFAULT_GRID, GRIDS
from subzarr.layout.grid.types import WORLD
from subzarr.methods import METHODS
from subzarr.tasks.regrid.cell_values import Reduction, regrid_subtree
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.subtree import Subtree


def warm_up() -> None:
    """Regrid an irregular cell under two pixel grids by every method, unless that has been done.

    The few kernels that only another grid needs are left for its first run.
    """
    done = jit.cache_folder() / f"complete-{sys.implementation.cache_tag}-{numba.__version__}"
    if done.exists():
        return
    grid, pixels = GRIDS[DEFAULT_GRID], np.ones((1, 9, 9), np.float32)
    lon, lat = (float(axis[0]) for axis in grid.centers(grid.unrank([0], 0)))
    grid.rank(grid.to_text(grid.cell_at(*grid.centers(grid.unrank([0], 0)), 0)), 0)
    cell = aggregates.Subtrees(grid, np.zeros(1, np.int64), 0, 0)
    aggregates.of_subtrees(Layer("uint16"), np.ones(1, np.uint16), cell)
    cover(grid, WORLD[None].copy(), WORLD, 1, 1, 12)
    rasters = [
        Raster("EPSG:4326", (x, 0.0, lon - 0.2, 0.0, -x, lat + 0.1), (9, 9), WORLD, lambda: pixels)
        for x in (0.03, 0.04)
    ]
    reductions = [Reduction(method, classes=(1,)) for method in METHODS.values()]
    for values in regrid_subtree(Subtree(grid, 0, 6, 9), rasters, reductions)[0].values:
        aggregates.statistics(Layer("float32"), values.ravel(), cell)
    with suppress(OSError):
        done.touch()
