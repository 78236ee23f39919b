"""Regridding in memory, through the code that a build runs."""

import os
from collections.abc import Sequence
from typing import Any

from subzarr.api.arguments import recipe_options, source_names
from subzarr.errors import InputError, some
from subzarr.extras import needs_extra
from subzarr.layout.format.aggregates import MEANS
from subzarr.layout.grid.registry import DEFAULT_GRID, grid_named
from subzarr.layout.read.selections import Selection
from subzarr.tasks.options import Options, as_text
from subzarr.tasks.planning import defaults
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.resolving import resolve
from subzarr.tasks.planning.settings import settings_from
from subzarr.tasks.planning.survey import survey
from subzarr.tasks.sources.headers import earth_crs

with needs_extra("xarray"):
    import dask
    import xarray

    from subzarr.api.in_memory import compute_cells, defer_cells
    from subzarr.dataset import as_coordinates, as_decoded, on_cells
    from subzarr.tasks.sources import arrays
    from subzarr.tasks.sources.cubes.placing import is_mapping
    from subzarr.tasks.sources.cubes.variables import fields_in

_ONLY_FOR_STORES = {"ancestor_level", "overviews", "precision", "profile"}
_ONLY_FOR_FILES = {
    "bands",
    "layer",
    "mirror",
    "mosaic",
    "source_crs",
    "time_from_name",
    "variables",
}


def regrid(
    source: Any,
    *,
    transform: Any = None,
    crs: Any = None,
    level: int | None = None,
    method: str | Sequence[str] | None = None,
    **options: Any,
) -> xarray.Dataset:
    """Regrid a raster exactly, with the bits that `build` gives, and without Prefect or a store.

    Parameters
    ----------
    source
        An array (..., rows, columns) of any real dtype, in which masked and NaN pixels are gaps;
        a DataArray or Dataset with CF coordinates, as xarray and rioxarray open them;
        or files, as `build` takes them.
    transform
        An array's `Affine`, from (column, row) to (x, y).
    crs
        The CRS of a source that has none, such as "EPSG:4326".
    level
        By default, the coarsest whose cells are as small as the pixels.
    method
        "mean" (the default), "nearest", "bilinear", "mode", "min", "max", "sum", "std" or
        "fractions"; or a list of them.
    options
        `grid`, `nodata`, `scale`, `offset`, `classes`, `min_coverage` and `coverage`, and for files
        `bands`, `variables` and `layer`, as `build` takes them. `bbox` and `region` keep the cells
        whose centres are in them.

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
        return _regrid_in_memory(source, transform, crs, given_options)


def _regrid_files(sources: list[str], crs: str | None, options: Options) -> xarray.Dataset:
    plan = survey(sources, options)
    if crs and (others := {file.header.crs for file in plan.used_files()} - {earth_crs(crs)}):
        raise InputError(f"the files are in {some(sorted(others))}, but crs= says {earth_crs(crs)}")
    return _as_dataset(plan, compute_cells(plan))


def _as_dataset(plan: Plan, found: Selection) -> xarray.Dataset:
    schema, layout = plan.recipe.as_schema(steps=plan.steps), plan.recipe.layout
    variables = {
        name: as_decoded(layer, (*layer.dimensions, "cells"), found.values[name])
        for name, layer in schema.layers.items()
    }
    dataset = on_cells(layout.grid, layout.level, found.cells, variables)
    return dataset.assign_coords(as_coordinates(schema.dimensions))


def _are_files(source: Any) -> bool:
    first = source[0] if isinstance(source, list | tuple) and source else source
    return isinstance(first, str | os.PathLike)


def _regrid_in_memory(
    source: Any, transform: Any, crs: str | None, options: Options
) -> xarray.Dataset:
    context, given = {}, [source]
    if isinstance(source, xarray.Dataset):
        context = dict(source.variables)
        if not (given := [source[name] for name, _ in fields_in(source, context)]):
            raise InputError("no variable of the Dataset has dimensions x and y, or lon and lat")
    elif not isinstance(source, xarray.DataArray):
        if transform is None or crs is None:
            raise InputError("an array needs transform= and crs=, which say where it lies")
        given = [arrays.as_data_array(source)]
    where = None if transform is None else arrays.parse_transform(transform)
    sources = [arrays.ArraySource(array, context, where, crs and earth_crs(crs)) for array in given]
    if options.level is None and len(sources) > 1:
        level = defaults.level_for(
            grid_named(options.grid or DEFAULT_GRID), [s.file for s in sources]
        )
        options = options.model_copy(update={"level": level})
    results = [_regrid_array(*pair, options) for pair in zip(given, sources, strict=True)]
    if len(results) == 1:
        return results[0]
    return xarray.merge(results, join="outer", compat="no_conflicts")


def _regrid_array(
    array: xarray.DataArray, source: arrays.ArraySource, options: Options
) -> xarray.Dataset:
    """Under plain names, which are then changed for its own: those need not suit a store."""
    files, settings = [source.file], settings_from([], options) | {"sources": (arrays.NAME,)}
    recipe = resolve(settings, options, files, None, decode=source.decode)
    plan = Plan(recipe, files, source.file.steps, source.decode)
    found = defer_cells(plan) if dask.is_dask_collection(array) else compute_cells(plan)
    dataset, leading = _as_dataset(plan, found), source.dims[:-2]
    dims = recipe.layers()[recipe.dataset].dimensions[: len(leading)]
    own = recipe.dataset if array.name is None else str(array.name)
    names = {
        n: own + n.removeprefix(recipe.dataset)
        for n in map(str, dataset.variables)
        if n.startswith(recipe.dataset) and n not in dims
    }
    dataset = dataset.drop_vars(dims).rename(names | dict(zip(dims, leading, strict=True)))
    for variable in dataset.data_vars.values():
        if MEANS in variable.attrs:
            variable.attrs[MEANS] = names[variable.attrs[MEANS]]
    kept = {
        key: coordinate.variable
        for key, coordinate in array.coords.items()
        if {*coordinate.dims} <= {*leading} and not is_mapping(coordinate.attrs)
    }
    return dataset.assign_coords(kept).transpose(*(d for d in array.dims if d in leading), ...)
