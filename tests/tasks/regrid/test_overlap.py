"""Rasters that overlap on different pixel grids, with gaps in each, against the oracle."""

from functools import partial

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subzarr
from subzarr.tasks.regrid import remainders
from tests import oracle
from tests.grids import (
    IGEO7,
    on_each_family,
)
from tests.helpers import build, noise, raster, real, valid

METRES_A_DEGREE = 111_000


def gappy(path, crs, lon, lat, metres, size=24, seed=0, values=None):
    """White noise around a point, a third of it gaps."""
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    high = wide = metres
    if pyproj.CRS(crs).is_geographic:
        high, wide = metres / METRES_A_DEGREE, metres / METRES_A_DEGREE / np.cos(np.radians(lat))
    values = noise(size, size, seed=seed) if values is None else values
    values = np.where(noise(size, size, seed=seed + 50) < 330, np.nan, values).astype("f4")
    return raster(path, values, (x - size * wide * 0.47, y + size * high * 0.52, wide, high), crs)


def spacing(level):
    return 7.7e6 / 7 ** (level / 2)


STACKS = {  # the place and level, then each raster's CRS and pixel size in cells, earliest first
    "two UTM zones": (12, 46, 12, [("EPSG:32632", 0.9), ("EPSG:32633", 0.7)]),
    "two resolutions": (43, 40.5, 13, [("EPSG:4326", 0.6), ("EPSG:4326", 1.7)]),
    "pixels larger than cells": (10, 46, 12, [("EPSG:4326", 7), ("EPSG:32632", 3)]),
    "pixels smaller than cells": (10, 46, 9, [("EPSG:3857", 0.2), ("EPSG:4326", 0.13)]),
    "three grids": (9, 50, 10, [("EPSG:3035", 1.1), ("EPSG:4326", 0.5), ("EPSG:32632", 0.8)]),
    "a pentagon": (11.2, 58.397146, 11, [("EPSG:4326", 1.1), ("EPSG:32632", 0.6)]),
    "HEALPix's three faces": (0, 41.81, 7, [("EPSG:32631", 1.1), ("EPSG:4326", 0.6)]),
    "H3's pentagon": (10.5362, 64.7, 8, [("EPSG:4326", 1.1), ("EPSG:32632", 0.6)]),
    "the antimeridian": (180, 52, 10, [("EPSG:32660", 0.8), ("EPSG:4326", 0.9), ("EPSG:32601", 1)]),
    "the South Pole": (0, -90, 10, [("EPSG:3031", 0.8), ("EPSG:3976", 0.55)]),
    "large cells": (20, 30, 4, [("EPSG:4326", 0.45), ("EPSG:3857", 0.5)]),
}


def stack(folder, name, grid=IGEO7, **options):
    lon, lat, level, grids = STACKS[name]
    paths = [
        gappy(folder / f"{i}.tif", crs, lon, lat, size * spacing(level), seed=i, **options)
        for i, (crs, size) in enumerate(grids)
    ]
    reach = 12 * max(size for _, size in grids)
    near = partial(oracle.cells_near, lon, lat, grid.like(level), grid=grid)
    return paths, level, near(25, reach) + near(5, 1.5)


def built(folder, paths, level, name="s", grid=IGEO7, **options):
    return build(folder / name, *paths, mosaic=True, **grid.options(level, level - 4) | options)


@on_each_family
@pytest.mark.parametrize("name", STACKS)
def test_means(tmp_path, grid, name):
    paths, level, cells = stack(tmp_path, name, grid)
    built(tmp_path, paths, level, grid=grid)
    oracle.assert_means(tmp_path / "s", paths, cells)


@on_each_family
@pytest.mark.parametrize("name", ["three grids", "pixels larger than cells"])
def test_every_method_by_area(tmp_path, grid, name):
    paths, level, cells = stack(tmp_path, name, grid, values=noise(24, 24) // 200)
    sources, stored = [oracle.Source(path) for path in paths], {}
    for method in ("sum", "mode", "min", "max"):
        built(tmp_path, paths, level, method, grid, method=method, min_coverage=0, coverage=True)
        stored[method] = oracle.Stored(tmp_path / method)
    coverage = oracle.Stored(tmp_path / "mode", "value_coverage")
    for cell in cells:
        exact = oracle.overlap(cell, sources)
        total = np.nan_to_num(stored["sum"][cell])
        assert total == pytest.approx(exact.shares @ exact.values, rel=2e-4, abs=2e-4)
        assert np.nan_to_num(coverage[cell]) == pytest.approx(exact.coverage, abs=2e-4)
        if len(surely := exact.values[exact.areas > 1e-4]):
            areas, maybe = np.bincount(exact.values.astype(int), exact.areas, 5), exact.values
            assert areas[int(stored["mode"][cell])] > areas.max() - 2e-4
            assert maybe.min() <= stored["min"][cell] <= surely.min()
            assert surely.max() <= stored["max"][cell] <= maybe.max()


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_the_raster_under_a_centre_gives_its_value(tmp_path, method):
    paths, level, cells = stack(tmp_path, "two UTM zones")
    built(tmp_path, paths, level, method=method)
    stored, (earlier, later) = oracle.Stored(tmp_path / "s"), map(oracle.Source, paths)
    which, from_earlier = int(method == "bilinear"), 0
    for cell in cells:
        expected = later.interpolate(*oracle.centre(cell))[which]
        if np.isnan(expected):
            expected = earlier.interpolate(*oracle.centre(cell))[which]
            from_earlier += np.isfinite(expected)
            if which and np.isfinite(expected):  # some of its neighbours may be hidden
                assert np.isfinite(stored[cell])
                continue
        assert stored[cell] == pytest.approx(expected, abs=1e-3, nan_ok=True)
    assert 3 < from_earlier < len(cells) - 3


@pytest.mark.parametrize("method", ["mean", "sum", "mode", "min", "max", "nearest", "bilinear"])
def test_a_hidden_pixel_has_no_effect(tmp_path, method):
    """The later raster's gaps are whole pixels of the earlier one, which has a third as many."""
    gaps = noise(16, 16) < 400
    later = np.where(np.kron(gaps, np.ones((3, 3))), np.nan, noise(48, 48, seed=1))
    later = raster(tmp_path / "later.tif", later, (10.06, 45.94, 0.01))
    earlier, hashes = noise(20, 20, seed=2), set()
    for name, hidden in (("low", -5000), ("high", 5000)):
        earlier[2:18, 2:18][~gaps] = hidden
        paths = [raster(tmp_path / f"{name}.tif", earlier, (10, 46, 0.03)), later]
        hashes.add(subzarr.layer_hash(built(tmp_path, paths, 9, name, method=method), "value"))
    assert len(hashes) == 1


@on_each_family
@pytest.mark.parametrize(
    ("pixel", "level"), [(0.01, 10), (0.01, 6), (1, 5), (1e-5, 17), (1e-5, 2), (1e-5, 0)]
)
def test_sum_keeps_the_total_of_what_is_visible(tmp_path, grid, pixel, level):
    later = np.where(noise(40, 40, seed=1) < 400, np.nan, noise(40, 40, seed=2))
    paths = [
        raster(tmp_path / "a.tif", earlier := noise(20, 30), (10, 20 * pixel, 2 * pixel)),
        raster(tmp_path / "b.tif", later, (10 + 7 * pixel, 20 * pixel, pixel)),
    ]
    # A pixel is shared by ground area, which falls away from the equator.
    areas = -np.diff(np.sin(np.radians(pixel * np.arange(20, -21, -1))))
    shares = areas / np.repeat(areas[::2] + areas[1::2], 2) / 2
    parts = np.kron(earlier, np.ones((2, 2))) * shares[:, None]
    parts[:, 7:47] = np.where(np.isnan(later), parts[:, 7:47], later)
    total = valid(built(tmp_path, paths, level, grid=grid, method="sum"))[1].sum(dtype=float)
    assert total == pytest.approx(parts.sum(), rel=2e-6)


@on_each_family
def test_two_global_grids_at_a_pole_and_the_seam(tmp_path, grid):
    later = np.where(noise(25, 50, seed=1) < 400, np.nan, noise(25, 50, seed=2))
    paths = [
        raster(tmp_path / "a.tif", noise(36, 72), (0, 90, 5)),
        raster(tmp_path / "b.tif", later, (-180, 90, 7.2)),
    ]
    options = {"bbox": "179.9,75,180.1,90", "ancestor_level": grid.like(2), "coverage": True}
    store = built(tmp_path, paths, 2, grid=grid, **options)
    assert set(store.read().values["value_coverage"]) == {1}
    cells = {grid.cell_at(180, lat, grid.like(2)) for lat in (76, 83, 89.9)}
    oracle.assert_means(tmp_path / "s", paths, cells, steps=32)


@settings(max_examples=12)
@given(
    st.floats(-179, 179),
    st.floats(-80, 80),
    st.integers(6, 15),
    st.lists(st.floats(0.3, 4), min_size=2, max_size=3),
)
def test_any_place_level_and_pixel_sizes(tmp_path_factory, lon, lat, level, sizes):
    folder, zone = tmp_path_factory.mktemp("any"), f"EPSG:{32601 + int(lon + 180) // 6}"
    paths = [
        gappy(
            folder / f"{i}.tif", (zone, "EPSG:4326")[i % 2], lon, lat, size * spacing(level), 10, i
        )
        for i, size in enumerate(sizes)
    ]
    built(folder, paths, level, min_coverage=0, ancestor_level=level - 3)
    stored, sources = oracle.Stored(folder / "s"), [oracle.Source(path) for path in paths]
    for cell in oracle.cells_near(lon, lat, level, 4, 1):
        if (exact := oracle.overlap(cell, sources)).coverage > 0.5:
            assert abs(stored[cell] - exact.mean) <= exact.allowed


@pytest.mark.parametrize("method", ["mean", "bilinear"])
def test_bits_do_not_depend_on_the_ancestor_level(tmp_path, method):
    paths, level, _ = stack(tmp_path, "three grids")
    stores = [
        built(tmp_path, paths, level, str(top), ancestor_level=top, method=method)
        for top in (4, 7, 9)
    ]
    assert len({subzarr.layer_hash(store, "value") for store in stores}) == 1


def test_only_contested_cells_are_cut(tmp_path, monkeypatch):
    cut, weigh = [], remainders.weigh
    monkeypatch.setattr(remainders, "weigh", lambda *given: cut.extend(given[1]) or weigh(*given))
    left = raster(tmp_path / "a.tif", noise(200, 200), (10, 46, 0.005))
    beside = raster(tmp_path / "b.tif", noise(100, 100), (11, 46, 0.01))
    built(tmp_path, [left, beside], 10, "abutting")
    assert not cut
    within = raster(tmp_path / "c.tif", noise(100, 100), (10.1, 45.9, 0.008))
    cells = len(valid(built(tmp_path, [left, within], 10, "nested"))[0])
    assert 500 < len(cut) < cells / 40  # those along the border


def test_two_real_resolutions_that_overlap_by_a_sliver(tmp_path):
    paths = [real("copernicus/glo_30_left.tif"), real("copernicus/glo_90_right.tif")]
    build(tmp_path / "s", *paths)
    oracle.assert_means(tmp_path / "s", paths, oracle.cells_near(42.9997, 40.5, 13, 30, 2))


@pytest.mark.parametrize("level", [0, 2, 5])
@pytest.mark.parametrize(
    ("transform", "crs"), [((10, 47, 1e-7), "EPSG:4326"), ((6e5, 51e5, 0.5), "EPSG:32632")]
)
def test_tiny_pixels_in_vast_cells_all_count(tmp_path, transform, crs, level):
    path = raster(tmp_path / "a.tif", values := noise(60, 60), transform, crs)
    total, mean = (
        valid(built(tmp_path, [path], level, method, method=method, min_coverage=0))[1]
        for method in ("sum", "mean")
    )
    assert total.sum() == pytest.approx(values.sum(dtype=float), rel=1e-6)
    assert mean == pytest.approx([values.mean(dtype=float)], rel=1e-5)
