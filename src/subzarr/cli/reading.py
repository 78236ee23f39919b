"""The commands that take values out of a store."""

import csv
import io
import sys
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import subzarr
from subzarr.cli.common import AllowMissing, Layers, Time
from subzarr.errors import InputError
from subzarr.tasks.options import as_words

_ROWS_AT_ONCE = 1 << 16


def sample(
    store: str,
    points: str | None = None,
    /,
    *,
    at: tuple[str, ...] = (),
    level: int | None = None,
    layers: Layers = None,
    time: Time = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Print a table of points as CSV, with each one's cell and values; a row for each step.

    Parameters
    ----------
    points
        A CSV file with columns lon and lat, or /dev/stdin.
    at
        LON,LAT, in place of a file. It may be repeated.
    level
        A coarser level than the store's.
    """
    from subzarr.layout.read.axis import axes_of
    from subzarr.layout.read.planes import Table
    from subzarr.points import as_spreadsheet_text, points_at, read_points
    from subzarr.store import column_store

    if bool(points) == bool(at):
        raise InputError("give either a CSV file of points or --at LON,LAT")
    opened = column_store(subzarr.open(store, allow_missing=allow_missing))
    grid = opened.layout.grid
    table = Table(axes_of(opened, as_words(layers) or opened.layers, level, time))
    try:
        given = read_points(Path(points).read_bytes(), points) if points else points_at(at)
    except OSError as error:
        raise InputError(f"{points}: {error.strerror}") from None
    ranks = grid.rank_at(given.lon, given.lat, table.axes[0].level)
    cells = grid.to_text(grid.unrank(ranks, table.axes[0].level)).tolist()
    times, values = table.read(lambda axis: axis[..., ranks])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer, steps = csv.writer(sys.stdout, lineterminator="\n"), [[time] for time in times] or [[]]
    added = ["cell", *[table.time_name] * bool(times), *values]
    writer.writerow([*map(as_spreadsheet_text, given.header), *added])
    at_once = max(_ROWS_AT_ONCE // len(steps), 1)
    for part in (slice(i, i + at_once) for i in range(0, len(cells), at_once)):
        texts = [
            _as_text(table.planes[n].layer, own[:, part].T.ravel()) for n, own in values.items()
        ]
        starts = (
            [*map(as_spreadsheet_text, row), cell]
            for row, cell in zip(given.rows[part], cells[part], strict=True)
        )
        writer.writerows(
            [*start, *step, *more]
            for (start, step), *more in zip(product(starts, steps), *texts, strict=True)
        )


def _as_text(layer: Any, values: Any) -> list[str]:
    import numpy as np

    # Quantised values would show the noise of their step's multiplication.
    is_noisy = layer.packing and values.dtype == float
    text = np.char.mod("%.12g", values.data) if is_noisy else values.data.astype(str)
    return np.where(np.ma.getmaskarray(values), "", text).tolist()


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
    geometry: Annotated[bool, Parameter(negative="--no-geometry")] = True,
    layers: Layers = None,
    time: Time = None,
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
    geometry
        Whether Parquet has the cells' polygons.
    """
    what = subzarr.export(
        subzarr.open(store, allow_missing=allow_missing),
        out,
        bbox=bbox,
        region=region,
        level=level,
        crs=crs,
        resolution=resolution,
        geometry=geometry,
        layers=layers,
        time=time,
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
    time: str | None = None,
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
        By default, the first. With levels or classes, one of them, such as t_850.
    level
        By default, the one that suits the picture.
    size
        The map's width in pixels, roughly.
    time
        The date of one step. By default, the last.
    status
        Draw columns by state.
    """
    opened = subzarr.open(store, allow_missing=allow_missing)
    drawn = subzarr.plot(
        opened, out, bbox=bbox, layer=layer, level=level, size=size, time=time, status=status
    )
    print(f"Drew the columns' states in {out}." if status else f"Drew level {drawn} in {out}.")
