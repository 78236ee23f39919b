import csv
import json
import shutil

import matplotlib.image
import numpy as np
import pyarrow.parquet as pq
import pyproj
import pytest
import rasterio
import shapely
import xarray
import xdggs

import subzarr
import subzarr.xdggs
from tests import oracle
from tests.helpers import valid

CLEAN = "name,lon,lat\nhut,10.5,40.25\nsea,-60.5,-30\n"


def sampled(cli, world, tmp_path, text, status=0):
    (tmp_path / "points.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("sample", world.url, tmp_path / "points.csv", status=status)


def test_sample_adds_the_cell_and_each_layer(cli, world, tmp_path):
    header, hut, sea = csv.reader(sampled(cli, world, tmp_path, CLEAN).out.splitlines())
    cell = oracle.cell_at(10.5, 40.25, 7)
    assert header == ["name", "lon", "lat", "cell", "height", "kind"]
    assert hut[:4] == ["hut", "10.5", "40.25", cell] and cell.startswith("0")
    assert np.float32(hut[4]) == oracle.Stored(world.url)[cell]
    assert sea[4:] == ["", ""]
    assert cli("sample", world.url, "--at", "10.5,40.25", "--at", "-60.5,-30").out.splitlines()[
        1:
    ] == [",".join(hut[1:]), ",".join(sea[1:])]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffname;lon;lat\r\nhut;10,5;40,25\r\n;;\r\nsea;-60,5;-30\r\n\r\n",
        'My points\n\nname,lon,lat,,\nhut ,"10,5","40,25",,\nsea, −60.5°, -30\n',
        "sep=\t\nname\tlon\tlat\rhut\t10.5\t40.25\rsea\t-60.5\t-30",
    ],
)
def test_csv_as_spreadsheets_save_it(cli, world, tmp_path, text):
    assert sampled(cli, world, tmp_path, text).out == sampled(cli, world, tmp_path, CLEAN).out


@pytest.mark.parametrize("header", ["Y,X", "LATITUDE,Longitude", "Lat (deg), Long (deg)"])
def test_coordinates_in_any_case_and_order(cli, world, tmp_path, header):
    assert (
        oracle.cell_at(10.5, 40.25, 7) in sampled(cli, world, tmp_path, f"{header}\n40.25,10.5").out
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat\n1,2\n\n1,north\n", "line 4: lat 'north'"),
        ("lon,lat\n10,95", "line 2: lat '95'"),
        ("lon,lat\n10,5,40,25", "line 2: 4 fields"),
        ("lon,lat\n10", "line 2: lat ''"),
        ("lon,lat\nnan,1", "line 2"),
        ("a,b\n1,2", "no header"),
        ("lon,longitude,lat\n1,2,3", "several"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_is_named_by_its_line(cli, world, tmp_path, text, message):
    result = sampled(cli, world, tmp_path, text, status=2)
    assert message in result.err and not result.out


def test_text_stays_text_in_a_spreadsheet(cli, world, tmp_path):
    assert "\n'=1+1,-5,-60.5," in sampled(cli, world, tmp_path, "a,b,lon,lat\n=1+1,-5,-60.5,1").out


def test_hexagon_exports(cli, ramp, tmp_path):
    cells, values = ramp.read(bbox=(179.9, 51.9, -179.9, 52.1), level=9)
    kept = ~np.isnan(values["value"])
    for name in ("a.parquet", "a.GeoJSON"):
        cli("export", ramp.url, tmp_path / name, "--bbox", "179.9,51.9,-179.9,52.1", "--level", 9)
    table, features = (
        pq.read_table(tmp_path / "a.parquet"),
        json.loads((tmp_path / "a.GeoJSON").read_text())["features"],
    )
    assert json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"
    assert table["cell"].to_pylist() == list(subzarr.IGeo7().to_text(cells[kept]))
    assert np.array_equal(table["value"], values["value"][kept]) and not kept.all()
    assert [feature["properties"] for feature in features] == table.drop("geometry").to_pylist()
    shapes = shapely.from_wkb(table["geometry"].to_pylist())
    assert shapely.equals(
        shapes, [shapely.geometry.shape(feature["geometry"]) for feature in features]
    ).all()
    assert shapely.is_valid(shapes).all() and set(shapely.get_num_geometries(shapes)) == {1, 2}
    assert shapely.area(shapes).max() < 1.1 * shapely.area(shapes).min()


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--crs", "EPSG:32660", "--resolution", 1000),
        ("--bbox", "179.8,51.2,-179.9,51.4", "--resolution", 0.001),
    ],
)
def test_geotiff_pixels_are_where_their_cells_are(cli, ramp, tmp_path, options):
    cli("export", ramp.url, tmp_path / "a.tif", *options)
    with rasterio.open(tmp_path / "a.tif") as image:
        assert image.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and image.descriptions == (
            "value",
        )
        values = image.read(1)
        rows, columns = np.nonzero(np.isfinite(values))
        _, lat = pyproj.Transformer.from_crs(image.crs, 4326, always_xy=True).transform(
            *image.xy(rows, columns)
        )
    assert len(rows) > 0.8 * values.size
    assert abs(values[rows, columns] - lat).max() < 0.003


def test_xdggs_opens_the_zarr_export(cli, ramp, tmp_path):
    cli("export", ramp.url, tmp_path / "a.zarr")
    dataset = xdggs.decode(
        xarray.open_zarr(tmp_path / "a.zarr").load(), convention="zarr", name="cell_ids"
    ).dropna("cells")
    assert np.array_equal(dataset["cell_ids"], valid(ramp)[0])
    assert abs(dataset.dggs.cell_centers()["latitude"] - dataset["value"]).max() < 0.002
    assert "new name" in cli("export", ramp.url, tmp_path / "a.zarr", status=2).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.shp"],
        ["a.tif", "--resolution", 1e-9],
        ["a.parquet", "--crs", "EPSG:3857"],
        ["a.tif", "--level", 11],
        ["no/a.tif"],
    ],
)
def test_a_refused_export_leaves_nothing(cli, ramp, tmp_path, arguments):
    cli("export", ramp.url, tmp_path / arguments[0], *arguments[1:], status=2)
    assert not list(tmp_path.iterdir())


def test_plot_picks_its_level_from_the_picture(cli, ramp, tmp_path):
    assert "level 10" in cli("plot", ramp.url, tmp_path / "a.png").out
    assert "level 5" in cli("plot", ramp.url, tmp_path / "b.png", "--bbox", "-180,-90,180,90").out
    green = matplotlib.image.imread(tmp_path / "a.png")[..., 1]
    height, width = green.shape
    assert (
        green[height // 5, width // 3]
        > green[height // 2, width // 3]
        > green[-height // 5, width // 3]
    )


def test_a_hole_shows_on_the_map_of_states(cli, ramp, tmp_path):
    def vermilion(url):
        cli("plot", url, tmp_path / "a.png", "--status")
        return (
            abs(
                matplotlib.image.imread(tmp_path / "a.png")[..., :3] - (213 / 255, 94 / 255, 0)
            ).sum(-1)
            < 0.01
        ).sum()

    copy = shutil.copytree(ramp.url, tmp_path / "copy")
    next((copy / "value").glob("c.*")).unlink()
    assert vermilion(copy) > vermilion(ramp.url) + 10_000
