"""Rasters to the values of one subtree."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid import cover, z7
from subzarr.layout.grid.placement import Floats, Placement
from subzarr.tasks.regrid import reducers
from subzarr.tasks.regrid.frames import Frame, frame_of, plane_bounds
from subzarr.tasks.regrid.geometry import Areas, Centres
from subzarr.tasks.regrid.mosaic import Claims, Raster, Sheet, repeats, visible_pixels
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
    least = max(min_coverage * (1 - _ROUNDING), 1e-30)

    def reduce(method: str) -> list[Reducer]:
        return _reduce(placement, span, rasters, bands, method)

    by_area = reduced = reduce(method)
    values = [band.values(1e-30 if method in _AT_CENTRES else least) for band in reduced]
    if method == "bilinear":
        for band, nearest in zip(values, reduce("nearest"), strict=True):
            band[nearest.coverage == 0] = np.nan
    if method in _AT_CENTRES and (coverage or min_coverage):
        by_area = reduce("mean")
        for band, area in zip(values, by_area, strict=True):
            band[area.coverage < min_coverage * (1 - _ROUNDING)] = np.nan
    return [
        Regridded(band[part], _tidy(area.coverage[part]) if coverage else None)
        for band, area in zip(values, by_area, strict=True)
    ]


def _tidy(coverage: Floats) -> Floats:
    return np.where(coverage > 1 - _ROUNDING, 1.0, coverage)


def _reduce(
    placement: Placement, span: Subtree, rasters: Sequence[Raster], bands: int, method: str
) -> list[Reducer]:
    count = len(span.ranks)
    placed = _latest_first(placement, span, rasters)
    geometry_for = _geometries(span, placed, method)
    numbers: dict[Sheet, int] = {}
    sheets = np.array([numbers.setdefault(raster.sheet, len(numbers) + 1) for _, raster in placed])
    bounds = np.array([plane_bounds(raster.transform, raster.shape) for _, raster in placed])
    reduced = [_REDUCERS[method](count) for _ in range(bands)]
    claims = [Claims(count) for _ in range(bands) if len(numbers) > 1]
    for i, (frame, raster) in enumerate(placed):
        geometry, pixels = geometry_for(frame, raster.sheet), None
        for overlaps in geometry.overlaps(raster.transform, raster.shape):
            if not len(overlaps.strips):
                continue
            if pixels is None:
                meets = (bounds[:i, :2] < bounds[i, 2:]) & (bounds[:i, 2:] > bounds[i, :2])
                later = np.flatnonzero(meets.all(axis=1) & (sheets[:i] == sheets[i]))
                pixels = visible_pixels(raster, [placed[k][1] for k in later])
                if method == "sum":
                    with np.errstate(all="ignore"):  # a row beyond a pole has no area
                        pixels = (
                            pixels / frame.row_areas(raster.transform, raster.shape[0])[:, None]
                        )
            for band, reducer in enumerate(reduced):
                if isinstance(reducer, reducers.Sum) and isinstance(geometry, Areas):
                    reducer.sizes = geometry.sizes
                left = overlaps
                if claims:
                    left = claims[band].remainder(overlaps, pixels[band], numbers[raster.sheet])
                reducer.add(left, pixels[band])
    return reduced


def _latest_first(
    placement: Placement, span: Subtree, rasters: Sequence[Raster]
) -> list[tuple[Frame, Raster]]:
    root = z7.signed(z7.unrank([span.root], span.root_level))
    west, _, east, _ = cover.bounds(placement, root, span.root_level)[0]
    placed = []
    for raster in rasters:
        frame = frame_of(placement, raster.crs, raster.transform)
        # Rings are unwrapped from their first vertex, so they can reach a turn past either end.
        near_seam = west < -179 or east > 179 or raster.crs != "EPSG:4326"
        reach = (-1.5 * frame.period, 1.5 * frame.period) if near_seam else (west, east)
        placed += [(frame, repeat) for repeat in repeats(raster, frame, *reach)]
    return placed[::-1]


def _geometries(
    span: Subtree, placed: list[tuple[Frame, Raster]], method: str
) -> Callable[[Frame, Sheet], Areas | Centres]:
    """Geometry is made once for all the rasters of a sheet."""
    boxes = defaultdict(list)
    for frame, raster in placed:
        boxes[frame, raster.sheet].append(raster.box)
    if method in _AT_CENTRES:
        centres = cache(lambda frame: Centres(span, frame, blend=method == "bilinear"))
        return lambda frame, _: centres(frame)

    @lru_cache(8)
    def areas(frame: Frame, sheet: Sheet) -> Areas:
        return Areas(span, frame, sheet.transform, np.array(boxes[frame, sheet]), method == "sum")

    return areas
