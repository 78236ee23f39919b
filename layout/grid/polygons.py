"""Cells as polygons that are valid in longitude and latitude."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.affinity import translate

from subzarr.layout.grid.protocol import Grid

_WORLD = shapely.box(-180, -90, 180, 90)


def rings(grid: Grid, cells: ArrayLike) -> NDArray[np.float64]:
    """Corners (cells, corners, 2), with longitudes that run on past ±180 rather than jump."""
    corners, centres = grid.corners(cells), grid.centers(cells)[0][:, None]
    corners[..., 0] -= np.round((corners[..., 0] - centres) / 360) * 360
    return corners


def polygons(grid: Grid, cells: ArrayLike) -> Any:
    """Shapely polygons, anticlockwise. One that crosses the antimeridian is cut in two there."""
    corners = rings(grid, cells)
    shapes = shapely.polygons(corners)
    steps = np.abs(np.roll(corners[..., 0], -1, axis=1) - corners[..., 0])
    for i, k in np.argwhere(steps > 179):  # each pole lies on an edge between two cells
        (a, lat), (b, _) = corners[i, k], corners[i, (k + 1) % corners.shape[1]]
        pole = np.copysign(90, lat)
        shapes[i] = shapely.Polygon(np.insert(corners[i], k + 1, [[a, pole], [b, pole]], axis=0))
    for i in np.flatnonzero((np.abs(corners[..., 0]) > 180).any(axis=1)):
        parts = shapely.intersection(
            [translate(shapes[i], turn) for turn in (-360, 0, 360)], _WORLD
        )
        parts = shapely.get_parts(parts)
        shapes[i] = shapely.orient_polygons(
            shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
        )
    return shapes
