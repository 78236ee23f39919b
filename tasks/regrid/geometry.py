"""A subtree's cells in one plane, ready to be weighed against any raster in that plane."""

import math
from collections.abc import Iterator

import numpy as np

from subzarr.layout.grid.types import Floats
from subzarr.methods.overlaps import NO_SIZES, Overlaps
from subzarr.tasks.regrid import outlines, patches, quadrants, scanlines
from subzarr.tasks.regrid.frames import Frame, apply, invert, plane_bounds
from subzarr.tasks.regrid.mosaic import Raster, Sheet
from subzarr.tasks.regrid.patches import Tolerance
from subzarr.tasks.regrid.subtree import Subtree

_FOR_VALUES = Tolerance(misfit=1e-4, bend=4e-3)
_FOR_TOTALS = Tolerance(misfit=1e-6, bend=1e-4)  # neighbouring patches must meet to keep a total
_NO_PATCHES = Tolerance(misfit=math.nan, bend=math.nan)  # which no fit meets
_TINY_PIXELS = (1e9, 0.0, 0.0, 0.0, 1e9, 0.0)


class Areas:
    """Weighs each pixel by the share of a cell's area that it covers.

    To `conserve` a total, cells are measured too. Only those near `boxes` are placed.
    `sheet` is the pixel grid of the rasters to come.
    """

    def __init__(
        self, subtree: Subtree, frame: Frame, sheet: Sheet, boxes: Floats, conserve: bool
    ) -> None:
        tolerance = _NO_PATCHES if sheet.edges else _FOR_TOTALS if conserve else _FOR_VALUES
        self.frame, self._count = frame, len(subtree.ranks)
        to_pixels = invert(sheet.transform)
        self._patches, rest = patches.fit(subtree, frame, to_pixels, boxes, tolerance)
        if sheet.edges:  # an uneven edge may lie anywhere, so no cell is taken to be in one pixel
            to_pixels = _TINY_PIXELS
        rings = outlines.trace(rest, subtree, frame, None if conserve else to_pixels)
        self._rings, self.traced = list(rings), rest - subtree.ranks.start
        self.sizes = self._measure() if conserve else NO_SIZES

    def overlaps(self, raster: Raster) -> Iterator[Overlaps]:
        """Batches of weights; each is overwritten by the next."""
        transform, shape = raster.transform, raster.shape
        out, to_pixels, patch = Overlaps.buffer(self.sizes), invert(transform), 0
        while patch < len(self._patches.sizes):
            patch, count = quadrants.weigh(self._patches, patch, to_pixels, shape, out)
            if count:
                yield out.first(count)
        if self._rings:
            to_levels, levels = self.frame.rows(transform, raster.edges.rows)
            bounds = plane_bounds(transform, shape)
        for rings in self._rings:
            yield from scanlines.batches(rings, to_levels, levels, raster.edges.cols, bounds, out)

    def _measure(self) -> Floats:
        sizes, y = np.zeros((2, self._count))
        patches.measure(self._patches, sizes, y)
        sizes *= self.frame.density(y)
        for rings in self._rings:
            real = rings.scales != 0
            sizes[rings.cells[real]] = 1 / np.abs(rings.scales[real])
        return sizes


class Centres:
    """Weighs the pixel under each cell's centre, or blends the four around it."""

    _BLOCK = 343  # neighbouring cells, which are tested against a raster's bounds together
    _BLOCKS_AT_ONCE = 128

    def __init__(self, subtree: Subtree, frame: Frame) -> None:
        ranks = subtree.ranks
        vectors = subtree.grid.center_vectors(np.arange(ranks.start, ranks.stop), subtree.level)
        points, padding = np.array(frame.place(vectors)), ((0, 0), (0, -len(ranks) % self._BLOCK))
        self._points = np.pad(points, padding, constant_values=np.nan).reshape(2, -1, self._BLOCK)
        self._least, self._most = (
            np.fmin.reduce(self._points, 2).T,
            np.fmax.reduce(self._points, 2).T,
        )

    def overlaps(self, raster: Raster, blend: bool) -> Iterator[Overlaps]:
        transform, shape = raster.transform, raster.shape
        size, bounds = 1 + blend, plane_bounds(transform, shape)
        margin = sum(map(abs, transform[:2] + transform[3:5]))
        uneven = raster.middles if blend else raster.uneven
        margin *= max(np.diff(table).max() for table in uneven) if uneven else 1
        near = (self._least <= bounds[2:] + margin) & (self._most >= bounds[:2] - margin)
        blocks = np.flatnonzero(near.all(axis=1))
        for start in range(0, len(blocks), self._BLOCKS_AT_ONCE):
            some = blocks[start : start + self._BLOCKS_AT_ONCE]
            at = np.array(apply(invert(transform), *self._points[:, some].reshape(2, -1)))
            at = np.array(uneven.to_pixels(*at)) if uneven else at
            # The nudge puts a centre on a tile border into the same pixel, seen from either tile.
            at += 1e-9 - (size - 1) / 2
            inside = np.flatnonzero(
                (at >= 1 - size).all(0) & (at[0] < shape[1]) & (at[1] < shape[0])
            )
            if not len(inside):
                continue
            whole = np.floor(at := at.take(inside, 1))
            weights = np.ones(len(inside), np.float32)
            if size == 2:
                right, down = (at - whole).astype(np.float32)
                weights = np.array([1 - down, down])[:, None] * np.array([1 - right, right])
                weights[weights < 1e-8] = 0  # the nudge alone must not bring in a pixel
            cells = np.add.outer(some * self._BLOCK, np.arange(self._BLOCK)).ravel()[inside]
            strips = np.array([[0, len(inside), size, size, 0]])
            cols, rows = whole.astype(np.int32, order="C")
            yield Overlaps(strips, cells.astype(np.int32), cols, rows, weights.ravel())
