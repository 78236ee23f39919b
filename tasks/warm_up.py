"""Compiling the kernels all at once, so that no later run stops for one that it meets first."""

import sys
from contextlib import suppress

import numba
import numpy as np

from subzarr import jit
from subzarr.layout import aggregate
from subzarr.layout.grid import cover, z7
from subzarr.layout.grid.igeo7 import IGeo7
from subzarr.layout.layers import METHODS, Layer
from subzarr.tasks.regrid.column import regrid
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.patches import Subtree
from subzarr.tasks.sources.files import LONLAT


def warm_up() -> None:
    """Regrid a pentagon under two pixel grids by every method, unless that has been done."""
    done = jit.cache_folder(regrid) / f"complete-{sys.implementation.cache_tag}-{numba.__version__}"
    if done.exists():
        return
    grid, pixels = IGeo7(), np.ones((1, 9, 9), np.float32)
    z7.to_text(grid.cell_at(*grid.centers(grid.from_text(["00"])), 0))
    grid.rank(["00"], 0)
    aggregate.runs(Layer("uint16"), np.ones(1, np.uint16), np.zeros(1, np.int64))
    cover.cover(grid.placement, cover.WORLD[None].copy(), cover.WORLD, 0, 0, 12)
    rasters = [
        Raster(LONLAT, (x, 0.0, 11.0, 0.0, -x, 58.5), (9, 9), cover.WORLD, lambda: pixels)
        for x in (0.03, 0.04)
    ]
    for method in METHODS:
        (band,) = regrid(grid.placement, Subtree(0, 6, 9), rasters, method=method)
        aggregate.statistics(Layer("float32"), band.values)
    with suppress(OSError):
        done.touch()
