"""Rasters to the values of one subtree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.placement import Floats, Placement
from subzarr.tasks.regrid import reducers
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.patches import PATCH_DEPTH, Subtree
from subzarr.tasks.regrid.scene import Scene

_BY_AREA: dict[str, type[reducers.Reducer]] = {
    "mean": reducers.Mean,
    "sum": reducers.Sum,
    "mode": reducers.Mode,
    "min": reducers.Min,
    "max": reducers.Max,
}
_AT_CENTRES = {"nearest": Scene.nearest, "bilinear": Scene.bilinear}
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
    scene, least = Scene(placement, span, rasters, bands), min_coverage * (1 - _ROUNDING)

    if method in _AT_CENTRES:
        reduced = _AT_CENTRES[method](scene)
    else:
        reduced = scene.by_area(_BY_AREA[method])
    values = [band.values(_ANY if method in _AT_CENTRES else max(least, _ANY)) for band in reduced]
    if method in _AT_CENTRES and (coverage or min_coverage):
        reduced = scene.by_area(reducers.Mean)
        for band, by_area in zip(values, reduced, strict=True):
            band[by_area.coverage < least] = np.nan
    return [
        Regridded(band[part], _rounded_up(by_area.coverage[part]) if coverage else None)
        for band, by_area in zip(values, reduced, strict=True)
    ]


def _rounded_up(coverage: Floats) -> Floats:
    return np.where(coverage > 1 - _ROUNDING, 1.0, coverage)
