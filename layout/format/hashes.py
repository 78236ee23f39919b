"""Content hashes: a tree along the cell hierarchy, so that no choice of storage changes them.

A leaf is the XXH3-128 of a subtree's values, a node that of its children's hashes, and a layer's
hash that of its type, its cell count and the base cells' hashes. The cost follows the data, since
a subtree that is all fill has a hash known from its size.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from subzarr.errors import InputError
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import default_fill
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.registry import DEFAULT_GRID, grid_named
from subzarr.layout.grid.types import Integers

_LEAF_CELLS = 4096  # at most
NODE_BYTES = 16

Nodes = Mapping[int, bytes]  # by rank, at one level


def leaf_layout(layout: Layout) -> Layout:
    """The layout whose columns are the tree's leaves."""
    depth = layout.grid.depth_for(_LEAF_CELLS)
    return Layout(layout.level, max(layout.level - depth, 0), layout.grid)


class HashTree:
    def __init__(self, layout: Layout, dtype: np.dtype, fill: Any) -> None:
        self._layout, self._leaves = layout, leaf_layout(layout)
        self._grid, self._dtype, self._fill = layout.grid, dtype, fill
        self._blanks: dict[tuple[int, int], bytes] = {}

    def column(self, column: int, values: NDArray) -> bytes:
        """A column's node for each plane of `values`, joined.

        A column that is shorter than a leaf is hashed as if it were one.
        """
        leaves, *levels = _spans(self._layout, column)
        nodes = []
        for data in _canonical(values).reshape(-1, values.shape[-1]):
            hashes = [xxh3_128_digest(data[span]) for span in leaves]
            for spans in levels:
                hashes = [xxh3_128_digest(b"".join(hashes[span])) for span in spans]
            nodes += hashes
        return b"".join(nodes)

    def leaves(self, ranks: Integers, values: NDArray) -> Nodes:
        """The hashes of whole leaves, whose values follow one another."""
        ranges, data = self._leaves.ranges(ranks), _canonical(values)
        ends = np.cumsum(ranges.stops - ranges.starts).tolist()
        spans = zip(ranks.tolist(), [0, *ends], ends, strict=False)
        return {rank: xxh3_128_digest(data[start:stop]) for rank, start, stop in spans}

    def root(self, nodes: Nodes, level: int) -> str:
        """The layer's hash, from nodes at one level. Those not given are all fill."""
        bases = self._complete(self._fold(nodes, level, 0), np.arange(self._grid.cell_count(0)), 0)
        header = f"{self._dtype.str} {self._layout.cell_count} ".encode()
        return xxh3_128_hexdigest(header + b"".join(bases))

    def _fold(self, nodes: Nodes, level: int, top: int) -> Nodes:
        for at in range(level, top, -1):
            ranks = np.fromiter(nodes, np.int64, len(nodes))
            parents = np.unique(self._grid.ancestor_rank(ranks, at, at - 1))
            children = self._grid.descendants(parents, at - 1, at)
            hashes = self._complete(nodes, children.ranks(), at)
            ends = np.cumsum(children.stops - children.starts).tolist()
            spans = zip(parents.tolist(), [0, *ends], ends, strict=False)
            nodes = {rank: xxh3_128_digest(b"".join(hashes[a:b])) for rank, a, b in spans}
        return nodes

    def _complete(self, nodes: Nodes, ranks: Integers, level: int) -> list[bytes]:
        ranges = self._grid.descendants(ranks, level, self._layout.level)
        sizes = zip(ranks.tolist(), (ranges.stops - ranges.starts).tolist(), strict=True)
        return [nodes.get(rank) or self._blank(rank, level, size) for rank, size in sizes]

    def _blank(self, rank: int, level: int, size: int) -> bytes:
        if (level, size) not in self._blanks:
            if level == self._leaves.ancestor_level:
                data = np.full(size, self._fill, self._dtype).tobytes()
            else:
                children = self._grid.descendants(rank, level, level + 1).ranks()
                data = b"".join(self._complete({}, children, level + 1))
            self._blanks[level, size] = xxh3_128_digest(data)
        return self._blanks[level, size]


_known_spans: dict[tuple[Layout, int], list[list[slice]]] = {}


def _spans(layout: Layout, column: int) -> list[list[slice]]:
    """From the leaves up, what each node takes of the level below. Equal lengths, equal trees."""
    key, grid, top = (layout, layout.column_length(column)), layout.grid, layout.ancestor_level
    if key not in _known_spans:
        levels = [layout.level, *range(max(leaf_layout(layout).ancestor_level, top), top - 1, -1)]
        found = []
        for finer, level in pairwise(levels):
            under = grid.descendants(grid.descendants(column, top, level).ranks(), level, finer)
            ends = np.cumsum(under.stops - under.starts).tolist()
            found.append([slice(start, stop) for start, stop in pairwise([0, *ends])])
        _known_spans[key] = found
    return _known_spans[key]


def join_planes(coordinates: Sequence[Sequence[str]], roots: Sequence[str]) -> str:
    """The hash of a layer with leading dimensions, from their labels and each plane's hash."""
    return xxh3_128_hexdigest(json.dumps([coordinates, roots], separators=(",", ":")).encode())


def _canonical(values: NDArray) -> Any:
    """Contiguous, with one spelling of NaN."""
    if values.dtype.kind == "f" and (absent := np.isnan(values)).any():
        values = values.copy()
        values[absent] = np.nan
    return np.ascontiguousarray(values)


def content_hash(
    values: ArrayLike,
    cells: ArrayLike | None = None,
    *,
    fill: Any = None,
    grid: str | Grid = DEFAULT_GRID,
    level: int | None = None,
) -> str:
    """The hash of a layer that holds `values` at `cells`, and fill elsewhere.

    Parameters
    ----------
    values
        A one-dimensional array, in the layer's type.
    cells
        Their ids, as integers or text. By default, every cell of a level, in id order.
    fill
        By default, that of a `Layer` of this type.
    grid
        The grid that the ids are of, or its name.
    level
        That of the ids, which HEALPix's do not state.

    Returns
    -------
    What `layer_hash` gives for a store of these values.
    """
    hierarchy = grid_named(grid)
    data = np.asarray(values)
    fill = default_fill(data.dtype) if fill is None else fill
    if cells is None:
        counts = [hierarchy.cell_count(n) for n in range(hierarchy.max_level + 1)]
        if data.ndim != 1 or len(data) not in counts:
            raise InputError(f"no level has cells of shape {data.shape}; say which cells these are")
        layout = leaf_layout(Layout(counts.index(len(data)), 0, grid))
        leaves, whole = np.arange(layout.column_count), data
    else:
        ids = hierarchy.from_text(cells, level)
        if ids.ndim != 1 or ids.shape != data.shape or not len(ids):
            raise InputError(
                f"cells of shape {ids.shape} do not match values of shape {data.shape}"
            )
        layout = leaf_layout(Layout(hierarchy.level_of(cells, level), 0, grid))
        ranks = layout.grid.rank(ids, layout.level)
        owners = layout.address(ranks)[0]
        leaves = np.unique(owners[np.diff(owners, prepend=-1) != 0])
        whole = np.full(len(ranges := layout.ranges(leaves)), fill, data.dtype)
        whole[ranges.count_below(ranks)] = data
    tree = HashTree(layout, data.dtype, fill)
    return tree.root(tree.leaves(leaves, whole), layout.ancestor_level)
