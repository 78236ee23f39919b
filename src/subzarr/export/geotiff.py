"""A cloud-optimised GeoTIFF, in which each pixel takes the value of the cell under its centre."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
import shapely
from rasterio.windows import Window

from subzarr.errors import InputError
from subzarr.extent import Bounds, extent, level_for
from subzarr.layout import regions
from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.store import Store
from subzarr.layout.view import CellAxis
from subzarr.tasks.regrid.frames import full_turn, transformer
from subzarr.tasks.sources.headers import earth_crs

MAX_PIXELS = 10**10
_BLOCK = 1024


def write(
    store: Store,
    path: Path,
    bbox: regions.Box | None,
    region: regions.Region | None,
    level: int | None,
    crs: str | None,
    resolution: float | None,
) -> str:
    crs, grid = earth_crs(crs or "EPSG:4326"), store.layout.grid
    turn = full_turn(crs)
    unit = (
        math.tau * AUTHALIC_RADIUS / turn
        if turn
        else pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    )
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"the resolution must be above 0, not {resolution}")
    if level is None and resolution:
        level = level_for(store, resolution * unit)
    axes = [CellAxis(store, name, level) for name in store.layers]
    step = resolution or math.sqrt(grid.cell_area(axes[0].level)) / unit
    left, bottom, right, top = _in_plane(extent(store, bbox, region), crs)
    width, height = (max(math.ceil(size / step - 1e-6), 1) for size in (right - left, top - bottom))
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{width:,} by {height:,} pixels is past the limit of {MAX_PIXELS:,}; use a smaller "
            "--bbox, or a coarser --level or --resolution (which is in the units of the CRS)"
        )
    area, (dtype, nodata) = regions.area_of(bbox, region), _common_type(axes)
    plain = path.with_suffix(".plain.tif")
    with rasterio.Env(GDAL_CACHEMAX=128 << 20):
        with rasterio.open(
            plain,
            "w",
            "GTiff",
            width,
            height,
            len(axes),
            crs,
            rasterio.Affine(step, 0, left, 0, -step, top),
            dtype,
            nodata,
            tiled=True,
            sparse_ok=True,
            bigtiff="if_safer",
            interleave="band",
        ) as raster:
            for band, axis in enumerate(axes, 1):
                raster.set_band_description(band, axis.name)
                raster.set_band_unit(band, axis.attributes.get("units", ""))
                raster.update_tags(band, **axis.layer.attributes)
            for row in range(0, height, _BLOCK):
                for column in range(0, width, _BLOCK):
                    x = left + step * (np.arange(column, min(column + _BLOCK, width)) + 0.5)
                    y = top - step * (np.arange(row, min(row + _BLOCK, height)) + 0.5)
                    block = _sample(
                        axes, crs, x, y, area, np.full((len(axes), len(y), len(x)), nodata, dtype)
                    )
                    raster.write(block, window=Window(column, row, len(x), len(y)))
        smooth = all(axis.layer.method in ("mean", "bilinear") for axis in axes)
        rasterio.shutil.copy(
            plain,
            path,
            driver="COG",
            compress="deflate",
            predictor="yes",
            bigtiff="if_safer",
            resampling="average" if smooth else "nearest",
        )
    return f"{width:,} by {height:,} pixels from level {axes[0].level}"


def _in_plane(box: Bounds, crs: str) -> Bounds:
    if crs == "EPSG:4326":
        return box
    x, y = transformer(crs).transform(
        *np.meshgrid(np.linspace(*box[::2], 101), np.linspace(*box[1::2], 101))
    )
    if not (seen := np.isfinite(x + y)).any():
        raise InputError(f"the box {box} is outside the CRS")
    return x[seen].min(), y[seen].min(), x[seen].max(), y[seen].max()


def _common_type(axes: Sequence[CellAxis]) -> tuple[str, Any]:
    """A GeoTIFF has one type and one nodata value for all its bands."""
    if (
        len({(axis.dtype, str(axis.layer.fill)) for axis in axes}) == 1
        and axes[0].dtype != np.uint64
        and axes[0].dtype != np.int64
    ):
        return axes[0].dtype.name, axes[0].layer.fill
    return np.result_type(np.float32, *(axis.dtype for axis in axes)).name, math.nan


def _sample(axes: Sequence[CellAxis], crs: str, x: Any, y: Any, area: Any, out: Any) -> Any:
    x, y = np.meshgrid(x, y)
    lon, lat = transformer(crs).transform(x, y, direction="INVERSE")
    wanted = np.isfinite(lon) & (np.abs(lat) <= 90)
    if area is not None:
        wanted &= shapely.intersects_xy(area, lon, lat)
    ranks = axes[0].store.layout.grid.rank_at(lon[wanted], lat[wanted], axes[0].level)
    for band, axis in zip(out, axes, strict=True):
        values = axis[ranks]
        band[wanted] = axis.layer.as_floats(values) if np.isnan(band.flat[0]) else values
    return out
