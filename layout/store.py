"""A store as its objects: whole columns in and out, and which of them should be there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product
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
from subzarr.layout.format.aggregates import Subtrees
from subzarr.layout.format.attributes import DatasetInfo
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.forms import form_of, overview_name
from subzarr.layout.format.hashes import HashTree
from subzarr.layout.format.layers import Layer, is_fill
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.metadata import Array
from subzarr.layout.grid.types import Integers
from subzarr.layout.targets import Listed, Target, concurrently
from subzarr.methods.coarsening import with_means

T = TypeVar("T")

CACHE_BYTES = 128 << 20
_decoded = lru_cache(16)(Manifest.decode)


class EncodedColumn(NamedTuple):
    array: Array
    segment: int
    values: NDArray  # as they will read back
    data: bytes


class ColumnStore:
    """What subzarr's own code reads and writes through. Users get a `subzarr.Store` around it.

    Records belong to a dataset, so what reads or writes them takes a store of one: see `only`.
    """

    def __init__(
        self, target: Target, mode: Literal["r", "r+"] = "r", allow_missing: bool = False
    ) -> None:
        if mode not in ("r", "r+"):
            raise InputError(f"the mode must be 'r' or 'r+', not {mode!r}")
        self.target, self.mode, self.allow_missing = target, mode, allow_missing
        self._group = group = metadata.read_group(target)
        self.zarr_format, self.attributes = group.zarr_format, group.attributes
        self.layout, names, self.overviews = attributes.parse_group(self.attributes)
        self.form = form_of(self.layout.grid)
        self.datasets = {d.name: d for d in attributes.parse_datasets(self.attributes, names)}
        self.blocks: frozenset[int] | None = None  # those that listings and the index keep to
        times = {name: d.time for d in self.datasets.values() for name in d.layers}
        wanted = [(name, None) for name in names] + list(product(names, self.overviews))
        reads: list[Callable[[], Any]] = [
            partial(target.peek, f"{d.records}/{manifest.KEY}") for d in self.datasets.values()
        ]
        reads += [
            partial(metadata.read_array, target, group, name, self.layout, overview, times[name])
            for name, overview in wanted
        ]
        found = concurrently(lambda read: read(), reads)
        self._manifests: dict[str, bytes | None] = dict(zip(self.datasets, found, strict=False))
        self.arrays: dict[str, Array] = {a.name: a for a in found[len(self.datasets) :]}
        self.layers: dict[str, Layer] = {name: self.arrays[name].layer for name in names}
        self._dimensions: dict[str, Dimension] = {}
        self.cache = ArrayCache[NDArray](CACHE_BYTES)  # keys begin with an array and a segment

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, cache=ArrayCache(CACHE_BYTES))

    def only(self, dataset: str, blocks: Iterable[int] | None = None) -> "ColumnStore":
        """The same store with one dataset; of a series, perhaps with only some `blocks`."""
        if dataset not in self.datasets:
            raise InputError(f"no dataset {dataset!r}; the store has {', '.join(self.datasets)}")
        vars(view := object.__new__(ColumnStore)).update(vars(self))
        info = self.datasets[dataset]
        view.datasets, view.layers = {dataset: info}, {n: self.layers[n] for n in info.layers}
        names = [*info.layers, *(overview_name(n, k) for n in info.layers for k in self.overviews)]
        view.arrays = {name: self.arrays[name] for name in names}
        view.blocks = frozenset(blocks) if info.time and blocks is not None else None
        return view

    def by_dataset(self) -> list["ColumnStore"]:
        return [self] if len(self.datasets) == 1 else list(map(self.only, self.datasets))

    def recorded_in(self, records: str) -> "ColumnStore | None":
        """With only the dataset of a folder of `records`; None if it is yet to be added."""
        return next((view for view in self.by_dataset() if view.dataset.records == records), None)

    def holding(self, name: str | None) -> "ColumnStore":
        """The same store with only the dataset of an array."""
        name = self.array(name).name
        return next(view for view in self.by_dataset() if name in view.arrays)

    @property
    def dataset(self) -> DatasetInfo:
        (only,) = self.datasets.values()
        return only

    @property
    def records(self) -> Target:
        return self.target.within(self.dataset.records)

    def dimension(self, name: str) -> Dimension:
        """A leading dimension, whose coordinate is read on first need."""
        if name not in self._dimensions:
            array = next(a for a in self.arrays.values() if name in a.layer.dimensions)
            size = array.shape[array.layer.dimensions.index(name)]
            self._dimensions[name] = metadata.read_dimension(self.target, self._group, name, size)
        return self._dimensions[name]

    @property
    def dimensions(self) -> dict[str, Dimension]:
        return {d: self.dimension(d) for layer in self.layers.values() for d in layer.dimensions}

    @property
    def longest(self) -> Array:
        """An array that has all the dataset's blocks."""
        return max(self.arrays.values(), key=lambda array: array.is_series)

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
        data = self._manifests[self.dataset.name]
        return None if data is None else _decoded(data, f"{self.url}/{self.dataset.records}")

    def reload_manifest(self) -> Manifest | None:
        self._manifests[self.dataset.name] = self.records.peek(manifest.KEY)
        return self.manifest

    def objects(self, array: Array) -> dict[int, Listed]:
        """Each segment that has an object now. Where nothing can be listed, each is asked for."""
        if self._manifests[self.dataset.name] is None or self.target.can_list:
            return array.stored(self.target, self.blocks)

        def size(segment: int) -> int | None:
            with suppress(DeniedError):
                return self.target.size(array.key(segment))
            return None

        known = self.reload_manifest()
        segments = self.segments(array, known.columns).tolist() if known else []
        sizes = zip(segments, concurrently(size, segments), strict=True)
        return {segment: Listed(size, 0) for segment, size in sizes if size is not None}

    def segments(self, array: Array, columns: Integers) -> Integers:
        """Those of `columns` that readers of an array know of."""
        blocks = [b for b in range(array.block_count) if self.blocks is None or b in self.blocks]
        return self.layout.segments(columns, blocks)

    def stored_segments(self, layer: str | None = None) -> Integers:
        """The segments that have been written, in one layer or in any."""
        names = [layer] if layer else self.layers
        found = {s for name in names for s in self.holding(name).objects(self.array(name))}
        return np.array(sorted(found), np.int64)

    def stored_columns(self, layer: str | None = None) -> Integers:
        return self.layout.columns_of(self.stored_segments(layer))

    def readable_columns(self, layer: str | None = None) -> Integers:
        """The columns that a read of everything must visit: the planned ones, and any others."""
        if len(self.datasets) > 1:
            views = [self.holding(layer)] if layer else self.by_dataset()
            return np.unique(np.concatenate([view.readable_columns(layer) for view in views]))
        known = self.reload_manifest() if self.manifest else None
        if self.allow_missing or not known:
            return self.stored_columns(layer)
        if known.has_recipe:
            return known.columns
        return np.union1d(known.planned, self.stored_columns(layer))

    def check_complete(self, array: Array, stored: Integers) -> None:
        """Raise if a planned segment is not among `stored`, unless that is allowed."""
        known = None if self.allow_missing or not self.manifest else self.reload_manifest()
        if known and len(missing := np.setdiff1d(self.segments(array, known.planned), stored)):
            raise MissingError(self.url, self.layout.ancestors(self.layout.columns_of(missing)))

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

    def encode_segment(self, segment: int, values: Mapping[str, ArrayLike]) -> list[EncodedColumn]:
        """A segment's objects, overviews included, from some layers' values."""
        column, full = self.layout.column_of(segment), {}
        for name, given in values.items():
            if self.array(name).name not in self.layers:
                raise InputError(f"{name} is an overview, which is written with its layer")
            full[name] = _encode(self.arrays[name], segment, given)
        encoded = list(full.values())

        def read(name: str) -> NDArray:
            return full[name].values if name in full else self.read_segment(segment, name)

        for name in full if self.overviews else ():
            fine = self.for_coarsening(self.arrays[name], read)
            for level in self.overviews:
                subtrees = Subtrees.of_column(self.layout, column, level)
                coarse = aggregates.of_subtrees(self.layers[name], fine, subtrees)
                encoded.append(_encode(self.arrays[overview_name(name, level)], segment, coarse))
        return encoded

    def for_coarsening(self, array: Array, read: Callable[[str], NDArray]) -> NDArray:
        """What an array's coarser levels are made from. `read` gives a layer's values by name."""
        if not array.layer.regridding.coarsening.needs_means:
            return read(array.name)
        means = array.layer.attributes.get(aggregates.MEANS)
        if means not in self.layers or array.name not in self.layers:
            raise InputError(
                f"a coarser level of {array.name} needs its cells' means, from a layer that its "
                f"attribute {aggregates.MEANS!r} names"
            )
        deviations = array.layer.as_floats(read(array.name))
        return with_means(deviations, self.layers[means].as_floats(read(means)))

    def put(self, encoded: Iterable[EncodedColumn]) -> None:
        self.check_writable()
        for array, segment, _, data in encoded:
            self.target.put(array.key(segment), data)
            forget_segment(self.cache, array, segment)

    def fetch(
        self, array: Array, segment: int, start: int | None = None, end: int | None = None
    ) -> bytes | None:
        """A segment's object or part of it; None if it has none, and may be read as fill."""
        refusal, column = "", self.layout.column_of(segment)
        try:
            if (data := self.target.get(array.key(segment), start, end)) is not None:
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

    def read_segment(self, segment: int, layer: str | None = None) -> NDArray:
        """An object's values, without padding; fill if it is neither planned nor written."""
        array = self.array(layer)
        if (data := self.holding(array.name).fetch(array, segment)) is None:
            return blank_segment(array, segment)
        return decode_segment(array, segment, data)

    def read_column(self, column: Column, layer: str | None = None) -> NDArray:
        """The same for all of a column's steps."""
        array, number = self.array(layer), self.layout.column(column)
        if not array.is_series:
            return self.read_segment(number, array.name)
        segments = self.layout.segments([number], range(array.block_count)).tolist()
        blocks = self.map_columns(lambda segment: self.read_segment(segment, array.name), segments)
        return np.concatenate(blocks or [blank_segment(array, number)])[: array.shape[0]]


def _segment_shape(array: Array, segment: int) -> tuple[int, ...]:
    return *array.codec.leading, array.layout.column_length(array.layout.column_of(segment))


def blank_segment(array: Array, segment: int) -> NDArray:
    return np.full(_segment_shape(array, segment), array.layer.fill, array.layer.dtype)


def _encode(array: Array, segment: int, given: Any) -> EncodedColumn:
    if np.shape(given) != (shape := _segment_shape(array, segment)):
        declared = f"{shape[-1]} cells in column {array.layout.column_of(segment)}"
        raise FormatError("column_length", declared, f"{array.name} of shape {np.shape(given)}")
    stored = array.layer.encode(given)
    return EncodedColumn(array, segment, array.layer.decode(stored), array.codec.encode(stored))


def decode_segment(array: Array, segment: int, data: bytes) -> NDArray:
    length = _segment_shape(array, segment)[-1]
    try:
        stored = array.codec.decode(data)
        if not is_fill(stored[..., length:], array.codec.fill).all():
            raise DamagedError("its padding is not fill")
    except DamagedError as error:
        raise DamagedError(f"{array.key(segment)} is damaged: {error}") from None
    return array.layer.decode(stored[..., :length])


def hash_tree(array: Array) -> HashTree:
    return HashTree(array.layout, array.layer.dtype, array.layer.fill)


def forget_segment(cache: ArrayCache, array: Array, segment: int) -> None:
    cache.drop_where(lambda key: key[:2] == (array.name, segment))
