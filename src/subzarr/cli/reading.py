"""The commands that take values out of a store."""

import csv
import io
import sys
from pathlib import Path

import subzarr
from subzarr.cli.common import AllowMissing
from subzarr.errors import InputError


def sample(
    store: str,
    points: str | None = None,
    /,
    *,
    at: tuple[str, ...] = (),
    level: int | None = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Print a table of points as CSV, with each one's cell and values.

    Parameters
    ----------
    points
        A CSV file with columns lon and lat, or /dev/stdin.
    at
        LON,LAT, in place of a file. It may be repeated.
    level
        A coarser level than the store's.
    """
    import numpy as np

    from subzarr.layout.format.layers import is_fill
    from subzarr.layout.read.axis import CellAxis
    from subzarr.points import as_spreadsheet_text, points_at, read_points
    from subzarr.store import column_store

    if bool(points) == bool(at):
        raise InputError("give either a CSV file of points or --at LON,LAT")
    opened = column_store(subzarr.open(store, allow_missing=allow_missing))
    grid = opened.layout.grid
    axes = [CellAxis(opened, name, level) for name in opened.layers]
    try:
        table = read_points(Path(points).read_bytes(), points) if points else points_at(at)
    except OSError as error:
        raise InputError(f"{points}: {error.strerror}") from None
    ranks = grid.rank_at(table.lon, table.lat, axes[0].level)
    added = [grid.to_text(grid.unrank(ranks, axes[0].level)).tolist()]
    for axis in axes:
        values = axis[ranks]
        # Quantised values would show the noise of their step's multiplication.
        text = (
            np.char.mod("%.12g", values)
            if axis.layer.packing and values.dtype == float
            else values.astype(str)
        )
        added.append(np.where(is_fill(values, axis.layer.fill), "", text).tolist())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*map(as_spreadsheet_text, table.header), "cell", *opened.layers])
    writer.writerows(
        [*map(as_spreadsheet_text, row), *more]
        for row, *more in zip(table.rows, *added, strict=True)
    )


def export(
    store: str,
    out: str,
    /,
    *,
    bbox: str | None = None,
    region: str | None = None,
    level: int | None = None,
    crs: str | None = None,
    resolution: float | None = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Write a GeoTIFF, GeoParquet, GeoJSON or one-dimensional Zarr.

    Parameters
    ----------
    out
        Its extension picks the format: .tif, .parquet, .geojson or .zarr.
    bbox
        WEST,SOUTH,EAST,NORTH in degrees. By default, all that is written.
    region
        A GeoJSON file of polygons.
    level
        A coarser level than the store's.
    crs
        Of a GeoTIFF; EPSG:4326 by default.
    resolution
        A GeoTIFF's pixel size, in the units of its CRS. By default, the cells' size.
    """
    what = subzarr.export(
        subzarr.open(store, allow_missing=allow_missing),
        out,
        bbox=bbox,
        region=region,
        level=level,
        crs=crs,
        resolution=resolution,
    )
    print(f"Wrote {what} to {out}.")


def plot(
    store: str,
    out: Path,
    /,
    *,
    bbox: str | None = None,
    layer: str | None = None,
    level: int | None = None,
    size: int = 1200,
    status: bool = False,
    allow_missing: AllowMissing = False,
) -> None:
    """Draw a map of a layer, or of the columns' states.

    Parameters
    ----------
    out
        A picture file, such as map.png.
    bbox
        WEST,SOUTH,EAST,NORTH in degrees. By default, all that is written.
    layer
        By default, the first.
    level
        By default, the one that suits the picture.
    size
        The map's width in pixels, roughly.
    status
        Draw columns by state.
    """
    opened = subzarr.open(store, allow_missing=allow_missing)
    drawn = subzarr.plot(opened, out, bbox=bbox, layer=layer, level=level, size=size, status=status)
    print(f"Drew the columns' states in {out}." if status else f"Drew level {drawn} in {out}.")
