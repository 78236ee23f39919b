"""The grids that there are."""

from collections.abc import Mapping
from typing import Any

from subzarr.errors import FormatError, InputError
from subzarr.layout.grid.igeo7.grid import IGeo7
from subzarr.layout.grid.protocol import Grid

GRIDS: dict[str, Grid] = {grid.name: grid for grid in (IGeo7("wgs84"), IGeo7("sphere"))}
DEFAULT_GRID = "wgs84"
FAMILIES = {grid.family: type(grid) for grid in GRIDS.values()}


def grid_named(name: str) -> Grid:
    if name not in GRIDS:
        raise InputError(f"the grid must be {' or '.join(GRIDS)}, not {name!r}")
    return GRIDS[name]


def grid_described(attributes: Mapping[str, Any]) -> Grid:
    """From a store's `dggs` attributes, or those of an xdggs coordinate."""
    family = attributes.get("name", attributes.get("grid_name"))
    if not isinstance(family, str) or family not in FAMILIES:
        raise FormatError("name", repr(family), f"support for {' and '.join(FAMILIES)} only")
    return FAMILIES[family].from_attributes(attributes)
