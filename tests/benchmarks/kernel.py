"""Pixels in memory to a column's values, geometry included, on one thread."""

import time
from functools import partial

import numpy as np
import pyproj
from rasterio import Affine
from rasterio.warp import Resampling, reproject

import subzarr
from subzarr.infra.synthetic import terrain
from subzarr.layout.grid.cover import cover, subtree_bounds
from subzarr.methods import METHODS
from subzarr.store import column_store
from subzarr.tasks.regrid.cell_values import Reduction, regrid_subtree
from subzarr.tasks.regrid.mosaic import Raster
from subzarr.tasks.regrid.subtree import Subtree
from subzarr.tasks.sources.copernicus import tile_header
from subzarr.tasks.sources.footprints import footprint
from subzarr.tasks.work.write import write
from tests.benchmarks.measuring import CELLS, cpu, decode, say

LAYOUT = subzarr.Layout(12, 5)
GRID = LAYOUT.grid
HEIGHTS = terrain(np.linspace(10, 11, 1201)[None], np.linspace(47, 46, 1201)[:, None])
TILES = {width: HEIGHTS[None, :, :width].copy() for width in (1200, 800, 600, 400, 240, 120)}


def column_at(lon, lat):
    return int(LAYOUT.locate(GRID.cell_at(lon, lat, 12))[0])


def tiles_under(column):
    west, south, east, north = subtree_bounds(GRID, np.array([column]), 5)[0]
    wests = sorted({(lon + 180) % 360 - 180 for lon in range(int(west // 1), int(east // 1) + 1)})
    headers = [
        tile_header(1200, 2048, lat, lon)
        for lat in range(int(south // 1), min(int(north // 1) + 1, 90))
        for lon in wests
    ]
    return [
        Raster(
            h.crs, h.transform, h.shape, np.array(h.box), lambda h=h: TILES[h.shape[1]][:, :1200]
        )
        for h in headers
    ]


def values(column, rasters, **options):
    subtree = Subtree(GRID, column, 5, 12)
    return regrid_subtree(subtree, rasters, [Reduction(**options)])[0].values[0]


def kernel_time(column, rasters=None, **options):
    rasters = rasters or tiles_under(column)
    return cpu(lambda: values(column, rasters, **options))


def gdal_time(lon, lat):
    """For a square of as many cells, of the same area, inside one tile."""
    header, side = tile_header(1200, 2048, int(lat), int(lon)), GRID.cell_area(12) ** 0.5
    pixels, out = TILES[header.shape[1]][0, :1200], np.empty((907, 908), "float32")
    return cpu(
        lambda: reproject(
            pixels,
            out,
            src_transform=Affine(*header.transform),
            src_crs="EPSG:4326",
            num_threads=1,
            dst_transform=Affine(side, 0, -454 * side, 0, -side, 454 * side),
            resampling=Resampling.average,
            dst_crs=f"+proj=laea +lat_0={lat} +lon_0={lon} +ellps=WGS84",
        )
    )


def against_gdal(workshop):
    for lon, lat in ((25.5, 5.5), (80.5, 28.5), (10.5, 46.5), (30.5, 55.5)):
        ours, gdal = kernel_time(column_at(lon, lat)), gdal_time(lon, lat)
        say(
            f"kernel against GDAL's average at {lat} N",
            f"{gdal / ours:.1f}x  "
            f"({CELLS / ours / 1e6:.0f}M against {CELLS / gdal / 1e6:.0f}M cells/s)",
        )
    column = column_at(10.5, 46.5)
    mean = kernel_time(column)
    x, y = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(10.5, 46.5)
    transform, pixels = (
        (77.0, 0.0, x - 80_000, 0.0, -77.0, y + 80_000),
        np.tile(TILES[1200], (1, 2, 2)),
    )
    utm = Raster(
        "EPSG:32632",
        transform,
        pixels.shape[1:],
        np.array(footprint("EPSG:32632", transform, pixels.shape[1:])),
        lambda: pixels,
    )
    say("cost of UTM against longitude-latitude", f"{kernel_time(column, [utm]) / mean:.1f}x")
    for method in ("min", "sum", "mode", "nearest", "bilinear"):
        say(
            f"cost of {method} against mean",
            f"{kernel_time(column, method=METHODS[method], min_coverage=0) / mean:.1f}x",
        )


def in_memory(workshop):
    """`subzarr.regrid` on a whole tile, against the kernel on the same tile's columns."""
    for lon, lat in ((10, 46), (80, 28)):
        header, pixels = tile_header(1200, 2048, lat, lon), TILES[1200][:, :1200]
        tile = Raster(
            header.crs, header.transform, (1200, 1200), np.array(header.box), lambda p=pixels: p
        )
        columns = cover(GRID, tile.box[None], tile.box, 5, 12, 100)[:, 1].tolist()
        kernel = cpu(lambda columns=columns, tile=tile: [values(c, [tile]) for c in columns])
        where = {"transform": Affine(*header.transform), "crs": header.crs, "level": 12}
        call = cpu(partial(subzarr.regrid, pixels[0], **where))
        say(f"regrid against the kernel at {lat} N", f"{call / kernel:.1f}x  ({call * 1e3:.0f} ms)")


def hard_places(workshop):
    """A column is regridded, hashed, compressed and written; its tiles are already decoded."""
    store = subzarr.create(workshop.store(), LAYOUT, {"a": "float32"})

    def cost(column, repeats=5):
        rasters = tiles_under(column)
        return cpu(
            lambda: write(column_store(store), column, {"a": values(column, rasters)}), repeats
        )

    ordinary = cost(column_at(10.5, 46.5))
    say("an ordinary column", f"{ordinary * 1e3:.1f} ms")
    places = {
        "a pentagon": (11.2, 58.4),
        "a face edge": (11.2, 66),
        "a spoke": (11.2, 40),
        "the antimeridian": (180, 46.5),
        "a change of tile width": (20.5, 50),
    }
    for name, place in places.items():
        say(f"a column on {name}", f"{cost(column_at(*place)) / ordinary:.1f}x")
    polar = np.flatnonzero(
        GRID.centers(GRID.unrank(np.arange(LAYOUT.column_count), 5))[1] > 85
    ).tolist()
    start = time.process_time()
    for column in polar:
        write(column_store(store), column, {"a": values(column, tiles_under(column))})
    spent = time.process_time() - start
    say(
        f"the {len(polar)} columns from 85 N to the pole, on average",
        f"{spent / len(polar) / ordinary:.1f}x",
    )
    # A polar tile is 120 pixels wide, but GDAL decodes its whole block of 2,048.
    (narrow,) = workshop.tiles("polar", [(87, 10)]).glob("*/*.tif")
    spent += 5 * 360 * cpu(lambda: decode(narrow))
    tiles_a_column = CELLS * GRID.cell_area(12) / (111_195**2 * np.cos(np.radians(46.5)))
    ordinary += tiles_a_column * cpu(lambda: decode(workshop.one_tile))
    say("the same, with each tile decoded once", f"{spent / len(polar) / ordinary:.1f}x")
