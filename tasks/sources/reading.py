"""Decoding rasters a piece at a time, each piece once, into a bounded cache."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import rasterio
from rasterio.windows import Window

from subzarr.cache import ArrayCache
from subzarr.errors import SourceError
from subzarr.extras import needs_extra
from subzarr.methods.overlaps import Pixels
from subzarr.tasks.cores import check_stop, waiting
from subzarr.tasks.sources import gaps
from subzarr.tasks.sources.files import Header, SourceFile
from subzarr.tasks.sources.opening import Files, open_raster
from subzarr.tasks.sources.pieces import Piece, Reading, as_pixels, scaled

CACHE_BYTES = 256 << 20

Decoder = Callable[[Piece, Reading], Pixels]
Part = tuple[SourceFile, tuple[int, ...]]  # some bands of a raster, or planes of a variable

_cache = ArrayCache[Pixels](CACHE_BYTES)


def decode_file(piece: Piece, reading: Reading) -> Pixels:
    file, header, name = piece.file, piece.file.header, piece.file.location.name
    if file.problem:
        raise SourceError(file.problem)
    if header.variable:
        with needs_extra("netcdf", name):
            from subzarr.tasks.sources.cubes.cube_files import decode_cube

        return decode_cube(piece, reading)
    top = min(piece.row, header.shape[0] - 1)
    rows = min(piece.shape[0], header.shape[0] - top)
    window = Window(piece.col, top, piece.shape[1], rows)
    with open_raster(Files(file.location, {url: size for url, size, _ in file.members})) as raster:
        _check_unchanged(name, header, raster)
        raw = raster.read(reading.bands, window=window)
        invalid = gaps.invalid_pixels(raster, header, raw, window, reading.bands, reading.nodata)
    if not reading.nodata.rest_is_data:
        gaps.check_planes_declared(name, raw, invalid)
    bands = {band.number: band for band in header.bands + header.alpha}
    values = scaled(raw, [bands[number] for number in reading.bands], reading)
    pixels = as_pixels(name, values, invalid, reading)
    if rows < piece.shape[0]:
        pixels = np.pad(pixels, ((0, 0), (0, piece.shape[0] - rows), (0, 0)), "edge")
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


def read(
    window: Piece, parts: Sequence[Part], reading: Reading, decode: Decoder = decode_file
) -> Pixels:
    """Physical values (planes, rows, columns), NaN where not valid. The array is shared.

    The planes are those of `parts`, whose files all lie where the `window`'s does.
    """
    check_stop()

    def stack() -> Pixels:
        found = [decode(window._replace(file=f), reading._replace(bands=b)) for f, b in parts]
        return np.concatenate(found) if len(found) > 1 else found[0]

    key = (
        tuple((file.name, bands) for file, bands in parts),
        *window[1:],
        repr(reading),
        reading.run,
    )
    return _cache.made(key, stack, waiting)


def forget(run: str) -> None:
    """Free the pixels of a run that is over."""
    _cache.drop_where(lambda key: key[-1] == run)
