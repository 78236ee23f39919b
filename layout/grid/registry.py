"""The grids that there are."""

from collections.abc import Mapping
from typing import Any

from subzarr.errors import FormatError, InputError
from subzarr.layout.grid.h3.grid import H3
from subzarr.layout.grid.healpix.grid import Healpix
from subzarr.layout.grid.igeo7.grid import IGeo7
from subzarr.layout.grid.protocol import Grid

GRIDS: dict[str, Grid] = {
    grid.name: grid for grid in (IGeo7("wgs84"), IGeo7("sphere"), Healpix(), Healpix("wgs84"), H3())
}
DEFAULT_GRID = "wgs84"
FAMILIES = {grid.family: type(grid) for grid in GRIDS.values()}


def grid_named(name: str | Grid) -> Grid:
    """By a name or an alias, in any letter case."""
    for grid in GRIDS.values():
        if name == grid or str(name).strip().lower() in (grid.name, *grid.aliases):
            return grid
    raise InputError(
        f"no grid {name!r}; choose igeo7 (or wgs84), igeo7-sphere (or sphere), healpix, "
        "healpix-wgs84 or h3"
    )


def grid_described(attributes: Mapping[str, Any]) -> Grid:
    """From a store's `dggs` attributes, or those of an xdggs coordinate."""
    family = attributes.get("name", attributes.get("grid_name"))
    if not isinstance(family, str) or family not in FAMILIES:
        raise FormatError("name", repr(family), f"support for {', '.join(FAMILIES)} only")
    return FAMILIES[family].from_attributes(attributes)
