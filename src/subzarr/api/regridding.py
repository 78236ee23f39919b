"""Regridding in memory, through the code that a build runs."""

import os
from typing import Any

import numpy as np

from subzarr.api.arguments import recipe_options, source_names
from subzarr.errors import InputError, some
from subzarr.extras import needs_extra
from subzarr.tasks.options import Options, as_text
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import resolve, settings_from
from subzarr.tasks.planning.survey import survey
from subzarr.tasks.sources import arrays, data_arrays
from subzarr.tasks.sources.headers import earth_crs

with needs_extra("xarray"):
    import dask
    import xarray

    from subzarr.api.in_memory import compute_cells, defer_cells
    from subzarr.dataset import as_decoded, on_cells

_ONLY_FOR_STORES = {"ancestor_level", "overviews", "precision", "profile"}
_ONLY_FOR_FILES = {"bands", "layer", "mirror", "mosaic", "source_crs"}


def regrid(
    source: Any,
    *,
    transform: Any = None,
    crs: Any = None,
    level: int | None = None,
    method: str | None = None,
    **options: Any,
) -> xarray.Dataset:
    """Regrid a raster exactly, with the bits that `build` gives, and without Prefect or a store.

    Parameters
    ----------
    source
        An array (..., rows, columns) of any real dtype, in which masked and NaN pixels are gaps;
        a DataArray or Dataset, as rioxarray opens them; or files, as `build` takes them.
    transform
        An array's `Affine`, from (column, row) to (x, y).
    crs
        The CRS of a source that has none, such as "EPSG:4326".
    level
        By default, the coarsest whose cells are as small as the pixels.
    method
        "mean" (the default), "nearest", "bilinear", "mode", "min", "max" or "sum".
    options
        `grid`, `nodata`, `min_coverage` and `coverage`, and for files `bands` and `layer`, as
        `build` takes them. `bbox` and `region` keep the cells whose centres are in them.

    Returns
    -------
    A Dataset like `Store.to_xarray`'s, of the cells that the source reaches, with NaN for no value.
    Leading dimensions stay, and Dask input stays lazy. An unnamed array's variable is `value`.

    Examples
    --------
    >>> from rasterio import Affine
    >>> where = Affine(0.1, 0, 10, 0, -0.1, 47)
    >>> float(regrid(np.full((10, 10), 5), transform=where, crs=4326, level=6)["value"].mean())
    5.0
    """
    if isinstance(source, xarray.Dataset):
        rasters = [a for a in source.data_vars.values() if data_arrays.spatial_dimensions(a)]
        if not rasters:
            raise InputError("no variable of the Dataset has dimensions x and y, or lon and lat")
        given = dict(transform=transform, crs=crs, level=level, method=method, **options)
        return xarray.merge(
            [regrid(array, **given) for array in rasters], join="outer", compat="no_conflicts"
        )
    are_files, crs = _are_files(source), as_text(crs)
    refused = options.keys() & (
        _ONLY_FOR_STORES if are_files else _ONLY_FOR_STORES | _ONLY_FOR_FILES
    )
    if are_files and transform is not None:
        refused.add("transform")
    if refused:
        kind = "files" if are_files else "an array"
        raise InputError(f"regrid takes no {some(sorted(refused))} with {kind}")
    if are_files and crs:
        options["source_crs"] = crs
    with recipe_options({"level": level, "method": method, **options}) as given_options:
        if are_files:
            return _regrid_files(source_names([source]), crs, given_options)
        return _regrid_array(source, transform, crs, given_options)


def _regrid_files(sources: list[str], crs: str | None, options: Options) -> xarray.Dataset:
    plan = survey(sources, options, None)
    if crs and (others := {file.header.crs for file in plan.files} - {earth_crs(crs)}):
        raise InputError(f"the files are in {some(sorted(others))}, but crs= says {earth_crs(crs)}")
    cells, values = compute_cells(plan)
    variables = {
        n: as_decoded(layer, "cells", values[n]) for n, layer in plan.recipe.layers().items()
    }
    return on_cells(plan.recipe.layout.grid, plan.recipe.level, cells, variables)


def _are_files(source: Any) -> bool:
    first = source[0] if isinstance(source, list | tuple) and source else source
    return isinstance(first, str | os.PathLike)


def _regrid_array(array: Any, transform: Any, crs: str | None, options: Options) -> xarray.Dataset:
    name, coordinates = "value", {}
    if isinstance(array, xarray.DataArray):
        plane = data_arrays.spatial_dimensions(array)
        if not plane and transform is None:
            raise InputError(f"cannot tell rows from columns in {array.dims}; name them y and x")
        array = array.transpose(..., *plane or ())
        source = data_arrays.source_from(array, transform, crs)
        name, leading = str(array.name or name), array.dims[:-2]
        coordinates = {
            key: c.variable for key, c in array.coords.items() if c.dims and {*c.dims} <= {*leading}
        }
    elif transform is None or crs is None:
        raise InputError("an array needs transform= and crs=, which say where it lies")
    else:
        array = array if hasattr(array, "shape") else np.asarray(array)
        source = arrays.ArraySource(array, arrays.parse_transform(transform), earth_crs(crs))
        leading = tuple(f"dim_{i}" for i in range(array.ndim - 2))
    recipe = (plan := _plan_for(source, options)).recipe
    if not dask.is_dask_collection(array):
        cells, values = compute_cells(plan)
    else:  # the cells follow from the geometry alone, so no pixel is read yet
        blank = arrays.ArraySource(
            np.broadcast_to(0, array.shape[-2:]), source.transform, source.crs
        )
        cells = compute_cells(_plan_for(blank, options)).cells
        values = defer_cells(plan, cells)
    layers, variables = recipe.layers(), {}
    groups = {name: [o.name for o in recipe.outputs], f"{name}_coverage": recipe.coverage_names}
    for own, bands in groups.items():
        if bands:
            stacked = np.stack([values.pop(band) for band in bands])
            stacked = stacked.reshape(*array.shape[:-2], len(cells))
            variables[own] = as_decoded(layers[bands[0]], (*leading, "cells"), stacked)
    return on_cells(recipe.layout.grid, recipe.level, cells, variables).assign_coords(coordinates)


def _plan_for(source: arrays.ArraySource, options: Options) -> Plan:
    files, settings = [source.describe()], settings_from([], options) | {"sources": (arrays.NAME,)}
    return Plan(resolve(settings, options, files, None), files, source.decode)
