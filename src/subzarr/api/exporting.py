"""A store as a file for other programs, or as a picture."""

from collections.abc import Iterable
from pathlib import Path

from subzarr.exports import write_export
from subzarr.extras import needs_extra
from subzarr.layout.format.dates import When
from subzarr.layout.grid.regions import Box, Region
from subzarr.layout.targets import Url
from subzarr.store import Store, column_store
from subzarr.tasks.options import as_text, as_words
from subzarr.tasks.planning import states
from subzarr.tasks.planning.states import columns_by_state


def export(
    store: Store | Url,
    out: Url,
    *,
    bbox: Box | None = None,
    region: Region | None = None,
    level: int | None = None,
    crs: str | None = None,
    resolution: float | None = None,
    layers: Iterable[str] | str | None = None,
    time: When = None,
    geometry: bool = True,
) -> str:
    """Write a GeoTIFF, GeoParquet, GeoJSON or one-dimensional Zarr, whole or not at all.

    Parameters
    ----------
    store
        An open store, or its path or URL.
    out
        Its extension picks the format: .tif, .parquet, .geojson or .zarr.
    bbox, region
        As `Store.read` takes them. By default, all that is written.
    level
        A coarser level than the store's.
    crs
        Of a GeoTIFF; EPSG:4326 by default.
    resolution
        A GeoTIFF's pixel size, in the units of its CRS. By default, the cells' size.
    layers
        The names of those to write. By default, all.
    time
        As `Store.read` takes it. A table has a row for each step, and a GeoTIFF a band.
    geometry
        Whether Parquet has the cells' polygons. Without them it is far smaller and quicker.

    Returns
    -------
    What was written, in words.
    """
    return write_export(
        column_store(store),
        out,
        bbox=bbox,
        region=region,
        level=level,
        crs=as_text(crs),
        resolution=resolution,
        layers=as_words(layers),
        time=time,
        geometry=geometry,
    )


def plot(
    store: Store | Url,
    out: Url,
    *,
    bbox: Box | None = None,
    layer: str | None = None,
    level: int | None = None,
    size: int = 1200,
    title: str | None = None,
    time: When = None,
    status: bool = False,
) -> int:
    """Draw a map of a layer, or of the columns' states.

    Parameters
    ----------
    store
        An open store, or its path or URL.
    out
        A picture file, such as map.png.
    bbox
        (west, south, east, north) in degrees. By default, all that is written.
    layer
        By default, the first. With levels or classes, one of them, such as "t_850".
    level
        By default, the one that suits the picture.
    size
        The map's width in pixels, roughly.
    title
        By default, the layer's name.
    time
        The date of one step. By default, the last.
    status
        Draw columns by state.

    Returns
    -------
    The level that was drawn.
    """
    with needs_extra("plot"):
        from subzarr import maps

    opened = column_store(store)
    if not status:
        return maps.plot_layer(
            opened,
            Path(out),
            bbox=bbox,
            layer=layer,
            level=level,
            size=size,
            title=title,
            time=time,
        )
    by_state = columns_by_state(states.status(opened, time=time))
    maps.plot_states(opened, by_state, Path(out), bbox=bbox, size=size)
    return opened.layout.ancestor_level
