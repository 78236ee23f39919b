"""`subzarr.regrid` gives the bits that a build does, from whatever holds the pixels."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio
import shapely
import xarray
from rasterio import Affine

import subzarr
from subzarr.errors import InputError, SourceError
from subzarr.methods import METHODS
from subzarr.tasks.sources import pieces
from tests.grids import (
    on_each_family,
)
from tests.helpers import build, noise, raster, valid

WHERE = Affine(0.01, 0, 10, 0, -0.01, 47)
HERE = {"transform": WHERE, "crs": "EPSG:4326", "level": 8}


def with_data(dataset, name="value"):
    kept = dataset[name].notnull().values.reshape(-1)
    return dataset["cell_ids"].values[kept], dataset[name].values.reshape(-1)[kept]


def assert_same(a, b):
    assert len(a[0]) and np.array_equal(a[0], b[0]) and np.array_equal(a[1], b[1])


def labelled(values, where=WHERE, crs="EPSG:4326", **attributes):
    """As rioxarray opens a file."""
    bands, rows, cols = values.shape
    mapping = {
        "crs_wkt": rasterio.CRS.from_string(crs).to_wkt(),
        "GeoTransform": " ".join(map(str, where.to_gdal())),
    }
    coordinates = {
        "band": np.arange(bands) + 1,
        "y": where.f + where.e * (np.arange(rows) + 0.5),
        "x": where.c + where.a * (np.arange(cols) + 0.5),
        "spatial_ref": ((), 0, mapping),
    }
    return xarray.DataArray(values, coordinates, ("band", "y", "x"), attrs=attributes)


@on_each_family
@pytest.mark.parametrize("method", [name for name in METHODS if name != "fractions"])
def test_the_same_bits_as_a_build(tmp_path, grid, method):
    pixels = (noise(60, 70) // 10).astype("i2")
    pixels[20:40, 10:30] = -1
    path = raster(tmp_path / "a.tif", pixels, WHERE[:6], nodata=-1)
    built = build(tmp_path / "s", path, method=method, **grid.options(8, 5))
    options = {"method": method, "grid": built.layout.grid, "level": built.layout.level}
    for dataset in (
        subzarr.regrid(np.ma.masked_equal(pixels, -1), **HERE | options),
        subzarr.regrid(pixels, nodata=-1, **HERE | options),
        subzarr.regrid(labelled(pixels[None], _FillValue=-1), **options),
        subzarr.regrid(path, **options),
    ):
        assert_same(with_data(dataset), valid(built))
    written = subzarr.write(tmp_path / "w", dataset)
    assert written.layers == built.layers
    assert subzarr.layer_hash(written, "value") == subzarr.layer_hash(built, "value")


def test_an_array_of_many_pieces_in_another_crs(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_VALUES", 1 << 16)
    pixels, where = noise(40, 5000), Affine(30, 0, 6e5, 0, -30, 51e5)
    path = raster(tmp_path / "a.tif", pixels, where[:6], "EPSG:32632")
    dataset = subzarr.regrid(pixels, transform=where, crs=rasterio.CRS.from_epsg(32632), level=10)
    assert_same(with_data(dataset), valid(build(tmp_path / "s", path, level=10)))


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", "f4", ">f8"])
def test_any_type_and_order_and_the_input_is_left_alone(dtype):
    pixels = np.asfortranarray(noise(30, 40) > 500).astype(dtype)
    masked = np.ma.array(pixels.copy(), mask=noise(30, 40, seed=1) > 900)
    expected = subzarr.regrid(np.where(masked.mask, np.nan, pixels).astype("f4"), **HERE)
    assert_same(with_data(subzarr.regrid(masked, **HERE)), with_data(expected))
    assert np.array_equal(masked.data, pixels)


def test_it_holds_the_cells_that_are_reached_even_under_gaps():
    whole = subzarr.regrid(np.ones((30, 30)), min_coverage=0, **HERE)
    gaps = subzarr.regrid(np.ma.masked_all((30, 30)), **HERE)
    assert whole["value"].notnull().all() and gaps["value"].isnull().all()
    assert np.array_equal(whole["cell_ids"], gaps["cell_ids"])


def test_leading_dimensions_names_and_units_stay(tmp_path):
    pixels = noise(3, 30, 40)
    array = labelled(pixels, units="K", scale_factor=2.0).rename("heat").transpose("x", "band", "y")
    dataset = subzarr.regrid(array.to_dataset(), level=8, coverage=True)
    heat = dataset["heat"]
    assert (heat.dims, heat.units, list(heat["band"])) == (("band", "cells"), "K", [1, 2, 3])
    assert_same(
        with_data(dataset.sel(band=2), "heat"), with_data(subzarr.regrid(pixels[1] * 2, **HERE))
    )
    assert dataset["heat_coverage"].max() == 1
    assert (
        subzarr.write(tmp_path / "s", dataset)
        .to_xarray()
        .sel(cell_ids=heat["cell_ids"])
        .equals(dataset)
    )


@pytest.mark.parametrize("method", ["mean", "mode"])
def test_dask_input_stays_lazy(method):
    pixels, reads = (noise(2, 90, 90) // 100).astype("u1"), []
    array = labelled(pixels, Affine(0.1, 0, 10, 0, -0.1, 47), _FillValue=3)
    watched = array.chunk(x=40).data.map_blocks(lambda b: reads.append(1) or b, meta=pixels[:0])
    lazy = subzarr.regrid(array.copy(data=watched), level=8, method=method, coverage=True)
    assert not reads and len(lazy["value"].chunks[1]) > 1
    assert lazy.compute().identical(subzarr.regrid(array, level=8, method=method, coverage=True))


def test_every_marker_that_a_data_array_declares_is_a_gap():
    pixels = np.full((1, 30, 30), 5, "i2")
    pixels[0, :9], pixels[0, 9:15], pixels[0, 15:20] = -1, -2, -3
    array = labelled(pixels, _FillValue=-1, missing_value=[-2, -3])
    assert set(with_data(subzarr.regrid(array, level=8))[1]) == {5}


def test_a_slice_is_placed_by_its_coordinates():
    pixels = noise(1, 40, 40)
    where = WHERE * Affine.translation(4.5, 10) * Affine.scale(2, 1)
    expected = subzarr.regrid(pixels[0, 10:, 5::2], transform=where, crs=4326, level=8)
    sliced = subzarr.regrid(labelled(pixels)[0, 10:, 5::2], level=8)
    xarray.testing.assert_allclose(sliced.drop_vars("band"), expected, atol=1e-3)


def test_an_area_keeps_the_cells_whose_centres_are_in_it(tmp_path):
    pixels, disc = noise(60, 60), shapely.Point(10.3, 46.7).buffer(0.1)
    store = subzarr.write(tmp_path / "s", subzarr.regrid(pixels, **HERE))
    cells, values = store.read(region=disc)
    dataset = subzarr.regrid(pixels, region=disc, **HERE)
    assert_same(with_data(dataset), (cells, values["value"]))
    text = str(store.layout.grid.to_text(cells[3]))
    assert dataset.sel(cell_ids=text)["value"] == values["value"][3]
    assert dataset.sel(cell_ids=[text]).sizes["cells"] == 1


def test_a_dataset_is_not_mixed_into_another_store(tmp_path):
    subzarr.write(tmp_path, subzarr.regrid(noise(9, 9), **HERE))
    with pytest.raises(InputError, match="already holds columns"):
        subzarr.write(tmp_path, subzarr.regrid(noise(3, 3), **HERE))


def test_each_variable_of_a_dataset_keeps_its_type(tmp_path):
    a, b = labelled(noise(1, 30, 30)), labelled(noise(1, 30, 30).astype("i2"), _FillValue=-1)
    dataset = subzarr.regrid(xarray.Dataset({"a": a, "b": b}), level=8, method="max")
    store = subzarr.write(tmp_path, dataset)
    assert [layer.dtype for layer in store.layers.values()] == ["f4", "i2"]
    assert_same(valid(store, "b"), with_data(subzarr.regrid(b, level=8, method="max")))
    assert dataset.dggs.grid_info.level == 8


def test_gdals_order_is_told_from_affines():
    pixels = noise(9, 9)
    assert subzarr.regrid(pixels, **HERE | {"transform": WHERE.to_gdal()}).equals(
        subzarr.regrid(pixels, **HERE)
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (noise(9, 9), {}, "transform= and crs="),
        (noise(9), HERE, "rows and columns"),
        (noise(9, 9) * 1j, HERE, "real numbers"),
        (noise(9, 9), HERE | {"transform": (1, 2, 3, 4, 5, 6)}, "Affine's order or in GDAL's"),
        (noise(9, 9), HERE | {"transform": Affine(30, 0, 6e5, 0, -30, 5e6)}, "not the degrees"),
        (noise(9, 9), HERE | {"method": "average"}, "one of mean"),
        (noise(9, 9), HERE | {"levle": 3}, "levle"),
        (noise(9, 9), HERE | {"level": 20}, "memory|limit"),
        (noise(9, 9), HERE | {"precision": 1}, "takes no precision"),
        (labelled(noise(2, 9, 9), scales=(1, 2)), {}, "mask_and_scale"),
        (labelled(noise(1, 9, 9)), {"crs": 32632}, "EPSG:32632 or EPSG:4326"),
        (labelled(noise(1, 9, 9)).drop_vars("spatial_ref"), {}, "no CRS"),
        (labelled(noise(1, 9, 9))[:, [0, 1, 5]], {}, "evenly spaced"),
        (labelled(noise(1, 9, 9)), {"transform": WHERE * Affine.scale(2)}, "by its coordinates"),
        (np.where(noise(9, 9) > 900, -9999, 5), HERE, "nodata -9999"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises((InputError, SourceError), match=message):
        subzarr.regrid(source, **options)


def test_it_needs_no_prefect():
    code = "import subzarr, sys; subzarr.regrid; sys.exit('prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
