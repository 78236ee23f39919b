"""A store's Zarr documents: made by zarr-python, and checked against the grid when read."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from subzarr.errors import AccessError, DeniedError, FormatError, InputError, SubzarrError
from subzarr.layout.format import attributes
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.codecs import SHUFFLES, ColumnCodec
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.profiles import Profile, Rule
from subzarr.layout.targets import Listed, Target, concurrently

ROOTS = {3: "zarr.json", 2: ".zmetadata"}  # each holds the metadata of the whole store
DOCUMENTS = ("zarr.json", ".zarray", ".zattrs", ".zgroup")
RECORDS = "records"
_MEND = "if the store has a recipe, delete the file and run `subzarr build` on it"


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
        names = {}
        with suppress(DeniedError):
            names = target.listing(self.name)
        if names.keys().isdisjoint(DOCUMENTS):
            raise AccessError(
                f"{target.url}/{self.name} has gone away"
                if target.can_list
                else f"{target.url} cannot be listed, and has no manifest; to give it one, run "
                "`subzarr verify` on a copy that can be listed and written"
            )
        if "/" in self.key_format:  # another writer's nested keys
            names = target.listing(self.key(0).rsplit("/", 2)[0])
            folders = {int(name): self.key(int(name))[:-2] for name in names if name.isdigit()}
            listed = zip(folders, concurrently(target.listing, folders.values()), strict=True)
            return {column: inside["0"] for column, inside in listed if "0" in inside}
        pattern = re.compile(re.escape(self.key_format).replace(r"\{\}", r"(\d+)"))
        return {int(m[1]): item for name, item in names.items() if (m := pattern.fullmatch(name))}


def overview_name(name: str, level: int) -> str:
    return f"{name}_ovr{level}"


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
        attributes=attributes.describe_group(layout, layers, overviews, coordinate, version),
    )
    group.create_group(RECORDS)  # a group, so that zarr and xarray pass over what is in it

    def add(name: str, dimensions: tuple[str, ...], attrs: dict[str, Any], **array: Any) -> Any:
        rule = profile.choose(np.dtype(array["dtype"]), dimensions)
        if rule.sharded and len(dimensions) == 2:
            capacity, inner = array["chunks"][1], layout.grid.aperture ** (rule.chunk_depth or 0)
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
        if version == 3:
            attrs |= attributes.fill_attribute(layer.stored_dtype, layer.stored_fill)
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
            coarse, dimension = layer.coarse(), overview_name("subzone", level)
            add_layer(overview_name(name, level), coarse, dimension, layout.at(level).capacity)
    if coordinate:
        count = layout.column_count
        ids = add(
            attributes.COORDINATE,
            ("ancestor",),
            {"grid_name": layout.grid.family, "level": layout.ancestor_level},
            dtype="uint64",
            shape=(count,),
            chunks=(min(count, layout.grid.usual_column_length),),
            fill_value=None if version == 2 else 0,
        )
        ids[:] = layout.grid.unrank(np.arange(count), layout.ancestor_level)
    documents = {key: value.to_bytes() for key, value in objects.items()}
    return documents | {ROOTS[version]: consolidate(documents, version)}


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


def consolidated_copies(root: Mapping[str, Any]) -> dict[str, Any]:
    """The other documents, by key, as a root document holds them."""
    with suppress(AttributeError, KeyError, TypeError):
        if "zarrconsolidated_format" in root:
            return dict(root["metadata"].items())
        members = root["consolidated_metadata"]["metadata"]
        return {f"{name}/zarr.json": document for name, document in members.items()}
    return {}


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


class Group(NamedTuple):
    zarr_format: int
    attributes: dict[str, Any]
    copies: dict[str, Any]  # of its arrays' documents, if it has them


def _parse_json(target: Target, key: str, data: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(data).items())
    except (AttributeError, RecursionError, ValueError) as error:
        raise FormatError(f"{target.url}/{key}", "JSON metadata", f"{error}; {_MEND}") from None


def _read_json(target: Target, key: str) -> dict[str, Any] | None:
    return None if (data := target.get(key)) is None else _parse_json(target, key, data)


def read_group(target: Target) -> Group:
    if (data := target.peek("zarr.json")) is not None:
        root = _parse_json(target, "zarr.json", data)
        own = root.get("attributes")
        return Group(3, own if isinstance(own, dict) else {}, consolidated_copies(root))
    if (data := target.peek(".zattrs")) is not None:
        return Group(2, _parse_json(target, ".zattrs", data), {})
    target.get("zarr.json")  # if the storage refuses it, that is the cause to give
    raise InputError(f"there is no store at {target.url}")


def read_array(target: Target, group: Group, name: str, layout: Layout, dimension: str) -> Array:
    key = f"{name}/{'zarr.json' if group.zarr_format == 3 else '.zarray'}"
    if (document := _read_json(target, key)) is None:
        raise FormatError(
            "variables", name, "no such array; if the store has a recipe, build it again"
        )
    if group.zarr_format == 2:
        document["attributes"] = _read_json(target, f"{name}/.zattrs") or {}
    try:
        array = parse_array(name, document, layout, dimension)
        copy = (
            parse_array(name, group.copies[key], layout, dimension)
            if key in group.copies
            else array
        )
    except FormatError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{name} metadata", "a Zarr array", f"a bad or missing {error}") from None
    # With other keys, every column would seem unwritten.
    ours = group.attributes["dggs"]["subzone_layout"].get("writer") == "subzarr"
    if ours and array.key_format != (keys := {3: "c.{}.0", 2: "{}.0"}[group.zarr_format]):
        raise FormatError(f"{name} chunk_key_encoding", array.key_format, f"{keys} from subzarr")
    if _meaning(array) != _meaning(copy):
        raise FormatError(
            f"{name} metadata", f"one thing in {key}", f"another in zarr.json; {_MEND}"
        )
    return array


def _meaning(array: Array) -> str:
    """All that decides what values an array's bytes give."""
    return repr(
        (array.codec, array.key_format, array.layer.dtype, array.layer.method, array.layer.packing)
    )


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
        if keys["name"] not in ("default", "v2") or array.get("storage_transformers"):
            raise FormatError(f"{name} chunk_key_encoding", keys, "support for default and v2")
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
    if not re.fullmatch(r"(c[./])?\{\}[./]0", key_format):
        raise FormatError(f"{name} chunk_key_encoding", key_format, "support for . and / between")
    fill = array["fill_value"]
    layer = attributes.parse_layer(dtype, float(fill) if isinstance(fill, str) else fill, attrs)
    codec = ColumnCodec.from_metadata(name, array, layer.stored_fill)
    return Array(name, layout, layer, codec, key_format)


def coordinate_fault(target: Target, version: Any, name: str, layout: Layout) -> str | None:
    """What is wrong with the array of ancestors' ids, if anything."""
    import zarr

    class Fetched(dict[str, Any]):
        def __missing__(self, key: str) -> Any:
            if (data := target.peek(f"{name}/{key}")) is None:
                raise KeyError(key)
            return zarr.core.buffer.cpu.Buffer.from_bytes(data)

    try:
        ids = zarr.open_array(Fetched(), mode="r", zarr_format=version)[:]
    except SubzarrError:
        raise
    except Exception as error:  # each codec has errors of its own
        return f"it does not decode ({error}); `subzarr relayout` makes a store with a new one"
    if not np.array_equal(
        ids, layout.grid.unrank(np.arange(layout.column_count), layout.ancestor_level)
    ):
        return (
            "it does not hold the ancestors' ids; `subzarr relayout` makes a store with a new one"
        )
    return None
