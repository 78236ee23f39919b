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

    Both begin with a dimension of planes. `whole` is that raster as a single pixel. A cell that its
    edge cuts gives all it has to the pixels within, so the total is kept. Pixels that no amount
    reaches stay NaN.
    """
    placed = list(place(subtree, [window]))
    if not placed:
        return
    frame, numbers = placed[0].frame, window.read()[0]
    areas = Areas(
        subtree,
        frame,
        window.sheet._replace(transform=window.transform),
        window.box[None],
        conserve=True,
    )
    within, one = np.zeros(amounts.shape[1]), np.ones((1, 1))
    for _, repeat in place(subtree, [whole]):
        for overlaps in areas.overlaps(repeat):
            cells, weights, _ = pairs(overlaps, one)
            np.add.at(within, cells, weights.astype(np.float64))
    for _, repeat in placed:
        for overlaps in areas.overlaps(repeat):
            cells, weights, pixels = pairs(overlaps, numbers)
            for own, flat in zip(amounts, out.reshape(len(out), -1), strict=True):
                kept = ~np.isnan(own[cells]) & (within[cells] > 0)
                giving, taking = cells[kept], pixels[kept].astype(np.int64)
                flat[taking[np.isnan(flat[taking])]] = 0
                np.add.at(flat, taking, own[giving] * weights[kept] / within[giving])
