"""Cells as rings in a raster's plane, from their exact corners. This is the general, slower way.

An edge is halved until it is straight in the plane. The test asks only about the edge, so two
neighbours share every vertex, and no ground is lost or counted twice. Where the plane breaks
(a map's seam, the limb of a disc) each unbroken arc becomes a ring.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.types import Floats, Integers
from subzarr.tasks.regrid.frames import Frame, Transform, apply
from subzarr.tasks.regrid.subtree import Subtree
from subzarr.tasks.regrid.triangles import divide, length, solid_angle, unit

_VERTICES_AT_ONCE = 6 * 4096
_USUAL_SIDES = 6
_HALVINGS = 22
_BULGE = 3e-4  # of a cell's area, between an edge's halves and its chord
_LONG = 0.05  # radians; a longer edge could hide an S-curve from the test at its middle
_UNEVEN = 4e-3  # change of the plane's scale across a polygon, by the root of its share of the cell
_PROBE = 1e-6  # radians; the step over which that scale is measured
_QUARTERINGS = 4
_LIMB_HALVINGS = 12


class Rings(NamedTuple):
    starts: Integers  # each ring's first vertex, and one more at the end
    x: Floats
    height: Floats  # see `Frame.height`
    cells: Integers  # the place of each ring's cell in the subtree
    northern: Integers  # 1 where `height` is from the north pole
    scales: Floats  # from signed area in the plane to a fraction of the cell
    bounds: Floats  # least x, least y, greatest x, greatest y


def trace(
    ranks: Integers, subtree: Subtree, frame: Frame, to_pixels: Transform | None
) -> Iterator[Rings]:
    """Rings for some cells of a subtree.

    A cell over which the plane's scale changes comes as triangles, if it lies in several of the
    pixels of `to_pixels`. Without that, every cell is whole.
    """
    area = 4 * math.pi / subtree.grid.cell_count(subtree.level)
    for places, corners in subtree.outlines(ranks, _VERTICES_AT_ONCE):
        polygons = [(ranks[places] - subtree.ranks.start, np.ones(len(places)), corners)]
        if to_pixels and not frame.period:
            polygons = list(_split_until_even(frame, to_pixels, *polygons[0]))
        yield from (_rings(frame, *group, area) for group in polygons if len(group[0]))


def _split_until_even(
    frame: Frame, to_pixels: Transform, cells: Integers, shares: Floats, corners: Floats
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """Polygons small enough that area in the plane is in proportion to area on the ground."""
    for splits_left in range(_QUARTERINGS + 1, -1, -1):
        centre, following = unit(corners.sum(1, keepdims=True)), np.roll(corners, -1, 1)
        x, y = frame.place(np.concatenate([centre, corners], 1))
        seen, pixels = np.isfinite(x), np.floor(apply(to_pixels, x, y))
        in_one_pixel = (pixels == pixels[..., :1]).all(axis=(0, 2))
        ground = solid_angle(centre, corners, following).sum(1)
        change = _change_of_scale(frame, centre, corners, x, y) + ground
        even = (change * np.sqrt(shares) <= _UNEVEN) | (in_one_pixel & (change < 0.1))
        done = even if splits_left else seen.all(1)
        yield cells[done], shares[done], corners[done]
        if not splits_left and (cut := ~done & seen[:, 1:].any(1)).any():
            yield _up_to_the_limb(frame, cells[cut], shares[cut], corners[cut], seen[cut, 1:])
        split = ~done & (seen.any(1) | (ground > _LONG**2))
        if not split.any():
            return
        owners, parts, corners = divide(corners[split])
        cells, shares = cells[split][owners], shares[split][owners] * parts


def _change_of_scale(frame: Frame, centre: Floats, corners: Floats, x: Floats, y: Floats) -> Floats:
    """How much the ratio of plane to ground area varies over each polygon; NaN if it breaks.

    `x` and `y` are of the centre and then the corners. The ratio is taken at points, since the
    bulge of a whole triangle's edges can hide the change.
    """
    some = slice(0, None, max(corners.shape[1] // 3, 1))
    points, (at_x, at_y) = corners[:, some], (axis[:, 1:][:, some] for axis in (x, y))
    across = _PROBE * unit(np.cross(points, centre))
    probes_x, probes_y = frame.place(unit(points + np.array([across, np.cross(across, points)])))
    (ax, bx), (ay, by) = probes_x - at_x, probes_y - at_y
    with np.errstate(invalid="ignore", divide="ignore"):
        scales = ax * by - ay * bx
        # A seam makes the polygon far longer in the plane than its corners' own stretch allows.
        stretch = np.sqrt(ax**2 + ay**2 + bx**2 + by**2).max(1, keepdims=True) / _PROBE
        lengths = np.hypot(x[:, 1:] - x[:, :1], y[:, 1:] - y[:, :1])
        is_whole = (lengths < 2 * stretch * length(corners - centre)).all(1)
        return np.where(is_whole, np.ptp(scales, axis=1) / np.abs(scales.mean(1)), np.nan)


def _up_to_the_limb(
    frame: Frame, cells: Integers, shares: Floats, corners: Floats, seen: NDArray[np.bool_]
) -> tuple[Integers, Floats, Floats]:
    """The parts of some small triangles that the plane shows, each with four corners."""
    lone = (seen.sum(1) == 1)[:, None]  # or else one corner alone is unseen
    order = ((seen == lone).argmax(1)[:, None] + np.arange(3)) % 3
    first, second, third = np.moveaxis(np.take_along_axis(corners, order[..., None], 1), 1, 0)
    crossings = []
    for other in (second, third):
        inside, outside = np.where(lone, first, other), np.where(lone, other, first)
        for _ in range(_LIMB_HALVINGS):
            middle = unit(inside + outside)
            shown = np.isfinite(frame.place(middle)[0])[:, None]
            inside, outside = np.where(shown, middle, inside), np.where(shown, outside, middle)
        crossings.append(inside)
    a, b = crossings
    parts = np.where(
        lone[..., None], np.stack([first, a, b, b], 1), np.stack([a, second, third, b], 1)
    )
    area = sum(solid_angle(parts[:, 0], parts[:, k], parts[:, k + 1]) for k in (1, 2))
    return cells, shares * area / solid_angle(first, second, third), parts


class _Vertices(NamedTuple):
    vectors: Floats
    x: Floats
    y: Floats
    height: Floats

    @classmethod
    def at(cls, frame: Frame, vectors: Floats, pole: Floats) -> "_Vertices":
        x, y = frame.place(vectors)
        return cls(vectors, x, y, frame.height(y, pole))

    def pick(self, index: NDArray) -> "_Vertices":
        return _Vertices(*(field[index] for field in self))

    def then(self, other: "_Vertices") -> "_Vertices":
        return _Vertices(*map(np.concatenate, zip(self, other, strict=True)))


def _straighten(
    frame: Frame, corners: Floats, poles: Floats, cell_area: float
) -> tuple[Integers, Floats, NDArray[np.bool_]]:
    """Each vertex's polygon, its (x, y, height), and whether the plane breaks just before it."""
    count, sides = corners.shape[:2]
    per_polygon, step = sides << _HALVINGS, 1 << _HALVINGS
    keys = np.arange(count * sides) * step  # sorting by key walks each polygon's outline
    a = _Vertices.at(frame, corners.reshape(-1, 3), np.repeat(poles, sides))
    b = a.pick(np.roll(np.arange(count * sides).reshape(count, sides), -1, 1).ravel())
    all_keys, all_points, shortest_edge = [keys], [np.stack(a[1:])], 0.4 * math.sqrt(cell_area)
    while len(keys) and step > 1:
        middle = _Vertices.at(frame, unit(a.vectors + b.vectors), poles[keys // per_polygon])
        fraction: Floats | float = step / (1 << _HALVINGS)
        if sides > _USUAL_SIDES:  # then a side may be a small part of the cell's edge
            fraction = np.minimum(fraction, length(b.vectors - a.vectors) / shortest_edge)
        bent = _is_bent(frame, a, middle, b, _BULGE * cell_area * fraction)
        step //= 2
        all_keys.append(keys + step)
        all_points.append(np.stack(middle[1:]))
        a, middle, b = a.pick(bent), middle.pick(bent), b.pick(bent)
        keys, a, b = np.concatenate([keys[bent], keys[bent] + step]), a.then(middle), middle.then(b)
    # Of the two halves of an edge that never came straight, the longer holds the break.
    lengths = np.nan_to_num(np.hypot(b.x - a.x, b.y - a.y), nan=np.inf).reshape(2, -1)
    breaks = keys.reshape(2, -1)[lengths.argmax(0), np.arange(lengths.shape[1])]
    keys = np.concatenate(all_keys)
    order = keys.argsort(kind="stable")
    keys, points = keys[order], np.concatenate(all_points, axis=1)[:, order]
    broken = np.zeros(len(keys) + 1, bool)
    broken[np.searchsorted(keys, breaks) + 1] = not frame.period
    return keys // per_polygon, points, broken


def _is_bent(
    frame: Frame, a: _Vertices, middle: _Vertices, b: _Vertices, allowed: Floats | float
) -> NDArray[np.bool_]:
    """Whether each edge needs halving again. Its bulge is `allowed` so many steradians."""
    ax, bx = frame.beside(a.x, middle.x) - middle.x, frame.beside(b.x, middle.x) - middle.x
    ay, by = a.height - middle.height, b.height - middle.height
    bulge = np.abs(ax * by - ay * bx) / 2
    if frame.period:
        radians = math.tau / frame.period
        return (bulge * radians > allowed) | (np.abs(bx - ax) * radians > _LONG)
    chord, arc = np.hypot(bx - ax, by - ay), length(b.vectors - a.vectors)
    lopsided = np.hypot(ax + bx, ay + by) > chord / 4
    lost = np.isnan(a.x).astype(int) + np.isnan(middle.x) + np.isnan(b.x)
    bent = (bulge * arc**2 > allowed * chord**2) | lopsided | (lost % 3 > 0)
    return (bent & (arc > 0)) | (arc > _LONG)


def _rings(frame: Frame, cells: Integers, shares: Floats, corners: Floats, area: float) -> Rings:
    poles = np.where(corners[..., 2].sum(1) < 0, -1.0, 1.0)
    polygons, points, broken = _straighten(frame, corners, poles, area)
    if frame.period:
        polygons, points = _unwrap(frame.period, polygons, points, poles)
        arcs = np.zeros_like(polygons)
    else:
        arcs = _number_arcs(polygons, broken)
        order = np.lexsort((arcs, polygons))
        order = order[np.isfinite(points[0, order])]
        polygons, arcs, points = polygons[order], arcs[order], points[:, order]
    starts = np.flatnonzero(np.diff(polygons, prepend=-1) | np.diff(arcs, prepend=-1))
    x, y, height = np.ascontiguousarray(points)
    sizes = np.diff(starts, append=len(x))
    dx, dy = x - np.repeat(x[starts], sizes), height - np.repeat(height[starts], sizes)
    # From each ring's first vertex, so the step into the next ring adds nothing.
    areas = np.add.reduceat(dx * np.roll(dy, -1) - dy * np.roll(dx, -1), starts) / 2
    owners = polygons[starts]
    totals = np.bincount(owners, areas)[owners]
    scales = np.divide(shares[owners], totals, out=np.zeros(len(starts)), where=totals != 0)
    bounds = [
        extreme.reduceat(axis, starts) for extreme in (np.minimum, np.maximum) for axis in (x, y)
    ]
    northern = (poles[owners] > 0).astype(np.int64)
    return Rings(
        np.append(starts, len(x)), x, height, cells[owners], northern, scales, np.stack(bounds, 1)
    )


def _number_arcs(polygons: Integers, broken: NDArray[np.bool_]) -> Integers:
    """Number the runs between breaks; a polygon's last run joins its first."""
    starts = np.flatnonzero(np.diff(polygons, prepend=-1))
    so_far = np.cumsum(broken)
    breaks = np.diff(so_far[np.append(starts, len(polygons))])
    return (so_far[:-1] - so_far[starts][polygons]) % np.maximum(breaks, 1)[polygons]


def _unwrap(
    period: float, polygons: Integers, points: Floats, poles: Floats
) -> tuple[Integers, Floats]:
    """Make longitudes continuous round each ring, and close those that circle a pole."""
    starts = np.flatnonzero(np.diff(polygons, prepend=-1))
    ends = np.append(starts[1:], len(polygons))
    turns = np.cumsum(np.round(np.diff(points[0], prepend=0) / period))
    points[0] -= (turns - turns[starts][polygons]) * period
    winding = np.round((points[0, ends - 1] - points[0, starts]) / period)
    for ring in np.flatnonzero(winding)[::-1]:
        x, y, height = points[:, starts[ring]]
        far, pole = x + winding[ring] * period, poles[ring] * period / 4
        closure = np.array([[far, far, x], [y, pole, pole], [height, 0, 0]])
        points = np.insert(points, [ends[ring]] * 3, closure, axis=1)
        polygons = np.insert(polygons, [ends[ring]] * 3, ring)
    return polygons, points
