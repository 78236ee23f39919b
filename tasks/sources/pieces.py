"""The windows in which a source is decoded, and what all decoders do to their values."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import SourceError
from subzarr.layout.grid.types import Bounds
from subzarr.methods.overlaps import MAX_WIDTH, Pixels
from subzarr.tasks.regrid.edges import Edges, Middles
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.sources.files import Band, Header, SourceFile
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.sources.gaps import Nodata

Scaling = tuple[float | None, float | None]  # a scale and an offset, if they are given

_PIECE_VALUES = 2048 * 2048
_WHOLE_STACK, _STACK = 1 << 25, (1 << 23) - 1024  # values; the second fits within the heap
_LEAST_STACKED = 250_000  # pixels; smaller pieces would cost more than longer blocks save


class Piece(NamedTuple):
    """A fixed window of a file. Windows never depend on the column, so neither do values."""

    file: SourceFile
    row: int
    col: int
    shape: tuple[int, int]

    @property
    def transform(self) -> Transform:
        a, b, c, d, e, f = self.file.header.transform
        if not self.file.header.edges:
            return a, b, c + a * self.col + b * self.row, d, e, f + d * self.col + e * self.row
        cols, rows = self._edges
        wide, tall = ((at[-1] - at[0]) / (len(at) - 1) for at in (cols, rows))
        return a * wide, b, c + a * cols[0], d, e * tall, f + e * rows[0]

    @property
    def uneven(self) -> Edges | None:
        if not self.file.header.edges:
            return None
        tables = (np.array(at) - at[0] for at in self._edges)
        return Edges(*(at / at[-1] * (len(at) - 1) for at in tables))

    @property
    def middles(self) -> Middles | None:
        if not (edges := self.file.header.edges):
            return None
        tables = []
        for whole, start, count in zip(edges, (self.col, self.row), self.shape[::-1], strict=True):
            at = np.pad(whole, 1, "reflect", reflect_type="odd")[start : start + count + 3]
            tables.append(((at[1:] + at[:-1]) / 2 - at[1]) / (at[-2] - at[1]) * count)
        return Middles(*tables)

    @property
    def _edges(self) -> tuple[Sequence[float], Sequence[float]]:
        (cols, rows), (height, width) = self.file.header.edges, self.shape
        return cols[self.col : self.col + width + 1], rows[self.row : self.row + height + 1]

    @property
    def box(self) -> Bounds:
        header = self.file.header
        if self.shape == _full_shape(header):
            return header.box
        return footprint(header.crs, self.transform, self.shape)


class Reading(NamedTuple):
    """What to take from each file."""

    bands: tuple[int, ...]
    nodata: Nodata
    dtype: str
    scaling: Scaling = (None, None)  # in place of the file's
    run: str = ""  # decoded pixels serve only this run: a later one must see the files afresh


def _full_shape(header: Header) -> tuple[int, int]:
    return header.shape[0] + header.extra_rows, header.shape[1]


def steps_at_once(header: Header, planes: int) -> int:
    """How many steps, of so many `planes`, the cache can hold for all the columns that need them.

    It holds the whole of a small raster, or several pieces of whole blocks of a larger one.
    """
    pixels = max(
        _WHOLE_STACK // math.prod(header.shape),
        _STACK // max(math.prod(header.block), _LEAST_STACKED),
    )
    return 1 << max(pixels // planes, 1).bit_length() - 1


def pieces(file: SourceFile, planes: int, steps: int = 0) -> Iterator[Piece]:
    """The file in windows of whole blocks, as far as those are of a useful size.

    A series' are sized to be read for at most so many `steps` at once.
    """
    (height, width), values = _full_shape(file.header), _PIECE_VALUES // planes
    if steps:
        planes *= min(steps_at_once(file.header, planes), steps)
        # A block is decoded whole, however little of it a piece takes.
        block = math.prod(file.header.block)
        values = max(_STACK // planes, block if block * planes <= _WHOLE_STACK else 0)
    values = max(values, 1 << 16)
    if height * width <= values and width <= MAX_WIDTH:
        yield Piece(file, 0, 0, (height, width))
        return
    block_rows, block_cols = file.header.block
    cols = min(width, MAX_WIDTH)
    if block_cols < width:
        cols = min(_whole_blocks(math.isqrt(values), block_cols), cols)
    rows = _whole_blocks(max(values // cols, 1), block_rows)
    for row in range(0, height, rows):
        for col in range(0, width, cols):
            yield Piece(file, row, col, (min(rows, height - row), min(cols, width - col)))


def _whole_blocks(size: int, block: int) -> int:
    return size if block > 4 * size else max(size // block, 1) * block


def scaling_of(band: Band, given: Scaling) -> tuple[float, float]:
    scale, offset = given
    return band.scale if scale is None else scale, band.offset if offset is None else offset


def scaled(raw: NDArray, bands: Sequence[Band], reading: Reading) -> NDArray:
    scales, offsets = np.array([scaling_of(b, reading.scaling) for b in bands]).T[:, :, None, None]
    return raw * scales + offsets if (scales != 1).any() or offsets.any() else raw


def as_pixels(name: str, values: NDArray, invalid: NDArray[np.bool_], reading: Reading) -> Pixels:
    """`values`, which may be overwritten, with NaN for gaps. Those that do not fit raise."""
    with np.errstate(over="ignore"):
        pixels = values.astype(reading.dtype, copy=False)
    if values.itemsize == 8:
        exact = values.dtype.kind != "f" and reading.dtype == "float64"
        lost = (np.abs(pixels) >= 2.0**53 if exact else np.isinf(pixels)) & ~invalid
        if lost.any():
            raise SourceError(
                f"{name} holds {values[lost][0]}, which is too large; "
                "if it marks a gap, give it as --nodata"
            )
    if invalid.any():
        pixels[invalid] = np.nan
    return pixels
