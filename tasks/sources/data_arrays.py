"""Where an xarray DataArray lies, from its coordinates and its CF grid mapping."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from subzarr.errors import InputError
from subzarr.tasks.regrid.frames import Transform, apply, invert
from subzarr.tasks.sources.arrays import NAME, ArraySource, parse_transform
from subzarr.tasks.sources.files import Band
from subzarr.tasks.sources.headers import earth_crs

_NAMES = {"x": ("x", "lon", "longitude"), "y": ("y", "lat", "latitude")}
_MARKERS = ("_FillValue", "nodata", "missing_value")  # attributes; CF allows several at once
_SLACK = 1e-3  # of a pixel


def spatial_dimensions(array: Any) -> tuple[Hashable, Hashable] | None:
    """The names of its rows and columns, if it has them."""
    ys, xs = ([d for d in array.dims if str(d).lower() in _NAMES[axis]] for axis in "yx")
    return (ys[0], xs[0]) if len(ys) == len(xs) == 1 else None


def source_from(array: Any, transform: Any, crs: Any) -> ArraySource:
    """`array` has its rows and columns last. `transform` and `crs` supply what it lacks."""
    mapping = array.encoding.get("grid_mapping", array.attrs.get("grid_mapping", "spatial_ref"))
    about = array.coords[mapping].attrs if mapping in array.coords else {}
    own = about.get("crs_wkt", about.get("spatial_ref"))
    known = {earth_crs(str(text)) for text in (own, crs) if text is not None}
    if len(known) != 1:
        problem = f"could be in {' or '.join(sorted(known))}" if known else "has no CRS"
        raise InputError(f"{NAME} {problem}; say which with crs= or rio.write_crs, but not both")
    noted = about.get("GeoTransform")
    if transform is None and noted:
        placed = _placed(
            array, parse_transform(rasterio.Affine.from_gdal(*map(float, noted.split())))
        )
    else:
        placed = _placed(array, given := None if transform is None else parse_transform(transform))
        if given and placed != given:
            raise InputError(
                f"{NAME} lies at {placed} by its coordinates, but at {given} by transform="
            )
    if {"scales", "offsets"} & array.attrs.keys():
        raise InputError(f"each band of {NAME} has its own scale; open it with mask_and_scale=True")
    markers = [
        float(value)
        for key in _MARKERS
        for value in np.ravel(array.attrs.get(key, ()))
        if value is not None
    ]
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    units = set(np.ravel(array.attrs.get("units", ())).tolist())  # rioxarray gives one a band
    like = Band(
        1, "", repr(markers[0]) if markers else None, float(scale), float(offset),
        units=str(units.pop()) if len(units) == 1 else None,
    )  # fmt: skip
    blocks = array.encoding.get("preferred_chunks", {})
    rows, cols = (blocks.get(name) for name in array.dims[-2:])
    block = (rows, cols) if isinstance(rows, int) and isinstance(cols, int) else None
    return ArraySource(array.variable, placed, known.pop(), like, block, tuple(markers))


def _placed(array: Any, noted: Transform | None) -> Transform:
    """The `noted` transform if the coordinates bear it out; slicing leaves it behind."""
    y, x = (array[d].values if d in array.coords else None for d in array.dims[-2:])
    if x is None or y is None:
        if not noted:
            raise InputError(f"{NAME} has no x and y coordinates; give transform=")
        if {"xc", "yc"} <= {*array.coords}:  # rioxarray's, for a rotated raster
            rows, cols = array.shape[-2:]
            ends = apply(invert(noted), *(array[c].values[[0, -1], [0, -1]] for c in ("xc", "yc")))
            if not np.allclose(ends, [[0.5, cols - 0.5], [0.5, rows - 0.5]], 0, _SLACK):
                raise InputError(
                    f"{NAME} is rotated, and has been cut since its transform was written"
                )
        return noted
    a, _, c, _, e, f = noted or (math.nan,) * 6
    (a, c), (e, f) = _axis("x", x, a, c), _axis("y", y, e, f)
    return a, 0.0, c, 0.0, e, f


def _axis(name: str, centres: NDArray, step: float, edge: float) -> tuple[float, float]:
    """The step and first edge of evenly spaced centres; those given, if they fit."""
    places, exact = np.arange(len(centres)) + 0.5, centres.astype(float)
    own = (exact[-1] - exact[0]) / (len(exact) - 1) if len(exact) > 1 else step
    rounding = 2 * float(np.spacing(np.abs(centres).max()))  # float32 coordinates are coarse
    for size, start in ((step, edge), (step, exact[0] - step / 2), (own, exact[0] - own / 2)):
        if size and np.abs(start + size * places - exact).max() <= _SLACK * abs(size) + rounding:
            return float(size), float(start)
    raise InputError(f"the {name} coordinates of {NAME} are not two or more, evenly spaced")
