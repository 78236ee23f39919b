"""An array in memory as a source."""

import math
from typing import Any, NamedTuple

import numpy as np
import rasterio

from subzarr.errors import InputError
from subzarr.methods.overlaps import Pixels
from subzarr.tasks.regrid.frames import Transform, plane_bounds
from subzarr.tasks.sources.files import Band, Header, Location, SourceFile
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.sources.gaps import equals_marker
from subzarr.tasks.sources.headers import check_degrees
from subzarr.tasks.sources.reading import Piece, Reading, physical_values

NAME = "the array"


class ArraySource(NamedTuple):
    """`values` are (..., rows, columns), masked or not. Each leading index is a band."""

    values: Any
    transform: Transform
    crs: str
    like: Band = Band(1, "")  # the nodata value, scale and units of every band
    block: tuple[int, int] | None = None  # of the file that it came from
    markers: tuple[float, ...] = ()  # every value that it declares as a gap

    @property
    def dtype(self) -> np.dtype:
        """The nearest type that a file could have."""
        own = np.dtype(self.values.dtype)
        if own.kind not in "biuf":
            raise InputError(f"{NAME} holds {own}; convert it to real numbers")
        size = min(max(own.itemsize, 4), 8) if own.kind == "f" else own.itemsize
        return np.dtype(f"{'u' if own.kind == 'b' else own.kind}{size}")

    def describe(self) -> SourceFile:
        if len(self.values.shape) < 2 or 0 in self.values.shape:
            raise InputError(f"{NAME} needs rows and columns, but its shape is {self.values.shape}")
        shape, count = self.values.shape[-2:], math.prod(self.values.shape[:-2])
        check_degrees(NAME, self.crs, plane_bounds(self.transform, shape))
        bands = tuple(self.like._replace(number=i + 1, dtype=self.dtype.name) for i in range(count))
        box = footprint(self.crs, self.transform, shape)
        header = Header(self.crs, self.transform, shape, self.block or (1, shape[1]), bands, box)
        return SourceFile(Location(NAME), header)

    def decode(self, piece: Piece, reading: Reading) -> Pixels:
        rows, cols = piece.shape
        window = np.asanyarray(
            self.values[..., piece.row : piece.row + rows, piece.col : piece.col + cols]
        )
        raw = np.array(window, self.dtype, order="C").reshape(-1, rows, cols)  # always a copy
        invalid = ~np.isfinite(raw) | np.ma.getmaskarray(window).reshape(raw.shape)
        for marker in (*self.markers, *reading.nodata.values):
            invalid |= equals_marker(raw, marker)
        return physical_values(piece.file, raw, invalid, reading)


def parse_transform(given: Any) -> Transform:
    """From an `Affine`, or six numbers in its order or in GDAL's."""
    try:
        terms = tuple(map(float, given))
    except (TypeError, ValueError):
        terms = ()
    if len(terms) == 6:
        as_affine, as_gdal = terms[1] == terms[3] == 0, terms[2] == terms[4] == 0
        if as_affine == as_gdal:
            raise InputError(
                f"the transform {terms} could be in Affine's order or in GDAL's; "
                "give Affine(*terms) or Affine.from_gdal(*terms)"
            )
        terms = tuple(rasterio.Affine.from_gdal(*terms) if as_gdal else rasterio.Affine(*terms))
    if len(terms) != 9 or not np.isfinite(terms).all() or rasterio.Affine(*terms[:6]).is_degenerate:
        raise InputError(
            f"the transform must be an Affine whose pixels have an area, not {given!r}"
        )
    a, b, c, d, e, f = terms[:6]
    return a, b, c, d, e, f
