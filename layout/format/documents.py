"""Making a store's Zarr documents and coordinates, through zarr-python."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from subzarr.layout.format import attributes
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.attributes import RECORDS, DatasetInfo
from subzarr.layout.format.codecs import SHUFFLES
from subzarr.layout.format.dimensions import Dimension, block_length_for
from subzarr.layout.format.forms import COORDINATE, GRID_MAPPING, form_of, overview_name
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.metadata import DOCUMENTS, ROOTS
from subzarr.layout.format.profiles import Profile, Rule

Documents = dict[str, bytes]  # by key

STEPS_IN_A_CHUNK = 1 << 16  # of a time coordinate
_INNER_CHUNK = 7**5  # cells at most, unless the profile says
_WIDER_CHUNK = 5  # how many more values than a plain one an inner chunk may have


@dataclass(frozen=True)
class Schema:
    """A dataset's arrays."""

    info: DatasetInfo
    layers: Mapping[str, Layer]
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)
    block_length: int | None = None  # of a series; by default, what suits the layers

    @classmethod
    def plain(cls, layers: Mapping[str, Layer]) -> "Schema":
        return cls(DatasetInfo(next(iter(layers), ""), tuple(layers)), layers)

    @property
    def most_planes(self) -> int:
        """The most values that one of its layers has for a cell in one step."""
        sizes = {
            name: len(d.values) for name, d in self.dimensions.items() if name != self.info.time
        }
        return max(math.prod(sizes.get(n, 1) for n in a.dimensions) for a in self.layers.values())


def store_documents(
    layout: Layout,
    schemas: Sequence[Schema],
    profiles: Sequence[Profile],
    overviews: Sequence[int],
    coordinate: bool,
) -> Documents:
    """Every object of a store that has no columns yet. Each dataset has its own profile."""
    profile = profiles[0]
    version, layers = profile.zarr_format, {k: v for s in schemas for k, v in s.layers.items()}
    datasets = [schema.info for schema in schemas]
    group = _Group(
        profile, attributes.describe_group(layout, layers, overviews, coordinate, version, datasets)
    )
    group.add_group(RECORDS)  # so that zarr and xarray pass over what is in it
    form = form_of(layout.grid)
    group.add_grid_mapping("", layout.grid.cf_attributes(layout.level))
    for name, level in form.groups(overviews).items():
        group.add_group(name, form.describe(layout.at(level)))
        group.add_grid_mapping(f"{name}/", layout.grid.cf_attributes(level))
    if coordinate:
        ids = layout.grid.unrank(np.arange(layout.column_count), layout.ancestor_level)
        about = {"grid_name": layout.grid.family, "level": layout.ancestor_level}
        chunk = min(len(ids), layout.grid.usual_column_length)
        group.add_vector(COORDINATE, "ancestor", ids, about, chunk)
    documents = group.documents()
    for schema, own in zip(schemas, profiles, strict=True):
        documents |= dataset_documents(layout, schema, own, overviews)
    return documents | {ROOTS[version]: consolidate(documents, version)}


def dataset_documents(
    layout: Layout, schema: Schema, profile: Profile, overviews: Sequence[int]
) -> Documents:
    """Those of a dataset's arrays alone."""
    (group := _Group(profile)).add_dataset(layout, schema, overviews)
    return group.arrays()


def dimension_documents(dimension: Dimension, folders: Sequence[str]) -> Documents:
    """Those of a coordinate, in each of `folders`."""
    (group := _Group(Profile())).add_dimension(dimension, folders)
    return group.arrays()


class _Group:
    """A Zarr group in memory."""

    def __init__(self, profile: Profile, about: dict[str, Any] | None = None) -> None:
        import zarr  # slow to import, and most readers never need it

        self._profile, self._version, self._objects = profile, profile.zarr_format, dict[str, Any]()
        self._group = zarr.create_group(self._objects, zarr_format=self._version, attributes=about)
        self._arrays = set[str]()

    def documents(self) -> Documents:
        return {key: value.to_bytes() for key, value in self._objects.items()}

    def arrays(self) -> Documents:
        """Without the documents of the groups that hold them."""
        return {
            k: data for k, data in self.documents().items() if k.rpartition("/")[0] in self._arrays
        }

    def add_group(self, name: str, about: dict[str, Any] | None = None) -> None:
        self._group.create_group(name, attributes=about or {})

    def add_grid_mapping(self, prefix: str, about: dict[str, Any]) -> None:
        """CF's way to name a grid: the attributes of an array with no values."""
        if about:
            self._group.create_array(
                prefix + GRID_MAPPING, shape=(), dtype="int8", attributes=about, compressors=None
            )

    def add_dataset(self, layout: Layout, schema: Schema, overviews: Sequence[int]) -> None:
        sizes = {name: len(dimension.values) for name, dimension in schema.dimensions.items()}
        chunks = dict(sizes)
        if time := schema.info.time:
            chunks[time] = schema.block_length or block_length_for(layout, schema.most_planes)
        for name, layer in schema.layers.items():
            shapes = [[of[dimension] for dimension in layer.dimensions] for of in (sizes, chunks)]
            is_series = time in layer.dimensions
            for overview in (None, *overviews):
                self._add_layer(name, layer, layout, overview, is_series, *shapes)
        for name, dimension in schema.dimensions.items():
            self.add_dimension(dimension, form_of(layout.grid).coordinate_folders(name, overviews))

    def add_dimension(self, dimension: Dimension, folders: Sequence[str]) -> None:
        name, is_time = dimension.name, bool(dimension.calendar)
        values = dimension.stored()
        chunk = STEPS_IN_A_CHUNK if is_time else len(values)
        # Whatever the profile: a series' chunks must stay alike as it grows.
        rule = Profile().choose(values.dtype, (name,))
        for folder in folders:
            self.add_vector(folder, name, values, dimension.attributes, chunk, rule)

    def add_vector(
        self,
        name: str,
        dimension: str,
        values: Any,
        about: dict[str, Any],
        chunk: int,
        rule: Rule | None = None,
    ) -> None:
        is_text = values.dtype.kind == "U"
        array = self._add(
            name,
            (dimension,),
            about,
            rule or self._profile.choose(values.dtype, (dimension,)),
            dtype=str if is_text else values.dtype,
            shape=values.shape,
            chunks=(chunk,),
            fill_value=None if self._version == 2 or is_text else 0,
            config={"write_empty_chunks": True},
        )
        array[:] = values

    def _add_layer(
        self,
        name: str,
        layer: Layer,
        layout: Layout,
        overview: int | None,
        is_series: bool,
        shape: Sequence[int],
        chunks: Sequence[int],
    ) -> None:
        if overview is not None:
            layer, layout = layer.coarse(), layout.at(overview)
        about, grid, capacity = attributes.describe_layer(layer), layout.grid, layout.capacity
        if self._version == 3:
            about |= attributes.fill_attribute(layer.stored_dtype, layer.stored_fill)
        if grid.cf_attributes(layout.level):
            about |= attributes.MAPPED
        # Rules see these names on every grid, so that one profile serves them all.
        names = "ancestor", overview_name("subzone", overview)
        rule, form = self._profile.choose(layer.stored_dtype, names, is_series), form_of(grid)
        chunking: dict[str, Any] = {"chunks": (*chunks, *form.chunk(capacity))}
        if rule.sharded:
            depth = rule.chunk_depth or grid.depth_for(_INNER_CHUNK)
            most = _WIDER_CHUNK * grid.aperture**depth // math.prod(chunks)
            inner = grid.aperture ** min(depth, max(grid.depth_for(most), 2))
            inner = capacity if capacity % inner else inner
            chunking = {"shards": chunking["chunks"], "chunks": (*chunks, *form.chunk(inner))}
        self._add(
            form.folder(name, overview),
            (*layer.dimensions, *form.dimensions(overview)),
            about,
            rule,
            dtype=layer.stored_dtype,
            fill_value=layer.stored_fill,
            shape=(*shape, *form.shape(layout)),
            **chunking,
        )

    def _add(
        self,
        name: str,
        dimensions: tuple[str, ...],
        about: dict[str, Any],
        rule: Rule,
        **array: Any,
    ) -> Any:
        if self._version == 2:
            about["_ARRAY_DIMENSIONS"] = list(dimensions)
        else:
            array["dimension_names"] = dimensions
        keys: Any = {"name": "v2" if self._version == 2 else "default", "separator": "."}
        codecs = _codecs(rule, self._version)
        self._arrays.add(name)
        return self._group.create_array(
            name, attributes=about, compressors=codecs, chunk_key_encoding=keys, **array
        )


def consolidate(documents: Mapping[str, bytes], version: int) -> bytes:
    # zarr's own warns that v3 has not yet specified this, and silencing that is not thread-safe.
    parsed = {
        key: json.loads(documents[key]) for key in sorted(documents) if key.endswith(DOCUMENTS)
    }
    if version == 2:
        return json.dumps({"metadata": parsed, "zarrconsolidated_format": 1}, indent=2).encode()
    root = parsed.pop("zarr.json")
    members = {key.removesuffix("/zarr.json"): value for key, value in parsed.items()}
    root["consolidated_metadata"] = {
        "kind": "inline",
        "must_understand": False,
        "metadata": members,
    }
    return json.dumps(root, indent=2).encode()


def _codecs(rule: Rule, version: int) -> Any:
    name, _, blosc_name = str(rule.compressor).partition("-")
    config: dict[str, Any] = {"level": rule.level}
    if name == "blosc":
        shuffle = rule.shuffle if version == 3 else SHUFFLES.index(rule.shuffle)
        config = {"cname": blosc_name, "clevel": rule.level, "shuffle": shuffle}
    if version == 2:
        return None if name == "none" else {"id": name, **config}
    if name == "zstd":
        config["checksum"] = False
    compressors = [] if name == "none" else [{"name": name, "configuration": config}]
    return compressors + [{"name": "crc32c"}] * bool(rule.checksum)
