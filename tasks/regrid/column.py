"""Rasters to the values of one subtree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid import cover, z7
from subzarr.layout.grid.placement import Floats, Placement
from subzarr.tasks.regrid import reducers
from subzarr.tasks.regrid.frames import Frame, frame_of, plane_bounds
from subzarr.tasks.regrid.geometry import Areas, Centres
from subzarr.tasks.regrid.mosaic import Claims, Raster, Sheet, repeats, visible_pixels
from subzarr.tasks.regrid.overlaps import Overlaps, Pixels
from subzarr.tasks.regrid.patches import PATCH_DEPTH, Subtree
from subzarr.tasks.regrid.reducers import Reducer

_REDUCERS: dict[str, type[Reducer]] = {
    "mean": reducers.Mean,
    "bilinear": reducers.Mean,
    "sum": reducers.Sum,
    "mode": reducers.Mode,
    "min": reducers.Min,
    "max": reducers.Max,
    "nearest": reducers.Max,  # of one pixel
}
_AT_CENTRES = ("nearest", "bilinear")
_ROUNDING = 1e-4  # so that a covered cell passes a threshold of 1
_ANY = 1e-30


class Regridded(NamedTuple):
    values: NDArray[np.floating]  # NaN for fill
    coverage: Floats | None  # the fraction of each cell that valid pixels cover


def regrid(
    placement: Placement,
    subtree: Subtree,
    rasters: Sequence[Raster],
    *,
    bands: int = 1,
    method: str = "mean",
    min_coverage: float = 0.5,
    coverage: bool = False,
) -> list[Regridded]:
    """Each band's values, in id order. Where rasters share ground, the later one wins."""
    # Never less than a patch, so that a cell is computed alike in a subtree of any size.
    level = min(subtree.root_level, max(subtree.level - PATCH_DEPTH, 0))
    span = Subtree(subtree.at(level).start, level, subtree.level)
    part = slice(subtree.ranks.start - span.ranks.start, subtree.ranks.stop - span.ranks.start)
    scene, least = _Scene(placement, span, rasters, bands), min_coverage * (1 - _ROUNDING)

    reduced = scene.reduce(method)
    values = [band.values(_ANY if method in _AT_CENTRES else max(least, _ANY)) for band in reduced]
    if method == "bilinear":
        for band, nearest in zip(values, scene.reduce("nearest"), strict=True):
            band[nearest.coverage == 0] = np.nan
    if method in _AT_CENTRES and (coverage or min_coverage):
        reduced = scene.reduce("mean")
        for band, by_area in zip(values, reduced, strict=True):
            band[by_area.coverage < least] = np.nan
    return [
        Regridded(band[part], _rounded_up(by_area.coverage[part]) if coverage else None)
        for band, by_area in zip(values, reduced, strict=True)
    ]


def _rounded_up(coverage: Floats) -> Floats:
    return np.where(coverage > 1 - _ROUNDING, 1.0, coverage)


class _Scene:
    """A subtree and the rasters under it, latest first, each in every repeat that it may touch."""

    def __init__(
        self, placement: Placement, span: Subtree, rasters: Sequence[Raster], bands: int
    ) -> None:
        self._span, self._bands = span, bands
        self._placed = list(_place(placement, span, rasters))[::-1]
        self._boxes, numbers = defaultdict(list), dict[Sheet, int]()
        for frame, raster in self._placed:
            self._boxes[frame, raster.sheet].append(raster.box)
        self._sheets = np.array(
            [numbers.setdefault(r.sheet, len(numbers) + 1) for _, r in self._placed], int
        )
        self._bounds = np.array([plane_bounds(r.transform, r.shape) for _, r in self._placed])
        self._centres: dict[Frame, Centres] = {}

    def reduce(self, method: str) -> list[Reducer]:
        count = len(self._span.ranks)
        reduced = [_REDUCERS[method](count) for _ in range(self._bands)]
        claims = [Claims(count) for _ in reduced if self._sheets.max(initial=0) > 1]
        for number, overlaps, pixels in self._weigh(method):
            for band, reducer in enumerate(reduced):
                left = (
                    claims[band].remainder(overlaps, pixels[band], number) if claims else overlaps
                )
                reducer.add(left, pixels[band])
        return reduced

    def _weigh(self, method: str) -> Iterator[tuple[int, Overlaps, Pixels]]:
        """Every batch of weights, with its sheet's number and its pixels."""
        areas: dict[tuple[Frame, Sheet], Areas] = {}
        uses = {key: len(boxes) for key, boxes in self._boxes.items()}
        for i, (frame, raster) in enumerate(self._placed):
            key, pixels = (frame, raster.sheet), None
            if method in _AT_CENTRES:
                if frame not in self._centres:
                    self._centres[frame] = Centres(self._span, frame)
                batches = self._centres[frame].overlaps(
                    raster.transform, raster.shape, method == "bilinear"
                )
            else:
                if key not in areas:
                    areas[key] = Areas(
                        self._span,
                        frame,
                        raster.sheet.transform,
                        np.array(self._boxes[key]),
                        method == "sum",
                    )
                uses[key] -= 1
                batches = (areas[key] if uses[key] else areas.pop(key)).overlaps(
                    raster.transform, raster.shape
                )
            for overlaps in batches:
                if pixels is None:  # a raster that no cell touches is never read
                    pixels = self._visible(i, per_area=method == "sum")
                yield int(self._sheets[i]), overlaps, pixels

    def _visible(self, i: int, per_area: bool) -> Pixels:
        (frame, raster), bounds = self._placed[i], self._bounds
        meets = (bounds[:i, :2] < bounds[i, 2:]) & (bounds[:i, 2:] > bounds[i, :2])
        later = np.flatnonzero(meets.all(axis=1) & (self._sheets[:i] == self._sheets[i]))
        pixels = visible_pixels(raster, [self._placed[k][1] for k in later])
        if not per_area:
            return pixels
        with np.errstate(all="ignore"):  # a row beyond a pole has no area
            return pixels / frame.row_areas(raster.transform, raster.shape[0])[:, None]


def _place(
    placement: Placement, span: Subtree, rasters: Sequence[Raster]
) -> Iterator[tuple[Frame, Raster]]:
    root = z7.signed(z7.unrank([span.root], span.root_level))
    west, _, east, _ = cover.bounds(placement, root, span.root_level)[0]
    for raster in rasters:
        frame = frame_of(placement, raster.crs, raster.transform)
        # Rings are unwrapped from their first vertex, so they can reach a turn past either end.
        near_seam = west < -179 or east > 179 or raster.crs != "EPSG:4326"
        reach = (-1.5 * frame.period, 1.5 * frame.period) if near_seam else (west, east)
        yield from ((frame, repeat) for repeat in repeats(raster, frame, *reach))
