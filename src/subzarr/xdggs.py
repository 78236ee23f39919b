"""Importing this teaches xdggs the IGeo7 grid, in both placements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from xdggs.grid import DGGSInfo
from xdggs.index import DGGSIndex
from xdggs.utils import register_dggs

from subzarr import hexagons
from subzarr.errors import FormatError
from subzarr.layout.attributes import ELLIPSOIDS
from subzarr.layout.grid import z7
from subzarr.layout.grid.igeo7 import IGeo7


@dataclass(frozen=True)
class IGeo7Info(DGGSInfo):
    grid: IGeo7 = IGeo7()  # noqa: RUF009

    @classmethod
    def from_dict(cls, mapping: dict[str, Any]) -> Self:
        """From xdggs' attributes or the Zarr convention's. With no placement it is `sphere`."""
        longitude = mapping.get("igeo7_dggs_vert0_lon", mapping.get("dggs_vert0_lon", 11.25))
        figure = mapping.get("ellipsoid")
        flattened = isinstance(figure, Mapping) and "inverse_flattening" in figure
        declared = longitude, bool(mapping.get("igeo7_wgs84_geodetic_conversion", flattened))
        if not (name := {(11.2, True): "wgs84", (11.25, False): "sphere"}.get(declared)):
            raise FormatError(
                "placement", declared, "support for 11.2 on WGS84 and 11.25 on a sphere"
            )
        return cls.of(IGeo7(name), z7.check_level(mapping["level"]))

    @classmethod
    def of(cls, grid: IGeo7, level: int) -> Self:
        return cls(level, ELLIPSOIDS[grid.name]["name"], grid)

    def to_dict(self) -> dict[str, Any]:
        return {
            "grid_name": "igeo7",
            "level": self.level,
            "igeo7_dggs_vert0_lon": self.grid.placement.vertex_longitude,
            "igeo7_wgs84_geodetic_conversion": self.grid.name == "wgs84",
        }

    def cell_ids2geographic(self, cell_ids: NDArray) -> tuple[NDArray, NDArray]:
        return self.grid.centers(cell_ids)

    def geographic2cell_ids(self, lon: NDArray, lat: NDArray) -> NDArray:
        return self.grid.cell_at(lon, lat, self.level)

    def cell_boundaries(self, cell_ids: NDArray, backend: str = "shapely") -> Any:
        if backend == "shapely":
            return hexagons.polygons(self.grid, cell_ids)
        from xdggs.h3 import polygons_geoarrow

        return polygons_geoarrow(
            shapely.to_wkb(shapely.polygons(hexagons.rings(self.grid, cell_ids)))
        )

    def zoom_to(self, cell_ids: NDArray, level: int) -> NDArray:
        """Ancestors, or a row of descendants each; a pentagon's row repeats its last."""
        if level <= self.level:
            return self.grid.ancestors(cell_ids, level)
        ranks = self.grid.rank(cell_ids, self.level)[:, None]
        first, stop = (z7.first_descendant(r, self.level, level) for r in (ranks, ranks + 1))
        return z7.unrank(np.minimum(first + np.arange(7 ** (level - self.level)), stop - 1), level)


@register_dggs("igeo7")
class IGeo7Index(DGGSIndex):
    def __init__(self, cell_ids: Any, dim: str, name: str, grid_info: DGGSInfo) -> None:
        super().__init__(cell_ids, dim, grid_info)
        self._name = self._index.index.name = name

    @classmethod
    def from_variables(cls, variables: Mapping[Any, Any], *, options: Mapping[str, Any]) -> Self:
        ((name, ids),) = variables.items()
        return cls(
            ids.data, ids.dims[0], name, IGeo7Info.from_dict({**ids.attrs, **(options or {})})
        )

    def _replace(self, new_index: Any) -> Self:
        return type(self)(new_index, self._dim, self._name, self._grid)

    def _repr_inline_(self, max_width: int) -> str:
        return f"IGeo7Index(level={self._grid.level})"
