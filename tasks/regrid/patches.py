"""Blocks of cells on which the map into a raster's plane is a quadratic.

A column is a regular lattice under a smooth map, so a few exact points describe thousands of
cells. Blocks are subtrees, fitted from a fixed depth down, so a cell's patch never depends on the
column. Where a fit is poor (a projection's bend, an odd cell or a pole) the block is split.

A fit is a (2, 6) array: x and y in the terms 1, u, v, u², uv, v², where u + iv is the offset from
the patch's centre in steps of the finest lattice.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.jit import kernel
from subzarr.layout.grid.cover import may_meet
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.types import Floats
from subzarr.tasks.regrid.frames import Frame, Transform
from subzarr.tasks.regrid.subtree import Subtree

MAX_WINDOW = 256  # pixels in the box around a cell; beyond it, scan lines are more exact

# A hexagon around the block, where any bend across it must show, and one inside it.
_RING = np.exp(1j * np.pi / 3 * np.arange(6))
_SAMPLES = np.concatenate([[0], _RING, 0.55 * _RING * np.exp(1j * np.pi / 6)])
_TERMS = np.stack(
    [
        _SAMPLES.real**p * _SAMPLES.imag**q
        for p, q in ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    ],
    axis=1,
)
_SOLVE = np.linalg.pinv(_TERMS)
_DEGREES = np.array([0, 1, 1, 2, 2, 2])


class Tolerance(NamedTuple):
    misfit: float  # in steps; a mean moves by at most 1.3 times this much of its pixels' spread
    bend: float  # the map's relative change over a step; a mean moves by 0.12 times this


class Patches(NamedTuple):
    fits: Floats
    firsts: NDArray[np.int64]  # the place of each patch's first cell in the subtree
    sizes: NDArray[np.int64]
    depths: NDArray[np.int64]
    u: NDArray[np.float32]  # by depth, of each of a patch's cells; a row runs on past a small one
    v: NDArray[np.float32]
    corners: tuple  # (u, v) pairs; a tuple, so that the loops over them unroll
    cell_area: float
    reach: float


@cache
def _offsets(grid: Grid, level: int, depth: int, skip: int = 0) -> NDArray[np.complex128]:
    """Centres of a block's subtrees of depth `skip`, in steps of `level`."""
    top, lattice = level - depth, grid.lattice
    return lattice.descendant_offsets(top, depth - skip) * lattice.step(top) / lattice.step(level)


@cache
def _cell_offsets(grid: Grid, level: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`Patches.u` and `v`. A small patch is like the first subtree of the largest."""
    most = min(level, grid.lattice.patch_depth)
    centres = [_offsets(grid, level, most, depth)[:1] for depth in range(most + 1)]
    cells = _offsets(grid, level, most) - np.array(centres)
    return cells.real.astype(np.float32), cells.imag.astype(np.float32)


def fit(
    subtree: Subtree, frame: Frame, to_pixels: Transform, boxes: Floats, tolerance: Tolerance
) -> tuple[Patches, NDArray[np.int64]]:
    """Patches for the cells near `boxes`, and the ranks of those that no patch describes."""
    grid, lattice, leaves, wanted = subtree.grid, subtree.grid.lattice, subtree.level, subtree.ranks
    fits, firsts, cuts = [np.empty((0, 2, 6))], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    top = max(leaves - lattice.fit_depth, 0)
    ranks = np.array(subtree.at(top))
    for level in range(top, leaves + 1):
        inside = subtree.at(level)
        ranks = ranks[(ranks >= inside.start) & (ranks < inside.stop)]
        if (depth := leaves - level) > 1 or level == top:  # smaller blocks cost less than the test
            ranks = ranks[may_meet(grid, ranks, level, boxes)]
        if not depth or not len(ranks):
            break
        radius = lattice.reach * grid.aperture ** (depth / 2) / math.cos(math.pi / 6)
        samples = _SAMPLES * radius * lattice.step(leaves) / lattice.step(level)
        x, y = frame.place(lattice.points_around(ranks, level, samples))
        found, good = _fit(frame.beside(x, x[:, :1]), y, radius, to_pixels, tolerance)
        good &= lattice.is_regular(ranks, level)
        cut = min(depth, lattice.patch_depth)
        starts = grid.first_descendant(ranks[good], level, leaves) - wanted.start
        starts = np.add.outer(
            starts, np.arange(0, grid.aperture**depth, grid.aperture**cut)
        ).ravel()
        kept = (starts >= 0) & (starts < len(wanted))
        fits.append(_recentre(found[good], _offsets(grid, leaves, depth, cut))[kept])
        firsts.append(starts[kept])
        cuts.append(np.full(kept.sum(), cut))
        ranks = grid.descendants(ranks[~good], level, level + 1).ranks()
    corners = tuple((np.float32(z.real), np.float32(z.imag)) for z in lattice.corners)
    depths = np.concatenate(cuts)
    found_all = np.concatenate(fits), np.concatenate(firsts), grid.aperture**depths, depths
    cells = _cell_offsets(grid, leaves)
    return Patches(*found_all, *cells, corners, lattice.cell_area, lattice.reach), ranks


@kernel
def _fit(
    x: Floats, y: Floats, radius: float, to_pixels: Transform, tolerance: Tolerance
) -> tuple[Floats, NDArray[np.bool_]]:
    """Least squares by hand: BLAS would round differently with the number of blocks."""
    fits, good = np.zeros((len(x), 2, 6)), np.empty(len(x), np.bool_)
    for i in range(len(x)):
        for k in range(len(_SAMPLES)):
            for term in range(6):
                fits[i, 0, term] += _SOLVE[term, k] * (x[i, k] - x[i, 0])
                fits[i, 1, term] += _SOLVE[term, k] * (y[i, k] - y[i, 0])
        misfit = 0.0
        for k in range(len(_SAMPLES)):
            dx, dy = x[i, k] - x[i, 0], y[i, k] - y[i, 0]
            for term in range(6):
                dx -= _TERMS[k, term] * fits[i, 0, term]
                dy -= _TERMS[k, term] * fits[i, 1, term]
            misfit = max(misfit, _squared_steps(fits, i, dx, dy) * radius**2)
        bend = 0.0
        for term in range(6):
            fits[i, 0, term] /= radius ** _DEGREES[term]
            fits[i, 1, term] /= radius ** _DEGREES[term]
        for term in range(3, 6):
            bend += (2 - (term == 4)) * _squared_steps(fits, i, fits[i, 0, term], fits[i, 1, term])
        fits[i, 0, 0] += x[i, 0]
        fits[i, 1, 0] += y[i, 0]
        window = 1.0
        for along_x, along_y in (to_pixels[0:2], to_pixels[3:5]):
            per_u = along_x * fits[i, 0, 1] + along_y * fits[i, 1, 1]
            per_v = along_x * fits[i, 0, 2] + along_y * fits[i, 1, 2]
            window *= 2 + 1.2 * math.sqrt(per_u**2 + per_v**2)
        smooth = misfit <= tolerance.misfit**2 and bend <= tolerance.bend**2  # False for NaN
        good[i] = smooth and window <= MAX_WINDOW
    return fits, good


@kernel
def _squared_steps(fits: Floats, i: int, dx: float, dy: float) -> float:
    """The squared length of a move in the plane, measured on the lattice."""
    xu, xv, yu, yv = fits[i, 0, 1], fits[i, 0, 2], fits[i, 1, 1], fits[i, 1, 2]
    return ((yv * dx - xv * dy) ** 2 + (xu * dy - yu * dx) ** 2) / (xu * yv - xv * yu) ** 2


@kernel
def expand(terms: tuple, u: float, v: float) -> tuple[float, float, float]:
    """A quadratic's value at (u, v), and its slopes there."""
    one, per_u, per_v, uu, uv, vv = terms
    half_u, half_v = per_u + uu * u + uv * v, per_v + vv * v
    return one + half_u * u + half_v * v, half_u + uu * u, half_v + vv * v + uv * u


@kernel
def terms_of(fits: Floats, i: int, axis: int) -> tuple:
    f = fits[i, axis]
    return f[0], f[1], f[2], f[3], f[4], f[5]


@kernel
def _recentre(fits: Floats, centres: NDArray[np.complex128]) -> Floats:
    moved = np.empty((len(fits) * len(centres), 2, 6))
    for i in range(len(fits)):
        for axis in range(2):
            terms = terms_of(fits, i, axis)
            for k, centre in enumerate(centres):
                for term, value in enumerate(expand(terms, centre.real, centre.imag) + terms[3:]):
                    moved[i * len(centres) + k, axis, term] = value
    return moved


@kernel
def measure(patches: Patches, areas: Floats, y: Floats) -> None:
    """Write each cell's area in the plane, and the y of its centre."""
    for i, first in enumerate(patches.firsts):
        x_terms, y_terms = terms_of(patches.fits, i, 0), terms_of(patches.fits, i, 1)
        u, v = patches.u[patches.depths[i]], patches.v[patches.depths[i]]
        for k in range(patches.sizes[i]):
            _, xu, xv = expand(x_terms, u[k], v[k])
            y[first + k], yu, yv = expand(y_terms, u[k], v[k])
            areas[first + k] = abs(xu * yv - xv * yu) * patches.cell_area
