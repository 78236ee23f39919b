"""Importing this teaches xdggs those of our grids that it does not know."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import shapely
import xarray
from numpy.typing import NDArray
from xdggs.grid import DGGSInfo
from xdggs.index import DGGSIndex
from xdggs.utils import GRID_REGISTRY, register_dggs

from subzarr.layout.grid import polygons
from subzarr.layout.grid.placement import describe_ellipsoid
from subzarr.layout.grid.protocol import Grid
from subzarr.layout.grid.registry import DEFAULT_GRID, FAMILIES, GRIDS, grid_described


@dataclass(frozen=True)
class GridInfo(DGGSInfo):
    grid: Grid = GRIDS[DEFAULT_GRID]

    @classmethod
    def from_dict(cls, mapping: dict[str, Any]) -> Self:
        """From xdggs' attributes or the Zarr convention's."""
        grid = grid_described({"grid_name": cls.grid.family, **mapping})
        level = grid.check_level(mapping["level"])
        return cls(level, describe_ellipsoid(grid.placement)["name"], grid)

    def to_dict(self) -> dict[str, Any]:
        return self.grid.xdggs_attributes(self.level)

    def cell_ids2geographic(self, cell_ids: NDArray) -> tuple[NDArray, NDArray]:
        return self.grid.centers(cell_ids)

    def geographic2cell_ids(self, lon: NDArray, lat: NDArray) -> NDArray:
        return self.grid.cell_at(lon, lat, self.level)

    def cell_boundaries(self, cell_ids: NDArray, backend: str = "shapely") -> Any:
        ranks = self.grid.rank(cell_ids, self.level)
        if backend == "shapely":
            return polygons.polygons(self.grid, ranks, self.level)
        from xdggs.h3 import polygons_geoarrow

        return polygons_geoarrow(
            shapely.to_wkb(polygons.uncut_polygons(self.grid, ranks, self.level))
        )

    def zoom_to(self, cell_ids: NDArray, level: int) -> NDArray:
        """Ancestors, or a row of descendants each; a short row repeats its last."""
        if level <= self.level:
            return self.grid.ancestors(cell_ids, level)
        found = self.grid.descendants(self.grid.rank(cell_ids, self.level), self.level, level)
        ranks = found.starts[:, None] + np.arange(self.grid.aperture ** (level - self.level))
        return self.grid.unrank(np.minimum(ranks, found.stops[:, None] - 1), level)


class GridIndex(DGGSIndex):
    def __init__(self, cell_ids: Any, dim: str, name: str, grid_info: DGGSInfo) -> None:
        super().__init__(cell_ids, dim, grid_info)
        self._name = self._index.index.name = name

    @classmethod
    def from_variables(cls, variables: Mapping[Any, Any], *, options: Mapping[str, Any]) -> Self:
        ((name, ids),) = variables.items()
        return cls(
            ids.data, ids.dims[0], name, GridInfo.from_dict({**ids.attrs, **(options or {})})
        )

    def _replace(self, new_index: Any) -> Self:
        return type(self)(new_index, self._dim, self._name, self._grid)

    def sel(self, labels: Any, method: Any = None, **options: Any) -> Any:
        """Ids may be text."""
        (name, ids), info = next(iter(labels.items())), cast(GridInfo, self._grid)
        if np.asarray(ids).dtype.kind in "US":
            labels = {name: info.grid.from_text(ids, info.level)[()]}
        return super().sel(labels, method, **options)

    def _repr_inline_(self, max_width: int) -> str:
        return f"{cast(GridInfo, self._grid).grid.title}Index(level={self._grid.level})"


def index_for(ids: xarray.Variable) -> DGGSIndex:
    """The index of a `cell_ids` coordinate, whose attributes name its grid."""
    return GRID_REGISTRY[ids.attrs["grid_name"]].from_variables({"cell_ids": ids}, options={})


for _family in FAMILIES.keys() - GRID_REGISTRY.keys():
    register_dggs(_family)(GridIndex)
