import json

import numpy as np
import pytest
import xarray

import subzarr
from subzarr.layout.records.history import read_history
from subzarr.store import column_store
from tests.helpers import build, noise, objects, raster, valid
from tests.layout.foreign import write_like_julia

pytestmark = pytest.mark.usefixtures("prefect")


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("anywhere", "grid", "levels", "profile", "level"),
    [
        ("disk", "sphere", (10, 8, 5), "archival", 5),
        ("minio", "sphere", (10, 8, 5), "julia", 4),
        ("minio", "healpix-wgs84", (13, 10, 6), "fast", 7),
        ("disk", "h3", (8, 6, 4), "unsharded", 3),
    ],
    indirect=["anywhere"],
)
def test_a_relayout_equals_a_build_in_that_layout_and_lives_on(
    tmp_path, anywhere, tiles, cli, grid, levels, profile, level
):
    options = {"grid": grid, "level": levels[0], "overviews": str(levels[1])}
    old = build(tmp_path / "old", tiles, ancestor_level=levels[2], **options)
    before = snapshot(tmp_path / "old")
    said = cli("relayout", old.url, anywhere, "--profile", profile, "--ancestor-level", level).out
    assert f"keeps its content hash, {subzarr.layer_hash(old, 'elevation')}" in said
    assert (
        cli("hash", anywhere).out
        == cli("hash", anywhere, "--recompute").out
        == cli("hash", old.url).out
    )
    assert snapshot(tmp_path / "old") == before
    direct = objects(
        build(tmp_path / "direct", tiles, ancestor_level=level, profile=profile, **options).url
    )
    assert objects(anywhere) == direct
    new = subzarr.open(anywhere)
    assert read_history(column_store(new).target)[-1].kind == "relayout"
    cli("verify", anywhere, "--sample", 2)
    assert "Nothing to write" in cli("build", anywhere).out
    for command in (
        ["backfill", anywhere],
        ["relayout", old.url, anywhere, "--profile", profile, "--ancestor-level", level],
    ):
        column_store(new).target.delete(column_store(new).array().key(int(new.stored_columns()[0])))
        assert "Wrote 1 columns" in cli(*command).out
    assert objects(anywhere) == direct


def test_larger_columns_that_reach_past_the_box_are_stale(tmp_path, tiles, cli):
    options = {"level": 10, "bbox": "10.5,46.5,10.6,46.6"}
    cli(
        "relayout",
        build(tmp_path / "old", tiles, ancestor_level=6, **options).url,
        tmp_path / "new",
        "--ancestor-level",
        4,
    )
    assert json.loads(cli("status", tmp_path / "new", "--json").out)["stale"]
    cli("build", tmp_path / "new")
    assert objects(tmp_path / "new") == objects(
        build(tmp_path / "direct", tiles, ancestor_level=4, **options).url
    )


def test_a_store_made_elsewhere_can_be_relaid_out(tmp_path, cli):
    values = write_like_julia(tmp_path / "old")
    assert (
        "keeps its content hash"
        in cli(
            "relayout",
            tmp_path / "old",
            tmp_path / "new",
            "--profile",
            "default",
            "--ancestor-level",
            1,
        ).out
    )
    assert np.array_equal(subzarr.open(tmp_path / "new")["height"][:90], values)
    cli("verify", tmp_path / "new")


def test_precision_gives_what_a_build_with_it_gives(tmp_path, tiles, cli):
    old = build(tmp_path / "old", tiles, level=9)
    assert (
        "lossy: values are within 0.005"
        in cli("relayout", old.url, tmp_path / "new", "--precision", 0.01).out
    )
    assert objects(tmp_path / "new") == objects(
        build(tmp_path / "direct", tiles, level=9, precision=0.01).url
    )
    assert (
        0.004
        < max(
            row["max_difference"]
            for row in json.loads(cli("diff", old.url, tmp_path / "new", "--json", status=1).out)[
                "columns"
            ]
        )
        <= 0.005 + 1e-12
    )
    cli("verify", tmp_path / "new")
    assert (
        "out of range"
        in cli("relayout", old.url, tmp_path / "bad", "--precision", 1e-7, status=1).err
    )
    assert not len(subzarr.open(tmp_path / "bad").stored_columns())


def test_narrowing_keeps_every_value_or_says_why_not(tmp_path, cli):
    path = raster(
        tmp_path / "a.tif", np.array([noise(20, 20) // 1 / 4, noise(20, 20) ** 3]), (10, 46, 0.01)
    )
    old = build(tmp_path / "old", path, level=9, method="nearest")
    said = cli("relayout", old.url, tmp_path / "new", "--narrow").out
    assert (
        "band_1 is now int16, in steps of 0.25" in said
        and "band_2 stays float32: its values" in said
    )
    assert cli("hash", tmp_path / "new").out == cli("hash", old.url).out
    plain = xarray.open_zarr(tmp_path / "new")["band_1"][old.stored_columns()].values
    assert np.array_equal(plain[~np.isnan(plain)], valid(old)[1])
    cli("verify", tmp_path / "new")


def test_a_damaged_input_fails_the_proof(tmp_path, tiles, cli):
    old = build(tmp_path / "old", tiles, level=10, ancestor_level=5)
    path = tmp_path / "old/elevation/c.12036.0"
    path.write_bytes(b"x" + path.read_bytes()[1:])
    assert "c.12036.0 is damaged" in cli("relayout", old.url, tmp_path / "new", status=1).err


def test_it_never_writes_into_its_input_or_another_store(tmp_path, tiles, cli):
    old, other = (
        build(tmp_path / "old", tiles, level=8),
        build(tmp_path / "other", next(tiles.glob("*/*.tif")), level=8),
    )
    before = snapshot(tmp_path)
    for new in (old.url, f"{old.url}/inner", other.url, tiles):
        cli("relayout", old.url, new, status=2)
    assert snapshot(tmp_path) == before
