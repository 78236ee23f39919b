"""The grid as its users see it: arrays in, arrays out."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid import lattice, z7
from subzarr.layout.grid.placement import AUTHALIC_RADIUS, PLACEMENTS, Floats, Placement, lonlats


@dataclass(frozen=True)
class IGeo7:
    """IGeo7 in the `wgs84` or the `sphere` placement. Cells are uint64 Z7 ids, or Z7 text."""

    name: str = "wgs84"

    cell_count = staticmethod(z7.cell_count)
    first_descendant = staticmethod(z7.first_descendant)
    ancestor_rank = staticmethod(z7.ancestor_rank)

    def __post_init__(self) -> None:
        if self.name not in PLACEMENTS:
            raise InputError(f"the grid must be {' or '.join(PLACEMENTS)}, not {self.name!r}")

    @property
    def placement(self) -> Placement:
        return PLACEMENTS[self.name]

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> z7.Cells:
        """The cell that holds each point, given in degrees."""
        x, y = np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float))
        on_earth = np.isfinite(x) & (np.abs(y) <= 90)
        if not on_earth.all():
            i = on_earth.argmin()
            raise InputError(f"longitude {x.flat[i]}, latitude {y.flat[i]} is not on the Earth")
        cells = lattice.cells_at(self.placement, x.flatten(), y.flatten(), z7.check_level(level))
        return cells.view(np.uint64).reshape(x.shape)

    def rank_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> NDArray[np.int64]:
        """The rank of the cell that holds each point."""
        return z7.rank(self.cell_at(lon, lat, level), level)

    def centers(self, cells: ArrayLike) -> tuple[Floats, Floats]:
        """Longitudes and latitudes."""
        ids = z7.as_cells(cells)
        return lonlats(self.placement, lattice.centres(ids).reshape(*ids.shape, 3))

    def corners(self, cells: ArrayLike) -> Floats:
        """Anticlockwise rings (..., 6, 2) of lon and lat; a pentagon repeats its last."""
        ids = z7.as_cells(cells)
        vectors = lattice.corners(ids).reshape(*ids.shape, 6, 3)
        return np.stack(lonlats(self.placement, vectors), axis=-1)

    @staticmethod
    def from_text(cells: ArrayLike) -> z7.Cells:
        return z7.as_cells(cells)

    @staticmethod
    def to_text(cells: ArrayLike) -> NDArray[np.str_]:
        return z7.to_text(z7.as_cells(cells))

    @staticmethod
    def levels(cells: ArrayLike) -> NDArray[np.int8]:
        return z7.levels(z7.as_cells(cells))

    @staticmethod
    def ancestors(cells: ArrayLike, level: int) -> z7.Cells:
        ids = z7.as_cells(cells)
        if (z7.levels(ids) < z7.check_level(level)).any():
            raise InputError(f"a cell coarser than level {level} has no ancestor there")
        return z7.ancestors(ids, level)

    @staticmethod
    def rank(cells: ArrayLike, level: int) -> NDArray[np.int64]:
        """Each cell's place among the cells of `level`, in ascending id order."""
        return z7.rank(z7.as_cells(cells, z7.check_level(level)), level)

    @staticmethod
    def unrank(ranks: ArrayLike, level: int) -> z7.Cells:
        """The inverse of `rank`."""
        ranks, count = np.asarray(ranks), z7.cell_count(z7.check_level(level))
        if ranks.size and (ranks.dtype.kind not in "iu" or ranks.min() < 0 or ranks.max() >= count):
            raise InputError(f"ranks at level {level} are whole numbers from 0 to {count - 1}")
        return z7.unrank(ranks, level)

    @staticmethod
    def cell_area(level: int) -> float:
        """A hexagon's area in square metres; a pentagon has five sixths of it."""
        return 4 * math.pi * AUTHALIC_RADIUS**2 / (10 * 7**level)

    @classmethod
    def spacing(cls, level: int) -> float:
        """The usual distance between neighbouring centres, in metres."""
        return math.sqrt(cls.cell_area(level) * 2 / math.sqrt(3))
