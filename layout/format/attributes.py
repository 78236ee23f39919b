"""The attributes of a store's group, and those of its layers."""

import base64
import math
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from subzarr.errors import FormatError
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.forms import COORDINATE, FORMS, GRID_MAPPING, Form, form_of
from subzarr.layout.format.layers import Layer, Packing
from subzarr.layout.grid.registry import grid_described
from subzarr.methods import METHODS

RECORDS = "records"
ADDED_RECORDS = f"{RECORDS}/datasets"  # a folder for each dataset that was added

# By Zarr format. DiscreteGlobalGrids.jl, which reads v2, would expect overviews of its own kind.
_OVERVIEWS = {3: "overview_levels", 2: "subzarr_overview_levels"}
MAPPED = {"grid_mapping": GRID_MAPPING, "coordinates": GRID_MAPPING}  # on a layer, for CF
_SCALING = ("scale_factor", "add_offset")
_OURS = ("regridding_method", "packing", *_SCALING, "_FillValue")


class DatasetInfo(NamedTuple):
    """Layers that are made together, and whose records are apart from any others'."""

    name: str
    layers: tuple[str, ...]
    records: str = RECORDS  # the folder
    time: str | None = None  # the name of that dimension, if it is a series

    @classmethod
    def added(cls, name: str, layers: Sequence[str], time: str | None = None) -> "DatasetInfo":
        return cls(name, tuple(layers), f"{ADDED_RECORDS}/{name}", time)


def describe_group(
    layout: Layout,
    layers: Mapping[str, Layer],
    overviews: Sequence[int],
    coordinate: bool,
    zarr_format: int,
    datasets: Sequence[DatasetInfo],
) -> dict[str, Any]:
    form = form_of(layout.grid)
    own = {
        **form.fixed(layout),
        "writer": "subzarr",
        "ancestor_level": layout.ancestor_level,
        **({"ancestor_coordinate": COORDINATE} if coordinate else {}),
        **({_OVERVIEWS[zarr_format]: list(overviews)} if overviews else {}),
    }
    return with_datasets(
        form, form.with_own(form.describe(layout, overviews), own), datasets, layers
    )


def with_datasets(
    form: Form,
    attributes: Mapping[str, Any],
    datasets: Sequence[DatasetInfo],
    layers: Mapping[str, Layer],
) -> dict[str, Any]:
    """A group's attributes, saying that it holds these. One plain dataset needs no mention."""
    names = [name for dataset in datasets for name in dataset.layers]
    own = form.own(attributes)
    own = own | {
        "version": form.versions[any(layers[name].dimensions for name in names)],
        **(
            {"padding_fill_value": _spell(layers[names[0]].stored_fill)} if "padding" in own else {}
        ),
        "variables": names,
    }
    described = form.with_own({k: v for k, v in attributes.items() if k != "subzarr"}, own)
    if list(datasets) != [DatasetInfo(names[0], tuple(names))]:
        described.setdefault("subzarr", {})["datasets"] = [d._asdict() for d in datasets]
    return described


def parse_datasets(attributes: Mapping[str, Any], names: Sequence[str]) -> list[DatasetInfo]:
    with suppress(KeyError, TypeError):
        if "datasets" not in attributes.get("subzarr", {}):
            return [DatasetInfo(names[0], tuple(names))]
        found = [DatasetInfo(**fields) for fields in attributes["subzarr"]["datasets"]]
        found = [dataset._replace(layers=tuple(dataset.layers)) for dataset in found]
        if [name for dataset in found for name in dataset.layers] == list(names) and all(
            is_plain_name(d.name) and d.records in (RECORDS, f"{ADDED_RECORDS}/{d.name}")
            for d in found
        ):
            return found
    raise FormatError("datasets", attributes["subzarr"], f"a need for datasets of {list(names)}")


def parse_group(attributes: Mapping[str, Any]) -> tuple[Layout, list[str], tuple[int, ...]]:
    """The layout, the layers' names and the overview levels, checked against the grid."""
    dggs = attributes.get("dggs")
    if not isinstance(dggs, dict) or not any(form.own(attributes) for form in FORMS):
        raise FormatError("subzone_layout", "no dggs.subzone_layout", "some other Zarr group")
    form = form_of(grid := grid_described(dggs))
    if not (own := form.own(attributes)):
        raise FormatError("name", repr(dggs.get("name")), "the layout of another grid")
    if (version := own.get("version")) not in form.versions:
        known = " and ".join(map(str, sorted(set(form.versions))))
        raise FormatError("version", repr(version), f"support for {known} only; upgrade subzarr")
    levels: list[Any] = [dggs.get("refinement_level"), own.get("ancestor_level")]
    if (
        not all(isinstance(level, int) for level in levels)
        or not 0 <= levels[1] <= levels[0] <= grid.max_level
    ):
        raise FormatError("levels", levels, "a need for 0 <= ancestor_level <= refinement_level")
    layout = Layout(levels[0], levels[1], grid)
    for key, value in form.fixed(layout).items():
        if own.get(key) == value:
            continue
        if isinstance(value, str):
            raise FormatError(key, repr(own.get(key)), f"support for {value!r} only")
        raise FormatError(key, own.get(key), f"{value} from the grid's arithmetic")
    names = own.get("variables")
    if not (names and isinstance(names, list) and all(map(is_plain_name, names))):
        raise FormatError("variables", names, "a need for a list of arrays in the group")
    overviews: Any = next((own[key] for key in _OVERVIEWS.values() if key in own), [])
    between = range(layout.ancestor_level + 1, layout.level)
    if not isinstance(overviews, list) or any(
        type(n) is not int or n not in between for n in overviews
    ):
        raise FormatError("overview_levels", overviews, f"a need for levels in {list(between)}")
    if not is_plain_name(coordinate := own.get("ancestor_coordinate") or COORDINATE):
        raise FormatError("ancestor_coordinate", coordinate, "a need for an array in the group")
    return layout, names, tuple(overviews)


def is_plain_name(name: object) -> bool:
    return isinstance(name, str) and "/" not in name and name.strip(".") != ""


def _spell(fill: Any) -> Any:
    return "NaN" if math.isnan(fill) else fill


def fill_attribute(dtype: np.dtype, fill: Any) -> dict[str, Any]:
    """The fill where xarray looks for it in Zarr v3, and in the form that it expects."""
    if math.isnan(fill):
        return {}
    text = base64.b64encode(struct.pack("<d", fill)).decode() if dtype.kind == "f" else fill
    return {"_FillValue": text}


def describe_layer(layer: Layer) -> dict[str, Any]:
    attributes = {**layer.attributes, "regridding_method": layer.method}
    if not (packing := layer.packing):
        return attributes
    declared = {
        "lossy": packing.max_error > 0,
        "max_error": packing.max_error,
        "dtype": layer.dtype.name,
        "fill_value": _spell(layer.fill),
    }
    step, offset = packing.step, packing.offset
    if own := {key: attributes[key] for key in _SCALING if key in attributes}:
        # CF readers get the two scalings as one, and we keep them apart.
        declared |= {"step": step, "offset": offset, "then": own}
        scale = own.get("scale_factor", 1)
        step, offset = step * scale, offset * scale + own.get("add_offset", 0)
    if own or (step, offset) != (1, 0):
        attributes |= {"scale_factor": step, "add_offset": offset}
    return attributes | {"packing": declared}


def parse_layer(
    dtype: np.dtype, fill: Any, attributes: Mapping[str, Any], dimensions: Sequence[str]
) -> Layer:
    method = attributes.get("regridding_method")
    method = method if method in METHODS else None
    if not (declared := attributes.get("packing")):
        # Another writer's scale_factor is not ours to apply, so it stays among the attributes.
        dropped = ("regridding_method", "_FillValue", "_ARRAY_DIMENSIONS")
        own = {k: v for k, v in attributes.items() if k not in dropped}
        return Layer(dtype, fill, method, own, None, dimensions)
    step = float(declared.get("step", attributes.get("scale_factor", 1)))
    offset = float(declared.get("offset", attributes.get("add_offset", 0)))
    own = {k: v for k, v in attributes.items() if k not in (*_OURS, "_ARRAY_DIMENSIONS")}
    return Layer(
        declared["dtype"],
        None if declared["fill_value"] == "NaN" else declared["fill_value"],
        method,
        own | declared.get("then", {}),
        Packing(dtype.newbyteorder("="), step, offset, float(declared["max_error"])),
        dimensions,
    )
