"""H3 as a `Grid`: arrays in, arrays out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import FormatError
from subzarr.layout.grid import checks
from subzarr.layout.grid.aperture7.grid import Aperture7
from subzarr.layout.grid.aperture7.pattern import REACH, SPACING
from subzarr.layout.grid.h3 import ids, library
from subzarr.layout.grid.h3.faces import APOTHEM, FaceLattice
from subzarr.layout.grid.placement import (
    EARTH_AREA,
    Placement,
    ellipsoid_named,
    lonlats,
    on_sphere,
)
from subzarr.layout.grid.types import Cells, Floats, Integers

_LATTICE, _PLACEMENT = FaceLattice(), on_sphere(0.0)
_SMALL = 4  # from this level on, the lattice's areas are true to a few millionths


@dataclass(frozen=True)
class H3(Aperture7):
    """Aperture-7 hexagons, with twelve pentagons. Cells are uint64 H3 ids, or text.

    A level is what H3 calls a resolution. `Grid` documents each method.

    Examples
    --------
    >>> grid = H3()
    >>> str(grid.to_text(grid.cell_at(10.5, 46.5, level=10)))
    '8a1f8a05c48ffff'
    """

    family, title, lattice = "h3", "H3", _LATTICE
    max_level, tree = ids.MAX_LEVEL, ids.TREE
    _parse = staticmethod(ids.parse)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def name(self) -> str:
        return self.family

    @property
    def aliases(self) -> tuple[str, ...]:
        return (f"{self.family}-sphere",)

    @property
    def placement(self) -> Placement:
        return _PLACEMENT

    def attributes(self, level: int) -> dict[str, Any]:
        return {"name": self.family, "refinement_level": level}

    def xdggs_attributes(self, level: int) -> dict[str, Any]:
        return {"grid_name": self.family, "level": level}

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        if ellipsoid_named(attributes.get("ellipsoid")) != "sphere":
            raise FormatError(
                "ellipsoid", attributes["ellipsoid"], "support for H3 on a sphere only"
            )
        return cls()

    def to_text(self, cells: ArrayLike) -> NDArray[np.str_]:
        return ids.spell(self.from_text(cells))

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Cells:
        x, y, shape = checks.as_points(lon, lat)
        return library.cells_at(x, y, self.check_level(level)).reshape(shape)

    def centers(self, cells: ArrayLike, level: int | None = None) -> tuple[Floats, Floats]:
        vectors = library.centres(self.from_text(cells, level).ravel())
        return lonlats(self.placement, vectors.reshape(*np.shape(cells), 3))

    def corners(self, cells: ArrayLike, level: int | None = None) -> Floats:
        """Six, or as many as the cell with most: one has more where it crosses a face's edge."""
        vectors = library.boundaries(self.from_text(cells, level).ravel())[0]
        vectors = vectors.reshape(*np.shape(cells), *vectors.shape[1:])
        return np.stack(lonlats(self.placement, vectors), axis=-1)

    def center_vectors(self, ranks: Integers, level: int) -> Floats:
        return library.centres(ids.at(ranks, level))

    def outlines(self, ranks: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
        vectors, counts = library.boundaries(ids.at(ranks, level))
        for count in np.unique(counts).tolist():
            places = np.flatnonzero(counts == count)
            yield places, vectors[places, :count]

    def cell_area(self, level: int) -> float:
        return EARTH_AREA / (120 * 7**level)

    def areas_under(self, ranks: Integers, level: int, finer: int) -> Floats:
        """From the lattice where it is regular, which is a thousand times as quick."""
        wanted = self.descendants(ranks, level, finer)
        areas, top = np.empty(len(wanted)), max(level, finer - _LATTICE.fit_depth)
        ranks = self.descendants(ranks, level, top).ranks()
        for at in range(top, finer):
            regular = _LATTICE.is_regular(ranks, at) & (finer >= _SMALL)
            starts = wanted.count_below(self.first_descendant(ranks[regular], at, finer))
            found = _LATTICE.areas(ranks[regular], at, finer - at)
            for start, own in zip(starts.tolist(), found, strict=True):
                areas[start : start + len(own)] = own
            if not len(ranks := self.descendants(ranks[~regular], at, at + 1).ranks()):
                break
        areas[wanted.count_below(ranks)] = library.areas(ids.at(ranks, finer))
        areas *= 30 * 7**finer / math.pi
        return areas

    def subtree_radius(self, level: int) -> float:
        return math.degrees(REACH * APOTHEM * abs(SPACING[level]))  # the plane only stretches
