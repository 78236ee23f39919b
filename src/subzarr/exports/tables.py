"""Formats with an entry for each cell. Each writer gives the number that it wrote."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from subzarr.layout.format import attributes, metadata
from subzarr.layout.format.layers import is_fill
from subzarr.layout.grid import polygons
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.selections import cell_ids

_READ_AT_ONCE = 1 << 20
_SHAPES_AT_ONCE = 1 << 17
_DGGS_CONVENTION = {
    "name": "dggs",
    "uuid": "7b255807-140c-42ca-97f6-7a1cfecdbc38",
    "schema_url": "https://raw.githubusercontent.com/zarr-conventions/dggs/refs/tags/v1/schema.json",
    "spec_url": "https://github.com/zarr-conventions/dggs/blob/v1/README.md",
    "description": "Discrete Global Grid Systems convention for zarr",
}


def _cells_with_data(axes: Sequence[CellAxis], ranges: Ranges) -> Iterator[tuple[pa.Table, Any]]:
    """The cells that have a value in some layer, and their polygons."""
    grid = axes[0].store.layout.grid
    for part in ranges.parts(_READ_AT_ONCE):
        values = [axis.read(part) for axis in axes]
        absent = [is_fill(v, axis.layer.fill) for v, axis in zip(values, axes, strict=True)]
        ranks, kept = part.ranks(), np.flatnonzero(~np.all(absent, axis=0))
        for start in range(0, len(kept), _SHAPES_AT_ONCE):
            rows = kept[start : start + _SHAPES_AT_ONCE]
            cells = grid.unrank(ranks[rows], axes[0].level)
            layers = {
                a.name: pa.array(v[rows], mask=m[rows])
                for a, v, m in zip(axes, values, absent, strict=True)
            }
            yield (
                pa.table({"cell": grid.to_text(cells), **layers}),
                polygons.polygons(grid, cells),
            )


def _about(axes: Sequence[CellAxis]) -> dict[str, Any]:
    grid = axes[0].store.layout.grid.attributes(axes[0].level)
    return {"dggs": grid, "layers": {axis.name: axis.attributes for axis in axes}}


def write_parquet(path: Path, axes: Sequence[CellAxis], ranges: Ranges) -> int:
    geometry = {"encoding": "WKB", "geometry_types": [], "orientation": "counterclockwise"}
    name = "geometry"
    while name in {axis.name.lower() for axis in axes}:
        name = f"cell_{name}"
    geo = {"version": "1.1.0", "primary_column": name, "columns": {name: geometry}}
    layers = [(axis.name, pa.from_numpy_dtype(axis.dtype)) for axis in axes]
    schema = pa.schema(
        [("cell", pa.string()), *layers, (name, pa.binary())],
        {"geo": json.dumps(geo), "subzarr": json.dumps(_about(axes))},
    )
    count = 0
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False) as writer:
        for table, shapes in _cells_with_data(axes, ranges):
            writer.write_table(table.append_column(name, pa.array(shapely.to_wkb(shapes))))
            count += len(table)
    return count


def write_geojson(path: Path, axes: Sequence[CellAxis], ranges: Ranges) -> int:
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write(
            f'{{"type":"FeatureCollection","subzarr":{json.dumps(_about(axes))},"features":['
        )
        for table, shapes in _cells_with_data(axes, ranges):
            for row, shape in zip(table.to_pylist(), shapely.to_geojson(shapes), strict=True):
                feature = f'{{"type":"Feature","properties":{json.dumps(row)},"geometry":{shape}}}'
                file.write(f"{',' if count else ''}\n{feature}")
                count += 1
        file.write("\n]}\n")
    return count


def write_zarr(path: Path, axes: Sequence[CellAxis], ranges: Ranges) -> int:
    import zarr

    dggs = _about(axes)["dggs"] | {
        "spatial_dimension": "cells",
        "coordinate": "cell_ids",
        "compression": "none",
    }
    group = zarr.create_group(
        path, attributes={"zarr_conventions": [_DGGS_CONVENTION], "dggs": dggs}
    )
    alike: dict[str, Any] = {
        "shape": len(ranges),
        "chunks": (min(_READ_AT_ONCE, len(ranges)) or 1,),
        "dimension_names": ["cells"],
        "compressors": {
            "name": "blosc",
            "configuration": {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"},
        },
    }
    ids = group.create_array("cell_ids", dtype="uint64", **alike)
    arrays = [
        group.create_array(
            axis.name,
            dtype=axis.dtype,
            fill_value=axis.layer.fill,
            attributes=axis.attributes
            | attributes.fill_attribute(axis.dtype, axis.layer.fill)
            | {"coordinates": "cell_ids"},
            **alike,
        )
        for axis in axes
    ]
    for number, part in enumerate(ranges.parts(_READ_AT_ONCE)):
        ids.blocks[number] = cell_ids(axes[0].store.layout.grid, axes[0].level, part)
        for axis, array in zip(axes, arrays, strict=True):
            array.blocks[number] = axis.read(part)
    documents = {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("zarr.json")}
    (path / "zarr.json").write_bytes(metadata.consolidate(documents, 3))
    return len(ranges)
