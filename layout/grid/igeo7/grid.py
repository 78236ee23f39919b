"""IGeo7 as a `Grid`: arrays in, arrays out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import FormatError, InputError
from subzarr.layout.grid.igeo7 import cover, lattice, z7
from subzarr.layout.grid.placement import (
    AUTHALIC_RADIUS,
    INVERSE_FLATTENING,
    Placement,
    describe_ellipsoid,
    lonlats,
    on_sphere,
    on_wgs84,
)
from subzarr.layout.grid.protocol import Grid, Lattice
from subzarr.layout.grid.types import Cells, Floats, Integers

_PLACEMENTS = {"wgs84": on_wgs84(11.2), "sphere": on_sphere(11.25)}
_INDEXING = "z7int"


def _ids(ranks: Integers, level: int) -> Integers:
    return z7.signed(z7.unrank(ranks, level))


class _Hexagons(Lattice):
    fit_depth, patch_depth = 5, 3  # float32 holds the coordinates of a patch of this depth
    corners, cell_area, reach = lattice.CORNERS, math.sqrt(3) / 2, lattice.REACH

    def step(self, level: int) -> complex:
        return lattice.SPACING[level]

    def descendant_offsets(self, level: int, depth: int) -> NDArray[np.complex128]:
        return lattice.subtree_offsets(level, depth)

    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        return lattice.points_around(_ids(ranks, level), offsets)

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        return ranks % z7.PENTAGON_SIZE[level] > 0


@dataclass(frozen=True)
class IGeo7(Grid):
    """Aperture-7 hexagons, with twelve pentagons. Cells are uint64 Z7 ids, or Z7 text.

    `Grid` documents each method.

    Parameters
    ----------
    name
        The placement: "wgs84", or "sphere" as in DiscreteGlobalGrids.jl and DGGRID.

    Examples
    --------
    >>> grid = IGeo7()
    >>> str(grid.to_text(grid.cell_at(10.5, 46.5, level=12)))
    '00611542416323'
    """

    name: str = "wgs84"

    family, title, lattice = "igeo7", "IGeo7", _Hexagons()
    max_level, aperture, column_depth = z7.MAX_LEVEL, 7, 7

    cell_count = staticmethod(z7.cell_count)
    first_descendant = staticmethod(z7.first_descendant)
    ancestor_rank = staticmethod(z7.ancestor_rank)
    from_text = staticmethod(z7.as_cells)

    def __post_init__(self) -> None:
        if self.name not in _PLACEMENTS:
            raise InputError(f"the grid must be {' or '.join(_PLACEMENTS)}, not {self.name!r}")

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def placement(self) -> Placement:
        return _PLACEMENTS[self.name]

    def attributes(self, level: int) -> dict[str, Any]:
        return {
            "name": self.family,
            "indexing_scheme": _INDEXING,
            "refinement_level": level,
            "dggs_vert0_lon": self.placement.longitude,
            "ellipsoid": describe_ellipsoid(self.placement),
        }

    def xdggs_attributes(self, level: int) -> dict[str, Any]:
        return {
            "grid_name": self.family,
            "level": level,
            "igeo7_dggs_vert0_lon": self.placement.longitude,
            "igeo7_wgs84_geodetic_conversion": self.name == "wgs84",
        }

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        if (scheme := attributes.get("indexing_scheme", _INDEXING)) != _INDEXING:
            raise FormatError("indexing_scheme", repr(scheme), f"support for {_INDEXING!r} only")
        # DiscreteGlobalGrids.jl records no placement, and means the sphere.
        longitude = attributes.get("igeo7_dggs_vert0_lon", attributes.get("dggs_vert0_lon", 11.25))
        ellipsoid = attributes.get("ellipsoid")
        flattening = ellipsoid.get("inverse_flattening") if isinstance(ellipsoid, Mapping) else None
        if attributes.get("igeo7_wgs84_geodetic_conversion"):
            flattening = INVERSE_FLATTENING
        for name, known in _PLACEMENTS.items():
            if (longitude, flattening) == (
                known.longitude,
                describe_ellipsoid(known).get("inverse_flattening"),
            ):
                return cls(name)
        declared = f"{longitude} on {ellipsoid or 'a sphere'}"
        raise FormatError("placement", declared, "support for 11.2 on WGS84 and 11.25 on a sphere")

    @staticmethod
    def to_text(cells: ArrayLike) -> NDArray[np.str_]:
        return z7.to_text(z7.as_cells(cells))

    @staticmethod
    def levels(cells: ArrayLike) -> NDArray[np.int8]:
        return z7.levels(z7.as_cells(cells))

    def ancestors(self, cells: ArrayLike, level: int) -> Cells:
        ids = z7.as_cells(cells)
        if (z7.levels(ids) < self.check_level(level)).any():
            raise InputError(f"a cell coarser than level {level} has no ancestor there")
        return z7.ancestors(ids, level)

    def rank(self, cells: ArrayLike, level: int) -> Integers:
        return z7.rank(z7.as_cells(cells, self.check_level(level)), level)

    def unrank(self, ranks: ArrayLike, level: int) -> Cells:
        ranks, count = np.asarray(ranks), z7.cell_count(self.check_level(level))
        if ranks.size and (ranks.dtype.kind not in "iu" or ranks.min() < 0 or ranks.max() >= count):
            raise InputError(f"ranks at level {level} are whole numbers from 0 to {count - 1}")
        return z7.unrank(ranks, level)

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Cells:
        x, y = np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float))
        on_earth = np.isfinite(x) & (np.abs(y) <= 90)
        if not on_earth.all():
            i = on_earth.argmin()
            raise InputError(f"longitude {x.flat[i]}, latitude {y.flat[i]} is not on the Earth")
        cells = lattice.cells_at(self.placement, x.flatten(), y.flatten(), self.check_level(level))
        return cells.view(np.uint64).reshape(x.shape)

    def rank_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Integers:
        return z7.rank(self.cell_at(lon, lat, level), level)  # these ids need no checking

    def centers(self, cells: ArrayLike) -> tuple[Floats, Floats]:
        ids = z7.as_cells(cells)
        return lonlats(self.placement, lattice.centres(ids).reshape(*ids.shape, 3))

    def corners(self, cells: ArrayLike) -> Floats:
        ids = z7.as_cells(cells)
        vectors = lattice.corners(ids).reshape(*ids.shape, 6, 3)
        return np.stack(lonlats(self.placement, vectors), axis=-1)

    def center_vectors(self, ranks: Integers, level: int) -> Floats:
        return lattice.centres(z7.unrank(ranks, level))

    def corner_vectors(self, ranks: Integers, level: int) -> Floats:
        return lattice.corners(z7.unrank(ranks, level))

    @staticmethod
    def cell_area(level: int) -> float:
        return 4 * math.pi * AUTHALIC_RADIUS**2 / (10 * 7**level)  # a pentagon has five sixths

    def subtree_bounds(self, ranks: Integers, level: int) -> Floats:
        return cover.bounds(self.placement, _ids(ranks, level), level)

    def may_meet(self, ranks: Integers, level: int, boxes: Floats) -> NDArray[np.bool_]:
        return cover.near(self.placement, _ids(ranks, level), level, boxes)

    def cover(self, boxes: Floats, within: Floats, level: int, leaves: int, limit: int) -> Integers:
        return cover.cover(self.placement, boxes, within, level, leaves, limit)
