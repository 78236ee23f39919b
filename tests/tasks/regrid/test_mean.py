"""The area-weighted mean against the oracle, at every place where it could go wrong."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subzarr
from subzarr.infra.synthetic import write_tiles
from subzarr.tasks.regrid import geometry, outlines
from subzarr.tasks.regrid.patches import Tolerance
from tests import oracle
from tests.grids import (
    GRIDS,
    on_each_family,
)
from tests.helpers import ROOT, around, build, noise, raster, real, valid

PLACES = {"ordinary": (10.5, 46.5), "antimeridian": (180, -17), "far south": (-60, -89.7)}
HARD_PLACES = [
    pytest.param(grid, *point, id=f"{grid}-{name}")
    for grid in GRIDS
    for name, point in (PLACES | grid.places).items()
]


@pytest.mark.parametrize("like", [11, 12])
@pytest.mark.parametrize(("grid", "lon", "lat"), HARD_PLACES)
def test_white_noise_at_hard_places(tmp_path, grid, lon, lat, like):
    wide, level = 1 / 1200 / max(np.cos(np.radians(lat)), 0.02), grid.like(like)
    path = raster(
        tmp_path / "a.tif", noise(60, 60), (lon - 30 * wide, lat + 30 / 1200, wide, 1 / 1200)
    )
    build(tmp_path / "s", path, **grid.options(like, like - 4))
    near = oracle.cells_near(lon, lat, level, 25, 3, grid=grid)
    oracle.assert_means(tmp_path / "s", [path], near + oracle.cells_over(path, level, 5, grid=grid))


@on_each_family
@pytest.mark.parametrize(("pole", "like"), [(90, 3), (-90, 8), (90, 11), (-90, 12)])
def test_white_noise_on_the_poles(tmp_path, grid, pole, like):
    step, level = 50 / 7 ** (like / 2), grid.like(like)
    rows = min(200, int(90 / step))
    path = raster(
        tmp_path / "a.tif", noise(rows, 180), (-180, 90 if pole > 0 else -90 + rows * step, 2, step)
    )
    build(tmp_path / "s", path, **grid.options(like, like - 5))
    cells = [
        c for far in (2, rows * 0.6) for c in oracle.cells_near(0, pole, level, 8, far, grid=grid)
    ]
    oracle.assert_means(tmp_path / "s", [path], cells, steps=24)


@on_each_family
@pytest.mark.parametrize(("like", "pixel"), [(1, 8), (2, 3), (3, 8), (4, 0.7), (5, 8)])
def test_coarse_levels_over_the_whole_earth(tmp_path, grid, like, pixel):
    rows, cols = round(180 / pixel), round(360 / pixel)
    path = raster(tmp_path / "a.tif", noise(rows, cols), (0, 90, 360 / cols, 180 / rows))
    store = build(tmp_path / "s", path, **grid.options(like))
    assert not np.isnan(store["value"][:]).any()
    cells = oracle.cells_over(path, store.layout.level, 6, grid=grid)
    oracle.assert_means(tmp_path / "s", [path], cells, steps=24)


@on_each_family
@pytest.mark.parametrize(("like", "size"), [(17, 3), (15, 6), (10, 300), (9, 400)])
def test_any_ratio_of_cell_to_pixel(tmp_path, grid, like, size):
    path, level = around(tmp_path / "a.tif", 25, 35, size), grid.like(like)
    build(tmp_path / "s", path, **grid.options(like, like - 6))
    pixel_corner = oracle.cells_near(
        25 + size % 2 / 2400, 35 + size % 2 / 2400, level, 8, 2, grid=grid
    )
    oracle.assert_means(
        tmp_path / "s", [path], pixel_corner + oracle.cells_over(path, level, 3, grid=grid)
    )


def test_a_cell_a_thousand_pixels_wide(tmp_path):
    values = np.zeros((3000, 4500), "uint8")
    values[:, 2301:] = 100
    pixel = 1 / 40000
    fine = raster(tmp_path / "a.tif", values, (20, 10, pixel), tiled=True)
    halves = raster(
        tmp_path / "b.tif", np.array([[0.0, 100]]), (20, 10, 2301 * pixel, 3000 * pixel)
    )
    build(tmp_path / "s", fine, level=8)
    oracle.assert_means(
        tmp_path / "s", [halves], [oracle.cell_at(20 + 2301 * pixel, 10 - 1500 * pixel, 8)]
    )


@pytest.mark.parametrize(("south", "west"), [(49, 10), (-51, 179), (84, -1)])
def test_tile_borders_and_changes_of_width(tmp_path, south, west):
    corners = [(south + i, (west + j + 180) % 360 - 180) for i in (0, 1) for j in (0, 1)]
    paths = write_tiles(
        tmp_path / "tiles", corners, 60, lambda x, y: noise(y.size, x.size, seed=int(abs(x.sum())))
    )
    build(tmp_path / "s", tmp_path / "tiles", level=9)
    oracle.assert_means(tmp_path / "s", paths, oracle.cells_near(west + 1, south + 1, 9, 60))


@settings(max_examples=50)
@given(
    st.sampled_from(GRIDS),
    st.floats(-180, 180),
    st.floats(-88, 88),
    st.integers(5, 15),
    st.floats(0.15, 4),
    st.floats(0, 6.3),
)
def test_any_place_level_and_slant(tmp_path_factory, grid, lon, lat, like, ratio, angle):
    folder, pixel = tmp_path_factory.mktemp("any"), min(69 / 7 ** (like / 2) * ratio, 0.06)
    cos, sin = pixel * np.cos(angle * (angle > 3)), pixel * np.sin(angle * (angle > 3))
    path = raster(
        folder / "a.tif",
        noise(40, 40),
        (cos, sin, lon - 20 * (cos + sin), sin, -cos, lat - 20 * (sin - cos)),
    )
    build(folder / "s", path, min_coverage=0, **grid.options(like, like - 3))
    stored, source = oracle.Stored(folder / "s"), oracle.Source(path)
    for cell in oracle.cells_near(lon, lat, grid.like(like), 4, 1, grid=grid):
        exact = oracle.overlap(cell, [source])
        if exact.coverage > 0.5:
            assert abs(stored[cell] - exact.mean) <= exact.allowed


@on_each_family
@pytest.mark.parametrize("lat", [0, 41.81, 58.397146, 89.99])
def test_a_constant_stays_exactly_constant(tmp_path, grid, lat):
    constant = np.float32(1234.5678)
    for i in (0, 1):
        raster(
            tmp_path / f"in/{i}.tif",
            np.full((30, 40 + 20 * i), constant),
            (11.2 - 2 * i, lat + 0.01, 2 / (40 + 20 * i), 1 / 1200),
        )
    assert set(valid(build(tmp_path / "s", tmp_path / "in", **grid.options(12, 7)))[1]) == {
        constant
    }


@pytest.mark.parametrize("level", [10, 12, 14])
@pytest.mark.parametrize("outlier", [np.nan, -3.4e38, np.inf])
def test_a_pixel_has_no_effect_on_cells_that_it_does_not_touch(tmp_path, outlier, level):
    values, transform = noise(30, 30), (10, 46, 1 / 1200)
    cells, clean = valid(
        build(tmp_path / "a", raster(tmp_path / "a.tif", values, transform), level=level)
    )
    values[14, 17] = outlier
    path = raster(tmp_path / "b.tif", values, transform)
    changed = cells[
        build(tmp_path / "b", path, level=level, nodata="none").read(cells).values["value"] != clean
    ]
    values[:] = np.nan
    values[14, 17] = 1
    spot = oracle.Source(raster(tmp_path / "spot.tif", values, transform))
    assert len(changed)
    assert all(
        len(oracle.overlap(str(cell), [spot]).values) for cell in subzarr.IGeo7().to_text(changed)
    )


@on_each_family
@pytest.mark.parametrize("place", ["irregular", "antimeridian", "far south"])
def test_bits_do_not_depend_on_the_ancestor_level_or_the_region(tmp_path, grid, place):
    lon, lat = PLACES.get(place) or next(iter(grid.places.values()))
    paths = [around(tmp_path / f"{i}.tif", lon + i / 100, lat, 20, seed=i) for i in (0, 1)]
    stores = [build(tmp_path / f"s{top}", *paths, **grid.options(12, top)) for top in (5, 7, 10)]
    assert len({subzarr.layer_hash(store, "value") for store in stores}) == 1
    box = f"{lon},{lat},{lon + 1e-4},{lat + 1e-4}"
    cells, values = valid(build(tmp_path / "part", *paths, bbox=box, **grid.options(12, 11)))
    assert np.array_equal(stores[0].read(cells).values["value"], values)


@on_each_family
@pytest.mark.parametrize(
    "names",
    [
        ["Copernicus_DSM_COG_10_N00_00_E006_00_DEM.tif"],
        ["Copernicus_DSM_COG_30_S90_00_W164_00_DEM.tif"],
        [f"los_angeles_tile_{i}.tif" for i in range(4)],
    ],
)
def test_real_tiles(tmp_path, grid, names):
    paths = [real(f"copernicus/{name}") for name in names]
    box = "6.5,0.1,6.7,0.3" if "N00" in names[0] else None  # its land
    level = build(tmp_path / "s", *paths, grid=grid.name, bbox=box).layout.level
    assert (
        level
        == {"igeo7": (13, 12), "healpix": (18, 16), "h3": (12, 11)}[grid.name]["S90" in names[0]]
    )
    cells = (
        oracle.cells_near(6.6, 0.2, level, 60, 300, grid=grid)
        if box
        else oracle.cells_over(paths[0], level, 30, grid=grid)
    )
    oracle.assert_means(tmp_path / "s", paths, cells)


@on_each_family
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_fitted_patches_stay_within_the_bound_for_every_cell(tmp_path, monkeypatch, grid, crs):
    """Black and white pixels, from where fits are good to where they are given up."""
    steps = (noise(300, 100) > 500).astype("float32")
    transform, like = ((0, 89.95, 0.15, 0.002), 12) if crs == "EPSG:4326" else ((0, 3e6, 6e3), 7)
    path = raster(tmp_path / "a.tif", steps, transform, crs)
    cells, fitted = valid(build(tmp_path / "fitted", path, **grid.options(like)))
    monkeypatch.setattr(geometry, "_FOR_VALUES", Tolerance(0.0, 0.0))
    monkeypatch.setattr(outlines, "_BULGE", 1e-5)
    monkeypatch.setattr(outlines, "_UNEVEN", 1e-3)
    traced = build(tmp_path / "traced", path, **grid.options(like)).read(cells).values["value"]
    assert 0 < np.nanmax(abs(fitted - traced)) < 7e-4


@pytest.mark.slow
def test_freshly_compiled_kernels_give_the_bits_of_cached_ones(tmp_path):
    path = around(tmp_path / "a.tif", 11.2, 58.397146, 200)
    program = (
        "import sys, subzarr; from tests.helpers import build; "
        f"print(subzarr.layer_hash(build(sys.argv[1], '{path}', level=12), 'value'))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", program, tmp_path / name], cwd=ROOT, env=environment
        )
        for name in ("fresh", "cached")
    }
    assert len(hashes) == 1
