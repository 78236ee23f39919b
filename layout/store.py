"""An open store: its layers, and whole columns in and out."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import DamagedError, FormatError, InputError, UnknownLayerError
from subzarr.layout import aggregate, attributes, metadata
from subzarr.layout.chunks import ChunkReader
from subzarr.layout.hashing import HashTree
from subzarr.layout.layers import Layer, is_fill
from subzarr.layout.metadata import Array
from subzarr.layout.subzones import Column
from subzarr.layout.targets import Options, Target, Url, concurrently, is_local
from subzarr.layout.view import CellAxis, Selection, select

if TYPE_CHECKING:
    import xarray

    from subzarr.layout.regions import Box, Region

_RANGES_AT_ONCE = 4  # in each of the columns that are read at once


class EncodedColumn(NamedTuple):
    array: Array
    column: int
    values: NDArray  # as they will read back
    data: bytes


class Store:
    """Use `subzarr.open` or `subzarr.create` to get one."""

    def __init__(self, target: Target, mode: Literal["r", "r+"] = "r") -> None:
        if mode not in ("r", "r+"):
            raise InputError(f"the mode must be 'r' or 'r+', not {mode!r}")
        self.target, self.mode = target, mode
        self.zarr_format, self.attributes = metadata.read_group(target)
        self.layout, names, self.overviews = attributes.parse_group(self.attributes)
        wanted = [(name, self.layout, "subzone") for name in names] + [
            (metadata.overview_name(name, level), self.layout.at(level), f"subzone_ovr{level}")
            for name in names
            for level in self.overviews
        ]
        arrays = concurrently(lambda a: metadata.read_array(target, self.zarr_format, *a), wanted)
        self.arrays: dict[str, Array] = {array.name: array for array in arrays}
        self.layers: dict[str, Layer] = {name: self.arrays[name].layer for name in names}

    def __repr__(self) -> str:
        return f"<subzarr store {self.url}: {', '.join(self.layers)} on {self.layout}>"

    def __reduce__(self) -> tuple[type, tuple[Target, str]]:
        return Store, (self.target, self.mode)

    @property
    def url(self) -> str:
        return self.target.url

    @cached_property
    def chunks(self) -> ChunkReader:
        return ChunkReader(self.fetch, 1 if is_local(self.url) else _RANGES_AT_ONCE)

    def array(self, name: str | None = None) -> Array:
        """An array by name; with none, that of the only layer."""
        if name is None and len(self.layers) == 1:
            (name,) = self.layers
        if name not in self.arrays:
            problem = "name a layer" if name is None else f"no layer {name!r}"
            raise UnknownLayerError(f"{problem}; the store has {', '.join(self.layers)}")
        return self.arrays[name]

    def stored_columns(self, layer: str | None = None) -> NDArray[np.int64]:
        """The columns that have been written, in one layer or in any."""
        arrays = map(self.array, [layer] if layer else self.layers)
        return np.array(
            sorted({c for array in arrays for c in array.stored(self.target)}), np.int64
        )

    def write_column(self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]) -> None:
        """Write a column whole: its values, or several layers' by name. One object each."""
        self.put(self.encode_column(column, values))

    def encode_column(
        self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]
    ) -> list[EncodedColumn]:
        """The objects that `write_column` stores, overviews included."""
        number, encoded = self.layout.column(column), []
        for name, given in values.items() if isinstance(values, Mapping) else [(None, values)]:
            array = self.array(name)
            if array.name not in self.layers:
                raise InputError(f"{name} is an overview, which is written with its layer")
            encoded.append(full := _encode(array, number, given))
            for level in self.overviews:
                coarse = aggregate.coarsen(array.layer, self.layout, number, full.values, level)
                overview = self.arrays[metadata.overview_name(array.name, level)]
                encoded.append(_encode(overview, number, coarse))
        return encoded

    def put(self, encoded: Iterable[EncodedColumn]) -> None:
        if self.mode != "r+":
            raise InputError("the store is open for reading; open it with mode='r+' to write")
        for array, column, _, data in encoded:
            self.target.put(array.key(column), data)
            self.chunks.forget(array, column)

    def fetch(
        self, array: Array, column: int, start: int | None = None, end: int | None = None
    ) -> bytes | None:
        """A column's object or part of it; None if nobody has written it."""
        data = self.target.get(array.key(column), start, end)
        if data is None:
            self.target.check_present("zarr.json" if self.zarr_format == 3 else ".zattrs")
        return data

    def read_column(self, column: Column, layer: str | None = None) -> NDArray:
        """A column's values, without padding; fill if nobody has written it."""
        array, number = self.array(layer), self.layout.column(column)
        if (data := self.fetch(array, number)) is None:
            return np.full(array.layout.column_length(number), array.layer.fill, array.layer.dtype)
        return decode_column(array, number, data)

    def __getitem__(self, layer: str) -> CellAxis:
        """A layer along the lazy, one-dimensional axis of all cells."""
        return CellAxis(self, layer)

    def sample(
        self,
        lon: ArrayLike,
        lat: ArrayLike,
        *,
        level: int | None = None,
        layers: Iterable[str] | None = None,
    ) -> dict[str, NDArray]:
        """Each layer's value at each point."""
        axes = {name: CellAxis(self, name, level) for name in layers or self.layers}
        level = next(iter(axes.values())).level
        ranks = self.layout.grid.rank_at(lon, lat, level)
        return {name: axis[ranks] for name, axis in axes.items()}

    def read(
        self,
        cells: ArrayLike | None = None,
        *,
        ancestor: str | int | None = None,
        bbox: "Box | None" = None,
        region: "Region | None" = None,
        level: int | None = None,
        layers: Iterable[str] | None = None,
    ) -> Selection:
        """Ids and values: of `cells`, under an `ancestor`, or with centres in a box or polygon."""
        return select(self, cells, ancestor, bbox, region, level, list(layers or self.layers))

    def to_xarray(
        self, *, bbox: "Box | None" = None, region: "Region | None" = None, level: int | None = None
    ) -> "xarray.Dataset":
        """A lazy Dataset on a `cells` dimension; by default, of every written column."""
        from subzarr.extras import require

        return require("subzarr.dataset", "xarray").to_xarray(self, bbox, region, level)


def open(
    url: Url, mode: Literal["r", "r+"] = "r", *, storage_options: Options | None = None
) -> Store:
    """Open the store at a path or fsspec URL, checking its metadata against the grid."""
    return Store(Target(url, storage_options), mode)


def _encode(array: Array, column: int, given: Any) -> EncodedColumn:
    length = array.layout.column_length(column)
    if np.shape(given) != (length,):
        declared = f"{length} cells in column {column}"
        raise FormatError("column_length", declared, f"{array.name} of shape {np.shape(given)}")
    stored = array.layer.encode(given)
    return EncodedColumn(array, column, array.layer.decode(stored), array.codec.encode(stored))


def decode_column(array: Array, column: int, data: bytes) -> NDArray:
    length = array.layout.column_length(column)
    try:
        stored = array.codec.decode(data)
        if not is_fill(stored[length:], array.codec.fill).all():
            raise DamagedError("its padding is not fill")
    except DamagedError as error:
        raise DamagedError(f"{array.key(column)} is damaged: {error}") from None
    return array.layer.decode(stored[:length])


def hash_tree(array: Array) -> HashTree:
    return HashTree(array.layout, array.layer.dtype, array.layer.fill)
