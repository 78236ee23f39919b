"""Decoding rasters a piece at a time, each piece once, into a bounded cache."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.windows import Window

from subzarr.cache import ArrayCache
from subzarr.errors import SourceError
from subzarr.layout.grid.types import Bounds
from subzarr.methods.overlaps import MAX_WIDTH, Pixels
from subzarr.tasks.cores import check_stop, waiting
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.sources import gaps
from subzarr.tasks.sources.files import Header, SourceFile
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.sources.gaps import Nodata
from subzarr.tasks.sources.opening import Files, open_raster

CACHE_BYTES = 256 << 20
_PIECE_VALUES = 2048 * 2048

_cache = ArrayCache(CACHE_BYTES)
_decoding: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
_lock = threading.Lock()


class Piece(NamedTuple):
    """A fixed window of a file. Windows never depend on the column, so neither do values."""

    file: SourceFile
    row: int
    col: int
    shape: tuple[int, int]

    @property
    def transform(self) -> Transform:
        a, b, c, d, e, f = self.file.header.transform
        return a, b, c + a * self.col + b * self.row, d, e, f + d * self.col + e * self.row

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
    run: str = ""  # decoded pixels serve only this run: a later one must see the files afresh


def _full_shape(header: Header) -> tuple[int, int]:
    return header.shape[0] + header.extra_rows, header.shape[1]


def pieces(file: SourceFile, bands: int) -> Iterator[Piece]:
    """The file in windows of whole blocks, as far as those are of a useful size."""
    (height, width), values = _full_shape(file.header), max(_PIECE_VALUES // bands, 1 << 16)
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


def decode_file(piece: Piece, reading: Reading) -> Pixels:
    file, header, name = piece.file, piece.file.header, piece.file.location.name
    if file.problem:
        raise SourceError(file.problem)
    top = min(piece.row, header.shape[0] - 1)
    rows = min(piece.shape[0], header.shape[0] - top)
    window = Window(piece.col, top, piece.shape[1], rows)
    with open_raster(Files(file.location, {url: size for url, size, _ in file.members})) as raster:
        _check_unchanged(name, header, raster)
        raw = raster.read(reading.bands, window=window)
        invalid = gaps.invalid_pixels(raster, header, raw, window, reading.bands, reading.nodata)
    pixels = physical_values(file, raw, invalid, reading)
    if rows < piece.shape[0]:
        pixels = np.pad(pixels, ((0, 0), (0, piece.shape[0] - rows), (0, 0)), "edge")
    return pixels


def physical_values(
    file: SourceFile, raw: NDArray, invalid: NDArray[np.bool_], reading: Reading
) -> Pixels:
    """`raw`, which may be overwritten, scaled and with NaN for gaps. Doubtful pixels raise."""
    header, name = file.header, file.location.name
    if not reading.nodata.rest_is_data:
        for values, absent in zip(raw, invalid, strict=True):
            gaps.check_declared(name, values[~absent] if absent.any() else values)
    scaling = {band.number: (band.scale, band.offset) for band in header.bands + header.alpha}
    scales, offsets = np.array([scaling[number] for number in reading.bands]).T[:, :, None, None]
    if (scales != 1).any() or offsets.any():
        raw = raw * scales + offsets
    with np.errstate(over="ignore"):
        pixels = raw.astype(reading.dtype, copy=False)
    if raw.itemsize == 8:
        exact = raw.dtype.kind != "f" and reading.dtype == "float64"
        lost = (np.abs(pixels) >= 2.0**53 if exact else np.isinf(pixels)) & ~invalid
        if lost.any():
            raise SourceError(
                f"{name} holds {raw[lost][0]}, which is too large; "
                "if it marks a gap, give it as --nodata"
            )
    if invalid.any():
        pixels[invalid] = np.nan
    return pixels


def _check_unchanged(name: str, header: Header, raster: rasterio.DatasetReader) -> None:
    a, b, _, d, e, _ = header.transform
    slack = 1e-3 * math.sqrt(abs(a * e - b * d)) / np.array([*header.shape[::-1], 1] * 2)
    moved = (np.abs(np.subtract(raster.transform[:6], header.transform)) > slack).any()
    if raster.shape != header.shape or moved:
        raise SourceError(
            f"{name} is not the raster that was planned: it has {raster.shape} pixels at "
            f"{raster.transform[:6]}, not {header.shape} at {header.transform}"
        )
    scaling = dict(enumerate(zip(raster.scales, raster.offsets, strict=True), 1))
    if any(scaling.get(band.number) != (band.scale, band.offset) for band in header.bands):
        raise SourceError(f"{name} is not the raster that was planned: its bands have changed")


Decoder = Callable[[Piece, Reading], Pixels]


def read(piece: Piece, reading: Reading, decode: Decoder = decode_file) -> Pixels:
    """Physical values (bands, rows, columns), NaN where not valid. The array is shared."""
    check_stop()
    key = piece.file.location.name, *piece[1:], repr(reading)
    if (pixels := _cache.get(key)) is not None:
        return pixels
    with _lock:
        turn = _decoding.setdefault(key, threading.Semaphore())
    if not turn.acquire(blocking=False):
        with waiting():
            turn.acquire()
    try:
        if (pixels := _cache.get(key)) is None:
            _cache.put(key, pixels := decode(piece, reading))
        return pixels
    finally:
        turn.release()


def forget(reading: Reading) -> None:
    """Free the pixels of a run that is over."""
    _cache.drop_where(lambda key: key[-1] == repr(reading))
