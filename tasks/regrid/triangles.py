"""Polygons on the unit sphere, as (..., corners, 3), and dividing them into triangles."""

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Floats

_MOST_IN_A_FAN = 10


def length(vectors: Floats) -> Floats:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + vectors[..., 2] ** 2)


def unit(vectors: Floats) -> Floats:
    return vectors / length(vectors)[..., None]


def solid_angle(a: Floats, b: Floats, c: Floats) -> Floats:
    volume = (a * np.cross(b - a, c - a)).sum(-1)
    return 2 * np.arctan2(volume, 1 + (a * b + b * c + c * a).sum(-1))


def divide(corners: Floats) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Triangles that make up some polygons: each one's polygon, its share of that, and itself."""
    parts = _quarters(corners) if corners.shape[1] == 3 else _rings_and_fan(corners)
    areas = solid_angle(*np.moveaxis(parts, 2, 0))
    real = (parts != np.roll(parts, 1, axis=2)).any(axis=3).all(axis=2)  # a corner may be repeated
    return np.nonzero(real)[0], (areas / areas.sum(axis=1, keepdims=True))[real], parts[real]


def _quarters(corners: Floats) -> Floats:
    middles = unit(corners + np.roll(corners, -1, axis=1))
    outer = np.stack([corners, middles, np.roll(middles, 1, axis=1)], axis=2)
    return np.concatenate([outer, middles[:, None]], axis=1)


def _rings_and_fan(corners: Floats) -> Floats:
    """A fan from many corners would be all slivers, so rings with half as many lead up to it."""
    centre, ring, parts = unit(corners.sum(axis=1, keepdims=True)), corners, []
    while (count := ring.shape[1]) > _MOST_IN_A_FAN:
        even, odd = ring[:, ::2], ring[:, 1::2]
        ring = unit(even + (centre - even) * (6 / count))
        next_even, next_inner = np.roll(even, -1, axis=1), np.roll(ring, -1, axis=1)
        parts += [(even, odd, ring), (odd, next_even, next_inner), (odd, next_inner, ring)]
    parts.append((np.broadcast_to(centre, ring.shape), ring, np.roll(ring, -1, axis=1)))
    return np.concatenate([np.stack(part, axis=2) for part in parts], axis=1)
