"""From the coordinates along one axis to the edges of its pixels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.layout.grid.types import Floats

SLACK = 1e-3  # of a pixel
_HOLE = 1.9  # how much wider than its neighbours a step is, where a row is missing


class Axis(NamedTuple):
    """`edges` are in pixels of the even `step`, and empty if the pixels are even."""

    start: float
    step: float
    edges: tuple[float, ...] = ()


class Coordinate(NamedTuple):
    name: str
    centres: NDArray
    bounds: NDArray | None = None  # (pixels, 2)
    scale: float = 1.0  # from its units to those of the CRS
    turn: float = 0.0  # 360 degrees, for longitudes
    pole: float = 0.0  # 90 degrees, for latitudes


def axis_of(coordinate: Coordinate, noted: Axis | None) -> Axis:
    """By its bounds, or else midway between centres. The `noted` axis is taken if it fits."""
    name, centres, bounds, scale, turn, _ = coordinate
    rounding = 2 * scale * float(np.spacing(np.abs(centres).max()))  # float32 is coarse
    at = _as_written(centres) * scale
    at = np.unwrap(at, period=turn) if turn and np.isfinite(at).all() else at
    if not (np.isfinite(at).all() and ((np.diff(at) > 0).all() or (np.diff(at) < 0).all())):
        raise InputError(f"its {name} coordinates neither rise nor fall throughout; sort them")
    even = _even(at, rounding, turn, noted)
    if bounds is not None:
        edges = _from_bounds(name, at, _as_written(bounds) * scale, rounding, turn)
    elif even:
        return even
    else:
        edges = _midway(coordinate, at)
    step, count = (edges[-1] - edges[0]) / len(at), np.arange(len(edges))
    for axis in filter(None, (even, Axis(float(edges[0]), float(step)))):
        if np.abs(axis.start + axis.step * count - edges).max() <= SLACK * abs(step) + rounding:
            return axis
    table = 0.0, *((edges[1:-1] - edges[0]) / step).tolist(), float(len(at))
    return Axis(float(edges[0]), float(step), table)


def _as_written(values: NDArray) -> Floats:
    """A float32 of 0.1 stands for 0.1, and not for 0.100000001."""
    return values.astype(str).astype(float) if values.dtype == "f4" else values.astype(float)


def _even(at: Floats, rounding: float, turn: float, noted: Axis | None) -> Axis | None:
    choices = [noted, Axis(at[0] - noted.step / 2, noted.step)] if noted else []
    if len(at) > 1:
        own = (at[-1] - at[0]) / (len(at) - 1)
        # Rounded longitudes must still meet themselves around the Earth.
        closes = abs(abs(own) * len(at) - turn) <= 2 * rounding + SLACK * abs(own)
        steps = [math.copysign(turn / len(at), own)] * bool(turn and closes) + [own]
        choices += [Axis(at[0] - step / 2, step) for step in steps]
    for start, step, _ in choices:
        error = np.abs(start + step * (np.arange(len(at)) + 0.5) - at).max()
        if step and error <= SLACK * abs(step) + rounding:
            return Axis(float(start), float(step))
    return None


def _from_bounds(name: str, at: Floats, bounds: Floats, rounding: float, turn: float) -> Floats:
    if turn:  # a pixel may be given as from 359 to 1
        bounds = bounds - np.round((bounds - at[:, None]) / turn) * turn
    low, high = np.sort(bounds).T
    slack = SLACK * (high - low) + rounding
    first, last = (high, low) if at[-1] < at[0] else (low, high)
    holds = (low < high) & (low - slack <= at) & (at <= high + slack)
    if not (holds.all() and (np.abs(first[1:] - last[:-1]) <= 10 * slack[1:]).all()):
        raise InputError(
            f"the bounds of {name} overlap, leave gaps or miss their centres, so either could be "
            "wrong; mend them, or remove the attribute `bounds`"
        )
    return np.append(first, last[-1])


def _midway(coordinate: Coordinate, at: Floats) -> Floats:
    name, turn, pole = coordinate.name, coordinate.turn, coordinate.pole
    if len(at) < 2:
        raise InputError(f"it has one {name} coordinate and no bounds, so its pixels have no size")
    steps = np.abs(np.diff(at))
    beside = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))
    mostly_even = np.isclose(steps, steps.min(), 0.01).mean() >= 0.5
    if mostly_even and len(holes := np.flatnonzero(steps > _HOLE * beside)):
        raise InputError(
            f"its {name} coordinates are evenly spaced but for a jump after {at[holes[0]]:g}, "
            "which could be a hole or two wide pixels; fill it with nodata, or give bounds"
        )
    edges = np.hstack([1.5 * at[0] - at[1] / 2, (at[1:] + at[:-1]) / 2, 1.5 * at[-1] - at[-2] / 2])
    for end in (0, -1) if pole else ():
        if pole - abs(at[end]) < steps[end] and abs(edges[end]) > abs(at[end]):  # no room for a row
            edges[end] = math.copysign(pole, at[end])
    if turn and (gap := turn - abs(at[-1] - at[0])) < 1.5 * max(steps[0], steps[-1]):
        east = math.copysign(1, at[-1] - at[0])
        edges[0], edges[-1] = at[0] - east * gap / 2, at[-1] + east * gap / 2
    return edges
