"""The pixels of a `sum` layer, which hold shares of the cells' amounts and so keep the total."""

import numpy as np
import shapely

from subzarr.layout import regions
from subzarr.layout.grid import cover, z7
from subzarr.layout.grid.placement import Floats
from subzarr.layout.runs import Runs
from subzarr.layout.view import CellAxis, chosen_runs
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.patches import Subtree
from subzarr.tasks.regrid.spreading import spread
from subzarr.tasks.sources.footprints import footprint

_DEPTH = 6  # of the subtrees that are spread at once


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
        self._runs = chosen_runs(axis.store, None, None, axis.level)
        if area is not None:
            self._runs &= regions.cells_within(self._grid, area, axis.level)
        a, _, left, _, e, top = transform
        self._whole = self._raster((a * shape[1], 0.0, left, 0.0, e * shape[0], top), (1, 1))

    def _raster(self, transform: Transform, shape: tuple[int, int]) -> Raster:
        """One whose pixels hold their own numbers."""
        box = np.array(footprint(self._crs, transform, shape))
        numbers = np.arange(float(shape[0] * shape[1])).reshape(1, *shape)
        return Raster(self._crs, transform, shape, box, lambda: numbers)

    def window(self, transform: Transform, shape: tuple[int, int]) -> Floats:
        """NaN where no cell with an amount reaches."""
        axis, window, out = self._axis, self._raster(transform, shape), np.full(shape, np.nan)
        top, placement = max(axis.level - _DEPTH, 0), self._grid.placement
        limit = z7.cell_count(top)
        roots = cover.cover(placement, window.box[None], cover.WORLD, top, axis.level, limit)[:, 1]
        for root in roots.tolist():
            ranks = (subtree := Subtree(root, top, axis.level)).ranks
            wanted = self._runs & Runs(np.array([ranks.start]), np.array([ranks.stop]))
            if len(wanted):
                amounts = np.full(len(ranks), np.nan)
                amounts[wanted.ranks() - ranks.start] = axis.layer.as_floats(axis.read(wanted))
                spread(placement, subtree, amounts, window, self._whole, out)
        return out
