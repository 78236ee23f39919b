"""Rasters to the values of one subtree."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Floats
from subzarr.methods import MEAN, Method, reducers
from subzarr.methods.reducers import Reducer
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.scene import Scene
from subzarr.tasks.regrid.subtree import Subtree

_ROUNDING = 1e-4  # so that a covered cell passes a threshold of 1
_ANY = 1e-30


class Reduction(NamedTuple):
    """A method with its settings."""

    method: Method = MEAN
    min_coverage: float = 0.5
    classes: tuple[float, ...] = ()  # these two are for `fractions`
    all_classes: bool = False

    def reducer(self, count: int) -> Reducer:
        if self.method.splits_by_class:
            return reducers.Fractions(count, self.classes, self.all_classes)
        return self.method.reducer(count)


class Regridded(NamedTuple):
    values: list[NDArray[np.floating]]  # by reduction, with NaN for fill
    coverage: Floats | None  # the fraction of each cell that valid pixels cover
    reached: NDArray[np.bool_]  # whether any pixel, valid or not, meets each; empty unless asked


def regrid_subtree(
    subtree: Subtree,
    rasters: Sequence[Raster],
    reductions: Sequence[Reduction] = (Reduction(),),
    *,
    bands: int = 1,
    coverage: bool = False,
    note_reach: bool = False,
    reuse: bool = False,
) -> list[Regridded]:
    """Each band's values, in id order. Where rasters share ground, the later one wins.

    Methods that weigh pixels alike share a pass. `reuse` keeps the weights for later calls.
    """
    # Never less than a patch, so that a cell is computed alike in a subtree of any size.
    level = min(subtree.root_level, max(subtree.level - subtree.grid.lattice.patch_depth, 0))
    span = subtree._replace(root=subtree.at(level).start, root_level=level)
    part = slice(subtree.ranks.start - span.ranks.start, subtree.ranks.stop - span.ranks.start)
    scene, count = Scene(span, rasters, bands, note_reach, reuse), len(span.ranks)

    if [r.method for r in reductions] == [MEAN] and scene.suits_a_matrix:
        means, areas = scene.means(_least(reductions[0]), coverage)
        shares = list(_rounded_up(areas[:, part])) or [None] * bands
        return [
            Regridded([m[part]], c, scene.reached[part]) for m, c in zip(means, shares, strict=True)
        ]

    passes = defaultdict(list)
    for reduction in reductions:
        passes[reduction.method.weights, reduction.method.keeps_total].append(reduction)
    values: list[dict[Reduction, NDArray]] = [{} for _ in range(bands)]
    by_area: Sequence[Reducer] = ()
    for (weights, per_area), sharing in passes.items():
        reduced = [reducers.Together([r.reducer(count) for r in sharing]) for _ in values]
        if weights == "area":
            scene.by_area(reduced, per_area)
            by_area = by_area or reduced
        elif weights == "centre":
            scene.at_centres(reduced)
        else:
            scene.blended(reduced)
        for band, together in zip(values, reduced, strict=True):
            for reduction, reducer in zip(sharing, together.parts, strict=True):
                band[reduction] = reducer.values(_least(reduction) if weights == "area" else _ANY)

    by_centre = [r for r in reductions if r.method.weights != "area" and r.min_coverage]
    if not by_area and (coverage or by_centre):
        scene.by_area(by_area := [reducers.Mean(count) for _ in values])
    for reduction in by_centre:
        for band, covered in zip(values, by_area, strict=True):
            band[reduction][covered.coverage < _least(reduction)] = np.nan
    return [
        Regridded(
            [band[reduction][..., part] for reduction in reductions],
            _rounded_up(by_area[number].coverage[part]) if coverage else None,
            scene.reached[part],
        )
        for number, band in enumerate(values)
    ]


def _least(reduction: Reduction) -> float:
    return max(reduction.min_coverage * (1 - _ROUNDING), _ANY)


def _rounded_up(coverage: Floats) -> Floats:
    return np.where(coverage > 1 - _ROUNDING, 1.0, coverage)
