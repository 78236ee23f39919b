"""The lattice in the plane of each face, found from a few of the library's points.

A face's plane touches the unit sphere at the face's centre, and points are carried there along
their radii. Within a face, cells are regular hexagons.
"""

import math
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.aperture7.pattern import REACH, SPACING, STEPS, Hexagons
from subzarr.layout.grid.h3 import ids, library
from subzarr.layout.grid.types import Floats, Integers

# From a face's centre to its edges in the plane, which is also one step of level 0.
APOTHEM = (3 - math.sqrt(5)) / 2
_PROBE = 4  # a child that every cell has


@cache
def _faces() -> tuple[Floats, Floats]:
    """Each face's centre, and the directions from there to its three corners."""
    vertices = library.centres(ids.at(np.array(ids.PENTAGONS), 0))
    triples = vertices[list(combinations(range(12), 3))]
    corners = triples[(triples @ triples.swapaxes(1, 2) > 0).all(axis=(1, 2))]
    centres = _unit(corners.sum(axis=1))
    return centres, _unit(_in_plane(corners, centres[:, None]))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _in_plane(vectors: Floats, centres: Floats) -> Floats:
    """From the face's centre."""
    return vectors / (vectors * centres).sum(axis=-1, keepdims=True) - centres


def _locate(ranks: Integers, level: int) -> tuple[Integers, Floats]:
    """Each cell's face, and its centre in that plane."""
    vectors, centres = library.centres(ids.at(ranks, level)), _faces()[0]
    faces = (vectors @ centres.T).argmax(axis=1)
    return faces, _in_plane(vectors, centres[faces])


def _frames(ranks: Integers, level: int) -> Floats:
    """(cells, 3, 3): each centre's place in its plane, and the steps at 0° and 90° from there."""
    faces, points = _locate(ranks, level)
    normals, shift = _faces()[0][faces], 3 * (ids.MAX_LEVEL - level - 1)
    children = ids.at(ranks, level) + np.uint64((1 << 52) - (7 - _PROBE << shift))
    probes = _in_plane(library.centres(children), normals) - points
    turned, step = np.cross(normals, probes), SPACING[level] / SPACING[level + 1] / STEPS[_PROBE]
    along = step.real * probes + step.imag * turned
    return np.stack([normals + points, along, np.cross(normals, along)], axis=1)


class FaceLattice(Hexagons):
    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        centre, along, across = _frames(ranks, level).swapaxes(0, 1)[:, :, None]
        return _unit(centre + offsets.real[:, None] * along + offsets.imag[:, None] * across)

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        faces, points = _locate(ranks, level)
        to_edges = APOTHEM + (_faces()[1][faces] * points[:, None]).sum(axis=2)
        return to_edges.min(axis=1) > REACH * APOTHEM * abs(SPACING[level])

    def areas(self, ranks: Integers, level: int, depth: int) -> Floats:
        """(cells, descendants), in steradians, under regular cells.

        They are true to the square of a descendant's width in radians.
        """
        flat = self.cell_area * abs(APOTHEM * SPACING[level + depth]) ** 2
        return _areas(_frames(ranks, level), *self._offsets(level, depth), flat)

    @cache  # noqa: B019 (there is one lattice)
    def _offsets(self, level: int, depth: int) -> tuple[Floats, Floats]:
        offsets = self.descendant_offsets(level, depth)
        return offsets.real.copy(), offsets.imag.copy()


@kernel
def _areas(frames: Floats, u: Floats, v: Floats, flat: float) -> Floats:
    """Area in the plane shrinks by the cube of the distance from the Earth's centre."""
    areas = np.empty((len(frames), len(u)))
    for i in range(len(frames)):
        centre, along, across = frames[i, 0], frames[i, 1], frames[i, 2]
        one, squares = (centre * centre).sum(), (along * along).sum()
        per_u, per_v, row = 2 * (centre * along).sum(), 2 * (centre * across).sum(), areas[i]
        for k in range(len(u)):
            squared = one + u[k] * (per_u + squares * u[k]) + v[k] * (per_v + squares * v[k])
            row[k] = flat / (squared * math.sqrt(squared))
    return areas
