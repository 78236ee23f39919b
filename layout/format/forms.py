"""The two ways in which a store's cells lie in Zarr arrays. In both, a column is one chunk."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.protocol import Grid

COORDINATE = "ancestor_cell_ids"
GRID_MAPPING = "crs"

DGGS_CONVENTION = {
    "name": "dggs",
    "uuid": "7b255807-140c-42ca-97f6-7a1cfecdbc38",
    "schema_url": "https://raw.githubusercontent.com/zarr-conventions/dggs/refs/tags/v1/schema.json",
    "spec_url": "https://github.com/zarr-conventions/dggs/blob/v1/README.md",
    "description": "Discrete Global Grid Systems convention for zarr",
}
_MULTISCALES_CONVENTION = {
    "name": "multiscales",
    "uuid": "d35379db-88df-4056-af3a-620245f8e347",
    "schema_url": "https://raw.githubusercontent.com/zarr-conventions/multiscales/refs/tags/v1/schema.json",
    "spec_url": "https://github.com/zarr-conventions/multiscales/blob/v1/README.md",
    "description": "Multiscale layout of zarr datasets",
}


def overview_name(name: str, level: int | None) -> str:
    """That of a layer's overview; with no `level`, the layer's own."""
    return name if level is None else f"{name}_ovr{level}"


class Form(Protocol):
    """An `overview` is a level, or None for the store's own."""

    home: tuple[str, str]  # where the group's attributes have ours
    versions: tuple[int, ...]  # of the format: without leading dimensions, and with them
    can_list_ancestors: bool

    def dimensions(self, overview: int | None) -> tuple[str, ...]:
        """Those of the cells, after any leading ones."""

    def shape(self, layout: Layout) -> tuple[int, ...]: ...

    def chunk(self, length: int) -> tuple[int, ...]:
        """The shape of so many cells of one column."""

    def folder(self, name: str, overview: int | None) -> str:
        """That of a layer's array."""

    def groups(self, overviews: Sequence[int]) -> dict[str, int]:
        """The level of each group beside the root, by name. Each has its own coordinates."""

    def fixed(self, layout: Layout) -> dict[str, Any]:
        """Those of our attributes that follow from the layout, which a reader checks."""

    def describe(self, layout: Layout, overviews: Sequence[int] = ()) -> dict[str, Any]:
        """A group's attributes, but for ours."""

    def own(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Ours among a group's `attributes`; empty if there are none."""
        outer = attributes.get(self.home[0])
        found = outer.get(self.home[1]) if isinstance(outer, dict) else None
        return found if isinstance(found, dict) else {}

    def with_own(self, attributes: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        outer, inner = self.home
        return {**attributes, outer: {**attributes.get(outer, {}), inner: own}}

    def coordinate_folders(self, name: str, overviews: Sequence[int]) -> list[str]:
        """Those of a leading dimension: the root's first."""
        return [name, *(f"{group}/{name}" for group in self.groups(overviews))]


class Subzones(Form):
    """A row of the array for each ancestor, padded where it is short: DiscreteGlobalGrids.jl's."""

    home, versions, can_list_ancestors = ("dggs", "subzone_layout"), (1, 2), True

    def dimensions(self, overview: int | None) -> tuple[str, ...]:
        return "ancestor", overview_name("subzone", overview)

    def shape(self, layout: Layout) -> tuple[int, ...]:
        return layout.column_count, layout.capacity

    def chunk(self, length: int) -> tuple[int, ...]:
        return 1, length

    def folder(self, name: str, overview: int | None) -> str:
        return overview_name(name, overview)

    def groups(self, overviews: Sequence[int]) -> dict[str, int]:
        return {}

    def fixed(self, layout: Layout) -> dict[str, Any]:
        return {
            "layout": "ancestor_subzone",
            "ancestor_dimension": "ancestor",
            "ancestor_order": "ascending_id",
            "subzone_dimension": "subzone",
            "subzone_order": "ascending_id",
            "padding": "trailing_fill",
            "ancestor_count": layout.column_count,
            "subzone_count": layout.capacity,
            "chunk_shape": [1, layout.capacity],
        }

    def describe(self, layout: Layout, overviews: Sequence[int] = ()) -> dict[str, Any]:
        return {"dggs": layout.grid.attributes(layout.level)}


class Flat(Form):
    """Every cell in id order, as the Zarr convention has it, with overviews in a pyramid."""

    # xdggs refuses any key of ours inside `dggs`.
    home, versions, can_list_ancestors = ("subzarr", "layout"), (3, 3), False

    def dimensions(self, overview: int | None) -> tuple[str, ...]:
        return ("cell",)

    def shape(self, layout: Layout) -> tuple[int, ...]:
        return (layout.cell_count,)

    def chunk(self, length: int) -> tuple[int, ...]:
        return (length,)

    def folder(self, name: str, overview: int | None) -> str:
        return name if overview is None else f"{overview}/{name}"

    def groups(self, overviews: Sequence[int]) -> dict[str, int]:
        return {str(level): level for level in sorted(overviews, reverse=True)}

    def fixed(self, layout: Layout) -> dict[str, Any]:
        return {"layout": "flat", "chunk_shape": [layout.capacity]}

    def describe(self, layout: Layout, overviews: Sequence[int] = ()) -> dict[str, Any]:
        def dggs(level: int) -> dict[str, Any]:
            return layout.grid.attributes(level) | {"spatial_dimension": "cell"}

        described = {"zarr_conventions": [DGGS_CONVENTION], "dggs": dggs(layout.level)}
        if not overviews:
            return described
        levels = {".": layout.level, **self.groups(overviews)}
        return described | {
            "zarr_conventions": [DGGS_CONVENTION, _MULTISCALES_CONVENTION],
            "multiscales": {"layout": [{"asset": a, "dggs": dggs(n)} for a, n in levels.items()]},
        }


FORMS: tuple[Form, ...] = Subzones(), Flat()


def form_of(grid: Grid) -> Form:
    return FORMS[grid.is_uniform]
