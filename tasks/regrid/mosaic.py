"""Rasters that share ground: the later valid pixel wins, and the ground counts once.

Rasters on one pixel grid form a *sheet*. Within a sheet, hidden pixels are masked, which is exact.
Between sheets, an earlier raster gets only the share of a cell that later ones have left.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.placement import Floats
from subzarr.tasks.regrid.frames import Frame, Transform, invert, plane_bounds
from subzarr.tasks.regrid.overlaps import Overlaps, Pixels, pixel_at

_MIXED = -1
_FULL = 1 - 2e-5  # weights add up to 1 only to within their rounding


@dataclass(frozen=True)
class Raster:
    """Pixels on the Earth, at most `MAX_WIDTH` wide, that are read when they are needed."""

    crs: str
    transform: Transform
    shape: tuple[int, int]
    box: Floats  # west, south, east, north
    read: Callable[[], Pixels]  # (bands, rows, columns), NaN where not valid

    @cached_property
    def sheet(self) -> "Sheet":
        a, b, _, d, e, _ = (float(f"{term:.10g}") for term in self.transform)
        column, row = (round(term * 1e4) % 10**4 / 1e4 for term in invert(self.transform)[2::3])
        return Sheet(self.crs, (a, b, -a * column - b * row, d, e, -d * column - e * row))


class Sheet(NamedTuple):
    """A pixel grid, equal for rasters whose grids differ only by rounding."""

    crs: str
    transform: Transform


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
        column, row = round(a * x + b * y + c), round(d * x + e * y + f)
        left, right = max(column, 0), min(column + other.shape[1], raster.shape[1])
        top, bottom = max(row, 0), min(row + other.shape[0], raster.shape[0])
        if left < right and top < bottom:
            above = other.read()[:, top - row : bottom - row, left - column : right - column]
            pixels = pixels.copy()  # the one that was read is cached
            pixels[:, top:bottom, left:right][~np.isnan(above)] = np.nan
    return pixels


class Claims:
    """How much of each cell the later sheets have taken, for one band."""

    def __init__(self, count: int) -> None:
        self._taken, self._owners = np.zeros(count), np.zeros(count, np.int32)

    def remainder(self, overlaps: Overlaps, pixels: Pixels, sheet: int) -> Overlaps:
        """`overlaps`, cut down to what is left. Sheets are numbered from 1."""
        overlaps = overlaps._replace(weights=overlaps.weights.copy())
        _claim(overlaps, pixels, sheet, self._taken, self._owners)
        return overlaps


@kernel
def _claim(overlaps: Overlaps, pixels: Pixels, sheet: int, taken: Floats, owners: NDArray) -> None:
    for first, lanes, width, height, start in overlaps.strips:
        for i in range(lanes):
            cell, wanted = overlaps.cells[first + i], 0.0
            row, column = overlaps.rows[first + i], overlaps.columns[first + i]
            for y in range(height):
                for x in range(width):
                    if not math.isnan(pixel_at(pixels, row + y, column + x)):
                        wanted += overlaps.weights[start + (y * width + x) * lanes + i]
            if not wanted:
                continue
            owners[cell] = sheet if owners[cell] in (0, sheet) else _MIXED
            if owners[cell] == _MIXED and (
                taken[cell] >= _FULL or taken[cell] + wanted > 2 - _FULL
            ):
                share = (1 - taken[cell]) / wanted if taken[cell] < _FULL else 0.0
                for k in range(width * height):
                    overlaps.weights[start + k * lanes + i] *= share
                wanted *= share
            taken[cell] += wanted
