"""Snyder's equal-area projection of the sphere onto the icosahedron, in closed form both ways.

The map is smooth within a *third*: the triangle between a face's centre and one of its edges.
Third `5·b + j` lies left of the edge from base `b` to its `j`th neighbour. In the third's plane
that edge runs from 0 to 1, and points are complex numbers.

The ray from the face's centre through a point meets the edge at a foot. Areas are kept if the foot
divides the third's area alike on sphere and plane, and the point divides the ray's chord alike.
"""

import math

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import finite_kernel, kernel
from subzarr.layout.grid.types import Vector

_G = (1 + math.sqrt(5)) / 2
# Base 0 is on the meridian of the x axis; a placement turns it to its longitude.
_VERTICES = np.array([
    (1, 0, _G), (-1, 0, _G), (0, -_G, 1), (_G, -1, 0), (_G, 1, 0), (0, _G, 1),
    (-_G, -1, 0), (0, -_G, -1), (1, 0, -_G), (0, _G, -1), (-_G, 1, 0), (-1, 0, -_G),
]) / math.hypot(1, _G)  # fmt: skip
# Counter-clockwise, from the one that the base's first digit points at.
_NEIGHBOURS = np.array([
    (1, 2, 3, 4, 5), (10, 6, 2, 0, 5), (6, 7, 3, 0, 1), (7, 8, 4, 0, 2), (8, 9, 5, 0, 3),
    (9, 10, 1, 0, 4), (11, 7, 2, 1, 10), (11, 8, 3, 2, 6), (11, 9, 4, 3, 7), (11, 10, 5, 4, 8),
    (11, 6, 1, 5, 9), (8, 7, 6, 10, 9),
])  # fmt: skip


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


_start, _end = np.repeat(np.arange(12), 5), _NEIGHBOURS.ravel()
_apex = np.roll(_NEIGHBOURS, -1, axis=1).ravel()
_centre = _unit(_VERTICES[_start] + _VERTICES[_end] + _VERTICES[_apex])
_middle = _unit(_VERTICES[_start] + _VERTICES[_end])
_COS = float(_centre[0] @ _middle[0])  # of the arc from a face's centre to an edge's middle
_SIN = math.sqrt(1 - _COS**2)
_TAN_HALF = _SIN / (1 + _COS)

# Each third's axes: along its edge, from the face's centre towards the edge, and up at the centre.
_AXES = np.stack(
    [_unit(_VERTICES[_end] - _VERTICES[_start]), _unit(_middle - _COS * _centre), _centre], axis=1
)
NEXT_THIRD = 5 * _end + (_NEIGHBOURS[_end] == _apex[:, None]).argmax(axis=1)  # round the face
_INSIDE = _centre + _middle  # thirds mirror one another, so the nearest of these is a point's own
_APOTHEM = math.sqrt(3) / 6
_FACE_CENTRE = complex(0.5, _APOTHEM)
_THIRD_TURN_BACK = complex(-0.5, -math.sqrt(3) / 2)
_QUARTER_AREA = math.pi / 60  # of a third


@finite_kernel
def project(x: NDArray, y: NDArray, z: NDArray, thirds: NDArray[np.int64]) -> None:
    """Turn unit vectors, in place, into the thirds that hold them and points x + iy there."""
    nearest = np.full(len(x), -1.0)
    for third in range(len(_INSIDE)):
        a, b, c = _INSIDE[third, 0], _INSIDE[third, 1], _INSIDE[third, 2]
        for i in range(len(x)):
            nearness, best, holder = a * x[i] + b * y[i] + c * z[i], nearest[i], thirds[i]
            nearest[i], thirds[i] = max(nearness, best), third if nearness > best else holder
    for i in range(len(x)):
        x[i], y[i], z[i] = _in_axes(thirds[i], x[i], y[i], z[i])
    for i in range(len(x)):
        side, out, up = x[i], max(y[i], 1e-100), z[i]
        slant = math.sqrt(out**2 + (side * _SIN) ** 2)
        # A right spherical triangle with legs a and b has tan(area/2) = tan(a/2)·tan(b/2).
        foot = _small_atan(_TAN_HALF * side * _SIN / (out + slant)) / _QUARTER_AREA
        ray = math.sqrt((side**2 + out**2) * slant / ((1 + up) * (slant - _COS * out)))
        x[i], y[i] = (1 + ray * foot) / 2, (1 - ray) * _APOTHEM


@finite_kernel
def _in_axes(third: int, x: float, y: float, z: float) -> Vector:
    return (
        _AXES[third, 0, 0] * x + _AXES[third, 0, 1] * y + _AXES[third, 0, 2] * z,
        _AXES[third, 1, 0] * x + _AXES[third, 1, 1] * y + _AXES[third, 1, 2] * z,
        _AXES[third, 2, 0] * x + _AXES[third, 2, 1] * y + _AXES[third, 2, 2] * z,
    )


@finite_kernel
def _small_atan(t: float) -> float:
    """Exact to rounding below 0.06, and unlike the library's it vectorises."""
    s = t * t
    return t * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9 - s / 11)))))


@kernel
def unproject(third: int, point: complex) -> Vector:
    """The unit vector of a point anywhere in the face of `third`, given in that third's plane."""
    offset = point - _FACE_CENTRE
    best, best_offset = third, offset
    for _ in range(2):
        third, offset = NEXT_THIRD[third], offset * _THIRD_TURN_BACK
        if offset.imag < best_offset.imag:
            best, best_offset = third, offset
    ray = max(-best_offset.imag / _APOTHEM, 1e-300)
    tan_half = math.tan(2 * best_offset.real / ray * _QUARTER_AREA) / _TAN_HALF
    cos_foot = (1 - tan_half**2) / (1 + tan_half**2)
    up = 1 - ray**2 * (1 - _COS * cos_foot)
    shrink = ray * math.sqrt((1 + up) / (1 + _COS * cos_foot))
    side, out = shrink * tan_half * (1 + cos_foot), shrink * _SIN * cos_foot
    return (
        side * _AXES[best, 0, 0] + out * _AXES[best, 1, 0] + up * _AXES[best, 2, 0],
        side * _AXES[best, 0, 1] + out * _AXES[best, 1, 1] + up * _AXES[best, 2, 1],
        side * _AXES[best, 0, 2] + out * _AXES[best, 1, 2] + up * _AXES[best, 2, 2],
    )
