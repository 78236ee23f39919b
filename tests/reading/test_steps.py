"""Reading a store that has dates, levels and a plain layer beside them."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio
import tensorstore
import xarray

import subzarr
from subzarr import InputError
from tests.cubes import HERE, dates, on_grid, saved
from tests.helpers import add, build, constant, noise

BOX = (10.2, 46.2, 10.8, 46.8)


@pytest.fixture(scope="module")
def cube():
    variables = {"t": (("time", "level", "lat", "lon"), noise(70, 2, 10, 10), {"units": "K"})}
    return on_grid(variables, time=dates(range(70)).astype("M8[ns]"), level=[850, 500])


@pytest.fixture(scope="module")
def store(tmp_path_factory, cube, grid):
    folder = tmp_path_factory.mktemp("steps")
    build(folder / "s", saved(cube, folder / "a.nc"), **grid.options(7, 4, 6))
    return add(folder / "s", constant(folder / "a.tif", 3, dtype="u1"), layer="kind", method="mode")


def test_each_plane_has_the_bits_that_it_would_have_alone(store, cube, grid):
    alone = subzarr.regrid(cube["t"].isel(time=66, level=1), **grid.options(7))
    found = store.read(alone["cell_ids"].values, time="2024-03-07").values["t"]
    np.testing.assert_equal(found[1], alone["t"].values)


def test_regrid_keeps_the_dimensions_and_stays_lazy(store, cube, grid, tmp_path):
    reads, shuffled = [], cube["t"].isel(time=np.arange(70)[::-1]).transpose("level", "lon", ...)
    watched = shuffled.chunk(time=9).data.map_blocks(
        lambda b: reads.append(1) or b, meta=shuffled.values[:0]
    )
    lazy = subzarr.regrid(shuffled.copy(data=watched), **grid.options(7))
    assert not reads and lazy["t"].dims == ("level", "time", "cells")
    stored = store.to_xarray()["t"].sel(cell_ids=lazy["cell_ids"].values)
    assert lazy["t"].sortby("time").transpose("time", ...).equals(stored)
    written = subzarr.write(tmp_path / "s", lazy.sortby("time"))
    assert subzarr.layer_hash(written, "t") == subzarr.layer_hash(store, "t")
    with pytest.raises(InputError, match="must rise"):
        subzarr.write(tmp_path / "other", lazy)


def test_every_way_of_reading_agrees(store):
    ours, level = store.layout.grid, store.layout.level
    column, row = map(int, store.layout.locate(cell := ours.cell_at(*HERE, level)))
    place = (int(cell),) if ours.is_uniform else (column, row)
    values = store.sample(*HERE)["t"]
    assert values.shape == (70, 2) and store.sample([10.5] * 3, 46.5)["t"].shape == (70, 2, 3)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{store.url}/t"}}
    for other in (
        store.read_column(column, "t")[..., row],
        store["t"][:, :, ours.rank(cell, level)],
        store.to_xarray()["t"].sel(cell_ids=cell),
        xarray.open_zarr(store.url)["t"][:, :, *place],
        tensorstore.open(spec).result()[:, :, *place].read().result(),
    ):
        assert np.array_equal(other, values)
    assert np.array_equal(store.sample(*HERE, time="2024-02")["t"], values[31:60])
    assert np.array_equal(store.sample(*HERE, time=slice("2024-03-04", None))["t"], values[63:])
    assert np.array_equal(store.to_xarray()["t"].sel(cell_ids=cell)[60:68:3], values[60:68:3])
    with pytest.raises(InputError, match="no step is within 2025; the series has 2024-01-01 to"):
        store.read(time="2025")


@pytest.mark.parametrize("like", [6, 5, 4, 2])
def test_coarser_levels_step_by_step(store, grid, like):
    cell = grid.cell_at(*HERE, grid.like(like))
    cells, values = store.read(ancestor=cell, layers=["t"])
    kept = ~np.isnan(values["t"][0, 0])
    weights = [*map(grid.weight, store.layout.grid.to_text(cells[kept]))]
    expected = np.average(values["t"][..., kept].astype(float), -1, weights)
    np.testing.assert_allclose(store.read([cell]).values["t"][..., 0], expected, 1e-6)


def test_sample_prints_a_row_for_each_point_and_step(store, cli):
    out = cli(
        "sample", store.url, "--at", "10.5,46.5", "--at", "0,0", "--time", "2024-03-04/2024-03-06"
    ).out
    header, *rows = csv.reader(out.splitlines())
    assert header == ["lon", "lat", "cell", "time", "t_850", "t_500", "kind"]
    assert [row[3] for row in rows] == ["2024-03-04", "2024-03-05", "2024-03-06"] * 2
    assert np.array_equal(
        np.array([row[4:6] for row in rows[:3]], "f4"), store.sample(*HERE)["t"][63:66]
    )
    assert [row[6] for row in rows] == ["3"] * 3 + [""] * 3


def test_exports(store, tmp_path):
    options = {"bbox": BOX, "time": slice("2024-03-04", "2024-03-06")}
    cells, values = store.read(**options)
    for kind in ("parquet", "geojson", "zarr", "tif"):
        subzarr.export(store, tmp_path / f"a.{kind}", **options)
    table = pq.read_table(tmp_path / "a.parquet").sort_by(
        [("time", "ascending"), ("cell", "ascending")]
    )
    assert np.array_equal(table["t_500"], values["t"][:, 1].ravel())
    assert np.array_equal(table["time"], np.repeat(dates([63, 64, 65]), len(cells)))
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert len(features) == len(table) and features[0]["properties"]["time"] == "2024-03-04"
    flat = xarray.open_zarr(tmp_path / "a.zarr")
    assert np.array_equal(flat["t"], values["t"]) and np.array_equal(
        flat["time"], dates([63, 64, 65])
    )
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert raster.descriptions[3::3] == ("t_2024-03-05_500", "kind")
        point = raster.xy(*raster.index(*HERE))
        assert np.array_equal(
            next(raster.sample([point]))[:6], store.sample(*point)["t"][63:66].ravel()
        )


def test_a_geotiff_keeps_each_steps_total(cube, grid, tmp_path):
    store = build(
        tmp_path / "s",
        saved(cube.isel(time=[0, 1]), tmp_path / "a.nc"),
        method="sum",
        grid=grid.name,
    )
    subzarr.export(store, tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as raster:
        totals = np.nansum(raster.read(), (1, 2), float)
    np.testing.assert_allclose(totals, cube["t"][:2].sum(["lat", "lon"]).values.ravel(), 1e-5)


def test_a_map_shows_one_plane(store, tmp_path, cli):
    assert "t_850, t_500" in cli("plot", store.url, tmp_path / "a.png", status=2).err
    pictures = set()
    for more in ([], ["--time", "2024-03-10"], ["--time", "2024-01-01"]):
        cli("plot", store.url, tmp_path / "a.png", "--layer", "t_500", "--size", 100, *more)
        pictures.add((tmp_path / "a.png").read_bytes())
    assert len(pictures) == 2  # the last step is the default


def test_the_reports_know_of_steps(store, cube, grid, tmp_path, cli):
    assert (
        "time (70: 2024-01-01 to 2024-03-10), level (2: 850 to 500)" in cli("info", store.url).out
    )
    assert "shards" in cli("layout", store.url).out
    revised = cube.copy(deep=True)
    revised["t"][69, 1] += 2
    other = build(tmp_path / "s", saved(revised, tmp_path / "a.nc"), **grid.options(7, 4))
    found = json.loads(cli("diff", store.url, other.url, "--json", status=1).out)["columns"]
    assert found and all(row["max_difference"] == pytest.approx(2, 1e-3) for row in found)
