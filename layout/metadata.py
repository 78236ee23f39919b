"""A store's Zarr documents: made by zarr-python, and checked against the grid when read."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from subzarr.errors import AccessError, FormatError, InputError
from subzarr.layout import attributes
from subzarr.layout.codecs import ColumnCodec
from subzarr.layout.layers import Layer
from subzarr.layout.profiles import Profile, Rule
from subzarr.layout.subzones import Layout
from subzarr.layout.targets import Listed, Target, concurrently

ROOTS = {3: "zarr.json", 2: ".zmetadata"}  # each holds the metadata of the whole store
RECORDS = "records"
_IDS_IN_A_CHUNK = 7**7


@dataclass(frozen=True)
class Array:
    """One stored array: a layer, or an overview of one."""

    name: str
    layout: Layout
    layer: Layer
    codec: ColumnCodec
    key_format: str

    def key(self, column: int) -> str:
        return f"{self.name}/{self.key_format.format(column)}"

    def stored(self, target: Target) -> dict[int, Listed]:
        """Each column that has an object."""
        if not (names := target.listing(self.name)):  # not even its metadata
            raise AccessError(f"{target.url}/{self.name} has gone away")
        if "/" in self.key_format:  # another writer's nested keys
            names = target.listing(self.key(0).rsplit("/", 2)[0])
            folders = {int(name): self.key(int(name))[:-2] for name in names if name.isdigit()}
            listed = zip(folders, concurrently(target.listing, folders.values()), strict=True)
            return {column: inside["0"] for column, inside in listed if "0" in inside}
        pattern = re.compile(re.escape(self.key_format).replace(r"\{\}", r"(\d+)"))
        return {int(m[1]): item for name, item in names.items() if (m := pattern.fullmatch(name))}


def overview_name(name: str, level: int) -> str:
    return f"{name}_ovr{level}"


def overview_layer(layer: Layer) -> Layer:
    """What a layer is at coarser levels. It is never packed: a mean falls between the steps."""
    if layer.dtype.kind != "f" and layer.method in ("mean", "bilinear", "sum"):
        return Layer("float64", None, layer.method, layer.attributes)
    return Layer(layer.dtype, layer.fill, layer.method, layer.attributes)


def make_documents(
    layout: Layout,
    layers: Mapping[str, Layer],
    profile: Profile,
    overviews: Sequence[int],
    coordinate: bool,
) -> dict[str, bytes]:
    """Every object of a store that has no columns yet."""
    import zarr  # slow to import, and readers never need it

    version = profile.zarr_format
    objects: dict[str, Any] = {}
    group = zarr.create_group(
        objects,
        zarr_format=version,
        attributes=attributes.describe_group(layout, layers, overviews, coordinate),
    )
    group.create_group(RECORDS)  # a group, so that zarr and xarray pass over what is in it

    def add(name: str, dimensions: tuple[str, ...], attrs: dict[str, Any], **array: Any) -> Any:
        rule = profile.choose(np.dtype(array["dtype"]), dimensions)
        if rule.sharded and len(dimensions) == 2:
            capacity, inner = array["chunks"][1], 7 ** (rule.chunk_depth or 0)
            array |= {
                "shards": array["chunks"],
                "chunks": (1, capacity if capacity % inner else inner),
            }
        if version == 2:
            attrs["_ARRAY_DIMENSIONS"] = list(dimensions)
        else:
            array["dimension_names"] = dimensions
        keys: Any = {"name": "v2" if version == 2 else "default", "separator": "."}
        codecs = _codecs(rule, version)
        return group.create_array(
            name, attributes=attrs, compressors=codecs, chunk_key_encoding=keys, **array
        )

    def add_layer(name: str, layer: Layer, dimension: str, capacity: int) -> None:
        attrs = attributes.describe_layer(layer)
        if version == 3 and layer.stored_dtype.kind != "f":
            attrs["_FillValue"] = layer.stored_fill  # where xarray looks in v3
        add(
            name,
            ("ancestor", dimension),
            attrs,
            dtype=layer.stored_dtype,
            fill_value=layer.stored_fill,
            shape=(layout.column_count, capacity),
            chunks=(1, capacity),
        )

    for name, layer in layers.items():
        add_layer(name, layer, "subzone", layout.capacity)
        for level in overviews:
            coarse, dimension = overview_layer(layer), overview_name("subzone", level)
            add_layer(overview_name(name, level), coarse, dimension, layout.at(level).capacity)
    if coordinate:
        count = layout.column_count
        ids = add(
            attributes.COORDINATE,
            ("ancestor",),
            {"grid_name": "igeo7", "level": layout.ancestor_level},
            dtype="uint64",
            shape=(count,),
            chunks=(min(count, _IDS_IN_A_CHUNK),),
            fill_value=None if version == 2 else 0,
        )
        ids[:] = layout.grid.unrank(np.arange(count), layout.ancestor_level)
    documents = {key: value.to_bytes() for key, value in objects.items()}
    return documents | {ROOTS[version]: consolidate(documents, version)}


def consolidate(documents: Mapping[str, bytes], version: int) -> bytes:
    # zarr's own warns that v3 has not yet specified this, and silencing that is not thread-safe.
    suffixes = ("zarr.json", ".zarray", ".zattrs", ".zgroup")
    parsed = {
        key: json.loads(documents[key]) for key in sorted(documents) if key.endswith(suffixes)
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
        shuffle = (
            rule.shuffle
            if version == 3
            else ("noshuffle", "shuffle", "bitshuffle").index(str(rule.shuffle))
        )
        config = {"cname": blosc_name, "clevel": rule.level, "shuffle": shuffle}
    if version == 2:
        return None if name == "none" else {"id": name, **config}
    if name == "zstd":
        config["checksum"] = False
    compressors = [] if name == "none" else [{"name": name, "configuration": config}]
    return compressors + [{"name": "crc32c"}] * bool(rule.checksum)


def _read_json(target: Target, key: str) -> dict[str, Any] | None:
    data = target.get(key)
    try:
        return None if data is None else dict(json.loads(data))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{target.url}/{key}", "JSON metadata", error) from None


def read_group(target: Target) -> tuple[int, dict[str, Any]]:
    """The Zarr format, and the group's attributes."""
    if root := _read_json(target, "zarr.json"):
        return 3, root.get("attributes", {})
    if (group := _read_json(target, ".zattrs")) is not None:
        return 2, group
    raise InputError(f"there is no store at {target.url}")


def read_array(target: Target, version: int, name: str, layout: Layout, dimension: str) -> Array:
    array = _read_json(target, f"{name}/{'zarr.json' if version == 3 else '.zarray'}")
    if array is None:
        raise FormatError(
            "variables", name, "no such array; if a build was cut short, run it again"
        )
    if version == 2:
        array["attributes"] = _read_json(target, f"{name}/.zattrs") or {}
    try:
        return parse_array(name, array, layout, dimension)
    except (KeyError, IndexError, TypeError) as error:
        raise FormatError(f"{name} metadata", "a Zarr array", f"a bad or missing {error}") from None


def parse_array(name: str, array: Mapping[str, Any], layout: Layout, dimension: str) -> Array:
    attrs = array.get("attributes", {})
    if array["zarr_format"] == 2:
        dtype, chunks = np.dtype(array["dtype"]), array["chunks"]
        dimensions = attrs.get("_ARRAY_DIMENSIONS")
        key_format = "{}" + array.get("dimension_separator", ".") + "0"
    else:
        dtype = np.dtype(array["data_type"])
        chunks = array["chunk_grid"]["configuration"]["chunk_shape"]
        dimensions, keys = array.get("dimension_names"), array["chunk_key_encoding"]
        prefixed = keys["name"] == "default"
        separator = keys.get("configuration", {}).get("separator", "/" if prefixed else ".")
        key_format = separator.join(["c"] * prefixed + ["{}", "0"])
    for check, declared, observed in (
        ("shape", [layout.column_count, layout.capacity], array["shape"]),
        ("chunk_shape", [1, layout.capacity], chunks),
        ("dimensions", ["ancestor", dimension], dimensions),
    ):
        if declared != observed:
            raise FormatError(f"{name} {check}", declared, observed)
    fill = array["fill_value"]
    layer = attributes.parse_layer(dtype, float(fill) if isinstance(fill, str) else fill, attrs)
    codec = ColumnCodec.from_metadata(name, array, layer.stored_fill)
    return Array(name, layout, layer, codec, key_format)


def coordinate_fault(target: Target, name: str, layout: Layout) -> str | None:
    """What is wrong with the array of ancestors' ids, if anything."""
    import zarr

    objects = {key: target.get(f"{name}/{key}") or b"" for key in target.listing(name)}
    buffer = zarr.core.buffer.cpu.Buffer
    try:
        ids = zarr.open_array({key: buffer.from_bytes(data) for key, data in objects.items()})[:]
    except Exception as error:  # each codec has errors of its own
        return f"it does not decode ({error}); `subzarr relayout` makes a store with a new one"
    if not np.array_equal(
        ids, layout.grid.unrank(np.arange(layout.column_count), layout.ancestor_level)
    ):
        return (
            "it does not hold the ancestors' ids; `subzarr relayout` makes a store with a new one"
        )
    return None
