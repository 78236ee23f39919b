"""Values keep their meaning on the way out, and the way out destroys nothing."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray

import subzarr
from subzarr.layout.format import aggregates
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.records.index import Index
from subzarr.store import column_store
from tests.helpers import at, build, constant, contents, noise, raster, valid, vrt

BIG = 2**60


def by_hand(url, layers, values, **options):
    subzarr.create(url, Layout(4, 2, "sphere"), layers, **options).write_column(1, values)
    return subzarr.open(url)


@pytest.mark.parametrize("profile", ["default", "julia"])
@pytest.mark.parametrize("dtype", ["int16", "int64", "float32", "float64"])
def test_xarray_never_counts_fill(tmp_path, cli, dtype, profile):
    values = np.where(np.arange(49) < 10, -9999, 100)
    store = by_hand(tmp_path / "s", {"h": Layer(dtype, -9999)}, values, profile=profile)
    cli("export", store.url, tmp_path / "a.zarr")
    for dataset in (
        store.to_xarray(),
        store.to_xarray(level=3),
        xarray.open_zarr(store.url),
        xarray.open_zarr(tmp_path / "a.zarr"),
    ):
        assert float(dataset["h"].mean()) == 100
    raw = store.to_xarray(mask_and_scale=False)["h"]
    assert (raw.dtype, raw.attrs["_FillValue"], list(raw.values)) == (dtype, -9999, list(values))


@pytest.mark.parametrize("change", [("--precision", 0.5), ("--narrow",)])
@pytest.mark.parametrize("scale", [0.1, 10])
def test_a_layers_own_scaling_survives_a_relayout(tmp_path, cli, prefect, change, scale):
    layer = Layer("int32", method="mean", attributes={"scale_factor": scale, "add_offset": 5})
    old = by_hand(tmp_path / "old", {"h": layer}, values := 1000 + 3 * np.arange(49))
    cli("relayout", old.url, tmp_path / "new", *change)
    new = subzarr.open(tmp_path / "new")
    assert new.layers["h"].packing and new.layers["h"].attributes == layer.attributes
    assert new.read_column(1) == pytest.approx(values)
    for decoded in (xarray.open_zarr(new.url)["h"][1], new.to_xarray()["h"], old.to_xarray()["h"]):
        assert decoded.values == pytest.approx(values * scale + 5)


@pytest.mark.parametrize("method", ["mode", "min", "max", "nearest"])
def test_large_integers_are_exact_or_refused(tmp_path, cli, prefect, method):
    layers, values = {"n": Layer("uint64", method=method)}, np.full(49, BIG + 1, "uint64")
    a, b = by_hand(tmp_path / "a", layers, values), by_hand(tmp_path / "b", layers, values + 1)
    (column,) = json.loads(cli("diff", a.url, b.url, "--json", status=1).out)["columns"]
    assert (column["cells"], column["max_difference"]) == (49, 1)
    cli("relayout", a.url, tmp_path / "indexed")
    for store in (a, subzarr.open(tmp_path / "indexed")):
        assert store.read(level=2).values["n"].tolist() == [BIG + 1]
    assert f"holds {BIG + 1}" in cli("export", a.url, tmp_path / "a.tif", status=2).err
    with pytest.raises(subzarr.InputError, match="mask_and_scale"):
        a.to_xarray()["n"].load()


def test_names_that_could_be_taken_for_others(tmp_path, cli):
    values = {"h": np.ones(49), "h_ovr3": np.full(49, 7), "geometry": np.full(49, 3)}
    store = by_hand(tmp_path / "run::1", dict.fromkeys(values, "float32"), values)
    assert [path.name for path in tmp_path.iterdir()] == ["run::1"]
    assert store.read(level=3).values["h"].tolist() == [1] * 7
    cli("export", store.url, tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet")
    shapes = json.loads(table.schema.metadata[b"geo"])["primary_column"]
    assert table["geometry"][0].as_py() == 3 and isinstance(table[shapes][0].as_py(), bytes)
    assert at(build(tmp_path / "s", constant(tmp_path / "x::y/a.tif", 1), level=7), 10.5, 46.5) == 1


def test_index_rows_stay_small_however_many_classes_there_are(tmp_path):
    values = noise(300, 300)
    values[::9, ::9] = 5
    path = raster(tmp_path / "a.tif", values, (10, 47, 0.002))
    store = build(tmp_path / "s", path, level=11, ancestor_level=5, method="mode")
    rows = Index(column_store(store)).table.to_pylist()
    assert max(row["valid"] for row in rows) > 20 * aggregates.MOST_CLASSES
    assert max(len(row["classes"]) for row in rows) <= aggregates.MOST_CLASSES
    assert at(store, 10.3, 46.7, level=5) == at(store, 10.3, 46.7, level=1) == 5


@pytest.mark.parametrize(
    "options",
    [
        "", "--resolution 0.002", "--resolution 0.037", "--resolution 5", "--level 6",
        "--crs EPSG:32660 --resolution 700", "--crs EPSG:3832 --resolution 30000",
        "--bbox 179.7,51.2,-179.9,51.6", "--bbox 179.7,51.2,-179.9,51.6 --resolution 0.3",
    ],
)  # fmt: skip
def test_a_geotiff_of_a_sum_keeps_the_total(tmp_path, cli, options):
    path = raster(tmp_path / "a.tif", noise(100, 100) ** 4 / 1e9, (179.5, 52, 0.01))
    store = build(tmp_path / "s", path, level=9, ancestor_level=4, method="sum", coverage=True)
    cli("export", store.url, tmp_path / "out.tif", *options.split())
    box = options.split()[1] if "--bbox" in options else None
    with rasterio.open(tmp_path / "out.tif") as image:
        total = np.nansum(image.read(1), dtype=float)
    assert total == pytest.approx(np.nansum(store.read(bbox=box).values["value"]), rel=1e-5)


def test_a_geotiff_of_an_even_amount_is_even(tmp_path, cli):
    store = build(tmp_path / "s", constant(tmp_path / "a.tif", 1), level=9, method="sum")
    cli("export", store.url, tmp_path / "b.tif", "--bbox", "10,46,11,47", "--resolution", 0.01)
    with rasterio.open(tmp_path / "b.tif") as image:
        assert image.read(1)[5:-5, 5:-5] == pytest.approx(1, rel=1e-3)


def test_a_geotiff_of_the_whole_earth_keeps_the_total(tmp_path, grid, cli):
    path = raster(tmp_path / "a.tif", noise(18, 36), (-180, 90, 10))
    store = build(tmp_path / "s", path, method="sum", **grid.options(3))
    cli("export", store.url, tmp_path / "b.tif", "--resolution", 7)
    with rasterio.open(tmp_path / "b.tif") as image:
        assert np.nansum(image.read(1)) == pytest.approx(valid(store)[1].sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("source", "command", "out"),
    [
        ("in/a.tif", "export", "in/../in/a.tif"),
        ("in/a.tif", "export", "link/a.tif"),
        ("in/a.tif", "export", "hard.tif"),
        ("in/a.vrt", "export", "in/a.tif"),
        ("link", "export", "in/new.tif"),
        ("in", "plot", "in/map.png"),
        ("i*/*.tif", "export", "link/new.tif"),
        ("in/a.tif", "export", "s/records/index/1.parquet"),
        ("in/a.tif", "export --region r.geojson", "r.geojson"),
        ("in/a.tif", "plot --status", "s/value/c.1.png"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused(
    tmp_path, cli, monkeypatch, source, command, out
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hard.tif").hardlink_to(constant(tmp_path / "in/a.tif", 1))
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "r.geojson").write_text("{}")
    vrt(tmp_path / "in/a.vrt", "a.tif")
    build("s", source, level=7)
    before, (name, *options) = contents(tmp_path), command.split()
    assert "somewhere else" in cli(name, "s", out, *options, status=2).err
    assert contents(tmp_path) == before


def test_an_output_beside_a_source_is_written(tmp_path, cli):
    build(tmp_path / "s", f"{constant(tmp_path / 'a.tif', 1).parent}/*.tif", level=7)
    for _ in range(2):
        cli("export", tmp_path / "s", tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["value"][0].as_py() == 1
