"""Reading a store's Zarr documents, and checking them against the grid."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from subzarr.errors import (
    AccessError,
    DamagedError,
    DeniedError,
    FormatError,
    InputError,
    SubzarrError,
)
from subzarr.layout.format import attributes
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.attributes import is_plain_name
from subzarr.layout.format.codecs import ColumnCodec
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.forms import Form, form_of, overview_name
from subzarr.layout.format.layers import Layer
from subzarr.layout.targets import Listed, Target, concurrently

ROOTS = {3: "zarr.json", 2: ".zmetadata"}  # each holds the metadata of the whole store
DOCUMENTS = ("zarr.json", ".zarray", ".zattrs", ".zgroup")
_MOST_LISTINGS = 16  # of single blocks; for more, the whole array is listed
_MEND = "if the store has a recipe, delete the file and run `subzarr build` on it"


@dataclass(frozen=True)
class Array:
    """One stored array: a layer, or an overview of one."""

    name: str
    folder: str
    layout: Layout
    layer: Layer
    codec: ColumnCodec
    key_format: str  # of a column
    shape: tuple[int, ...] = ()  # of its leading dimensions
    is_series: bool = False  # whether the first of those is time, and so in blocks

    @property
    def block_length(self) -> int:
        return self.codec.leading[0] if self.is_series else 1

    @property
    def block_count(self) -> int:
        """The blocks that readers know of."""
        return -(-self.shape[0] // self.block_length) if self.is_series else 1

    def has(self, segments: Any) -> Any:
        """Whether each of `segments` can be one of this array's."""
        return (segments < self.layout.column_count) | self.is_series

    def key(self, segment: int) -> str:
        block, column = divmod(segment, self.layout.column_count)
        return f"{self.folder}/{self.key_format.format(column, block=block)}"

    def stored(self, target: Target, blocks: Collection[int] | None = None) -> dict[int, Listed]:
        """Each segment that has an object, in any block or in some."""
        if self.is_series and blocks is not None and len(blocks) <= _MOST_LISTINGS:
            listings = concurrently(lambda b: target.listing(self.folder, f"c.{b}."), blocks)
            return self._segments({name: item for some in listings for name, item in some.items()})
        names = {}
        with suppress(DeniedError):
            names = target.listing(self.folder)
        if names.keys().isdisjoint(DOCUMENTS):
            raise AccessError(
                f"{target.url}/{self.folder} has gone away"
                if target.can_list
                else f"{target.url} cannot be listed, and has no manifest; to give it one, run "
                "`subzarr verify` on a copy that can be listed and written"
            )
        if "/" in self.key_format:  # another writer's nested keys
            names = target.listing(self.key(0).rsplit("/", 2)[0])
            folders = {int(name): self.key(int(name))[:-2] for name in names if name.isdigit()}
            listed = zip(folders, concurrently(target.listing, folders.values()), strict=True)
            return {column: inside["0"] for column, inside in listed if "0" in inside}
        found, count = self._segments(names), self.layout.column_count
        return found if blocks is None else {s: i for s, i in found.items() if s // count in blocks}

    def _segments(self, names: Mapping[str, Listed]) -> dict[int, Listed]:
        form = self.key_format.replace(".", r"\.").format(r"(?P<column>\d+)", block=r"(\d+)")
        count, matches = self.layout.column_count * self.is_series, re.compile(form).fullmatch
        found = ((match, item) for name, item in names.items() if (match := matches(name)))
        return {int(match[1]) * count + int(match["column"]): item for match, item in found}


def owner_of(key: str) -> str:
    """The name of the array or group, in whatever group, that a key is directly under."""
    return key.rpartition("/")[0].rpartition("/")[2]


def consolidated_copies(root: Mapping[str, Any]) -> dict[str, Any]:
    """The other documents, by key, as a root document holds them."""
    with suppress(AttributeError, KeyError, TypeError):
        if "zarrconsolidated_format" in root:
            return dict(root["metadata"].items())
        members = root["consolidated_metadata"]["metadata"]
        return {f"{name}/zarr.json": document for name, document in members.items()}
    return {}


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


def read_array(
    target: Target, group: Group, name: str, layout: Layout, overview: int | None, time: str | None
) -> Array:
    """A layer's own array, or that of an `overview`.

    A series has the length that the root gives, since the root is the last to be written.
    """
    form = form_of(layout.grid)
    folder = form.folder(name, overview)
    key = f"{folder}/{'zarr.json' if group.zarr_format == 3 else '.zarray'}"
    if (document := _read_json(target, key)) is None:
        raise FormatError(
            "variables", folder, "no such array; if the store has a recipe, build it again"
        )
    if group.zarr_format == 2:
        document["attributes"] = _read_json(target, f"{folder}/.zattrs") or {}
    try:
        array = parse_array(name, document, layout, overview, time)
        copy = (
            parse_array(name, group.copies[key], layout, overview, time)
            if key in group.copies
            else array
        )
    except FormatError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(
            f"{folder} metadata", "a Zarr array", f"a bad or missing {error}"
        ) from None
    # With other keys, every column would seem unwritten.
    ours = form.own(group.attributes).get("writer") == "subzarr"
    keys = ".".join(["c"] * (group.zarr_format == 3) + _key_parts(form))
    if ours and not array.shape and array.key_format != keys:
        raise FormatError(f"{folder} chunk_key_encoding", array.key_format, f"{keys} from subzarr")
    if _meaning(array) != _meaning(copy):
        raise FormatError(
            f"{folder} metadata", f"one thing in {key}", f"another in zarr.json; {_MEND}"
        )
    return replace(array, shape=copy.shape)


def _meaning(array: Array) -> str:
    """All that decides what values an array's bytes give."""
    return repr(
        (array.codec, array.key_format, array.layer.dtype, array.layer.method, array.layer.packing)
    )


def _key_parts(form: Form) -> list[str]:
    """The end of a column's key."""
    return ["{}", *["0"] * (len(form.chunk(1)) - 1)]


def parse_array(
    name: str,
    array: Mapping[str, Any],
    layout: Layout,
    overview: int | None = None,
    time: str | None = None,
) -> Array:
    """From the document of a layer of `layout`, or that of its `overview`."""
    form, attrs = form_of(layout.grid), array.get("attributes", {})
    folder, own = form.folder(name, overview), form.dimensions(overview)
    layout = layout if overview is None else layout.at(overview)
    if array["zarr_format"] == 2:
        dtype, chunks = np.dtype(array["dtype"]), array["chunks"]
        dimensions = attrs.get("_ARRAY_DIMENSIONS")
        prefix, separator = [], array.get("dimension_separator", ".")
    else:
        dtype = np.dtype(array["data_type"])
        chunks = array["chunk_grid"]["configuration"]["chunk_shape"]
        dimensions, keys = array.get("dimension_names"), array["chunk_key_encoding"]
        if keys["name"] not in ("default", "v2") or array.get("storage_transformers"):
            raise FormatError(f"{folder} chunk_key_encoding", keys, "support for default and v2")
        prefix = ["c"] * (keys["name"] == "default")
        separator = keys.get("configuration", {}).get("separator", "/" if prefix else ".")
    leading, shape = list(dimensions or ())[: -len(own)], array["shape"][: -len(own)]
    is_series = bool(leading) and leading[0] == time
    block = [max(chunks[0], 1), *shape[1:]] if is_series else shape
    for check, declared, observed in (
        ("shape", [*shape[: len(leading)], *form.shape(layout)], array["shape"]),
        ("chunk_shape", [*block, *form.chunk(layout.capacity)], chunks),
        ("dimensions", [*filter(is_plain_name, leading), *own], dimensions),
    ):
        if declared != observed:
            raise FormatError(f"{folder} {check}", declared, observed)
    steps = ["{block}" if is_series and not i else "0" for i in range(len(leading))]
    key_format = separator.join([*prefix, *steps, *_key_parts(form)])
    is_ours = prefix and separator == "."
    if not is_ours and (leading or len(own) == 1 or separator not in (".", "/")):
        raise FormatError(f"{folder} chunk_key_encoding", key_format, "support for . and / between")
    fill = array["fill_value"]
    if layout.grid.cf_attributes(layout.level):
        attrs = {key: value for key, value in attrs.items() if key not in attributes.MAPPED}
    layer = attributes.parse_layer(
        dtype, float(fill) if isinstance(fill, str) else fill, attrs, leading
    )
    codec = ColumnCodec.from_metadata(folder, array, layer.stored_fill, tuple(block))
    return Array(
        overview_name(name, overview),
        folder,
        layout,
        layer,
        codec,
        key_format,
        tuple(shape),
        is_series,
    )


def _read_vector(target: Target, version: Any, name: str, document: Any = None) -> Any:
    """A one-dimensional array, by its own document unless another is given."""
    import zarr

    class Fetched(dict[str, Any]):
        def __missing__(self, key: str) -> Any:
            data = json.dumps(document).encode() if document and key in DOCUMENTS else None
            if (data := data or target.peek(f"{name}/{key}")) is not None:
                return zarr.core.buffer.cpu.Buffer.from_bytes(data)
            if key in DOCUMENTS:
                raise KeyError(key)
            raise ValueError(f"{key} is missing")  # zarr would read it as zeros

    try:
        return zarr.open_array(Fetched(), mode="r", zarr_format=version)[:]
    except SubzarrError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise DamagedError(f"it does not decode ({error})") from None


def read_dimension(target: Target, group: Group, name: str, size: int) -> Dimension:
    document = group.copies.get(key := f"{name}/zarr.json") or _read_json(target, key) or {}
    try:
        values = _read_vector(target, 3, name, document | {"shape": [size]})
    except DamagedError as error:
        raise DamagedError(f"{target.url}/{name}: {error}; {_MEND}") from None
    return Dimension.of(name, values.tolist(), document.get("attributes", {}))


def coordinate_fault(target: Target, version: Any, name: str, layout: Layout) -> str | None:
    """What is wrong with the array of ancestors' ids, if anything."""
    expected = layout.grid.unrank(np.arange(layout.column_count), layout.ancestor_level)
    try:
        if np.array_equal(_read_vector(target, version, name), expected):
            return None
        fault = "it does not hold the ancestors' ids"
    except DamagedError as error:
        fault = str(error)
    return f"{fault}; `subzarr relayout` makes a store with a new one"
