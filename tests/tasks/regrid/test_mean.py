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
from tests.helpers import ROOT, around, build, noise, raster, real, valid

HARD_PLACES = {
    "ordinary": (10.5, 46.5),
    "pentagon": (11.2, 58.397146),
    "pentagon on the equator": (42.917474, 0),
    "face edge": (11.2, 70.5),
    "spoke": (11.2, 40),
    "face centre": (11.2, 20.991),
    "antimeridian": (180, -17),
    "far south": (-60, -89.7),
}


@pytest.mark.parametrize("level", [11, 12])
@pytest.mark.parametrize("place", HARD_PLACES)
def test_white_noise_at_hard_places(tmp_path, place, level):
    lon, lat = HARD_PLACES[place]
    wide = 1 / 1200 / max(np.cos(np.radians(lat)), 0.02)
    path = raster(
        tmp_path / "a.tif", noise(60, 60), (lon - 30 * wide, lat + 30 / 1200, wide, 1 / 1200)
    )
    build(tmp_path / "s", path, level=level, ancestor_level=level - 4)
    oracle.assert_means(
        tmp_path / "s",
        [path],
        oracle.cells_near(lon, lat, level, 40) + oracle.cells_over(path, level, 15),
    )


@pytest.mark.parametrize("level", [3, 8, 11, 12])
@pytest.mark.parametrize("pole", [90, -90])
def test_white_noise_on_the_poles(tmp_path, pole, level):
    step = 50 / 7 ** (level / 2)
    rows = min(400, int(90 / step))
    path = raster(
        tmp_path / "a.tif", noise(rows, 180), (-180, 90 if pole > 0 else -90 + rows * step, 2, step)
    )
    build(tmp_path / "s", path, level=level, ancestor_level=max(level - 5, 0))
    cells = oracle.cells_near(0, pole, level, 12, 2) + oracle.cells_near(
        0, pole, level, 12, rows * 0.6
    )
    oracle.assert_means(tmp_path / "s", [path], cells, steps=24)


@pytest.mark.parametrize("pixel", [8.0, 0.7])
@pytest.mark.parametrize("level", range(1, 6))
def test_coarse_levels_over_the_whole_earth(tmp_path, level, pixel):
    pixel = max(pixel, 3.0 if level < 3 else 0)
    path = raster(
        tmp_path / "a.tif",
        noise(round(180 / pixel), round(360 / pixel)),
        (0, 90, 360 / round(360 / pixel), 180 / round(180 / pixel)),
    )
    store = build(tmp_path / "s", path, level=level)
    assert not np.isnan(store["value"][:]).any()
    oracle.assert_means(tmp_path / "s", [path], oracle.cells_over(path, level, 8), steps=24)


@pytest.mark.parametrize(("level", "size"), [(17, 3), (15, 6), (10, 300), (9, 400)])
def test_any_ratio_of_cell_to_pixel(tmp_path, level, size):
    path = around(tmp_path / "a.tif", 25, 35, size)
    build(tmp_path / "s", path, level=level, ancestor_level=level - 6)
    pixel_corner = oracle.cells_near(25 + size % 2 / 2400, 35 + size % 2 / 2400, level, 12, 2)
    oracle.assert_means(tmp_path / "s", [path], pixel_corner + oracle.cells_over(path, level, 5))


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


@settings(max_examples=25)
@given(
    st.floats(-180, 180),
    st.floats(-88, 88),
    st.integers(5, 15),
    st.floats(0.15, 4),
    st.floats(0, 6.3),
)
def test_any_place_level_and_slant(tmp_path_factory, lon, lat, level, ratio, angle):
    folder, pixel = tmp_path_factory.mktemp("any"), min(69 / 7 ** (level / 2) * ratio, 0.06)
    cos, sin = pixel * np.cos(angle * (angle > 3)), pixel * np.sin(angle * (angle > 3))
    path = raster(
        folder / "a.tif",
        noise(40, 40),
        (cos, sin, lon - 20 * (cos + sin), sin, -cos, lat - 20 * (sin - cos)),
    )
    build(folder / "s", path, level=level, ancestor_level=level - 3, min_coverage=0)
    stored, source = oracle.Stored(folder / "s"), oracle.Source(path)
    for cell in oracle.cells_near(lon, lat, level, 4, 1):
        exact = oracle.overlap(cell, [source])
        if exact.coverage > 0.5:
            assert abs(stored[cell] - exact.mean) <= exact.allowed


@pytest.mark.parametrize("lat", [0, 58.397146, 89.99])
def test_a_constant_stays_exactly_constant(tmp_path, lat):
    constant = np.float32(1234.5678)
    for i in (0, 1):
        raster(
            tmp_path / f"in/{i}.tif",
            np.full((30, 40 + 20 * i), constant),
            (11.2 - 2 * i, lat + 0.01, 2 / (40 + 20 * i), 1 / 1200),
        )
    assert set(valid(build(tmp_path / "s", tmp_path / "in", level=12, ancestor_level=7))[1]) == {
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
        len(oracle.overlap(str(cell), [spot]).values) for cell in subzarr.IGeo7.to_text(changed)
    )


@pytest.mark.parametrize("place", ["ordinary", "pentagon", "antimeridian", "far south"])
def test_bits_do_not_depend_on_the_ancestor_level_or_the_region(tmp_path, place):
    lon, lat = HARD_PLACES[place]
    paths = [around(tmp_path / f"{i}.tif", lon + i / 100, lat, 20, seed=i) for i in (0, 1)]
    hashes = {
        subzarr.layer_hash(
            build(tmp_path / f"s{level}", *paths, level=12, ancestor_level=level), "value"
        )
        for level in (5, 6, 7, 10)
    }
    assert len(hashes) == 1
    part = build(
        tmp_path / "part",
        *paths,
        level=12,
        ancestor_level=11,
        bbox=f"{lon},{lat},{lon + 1e-4},{lat + 1e-4}",
    )
    cells, values = valid(part)
    assert np.array_equal(subzarr.open(tmp_path / "s5").read(cells).values["value"], values)


@pytest.mark.parametrize(
    "names",
    [
        ["Copernicus_DSM_COG_10_N00_00_E006_00_DEM.tif"],
        ["Copernicus_DSM_COG_30_S90_00_W164_00_DEM.tif"],
        [f"los_angeles_tile_{i}.tif" for i in range(4)],
    ],
)
def test_real_tiles(tmp_path, names):
    paths = [real(f"copernicus/{name}") for name in names]
    level = build(tmp_path / "s", *paths).layout.level
    assert level == (12 if "S90" in names[0] else 13)
    oracle.assert_means(tmp_path / "s", paths, oracle.cells_over(paths[0], level, 60))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_fitted_patches_stay_within_the_bound_for_every_cell(tmp_path, monkeypatch, crs):
    """Black and white pixels, from where fits are good to where they are given up."""
    steps = (noise(300, 300) > 500).astype("float32")
    transform, level = ((0, 89.95, 0.15, 0.002), 12) if crs == "EPSG:4326" else ((0, 3e6, 6e3), 7)
    path = raster(tmp_path / "a.tif", steps, transform, crs)
    cells, fitted = valid(build(tmp_path / "fitted", path, level=level))
    monkeypatch.setattr(geometry, "_FOR_VALUES", Tolerance(0.0, 0.0))
    monkeypatch.setattr(outlines, "_BULGE", 1e-5)
    monkeypatch.setattr(outlines, "_UNEVEN", 1e-3)
    traced = build(tmp_path / "traced", path, level=level).read(cells).values["value"]
    assert 0 < np.nanmax(abs(fitted - traced)) < 7e-4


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
