"""Users' ids, ranks and points, as the arrays that every grid works on."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid.types import Cells, Floats, Integers


def as_ids(cells: ArrayLike, parse: Callable[[object], int]) -> Cells:
    """`parse` takes each item that is no 64-bit integer, and raises if it is no id."""

    def as_id(item: object) -> int:
        if isinstance(item, int | np.integer) and 0 <= item < 2**64:
            return int(item)
        return parse(item.decode(errors="replace") if isinstance(item, bytes) else item)

    ids = np.asarray(cells)
    if ids.dtype.kind not in "iu":  # text, or Python integers on both sides of 2**63
        items = np.asarray(cells, object)
        ids = np.array([as_id(item) for item in items.flat], np.uint64).reshape(items.shape)
    return ids.astype(np.uint64, copy=False)


def first(cells: ArrayLike) -> NDArray:
    """The first of some ids, if any, as an array that has not rounded it to a float."""
    return (cells if isinstance(cells, np.ndarray) else np.array(cells, object)).flat[:1]


def as_ranks(given: ArrayLike, level: int, count: int) -> Integers:
    ranks = np.asarray(given)
    if ranks.size and (ranks.dtype.kind not in "iu" or ranks.min() < 0 or ranks.max() >= count):
        raise InputError(f"ranks at level {level} are whole numbers from 0 to {count - 1}")
    return ranks.astype(np.int64, copy=False)


def as_points(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats, tuple[int, ...]]:
    """Flat longitudes and latitudes, and the shape that they broadcast to."""
    x, y = np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float))
    on_earth = np.isfinite(x) & (np.abs(y) <= 90)
    if not on_earth.all():
        i = on_earth.argmin()
        raise InputError(f"longitude {x.flat[i]}, latitude {y.flat[i]} is not on the Earth")
    return x.flatten(), y.flatten(), x.shape
