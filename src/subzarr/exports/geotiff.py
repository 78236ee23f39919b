"""A cloud-optimised GeoTIFF. A pixel takes the cell under its centre, or its share of a total."""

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
from subzarr.exports.totals import Totals
from subzarr.layout.grid import regions
from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.grid.types import Bounds
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.extents import extent, level_for_spacing
from subzarr.layout.store import ColumnStore
from subzarr.methods import coarsening
from subzarr.tasks.regrid.frames import full_turn, transformer
from subzarr.tasks.sources.headers import earth_crs

MAX_PIXELS = 10**10
_BLOCK = 1024
_CELLS_A_PIXEL = 8  # along its side, for the amounts of a `sum` layer


def write(
    store: ColumnStore,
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
    sampled = level_for_spacing(store, resolution * unit) if level is None and resolution else level
    axes = [CellAxis(store, name, sampled) for name in store.layers]
    step = resolution or math.sqrt(grid.cell_area(axes[0].level)) / unit
    left, bottom, right, top = _in_plane(extent(store, bbox, region), crs)
    width, height = (max(math.ceil(size / step - 1e-6), 1) for size in (right - left, top - bottom))
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{width:,} by {height:,} pixels is past the limit of {MAX_PIXELS:,}; use a smaller "
            "--bbox, or a coarser --level or --resolution (which is in the units of the CRS)"
        )
    area, (dtype, nodata) = regions.area_of(bbox, region), _common_type(axes)
    transform, totals = (step, 0.0, left, 0.0, -step, top), {}
    if level is None and resolution and area is None:  # finer cells than the pixels, to share well
        level = level_for_spacing(
            store, min(step, right - left, top - bottom) * unit / _CELLS_A_PIXEL
        )
    for band, axis in enumerate(axes):
        if axis.layer.regridding.keeps_total:
            amounts = CellAxis(store, axis.name, level)
            totals[band] = Totals(amounts, area, crs, transform, (height, width))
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
            rasterio.Affine(*transform),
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
            raster.scales = [axis.attributes.get("scale_factor", 1) for axis in axes]
            raster.offsets = [axis.attributes.get("add_offset", 0) for axis in axes]
            for row in range(0, height, _BLOCK):
                for col in range(0, width, _BLOCK):
                    x = left + step * (np.arange(col, min(col + _BLOCK, width)) + 0.5)
                    y = top - step * (np.arange(row, min(row + _BLOCK, height)) + 0.5)
                    block = np.full((len(axes), len(y), len(x)), nodata, dtype)
                    _sample(axes, crs, x, y, area, block)
                    corner = step, 0.0, left + step * col, 0.0, -step, top - step * row
                    for band, shared in totals.items():
                        block[band] = shared.window(corner, (len(y), len(x)))
                    raster.write(block, window=Window(col, row, len(x), len(y)))
        smooth = all(
            axis.layer.method and isinstance(axis.layer.regridding.coarsening, coarsening.Mean)
            for axis in axes
        )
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
    alike = len({(axis.dtype, str(axis.layer.fill)) for axis in axes}) == 1
    shared = any(axis.layer.regridding.keeps_total for axis in axes)  # shares are not whole numbers
    if alike and not shared and axes[0].dtype not in (np.int64, np.uint64):
        return axes[0].dtype.name, axes[0].layer.fill
    return np.result_type(np.float32, *(axis.dtype for axis in axes)).name, math.nan


def _sample(axes: Sequence[CellAxis], crs: str, x: Any, y: Any, area: Any, out: Any) -> None:
    """Fill the bands that do not hold totals."""
    bands = [
        (b, axis)
        for b, axis in zip(out, axes, strict=True)
        if not axis.layer.regridding.keeps_total
    ]
    if not bands:
        return
    x, y = np.meshgrid(x, y)
    lon, lat = transformer(crs).transform(x, y, direction="INVERSE")
    wanted = np.isfinite(lon) & (np.abs(lat) <= 90)
    if area is not None:
        wanted &= shapely.intersects_xy(area, lon, lat)
    ranks = axes[0].store.layout.grid.rank_at(lon[wanted], lat[wanted], axes[0].level)
    for band, axis in bands:
        values = axis[ranks]
        if np.isnan(band.flat[0]):
            values = axis.layer.as_exact_floats(values, axis.name, "export it to .parquet or .zarr")
        band[wanted] = values
