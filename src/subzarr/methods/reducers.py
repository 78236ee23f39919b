"""From weights and pixels to a value a cell. A reducer takes one band, a batch at a time."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import SourceError
from subzarr.jit import kernel
from subzarr.methods import scratch
from subzarr.methods.overlaps import Overlaps, Pixels, are_inside, pairs, pixel_at

Indices = NDArray[np.int32]
Totals = NDArray[np.float64]

_PAGE = 1024  # cells whose sums are cleared together


class Reducer:
    per_area = False  # whether it takes pixels as amounts per area, and cells with their sizes

    def __init__(self, count: int) -> None:
        self._state = np.zeros(count)

    @cached_property
    def coverage(self) -> Totals:
        """The fraction of each cell that valid pixels cover."""
        return np.zeros(len(self._state))

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        raise NotImplementedError

    def complete(self, cells: Indices) -> None:
        """Count as wholly covered some cells whose weights fall short only by their error."""
        self.coverage[cells] = 1

    def values(self, least_coverage: float) -> NDArray[np.floating]:
        """NaN where valid pixels cover too little."""
        return np.where(self.coverage >= least_coverage, self._state, np.nan)


class Together(Reducer):
    """Several reducers, which take the same weights and pixels in one pass."""

    def __init__(self, parts: Sequence[Reducer]) -> None:
        self.parts = parts

    @cached_property
    def coverage(self) -> Totals:
        return self.parts[0].coverage

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        for part in self.parts:
            part.add(overlaps, pixels)

    def complete(self, cells: Indices) -> None:
        for part in self.parts:
            part.complete(cells)


class Mean(Reducer):
    """Lanes are joined in float64, so that a constant field rounds back to its constant.

    A page of sums is cleared when it is first used, so that cells with no pixel cost little.
    """

    def __init__(self, count: int) -> None:
        self._areas, self._state = scratch.empty(2 * count, float).reshape(2, count)
        self._cleared = np.zeros(count // _PAGE + 1, bool)

    @cached_property
    def coverage(self) -> Totals:
        _clear(0, len(self._areas), self._cleared, self._areas, self._state)
        return self._areas

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        _add_products(overlaps, pixels, self._cleared, self._areas, self._state)

    def complete(self, cells: Indices) -> None:
        shares = self.coverage[cells]
        self._state[cells] /= shares
        super().complete(cells)

    def values(self, least_coverage: float) -> NDArray[np.floating]:
        means = scratch.empty(len(self._state), np.float32)
        _divide(self._state, self._areas, self._cleared, least_coverage, means)
        return means


class Deviation(Reducer):
    """Updated about the running mean, as West (1979) does, so that a large mean cancels nothing."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._means = np.zeros(count)

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        _add_squares(*pairs(overlaps, pixels), self.coverage, self._means, self._state)

    def complete(self, cells: Indices) -> None:
        self._state[cells] /= self.coverage[cells]
        super().complete(cells)

    def values(self, least_coverage: float) -> NDArray[np.floating]:
        with np.errstate(invalid="ignore"):
            return np.sqrt(super().values(least_coverage) / self.coverage)


class Sum(Reducer):
    per_area = True

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        cells, weights, values = pairs(overlaps, pixels)
        shares = weights.astype(np.float64)
        np.add.at(self.coverage, cells, shares)
        np.add.at(self._state, cells, shares * values * overlaps.sizes[cells])


class Max(Reducer):
    _sign = 1

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        _add_extremes(*pairs(overlaps, pixels), self._sign, self.coverage, self._state)


class Min(Max):
    _sign = -1


class Mode(Reducer):
    """The class with the most area; of those within a rounding of it, the lowest."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._tallies = [(np.empty(0, np.int32), np.empty(0), np.empty(0))]

    def add(self, overlaps: Overlaps, pixels: Pixels) -> None:
        cells, weights, values = pairs(overlaps, pixels)
        self._tallies.append(_tally(cells, weights.astype(np.float64), values.astype(np.float64)))

    def values(self, least_coverage: float) -> NDArray[np.floating]:
        cells, areas, classes = map(np.concatenate, zip(*self._tallies, strict=True))
        order = cells.argsort(kind="stable")
        complete, self.coverage[:] = self.coverage == 1, 0
        _elect(*_tally(cells[order], areas[order], classes[order]), self.coverage, self._state)
        self.coverage[complete] = 1
        return super().values(least_coverage)


class Fractions(Mode):
    """The share of the valid area in each of `classes`, as (classes, cells).

    If they are said to be `all_classes`, a pixel of any other is an error.
    """

    def __init__(self, count: int, classes: Sequence[float], all_classes: bool) -> None:
        super().__init__(count)
        self._classes, self._all_classes = np.array(classes, float), all_classes

    def values(self, least_coverage: float) -> NDArray[np.floating]:
        cells, areas, classes = map(np.concatenate, zip(*self._tallies, strict=True))
        order = self._classes.argsort()
        places = order[self._classes.searchsorted(classes, sorter=order) % len(order)]
        listed = self._classes[places] == classes
        if self._all_classes and not listed.all():
            raise SourceError(
                f"a source holds the class {classes[~listed][0]:g}, which the layer has no place "
                "for; remove the dataset, and add it again with every class in --classes"
            )
        valid = np.bincount(cells, areas, len(self.coverage))
        self.coverage[:] = np.where(self.coverage == 1, 1, valid)
        shares = np.zeros((len(order), len(valid)), np.float32)
        shares[:, self.coverage < least_coverage] = np.nan
        # A cell's areas are summed before they are rounded, so that a whole cell gives exactly 1.
        keys, back = np.unique((places * len(valid) + cells)[listed], return_inverse=True)
        shares.ravel()[keys] += np.bincount(back, areas[listed]) / valid[keys % len(valid)]
        return shares


@kernel
def _clear(first: int, last: int, cleared: NDArray, coverage: Totals, totals: Totals) -> None:
    """The pages from cell `first` to `last`, unless that has been done."""
    for page in range(first // _PAGE, last // _PAGE + 1):
        if not cleared[page]:
            cells, cleared[page] = slice(page * _PAGE, (page + 1) * _PAGE), True
            coverage[cells], totals[cells] = 0, 0


@kernel
def _add_products(
    overlaps: Overlaps, pixels: Pixels, cleared: NDArray, coverage: Totals, totals: Totals
) -> None:
    most = (overlaps.strips[:, 1].max() + 15) // 16 * 16
    values, places = np.zeros(most, pixels.dtype), np.empty(most, np.uint32)
    areas, bases, excess = np.zeros_like(values), np.zeros_like(values), np.zeros_like(values)
    flat, (tall, wide) = pixels.ravel(), pixels.shape
    for first, lanes, width, height, start in overlaps.strips:
        run, padded = slice(first, first + lanes), (lanes + 15) // 16 * 16
        rows, cols = overlaps.rows[run], overlaps.cols[run]
        inside = are_inside(rows, cols, tall - height, wide - width)
        _find_places(rows, cols, wide, places)
        areas[:padded], excess[:padded] = 0, 0
        for y in range(height):
            for x in range(width):
                if inside:
                    _gather(flat[y * wide + x :], places[:lanes], values)
                else:
                    for i in range(lanes):
                        values[i] = pixel_at(pixels, rows[i] + y, cols[i] + x)
                _add_valid(overlaps.weights[start : start + padded], values, areas, bases, excess)
                start += lanes
        cells = overlaps.cells[run]
        _clear(cells[0], cells[-1], cleared, coverage, totals)
        _scatter(cells, areas, bases, excess, coverage, totals)


@kernel
def _find_places(rows: Indices, cols: Indices, wide: int, places: NDArray) -> None:
    """Each lane's place in the flat raster."""
    for i in range(len(rows)):
        places[i] = rows[i] * wide + cols[i]


@kernel
def _gather(pixels: NDArray, places: NDArray, values: NDArray) -> None:
    """As a loop of its own, this is three times as quick."""
    for i in range(len(places)):
        values[i] = pixels[places[i]]


@kernel
def _add_valid(
    weights: Pixels, values: Pixels, areas: Pixels, bases: Pixels, excess: Pixels
) -> None:
    for i in range(len(weights)):
        areas[i], bases[i], excess[i] = with_pixel(
            weights[i], values[i], areas[i], bases[i], excess[i]
        )


@kernel
def with_pixel(weight: Any, value: Any, area: Any, base: Any, excess: Any) -> tuple[Any, Any, Any]:
    """A lane sums its excess over its first valid pixel, which float32 holds well enough."""
    valid, zero = (value == value) & (weight > 0), np.float32(0)
    base = value if valid & (area == 0) else base
    return (
        area + (weight if valid else zero),
        base,
        excess + (weight * (value - base) if valid else zero),
    )


@kernel
def _scatter(
    cells: Indices, areas: Pixels, bases: Pixels, excess: Pixels, coverage: Totals, totals: Totals
) -> None:
    coverage, totals = coverage[cells[0] :], totals[cells[0] :]
    consecutive = cells[-1] - cells[0] == len(cells) - 1  # as in a patch; this case vectorises
    for i in range(len(cells)):
        at = i if consecutive else cells[i] - cells[0]
        coverage[at] += areas[i]
        totals[at] += np.float64(areas[i]) * bases[i] + excess[i]


@kernel
def _divide(totals: Totals, coverage: Totals, cleared: NDArray, least: float, out: Pixels) -> None:
    for page in range(len(cleared)):
        cells = slice(page * _PAGE, (page + 1) * _PAGE)
        sums, areas, means = totals[cells], coverage[cells], out[cells]
        if not cleared[page]:
            means[:] = np.nan
            continue
        for i in range(len(means)):
            mean = np.float32(sums[i] / areas[i])  # whether or not it is kept, which vectorises
            means[i] = mean if areas[i] >= least else np.float32(np.nan)


@kernel
def _add_squares(
    cells: Indices,
    weights: NDArray,
    values: Pixels,
    coverage: Totals,
    means: Totals,
    squares: Totals,
) -> None:
    for i, cell in enumerate(cells):
        before, offset = coverage[cell], values[i] - means[cell]
        coverage[cell] += weights[i]
        step = offset * (weights[i] / coverage[cell])
        means[cell] += step
        squares[cell] += before * offset * step


@kernel
def _add_extremes(
    cells: Indices, weights: NDArray, values: Pixels, sign: int, coverage: Totals, best: Totals
) -> None:
    for i, cell in enumerate(cells):
        if not coverage[cell] or sign * values[i] > sign * best[cell]:
            best[cell] = values[i]
        coverage[cell] += weights[i]


@kernel
def _tally(cells: Indices, areas: Totals, classes: Totals) -> tuple[Indices, Totals, Totals]:
    """Merge equal classes within each run of one cell, leaving them in ascending order."""
    start = 0
    for end in range(1, len(cells) + 1):
        if end == len(cells) or cells[end] != cells[start]:
            if end - start > 64 and _is_varied(classes[start:end]):  # or inserting is quadratic
                order = start + classes[start:end].argsort()
                classes[start:end], areas[start:end] = classes[order], areas[order]
            start = end
    count, run = 0, 0
    for i in range(len(cells)):
        cell, area, label = cells[i], areas[i], classes[i]
        if count and cell != cells[count - 1]:
            run = count
        at, end = run, count
        while at < end:
            middle = (at + end) // 2
            at, end = (middle + 1, end) if classes[middle] < label else (at, middle)
        if at < count and classes[at] == label:
            areas[at] += area
            continue
        for k in range(count, at, -1):
            areas[k], classes[k] = areas[k - 1], classes[k - 1]
        cells[count], areas[at], classes[at] = cell, area, label
        count += 1
    return cells[:count].copy(), areas[:count].copy(), classes[:count].copy()


@kernel
def _is_varied(classes: Totals) -> bool:
    """Whether most neighbours differ, as heights do and land cover does not."""
    return 2 * (classes[1:] != classes[:-1]).sum() > len(classes)


@kernel
def _elect(cells: Indices, areas: Totals, classes: Totals, coverage: Totals, best: Totals) -> None:
    most = 0.0
    for i, cell in enumerate(cells):
        if not coverage[cell] or areas[i] > most * (1 + 1e-5):
            most, best[cell] = areas[i], classes[i]
        coverage[cell] += areas[i]
