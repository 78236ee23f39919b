"""The `dggs` attribute of a store's group, and the attributes of its layers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from subzarr.errors import FormatError
from subzarr.layout.grid import placement
from subzarr.layout.layers import METHODS, Layer, Packing
from subzarr.layout.subzones import Layout

COORDINATE = "ancestor_cell_ids"

ELLIPSOIDS: dict[str, dict[str, Any]] = {
    "wgs84": {
        "name": "WGS84",
        "semi_major_axis": placement.SEMI_MAJOR_AXIS,
        "inverse_flattening": placement.INVERSE_FLATTENING,
    },
    "sphere": {"name": "sphere", "radius": placement.AUTHALIC_RADIUS},
}
_GRID = {"name": "igeo7", "indexing_scheme": "z7int"}
_SUBZONES = {
    "layout": "ancestor_subzone",
    "version": 1,
    "ancestor_dimension": "ancestor",
    "ancestor_order": "ascending_id",
    "subzone_dimension": "subzone",
    "subzone_order": "ascending_id",
    "padding": "trailing_fill",
}
_OURS = ("regridding_method", "packing", "scale_factor", "add_offset", "_FillValue")


def describe_grid(grid: str, level: int) -> dict[str, Any]:
    return {
        **_GRID,
        "refinement_level": level,
        "dggs_vert0_lon": placement.PLACEMENTS[grid].vertex_longitude,
        "ellipsoid": ELLIPSOIDS[grid],
    }


def _counts(layout: Layout) -> dict[str, Any]:
    return {
        "ancestor_count": layout.column_count,
        "subzone_count": layout.capacity,
        "chunk_shape": [1, layout.capacity],
    }


def describe_group(
    layout: Layout, layers: Mapping[str, Layer], overviews: Sequence[int], coordinate: bool
) -> dict[str, Any]:
    subzones = {
        **_SUBZONES,
        **_counts(layout),
        "writer": "subzarr",
        "ancestor_level": layout.ancestor_level,
        "padding_fill_value": _spell(next(iter(layers.values())).stored_fill),
        "variables": list(layers),
        **({"ancestor_coordinate": COORDINATE} if coordinate else {}),
        **({"overview_levels": list(overviews)} if overviews else {}),
    }
    return {"dggs": {**describe_grid(layout.grid.name, layout.level), "subzone_layout": subzones}}


def parse_group(attributes: Mapping[str, Any]) -> tuple[Layout, list[str], tuple[int, ...]]:
    """The layout, the layers' names and the overview levels, checked against the grid."""
    dggs = attributes.get("dggs") or {}
    if not isinstance(dggs, dict) or not isinstance(subzones := dggs.get("subzone_layout"), dict):
        raise FormatError("subzone_layout", "no dggs.subzone_layout", "some other Zarr group")
    for declared, known in ((dggs, _GRID), (subzones, _SUBZONES)):
        for key, value in known.items():
            if declared.get(key) != value:
                raise FormatError(key, repr(declared.get(key)), f"support for {value!r} only")
    grid = _parse_placement(dggs)
    levels: list[Any] = [dggs.get("refinement_level"), subzones.get("ancestor_level")]
    if not all(isinstance(level, int) for level in levels) or not 0 <= levels[1] <= levels[0] <= 20:
        raise FormatError("levels", levels, "a need for 0 <= ancestor_level <= refinement_level")
    layout = Layout(levels[0], levels[1], grid)
    for key, value in _counts(layout).items():
        if subzones.get(key) != value:
            raise FormatError(key, subzones.get(key), f"{value} from the grid's arithmetic")
    if not subzones.get("variables"):
        raise FormatError("variables", subzones.get("variables"), "a need for at least one")
    return layout, list(subzones["variables"]), tuple(subzones.get("overview_levels", ()))


def _parse_placement(dggs: Mapping[str, Any]) -> str:
    ellipsoid = dggs.get("ellipsoid") or {}
    declared = dggs.get("dggs_vert0_lon", 11.25), ellipsoid.get("inverse_flattening")
    for name, known in placement.PLACEMENTS.items():
        if declared == (known.vertex_longitude, ELLIPSOIDS[name].get("inverse_flattening")):
            return name
    raise FormatError(
        "placement",
        f"{declared[0]} on {ellipsoid or 'a sphere'}",
        "support for 11.2 on WGS84 and 11.25 on a sphere",
    )


def _spell(fill: Any) -> Any:
    return "NaN" if math.isnan(fill) else fill


def describe_layer(layer: Layer) -> dict[str, Any]:
    attributes = {**layer.attributes, "regridding_method": layer.method}
    if packing := layer.packing:
        if (packing.step, packing.offset) != (1, 0):
            attributes |= {"scale_factor": packing.step, "add_offset": packing.offset}
        attributes["packing"] = {
            "lossy": packing.max_error > 0,
            "max_error": packing.max_error,
            "dtype": layer.dtype.name,
            "fill_value": _spell(layer.fill),
        }
    return attributes


def parse_layer(dtype: np.dtype, fill: Any, attributes: Mapping[str, Any]) -> Layer:
    method = attributes.get("regridding_method")
    method = method if method in METHODS else None
    if not (declared := attributes.get("packing")):
        # Another writer's scale_factor is not ours to apply, so it stays among the attributes.
        dropped = ("regridding_method", "_FillValue", "_ARRAY_DIMENSIONS")
        return Layer(dtype, fill, method, {k: v for k, v in attributes.items() if k not in dropped})
    step, offset = attributes.get("scale_factor", 1.0), attributes.get("add_offset", 0.0)
    return Layer(
        declared["dtype"],
        None if declared["fill_value"] == "NaN" else declared["fill_value"],
        method,
        {k: v for k, v in attributes.items() if k not in (*_OURS, "_ARRAY_DIMENSIONS")},
        Packing(dtype.newbyteorder("="), step, offset, declared["max_error"]),
    )
