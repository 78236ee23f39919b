"""The pixels of a `sum` layer, which hold shares of the cells' amounts and so keep the total."""

import math

import numpy as np
import shapely

from subzarr.layout.grid import regions
from subzarr.layout.grid.cover import cover
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import WORLD, Floats
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.selections import select_ranges
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.spreading import spread
from subzarr.tasks.regrid.subtree import Subtree
from subzarr.tasks.sources.footprints import footprint

_CELLS_AT_ONCE = 200_000  # at most, in a subtree that is spread


class Totals:
    """A layer's amounts on a raster. With an `area`, those of the cells whose centres are in it."""

    def __init__(
        self,
        axis: CellAxis,
        area: shapely.Geometry | None,
        crs: str,
        transform: Transform,
        shape: tuple[int, int],
    ) -> None:
        self._axis, self._grid, self._crs = axis, axis.store.layout.grid, crs
        self._ranges = select_ranges(axis.store, None, None, axis.level)
        if area is not None:
            self._ranges &= regions.cells_within(self._grid, area, axis.level)
        a, _, left, _, e, top = transform
        self._whole = self._raster((a * shape[1], 0.0, left, 0.0, e * shape[0], top), (1, 1))

    def _raster(self, transform: Transform, shape: tuple[int, int]) -> Raster:
        """One whose pixels hold their own numbers."""
        box = np.array(footprint(self._crs, transform, shape))
        numbers = np.arange(float(shape[0] * shape[1])).reshape(1, *shape)
        return Raster(self._crs, transform, shape, box, lambda: numbers)

    def window(self, transform: Transform, shape: tuple[int, int]) -> Floats:
        """(planes, rows, columns), with NaN where no cell with an amount reaches."""
        axis, window, grid = self._axis, self._raster(transform, shape), self._grid
        out = np.full((math.prod(axis.shape[:-1]), *shape), np.nan)
        top = max(axis.level - grid.depth_for(_CELLS_AT_ONCE), 0)
        roots = cover(grid, window.box[None], WORLD, top, axis.level, grid.cell_count(top))[:, 1]
        for root in roots.tolist():
            ranks = (subtree := Subtree(grid, root, top, axis.level)).ranks
            wanted = self._ranges & Ranges(np.array([ranks.start]), np.array([ranks.stop]))
            if len(wanted):
                amounts = np.full((len(out), len(ranks)), np.nan)
                known = axis.layer.as_floats(axis.read(wanted)).reshape(len(out), -1)
                amounts[:, wanted.ranks() - ranks.start] = known
                spread(subtree, amounts, window, self._whole, out)
        return out
