"""Regridding the other way: sharing each cell's amount among the pixels that it overlaps."""

import numpy as np

from subzarr.layout.grid.types import Floats
from subzarr.methods.overlaps import pairs
from subzarr.tasks.regrid.geometry import Areas
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.scene import place
from subzarr.tasks.regrid.subtree import Subtree


def spread(
    subtree: Subtree,
    amounts: Floats,
    window: Raster,
    whole: Raster,
    out: Floats,
) -> None:
    """Add a subtree's `amounts` (NaN for none) to `out`, the pixels of a `window` of a raster.

    `whole` is that raster as a single pixel. A cell that its edge cuts gives all it has to the
    pixels within, so the total is kept. Pixels that no amount reaches stay NaN.
    """
    placed = list(place(subtree, [window]))
    if not placed:
        return
    frame, numbers = placed[0].frame, window.read()[0]
    areas = Areas(subtree, frame, window.transform, window.box[None], conserve=True)
    within, one = np.zeros(len(amounts)), np.ones((1, 1))
    for _, repeat in place(subtree, [whole]):
        for overlaps in areas.overlaps(repeat.transform, repeat.shape):
            cells, weights, _ = pairs(overlaps, one)
            np.add.at(within, cells, weights.astype(np.float64))
    flat = out.reshape(-1)
    for _, repeat in placed:
        for overlaps in areas.overlaps(repeat.transform, repeat.shape):
            cells, weights, pixels = pairs(overlaps, numbers)
            kept = ~np.isnan(amounts[cells]) & (within[cells] > 0)
            cells, pixels = cells[kept], pixels[kept].astype(np.int64)
            flat[pixels[np.isnan(flat[pixels])]] = 0
            np.add.at(flat, pixels, amounts[cells] * weights[kept] / within[cells])
