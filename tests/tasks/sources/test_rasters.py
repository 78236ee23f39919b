"""Rasters as people bring them."""

import json
import re
import shutil
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely

import subzarr
from subzarr.tasks.sources import headers, pieces
from tests import oracle
from tests.helpers import build, noise, objects, plan_of, raster, real, valid

HERE = (10, 46, 0.01)


def digest(store):
    return [subzarr.layer_hash(store, name) for name in store.layers]


def test_srtm_neighbours_have_no_seam_and_count_nothing_twice(tmp_path):
    paths = [real("rasters/N00E010.hgt"), real("rasters/N00E011.hgt.zip")]
    store = build(tmp_path / "s", *paths, level=11, coverage=True)
    assert set(store.sample(11, np.linspace(0.01, 0.99, 2000))["elevation_coverage"]) == {1}
    names = [paths[0], f"/vsizip/{paths[1]}/N00E011.hgt"]
    oracle.assert_means(tmp_path / "s", names, oracle.cells_near(11, 0.5, 11, 30, 2))


def test_a_global_raster_that_overhangs_fills_every_cell_once(tmp_path):
    path = real("rasters/ETOPO1_Ice_g_geotiff.resampled-1deg.tif")
    store = build(tmp_path / "s", path, coverage=True)
    assert set(store["value_coverage"][:]) == {1}
    once = raster(tmp_path / "once.tif", oracle.Source(path).values[:, 1:], (-179.5, 90.5, 1))
    cells = [
        cell
        for at in ((180, 10), (0, 90), (0, -90))
        for cell in oracle.cells_near(*at, store.layout.level, 8, 2)
    ]
    oracle.assert_means(tmp_path / "s", [once], cells)


@pytest.mark.parametrize(
    ("name", "band"), [("cog_dateline", 1), ("cog_scale", 2), ("cog_rgb_mask", 3)]
)
def test_projected_scaled_and_masked_files(tmp_path, name, band):
    store = build(tmp_path / "s", path := real(f"rasters/{name}.tif"))
    layer = list(store.layers)[band - 1]
    oracle.assert_means(
        tmp_path / "s", [path], oracle.cells_over(path, store.layout.level, 30), layer, band
    )
    if name == "cog_dateline":
        lon = store.layout.grid.centers(store.layout.grid.unrank(store.stored_columns(), 5))[0]
        assert lon.min() < -178 and lon.max() > 179 and abs(lon).min() > 177


def test_the_visible_disc_of_a_geostationary_image_is_filled(tmp_path):
    store = build(tmp_path / "s", path := real("rasters/goes.tif"), level=4, bands="1")
    lon, lat = store.layout.grid.centers(store.layout.grid.unrank(np.arange(24012), 4))
    angle = np.degrees(np.arccos(np.cos(np.radians(lat)) * np.cos(np.radians(lon + 75))))
    filled = ~np.isnan(store["value"][:])
    assert filled[angle < 73].all() and not filled[angle > 82].any()
    oracle.assert_means(tmp_path / "s", [path], oracle.cells_near(-75, 0, 4, 20, 40), steps=4)


def test_a_raster_with_no_valid_pixel_says_so(tmp_path, cli, prefect):
    assert (
        "Every column written is empty"
        in cli("build", tmp_path / "s", real("rasters/all-nodata.tif"), "--level", 11).out
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cog_nonearth.tif", "EUROPA"),
        ("rotated.tif", "--source-crs"),
    ],
)
def test_real_files_that_are_refused(tmp_path, name, message):
    with pytest.raises(subzarr.InputError, match=f"{name}.*{message}"):
        build(tmp_path / "s", real(f"rasters/{name}"))
    assert not (tmp_path / "s").exists()


def test_a_crs_can_be_given(tmp_path):
    name, crs, level = real("rasters/rotated.tif"), "EPSG:32632", 14
    build(tmp_path / "s", name, source_crs=crs, level=level)
    oracle.assert_means(tmp_path / "s", [name], oracle.cells_over(name, level, 20, crs), crs=crs)


def test_every_way_of_marking_gaps_gives_the_same_values(tmp_path):
    values, gaps = (noise(30, 30) // 10).astype("uint8"), noise(30, 30, seed=1) < 200
    marked = np.where(gaps, 200, values)
    with rasterio.open(raster(tmp_path / "mask.tif", values, HERE), "r+") as file:
        file.write_mask(~gaps)
    alpha = np.array([values, np.where(gaps, 0, 255)], "uint8")
    builds = [
        (raster(tmp_path / "tag.tif", marked, HERE, nodata=200), {}),
        (raster(tmp_path / "nan.tif", np.where(gaps, np.nan, values), HERE), {}),
        (raster(tmp_path / "plain.tif", marked, HERE), {"nodata": 200}),
        (
            raster(tmp_path / "huge.tif", np.where(gaps, -3.4e38, values).astype("f4"), HERE),
            {"nodata": -3.4e38},
        ),
        (raster(tmp_path / "alpha.tif", alpha, HERE, alpha="YES"), {}),
        (tmp_path / "mask.tif", {}),
    ]
    stores = [
        build(path.with_suffix(".zarr"), path, level=9, **options) for path, options in builds
    ]
    assert len({tuple(digest(store)) for store in stores}) == 1
    oracle.assert_means(
        stores[0].url, [tmp_path / "tag.tif"], oracle.cells_over(tmp_path / "tag.tif", 9, 20)
    )


def test_each_band_has_its_own_gaps_and_zero_is_a_value(tmp_path):
    values = np.zeros((3, 20, 20), "int16")
    values[1, :, :10], values[2, :, 10:] = -1, -1
    with rasterio.open(path := raster(tmp_path / "a.tif", values, HERE, nodata=-1), "r+") as file:
        file.descriptions = "Sea level", "east", "west"
    found = build(tmp_path / "s", path, level=9).sample([10.05, 10.15], 45.9)
    assert {name: str(v) for name, v in found.items()} == {
        "Sea_level": "[0. 0.]",
        "east": "[nan  0.]",
        "west": "[ 0. nan]",
    }
    assert list(build(tmp_path / "t", path, level=9, bands="3, EAST", layer="w,e").layers) == [
        "w",
        "e",
    ]


@pytest.mark.parametrize(
    ("west", "south", "east", "north"), [(-10, 36, 26, 60), (100, 78, 130, 84)]
)
def test_a_large_box_far_from_the_equator_has_no_holes(tmp_path, west, south, east, north):
    path = raster(tmp_path / "a.tif", np.ones((18, 36), "f4"), (-180, 90, 10))
    store = build(
        tmp_path / "s", path, level=6, ancestor_level=3, bbox=f"{west},{south},{east},{north}"
    )
    assert set(
        store.sample(np.linspace(west, east, 500), np.linspace(south, north, 500)[:, None])[
            "value"
        ].flat
    ) == {1}


def test_pixel_is_point_moves_nothing(tmp_path):
    with rasterio.open(path := raster(tmp_path / "a.tif", noise(20, 20), HERE), "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    build(tmp_path / "s", path, level=10)
    oracle.assert_means(tmp_path / "s", [path], oracle.cells_over(path, 10, 15))


def test_boxes_and_regions_may_cross_the_antimeridian(tmp_path):
    path = raster(tmp_path / "a.tif", np.ones((18, 36), "f4"), (-180, 90, 10))
    boxes = [
        "-180.25,51.25,-179.75,51.75",
        "179.75,51.25,-179.75,51.75",
        "179.75,51.25,180.25,51.75",
    ]
    plans = [plan_of(path, level=11, ancestor_level=7, bbox=box) for box in boxes]
    halves = shapely.MultiPolygon(
        [shapely.box(179.75, 51.25, 180, 51.75), shapely.box(-180, 51.25, -179.75, 51.75)]
    )
    (tmp_path / "r.geojson").write_text(shapely.to_geojson(halves))
    plans.append(plan_of(path, level=11, ancestor_level=7, region=str(tmp_path / "r.geojson")))
    assert len({tuple(plan.columns) for plan in plans}) == 1
    layout = plans[0].recipe.layout
    assert set(layout.locate(layout.grid.cell_at([179.76, -179.76], 51.5, 11))[0]) < set(
        plans[0].columns
    )


def test_a_region_selects_the_columns_that_meet_its_polygons(tmp_path):
    ring = shapely.box(10, 40, 14, 44).difference(shapely.box(11, 41, 13, 43))
    feature = {"type": "Feature", "properties": {}, "geometry": ring.__geo_interface__}
    (tmp_path / "r.geojson").write_text(
        "\ufeff" + json.dumps({"type": "FeatureCollection", "features": [feature]})
    )
    path = raster(tmp_path / "a.tif", np.ones((18, 36), "f4"), (-180, 90, 10))
    plan = plan_of(path, level=8, ancestor_level=5, region=str(tmp_path / "r.geojson"))
    layout, (lon, lat) = (
        plan.recipe.layout,
        np.meshgrid(np.arange(9, 15, 0.01), np.arange(39, 45, 0.01)),
    )
    columns = layout.locate(layout.grid.cell_at(lon, lat, 8))[0]
    assert set(columns[shapely.contains_xy(ring, lon, lat)]) <= set(plan.columns)
    assert set(plan.columns) <= set(columns[shapely.contains_xy(ring.buffer(0.08), lon, lat)])


def test_a_large_raster_is_read_by_windows_that_leave_no_seam(tmp_path, monkeypatch):
    path = raster(tmp_path / "a.tif", noise(600, 700), (10, 46, 0.001), tiled=True)
    whole = valid(build(tmp_path / "whole", path, level=11))[1]
    monkeypatch.setattr(pieces, "_PIECE_VALUES", 256 * 256)
    assert len(plan_of(path).pieces) == 9
    np.testing.assert_allclose(
        valid(build(tmp_path / "pieces", path, level=11))[1], whole, rtol=1e-6, atol=2e-3
    )


def test_only_the_needed_windows_of_a_vast_raster_are_read(tmp_path):
    profile = {
        "tiled": True,
        "sparse_ok": True,
        "bigtiff": "yes",
        "blockxsize": 2048,
        "blockysize": 2048,
    }
    transform = rasterio.Affine(0.001, 0, -100, 0, -0.001, 70)
    with rasterio.open(
        tmp_path / "a.tif",
        "w",
        "GTiff",
        200_000,
        100_000,
        1,
        "EPSG:4326",
        transform,
        "float64",
        **profile,
    ) as file:
        file.write(np.full((1, 100, 100), 7.0), window=((24_000, 24_100), (110_000, 110_100)))
    store = build(
        tmp_path / "s",
        tmp_path / "a.tif",
        level=11,
        ancestor_level=6,
        bbox="10.04,45.94,10.06,45.96",
    )
    assert store.sample(10.05, 45.95)["value"] == 7


@pytest.mark.parametrize(
    ("newcomer", "message"),
    [
        (noise(3, 9, 9).astype("uint8"), "bands disagree"),
        (noise(9, 9).astype("uint16"), "another recipe"),
    ],
)
def test_a_later_file_that_does_not_fit_the_layers_is_refused(tmp_path, newcomer, message):
    raster(tmp_path / "in/a.tif", noise(9, 9).astype("uint8"), HERE)
    build(tmp_path / "s", tmp_path / "in", level=8, method="mode", mosaic=True)
    raster(tmp_path / "in/b.tif", noise(9, 9).astype("uint8"), HERE, nodata=0)
    build(tmp_path / "s")
    raster(tmp_path / "in/c.tif", newcomer, HERE)
    with pytest.raises(subzarr.InputError, match=message):
        build(tmp_path / "s")


def test_unchanged_files_are_not_reopened(tmp_path, monkeypatch):
    for i in range(30):
        raster(tmp_path / f"in/{i}.tif", noise(4, 4), (10 + i * 0.04, 46, 0.01))
    build(tmp_path / "s", tmp_path / "in", level=8)
    opened, read_header = [], headers.read_header
    monkeypatch.setattr(
        headers,
        "read_header",
        lambda where, *more: opened.append(where.url) or read_header(where, *more),
    )
    raster(tmp_path / "in/7.tif", noise(4, 4, seed=1), (10.28, 46, 0.01))
    build(tmp_path / "s")
    assert opened == [str(tmp_path / "in/7.tif")]


@pytest.fixture
def untidy(tmp_path):
    """A folder whose rasters, two in all, hide among other things."""
    folder = tmp_path / "in"
    raster(folder / "N46/a.TIF", noise(20, 20), HERE)
    plain = raster(folder / "b.tiff", noise(20, 20, seed=1), (10.2, 46, 0.01), profile="BASELINE")
    assert (folder / "b.tiff.aux.xml").exists()  # this alone says where b lies
    for decoy in ("N46/AUXFILES/a_HEM.tif", "N46/PREVIEW/a.tif", ".hidden.tif", "N46/._a.TIF"):
        raster(folder / decoy, noise(20, 20, seed=2), (10.1, 46, 0.01))
    shutil.copy(plain, folder / "N46/a.TIF.ovr")
    (folder / "notes.txt").write_text("hello")
    return folder


def test_folders_patterns_and_lists_find_the_same_rasters(untidy, tmp_path):
    expected = [str(untidy / "N46/a.TIF"), str(untidy / "b.tiff")]
    (tmp_path / "list.txt").write_text("\r\n".join([*expected, ""]))
    shell = sorted(path for path in untidy.iterdir() if path.name[0] != ".")
    for sources in (
        [untidy],
        [f"{untidy}/**/*"],
        [f"{untidy}/*"],
        shell,
        [f"@{tmp_path}/list.txt"],
        [f"file://{untidy}/"],
    ):
        assert [file.location.url for file in plan_of(*sources).files] == expected


def test_remote_zipped_and_virtual_sources_give_the_same_bits(untidy, tmp_path, s3, minio):
    expected = digest(build(tmp_path / "folder", untidy, level=9))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in untidy.rglob("*"):
            archive.write(path, path.relative_to(untidy))
    rasterio.shutil.copy(untidy / "N46/a.TIF", untidy / "a.vrt", driver="VRT")
    (untidy / "a.vrt").rename(tmp_path / "a.vrt")
    (tmp_path / "a.vrt").write_text((tmp_path / "a.vrt").read_text().replace("N46/", "in/N46/"))
    for name in ("in", "all.zip", "a.vrt"):
        minio.fs.put(str(tmp_path / name), f"{s3}/{name}", recursive=name == "in")
    for i, sources in enumerate(
        [
            [tmp_path / "all.zip"],
            [tmp_path / "a.vrt", untidy / "b.tiff"],
            [f"{s3}/in"],
            [f"{s3}/all.zip"],
            [f"{s3}/in/*/*.TIF", f"{s3}/in/b.tiff"],
            [f"{s3}/a.vrt", f"{s3}/in/*.tiff"],
        ]
    ):
        assert digest(build(tmp_path / str(i), *sources, level=9)) == expected, sources


@pytest.mark.parametrize(
    ("driver", "name"), [("netCDF", "netcdf:{}:Band1"), ("GPKG", "GPKG:{}:heights")]
)
def test_a_subdataset_here_or_in_a_bucket(tmp_path, s3, minio, driver, name):
    path, inside = (
        raster(tmp_path / "a.tif", noise(20, 20), HERE),
        tmp_path / f"heights.{driver.lower().replace('netcdf', 'nc')}",
    )
    rasterio.shutil.copy(path, inside, driver=driver)
    minio.fs.put(str(inside), f"{s3}/{inside.name}")
    expected = valid(build(tmp_path / "plain", path, level=9))[1]
    for i, file in enumerate([inside, f"{s3}/{inside.name}"]):
        np.testing.assert_allclose(
            valid(build(tmp_path / str(i), name.format(file), level=9))[1], expected, atol=1e-2
        )


def test_a_raster_on_the_web(tmp_path):
    """This server ignores ranges."""
    path = raster(tmp_path / "a.tif", noise(500, 500), (10, 46, 0.001))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            build(tmp_path / "web", f"http://127.0.0.1:{server.server_port}/a.tif", level=9)
        finally:
            server.shutdown()
    assert objects(tmp_path / "web") == objects(build(tmp_path / "disk", path, level=9).url)


@pytest.mark.parametrize(
    ("pixel", "crs", "level"),
    [
        (1 / 1200, "EPSG:4326", 12),
        (1 / 3600, "EPSG:4326", 13),
        (1, "EPSG:4326", 5),
        (10, "EPSG:32632", 14),
        (100, "EPSG:2229", 13),
    ],
)
def test_the_level_suits_the_pixels_and_is_said(tmp_path, cli, pixel, crs, level):
    assert (
        f"Chose level {level} "
        in cli("plan", raster(tmp_path / "a.tif", noise(5, 5), (10, 46, pixel), crs)).out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{}/none*.tif"], "no raster matches .*none"),
        (["{}/a.tif", "{}/typo.tif"], "no raster matches .*typo"),
        (["{}/a.tif", "{}/two.tif"], "bands disagree: .*two.tif"),
        (["{}/a.tif", "--bands", "2"], "a.tif has no band '2'"),
        (["{}/a.tif", "--bbox", "46,100,47,101"], "latitudes"),
        (["{}/a.tif", "--bbox", "1,2,3"], "four numbers"),
        (["{}/a.tif", "--bbox", "-400,0,0,1"], "longitudes"),
        (["{}/a.tif", "--bbox", "-20,-10,-19,-9"], "no source meets"),
        (["{}/a.tif", "--level", "15", "--ancestor-level", "2"], "too large for memory"),
        (["{}/a.tif", "--level", "19", "--ancestor-level", "18"], "past the limit"),
        (["{}/a.tif", "--level", "5", "--ancestor-level", "6"], "finer than"),
        (["{}/a.tif", "--layer", "../x"], "cannot name a layer"),
        (["{}/a.tif", "--overviews", "20"], "overview level 20"),
        (["{}/a.tif", "--region", "{}/a.tif"], "not GeoJSON"),
        (["{}/broken.tif"], "cannot read .*broken.tif"),
        (["{}/metres.tif"], "metres.tif .* not the degrees"),
        (["{}/a.tif", "--source-crs", "here"], "not a CRS"),
        (["copernicus:glo-10"], "no preset"),
        (["https://me:hunter2@127.0.0.1:9/a.tif"], "holds a password"),
        (["{}/a.tif", "--level", "many"], "--level"),
    ],
)
def test_refusals_come_before_anything_is_written(tmp_path, cli, prefect, arguments, message):
    raster(tmp_path / "a.tif", noise(20, 20), HERE)
    raster(tmp_path / "two.tif", noise(2, 20, 20), HERE)
    raster(tmp_path / "metres.tif", noise(20, 20), (6e5, 51e5, 30))
    (tmp_path / "broken.tif").write_text("not a raster")
    result = cli("build", tmp_path / "s", *(word.format(tmp_path) for word in arguments), status=2)
    assert re.search(message, result.err) and "hunter2" not in result.err
    assert not (tmp_path / "s").exists()
