"""Where a variable lies, from its CF coordinates and grid mapping.

A `Context` is all the xarray variables around it, by name.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyproj
import rasterio
from pyproj.exceptions import ProjError

from subzarr.errors import InputError
from subzarr.layout.format.dimensions import attributes_as_json
from subzarr.tasks.regrid.frames import Transform, apply, full_turn, invert
from subzarr.tasks.sources.cubes.axes import SLACK, Axis, Coordinate, axis_of
from subzarr.tasks.sources.files import LONLAT
from subzarr.tasks.sources.headers import earth_crs

Context = Mapping[Any, Any]

_DEGREES = re.compile(r"degrees?[_ ]?(?:(e|east)|n|north)", re.I)
_ROLES = {
    **dict.fromkeys(("lon", "long", "longitude", "nav_lon", "xlong"), "lon"),
    **dict.fromkeys(("lat", "latitude", "nav_lat", "xlat"), "lat"),
    **dict.fromkeys(("x", "rlon", "easting", "grid_longitude", "projection_x_coordinate"), "x"),
    **dict.fromkeys(("y", "rlat", "northing", "grid_latitude", "projection_y_coordinate"), "y"),
    "projection_x_angular_coordinate": "x",
    "projection_y_angular_coordinate": "y",
}
_METRES: dict[str, float] = {
    "m": 1,
    "meter": 1,
    "metre": 1,
    "km": 1000,
    "kilometer": 1000,
    "kilometre": 1000,
}
_CRS_TEXTS = ("crs_wkt", "spatial_ref")
_LAST_RESORTS = ("epsg_code", "proj4", "proj4_params", "proj4string", "esri_pe_string")
_DATUM = ("horizontal_datum_name", "longitude_of_prime_meridian", "towgs84")
_RESAMPLE = "subzarr takes rows and columns only, so put it on such a grid first, as with CDO"


class Plane(NamedTuple):
    """The names of a variable's rows and columns, and of their coordinates if it has them."""

    dims: tuple[str, str]
    coordinates: tuple[str | None, str | None] = (None, None)


class Placed(NamedTuple):
    crs: str
    transform: Transform
    edges: tuple[tuple[float, ...], ...] = ()


def role_of(name: Any, attributes: Mapping[str, Any]) -> str | None:
    """lon or lat for true degrees, and x or y for any other horizontal coordinate."""
    if role := _ROLES.get(str(attributes.get("standard_name"))):
        return role
    if degrees := _DEGREES.fullmatch(str(attributes.get("units", "")).strip()):
        return "lon" if degrees[1] else "lat"
    clues = (attributes.get("long_name"), name, attributes.get("axis"))
    return next(filter(None, (_ROLES.get(str(clue).lower()) for clue in clues)), None)


def plane_of(variable: Any, context: Context) -> Plane | None:
    """None if it does not vary over the ground. A grid with no rows and columns is refused."""
    own = {n: v for n, v in context.items() if v.dims and {*v.dims} <= {*variable.dims}}
    roles = {name: role_of(name, other.attrs) for name, other in own.items()}
    found = []
    for wanted in (("y", "lat"), ("x", "lon")):
        named = [name for name in own if own[name].ndim == 1 and roles[name] in wanted]
        named.sort(key=lambda name: name not in variable.dims)
        bare = [(d, None) for d in variable.dims if d not in own and role_of(d, {}) in wanted]
        found += [*((own[name].dims[0], name) for name in named), *bare][:1]
    if len(found) == 2 and found[0][0] != found[1][0]:
        return Plane(*zip(*found, strict=True))
    if {"lon", "lat"} <= {*roles.values()}:
        _refuse_mesh(variable, context)
        reduced = str(variable.attrs.get("GRIB_gridType")).startswith("reduced")
        kind = "a reduced Gaussian grid" if reduced else "a list of points, or an unstructured grid"
        raise InputError(f"it is on {kind}; {_RESAMPLE}")
    return None


def _refuse_mesh(variable: Any, context: Context) -> None:
    meshes = (n for n, v in context.items() if v.ndim > 1 and {*v.dims} <= {*variable.dims})
    if any(role_of(name, context[name].attrs) == "lat" for name in meshes):
        raise InputError(
            "it is on a curvilinear grid or a swath, with two-dimensional coordinates and no grid "
            f"mapping over x and y; {_RESAMPLE}"
        )


def mapping_of(variable: Any, context: Context) -> dict[str, Any]:
    """The attributes of its grid mapping."""
    named = str(variable.attrs.get("grid_mapping", variable.encoding.get("grid_mapping", "")))
    for name in (*named.replace(":", " ").split()[:1], "spatial_ref", "crs"):
        if name in context and context[name].size == 1:
            return dict(context[name].attrs)
    written_by_gdal = variable.attrs.get("_CRS")  # in Zarr
    return {"crs_wkt": written_by_gdal.get("wkt")} if isinstance(written_by_gdal, dict) else {}


def is_mapping(attributes: Mapping[str, Any]) -> bool:
    return not attributes.keys().isdisjoint(("grid_mapping_name", *_CRS_TEXTS, "GeoTransform"))


def own_crs(variable: Any, context: Context) -> str | None:
    return _crs_of(attributes_as_json(mapping_of(variable, context)))


@lru_cache(64)
def _crs_of(mapping: str) -> str | None:
    about = json.loads(mapping)
    if text := next(filter(None, map(about.get, _CRS_TEXTS)), None):
        return earth_crs(str(text))
    kind = about.get("grid_mapping_name")
    has_datum = any(map(about.get, _DATUM))
    if kind == "latitude_longitude" and not has_datum:
        return LONLAT  # an ellipsoid alone moves no point
    with suppress(ProjError, KeyError, TypeError, ValueError):
        return earth_crs(pyproj.CRS.from_cf(about).to_wkt())
    if text := next(filter(None, map(about.get, _LAST_RESORTS)), None):
        return earth_crs(str(text))
    if kind:
        raise InputError(f"its grid mapping, {kind}, is unknown or lacks a parameter")
    return None


def place(
    variable: Any, plane: Plane, context: Context, crs: str | None, given: Transform | None = None
) -> Placed:
    """`crs` and the `given` transform supply what it lacks."""
    y, x = plane.coordinates
    in_degrees = x and y and role_of(x, context[x].attrs) == "lon"
    own, mapping = own_crs(variable, context), mapping_of(variable, context)
    if not own and not (crs and x and y):
        _refuse_mesh(variable, context)
    if not own and in_degrees and not (crs and full_turn(crs)):
        own = LONLAT
    if not (crs := own or crs):
        raise InputError("it has no CRS; say what it is with --source-crs, or crs= in Python")
    noted = given
    if not given and (text := mapping.get("GeoTransform")):
        with suppress(TypeError, ValueError):
            noted = rasterio.Affine.from_gdal(*map(float, str(text).split()))[:6]
    if not (x and y):
        return Placed(crs, _without_coordinates(variable, plane, context, noted))
    if not _in_true_degrees(crs) and context[x].attrs.get("standard_name") == "longitude":
        raise InputError(f"its {x} is in true degrees, but its grid mapping is another CRS")
    hints = (Axis(noted[2], noted[0]), Axis(noted[5], noted[4])) if noted else (None, None)
    cols = axis_of(_coordinate(x, context, crs, mapping)._replace(turn=full_turn(crs)), hints[0])
    rows = axis_of(
        _coordinate(y, context, crs, mapping)._replace(pole=full_turn(crs) / 4), hints[1]
    )
    transform = cols.step, 0.0, cols.start, 0.0, rows.step, rows.start
    if given and transform != given:
        raise InputError(f"it lies at {transform} by its coordinates, but at {given} by transform=")
    if not (cols.edges or rows.edges):
        return Placed(crs, transform)
    even = (tuple(map(float, range(context[name].size + 1))) for name in (x, y))
    return Placed(
        crs, transform, tuple(a.edges or e for a, e in zip((cols, rows), even, strict=True))
    )


@lru_cache(64)
def _in_true_degrees(crs: str) -> bool:
    return bool(full_turn(crs)) and not pyproj.CRS(crs).is_derived


def _without_coordinates(
    variable: Any, plane: Plane, context: Context, noted: Transform | None
) -> Transform:
    if not noted:
        raise InputError("it has no x and y coordinates; add them, or give transform= in Python")
    if {"xc", "yc"} <= context.keys():  # rioxarray's, for a rotated raster
        rows, cols = (variable.sizes[dim] for dim in plane.dims)
        corners = (context[c].transpose(*plane.dims).values[[0, -1], [0, -1]] for c in ("xc", "yc"))
        ends = apply(invert(noted), *corners)
        if not np.allclose(ends, [[0.5, cols - 0.5], [0.5, rows - 0.5]], 0, SLACK):
            raise InputError("it is rotated, and has been cut since its transform was written")
    return noted


def _coordinate(name: str, context: Context, crs: str, mapping: Mapping[str, Any]) -> Coordinate:
    own = context[name]
    bounds = context.get(own.attrs.get("bounds", own.encoding.get("bounds")))
    fits = bounds is not None and bounds.shape == (own.size, 2) and bounds.dims[0] == own.dims[0]
    units = str(own.attrs.get("units", "")).strip().lower()
    scale = _to_crs_units(units, crs, mapping.get("perspective_point_height"))
    if scale is None:
        raise InputError(f"its {name} is in {units!r}, which does not suit its CRS")
    return Coordinate(name, unpacked(own), unpacked(bounds) if fits else None, scale)


def _to_crs_units(units: str, crs: str, height: Any) -> float | None:
    metres, turn = _METRES.get(units.removesuffix("s")), full_turn(crs)
    if units in ("rad", "radian", "radians"):  # a geostationary scan's angles, as a rule
        return turn / (2 * np.pi) or (None if height is None else float(np.ravel(height)[0]))
    if turn:
        return None if metres else 1.0
    unit = _unit_of(crs)
    if scaled := re.fullmatch(r"([\d.]+) (\w+)", units):  # as GDAL and pyproj write feet
        metres = _METRES.get(scaled[2], 0) * float(scaled[1])
    if metres:
        return 1.0 if np.isclose(metres, unit, 1e-9, 0) else metres / unit
    in_feet = re.search("f(oo|ee)?t", units) and np.isclose(unit, 0.3048, 1e-5)
    return 1.0 if in_feet or units in ("", "1", "unknown") else None


@lru_cache(64)
def _unit_of(crs: str) -> float:
    return pyproj.CRS(crs).axis_info[0].unit_conversion_factor


def unpacked(coordinate: Any) -> np.ndarray:
    """A coordinate's values. Satellites' files pack these too."""
    values, attributes = coordinate.values, coordinate.attrs
    if not {"scale_factor", "add_offset"} & attributes.keys():
        return values
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    return values * np.float64(scale) + np.float64(offset)
