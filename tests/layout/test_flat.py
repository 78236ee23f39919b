"""A HEALPix store is standard: other programs read it with no subzarr."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import healpy
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import subzarr
from tests.benchmarks.grids import cells_for_cdo
from tests.cubes import on_grid, saved, steps
from tests.grids import HEALPIX, HEALPIX_WGS84
from tests.helpers import add, build, noise, raster

COLLEAGUE = """
import json, sys
sys.modules["subzarr"] = None
import numpy, xarray, xdggs
for group in sys.argv[2:]:
    opened = xarray.open_zarr(sys.argv[1], group=group or None, chunks=None)
    cells = xdggs.decode(opened, convention="zarr", index_options={"index_kind": "moc"})
    here = cells.dggs.sel_latlon(latitude=numpy.array([46.5]), longitude=numpy.array([10.5]))
    print(json.dumps([here["value"].item(), here.dggs.cell_centers()["latitude"].item()]))
"""


def ramp(url, folder, **options):
    """Each cell's value is its latitude."""
    latitudes = np.repeat(np.linspace(46.9995, 46.0005, 1000, dtype="f4")[:, None], 10, 1)
    return build(url, raster(folder / "a.tif", latitudes, (10, 47, 0.1, 0.001)), **options)


@pytest.mark.filterwarnings("error")
def test_plain_xarray_and_healpy_read_each_level_of_the_pyramid(tmp_path):
    ramp(url := tmp_path / "s", tmp_path, grid="healpix", level=12, overviews="8,10")
    add(url, saved(steps([0, 1]), tmp_path / "days/a.nc").parent)
    saved(steps([2]), tmp_path / "days/b.nc")
    build(url)
    layout = zarr.open_group(url, mode="r").attrs["multiscales"]["layout"]
    assert [item["asset"] for item in layout] == [".", "10", "8"]
    for item, level in zip(layout, (12, 10, 8), strict=True):
        dataset = xarray.open_zarr(url, group=item["asset"].strip(".") or None, chunks=None)
        assert (
            dataset.attrs["dggs"]
            == item["dggs"]
            == {
                "name": "healpix",
                "refinement_level": level,
                "indexing_scheme": "nested",
                "spatial_dimension": "cell",
            }
        )
        assert dataset.sizes == {"time": 3, "cell": 12 * 4**level}
        assert (
            set(dataset.data_vars) == {"value", "rain"}
            and str(dataset["time"].values[2]) > "2024-01-03"
        )
        cell = healpy.ang2pix(dataset["crs"].healpix_nside, 10.5, 46.5, nest=True, lonlat=True)
        latitude = healpy.pix2ang(2**level, cell, nest=True, lonlat=True)[1]
        assert dataset["value"][cell] == pytest.approx(latitude, abs=1e-3)
        assert dataset["rain"][:, cell].values.tolist() == [0, 1, 2]
    assert xarray.open_zarr(url / "8", consolidated=False).sizes == dataset.sizes


@pytest.mark.skipif(version("xdggs") < "0.7", reason="xdggs 0.7 needs Python 3.12")
@pytest.mark.parametrize("grid", [HEALPIX, HEALPIX_WGS84], ids=repr)
def test_xdggs_puts_the_cells_in_the_right_place(tmp_path, grid):
    store = ramp(tmp_path / "s", tmp_path, grid=grid.name, level=16, overviews="12")
    out = subprocess.check_output([sys.executable, "-P", "-c", COLLEAGUE, store.url, "", "12"])
    for (value, latitude), level in zip(map(json.loads, out.splitlines()), (16, 12), strict=True):
        assert latitude == pytest.approx(grid.centre(grid.cell_at(10.5, 46.5, level))[1], abs=1e-9)
        assert value == pytest.approx(latitude, abs=1e-3)


def test_readers_that_would_ignore_the_ellipsoid_find_no_grid(tmp_path):
    subzarr.create(tmp_path, subzarr.Layout(4, 1, "healpix-wgs84"), {"a": "f4"})
    mapping = xarray.open_zarr(tmp_path)["crs"].attrs
    assert mapping["reference_ellipsoid_name"] == "WGS84" and "healpix_nside" not in mapping


@pytest.mark.parametrize("profile", ["default", "unsharded"])
def test_one_object_is_a_subtree_for_zarr_and_tensorstore_too(tmp_path, profile):
    store = subzarr.create(tmp_path, subzarr.Layout(10, 2, "healpix"), {"a": "f4"}, profile)
    store.write_column(5, values := noise(4**8))
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["c.5", "zarr.json"]
    theirs = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/a/"}).result()
    assert np.array_equal(theirs[5 * 4**8 : 6 * 4**8].read().result(), values)
    zarr.open_group(tmp_path, mode="r+")["a"][: 4**8] = values
    assert np.array_equal(store.read(ancestor=0).values["a"], values)
    assert store.read(ancestor="3/21").cells[0] == 21 * 4**7
    assert store.read([5 * 4**8 + 9]).values["a"] == values[9]
    assert subzarr.layer_hash(store, "a") == subzarr.content_hash(store["a"][:], grid="healpix")


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ('"nested"', '"ring"', "indexing_scheme"),
        ("298.257223563", "297", "ellipsoid"),
        ('"name": "healpix"', '"name": "h3"', "ellipsoid"),
        ('"refinement_level": 4', '"refinement_level": 5', "chunk_shape"),
        ('"version": 3', '"version": 4', "version"),
    ],
)
def test_a_store_is_never_read_as_another(tmp_path, old, new, check):
    subzarr.create(tmp_path, subzarr.Layout(4, 1, "healpix-wgs84"), {"a": "f4"})
    (root := tmp_path / "zarr.json").write_text(root.read_text().replace(old, new))
    with pytest.raises(subzarr.FormatError) as caught:
        subzarr.open(tmp_path)
    assert caught.value.check == check


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, new: build(s.url, grid="healpix-wgs84"), "healpix -> healpix-wgs84"),
        (lambda s, new: add(s.url, new.with_name("a.tif"), layer="b", grid="h3"), "healpix"),
        (lambda s, new: add(s.url, new.with_name("a.tif"), layer="crs"), "name crs"),
        (lambda s, new: s.add_layer("7", "f4"), "name 7"),
        (lambda s, new: subzarr.write(new, s.to_xarray(), grid="healpix-wgs84"), "on the healpix"),
        (lambda s, new: subzarr.write(new, s.to_xarray(), level=9), "of level 8"),
        (lambda s, new: subzarr.write(new, [0], {"a": [1]}, grid="healpix"), "give the level"),
        (lambda s, new: subzarr.content_hash([1], [0], grid="healpix"), "give the level"),
        (lambda s, new: s.read([12 * 4**7], level=7), "no cell's id at level 7"),
        (lambda s, new: subzarr.create(new, s.layout, {"a": "f4"}, "julia"), "sphere grid"),
    ],
)
def test_mistakes_are_named(tmp_path, call, message):
    store = ramp(tmp_path / "s", tmp_path, grid="healpix", level=8, ancestor_level=5, overviews="7")
    with pytest.raises(subzarr.InputError, match=message):
        call(store, tmp_path / "new")
    assert not (tmp_path / "new").exists() and list(subzarr.open(store.url).layers) == ["value"]


@pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed; conda-forge has it")
@pytest.mark.parametrize("south", [30, 41.7, 50])
def test_cdos_conservative_remapping_agrees(tmp_path, south):
    places = (np.arange(200) + 0.5) / 1200
    cube = on_grid({"v": (("lat", "lon"), noise(200, 200))}, 10 + places, south + places)
    box = (10.01, south + 0.01, 10.15, south + 0.15)
    ours = subzarr.regrid(saved(cube, tmp_path / "a.nc"), grid="healpix", level=16, bbox=box)
    saved(cells_for_cdo(subzarr.Healpix(), ours["cell_ids"].values, 16), tmp_path / "cells.nc")
    subprocess.run(["cdo", "-s", "remapcon,cells.nc", "a.nc", "out.nc"], cwd=tmp_path, check=True)
    theirs = xarray.load_dataset(tmp_path / "out.nc")["v"]
    assert len(theirs) > 10_000 and np.abs(theirs.values - ours["v"].values).max() < 0.1
