"""An array in memory as a source."""

from typing import Any

import numpy as np
import rasterio
import xarray

from subzarr.errors import InputError
from subzarr.layout.format.layers import default_fill, widened
from subzarr.methods.overlaps import Pixels
from subzarr.tasks.regrid.frames import Transform
from subzarr.tasks.sources.cubes.placing import Context, Plane, own_crs, plane_of
from subzarr.tasks.sources.cubes.values import Meaning
from subzarr.tasks.sources.cubes.variables import describe
from subzarr.tasks.sources.files import Location, SourceFile, Variable
from subzarr.tasks.sources.pieces import Piece, Reading

NAME = "the array"


class ArraySource:
    """A DataArray. `context` has its bounds and grid mapping, if a Dataset holds those."""

    def __init__(
        self, array: Any, context: Context, transform: Transform | None, crs: str | None
    ) -> None:
        self._array, context = array.variable, {**context, **array.coords.variables}
        self._name = NAME if array.name is None else f"{NAME} {array.name}"
        try:
            if array.ndim < 2 or not array.size:
                raise InputError(f"it needs rows and columns, but its shape is {array.shape}")
            if not (plane := plane_of(self._array, context)) and not transform:
                raise InputError(
                    f"cannot tell rows from columns in {array.dims}; name them y and x"
                )
            if crs and (own := own_crs(self._array, context) or crs) != crs:
                raise InputError(
                    f"it could be in {' or '.join(sorted([crs, own]))}; leave out crs="
                )
            plane = plane or Plane(array.dims[-2:])
            header = describe(Variable("value"), self._array, plane, context, crs, transform)
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from None
        assert header.variable
        self.dims = header.variable.dims
        is_series = len(self.dims) - 2 > len(header.variable.axes)
        # The caller puts its own dates back, so they need be neither in order nor apart.
        steps = tuple(range(array.sizes[self.dims[0]])) if is_series else ()
        self.file = SourceFile(Location(NAME), header, steps=steps)

    def decode(self, piece: Piece, reading: Reading) -> Pixels:
        meaning = Meaning(self._name, self._array)
        return meaning.pixels(meaning.read(self.dims, piece, reading.bands).copy(), reading)


def as_data_array(values: Any) -> xarray.DataArray:
    """From an array of (..., rows, columns), masked or not."""
    if not (np.ma.isMaskedArray(values) and values.dtype.kind in "biu"):
        return xarray.DataArray(values)
    # xarray would turn whole numbers into floats. A wider type has a fill that no pixel can be.
    wider = widened(values.dtype)
    fill = default_fill(wider)
    return xarray.DataArray(np.ma.filled(values.astype(wider), fill), attrs={"_FillValue": fill})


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
