"""`std`, `fractions`, and several methods in one pass."""

import numpy as np
import pytest
import rasterio

import subzarr
from subzarr.methods import METHODS
from tests import oracle
from tests.grids import (
    on_each_family,
)
from tests.helpers import build, noise, raster, valid

WHERE = (10, 47, 0.01)
LEVELS = {"level": 8, "ancestor_level": 5}


@pytest.mark.parametrize(("dtype", "base"), [("f4", 0), ("f4", 1e7), ("f8", 1e12)])
def test_std_is_weighted_by_area_and_a_large_mean_cancels_nothing(tmp_path, dtype, base):
    small = (noise(60, 60) // 100).astype(dtype)
    source = oracle.Source(raster(tmp_path / "small.tif", small, WHERE))
    build(tmp_path / "s", raster(tmp_path / "a.tif", small + base, WHERE), method="std", **LEVELS)
    stored, checked = oracle.Stored(tmp_path / "s", "value"), 0
    for cell in oracle.cells_over(source, 8, 10):
        if (exact := oracle.overlap(cell, [source])).coverage > 0.51:
            variance = np.average((exact.values - exact.mean) ** 2, weights=exact.areas)
            assert stored[cell] == pytest.approx(variance**0.5, 2e-3)
            checked += 1
    assert checked >= 10


@on_each_family
@pytest.mark.parametrize("like", [7, 6, 5, 2])
def test_a_coarse_std_includes_the_spread_of_the_means(tmp_path, grid, like):
    path = raster(tmp_path / "a.tif", noise(60, 60) + np.arange(60, dtype="f4") * 50, WHERE)
    store = build(tmp_path / "s", path, method="mean,std", **grid.options(8, 5, 7))
    (cells, means), deviations = valid(store, "value"), valid(store, "value_std")[1].astype(float)
    ours, level = store.layout.grid, grid.like(like)
    parents = ours.ancestors(cells, level, store.layout.level)
    weights = np.array([*map(grid.weight, ours.to_text(cells))], float)
    for parent in np.unique(parents):
        shares = (parents == parent) * weights / weights[parents == parent].sum()
        expected = np.sqrt(shares @ (deviations**2 + (means - shares @ means) ** 2))
        found = store.read([parent], level=level).values["value_std"]
        assert found == pytest.approx(expected, 1e-6)


def land_cover(path):
    classes = np.array([3, 10, 200, 0], "u1")[(noise(60, 60) // 250).astype(int)]
    return raster(path, classes, WHERE, nodata=0)


@on_each_family
def test_fractions_are_shares_of_the_valid_area(tmp_path, grid):
    path = land_cover(tmp_path / "a.tif")
    store = build(
        tmp_path / "s", path, layer="cover", method="mode,fractions", **grid.options(8, 5)
    )
    assert store.coordinates["cover_class"].tolist() == [3, 10, 200]
    source, (cells, modes) = oracle.Source(path), valid(store, "cover")
    shares = store.read(cells).values["cover_fractions"]
    np.testing.assert_allclose(shares.sum(axis=0), 1, 1e-6)
    assert np.array_equal(np.array([3, 10, 200])[shares.argmax(axis=0)], modes)
    for number, cell in list(enumerate(cells))[::30]:
        level = store.layout.level
        exact = oracle.overlap(
            grid.cell_at(*store.layout.grid.centers(cell, level), level), [source]
        )
        expected = [
            exact.areas[exact.values == code].sum() / exact.coverage for code in (3, 10, 200)
        ]
        np.testing.assert_allclose(shares[:, number], expected, atol=1e-3)
    parents = store.layout.grid.ancestors(cells, 3, store.layout.level)
    top, own = store.read(parents[0], level=3).values["cover_fractions"], parents == parents[0]
    weights = [*map(grid.weight, store.layout.grid.to_text(cells[own]))]
    np.testing.assert_allclose(top, np.average(shares[:, own].astype(float), 1, weights), 1e-6)


def test_classes_come_from_the_option_or_the_files_table(tmp_path):
    path = land_cover(tmp_path / "a.tif")
    every = subzarr.regrid(path, method="fractions", level=8)["value"]
    some = subzarr.regrid(path, method="fractions", classes=[200, 7], level=8)["value"]
    assert some.sel(value_class=200).equals(every.sel(value_class=200))
    assert some.sel(value_class=7).max() == 0
    names = "".join(f"<Category>{'a' * (n in (0, 3, 5, 10, 200))}</Category>" for n in range(201))
    band = f'<PAMRasterBand band="1"><CategoryNames>{names}</CategoryNames></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert list(subzarr.regrid(path, method="fractions", level=8)["value_class"]) == [3, 5, 10, 200]


def test_a_class_with_no_place_is_an_error(tmp_path):
    build(tmp_path / "s", path := land_cover(tmp_path / "a.tif"), method="fractions", **LEVELS)
    with rasterio.open(path, "r+") as file:
        file.write(np.full((1, 9, 9), 4, "u1"), window=((0, 9), (0, 9)))
    with pytest.raises(subzarr.SourceError, match="class 4"):
        build(tmp_path / "s")
    with pytest.raises(subzarr.InputError, match="over 256 different values"):
        subzarr.regrid(raster(tmp_path / "b.tif", noise(60, 60), WHERE), method="fractions")


def test_methods_together_give_the_bits_that_each_gives_alone(tmp_path):
    paths = (
        land_cover(tmp_path / "a.tif"),
        raster(tmp_path / "b.tif", noise(20, 20) // 300, (10.4, 46.6, 0.017)),
    )
    together = subzarr.regrid(paths, method=list(METHODS), level=8, layer="a")
    for name in METHODS:
        alone = subzarr.regrid(paths, method=name, level=8, layer="a")["a"]
        found = together["a" if name == "mean" else f"a_{name}"].sel(
            cell_ids=alone["cell_ids"].values
        )
        assert np.array_equal(found, alone, equal_nan=True), name
