"""What subzarr asks of a grid. A grid subclasses these, and gets the methods that have a body.

Outside its own folder a cell is known by its *rank*: its place among the cells of its level, in
ascending order of id. Every subtree must be one range of ranks.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid import checks
from subzarr.layout.grid.placement import Placement, lonlats
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Cells, Floats, Integers


class Hierarchy(Protocol):
    """The arithmetic of ranks, which is all that a `Layout` needs. Arguments may be arrays."""

    max_level: int
    aperture: int  # the children of a regular cell
    is_uniform: bool  # whether every cell is regular, so that a store needs only one dimension

    def cell_count(self, level: int) -> int:
        """The number of cells on the Earth at `level`."""

    def first_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        """The rank at level `finer` where each subtree starts; one past the end maps likewise."""

    def central_descendant(self, ranks: Any, level: int, finer: int) -> Any:
        """The rank at level `finer` of the descendant that holds each cell's centre."""

    def ancestor_rank(self, ranks: Any, level: int, coarser: int) -> Any:
        """The rank of each cell's ancestor at level `coarser`."""

    def rank(self, cells: ArrayLike, level: int) -> Integers:
        """The rank of each of `cells`, which are ids of `level` as integers or text."""

    def unrank(self, ranks: ArrayLike, level: int) -> Cells:
        """The id of the cell at each of `ranks` of `level`."""

    def descendants(self, ranks: ArrayLike, level: int, finer: int) -> Ranges:
        """The ranks at level `finer` under each of `ranks` of `level`: a range for each."""
        ranks = np.atleast_1d(ranks)
        return Ranges(*self.first_descendant(np.array([ranks, ranks + 1]), level, finer))

    def depth_for(self, cells: int) -> int:
        """The depth of the largest subtree that has at most so many `cells`."""
        return next(depth for depth in itertools.count() if self.aperture ** (depth + 1) > cells)

    def check_level(self, level: int, name: str = "level") -> int:
        """`level` as an int; raises `InputError`, calling it `name`, if the grid has no such."""
        if not isinstance(level, int | np.integer) or not 0 <= level <= self.max_level:
            raise InputError(
                f"{name} must be a whole number from 0 to {self.max_level}, not {level!r}"
            )
        return int(level)


class Lattice(Protocol):
    """A grid's cells as a regular pattern in a plane, which the fast kernel fits to a raster's.

    Points are complex numbers, in *steps*: the distance between neighbouring centres of a level.
    """

    fit_depth: int  # of the largest subtree that one fit may describe
    patch_depth: int  # of the subtrees that are weighed together; at most 384 cells
    corners: NDArray[np.complex128]  # of a cell, anticlockwise from its centre; at most six
    cell_area: float  # in square steps
    reach: float  # no part of a subtree is more steps than this from its root's centre

    def step(self, level: int) -> complex:
        """The length and direction of a step of `level`, in any one unit."""

    def descendant_offsets(self, level: int, depth: int) -> NDArray[np.complex128]:
        """The centres `depth` levels under a regular cell, in id order, in steps of its `level`."""

    def points_around(self, ranks: Integers, level: int, offsets: NDArray[np.complex128]) -> Floats:
        """Unit vectors (cells, offsets, 3) at `offsets` from the centre of each cell."""

    def is_regular(self, ranks: Integers, level: int) -> NDArray[np.bool_]:
        """Whether each cell's subtree follows the pattern."""


class Grid(Hierarchy, Protocol):
    """A hierarchy of cells that is placed on the Earth. Equal grids compare and hash as equal.

    Where a `level` is optional, it is needed only for ids that do not state their own.
    """

    family: str  # its `name` in a store's attributes
    title: str  # for people
    column_depth: int  # of a column, unless the user chooses
    largest_cell: float  # that a default level may have, in pixels
    lattice: Lattice

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """What `--grid` takes for it."""

    @property
    def aliases(self) -> tuple[str, ...]:
        """What else `--grid` takes for it."""

    @property
    def placement(self) -> Placement:
        """From longitude and latitude to the unit sphere that its vectors are on."""

    def attributes(self, level: int) -> dict[str, Any]:
        """What a store of `level` says of its grid, under `dggs`."""

    def xdggs_attributes(self, level: int) -> dict[str, Any]:
        """The same, as xdggs keeps it on a coordinate of ids."""

    def cf_attributes(self, level: int) -> dict[str, Any]:
        """The same as a CF grid mapping; empty if CF has none for this grid."""
        return {}

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        """The grid that either kind of `attributes` describes; raises `FormatError` if none."""

    def from_text(self, cells: ArrayLike, level: int | None = None) -> Cells:
        """Checked ids from `cells` given as text or integers, all of `level` if that is given."""

    def to_text(self, cells: ArrayLike) -> NDArray[np.str_]:
        """Each of `cells` as text."""

    def to_keys(self, cells: Cells) -> NDArray:
        """`cells` in the form that this grid's users join tables on."""
        return cells

    def levels(self, cells: ArrayLike) -> NDArray[np.int8]:
        """The level that each of `cells` states."""

    def level_of(self, cells: ArrayLike, otherwise: int | None = None) -> int:
        """The level that the first of `cells` states, or `otherwise` if such ids state none."""
        return int(self.levels(checks.first(cells))[0])

    def ancestors(self, cells: ArrayLike, level: int, from_level: int | None = None) -> Cells:
        """The id of the ancestor at `level` of each of `cells`, which are of `from_level`."""

    def cell_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Cells:
        """The id of the cell of `level` that holds each point; `lon` and `lat` are degrees."""

    def centers(self, cells: ArrayLike, level: int | None = None) -> tuple[Floats, Floats]:
        """The longitudes and latitudes of the centres of `cells`, which are of `level`."""

    def corners(self, cells: ArrayLike, level: int | None = None) -> Floats:
        """Anticlockwise rings (..., corners, 2) of lon and lat. A short one repeats its last."""

    def center_vectors(self, ranks: Integers, level: int) -> Floats:
        """The centres as unit vectors (cells, 3)."""

    def outlines(self, ranks: Integers, level: int) -> Iterator[tuple[Integers, Floats]]:
        """In groups: places among `ranks`, and those cells' vertices as (cells, vertices, 3).

        Great circles join the vertices, which neighbours share. A vertex may be repeated. Past
        ten, their number is a power of two.
        """

    def cell_area(self, level: int) -> float:
        """A regular cell's mean area at `level`, in square metres."""

    def areas_under(self, ranks: Integers, level: int, finer: int) -> Floats | None:
        """The areas of the descendants of `ranks` at `finer`, in units of its `cell_area`.

        None on a grid whose cells count as equal.
        """
        return None

    def subtree_radius(self, level: int) -> float:
        """No part of a subtree of `level` is more degrees than this from its root's centre."""

    def center_points(self, ranks: Integers, level: int) -> tuple[Floats, Floats]:
        """The centres as longitudes and latitudes."""
        return lonlats(self.placement, self.center_vectors(ranks, level))

    def rank_at(self, lon: ArrayLike, lat: ArrayLike, level: int) -> Integers:
        """The rank of the cell of `level` that holds each point; `lon` and `lat` are degrees."""
        return self.rank(self.cell_at(lon, lat, level), level)

    def spacing(self, level: int) -> float:
        """The usual distance between neighbouring centres at `level`, in metres."""
        return math.sqrt(self.cell_area(level) / self.lattice.cell_area)

    @property
    def usual_column_length(self) -> int:
        """The cells in a regular column of the default depth."""
        return self.aperture**self.column_depth


@lru_cache(4096)  # a series asks again for each block of steps
def span_of(grid: Grid, rank: int, level: int, finer: int) -> range:
    """The ranks at level `finer` under one cell."""
    found = grid.descendants(rank, level, finer)
    return range(found.starts[0], found.stops[0])
