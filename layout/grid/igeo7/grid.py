"""IGeo7 as a `Grid`: arrays in, arrays out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import FormatError, InputError
from subzarr.layout.grid import checks
from subzarr.layout.grid.aperture7 import digits
from subzarr.layout.grid.aperture7.grid import Aperture7
from subzarr.layout.grid.aperture7.pattern import REACH, SPACING, Hexagons
from subzarr.layout.grid.igeo7 import lattice, z7
from subzarr.layout.grid.placement import (
    EARTH_AREA,
    INVERSE_FLATTENING,
    Placement,
    describe_ellipsoid,
    lonlats,
    on_sphere,
    on_wgs84,
)
from subzarr.layout.grid.types import Cells, Floats, Integers

_PLACEMENTS = {"wgs84": on_wgs84(11.2), "sphere": on_sphere(11.25)}
_INDEXING = "z7int"


def _at(ranks: Integers, level: int) -> tuple[Integers, NDArray[np.int8]]:
    """Ids and their levels, as the kernels take them."""
    return digits.unrank(z7.TREE, np.array(ranks), level), np.full(len(ranks), level, np.int8)


class _Hexagons(Hexagons):
    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        return lattice.points_around(*_at(ranks, level), offsets)

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        return ranks % digits.PENTAGON_SIZE[level] > 0


@dataclass(frozen=True)
class IGeo7(Aperture7):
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
    max_level, tree = z7.MAX_LEVEL, z7.TREE
    _parse = staticmethod(z7.parse)

    def __post_init__(self) -> None:
        if self.name not in _PLACEMENTS:
            raise InputError(f"the grid must be {' or '.join(_PLACEMENTS)}, not {self.name!r}")

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def aliases(self) -> tuple[str, ...]:
        return f"{self.family}-{self.name}", *[self.family] * (self.name == "wgs84")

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

    def _checked(self, cells: ArrayLike, level: int | None) -> tuple[Integers, NDArray[np.int8]]:
        ids = digits.signed(self.from_text(cells, level))
        return ids, digits.levels(self.tree, ids)

    def to_text(self, cells: ArrayLike) -> NDArray[np.str_]:
        text = z7.spell(*self._checked(cells, None))
        return text.view(f"U{text.shape[1]}").reshape(np.shape(cells))

    def to_keys(self, cells: Cells) -> NDArray:
        return self.to_text(cells)  # half the ids are too large for a signed integer

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Cells:
        x, y, shape = checks.as_points(lon, lat)
        cells = lattice.cells_at(self.placement, x, y, self.check_level(level))
        return cells.view(np.uint64).reshape(shape)

    def centers(self, cells: ArrayLike, level: int | None = None) -> tuple[Floats, Floats]:
        vectors = lattice.centres(*self._checked(cells, level))
        return lonlats(self.placement, vectors.reshape(*np.shape(cells), 3))

    def corners(self, cells: ArrayLike, level: int | None = None) -> Floats:
        vectors = lattice.corners(*self._checked(cells, level))
        return np.stack(lonlats(self.placement, vectors.reshape(*np.shape(cells), 6, 3)), axis=-1)

    def center_vectors(self, ranks: Integers, level: int) -> Floats:
        return lattice.centres(*_at(ranks, level))

    def outlines(self, ranks: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
        yield np.arange(len(ranks)), lattice.corners(*_at(ranks, level))

    def cell_area(self, level: int) -> float:
        return EARTH_AREA / (10 * 7**level)  # a pentagon has five sixths

    def subtree_radius(self, level: int) -> float:
        # A unit of the plane is 1.2046 radians, stretched by at most 1.2.
        return math.degrees(REACH * 1.2046 * 1.2 * abs(SPACING[level]))
