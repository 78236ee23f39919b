"""Regridding in memory, through the code that a build runs."""

import os
from typing import Any

import numpy as np

from subzarr import memory
from subzarr.api.arguments import recipe_options, source_names
from subzarr.errors import InputError, some
from subzarr.extras import needs_extra
from subzarr.layout.grid.regions import cells_within
from subzarr.layout.read.selections import Selection
from subzarr.layout.targets import concurrently
from subzarr.tasks.options import Options, as_text
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import resolve, settings_from
from subzarr.tasks.planning.survey import survey
from subzarr.tasks.planning.workers import worker_count
from subzarr.tasks.sources import arrays, data_arrays, reading
from subzarr.tasks.sources.headers import earth_crs
from subzarr.tasks.work.compute import compute

with needs_extra("xarray"):
    import xarray

    from subzarr.dataset import as_decoded, on_cells

_ONLY_FOR_STORES = {"ancestor_level", "overviews", "precision", "profile"}
_ONLY_FOR_FILES = {"bands", "layer", "mirror", "mosaic", "source_crs"}
_BYTES_PER_ID = 24  # the ranks and ids of the cells, and a copy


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
    Leading dimensions stay. An unnamed array's variable is `value`.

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
    cells, values = _regrid_plan(plan)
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
    files = [source.describe()]
    recipe = resolve(settings_from([], options) | {"sources": (arrays.NAME,)}, options, files, None)
    cells, values = _regrid_plan(Plan(recipe, files, source.decode))
    layers, variables = recipe.layers(), {}
    groups = {name: [o.name for o in recipe.outputs], f"{name}_coverage": recipe.coverage_names}
    for own, bands in groups.items():
        if bands:
            stacked = np.stack([values.pop(band) for band in bands])
            stacked = stacked.reshape(*array.shape[:-2], len(cells))
            variables[own] = as_decoded(layers[bands[0]], (*leading, "cells"), stacked)
    return on_cells(recipe.layout.grid, recipe.level, cells, variables).assign_coords(coordinates)


def _regrid_plan(plan: Plan) -> Selection:
    """The cells that the sources reach, in id order."""
    recipe, layout, names = plan.recipe, plan.recipe.layout, list(plan.recipe.layers())
    count = plan.covered_cell_count
    memory.check(
        count * (_BYTES_PER_ID + 12 * len(names)),
        f"regridding to {count:,} cells",
        "use a coarser level, or `subzarr.build`",
    )
    wanted = None if recipe.area is None else cells_within(layout.grid, recipe.area, layout.level)

    def regrid_column(column: int) -> Selection:
        values, reached = compute(plan, column, note_reach=True)
        ranks = layout.start(column) + np.flatnonzero(reached)
        if wanted is not None:
            ranks = np.intersect1d(ranks, (wanted & layout.ranges([column])).ranks(), True)
        rows = ranks - layout.start(column)
        return Selection(
            layout.grid.unrank(ranks, layout.level), {n: values[n][rows] for n in names}
        )

    columns = plan.in_sweep_order(plan.columns)
    try:
        parts = concurrently(
            regrid_column, columns.tolist(), worker_count(None, layout, len(names))
        )
    finally:
        reading.forget(plan.reading)
    if not any(len(part.cells) for part in parts):
        raise InputError(
            f"the source reaches no cell of level {layout.level}; check the method and the area"
        )
    parts = [parts[i] for i in columns.argsort()]
    values = {name: np.concatenate([part.values.pop(name) for part in parts]) for name in names}
    return Selection(np.concatenate([part.cells for part in parts]), values)
