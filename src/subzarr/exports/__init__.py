"""A store's cells in other formats, written a part at a time."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from subzarr.errors import InputError
from subzarr.exports import geotiff, tables
from subzarr.layout.format.dates import When
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.read.axis import axes_of
from subzarr.layout.read.selections import select_ranges
from subzarr.layout.retries import attempt
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Url, is_local
from subzarr.outputs import check_output

_RASTERS = (".tif", ".tiff")
_TABLES: dict[str, Callable[..., str]] = {
    ".parquet": tables.write_parquet,
    ".geoparquet": tables.write_parquet,
    ".geojson": tables.write_geojson,
    ".json": tables.write_geojson,
    ".zarr": tables.write_zarr,
}


def write_export(
    store: ColumnStore,
    out: Url,
    *,
    bbox: Box | None = None,
    region: Region | None = None,
    level: int | None = None,
    crs: str | None = None,
    resolution: float | None = None,
    layers: Sequence[str] = (),
    time: When = None,
    geometry: bool = True,
) -> str:
    """Write the format that `out`'s extension names, whole or not at all. Says what it wrote."""
    path = Path(out)
    kind = path.suffix.lower()
    if kind not in (*_RASTERS, *_TABLES):
        raise InputError(
            f"cannot tell a format from {path.name}; use {', '.join([*_RASTERS, *_TABLES])}"
        )
    if kind not in _RASTERS and (crs or resolution is not None):
        raise InputError(
            "--crs and --resolution are for GeoTIFF; cells are in longitude and latitude"
        )
    if not geometry and kind != ".parquet":
        raise InputError(f"--no-geometry is for .parquet, not {kind}")
    if not is_local(str(out)) or not path.absolute().parent.is_dir():
        raise InputError(f"{out} is not in a local folder that exists")
    if path.is_dir() and any(path.iterdir()):
        raise InputError(f"{out} is a folder with something in it; export to a new name")
    check_output(store, path, region)
    with attempt(
        str(out), lambda: tempfile.TemporaryDirectory(dir=path.parent, prefix=".")
    ) as folder:
        draft = Path(folder, path.name)
        axes = axes_of(store, layers or store.layers, level, time)
        if kind in _RASTERS:
            what = geotiff.write(axes, draft, bbox, region, level, crs, resolution)
        else:
            ranges = select_ranges(store, None, None, axes[0].level)  # of the planned columns
            if bbox is not None or region is not None:
                ranges &= select_ranges(store, bbox, region, axes[0].level)
            write = _TABLES[kind] if geometry else partial(tables.write_parquet, geometry=False)
            what = f"{write(draft, axes, ranges)} of level {axes[0].level}"
        draft.replace(path)
    return what
