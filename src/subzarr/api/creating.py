"""Stores of users' own values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from subzarr.api.from_xarray import from_dataset, grid_of_dataset
from subzarr.errors import FormatError, InputError
from subzarr.layout.amending import add_own_dataset, array_names
from subzarr.layout.creation import create_store
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.dimensions import LONGEST_BLOCK, ancestor_level_for
from subzarr.layout.format.documents import Schema
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.metadata import ROOTS
from subzarr.layout.format.profiles import Profile, load_profile
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.registry import grid_named
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import StorageOptions, Target, Url
from subzarr.layout.writing import SortedCells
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
            [Schema.plain({n: a if isinstance(a, Layer) else Layer(a) for n, a in layers.items()})],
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
    grid: str | Grid | None = None,
    level: int | None = None,
    profile: Url | Profile | None = None,
    add: bool = False,
    storage_options: StorageOptions | None = None,
) -> Store:
    """Create a store, and write a Dataset or some cells' values to it.

    Parameters
    ----------
    url
        A new or empty folder, or an fsspec URL.
    cells
        A Dataset from `regrid` or `to_xarray`, whose part columns are padded with fill. It may
        have dates and other dimensions. Or ids of one level, as integers or text and in any order,
        which make up whole columns.
    layers
        With ids: each layer's values for them, by name.
    ancestor_level
        The level whose subtrees are the columns. By default, as in `build`.
    grid
        With ids: a grid or its name, as `Layout` takes them. By default, the profile's.
    level
        With ids: theirs, which HEALPix's do not state.
    profile
        "default", "unsharded", "fast", "archival", "julia", or a TOML file.
    add
        Put the layers into the store that is at `url`, as a dataset of their own.
    storage_options
        For fsspec. By default, the JSON in `SUBZARR_STORE_OPTIONS`.

    Returns
    -------
    The store, open for writing.

    Examples
    --------
    >>> subzarr.write("dem.zarr", subzarr.regrid("dem.tif"))  # doctest: +SKIP
    """
    chosen, schema = load_profile(profile) if profile else None, None
    existing = ColumnStore(Target(url, storage_options), "r+") if add else None
    if layers is None:
        own, stated = grid_of_dataset(cells)
        if grid and grid_named(grid) != own:
            raise InputError(f"the Dataset is on the {own.name} grid, but grid= says {grid}")
        if None not in (level, stated) and level != stated:
            raise InputError(f"the Dataset is of level {stated}, but level= says {level}")
        grid, level = own, level if stated is None else stated
        cells, schema, layers = from_dataset(cells, array_names(existing) if existing else ())
    on = grid_named(grid or (existing.layout.grid if existing else (chosen or Profile()).grid))
    ids = on.from_text(given := cast(ArrayLike, cells), level)
    values = {name: np.asanyarray(array) for name, array in layers.items()}
    if ids.ndim != 1 or not len(ids):
        raise InputError("cells must be a one-dimensional array that is not empty")
    for name, array in values.items() if not schema else ():
        if array.shape != ids.shape:
            raise FormatError(
                "values_length", f"{len(ids)} cells", f"{name} of shape {array.shape}"
            )
    level = on.level_of(given, existing.layout.level if existing and level is None else level)
    if ancestor_level is None:
        shape = (schema.most_planes, LONGEST_BLOCK * bool(schema.info.time)) if schema else (1, 0)
        ancestor_level = (
            existing.layout.ancestor_level if existing else ancestor_level_for(on, level, *shape)
        )
    by_column = SortedCells(layout := Layout(level, ancestor_level, on), ids)
    if not schema:
        by_column.check_whole_columns()
    elif not existing:  # its padding would overwrite values that are there
        _check_no_columns(Target(url, storage_options))
    schema = schema or Schema.plain({name: Layer(array.dtype) for name, array in values.items()})
    if not existing:
        store = create_store(
            url, layout, [schema], chosen or Profile(), storage_options=storage_options
        )
    elif layout != existing.layout:
        raise InputError(f"the cells are of {layout}, but {existing.url} has {existing.layout}")
    elif schema.info.name in existing.datasets and len(
        existing.only(schema.info.name).stored_columns()
    ):
        raise InputError(
            f"{existing.url} already has {schema.info.name}; rename it, or remove that"
        )
    else:
        store = add_own_dataset(existing, schema, chosen)
    by_column.write(store.only(schema.info.name), values)
    return Store(store)


def _check_no_columns(target: Target) -> None:
    if any(map(target.get, ROOTS.values())) and len(ColumnStore(target).stored_columns()):
        raise InputError(f"{target.url} already holds columns; use a new folder, or add=True")
