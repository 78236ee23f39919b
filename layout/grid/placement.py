"""Where a grid sits on the Earth: longitude and latitude to its unit sphere, and back."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from subzarr.errors import FormatError
from subzarr.jit import finite_kernel, kernel
from subzarr.layout.grid.types import Floats, Vector

Series = tuple[float, ...]  # of sin 2φ, sin 4φ, ...

SEMI_MAJOR_AXIS = 6378137.0
INVERSE_FLATTENING = 298.257223563
AUTHALIC_RADIUS = 6371007.180918475
EARTH_AREA = 4 * math.pi * AUTHALIC_RADIUS**2
_TAYLOR = np.array(
    [[(-1) ** k / math.factorial(2 * k + odd) for odd in (0, 1)] for k in range(11)]
)[::-1].copy()


class Placement(NamedTuple):
    """A turn about the poles, and the authalic latitude if the Earth is taken as an ellipsoid."""

    longitude: float  # of the x axis of the grid's sphere
    eccentricity_squared: float
    to_authalic: Series
    to_geodetic: Series


def on_wgs84(longitude: float) -> Placement:
    e2 = (2 - 1 / INVERSE_FLATTENING) / INVERSE_FLATTENING
    # The closed form loses its digits at the poles; a sine series fitted to it does not.
    geodetic = np.radians(np.arange(5, 90, 5))
    sine = np.append(np.sin(geodetic), 1)
    zone = sine / (1 - e2 * sine**2) + np.arctanh(e2**0.5 * sine) / e2**0.5
    authalic = np.arcsin(zone[:-1] / zone[-1])

    def series(given: Floats, wanted: Floats) -> Series:
        terms = np.sin(np.outer(given, (2, 4, 6, 8)))
        # Rounded, so that every machine's LAPACK gives the same grid.
        return tuple(np.linalg.lstsq(terms, wanted - given)[0].round(13).tolist())

    return Placement(longitude, e2, series(geodetic, authalic), series(authalic, geodetic))


def on_sphere(longitude: float) -> Placement:
    return Placement(longitude, 0.0, (0.0,) * 4, (0.0,) * 4)


def describe_ellipsoid(placement: Placement) -> dict[str, Any]:
    """As the Zarr convention for grids has it."""
    if not placement.eccentricity_squared:
        return {"name": "sphere", "radius": AUTHALIC_RADIUS}
    axes = {"semi_major_axis": SEMI_MAJOR_AXIS, "inverse_flattening": INVERSE_FLATTENING}
    return {"name": "WGS84", **axes}


def ellipsoid_named(declared: Any) -> str:
    """ "sphere" or "wgs84", from an ellipsoid as the convention or xdggs gives it, or from none."""
    if not isinstance(declared, Mapping):
        if (name := str(declared or "sphere").lower()) in ("sphere", "unitsphere", "wgs84"):
            return name.removeprefix("unit")
    elif "radius" in declared and "inverse_flattening" not in declared:
        return "sphere"
    elif declared.get("inverse_flattening") == INVERSE_FLATTENING:
        return "wgs84"
    raise FormatError("ellipsoid", declared, "support for WGS84 and a sphere only")


@kernel
def _shift(series: Series, sin: float, cos: float) -> float:
    twice_cos = 2 * (cos - sin) * (cos + sin)
    total = series[2] + twice_cos * series[3]  # Clenshaw's recurrence
    total, previous = series[1] + twice_cos * total - series[3], total
    return 2 * sin * cos * (series[0] + twice_cos * total - previous)


@kernel
def authalic(placement: Placement, lat: float) -> float:
    """The latitude on the grid's sphere of one on the Earth, both in radians."""
    if not placement.eccentricity_squared:
        return lat
    return lat + _shift(placement.to_authalic, math.sin(lat), math.cos(lat))


@finite_kernel
def _sin_cos(angle: float) -> tuple[float, float]:
    """Within a quarter turn, by Taylor's series: unlike the library's, it vectorises."""
    sin = cos = 0.0
    for k in range(len(_TAYLOR)):
        sin, cos = sin * angle**2 + _TAYLOR[k, 1], cos * angle**2 + _TAYLOR[k, 0]
    return sin * angle, cos


@finite_kernel
def to_vectors(
    placement: Placement, lon: Floats, lat: Floats, x: Floats, y: Floats, z: Floats
) -> None:
    for i in range(len(lon)):
        turns = (lon[i] - placement.longitude) / 360
        sin, cos = _sin_cos((turns - np.rint(turns)) * math.pi)  # of half the longitude
        x[i], y[i] = (cos - sin) * (cos + sin), 2 * sin * cos
    for i in range(len(lat)):
        sin, cos = _sin_cos(math.radians(lat[i]))
        shift = _shift(placement.to_authalic, sin, cos)
        # The shift is under 0.003, so these few terms are its sine and cosine.
        sin_shift, cos_shift = shift * (1 - shift**2 / 6), 1 - shift**2 * (0.5 - shift**2 / 24)
        z[i], cos = sin * cos_shift + cos * sin_shift, cos * cos_shift - sin * sin_shift
        x[i] *= cos
        y[i] *= cos


@kernel
def to_lonlat(placement: Placement, vector: Vector) -> tuple[float, float]:
    x, y, z = vector
    cos = math.sqrt(x * x + y * y)
    lon = math.degrees(math.atan2(y, x)) + placement.longitude
    lat = math.degrees(math.atan2(z, cos) + _shift(placement.to_geodetic, z, cos))
    return (lon - 360 if lon >= 180 else lon), lat


@kernel
def _lonlats(placement: Placement, vectors: Floats) -> Floats:
    points = np.empty((2, len(vectors)))
    for i in range(len(vectors)):
        vector = vectors[i, 0], vectors[i, 1], vectors[i, 2]
        points[0, i], points[1, i] = to_lonlat(placement, vector)
    return points


def lonlats(placement: Placement, vectors: Floats) -> tuple[Floats, Floats]:
    """Longitudes and latitudes of unit vectors that lie along the last axis."""
    lon, lat = _lonlats(placement, np.ascontiguousarray(vectors).reshape(-1, 3))
    return lon.reshape(vectors.shape[:-1]), lat.reshape(vectors.shape[:-1])
