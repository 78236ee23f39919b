import numpy as np
import pytest

import subzarr
from tests import oracle
from tests.grids import (
    H3_GRID,
    HEALPIX,
    IGEO7,
    on_each_family,
)
from tests.helpers import build, noise, raster, real, valid

PLANES = {"lonlat": ((10, 46, 0.01), "EPSG:4326"), "utm": ((6e5, 51e5, 900), "EPSG:32632")}


@pytest.fixture(
    params=[
        *((IGEO7, name, like) for name in PLANES for like in (8, 10)),
        *((grid, *pair) for grid in (HEALPIX, H3_GRID) for pair in (("lonlat", 10), ("utm", 8))),
    ],
    ids=str,
)
def case(request, tmp_path):
    """Classes with holes, built from two files so that cells span a border."""
    grid, plane, like = request.param
    ((west, north, pixel), crs), level = PLANES[plane], grid.like(like)
    values = (noise(40, 40) // 200).astype("int16")
    values[noise(40, 40, seed=1) < 150] = -1
    whole = raster(tmp_path / "whole.tif", values, (west, north, pixel), crs, nodata=-1)
    for left in (0, 20):
        raster(
            tmp_path / f"in/{left}.tif",
            values[:, left : left + 20],
            (west + left * pixel, north, pixel),
            crs,
            nodata=-1,
        )
    source = oracle.Source(whole)
    cells = oracle.cells_over(whole, level, 12, grid=grid)
    cells += oracle.cells_near(*source.lonlat(20, 20), level, 10, 2, grid=grid)

    def run(method, layer=None, **options):
        build(
            tmp_path / method,
            tmp_path / "in",
            method=method,
            **grid.options(like, like - 4),
            **options,
        )
        stored = oracle.Stored(tmp_path / method, layer)
        return [(stored[cell], cell, oracle.overlap(cell, [source])) for cell in cells]

    return run, source


def test_mode(case):
    for got, _, exact in case[0]("mode"):
        areas = np.bincount(exact.values.astype(int), exact.areas, 5)
        assert np.isnan(got) if exact.coverage < 0.5 else areas[int(got)] > areas.max() - 1e-4


@pytest.mark.parametrize(("method", "sign"), [("min", -1), ("max", 1)])
def test_extremes(case, method, sign):
    for got, _, exact in case[0](method):
        if exact.coverage < 0.5:
            assert np.isnan(got)
        else:
            assert (
                (sign * exact.values[exact.areas > 1e-4]).max()
                <= sign * got
                <= (sign * exact.values).max()
            )


def test_sum(case):
    for got, _, exact in case[0]("sum"):
        assert np.nan_to_num(got) == pytest.approx(exact.shares @ exact.values, rel=2e-4, abs=2e-4)


@pytest.mark.parametrize("which", [0, 1], ids=["nearest", "bilinear"])
def test_values_at_centres(case, which):
    run, source = case
    for got, cell, _ in run(("nearest", "bilinear")[which]):
        assert got == pytest.approx(
            source.interpolate(*oracle.centre(cell))[which], abs=1e-5, nan_ok=True
        )


@pytest.mark.parametrize("method", ["mean", "nearest"])
def test_coverage_and_its_threshold(case, method):
    for got, _, exact in case[0](method, "value_coverage", coverage=True, min_coverage=0.8):
        assert np.nan_to_num(got) == pytest.approx(exact.coverage, abs=1e-3)
    for got, _, exact in case[0](method):
        assert np.isnan(got) if exact.coverage < 0.799 else method == "nearest" or not np.isnan(got)


@on_each_family
@pytest.mark.parametrize(
    ("transform", "shape", "crs", "level"),
    [
        ((10, 46, 1 / 1200), (100, 100), "EPSG:4326", 12),
        ((10, 46, 1 / 1200), (1, 1), "EPSG:4326", 13),
        ((11.1, 58.5, 0.002), (100, 100), "EPSG:4326", 11),
        ((10, 46, 0.001), (300, 300), "EPSG:4326", 7),
        ((-180, 90, 10), (18, 36), "EPSG:4326", 0),
        ((0, 90, 1), (180, 360), "EPSG:4326", 5),
        ((10, 41.82, 1 / 1200), (30, 30), "EPSG:4326", 12),
        ((10.52, 64.71, 1 / 1200), (30, 30), "EPSG:4326", 12),
        ((-180, -89.9, 1, 0.01), (10, 360), "EPSG:4326", 10),
        ((179.9, 0.1, 0.1), (2, 2), "EPSG:4326", 10),
        ((6e5, 51e5, 30), (100, 100), "EPSG:32632", 12),
        ((-5e5, 5e5, 25e3), (40, 40), "EPSG:3031", 5),
        ((-20037508.342789244, 1e7, 20037508.342789244 / 20), (20, 40), "EPSG:3857", 3),
    ],
)
def test_sum_keeps_the_total(tmp_path, grid, transform, shape, crs, level):
    values = noise(*shape) ** 4
    store = build(
        tmp_path / "s",
        raster(tmp_path / "a.tif", values, transform, crs),
        method="sum",
        **grid.options(level),
    )
    assert valid(store)[1].sum(dtype=float) == pytest.approx(values.sum(dtype=float), rel=1e-6)


def test_a_tie_goes_to_the_lowest_class(tmp_path):
    # The cell is symmetric about this meridian.
    for name, classes in (("a", [7, 3]), ("b", [3, 7])):
        path = raster(
            tmp_path / f"{name}.tif", np.array([classes], "uint8"), (11.1, 70.6, 0.1, 0.2)
        )
        assert (
            build(tmp_path / name, path, level=10, method="mode").sample(11.2, 70.5)["value"] == 3
        )


@pytest.mark.parametrize(
    ("dtype", "nodata", "stored", "fill"),
    [
        ("uint8", None, "uint16", 65535),
        ("uint8", 7, "uint8", 7),
        ("int16", None, "int32", -(2**31)),
        ("int32", None, "int64", -(2**63)),
        ("uint32", 7, "uint32", 7),
    ],
)
def test_integers_keep_their_values_and_get_a_fill_that_is_none_of_them(
    tmp_path, dtype, nodata, stored, fill
):
    limits = np.iinfo(dtype)
    values = np.array([[limits.min, limits.max], [1, limits.max - 1]], dtype)
    path = raster(tmp_path / "a.tif", values, (10, 46, 0.1), nodata=nodata)
    store = build(tmp_path / "s", path, level=9, method="nearest", nodata="none")
    assert (store.layers["value"].dtype, store.layers["value"].fill) == (stored, fill)
    assert set(valid(store)[1].tolist()) == set(values.ravel().tolist())


def test_the_mode_of_a_cell_with_very_many_classes(tmp_path):
    values = noise(500, 500)
    values[::7, ::7] = 5
    store = build(
        tmp_path / "s", raster(tmp_path / "a.tif", values, (10, 46, 0.001)), level=6, method="mode"
    )
    assert set(valid(store)[1]) == {5}


def test_land_cover_gives_only_real_classes(tmp_path):
    path = real("rasters/clc2018_v2020_20u1.tif")
    classes = set(valid(build(tmp_path / "s", path, level=11, method="mode"))[1])
    assert len(classes) > 10
    assert classes <= set(np.unique(oracle.Source(path).values))


def test_later_valid_pixels_win_on_one_grid(tmp_path):
    later = noise(30, 30, seed=1)
    later[later < 300] = np.nan
    paths = [
        raster(tmp_path / "b.tif", noise(30, 30), (10, 46, 0.01)),
        raster(tmp_path / "a.tif", later, (10.1, 45.9, 0.01)),
    ]
    build(tmp_path / "s", *paths, level=9)
    oracle.assert_means(tmp_path / "s", paths, oracle.cells_over(paths[1], 9, 30))
    total = (
        noise(30, 30).sum()
        + np.nansum(later)
        - noise(30, 30)[10:, 10:][~np.isnan(later[:20, :20])].sum()
    )
    assert valid(build(tmp_path / "t", *paths, level=9, method="sum"))[1].sum(
        dtype=float
    ) == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize("method", ["mean", "min", "mode", "nearest", "bilinear"])
def test_later_valid_pixels_win_across_grids(tmp_path, method):
    under = raster(tmp_path / "a.tif", np.full((8, 8), -9999, "float32"), (8.6, 46.4, 0.1))
    over = raster(
        tmp_path / "b.tif", np.full((100, 100), 5, "float32"), (49e4, 51e5, 200), "EPSG:32632"
    )
    store = build(tmp_path / "s", under, over, level=9, method=method, nodata="none")
    cells, values = valid(store)
    assert (values.min(), values.max()) == (-9999, 5)
    column, row = oracle.Source(over).pixel(*subzarr.IGeo7().centers(cells))
    from_middle = np.maximum(abs(column - 50), abs(row - 50))
    assert set(values[from_middle < 45]) == {5}
    assert set(values[from_middle > 55]) == {-9999}
