"""Which columns to write, from which pieces of which files."""

import math
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np
import shapely

from subzarr.errors import InputError
from subzarr.layout.format.dimensions import LONGEST_BLOCK
from subzarr.layout.grid import regions
from subzarr.layout.grid.cover import cover
from subzarr.layout.grid.types import WORLD, Floats, Integers
from subzarr.tasks.planning.recipe import Field, Recipe
from subzarr.tasks.planning.stacks import Claim, Stack, stacks_of
from subzarr.tasks.regrid.mosaic import Raster, sheet_of
from subzarr.tasks.sources import footprints, reading
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.pieces import pieces

MAX_COLUMNS = 5_000_000
_MOST_PAIRS = 4 * MAX_COLUMNS

PieceClaim = tuple[int, Claim]  # with the piece's number


class Plan:
    """The columns whose footprints meet a source and the recipe's area, in ascending order.

    `steps` are a series' axis, and `decode` gives a piece's pixels.
    """

    def __init__(
        self,
        recipe: Recipe,
        files: Sequence[SourceFile],
        steps: Sequence[int] = (),
        decode: reading.Decoder = reading.decode_file,
    ) -> None:
        self.recipe, self.files, self.steps = recipe, list(files), tuple(steps)
        self.decode, self.run, layout = decode, uuid.uuid4().hex, recipe.layout
        self.has_moved = False  # whether sources are in a new place since the last build
        self.stacks = stacks_of(recipe, files)
        by_stack = [
            list(
                pieces(
                    stack.example,
                    len(stack.field.reading.bands),
                    LONGEST_BLOCK * stack.field.is_series,
                )
            )
            for stack in self.stacks
        ]
        self.pieces = list(chain.from_iterable(by_stack))
        self.stack_numbers = np.repeat(
            np.arange(len(by_stack)), np.array([*map(len, by_stack)], int)
        )  # by piece
        self.boxes: Floats = np.array([piece.box for piece in self.pieces], float).reshape(-1, 4)
        if any(method.weights == "blend" for method in recipe.methods):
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
        # Each column's pieces, one column after another, and where those of each begin.
        self.pairs, columns = pairs[pairs[:, 1].argsort(kind="stable")].T
        self.starts = np.flatnonzero(np.diff(columns, prepend=-1, append=-1))
        self.columns: Integers = columns[self.starts[:-1]]
        if len(self.columns) > MAX_COLUMNS:
            raise _too_large()

    def _blend_margins(self) -> Floats:
        """A pixel reaches its neighbours' centres, and so does a raster that may hide it."""
        shapes = np.array([min(piece.shape) for piece in self.pieces]).reshape(-1, 1)
        pixels = (self.boxes[:, 2:] - self.boxes[:, :2]) / shapes
        for number, uneven in enumerate(piece.middles for piece in self.pieces):
            pixels[number] *= max(np.diff(table).max() for table in uneven) if uneven else 1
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
        pairs = cover(layout.grid, self.boxes, within, *levels, _MOST_PAIRS)
        if len(pairs) > _MOST_PAIRS:
            raise _too_large()
        return pairs

    @property
    def cell_count(self) -> int:
        return len(self.recipe.layout.ranges(self.columns))

    @property
    def covered_cell_count(self) -> int:
        """Roughly how many of those lie under a source."""
        share = _shares_of_the_earth(self.boxes[np.unique(self.pairs)], WORLD).sum()
        return min(round(share * self.recipe.layout.cell_count), self.cell_count)

    @property
    def block_count(self) -> int:
        return -(-len(self.steps) // self.recipe.block_length) if self.recipe.time else 1

    def segments(self, blocks: Iterable[int] | None = None) -> Integers:
        """Those that must have objects, in every block or in some."""
        kept = set(range(self.block_count)).intersection(
            range(self.block_count) if blocks is None else blocks
        )
        return self.recipe.layout.segments(self.columns, sorted(kept))

    def slots(self, field: Field, segment: int) -> range:
        """The places on the axis that a segment has room for."""
        length = self.recipe.block_length if field.is_series else 1
        return range(start := self.recipe.layout.block_of(segment) * length, start + length)

    def fields(self, segment: int) -> list[Field]:
        """Those with objects in a segment."""
        is_first = segment < self.recipe.layout.column_count
        return [field for field in self.recipe.fields.values() if field.is_series or is_first]

    def piece_numbers(self, column: int, field: Field | None = None) -> list[int]:
        """The pieces that a planned column is made from, earliest first."""
        i = self.columns.searchsorted(column)
        numbers = self.pairs[self.starts[i] : self.starts[i + 1]].tolist()
        return [n for n in numbers if field in (None, self.stacks[self.stack_numbers[n]].field)]

    def claims(self, column: int, field: Field, slots: Iterable[int]) -> list[list[PieceClaim]]:
        """For each of `slots`, the pieces and files that make a column, earliest first."""
        stacks = {n: self._claims[self.stack_numbers[n]] for n in self.piece_numbers(column, field)}
        found = ([(n, c) for n, own in stacks.items() for c in own.get(slot, ())] for slot in slots)
        return [sorted(pairs, key=lambda pair: pair[1].rank) for pairs in found]

    @cached_property
    def _claims(self) -> list[dict[int, list[Claim]]]:
        return [stack.claims(self.slot_of) for stack in self.stacks]

    @cached_property
    def slot_of(self) -> dict[int, int]:
        return {step: slot for slot, step in enumerate(self.steps)}

    def raster(self, number: int, parts: Sequence[reading.Part]) -> Raster:
        """A piece, ready to be regridded, with the planes of some files that lie there."""
        piece, field = self.pieces[number], self.stacks[self.stack_numbers[number]].field
        read = partial(
            reading.read, piece, parts, field.reading._replace(run=self.run), self.decode
        )
        crs = piece.file.header.crs
        return Raster(
            crs, piece.transform, piece.shape, self.boxes[number], read, piece.uneven, piece.middles
        )

    def used_stacks(self) -> list[Stack]:
        return [self.stacks[n] for n in np.unique(self.stack_numbers[self.pairs]).tolist()]

    def used_files(self) -> list[SourceFile]:
        used = {id(file) for stack in self.used_stacks() for file in stack.files.values()}
        return [file for file in self.files if id(file) in used]

    def replace_files(self, kept: Sequence[SourceFile], versions: Sequence[SourceFile]) -> None:
        """Keep some files alone, which include all that are used, and take their `versions`."""
        self.files, new = list(versions), dict(zip(map(id, kept), versions, strict=True))
        for stack in self.stacks:
            stack.files = {rank: new.get(id(file), file) for rank, file in stack.files.items()}
        vars(self).pop("_claims", None)

    def pixels_per_column(self) -> float:
        used = np.unique(self.pairs).tolist()
        return sum(math.prod(self.pieces[n].shape) for n in used) / max(len(self.columns), 1)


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
