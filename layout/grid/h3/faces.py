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
from subzarr.layout.grid.aperture7.digits import NO_DIGIT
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
    middles = corners.mean(axis=1, keepdims=True)
    centres, spokes = (
        v / np.linalg.norm(v, axis=2, keepdims=True) for v in (middles, corners - middles)
    )
    return centres[:, 0], spokes


@kernel
def _dot(a: Floats, b: Floats) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _face_of(vector: Floats, centres: Floats) -> int:
    best = 0
    for face in range(len(centres)):
        best = face if _dot(vector, centres[face]) > _dot(vector, centres[best]) else best
    return best


def _frames(ranks: Integers, level: int) -> Floats:
    """(cells, 3, 3): each centre's place in its plane, and the steps at 0° and 90° from there."""
    cells, shift = ids.at(ranks, level), 3 * (ids.MAX_LEVEL - level - 1)
    children = cells + np.uint64((1 << 52) - (NO_DIGIT - _PROBE << shift))
    vectors = library.centres(np.concatenate([cells, children])).reshape(2, -1, 3)
    return _from_probes(vectors, _faces()[0], SPACING[level] / SPACING[level + 1] / STEPS[_PROBE])


@kernel
def _from_probes(vectors: Floats, centres: Floats, turn: complex) -> Floats:
    """`turn` takes the step from a centre to its child, which `vectors` give, to the step at 0°."""
    frames = np.empty((vectors.shape[1], 3, 3))
    for i in range(len(frames)):
        centre, child = vectors[0, i], vectors[1, i]
        normal = centres[_face_of(centre, centres)]
        for k in range(3):
            frames[i, 0, k] = centre[k] / _dot(centre, normal)
            frames[i, 1, k] = child[k] / _dot(child, normal) - frames[i, 0, k]
        for k, (a, b) in enumerate(((1, 2), (2, 0), (0, 1))):
            frames[i, 2, k] = normal[a] * frames[i, 1, b] - normal[b] * frames[i, 1, a]
        for k in range(3):
            steps = complex(frames[i, 1, k], frames[i, 2, k]) * turn.conjugate()
            frames[i, 1, k], frames[i, 2, k] = steps.real, steps.imag
    return frames


@kernel
def _points(frames: Floats, offsets: NDArray[np.complex128]) -> Floats:
    points = np.empty((len(frames), len(offsets), 3))
    for i, frame in enumerate(frames):
        for j, offset in enumerate(offsets):
            point = points[i, j]
            for k in range(3):
                point[k] = frame[0, k] + offset.real * frame[1, k] + offset.imag * frame[2, k]
            length = math.sqrt(_dot(point, point))
            for k in range(3):
                point[k] /= length
    return points


@kernel
def _to_edges(vectors: Floats, centres: Floats, corners: Floats) -> Floats:
    """How far each point is from the nearest edge of its face, in the plane."""
    distances = np.empty(len(vectors))
    for i, vector in enumerate(vectors):
        face = _face_of(vector, centres)
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        least = min(_dot(vector, a), _dot(vector, b), _dot(vector, c))
        distances[i] = APOTHEM + least / _dot(vector, centres[face])
    return distances


class FaceLattice(Hexagons):
    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        return _points(_frames(ranks, level), offsets)

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        distances = _to_edges(library.centres(ids.at(ranks, level)), *_faces())
        return distances > REACH * APOTHEM * abs(SPACING[level])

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
        one, squares = _dot(centre, centre), _dot(along, along)
        per_u, per_v, row = 2 * _dot(centre, along), 2 * _dot(centre, across), areas[i]
        for k in range(len(u)):
            squared = one + u[k] * (per_u + squares * u[k]) + v[k] * (per_v + squares * v[k])
            row[k] = flat / (squared * math.sqrt(squared))
    return areas
