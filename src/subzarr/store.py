"""A store as users hold it. Heavy libraries are imported only by the calls that need them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike, DTypeLike, NDArray

import subzarr
from subzarr.errors import InputError, SubzarrError
from subzarr.extras import needs_extra
from subzarr.layout.amending import add_own_dataset
from subzarr.layout.format.addresses import Column, Layout
from subzarr.layout.format.dates import When
from subzarr.layout.format.documents import Schema
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.axis import CellAxis, axes_of
from subzarr.layout.read.selections import Selection, read_area, read_cells
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import StorageOptions, Target, Url
from subzarr.layout.writing import ColumnWriter

if TYPE_CHECKING:
    import xarray


class Store:
    """An open store. Use `subzarr.open`, `subzarr.create` or `subzarr.write` to get one."""

    def __init__(self, columns: ColumnStore) -> None:
        self._columns, self._writer = columns, ColumnWriter(columns)

    def __repr__(self) -> str:
        try:
            return str(subzarr.info(self))
        except SubzarrError as error:
            return f"<subzarr store {self.url}: {', '.join(self.layers)} on {self.layout}; {error}>"

    @property
    def url(self) -> str:
        """Its absolute path or URL."""
        return self._columns.url

    @property
    def layout(self) -> Layout:
        """Its grid and levels, and the arithmetic of its columns."""
        return self._columns.layout

    @property
    def layers(self) -> dict[str, Layer]:
        """Each layer's type, fill, method and attributes, by name."""
        return self._columns.layers

    @property
    def datasets(self) -> dict[str, tuple[str, ...]]:
        """The names of each dataset's layers."""
        return {name: dataset.layers for name, dataset in self._columns.datasets.items()}

    @property
    def coordinates(self) -> dict[str, NDArray]:
        """The values along each dimension that leads a layer's cells, such as "time"."""
        return {name: own.coordinate() for name, own in self._columns.dimensions.items()}

    @property
    def overviews(self) -> tuple[int, ...]:
        """The coarser levels that are stored as well."""
        return self._columns.overviews

    @property
    def attributes(self) -> dict[str, Any]:
        """The Zarr group's attributes."""
        return self._columns.attributes

    def __getitem__(self, layer: str) -> CellAxis:
        """A `layer` along the lazy, one-dimensional axis of all cells."""
        return CellAxis(self._columns, layer)

    def sample(
        self,
        lon: ArrayLike,
        lat: ArrayLike,
        *,
        level: int | None = None,
        layers: Iterable[str] | None = None,
        time: When = None,
    ) -> dict[str, NDArray]:
        """The values at points.

        Parameters
        ----------
        lon, lat
            Degrees, in shapes that broadcast.
        level
            A coarser level than the store's.
        layers
            The names of those to read. By default, all.
        time
            A date such as "2024-03" or "2024-03-05", or a slice of dates with both its ends. A
            date that names one step drops that dimension. By default, all steps.

        Returns
        -------
        Each layer's values by name, in the points' shape, after any leading dimensions.
        """
        axes = axes_of(self._columns, self._names(layers), level, time)
        ranks = self.layout.grid.rank_at(lon, lat, axes[0].level)
        return {axis.name: axis[..., ranks] for axis in axes}

    def read(
        self,
        cells: ArrayLike | None = None,
        *,
        ancestor: str | int | None = None,
        bbox: Box | None = None,
        region: Region | None = None,
        level: int | None = None,
        layers: Iterable[str] | None = None,
        time: When = None,
    ) -> Selection:
        """The values of some cells; by default, of those in every column.

        Parameters
        ----------
        cells
            Ids of one level, as integers or text. On HEALPix, that is `level` or the store's.
        ancestor
            The id of a cell of any level, whose descendants are read. On HEALPix, a plain number
            is a column's, and text such as "3/40" gives another level.
        bbox, region
            The cells whose centres are in (west, south, east, north), and in a shapely polygon,
            GeoJSON, or a file of that.
        level
            A coarser level than the store's.
        layers
            The names of those to read. By default, all.
        time
            A date such as "2024-03" or "2024-03-05", or a slice of dates with both its ends. A
            date that names one step drops that dimension. By default, all steps.

        Returns
        -------
        `(cells, values)`: the ids, and each layer's values by name, with cells last.
        """
        in_area = bbox is not None or region is not None
        if (cells is not None) + (ancestor is not None) + in_area > 1:
            raise InputError("choose cells in one way: by id, by ancestor, or by bbox and region")
        if cells is not None:
            return read_cells(self._columns, cells, level, self._names(layers), time)
        return read_area(self._columns, ancestor, bbox, region, level, self._names(layers), time)

    def to_xarray(
        self,
        *,
        bbox: Box | None = None,
        region: Region | None = None,
        level: int | None = None,
        mask_and_scale: bool = True,
    ) -> "xarray.Dataset":
        """A lazy Dataset on a `cells` dimension, with the dates and other coordinates.

        Parameters
        ----------
        bbox, region
            Only the cells whose centres are in these. By default, those of every column.
        level
            A coarser level than the store's.
        mask_and_scale
            As in xarray: fill becomes NaN, so integers become floats, and a layer's own
            `scale_factor` and `add_offset` are applied.
        """
        with needs_extra("xarray"):
            from subzarr.dataset import to_xarray

        return to_xarray(self._columns, bbox, region, level, mask_and_scale)

    def stored_columns(self, layer: str | None = None) -> Integers:
        """The numbers of the columns that have been written, in one `layer` or in any."""
        return self._columns.stored_columns(layer)

    def read_column(self, column: Column, layer: str | None = None) -> NDArray:
        """A column's values in id order; fill if it is neither planned nor written.

        Parameters
        ----------
        column
            A column number, or the ancestor's id as text.
        layer
            It may be left out if there is only one.
        """
        return self._columns.read_column(column, layer)

    def write_column(self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]) -> None:
        """Write a column whole, as one object for each layer.

        Parameters
        ----------
        column
            A column number, or the ancestor's id as text.
        values
            The only layer's values in id order, or several layers' by name. NaN is fill.
        """
        self._writer.write(column, values)

    def add_layer(self, name: str, layer: DTypeLike | Layer = "float32") -> None:
        """Add a layer of your own, for `write_column` to fill. No build ever touches it.

        Parameters
        ----------
        name
            One that the store does not have, unless for the very same layer.
        layer
            Its dtype, or a `Layer`.
        """
        self._columns.check_writable()
        own = {name: layer if isinstance(layer, Layer) else Layer(layer)}
        self._columns = add_own_dataset(self._columns, Schema.plain(own))
        self._writer = ColumnWriter(self._columns)

    def _names(self, layers: Iterable[str] | None) -> list[str]:
        return [layers] if isinstance(layers, str) else list(layers or self.layers)


def open(
    url: Url,
    mode: Literal["r", "r+"] = "r",
    *,
    allow_missing: bool = False,
    storage_options: StorageOptions | None = None,
) -> Store:
    """Open a store, checking its metadata against the grid.

    Parameters
    ----------
    url
        A path or an fsspec URL.
    mode
        "r+" allows `write_column` and `add_layer`.
    allow_missing
        Read a planned column that is unwritten or lost as fill, rather than raise `MissingError`.
    storage_options
        For fsspec. By default, the JSON in `SUBZARR_STORE_OPTIONS`.
    """
    return Store(ColumnStore(Target(url, storage_options), mode, allow_missing))


def column_store(store: Store | Url) -> ColumnStore:
    """What is inside a store that a public call was given, open or by its URL."""
    return store._columns if isinstance(store, Store) else ColumnStore(Target(store))
