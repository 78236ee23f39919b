"""Bilinear weights where sheets overlap.

The sheet under a cell's centre gives its whole blend, from those of its pixels that are not hidden.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Floats
from subzarr.methods.overlaps import Overlaps
from subzarr.tasks.regrid.frames import apply, pixel_coordinates, transformer
from subzarr.tasks.regrid.mosaic import Raster

# A pixel is hidden if these points of it are: its centre, and one just inside each corner.
_POINTS = [(0.5, 0.5), (0.01, 0.01), (0.99, 0.01), (0.01, 0.99), (0.99, 0.99)]


def visible_weights(
    overlaps: Overlaps,
    raster: Raster,
    occluders: Sequence[Raster],
    band: int,
    foreign: NDArray[np.bool_],
    own: NDArray[np.bool_],
) -> Overlaps:
    """One strip of blends, without the lanes that are `foreign` or the pixels that are hidden.

    In the lanes whose centre is on the raster's `own` visible ground, the nearest pixel stays.
    """
    weights = overlaps.weights.reshape(4, -1) * ~foreign
    if occluders:
        doubtful = weights > 0
        doubtful[weights[:, own].argmax(axis=0), np.flatnonzero(own)] = False
        corner, lane = np.nonzero(doubtful)
        # With a border of one pixel, since windows may stick out of the raster.
        width = raster.shape[1] + 2
        places = (
            (overlaps.rows[lane] + corner // 2 + 1) * width + overlaps.cols[lane] + corner % 2 + 1
        )
        places, back = np.unique(places, return_inverse=True)
        hidden = _hidden(raster, places % width - 1, places // width - 1, occluders, band)[back]
        weights[corner[hidden], lane[hidden]] = 0
    return overlaps._replace(weights=weights.ravel())


def _hidden(
    raster: Raster, cols: NDArray, rows: NDArray, occluders: Sequence[Raster], band: int
) -> NDArray[np.bool_]:
    hidden = np.ones(len(cols), bool)
    for right, down in _POINTS:
        at = cols[hidden] + right, rows[hidden] + down
        x, y = apply(raster.transform, *(raster.uneven.from_pixels(*at) if raster.uneven else at))
        lon, lat = transformer(raster.crs).transform(x, y, direction="INVERSE")
        hidden[hidden] = np.any([_is_valid(other, band, lon, lat) for other in occluders], axis=0)
    return hidden


def _is_valid(raster: Raster, band: int, lon: Floats, lat: Floats) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        col, row = pixel_coordinates(raster.crs, raster.transform, raster.shape, lon, lat)
        col, row = raster.uneven.to_pixels(col, row) if raster.uneven else (col, row)
    valid = (col >= 0) & (col < raster.shape[1]) & (row >= 0) & (row < raster.shape[0])
    if valid.any():
        pixels = raster.read()[band, row[valid].astype(int), col[valid].astype(int)]
        valid[valid] = ~np.isnan(pixels)
    return valid
