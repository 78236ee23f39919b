import json
import shutil

import numpy as np
import pytest
import rasterio

import subzarr
from subzarr.infra.synthetic import write_tiles
from subzarr.tasks.planning.sweeps import in_sweep_order, passes
from subzarr.tasks.sources import copernicus, reading
from subzarr.tasks.work.compute import compute
from tests.helpers import build, plan_of, real

PRESET = "copernicus:glo-90"


def flat(lon, lat):
    return np.zeros((lat.size, lon.size)) + 2800


@pytest.mark.parametrize(
    ("name", "preset"), [("10_N00_00_E006", "copernicus:glo-30"), ("30_S90_00_W164", PRESET)]
)
def test_a_name_gives_a_real_tiles_geometry(name, preset):
    name, preset = f"Copernicus_DSM_COG_{name}_00_DEM", copernicus.PRESETS[preset]
    header = copernicus.tile_header(preset.rows, preset.block, *copernicus.parse_name(name)[1:])
    with rasterio.open(real(f"copernicus/{name}.tif")) as tile:
        assert (header.shape, header.block) == (tile.shape, tile.block_shapes[0])
        assert header.transform == pytest.approx(tile.transform[:6], abs=1e-12)


def test_the_edge_nearer_the_equator_decides_the_width():
    widths = {
        south: copernicus.tile_header(1200, 2048, south, 0).shape[1]
        for south in (49, 50, -50, -51, 60, 70, 80, 85, -86)
    }
    assert list(widths.values()) == [1200, 800, 1200, 800, 600, 400, 240, 120, 120]


@pytest.mark.parametrize(
    ("grid", "levels"), [("igeo7", (12, 5)), ("healpix", (16, 6)), ("h3", (11, 4))]
)
def test_planning_the_planet_opens_no_tile(tmp_path, cli, grid, levels):
    shutil.copy(real("copernicus/tileList_glo90.txt"), tmp_path / "tileList.txt")
    facts = json.loads(cli("plan", PRESET, "--mirror", tmp_path, "--grid", grid, "--json").out)
    assert (facts["tiles"], facts["level"], facts["ancestor_level"]) == (26475, *levels)
    assert 0.37 < facts["columns"] / subzarr.Layout(*levels, grid).column_count < 0.45
    assert grid != "igeo7" or 66_178 <= facts["columns"] < 66_600
    assert [path.name for path in tmp_path.iterdir()] == ["tileList.txt"]


def test_the_sweep_decodes_each_tile_about_once(tmp_path):
    shutil.copy(real("copernicus/tileList_glo90.txt"), tmp_path / "tileList.txt")
    plan, cached, decoded = plan_of(PRESET, mirror=str(tmp_path), bbox="-180,-80,180,90"), {}, 0
    for column in in_sweep_order(plan, plan.columns, *passes(plan)).tolist():
        for number in plan.piece_numbers(column):
            decoded += cached.pop(number, None) is None
            cached[number] = 4 * np.prod(plan.pieces[number].shape).item()
            while sum(cached.values()) > reading.CACHE_BYTES:
                del cached[next(iter(cached))]
    assert decoded < 1.1 * len(plan.used_files())


@pytest.mark.slow
def test_the_preset_credits_its_data_and_leaves_no_hole_at_the_south_pole(tmp_path):
    (tile,) = write_tiles(tmp_path / "m", [(-90, 0)], field=flat)
    names = [copernicus.tile_name(30, -90, west) for west in range(-180, 180)]
    for west, name in zip(range(-180, 180), names, strict=True):
        if west:
            (tmp_path / "m" / name).mkdir()
            with rasterio.open(
                shutil.copy(tile, tmp_path / "m" / name / f"{name}.tif"), "r+"
            ) as copy:
                copy.transform = rasterio.Affine(
                    *copernicus.tile_header(1200, 2048, -90, west).transform
                )
    (tmp_path / "m/tileList.txt").write_text("\n".join(reversed(names)) + "\n\n")
    store = build(
        tmp_path / "s",
        PRESET,
        mirror=str(tmp_path / "m"),
        level=13,
        ancestor_level=10,
        bbox="-180,-90,180,-89.999",
    )
    assert set(store.read(bbox=(-180, -90, 180, -89.999)).values["elevation"]) == {2800}
    attributes = store.layers["elevation"].attributes
    assert (attributes["units"], attributes["vertical_datum"]) == ("m", "EGM2008 geoid")
    assert "WorldDEM-90 © DLR" in attributes["attribution"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("absent", "listed, but not there"), ("moved", "not the raster that was planned")],
)
def test_a_listed_tile_that_cannot_be_used_is_an_error_and_never_fill(tmp_path, fault, message):
    good, bad = write_tiles(tmp_path, [(86, 10), (86, 11)], field=flat)
    bad.unlink()
    if fault == "moved":
        shutil.copy(good, bad)
    plan = plan_of(PRESET, mirror=str(tmp_path), bbox="11.5,86.5,11.5,86.5")
    with pytest.raises(subzarr.SourceError, match=f"{bad.name}.*{message}"):
        compute(plan, int(plan.columns[0]), plan.recipe.fields[""])


def test_a_public_mirror_is_read_unsigned_while_the_store_is_signed(tmp_path, s3, minio, proxy):
    write_tiles(tmp_path, [(86, 10)], field=flat)
    minio.fs.call_s3("create_bucket", Bucket="public")
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": "arn:aws:s3:::public/*",
    }
    minio.fs.call_s3(
        "put_bucket_policy",
        Bucket="public",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )
    minio.fs.put(f"{tmp_path}/", "public", recursive=True)
    assert build(s3, PRESET, mirror="s3://public", level=9).sample(10.5, 86.5)["elevation"] == 2800
    assert {
        (request.path.split("/")[1].partition("?")[0], request.signed) for request in proxy.requests
    } == {("public", False), (minio.bucket, True)}


def test_a_bad_tile_list_is_refused_by_line(tmp_path):
    (tmp_path / "tileList.txt").write_text(
        "Copernicus_DSM_COG_30_N46_00_E010_00_DEM\nCopernicus_DSM_COG_10_N46_00_E010_00_DEM"
    )
    with pytest.raises(subzarr.InputError, match="line 2"):
        plan_of(PRESET, mirror=str(tmp_path))
