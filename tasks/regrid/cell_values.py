"""Rasters to the values of one subtree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Floats
from subzarr.methods import MEAN, Method, reducers
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.scene import Scene
from subzarr.tasks.regrid.subtree import Subtree

_WEIGHINGS = {"area": Scene.by_area, "centre": Scene.at_centres, "blend": Scene.blended}
_ROUNDING = 1e-4  # so that a covered cell passes a threshold of 1
_ANY = 1e-30


class Regridded(NamedTuple):
    values: NDArray[np.floating]  # NaN for fill
    coverage: Floats | None  # the fraction of each cell that valid pixels cover
    reached: NDArray[np.bool_]  # whether any pixel, valid or not, meets each; empty unless asked


def regrid_subtree(
    subtree: Subtree,
    rasters: Sequence[Raster],
    *,
    bands: int = 1,
    method: Method = MEAN,
    min_coverage: float = 0.5,
    coverage: bool = False,
    note_reach: bool = False,
) -> list[Regridded]:
    """Each band's values, in id order. Where rasters share ground, the later one wins."""
    # Never less than a patch, so that a cell is computed alike in a subtree of any size.
    level = min(subtree.root_level, max(subtree.level - subtree.grid.lattice.patch_depth, 0))
    span = subtree._replace(root=subtree.at(level).start, root_level=level)
    part = slice(subtree.ranks.start - span.ranks.start, subtree.ranks.stop - span.ranks.start)
    scene, least = Scene(span, rasters, bands, note_reach), min_coverage * (1 - _ROUNDING)

    reduced = _WEIGHINGS[method.weights](scene, method.reducer)
    knows_coverage = method.weights == "area"
    values = [band.values(max(least, _ANY) if knows_coverage else _ANY) for band in reduced]
    if not knows_coverage and (coverage or min_coverage):
        reduced = scene.by_area(reducers.Mean)
        for band, by_area in zip(values, reduced, strict=True):
            band[by_area.coverage < least] = np.nan
    return [
        Regridded(
            band[part],
            _rounded_up(by_area.coverage[part]) if coverage else None,
            scene.reached[part],
        )
        for band, by_area in zip(values, reduced, strict=True)
    ]


def _rounded_up(coverage: Floats) -> Floats:
    return np.where(coverage > 1 - _ROUNDING, 1.0, coverage)
