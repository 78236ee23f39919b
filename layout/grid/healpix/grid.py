"""HEALPix as a `Grid`: arrays in, arrays out."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import FormatError, InputError
from subzarr.layout.grid import checks
from subzarr.layout.grid.healpix import plane
from subzarr.layout.grid.placement import (
    EARTH_AREA,
    INVERSE_FLATTENING,
    SEMI_MAJOR_AXIS,
    Placement,
    describe_ellipsoid,
    ellipsoid_named,
    lonlats,
    on_sphere,
    on_wgs84,
)
from subzarr.layout.grid.protocol import Grid, Lattice
from subzarr.layout.grid.types import Cells, Floats, Integers

_PLACEMENTS = {"sphere": on_sphere(0.0), "wgs84": on_wgs84(0.0)}
_INDEXING = "nested"
_TEXT = re.compile(r"(?:([0-9]{1,2})/)?([0-9]{1,19})")
_NO_LEVEL = 'a HEALPix id does not state its level; give the level, or an id such as "6/1234"'


class _Squares(Lattice):
    fit_depth, patch_depth = 7, 4
    corners, cell_area, reach = plane.CORNERS, 1.0, math.sqrt(0.5)

    def step(self, level: int) -> complex:
        return 0.5**level

    def descendant_offsets(self, level: int, depth: int) -> NDArray[np.complex128]:
        offsets, children = np.zeros(1, complex), np.array([-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j])
        for finer in range(1, depth + 1):
            offsets = np.add.outer(offsets, children * 0.5 ** (finer + 1)).ravel()
        return offsets

    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        return plane.points_around(ranks, level, offsets)

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        return plane.rings(ranks, level) != 2**level  # the edge of a cap runs through those


def _parse(text: object) -> tuple[int | None, int]:
    """The level, if it is stated, and the id."""
    if not isinstance(text, str) or not (match := _TEXT.fullmatch(text)):
        raise InputError(f"{text!r} is not a HEALPix id: a whole number, or LEVEL/NUMBER")
    return int(match[1]) if match[1] else None, int(match[2])


@dataclass(frozen=True)
class Healpix(Grid):
    """Equal-area squares with curved edges. Cells are uint64 ids in nested order.

    An id does not state its level, so the methods need one; text such as "6/1234" has both.
    `Grid` documents each method.

    Parameters
    ----------
    ellipsoid
        "sphere" takes latitudes as they are, as healpy and CDO do. "wgs84" converts them to
        authalic ones, as healpix-geo can.

    Examples
    --------
    >>> int(Healpix().cell_at(10.5, 46.5, level=6))
    2770
    """

    ellipsoid: str = "sphere"

    family, title, lattice = "healpix", "HEALPix", _Squares()
    max_level, aperture, column_depth, is_uniform = 29, 4, 10, True
    largest_cell = 1.2  # so that three arc-seconds take level 16, not four times as many cells

    def __post_init__(self) -> None:
        if self.ellipsoid not in _PLACEMENTS:
            choices = " or ".join(_PLACEMENTS)
            raise InputError(f"HEALPix's ellipsoid must be {choices}, not {self.ellipsoid!r}")

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def _is_spherical(self) -> bool:
        return self.ellipsoid == "sphere"

    @property
    def name(self) -> str:
        return self.family if self._is_spherical else f"{self.family}-{self.ellipsoid}"

    @property
    def aliases(self) -> tuple[str, ...]:
        return (f"{self.family}-{self.ellipsoid}",)

    @property
    def placement(self) -> Placement:
        return _PLACEMENTS[self.ellipsoid]

    def attributes(self, level: int) -> dict[str, Any]:
        about = {"name": self.family, "refinement_level": level, "indexing_scheme": _INDEXING}
        return about | (
            {} if self._is_spherical else {"ellipsoid": describe_ellipsoid(self.placement)}
        )

    def xdggs_attributes(self, level: int) -> dict[str, Any]:
        about = {"grid_name": self.family, "level": level, "indexing_scheme": _INDEXING}
        return about | ({} if self._is_spherical else {"ellipsoid": "WGS84"})

    def cf_attributes(self, level: int) -> dict[str, Any]:
        about = {"grid_mapping_name": self.family, "refinement_level": level}
        # Readers of CDO's older names ignore an ellipsoid, and would move cells by up to 14 km.
        placed = (
            {"healpix_nside": 2**level, "healpix_order": "nest"}
            if self._is_spherical
            else {
                "reference_ellipsoid_name": "WGS84",
                "semi_major_axis": SEMI_MAJOR_AXIS,
                "inverse_flattening": INVERSE_FLATTENING,
            }
        )
        return about | {"indexing_scheme": _INDEXING} | placed

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        scheme = attributes.get(
            "indexing_scheme", _INDEXING if attributes.get("nest", True) else "ring"
        )
        if scheme != _INDEXING:
            raise FormatError("indexing_scheme", repr(scheme), f"support for {_INDEXING!r} only")
        return cls(ellipsoid_named(attributes.get("ellipsoid")))

    def cell_count(self, level: int) -> int:
        return 12 * 4**level

    def first_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        return ranks * np.int64(4 ** (finer - level))

    def central_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        """Four meet at the centre. This is the northern one."""
        return self.first_descendant(ranks, level, finer) + 3 * 4 ** (finer - level) // 4

    def ancestor_rank(self, ranks: Any, level: int, coarser: int) -> Any:
        return ranks >> np.int64(2 * (level - coarser))

    def from_text(self, cells: ArrayLike, level: int | None = None) -> Cells:
        def parse(text: object) -> int:
            stated, cell = _parse(text)
            if stated is not None and level not in (None, stated):
                raise InputError(f"cell {text} is at level {stated}, not level {level}")
            return cell

        ids = checks.as_ids(cells, parse)
        finest = self.max_level if level is None else self.check_level(level)
        if ids.max(initial=0) >= (count := self.cell_count(finest)):
            raise InputError(
                f"{ids.max().astype(np.int64)} is no cell's id at level {finest} of HEALPix, "
                f"which has 0 to {count - 1}"
            )
        return ids

    def to_text(self, cells: ArrayLike) -> NDArray[np.str_]:
        return self.from_text(cells).astype(str)

    def levels(self, cells: ArrayLike) -> NDArray[np.int8]:
        found = [self.level_of([item]) for item in np.asarray(cells, object).flat]
        return np.array(found, np.int8).reshape(np.shape(cells))

    def level_of(self, cells: ArrayLike, otherwise: int | None = None) -> int:
        first = next(iter(checks.first(cells)), None)
        stated = _parse(first)[0] if isinstance(first, str) else None
        if (level := otherwise if stated is None else stated) is None:
            raise InputError(_NO_LEVEL)
        return self.check_level(level)

    def _ranked(self, cells: ArrayLike, level: int | None) -> tuple[Integers, int]:
        level = self.level_of(cells) if level is None else level
        return self.rank(cells, level), level

    def ancestors(self, cells: ArrayLike, level: int, from_level: int | None = None) -> Cells:
        ranks, own = self._ranked(cells, from_level)
        if own < self.check_level(level):
            raise InputError(f"a cell coarser than level {level} has no ancestor there")
        return self.unrank(self.ancestor_rank(ranks, own, level), level)

    def rank(self, cells: ArrayLike, level: int) -> Integers:
        return self.from_text(cells, self.check_level(level)).astype(np.int64)

    def unrank(self, ranks: ArrayLike, level: int) -> Cells:
        count = self.cell_count(self.check_level(level))
        return checks.as_ranks(ranks, level, count).astype(np.uint64)

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Cells:
        return self.rank_at(lon, lat, level).view(np.uint64)

    def rank_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Integers:
        x, y, shape = checks.as_points(lon, lat)
        return plane.cells_at(self.placement, x, y, self.check_level(level)).reshape(shape)

    def centers(self, cells: ArrayLike, level: int | None = None) -> tuple[Floats, Floats]:
        ranks, level = self._ranked(cells, level)
        vectors = self.center_vectors(ranks.ravel(), level)
        return lonlats(self.placement, vectors.reshape(*ranks.shape, 3))

    def corners(self, cells: ArrayLike, level: int | None = None) -> Floats:
        ranks, level = self._ranked(cells, level)
        vectors = plane.corners(ranks.ravel(), level).reshape(*ranks.shape, 4, 3)
        return np.stack(lonlats(self.placement, vectors), axis=-1)

    def center_vectors(self, ranks: Integers, level: int) -> Floats:
        return plane.points_around(ranks, level, np.zeros(1, complex))[:, 0]

    def outlines(self, ranks: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
        return plane.outlines(ranks, level)

    def cell_area(self, level: int) -> float:
        return EARTH_AREA / self.cell_count(level)

    def subtree_radius(self, level: int) -> float:
        # The longest cells reach 1.069 radians over the side, and WGS84 stretches that by 0.5%.
        return math.degrees(1.08 / 2**level)
