import csv
import json
import shutil

import duckdb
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
from tests.grids import (
    HEALPIX,
    IGEO7,
)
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


def test_exports_of_polygons(cli, grid, ramp, tmp_path):
    level = grid.like(9)
    cells, values = ramp.read(bbox=(179.9, 51.9, -179.9, 52.1), level=level)
    kept = ~np.isnan(values["value"])
    for name in ("a.parquet", "a.GeoJSON"):
        cli(
            "export",
            ramp.url,
            tmp_path / name,
            "--bbox",
            "179.9,51.9,-179.9,52.1",
            "--level",
            level,
        )
    table, features = (
        pq.read_table(tmp_path / "a.parquet"),
        json.loads((tmp_path / "a.GeoJSON").read_text())["features"],
    )
    assert json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"
    assert np.array_equal(ramp.layout.grid.from_text(table["cell"].to_pylist()), cells[kept])
    assert table["cell"].type == ("string" if grid is IGEO7 else "uint64")
    assert np.array_equal(table["value"], values["value"][kept]) and not kept.all()
    rows = zip(ramp.layout.grid.to_text(cells[kept]), table["value"].to_pylist(), strict=True)
    assert [tuple(feature["properties"].values()) for feature in features] == list(rows)
    shapes = shapely.from_wkb(table["geometry"].to_pylist())
    assert shapely.equals(
        shapes, [shapely.geometry.shape(feature["geometry"]) for feature in features]
    ).all()
    assert shapely.is_valid(shapes).all() and shapely.get_num_geometries(shapes).max() == 1 + (
        grid is not HEALPIX
    )
    assert shapely.contains_xy(shapes, *ramp.layout.grid.centers(cells[kept], level)).all()
    assert shapely.area(shapes).max() < 1.1 * shapely.area(shapes).min()


@pytest.mark.parametrize("flags", [[], ["--no-geometry"]])
def test_duckdb_joins_parquet_on_the_id(cli, grid, ramp, tmp_path, flags):
    cli("export", ramp.url, path := tmp_path / "a.parquet", "--bbox", "179.5,51,179.7,52", *flags)
    assert pq.read_schema(path).names == ["cell", "value", "geometry"][: 3 - len(flags)]
    assert (b"geo" in pq.read_schema(path).metadata) == (not flags)
    cells = [grid.cell_at(179.6, lat, ramp.layout.level) for lat in (51.2, 51.7)]
    ids = [str(cell) if grid is IGEO7 else grid.number(cell) for cell in cells]
    query = "select value from read_parquet(?) join (select unnest(?) as cell) using (cell)"
    found = sorted(value for (value,) in duckdb.execute(query, [str(path), ids]).fetchall())
    assert found == pytest.approx([51.2, 51.7], abs=0.005)


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--crs", "EPSG:32660", "--resolution", 1000),
        ("--bbox", "179.8,51.2,-179.9,51.4", "--resolution", 0.001),
    ],
)
def test_geotiff_pixels_are_where_their_cells_are(cli, ramp, tmp_path, options):
    level = int(
        cli("export", ramp.url, tmp_path / "a.tif", *options).out.split("level ")[1].split()[0]
    )
    with rasterio.open(tmp_path / "a.tif") as image:
        assert image.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and image.descriptions == (
            "value",
        )
        values = image.read(1)
        rows, columns = np.nonzero(np.isfinite(values))
        lon, lat = pyproj.Transformer.from_crs(image.crs, 4326, always_xy=True).transform(
            *image.xy(rows, columns)
        )
    assert len(rows) > 0.8 * values.size
    assert np.array_equal(values[rows, columns], ramp.sample(lon, lat, level=level)["value"])
    assert abs(values[rows, columns] - lat).max() < ramp.layout.grid.spacing(level) / 111e3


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
        ["a.tif", "--level", 15],
        ["a.geojson", "--no-geometry"],
        ["no/a.tif"],
    ],
)
def test_a_refused_export_leaves_nothing(cli, ramp, tmp_path, arguments):
    cli("export", ramp.url, tmp_path / arguments[0], *arguments[1:], status=2)
    assert not list(tmp_path.iterdir())


def test_plot_picks_its_level_from_the_picture(cli, grid, ramp, tmp_path):
    assert f"level {grid.like(10)}" in cli("plot", ramp.url, tmp_path / "a.png").out
    whole = subzarr.plot(ramp, tmp_path / "b.png", bbox=(-180, -90, 180, 90))
    assert whole == {"igeo7": 5, "healpix": 7, "h3": 4}[grid.name]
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
    max((copy / "value").glob("c.*"), key=lambda path: path.stat().st_size).unlink()
    assert vermilion(copy) > vermilion(ramp.url) + 10_000
