"""Describing a variable as a source: its place, its dates, its other axes and its attributes."""

from collections.abc import Iterator
from typing import Any

import cftime
import numpy as np

from subzarr.errors import InputError
from subzarr.layout.format import dates
from subzarr.layout.format.aggregates import MEANS
from subzarr.layout.format.dimensions import Dimension, attributes_as_json
from subzarr.tasks.regrid.frames import Transform, plane_bounds
from subzarr.tasks.sources.cubes.placing import Context, Plane, place, plane_of, role_of, unpacked
from subzarr.tasks.sources.cubes.values import ABOUT_STORAGE, Meaning
from subzarr.tasks.sources.files import Header, Variable
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.sources.headers import check_degrees

# These would be untrue of cells, or are subzarr's own to set.
_DROPPED = ABOUT_STORAGE | {
    "bounds", "cell_measures", "coordinates", "grid_mapping", "_CRS", "_ChunkSizes",
    "AREA_OR_POINT", "packing", "regridding_method", "units", MEANS,
}  # fmt: skip


def fields_in(dataset: Any, context: Context) -> Iterator[tuple[str, Plane | InputError]]:
    """The variables that vary over the ground, each with its plane or with why it has none."""
    bounds = {v.attrs.get("bounds", v.encoding.get("bounds")) for v in context.values()}
    for name, array in dataset.data_vars.variables.items():
        is_coordinate = role_of(name, array.attrs) in ("lon", "lat") or name in bounds
        if array.dtype.kind in "biuf" and not is_coordinate:
            try:
                if plane := plane_of(array, context):
                    yield name, plane
            except InputError as error:
                yield name, error


def describe(
    about: Variable,
    array: Any,
    plane: Plane,
    context: Context,
    crs: str | None,
    transform: Transform | None = None,
) -> Header:
    """`about` has its name and engine. `crs` and `transform` supply what it lacks."""
    if not array.size:
        raise InputError(f"it has no values: its shape is {array.shape}")
    placed, band = place(array, plane, context, crs, transform), Meaning(about.name, array).band
    shape = array.sizes[plane.dims[0]], array.sizes[plane.dims[1]]
    check_degrees("it", placed.crs, plane_bounds(placed.transform, shape))
    time = _time_of([dim for dim in array.dims if dim not in plane.dims], context)
    along = context[time].dims if time else ()
    others = [dim for dim in array.dims if dim not in (*along, *plane.dims)]
    kept = {key: value for key, value in array.attrs.items() if key not in _DROPPED}
    variable = about._replace(
        dims=(*along, *others, *plane.dims),
        axes=tuple(_axis(dim, array.sizes[dim], context) for dim in others),
        time=time,
        attributes=attributes_as_json(kept),
    )
    chunks = array.encoding.get("preferred_chunks") or {}
    rows, cols = (chunks.get(dim) for dim in plane.dims)
    is_flags = "flag_meanings" in kept or "flag_values" in kept
    return Header(
        placed.crs,
        placed.transform,
        shape,
        (rows, cols) if isinstance(rows, int) and isinstance(cols, int) else (1, shape[1]),
        (band,),
        footprint(placed.crs, placed.transform, shape),
        classes=(1,) * is_flags,
        edges=placed.edges,
        variable=variable,
    )


def _axis(dim: str, size: int, context: Context) -> Dimension:
    if dim not in context or context[dim].dims != (dim,):
        return Dimension.of(str(dim), np.arange(size), {})
    attributes = context[dim].attrs.items()
    about = {k: v for k, v in attributes if k not in ABOUT_STORAGE and k != "bounds"}
    return Dimension.of(str(dim), unpacked(context[dim]), about)


def _time_of(leading: list[str], context: Context) -> str:
    """The coordinate with its dates: by choice one along a dimension, then one of valid times."""
    ranked = []
    for name, other in context.items():
        if other.ndim <= 1 and {*other.dims} <= {*leading} and _holds_dates(other):
            is_valid = name == "valid_time" or other.attrs.get("standard_name") == "time"
            is_named = str(name).lower() == "time" or other.attrs.get("axis") == "T"
            if is_valid or is_named or name in leading:
                ranked.append((other.ndim, is_valid, name in leading, is_named, str(name)))
    return max(ranked)[-1] if ranked else ""


def _holds_dates(coordinate: Any) -> bool:
    if coordinate.dtype.kind == "O":
        return coordinate.size and isinstance(coordinate.values.flat[0], cftime.datetime)
    return coordinate.dtype.kind == "M" or " since " in str(coordinate.attrs.get("units"))


def steps_in(time: Any, places: Any = ...) -> tuple[tuple[int, ...], str]:
    """The steps that a time coordinate holds as a file stores it, or some; and their calendar."""
    values, units = np.ravel(unpacked(time))[places], time.attrs["units"]
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    try:
        if not np.isfinite(values).all() or (values == time.attrs.get("_FillValue")).any():
            raise ValueError("some are missing")
        steps = dates.steps_of(cftime.num2date(values, units, calendar), calendar).tolist()
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"its times, in {units}, give no dates: {error}") from None
    return tuple(steps), dates.calendar_named(calendar, steps)
