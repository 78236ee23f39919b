"""What reading a window costs under a store's layout, and would cost under each built-in profile.

The real reader runs against the real columns, encoded in memory, while its requests are counted.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from subzarr.cache import ArrayCache
from subzarr.layout.format import metadata
from subzarr.layout.format.documents import Schema, dataset_documents
from subzarr.layout.format.layers import is_fill
from subzarr.layout.format.metadata import Array
from subzarr.layout.format.profiles import BUILT_IN, load_profile
from subzarr.layout.grid import regions
from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.registry import grid_named
from subzarr.layout.read.chunks import ChunkReader
from subzarr.layout.records.index import Index
from subzarr.layout.store import CACHE_BYTES, ColumnStore

WINDOWS = {"point": 0, "1 km": 1e3, "10 km": 1e4, "100 km": 1e5}
_MOST_CELLS = 40_000_000


@dataclass
class Cost:
    requests: int = 0
    bytes: int = 0
    decoded: int = 0
    needed: int = 0


def describe_costs(
    store: ColumnStore, name: str, at: tuple[float, float] | None = None
) -> dict[str, Any]:
    """A layer's storage, and the cost of windows around `at`, or else its fullest column."""
    store, array = store.holding(name), store.array(name)
    entries, codec = Index(store).entries(array), array.codec
    stored = int(entries.sizes.sum())
    columns = array.layout.columns_of(entries.segments)
    raw = len(array.layout.ranges(columns)) * math.prod(array.shape) * array.layer.dtype.itemsize
    facts = {
        "layer": name,
        "dtype": array.layer.stored_dtype.name,
        "shape": [*array.shape, *store.form.shape(array.layout)],
        "shards": [*codec.leading, *store.form.chunk(codec.capacity)] if codec.sharded else None,
        "chunks": [*codec.leading, *store.form.chunk(codec.chunk_length)],
        "codecs": str(codec),
        "columns": len(columns),
        "bytes": stored,
        "compression": round(raw / stored, 2) if stored else None,
    }
    if not stored or array.shape:  # the julia profile could not hold the latter
        return facts | {"windows": []}
    at = at or _a_full_place(store, array, int(columns[entries.sizes.argmax()]))
    layouts = {"store": array} | {name: _under(name, array) for name in _profiles_for(array)}
    objects: dict[tuple[str, int], bytes | None] = {}

    def object_of(layout: str, column: int) -> bytes | None:
        if (layout, column) not in objects:
            data = store.fetch(array, column) if layout == "store" else object_of("store", column)
            if data and layout != "store":
                data = layouts[layout].codec.encode(codec.decode(data))
            objects[layout, column] = data
        return objects[layout, column]

    windows = []
    for label, side in WINDOWS.items():
        if side**2 / array.layout.grid.cell_area(array.layout.level) < _MOST_CELLS:
            box, ranges = _window(array, *at, side)
            costs = {
                key: vars(_cost(a, ranges, partial(object_of, key))) for key, a in layouts.items()
            }
            windows.append({"window": label, "bbox": box, "costs": costs})
    return facts | {"at": list(at), "windows": windows}


def _a_full_place(store: ColumnStore, array: Array, column: int) -> tuple[float, float]:
    valid = np.flatnonzero(~is_fill(store.read_column(column, array.name), array.layer.fill))
    cell = array.layout.cells(column)[valid[0] if len(valid) else 0]
    lon, lat = array.layout.grid.centers(cell, array.layout.level)
    return float(lon), float(lat)


def _profiles_for(array: Array) -> list[str]:
    """The built-in ones, but for any in Zarr v2 that is meant for another family of grids."""
    profiles = {name: load_profile(name) for name in BUILT_IN}
    family = array.layout.grid.family
    return [
        n for n, p in profiles.items() if p.zarr_format == 3 or grid_named(p.grid).family == family
    ]


def _under(name: str, array: Array) -> Array:
    profile = load_profile(name)
    documents = dataset_documents(array.layout, Schema.plain({"a": array.layer}), profile, ())
    if profile.zarr_format == 2:
        document = json.loads(documents["a/.zarray"]) | {
            "attributes": json.loads(documents["a/.zattrs"])
        }
    else:
        document = json.loads(documents["a/zarr.json"])
    return metadata.parse_array(array.name, document, array.layout)


def _window(array: Array, lon: float, lat: float, side: float) -> tuple[list[float], Ranges]:
    half = math.degrees(side / 2 / AUTHALIC_RADIUS)
    wide = min(half / max(math.cos(math.radians(lat)), 1e-9), 180)
    box = [lon - wide, max(lat - half, -90), lon + wide, min(lat + half, 90)]
    grid, level = array.layout.grid, array.layout.level
    if side and len(ranges := regions.cells_within(grid, regions.area_of(box, None), level)):
        return box, ranges
    rank = grid.rank_at([lon], [lat], level)
    return box, Ranges(rank, rank + 1)


def _cost(array: Array, ranges: Ranges, object_of: Callable[[int], bytes | None]) -> Cost:
    cost = Cost(needed=len(ranges))

    def fetch(_: Array, column: int, start: int | None, end: int | None) -> bytes | None:
        data = object_of(column)
        data = data and data[start:end]
        cost.requests += 1
        cost.bytes += len(data or b"")
        return data

    reader, length = ChunkReader(fetch, ArrayCache[Any](CACHE_BYTES)), array.codec.chunk_length
    columns, rows = array.layout.address(ranges.ranks())
    for column in np.unique(columns).tolist():
        wanted = rows[slice(*columns.searchsorted([column, column + 1]))]
        reader.take(array, column, wanted)
        if object_of(column):
            cost.decoded += int(np.count_nonzero(np.bincount(wanted // length))) * length
    return cost
