"""Rasters that share ground: the later valid pixel wins, and the ground counts once.

Rasters on one pixel grid form a *sheet*. Within a sheet, hidden pixels are masked. A later raster
that overlaps on another sheet is an *occluder*. A cell that occluders cover only in part is
*contested*, and `remainders` weighs what they leave of it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.types import Floats
from subzarr.methods.overlaps import Overlaps, Pixels, pairs, pixel_at
from subzarr.tasks.regrid.edges import Edges, Middles
from subzarr.tasks.regrid.frames import Frame, Transform, full_turn, invert, plane_bounds

_MIXED = -1
_FULL = 1 - 2e-5  # weights add up to 1 only to within their rounding
_NO_GAP = 1 - 2e-6  # a smaller gap in an occluder is as little as a weight that counts as none
_OUTLINE_ERROR = 5e-4  # in area, between a cell as it is traced and as it is cut
_SLIVER = 1e-6  # of a pixel: rasters that overlap by less only meet


@dataclass(frozen=True)
class Raster:
    """Pixels on the Earth, at most `MAX_WIDTH` wide, that are read when they are needed."""

    crs: str
    transform: Transform
    shape: tuple[int, int]
    box: Floats  # west, south, east, north
    read: Callable[[], Pixels]  # (bands, rows, columns), NaN where not valid
    uneven: Edges | None = None
    middles: Middles | None = None  # given with that

    @cached_property
    def edges(self) -> Edges:
        return self.uneven or Edges.even(self.shape)

    @cached_property
    def sheet(self) -> "Sheet":
        if self.uneven:
            a, b, c, d, e, f = self.transform
            c = round(c % turn, 9) if (turn := full_turn(self.crs)) else c  # alike in every repeat
            return Sheet(self.crs, (a, b, c, d, e, f), np.concatenate(self.uneven).tobytes())
        return sheet_of(self.crs, self.transform)

    def pixel_areas(self, frame: Frame) -> Floats:
        """They broadcast to its shape."""
        rows = frame.row_areas(self.transform, self.edges.rows)[:, None]
        return rows * np.diff(self.uneven.cols) if self.uneven else rows


class Sheet(NamedTuple):
    """A pixel grid, equal for rasters whose grids differ only by rounding."""

    crs: str
    transform: Transform
    edges: bytes = b""  # of uneven pixels, which share a sheet only with the very same ones


def sheet_of(crs: str, transform: Transform) -> Sheet:
    a, b, _, d, e, _ = (float(f"{term:.10g}") for term in transform)
    col, row = (round(term * 1e4) % 10**4 / 1e4 for term in invert(transform)[2::3])
    return Sheet(crs, (a, b, -a * col - b * row, d, e, -d * col - e * row))


def occluders(rasters: Sequence[Raster]) -> list[list[int]]:
    """For each of `rasters`, which come latest first, the places of those that may occlude it."""
    numbers: dict[object, int] = {}
    sheets, planes = (
        np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        for keys in ([r.sheet for r in rasters], [r.crs for r in rasters])
    )
    bounds = np.array([plane_bounds(raster.transform, raster.shape) for raster in rasters])
    boxes, found = np.array([raster.box for raster in rasters]), []
    for i, raster in enumerate(rasters):
        others = np.flatnonzero(sheets[:i] != sheets[i])
        sliver = _SLIVER * math.hypot(*raster.transform[:2])
        meets = np.where(
            planes[others] == planes[i],
            _overlap(bounds[others], bounds[i], full_turn(raster.crs), sliver),
            _overlap(boxes[others], boxes[i], 360, 0),
        )
        found.append(others[meets].tolist())
    return found


def _overlap(boxes: Floats, box: Floats, period: float, sliver: float) -> NDArray[np.bool_]:
    if period:  # each box goes to the repeat whose middle is nearest
        turns = np.round((boxes[:, 0] + boxes[:, 2] - box[0] - box[2]) / 2 / period)
        boxes = boxes - np.outer(turns, (period, 0, period, 0))
    shared = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    return shared.min(axis=1) > sliver


def repeats(raster: Raster, frame: Frame, west: float, east: float) -> Iterator[Raster]:
    """The raster in each repeat of the plane that reaches from `west` to `east`."""
    if not frame.period:
        yield raster
        return
    a, b, c, d, e, f = raster.transform
    left, _, right, _ = plane_bounds(raster.transform, raster.shape)
    first, last = (left - abs(a) - east) / frame.period, (right + abs(a) - west) / frame.period
    for turn in range(math.ceil(first), math.floor(last) + 1):
        yield replace(raster, transform=(a, b, c - turn * frame.period, d, e, f))


def visible_pixels(raster: Raster, later: Sequence[Raster]) -> Pixels:
    """The raster's pixels, NaN where one of `later`, on its sheet, is valid."""
    pixels = raster.read()
    a, b, c, d, e, f = invert(raster.transform)
    for other in later:
        x, y = other.transform[2], other.transform[5]
        col, row = round(a * x + b * y + c), round(d * x + e * y + f)
        left, right = max(col, 0), min(col + other.shape[1], raster.shape[1])
        top, bottom = max(row, 0), min(row + other.shape[0], raster.shape[0])
        if left < right and top < bottom:
            above = other.read()[:, top - row : bottom - row, left - col : right - col]
            pixels = pixels.copy()  # the one that was read is cached
            pixels[:, top:bottom, left:right][~np.isnan(above)] = np.nan
    return pixels


class Claims:
    """How much of each cell the later rasters have taken, for one band."""

    def __init__(self, count: int) -> None:
        self._taken, self._owners = np.zeros(count), np.zeros(count, np.int32)
        self._contested = np.zeros(count, bool)
        self._touched: dict[int, list[NDArray[np.int32]]] = {}  # by raster, its cells with a gap
        self._raster: int | None = None
        self._open: list[NDArray[np.int32]] = []  # the cells marked as contested for that raster
        self._held: list[NDArray[np.int32]] = []  # those of them that it reaches
        self._ever_contested: list[NDArray[np.int32]] = []

    def begin(self, raster: int, occluders: Iterable[int]) -> None:
        """Turn to the next raster, latest first. Without this, no cell is contested."""
        self._raster, self._touched[raster], self._held = raster, [], []
        touched = (cells for k in occluders for cells in self._touched.get(k, ()))
        self._open = [cells[self._taken[cells] < _NO_GAP] for cells in touched]
        for cells in self._open:
            self._contested[cells] = True

    def uncontested(self, overlaps: Overlaps, pixels: Pixels, sheet: int) -> Overlaps:
        """`overlaps`, without the cells that are full or contested. Sheets are numbered from 1."""
        overlaps = overlaps._replace(weights=overlaps.weights.copy())
        reached = _claim(overlaps, pixels, sheet, self._taken, self._owners, self._contested)
        self._held.append(reached[self._contested[reached]])
        if self._raster is not None:
            self._touched[self._raster].append(reached[self._taken[reached] < _NO_GAP])
        return overlaps

    def contested(self) -> NDArray[np.int32]:
        """The cells that `uncontested` has held back. It ends the raster's turn."""
        for cells in self._open:
            self._contested[cells] = False
        self._ever_contested.append(np.unique(np.concatenate([np.empty(0, np.int32), *self._held])))
        return self._ever_contested[-1]

    def nearly_full(self) -> NDArray[np.int32]:
        """The cells that were contested, and are full but for the error of a traced outline."""
        cells = np.unique(np.concatenate([np.empty(0, np.int32), *self._ever_contested]))
        return cells[self._taken[cells] > 1 - _OUTLINE_ERROR]

    def touched(self, raster: int, cells: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Whether a raster has valid pixels in each of some contested cells."""
        own = self._touched.get(raster, ())
        return np.isin(cells, np.concatenate([cells[:0], *own]), kind="table")

    def take(self, overlaps: Overlaps, pixels: Pixels) -> None:
        """Count the weights of contested cells, which are already cut down to what is left."""
        cells, weights, _ = pairs(overlaps, pixels)
        np.add.at(self._taken, cells, weights.astype(np.float64))


@kernel
def _claim(
    overlaps: Overlaps,
    pixels: Pixels,
    sheet: int,
    taken: Floats,
    owners: NDArray[np.int32],
    contested: NDArray[np.bool_],
) -> NDArray[np.int32]:
    """Cut the weights down in place; gives the cell of each lane that has a valid pixel."""
    reached, count = np.empty_like(overlaps.cells), 0
    for first, lanes, width, height, start in overlaps.strips:
        for i in range(lanes):
            cell, wanted = overlaps.cells[first + i], 0.0
            row, col = overlaps.rows[first + i], overlaps.cols[first + i]
            for y in range(height):
                for x in range(width):
                    if not math.isnan(pixel_at(pixels, row + y, col + x)):
                        wanted += overlaps.weights[start + (y * width + x) * lanes + i]
            if not wanted:
                continue
            reached[count], count = cell, count + 1
            owners[cell] = sheet if owners[cell] in (0, sheet) else _MIXED
            share = 1.0
            if contested[cell] or (owners[cell] == _MIXED and taken[cell] >= _FULL):
                share = 0.0
            elif owners[cell] == _MIXED and taken[cell] + wanted > 2 - _FULL:
                share = (1 - taken[cell]) / wanted  # blends reach past a raster's edge
            if share != 1:
                for k in range(width * height):
                    overlaps.weights[start + k * lanes + i] *= share
            taken[cell] += wanted * share
    return reached[:count]
