"""Which columns to write, from which pieces of which files, and in what order."""

import math
import uuid
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import shapely
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from subzarr.errors import InputError
from subzarr.layout.grid import regions
from subzarr.layout.grid.types import WORLD, Floats, Integers
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.regrid.mosaic import Raster, sheet_of
from subzarr.tasks.sources import footprints, reading
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.reading import Piece

MAX_COLUMNS = 5_000_000
_MOST_PAIRS = 4 * MAX_COLUMNS


class Plan:
    """The columns whose footprints meet a source and the recipe's area, in ascending order.

    `decode` gives a piece's pixels.
    """

    def __init__(
        self,
        recipe: Recipe,
        files: Sequence[SourceFile],
        decode: reading.Decoder = reading.decode_file,
    ) -> None:
        self.recipe, self.files, layout = recipe, list(files), recipe.layout
        self._decode = decode
        self.pieces = [
            piece for file in files for piece in reading.pieces(file, len(recipe.outputs))
        ]
        self.boxes: Floats = np.array([piece.box for piece in self.pieces], float).reshape(-1, 4)
        self.reading = recipe.reading._replace(run=uuid.uuid4().hex)
        if recipe.regridding.weights == "blend":
            margins = self._blend_margins()
            self.boxes += np.hstack([-margins, margins])
        pairs = self._cover()
        if recipe.region:
            kept = regions.columns_meeting(
                layout.grid,
                recipe.area,
                np.unique(pairs[:, 1]),
                layout.ancestor_level,
                layout.level,
            )
            pairs = pairs[np.isin(pairs[:, 1], kept)]
        self._piece_numbers, columns = pairs[pairs[:, 1].argsort(kind="stable")].T
        self._starts = np.flatnonzero(np.diff(columns, prepend=-1, append=-1))
        self.columns: Integers = columns[self._starts[:-1]]
        if len(self.columns) > MAX_COLUMNS:
            raise _too_large()

    def _blend_margins(self) -> Floats:
        """A pixel reaches its neighbours' centres, and so does a raster that may hide it."""
        shapes = np.array([min(piece.shape) for piece in self.pieces]).reshape(-1, 1)
        pixels = (self.boxes[:, 2:] - self.boxes[:, :2]) / shapes
        sheets = [sheet_of(piece.file.header.crs, piece.transform) for piece in self.pieces]
        margins = pixels.copy()
        for number, later, _ in footprints.later_overlaps(self.boxes):
            others = [k for k in later if sheets[k] != sheets[number]]
            margins[others] = np.maximum(margins[others], 2 * pixels[number])
        return margins

    def _cover(self) -> Integers:
        layout, within = self.recipe.layout, WORLD
        if self.recipe.bbox:
            within = np.array(self.recipe.bbox)
        elif self.recipe.region:
            within = np.array(shapely.from_wkt(self.recipe.region).bounds)
        shares = _shares_of_the_earth(self.boxes, within) * layout.column_count
        if shares.max(initial=0) > MAX_COLUMNS or shares.sum() > _MOST_PAIRS:
            raise _too_large()  # at once, rather than after counting that far
        levels = layout.ancestor_level, layout.level
        pairs = layout.grid.cover(self.boxes, within, *levels, _MOST_PAIRS)
        if len(pairs) > _MOST_PAIRS:
            raise _too_large()
        return pairs

    @property
    def cell_count(self) -> int:
        return len(self.recipe.layout.ranges(self.columns))

    @property
    def covered_cell_count(self) -> int:
        """Roughly how many of those lie under a source."""
        share = _shares_of_the_earth(self.boxes[np.unique(self._piece_numbers)], WORLD).sum()
        return min(round(share * self.recipe.layout.cell_count), self.cell_count)

    def piece_numbers(self, column: int) -> list[int]:
        """The pieces that a planned column is made from, earliest first."""
        i = self.columns.searchsorted(column)
        return self._piece_numbers[self._starts[i] : self._starts[i + 1]].tolist()

    def rasters(self, column: int) -> list[Raster]:
        """Those pieces, ready to be regridded."""
        found = []
        for number in self.piece_numbers(column):
            piece = self.pieces[number]
            crs, read = (
                piece.file.header.crs,
                partial(reading.read, piece, self.reading, self._decode),
            )
            found.append(Raster(crs, piece.transform, piece.shape, self.boxes[number], read))
        return found

    def used_files(self) -> list[SourceFile]:
        used = {id(self.pieces[number].file) for number in np.unique(self._piece_numbers).tolist()}
        return [file for file in self.files if id(file) in used]

    def replace_files(self, files: Sequence[SourceFile]) -> None:
        """Keep these files alone, which include all that are used, and take their versions."""
        by_name = {file.location.name: file for file in files}
        self.files = list(files)
        self.pieces = [
            Piece(by_name.get(piece.file.location.name, piece.file), *piece[1:])
            for piece in self.pieces
        ]

    @cached_property
    def fingerprints(self) -> NDArray[np.uint64]:
        """By column, a hash of its files' contents and order."""
        if not len(self.columns):
            return np.empty(0, np.uint64)
        by_file = {
            file.location.name: xxh3_64_intdigest(file.content.encode()) for file in self.files
        }
        hashes = np.array(
            [by_file.get(piece.file.location.name, 0) for piece in self.pieces], np.uint64
        )
        places = np.arange(self._starts[-1]) - np.repeat(self._starts[:-1], np.diff(self._starts))
        weighted = hashes[self._piece_numbers] * (2 * places + 1).astype(np.uint64)
        return np.add.reduceat(weighted, self._starts[:-1]) + np.uint64(self.recipe.amendments)

    def pixels_per_column(self) -> float:
        used = np.unique(self._piece_numbers).tolist()
        return sum(math.prod(self.pieces[n].shape) for n in used) / max(len(self.columns), 1)

    def in_sweep_order(self, columns: Integers) -> Integers:
        """Bands of latitude from west to east, as tall as lets the cache keep the sweep's front."""
        if not len(columns):
            return columns
        layout, wanted = self.recipe.layout, self.recipe.reading
        values = np.percentile([math.prod(piece.shape) for piece in self.pieces], 90) * len(
            wanted.bands
        )
        cached = reading.CACHE_BYTES / (values * np.dtype(wanted.dtype).itemsize)
        piece_height = np.percentile(self.boxes[:, 3] - self.boxes[:, 1], 90)
        height = max(cached / 2.5 - 1, 1) * piece_height
        lon, lat = layout.grid.centers(layout.grid.unrank(columns, layout.ancestor_level))
        bands = (lat - lat.min()) // max(height, 1e-9)
        return columns[np.lexsort((np.where(bands % 2, -lon, lon), bands))]


def _shares_of_the_earth(boxes: Floats, within: Floats) -> Floats:
    """The area that each box has in common with `within`."""
    turns = np.array([[-360], [0], [360]])
    widths = np.minimum(boxes[:, 2] + turns, within[2]) - np.maximum(boxes[:, 0] + turns, within[0])
    south, north = np.sin(np.radians(np.clip(boxes[:, 1::2], within[1], within[3]))).T
    return np.maximum(widths, 0).sum(axis=0) / 360 * (north - south) / 2


def _too_large() -> InputError:
    return InputError(
        f"the plan is past the limit of {MAX_COLUMNS:,} columns; "
        "use a coarser --level or --ancestor-level, or a smaller --bbox"
    )
