"""Formats with a row for each cell and step. Each writer says how many it wrote."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray

from subzarr.layout.format import attributes
from subzarr.layout.format.documents import consolidate, dimension_documents
from subzarr.layout.format.forms import DGGS_CONVENTION
from subzarr.layout.grid.polygons import polygons
from subzarr.layout.grid.ranges import Ranges
from subzarr.layout.grid.types import Cells
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.planes import Table
from subzarr.layout.read.selections import cell_ids

_READ_AT_ONCE = 1 << 20
_SHAPES_AT_ONCE = 1 << 17


def _rows_with_data(
    table: Table,
    ranges: Ranges,
    spell: Callable[[Cells], NDArray],
    encode: Callable[[Any], Any] | None,
) -> Iterator[tuple[pa.Table, Any]]:
    """The rows that have a value in some layer, and their polygons if there is an `encode`."""
    grid, level = table.axes[0].store.layout.grid, table.axes[0].level
    steps = max(axis.store.longest.block_length for axis in table.axes)
    for part in ranges.parts(max(_READ_AT_ONCE // steps // -(-len(table.planes) // 8), 1)):
        ranks = part.ranks()
        for span in table.in_parts(steps):
            times, values = table.read(lambda axis: axis.read(part), span)  # noqa: B023
            kept = ~np.all([np.ma.getmaskarray(own) for own in values.values()], axis=0)
            every = np.argwhere(kept.T)
            for start in range(0, len(every), _SHAPES_AT_ONCE):
                at, step = every[start : start + _SHAPES_AT_ONCE].T
                distinct, back = np.unique(ranks[at], return_inverse=True)
                columns = {"cell": pa.array(spell(grid.unrank(distinct, level))).take(back)}
                columns |= {table.time_name: pa.array(times).take(step)} if times else {}
                columns |= {name: pa.array(own[step, at]) for name, own in values.items()}
                yield pa.table(columns), encode and encode(polygons(grid, distinct, level))[back]


def _count(table: Table, rows: int) -> str:
    return f"{rows:,} rows, one for each step and cell" if table.times else f"{rows:,} cells"


def _about(axes: Sequence[CellAxis]) -> dict[str, Any]:
    grid = axes[0].store.layout.grid.attributes(axes[0].level)
    return {"dggs": grid, "layers": {axis.name: axis.attributes for axis in axes}}


def write_parquet(
    path: Path, axes: Sequence[CellAxis], ranges: Ranges, geometry: bool = True
) -> str:
    table, grid = Table(axes), axes[0].store.layout.grid
    fields = [("cell", pa.array(grid.to_keys(grid.unrank([0], 0))).type)]
    if table.times:  # other calendars have dates that no timestamp can be
        fields.append((table.time_name, pa.timestamp("ms") if table.is_gregorian else pa.string()))
    fields += [(plane, pa.from_numpy_dtype(axis.dtype)) for plane, axis in table.planes.items()]
    about, name = {"subzarr": json.dumps(_about(axes))}, "geometry"
    if geometry:
        while name in {plane.lower() for plane in table.planes}:
            name = f"cell_{name}"
        shapes = {"encoding": "WKB", "geometry_types": [], "orientation": "counterclockwise"}
        geo = {"version": "1.1.0", "primary_column": name, "columns": {name: shapes}}
        fields, about = [*fields, (name, pa.binary())], {"geo": json.dumps(geo), **about}
    count, schema, encode = 0, pa.schema(fields, about), shapely.to_wkb if geometry else None
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False) as writer:
        for rows, shapes in _rows_with_data(table, ranges, grid.to_keys, encode):
            rows = rows.append_column(name, pa.array(shapes)) if geometry else rows
            writer.write_table(rows.cast(schema))
            count += len(rows)
    return _count(table, count)


def write_geojson(path: Path, axes: Sequence[CellAxis], ranges: Ranges) -> str:
    # Ids are text, since a JSON number loses the digits of a large one.
    count, table, spell = 0, Table(axes), axes[0].store.layout.grid.to_text
    with path.open("w", encoding="utf-8") as file:
        file.write(
            f'{{"type":"FeatureCollection","subzarr":{json.dumps(_about(axes))},"features":['
        )
        for rows, shapes in _rows_with_data(table, ranges, spell, shapely.to_geojson):
            for row, shape in zip(rows.to_pylist(), shapes, strict=True):
                feature = f'{{"type":"Feature","properties":{json.dumps(row)},"geometry":{shape}}}'
                file.write(f"{',' if count else ''}\n{feature}")
                count += 1
        file.write("\n]}\n")
    return _count(table, count)


def write_zarr(path: Path, axes: Sequence[CellAxis], ranges: Ranges) -> str:
    import zarr

    dggs = _about(axes)["dggs"] | {
        "spatial_dimension": "cells",
        "coordinate": "cell_ids",
        "compression": "none",
    }
    group: Any = zarr.create_group(
        path, attributes={"zarr_conventions": [DGGS_CONVENTION], "dggs": dggs}
    )
    codec = {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"}}

    def add(
        name: str, dims: Sequence[str], leading: Sequence[int], chunks: Sequence[int], **more: Any
    ) -> Any:
        cells = max(min(_READ_AT_ONCE // math.prod(chunks), len(ranges)), 1)
        shapes = {"shape": (*leading, len(ranges)), "chunks": (*chunks, cells)}
        return group.create_array(name, dimension_names=dims, compressors=codec, **shapes, **more)

    # xdggs 0.6 finds the grid here, and cannot read the convention's ellipsoid.
    grid, level = axes[0].store.layout.grid, axes[0].level
    ids = add(
        "cell_ids", ["cells"], (), (), dtype="uint64", attributes=grid.xdggs_attributes(level)
    )
    for number, part in enumerate(ranges.parts(ids.chunks[-1])):
        ids.blocks[number] = cell_ids(grid, level, part)
    for axis in (own.during(own.steps) if own.steps else own for own in axes):  # with its time
        about = axis.attributes | attributes.fill_attribute(axis.dtype, axis.layer.fill)
        chunks = [max(*sizes, 1) for sizes in axis.leading_chunks]
        array = add(
            axis.name, axis.dims, axis.shape[:-1], chunks, dtype=axis.dtype,
            fill_value=axis.layer.fill, attributes=about | {"coordinates": "cell_ids"},
        )  # fmt: skip
        for place in np.ndindex(array.cdata_shape):
            *leading, cells = (
                slice(i * n, (i + 1) * n) for i, n in zip(place, array.chunks, strict=True)
            )
            array.blocks[place] = axis.read(ranges.part(cells.start, cells.stop), *leading)
        for dimension in axis.dimensions:
            for key, data in dimension_documents(dimension, [dimension.name]).items():
                (path / key).parent.mkdir(exist_ok=True)
                (path / key).write_bytes(data)
    documents = {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("zarr.json")}
    (path / "zarr.json").write_bytes(consolidate(documents, 3))
    return f"{len(ranges):,} cells"
