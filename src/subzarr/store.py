"""A store as users hold it. Heavy libraries are imported only by the calls that need them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike, NDArray

import subzarr
from subzarr.errors import InputError, SubzarrError
from subzarr.extras import needs_extra
from subzarr.layout.format.addresses import Column, Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.axis import CellAxis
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

        Returns
        -------
        Each layer's values by name, in the points' shape.
        """
        axes = {name: CellAxis(self._columns, name, level) for name in self._names(layers)}
        ranks = self.layout.grid.rank_at(lon, lat, next(iter(axes.values())).level)
        return {name: axis[ranks] for name, axis in axes.items()}

    def read(
        self,
        cells: ArrayLike | None = None,
        *,
        ancestor: str | int | None = None,
        bbox: Box | None = None,
        region: Region | None = None,
        level: int | None = None,
        layers: Iterable[str] | None = None,
    ) -> Selection:
        """The values of some cells; by default, of those in every column.

        Parameters
        ----------
        cells
            Ids of one level, as integers or text.
        ancestor
            The id of a cell of any level, whose descendants are read.
        bbox, region
            The cells whose centres are in (west, south, east, north), and in a shapely polygon,
            GeoJSON, or a file of that.
        level
            A coarser level than the store's.
        layers
            The names of those to read. By default, all.

        Returns
        -------
        `(cells, values)`: the ids, and each layer's values by name.
        """
        in_area = bbox is not None or region is not None
        if (cells is not None) + (ancestor is not None) + in_area > 1:
            raise InputError("choose cells in one way: by id, by ancestor, or by bbox and region")
        if cells is not None:
            return read_cells(self._columns, cells, level, self._names(layers))
        return read_area(self._columns, ancestor, bbox, region, level, self._names(layers))

    def to_xarray(
        self,
        *,
        bbox: Box | None = None,
        region: Region | None = None,
        level: int | None = None,
        mask_and_scale: bool = True,
    ) -> "xarray.Dataset":
        """A lazy Dataset on a `cells` dimension.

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
        "r+" allows `write_column`.
    allow_missing
        Read a planned column that is unwritten or lost as fill, rather than raise `MissingError`.
    storage_options
        For fsspec. By default, the JSON in `SUBZARR_STORE_OPTIONS`.
    """
    return Store(ColumnStore(Target(url, storage_options), mode, allow_missing))


def column_store(store: Store | Url) -> ColumnStore:
    """What is inside a store that a public call was given, open or by its URL."""
    return store._columns if isinstance(store, Store) else ColumnStore(Target(store))
