"""A store as its objects: whole columns in and out, and which of them should be there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.cache import ArrayCache
from subzarr.errors import (
    DamagedError,
    DeniedError,
    FormatError,
    InputError,
    MissingError,
    UnknownLayerError,
)
from subzarr.layout.format import aggregates, attributes, manifest, metadata
from subzarr.layout.format.addresses import Column
from subzarr.layout.format.hashes import HashTree
from subzarr.layout.format.layers import Layer, is_fill
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.targets import Listed, Target, concurrently

T = TypeVar("T")

CACHE_BYTES = 128 << 20
_decoded = lru_cache(4)(Manifest.decode)


class EncodedColumn(NamedTuple):
    array: Array
    column: int
    values: NDArray  # as they will read back
    data: bytes


class ColumnStore:
    """What subzarr's own code reads and writes through. Users get a `subzarr.Store` around it."""

    def __init__(
        self, target: Target, mode: Literal["r", "r+"] = "r", allow_missing: bool = False
    ) -> None:
        if mode not in ("r", "r+"):
            raise InputError(f"the mode must be 'r' or 'r+', not {mode!r}")
        self.target, self.mode, self.allow_missing = target, mode, allow_missing
        group = metadata.read_group(target)
        self.zarr_format, self.attributes = group.zarr_format, group.attributes
        self.layout, names, self.overviews = attributes.parse_group(self.attributes)
        wanted = [(name, self.layout, "subzone") for name in names] + [
            (metadata.overview_name(name, level), self.layout.at(level), f"subzone_ovr{level}")
            for name in names
            for level in self.overviews
        ]
        reads: list[Callable[[], Any]] = [partial(target.peek, manifest.KEY)]
        reads += [partial(metadata.read_array, target, group, *array) for array in wanted]
        self._manifest_bytes, *arrays = concurrently(lambda read: read(), reads)
        self.arrays: dict[str, Array] = {array.name: array for array in arrays}
        self.layers: dict[str, Layer] = {name: self.arrays[name].layer for name in names}
        self.cache = ArrayCache(CACHE_BYTES)  # its keys begin with an array's name and a column

    def __reduce__(self) -> tuple[type, tuple[Target, str, bool]]:
        return ColumnStore, (self.target, self.mode, self.allow_missing)

    @property
    def url(self) -> str:
        return self.target.url

    def array(self, name: str | None = None) -> Array:
        """An array by name; with none, that of the only layer."""
        if name is None and len(self.layers) == 1:
            (name,) = self.layers
        if name not in self.arrays:
            problem = "name a layer" if name is None else f"no layer {name!r}"
            raise UnknownLayerError(f"{problem}; the store has {', '.join(self.layers)}")
        return self.arrays[name]

    @property
    def manifest(self) -> Manifest | None:
        """As it was when the store was opened, or last reloaded."""
        return None if self._manifest_bytes is None else _decoded(self._manifest_bytes, self.url)

    def reload_manifest(self) -> Manifest | None:
        self._manifest_bytes = self.target.peek(manifest.KEY)
        return self.manifest

    def objects(self, array: Array) -> dict[int, Listed]:
        """Each column that has an object now. Where nothing can be listed, each is asked for."""
        if self._manifest_bytes is None or self.target.can_list:
            return array.stored(self.target)

        def size(column: int) -> int | None:
            with suppress(DeniedError):
                return self.target.size(array.key(column))
            return None

        columns = known.columns.tolist() if (known := self.reload_manifest()) else []
        sizes = zip(columns, concurrently(size, columns), strict=True)
        return {column: Listed(size, 0) for column, size in sizes if size is not None}

    def stored_columns(self, layer: str | None = None) -> Integers:
        """The columns that have been written, in one layer or in any."""
        arrays = map(self.array, [layer] if layer else self.layers)
        return np.array(sorted({c for array in arrays for c in self.objects(array)}), np.int64)

    def readable_columns(self, layer: str | None = None) -> Integers:
        """The columns that a read of everything must visit: the planned ones, and any others."""
        known = self.reload_manifest() if self.manifest else None
        if self.allow_missing or not known:
            return self.stored_columns(layer)
        if known.has_recipe:
            return known.columns
        return np.union1d(known.planned, self.stored_columns(layer))

    def check_complete(self, stored: Integers) -> None:
        """Raise if a planned column is not among `stored`, unless that is allowed."""
        known = None if self.allow_missing or not self.manifest else self.reload_manifest()
        if known and len(missing := np.setdiff1d(known.planned, stored)):
            raise MissingError(self.url, self.layout.ancestors(missing))

    def map_columns(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Call `function` on several threads. One error then names all the missing columns."""
        errors: list[MissingError] = []

        def call(item: Any) -> Any:
            try:
                return function(item)
            except MissingError as error:
                return errors.append(error)

        results = concurrently(call, items, self.target.threads)
        if errors:
            ancestors = sorted({name for error in errors for name in error.ancestors})
            raise MissingError(self.url, ancestors, errors[0].reason)
        return results

    def check_writable(self) -> None:
        if self.mode != "r+":
            raise InputError("the store is open for reading; open it with mode='r+' to write")

    def encode_column(
        self, column: Column, values: ArrayLike | Mapping[str, ArrayLike]
    ) -> list[EncodedColumn]:
        """A column's objects, overviews included, from one layer's values or several by name."""
        number, encoded = self.layout.column(column), []
        for name, given in values.items() if isinstance(values, Mapping) else [(None, values)]:
            array = self.array(name)
            if array.name not in self.layers:
                raise InputError(f"{name} is an overview, which is written with its layer")
            encoded.append(full := _encode(array, number, given))
            for level in self.overviews:
                coarse = aggregates.coarsen(array.layer, self.layout, number, full.values, level)
                overview = self.arrays[metadata.overview_name(array.name, level)]
                encoded.append(_encode(overview, number, coarse))
        return encoded

    def put(self, encoded: Iterable[EncodedColumn]) -> None:
        self.check_writable()
        for array, column, _, data in encoded:
            self.target.put(array.key(column), data)
            forget_column(self.cache, array, column)

    def fetch(
        self, array: Array, column: int, start: int | None = None, end: int | None = None
    ) -> bytes | None:
        """A column's object or part of it; None if it has none, and may be read as fill."""
        refusal = ""
        try:
            if (data := self.target.get(array.key(column), start, end)) is not None:
                return data
        except DeniedError:  # all that a bucket with no listings says of a missing object
            if not self.manifest:
                raise
            refusal = "or the storage refuses to give it"
        known = self.manifest
        if known and known.has_recipe and not known.plans(column):
            return None
        if not refusal:
            self.target.check_present("zarr.json" if self.zarr_format == 3 else ".zattrs")
        if known and known.plans(column) and not self.allow_missing:
            known = self.reload_manifest()  # a build may have pruned it since
            if not known or known.plans(column):
                raise MissingError(self.url, [self.layout.ancestors(column)], refusal)
        return None

    def read_column(self, column: Column, layer: str | None = None) -> NDArray:
        """A column's values, without padding; fill if it is neither planned nor written."""
        array, number = self.array(layer), self.layout.column(column)
        if (data := self.fetch(array, number)) is None:
            return np.full(array.layout.column_length(number), array.layer.fill, array.layer.dtype)
        return decode_column(array, number, data)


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


def forget_column(cache: ArrayCache, array: Array, column: int) -> None:
    cache.drop_where(lambda key: key[:2] == (array.name, column))
