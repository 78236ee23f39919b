"""A cloud-optimised GeoTIFF. A pixel takes the cell under its centre, or its share of a total."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from subzarr.errors import InputError
from subzarr.exports.totals import Totals
from subzarr.layout.grid import regions
from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.grid.types import Bounds, Integers
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.read.extents import extent, level_for_spacing
from subzarr.layout.read.planes import plane_names
from subzarr.methods import coarsening
from subzarr.tasks.regrid.frames import full_turn, transformer
from subzarr.tasks.sources.headers import earth_crs

MAX_PIXELS = 10**10
_MOST_BANDS = 65_535
_BLOCK = 1024
_CELLS_A_PIXEL = 8  # along its side, for the amounts of a `sum` layer


def write(
    axes: Sequence[CellAxis],
    path: Path,
    bbox: regions.Box | None,
    region: regions.Region | None,
    level: int | None,
    crs: str | None,
    resolution: float | None,
) -> str:
    """A band for each plane and step."""
    store, names = axes[0].store, [plane_names(axis, with_time=True) for axis in axes]
    crs, grid, count = earth_crs(crs or "EPSG:4326"), store.layout.grid, sum(map(len, names))
    if not 0 < count <= _MOST_BANDS:
        raise InputError(
            f"a GeoTIFF takes 1 to {_MOST_BANDS:,} bands, not {count:,}; choose with --time or "
            "--layers"
        )
    turn = full_turn(crs)
    unit = (
        math.tau * AUTHALIC_RADIUS / turn
        if turn
        else pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    )
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"the resolution must be above 0, not {resolution}")
    sampled = level_for_spacing(store, resolution * unit) if level is None and resolution else level
    axes = [axis.at_level(sampled) for axis in axes]
    step = resolution or math.sqrt(grid.cell_area(axes[0].level)) / unit
    left, bottom, right, top = _in_plane(extent(axes, bbox, region), crs)
    width, height = (max(math.ceil(size / step - 1e-6), 1) for size in (right - left, top - bottom))
    if width * height * max(map(len, names)) > MAX_PIXELS:
        bands = f" in {count:,} bands" * (count > 1)
        raise InputError(
            f"{width:,} by {height:,} pixels{bands} is past the limit of {MAX_PIXELS:,}; use a "
            "smaller --bbox, or a coarser --level or --resolution (in the units of the CRS)"
        )
    area, (dtype, nodata) = regions.area_of(bbox, region), _common_type(axes)
    transform = step, 0.0, left, 0.0, -step, top
    if level is None and resolution and area is None:  # finer cells than the pixels, to share well
        level = level_for_spacing(
            store, min(step, right - left, top - bottom) * unit / _CELLS_A_PIXEL
        )
    parts = [part for axis in axes for part in axis.in_blocks()]
    totals = {
        part: Totals(part.at_level(level), area, crs, transform, (height, width))
        for part in parts
        if part.layer.regridding.keeps_total
    }
    plain = path.with_suffix(".plain.tif")
    with rasterio.Env(GDAL_CACHEMAX=128 << 20):
        with rasterio.open(
            plain,
            "w",
            "GTiff",
            width,
            height,
            count,
            crs,
            rasterio.Affine(*transform),
            dtype,
            nodata,
            tiled=True,
            sparse_ok=True,
            bigtiff="if_safer",
            interleave="band",
        ) as raster:
            _describe(
                raster, [(a, name) for a, own in zip(axes, names, strict=True) for name in own]
            )
            side = _side(max(math.prod(part.shape[:-1]) for part in parts))
            for row, col in product(range(0, height, side), range(0, width, side)):
                x = left + step * (np.arange(col, min(col + side, width)) + 0.5)
                y = top - step * (np.arange(row, min(row + side, height)) + 0.5)
                corner = step, 0.0, left + step * col, 0.0, -step, top - step * row
                under, band = cache(partial(_cells_under, axes[0], crs, x, y, area)), 1
                for part in parts:
                    if part in totals:
                        block = totals[part].window(corner, (len(y), len(x))).astype(dtype)
                    else:
                        block = _sample(part, *under(), dtype, nodata)
                    window = Window(col, row, len(x), len(y))
                    raster.write(block, [*range(band, band + len(block))], window=window)
                    band += len(block)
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


def _describe(raster: Any, bands: Sequence[tuple[CellAxis, str]]) -> None:
    for number, (axis, name) in enumerate(bands, 1):
        raster.set_band_description(number, name)
        raster.set_band_unit(number, axis.attributes.get("units", ""))
        tags = axis.layer.attributes.items()
        raster.update_tags(number, **{k: v for k, v in tags if k not in ("bidx", "ns")})
    raster.scales = [axis.attributes.get("scale_factor", 1) for axis, _ in bands]
    raster.offsets = [axis.attributes.get("add_offset", 0) for axis, _ in bands]


def _side(planes: int) -> int:
    """Of the windows that are filled at once, in whole tiles."""
    return _BLOCK if planes <= 16 else _BLOCK // 4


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


def _cells_under(axis: CellAxis, crs: str, x: Any, y: Any, area: Any) -> tuple[Any, Integers]:
    """Which pixels are wanted, and the ranks of the cells under their centres."""
    x, y = np.meshgrid(x, y)
    lon, lat = transformer(crs).transform(x, y, direction="INVERSE")
    wanted = np.isfinite(lon) & (np.abs(lat) <= 90)
    if area is not None:
        wanted &= shapely.intersects_xy(area, lon, lat)
    return wanted, axis.store.layout.grid.rank_at(lon[wanted], lat[wanted], axis.level)


def _sample(axis: CellAxis, wanted: Any, ranks: Integers, dtype: str, nodata: Any) -> NDArray:
    values = axis[..., ranks].reshape(math.prod(axis.shape[:-1]), len(ranks))
    if np.isnan(nodata):
        values = axis.layer.as_exact_floats(values, axis.name, "export it to .parquet or .zarr")
    block = np.full((len(values), *wanted.shape), nodata, dtype)
    block[:, wanted] = values
    return block
