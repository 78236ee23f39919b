"""Weights for the part of a cell that occluders leave uncovered.

A cell is divided into *facets*: polygons that are convex or nearly so, each so small that the map
from its tangent plane to any raster's pixels is affine. A facet is cut along each occluder's
pixels, and the *shards* that lie on no valid pixel are weighed against the earlier raster as rings.

A facet's corners run anticlockwise; a triangle has the middles of its sides among them. With
the centre, those show any bend of a map. A map is a (2, 3) array that takes (1, u, v) to (x, y).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.types import Floats, Integers
from subzarr.methods.overlaps import Overlaps, Pixels
from subzarr.tasks.regrid import scanlines, shards
from subzarr.tasks.regrid.frames import Frame, invert
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.outlines import Rings
from subzarr.tasks.regrid.subtree import Subtree
from subzarr.tasks.regrid.triangles import divide, unit

_FACETS_AT_ONCE = 1 << 13
_ERROR = 1e-4  # in the weights of a facet, by the root of its share of the cell or of a raster
_WIDEST = 0.01  # radians; within this, area in the tangent plane is area on the ground
_LEAST_SHARE = 1e-7  # a facet this small is on a seam or a pole, and counts as a point
_NARROWEST = 1e-10  # radians
_NOISE = 2e-6  # of a cell's area, as for the weights of whole cells


class Placed(NamedTuple):
    frame: Frame
    raster: Raster


class Occluder(NamedTuple):
    placed: Placed
    pixels: Pixels
    cells: NDArray[np.bool_]  # whether it has valid pixels in each contested cell


class _Facets(NamedTuple):
    cells: Integers  # each one's place among the contested cells
    shares: Floats  # of its cell
    corners: Floats  # (facets, corners, 3)
    anchors: Floats  # its cell's centre; a plane that repeats is taken in the repeat around that

    def pick(self, index: NDArray | slice) -> "_Facets":
        return _Facets(
            self.cells[index], self.shares[index], self.corners[index], self.anchors[index]
        )


class _View(NamedTuple):
    """Facets as one raster sees them."""

    maps: Floats  # to (column, row)
    near: NDArray[np.bool_]  # whether each may touch the raster
    errors: Floats  # how far its map is from affine, in pixels or in its own size; at most 1
    shares: Floats  # of the raster's area


def weigh(
    subtree: Subtree,
    cells: NDArray[np.int32],
    earlier: Placed,
    occluders: Sequence[Occluder],
    sizes: Floats,
) -> Iterator[Overlaps]:
    """Batches of weights on `earlier`, for some cells; `sizes` are as in `Overlaps`."""
    out = Overlaps.buffer(sizes)
    height, width = earlier.raster.shape
    ranks = subtree.ranks.start + cells.astype(np.int64)
    for places, corners in subtree.outlines(ranks, 6 * _FACETS_AT_ONCE):
        waiting = [_Facets(places, np.ones(len(places)), corners, unit(corners.sum(axis=1)))]
        while waiting:
            facets = waiting.pop()
            rings, rough = _uncovered(facets, cells, earlier, occluders, sizes)
            yield from scanlines.batches(
                rings,
                (1.0, 0.0, 0.0, 0.0, 1.0, 0.0),
                np.tile(earlier.raster.edges.rows, (2, 1)),
                earlier.raster.edges.cols,
                np.array([0.0, 0.0, width, height]),
                out,
                _NOISE,
            )
            parts = _divided(facets.pick(rough))
            starts = range(0, len(parts.cells), _FACETS_AT_ONCE)
            waiting += [parts.pick(slice(i, i + _FACETS_AT_ONCE)) for i in reversed(starts)]


def _uncovered(
    facets: _Facets,
    cells: NDArray[np.int32],
    earlier: Placed,
    occluders: Sequence[Occluder],
    sizes: Floats,
) -> tuple[Rings, NDArray[np.bool_]]:
    """The rings of the facets that are small enough, and which facets must be divided."""
    centres = unit(facets.corners.sum(axis=1))
    outlines = _in_tangent_planes(centres, facets.corners)
    radii = np.sqrt((outlines**2).sum(axis=2).max(axis=1))
    samples, fits = (
        np.concatenate([centres[:, None], facets.corners, facets.anchors[:, None]], axis=1),
        {},
    )

    def view(placed: Placed) -> _View:
        if (frame := placed.frame) not in fits:
            x, y = frame.place(samples)
            fits[frame] = np.stack([frame.beside(x, frame.beside(x[:, :1], x[:, -1:])), y], axis=2)
        raster = placed.raster
        return _View(*_fit(outlines, fits[frame], invert(raster.transform), raster.shape))

    under = view(earlier)
    above = [(o, view(o.placed)) for o in occluders if o.cells[facets.cells].any()]
    errors, shares = under.errors, np.fmax(facets.shares, under.shares)
    for occluder, seen in above:
        seen.near[:] &= occluder.cells[facets.cells]
        errors = np.where(seen.near, np.maximum(errors, seen.errors), errors)
        shares = np.where(seen.near, np.fmax(shares, seen.shares), shares)
    rough = (errors * np.sqrt(shares) > _ERROR) & (shares > _LEAST_SHARE) & (radii > _NARROWEST)
    # Round a pole, the parts of a facet opposite its anchor fall into two repeats.
    x, period = fits[earlier.frame][..., 0], earlier.frame.period or math.inf
    matters = under.near | (np.abs(x - x[:, -1:]).max(axis=1) > period / 2)
    rough = (rough & matters) | ((radii > _WIDEST) & (matters | (under.errors > 0.01)))

    left = shards.whole(outlines, np.flatnonzero(under.near & ~rough))
    for occluder, seen in above:
        left = shards.outside(
            left, seen.maps, seen.near, occluder.pixels, occluder.placed.raster.edges
        )
    # From a shard's area in pixels to its fraction of the cell.
    with np.errstate(divide="ignore"):
        ground = 1 / np.linalg.det(np.nan_to_num(under.maps[:, :, 1:]))
    scales, frame = ground * facets.shares / shards.areas(outlines), earlier.frame
    # A sum multiplies by `sizes` again, which are only as true as a straightened outline.
    if len(sizes) and frame.period:
        earth = frame.period * frame.height(np.array(frame.period / 4), -1.0)
        scales = ground * earth / (4 * math.pi) / sizes[cells[facets.cells]]
    elif len(sizes):  # a projected pixel is shared by area in its own plane
        a, b, _, d, e, _ = earlier.raster.transform
        in_plane = np.sign(ground) * abs(a * e - b * d) / sizes[cells[facets.cells]]
        scales = np.where(under.errors < 1, in_plane, scales)
    return shards.as_rings(left, under.maps, cells[facets.cells].astype(np.int64), scales), rough


def _in_tangent_planes(centres: Floats, corners: Floats) -> Floats:
    """Gnomonic coordinates (facets, corners, 2), in which great circles are straight."""
    offsets = corners / (corners * centres[:, None]).sum(axis=2, keepdims=True) - centres[:, None]
    u = unit(offsets[:, 0])
    return np.stack([(offsets * a[:, None]).sum(axis=2) for a in (u, np.cross(centres, u))], axis=2)


def _divided(facets: _Facets) -> _Facets:
    """Each facet as triangles."""
    are_triangles = (facets.shares < 1).any()  # a batch holds only those, or only whole cells
    owners, parts, triangles = divide(facets.corners[:, :: 1 + are_triangles])
    middles = unit(triangles + np.roll(triangles, -1, axis=1))
    corners, picked = np.stack([triangles, middles], axis=2).reshape(-1, 6, 3), facets.pick(owners)
    return picked._replace(shares=picked.shares * parts, corners=corners)


@kernel
def _fit(
    outlines: Floats, samples: Floats, to_pixels: tuple, shape: tuple[int, int]
) -> tuple[Floats, NDArray[np.bool_], Floats, Floats]:
    """The fields of a `_View`, from each facet's centre and corners in the raster's plane."""
    count, sides = outlines.shape[:2]
    maps, near = np.zeros((count, 2, 3)), np.ones(count, np.bool_)
    errors, shares = np.zeros(count), np.zeros(count)
    at, spans, centre = np.empty(sides + 1), np.empty(2), np.empty(2)
    for i in range(count):
        u, v = outlines[i, :, 0], outlines[i, :, 1]
        mean_u, mean_v = u.sum() / sides, v.sum() / sides
        uu = uv = vv = 0.0
        for k in range(sides):
            du, dv = u[k] - mean_u, v[k] - mean_v
            uu, uv, vv = uu + du * du, uv + du * dv, vv + dv * dv
        for axis in range(2):
            low, high, along_u, along_v, mean = math.inf, -math.inf, 0.0, 0.0, 0.0
            a, b, c = to_pixels[3 * axis], to_pixels[3 * axis + 1], to_pixels[3 * axis + 2]
            for k in range(sides + 1):
                at[k] = a * samples[i, k, 0] + b * samples[i, k, 1] + c
                if math.isfinite(at[k]):
                    low, high = min(low, at[k]), max(high, at[k])
            for k in range(sides):
                rise = at[k + 1] - at[0]
                along_u += (u[k] - mean_u) * rise
                along_v += (v[k] - mean_v) * rise
                mean += rise / sides
            per_u = (along_u * vv - along_v * uv) / (uu * vv - uv * uv)
            per_v = (along_v * uu - along_u * uv) / (uu * vv - uv * uv)
            # The map's mean over a facet lies about halfway from its centre to its outline.
            lift = (mean - per_u * mean_u - per_v * mean_v) / 2
            misfit = abs(lift)
            for k in range(sides):
                misfit = max(misfit, abs(at[k + 1] - at[0] - lift - per_u * u[k] - per_v * v[k]))
            spans[axis] = span = high - low
            maps[i, axis, 0], maps[i, axis, 1], maps[i, axis, 2] = at[0] + lift, per_u, per_v
            if not (math.isfinite(mean) and misfit < 0.1 * span):
                misfit, errors[i] = span, 1.0
            errors[i] = max(errors[i], min(misfit / min(span, 1.0), 0.99))
            near[i] &= low - 2 * misfit < shape[1 - axis] and high + 2 * misfit > 0
            centre[axis] = at[0]
        if errors[i] < 1:
            shares[i] = min(spans[0] / shape[1], 1.0) * min(spans[1] / shape[0], 1.0)
            continue
        # On a seam, a pole or the map's end, the facet shrinks to a speck at its centre.
        for axis in range(2):
            maps[i, axis, 0], maps[i, axis, 2 - axis] = centre[axis], 0.0
            maps[i, axis, 1 + axis] = 1e-4 / math.sqrt(uu + vv)
    return maps, near, errors, shares
