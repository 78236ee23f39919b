"""Stores of users' own values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from subzarr.errors import FormatError, InputError
from subzarr.layout.creation import create_store
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.metadata import ROOTS
from subzarr.layout.format.profiles import Profile, load_profile
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.registry import grid_described, grid_named
from subzarr.layout.grid.types import Cells
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import StorageOptions, Target, Url
from subzarr.layout.writing import SortedCells
from subzarr.methods import MEAN
from subzarr.store import Store

if TYPE_CHECKING:
    import xarray


def create(
    url: Url,
    layout: Layout,
    layers: Mapping[str, DTypeLike | Layer],
    profile: Url | Profile = "default",
    *,
    overviews: Sequence[int] = (),
    ancestor_coordinate: bool = True,
    storage_options: StorageOptions | None = None,
) -> Store:
    """Create a store, for `write_column` to fill. If the very same store exists, it is opened.

    Parameters
    ----------
    url
        A new or empty folder, or an fsspec URL.
    layout
        The grid, the level, and the level whose subtrees are the columns.
    layers
        Each layer's dtype or `Layer`, by name.
    profile
        "default", "unsharded", "fast", "archival", "julia", or a TOML file.
    overviews
        Coarser levels to store as well.
    ancestor_coordinate
        Whether to store the columns' ids, for other readers.
    storage_options
        For fsspec. By default, the JSON in `SUBZARR_STORE_OPTIONS`.

    Returns
    -------
    The store, open for writing.
    """
    return Store(
        create_store(
            url,
            layout,
            layers,
            profile,
            overviews=overviews,
            ancestor_coordinate=ancestor_coordinate,
            storage_options=storage_options,
        )
    )


def write(
    url: Url,
    cells: "ArrayLike | xarray.Dataset | xarray.DataArray",
    layers: Mapping[str, ArrayLike] | None = None,
    *,
    ancestor_level: int | None = None,
    grid: str | None = None,
    profile: Url | Profile = "default",
    storage_options: StorageOptions | None = None,
) -> Store:
    """Create a store, and write a Dataset or some cells' values to it.

    Parameters
    ----------
    url
        A new or empty folder, or an fsspec URL.
    cells
        A Dataset from `regrid` or `to_xarray`, whose part columns are padded with fill.
        Or ids of one level, as integers or text and in any order, which make up whole columns.
    layers
        With ids: each layer's values for them, by name.
    ancestor_level
        The level whose subtrees are the columns. By default, as in `build`.
    grid
        With ids: "wgs84" or "sphere". By default, the profile's.
    profile
        "default", "unsharded", "fast", "archival", "julia", or a TOML file.
    storage_options
        For fsspec. By default, the JSON in `SUBZARR_STORE_OPTIONS`.

    Returns
    -------
    The store, open for writing.

    Examples
    --------
    >>> subzarr.write("dem.zarr", subzarr.regrid("dem.tif"))  # doctest: +SKIP
    """
    chosen, described = load_profile(profile), dict[str, Layer]()
    if layers is None:
        own, cells, described, layers = _from_dataset(cells)
        if grid not in (None, own.name):
            raise InputError(f"the Dataset is on the {own.name} grid, but grid= says {grid}")
        grid = own.name
    on = grid_named(grid or chosen.grid)
    ids, values = (
        on.from_text(cast(ArrayLike, cells)),
        {name: np.asanyarray(a) for name, a in layers.items()},
    )
    if ids.ndim != 1 or not len(ids):
        raise InputError("cells must be a one-dimensional array that is not empty")
    for name, array in values.items():
        if array.shape != ids.shape:
            raise FormatError(
                "values_length", f"{len(ids)} cells", f"{name} of shape {array.shape}"
            )
    level = int(on.levels(ids[:1])[0])
    layout = Layout(
        level, max(level - on.column_depth, 0) if ancestor_level is None else ancestor_level, on
    )
    by_column = SortedCells(layout, ids)
    if not described:
        by_column.check_whole_columns()
        described = {name: Layer(array.dtype) for name, array in values.items()}
    else:  # its padding would overwrite values that are there
        _check_no_columns(Target(url, storage_options))
    store = create_store(url, layout, described, chosen, storage_options=storage_options)
    by_column.write(store, values)
    return Store(store)


def _check_no_columns(target: Target) -> None:
    if any(map(target.get, ROOTS.values())) and len(ColumnStore(target).stored_columns()):
        raise InputError(f"{target.url} already holds columns; delete it, or use a new folder")


def _from_dataset(data: Any) -> tuple[Grid, Cells, dict[str, Layer], dict[str, NDArray]]:
    if "cell_ids" not in getattr(data, "coords", ()):
        raise InputError("give a Dataset with a cell_ids coordinate, or ids and their layers")
    ids, layers, values = data["cell_ids"], {}, {}
    variables = data.data_vars if hasattr(data, "data_vars") else {data.name or "value": data}
    for name, variable in variables.items():
        others = [d for d in variable.dims if d not in ids.dims]
        if wide := [d for d in others if variable.sizes[d] > 1]:
            raise InputError(
                f"{name} also has the dimension {wide[0]!r}, and a layer has cells alone; "
                f"select one, or make each a variable with to_dataset({wide[0]!r})"
            )
        layers[str(name)], values[str(name)] = _layer_of(variable), variable.squeeze(others).values
    return grid_described(ids.attrs), ids.values, layers, values


def _layer_of(variable: Any) -> Layer:
    """In the type that it had before fill became NaN."""
    attributes, encoding = dict(variable.attrs), variable.encoding
    method, fill = attributes.pop("regridding_method", None), attributes.pop("_FillValue", None)
    dtype = variable.dtype
    if {"dtype", "_FillValue"} <= encoding.keys() and not {
        "scale_factor",
        "add_offset",
    } & encoding.keys():
        dtype, fill = encoding["dtype"], encoding["_FillValue"]
    plain = {key: np.asarray(value).tolist() for key, value in attributes.items()}
    return Layer(dtype, fill, method or MEAN.name, plain)
