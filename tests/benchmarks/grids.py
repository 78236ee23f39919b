"""HEALPix and H3 beside the tools that their users have today, and beside IGeo7."""

import shutil
from functools import partial

import exactextract
import h3
import healpy
import numpy as np
import rasterio
import shapely
import xarray
from h3ronpy.vector import coordinates_to_cells

import subzarr
from tests.benchmarks.jobs import build, filled
from tests.benchmarks.measuring import cpu, one_core, say
from tests.benchmarks.series import cdo
from tests.cubes import on_grid


def read(tile):
    with rasterio.open(tile) as raster:
        rows, cols = (np.arange(size) + 0.5 for size in raster.shape)
        lon, lat = (
            (raster.transform * (cols, 0 * cols))[0],
            (raster.transform * (0 * rows, rows))[1],
        )
        return raster.read(1), raster.transform, lon, lat


def by_counting(cells, pixels):
    """Quicker than sorting, if the ids lie close together."""
    counts = np.bincount(cells := cells.ravel() - (first := cells.min()))
    kept = np.flatnonzero(counts)
    return kept + first, np.bincount(cells, pixels.ravel())[kept] / counts[kept]


def by_sorting(cells, pixels):
    ids, back = np.unique(cells.ravel(), return_inverse=True)
    return ids, np.bincount(back, pixels.ravel()) / np.bincount(back)


def through_exactextract(source, bounds):
    """The same job as `regrid`'s: the cells in a box, and the mean under each."""
    cells = h3.geo_to_cells(shapely.box(*bounds), 10)
    rings = [[point[::-1] for point in h3.cell_to_boundary(cell)] for cell in cells]
    shapes = ({"type": "Polygon", "coordinates": [[*ring, ring[0]]]} for ring in rings)
    features = [{"type": "Feature", "geometry": shape} for shape in shapes]
    return exactextract.exact_extract(source, features, "mean")


def in_turns(*ways):
    """The least CPU time of each. A busy spell of the machine then slows them all."""
    return np.min([[cpu(way, 2) for way in ways] for _ in range(8)], axis=0)


@one_core()
def in_memory(workshop):
    """On one core, since the peers have one thread."""
    pixels, transform, lon, lat = read(workshop.one_tile)
    regrid = partial(subzarr.regrid, pixels, transform=transform, crs=4326)

    def healpy_cells():
        return healpy.ang2pix(2**16, lon[None], lat[:, None], nest=True, lonlat=True)

    def h3_cells():
        points = (axis.ravel() for axis in np.broadcast_arrays(lat[:, None], lon[None]))
        return np.asarray(coordinates_to_cells(*points, 10))

    ways = [
        partial(regrid, grid="healpix", level=16),
        lambda: by_counting(healpy_cells(), pixels),
        lambda: by_sorting(healpy_cells(), pixels),
    ]
    ours, *theirs = in_turns(*ways)
    binning = min(theirs)
    say(
        "regrid to HEALPix 16 against healpy's inexact binning",
        f"{binning / ours:.1f}x  ({ours * 1e3:.0f} against {binning * 1e3:.0f} ms)",
    )
    to_h3, crop = partial(regrid, grid="h3", level=10), (10.4, 46.4, 10.5, 46.5)
    with rasterio.open(workshop.one_tile) as tile:
        sources = {"the file": tile}
        sources["the array"] = exactextract.raster.NumPyRasterSource(pixels, *tile.bounds)
        exact = [partial(through_exactextract, source, crop) for source in sources.values()]
        ours, binning, *theirs = in_turns(to_h3, lambda: by_sorting(h3_cells(), pixels), *exact)
        rate, count = to_h3().sizes["cells"] / ours, len(exact[0]())
    for name, seconds in zip(sources, theirs, strict=True):
        say(
            f"regrid to H3 10 against h3 + exactextract on {name}",
            f"{rate * seconds / count:,.0f}x  "
            f"({rate / 1e6:.1f}M against {count / seconds:,.0f} cells per CPU-s)",
        )
    say("regrid to H3 10 against h3ronpy's inexact binning", f"{binning / ours:.1f}x")


def cdo_rate(workshop, level):
    """Cells per CPU-second of `remapcon`, from a tile to the cells of one column inside it."""
    pixels, _, lon, lat = read(workshop.one_tile)
    source, target = workshop.scratch / "tile.nc", workshop.scratch / "cells.nc"
    on_grid({"v": (("lat", "lon"), pixels)}, lon, lat).to_netcdf(source)
    layout = subzarr.Layout(level, level - 9, "healpix")
    cells = layout.cells(int(layout.grid.cell_at(10.5, 46.5, layout.ancestor_level)))
    cells_for_cdo(layout.grid, cells, level).to_netcdf(target)
    return len(cells) / cdo(f"remapcon,{target}", source, workshop.scratch / "out.nc")[0]


def cells_for_cdo(grid, cells, level):
    """As an unstructured grid, since its own HEALPix grids are global."""
    corners, variables = grid.corners(cells, level), {}
    for i, (name, units) in enumerate([("lon", "degrees_east"), ("lat", "degrees_north")]):
        about = {"units": units, "bounds": f"{name}_bounds"}
        variables[name] = "cell", grid.centers(cells, level)[i], about
        variables[f"{name}_bounds"] = ("cell", "corner"), corners[..., i]
    return xarray.Dataset(variables | {"v": ("cell", np.zeros(len(cells)))}).set_coords(
        ["lon", "lat"]
    )


def whole_jobs(workshop):
    def cost(grid, level):
        """CPU-seconds for each cell with data, at the better of two builds."""
        found = []
        for _ in range(2):
            options = "--grid", grid, "--level", level
            usage, _ = build(workshop, workshop.glo90, *options, store=(store := workshop.store()))
            found.append(usage.cpu / filled(subzarr.open(store)))
            shutil.rmtree(store)
        return min(found)

    usual = cost("igeo7", 12)
    say("a build on IGeo7 12", f"{1e-6 / usual:.1f}M cells per CPU-s")
    costs = {
        place: cost(*place) for place in [("healpix", 16), ("healpix", 17), ("h3", 10), ("h3", 11)]
    }
    for (grid, level), own in costs.items():
        say(f"cost per cell of {grid} {level} against that", f"{own / usual:.2f}x")
    if not shutil.which("cdo"):
        return say("CDO", "is not installed; conda-forge has it")
    peer = cdo_rate(workshop, 16)
    say(
        "a build on healpix 16 against CDO's remapcon",
        f"{1 / costs['healpix', 16] / peer:,.0f}x  (CDO does {peer:,.0f} cells per CPU-s)",
    )
