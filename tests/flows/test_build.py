import gzip
import json
import shutil
import sqlite3
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest

import subzarr
from subzarr.infra.synthetic import write_tiles
from subzarr.layout.records.history import add_history, read_history
from subzarr.layout.records.index import Index
from subzarr.store import column_store
from tests.helpers import FEW, MANY, build, finish, last_run, objects, plan_of, start, task_runs

pytestmark = pytest.mark.usefixtures("prefect")


def tile(tiles, west):
    return next(tiles.glob(f"*E0{west}*/*.tif"))


def columns_of(path):
    plan = plan_of(path, level=10, ancestor_level=5)
    return set(plan.recipe.layout.ancestors(plan.columns))


def times(store):
    return {path.name: path.stat().st_mtime_ns for path in (store / "elevation").glob("c.*")}


def counts(cli, store):
    facts = json.loads(cli("status", store, "--json").out)
    return {
        state: count
        for state, count in facts.items()
        if isinstance(count, int) and count and state not in ("bytes", "empty")
    }


def test_each_ancestor_is_a_task_run_named_for_it(tmp_path, tiles, cli, prefect, clean):
    report = json.loads(cli("build", tmp_path / "s", tiles, *FEW, "--json").out)
    ancestors = columns_of(tiles)
    assert report["written"] == report["verified"] == len(ancestors)
    run = last_run(prefect)
    names = {task.name for task in task_runs(prefect, run, len(ancestors) + 1)}
    assert names > {f"write {ancestor}" for ancestor in ancestors}
    artifacts = [
        artifact for artifact in prefect.read_artifacts() if artifact.flow_run_id == run.id
    ]
    assert {(a.type, a.data if a.type == "progress" else a.key) for a in artifacts} == {
        ("progress", 100),
        ("markdown", "build-summary"),
        ("table", "build-failures"),
    }
    assert objects(tmp_path / "s") == clean[5]


@pytest.mark.parametrize("execution", [("--workers", 1), ("--batch", 7, "--workers", 3)])
def test_minio_gets_the_same_bits_however_the_work_is_split(
    s3, minio, pristine, cli, clean, execution
):
    minio.fs.put(str(pristine), f"{s3}/tiles", recursive=True)
    cli("build", f"{s3}/store", f"{s3}/tiles", *FEW, *execution)
    assert objects(f"{s3}/store") == clean[5]
    assert "recomputed 2 from" in cli("verify", f"{s3}/store", "--sample", 2).out


@pytest.mark.parametrize("batch", [1, 8])
def test_a_cut_tile_fails_its_own_columns_by_name_without_retries(
    tmp_path, tiles, cli, prefect, clean, batch
):
    whole = (cut := tile(tiles, 12)).read_bytes()
    spoiled, every = columns_of(cut), columns_of(tiles)
    cut.write_bytes(whole[: len(whole) // 2])
    result = cli("build", tmp_path / "s", tiles, *FEW, "--batch", batch, "--json", status=1)
    failed = {failure["ancestor"] for failure in json.loads(result.out)["failures"]}
    assert failed <= spoiled < every and len(failed) >= len(spoiled) - 1
    assert cut.name in result.err and all(ancestor in result.err for ancestor in failed)
    run = last_run(prefect)
    tasks = task_runs(prefect, run, len(failed) + 3)
    assert run.state.is_failed() and {task.run_count for task in tasks} == {1}
    assert {task.name for task in tasks if task.state_name == "Failed"} == {
        f"write {ancestor}" for ancestor in failed
    }
    (table,) = [
        a for a in prefect.read_artifacts() if a.flow_run_id == run.id and a.type == "table"
    ]
    assert {row["ancestor"] for row in json.loads(table.data)} == failed
    assert set(cli("status", tmp_path / "s", "--list", "missing").out.split()) == failed
    cut.write_bytes(whole)
    cli("build", tmp_path / "s")
    assert objects(tmp_path / "s") == clean[5]


def test_a_rerun_rewrites_only_what_new_and_changed_tiles_touch(tmp_path, tiles, cli):
    cli("build", store := tmp_path / "s", tiles, *FEW)
    before, kept = times(store), set((store / "records").rglob("*"))
    assert "Nothing to write" in cli("build", store).out
    assert times(store) == before
    assert [path.parent.name for path in set((store / "records").rglob("*")) - kept] == ["history"]

    new = write_tiles(tiles, [(46, 10), (50, 10)], 120, lambda lon, lat: lon + lat)
    changed, added, total = len(columns_of(new[0])), len(columns_of(new[1])), len(before)
    assert counts(cli, store) == {
        "planned": total + added,
        "current": total - changed,
        "stale": changed,
        "missing": added,
    }
    assert f"Kept {changed} stale" in cli("backfill", store).out
    assert times(store).items() > before.items()
    cli("build", store)
    assert len(times(store).items() & before.items()) == total - changed
    assert objects(store) == objects(
        build(tmp_path / "fresh", tiles, level=10, ancestor_level=5).url
    )


def test_tiles_added_to_a_bucket_or_changed_there_are_found(tmp_path, s3, minio, cli):
    def publish(corner, height):
        (path,) = write_tiles(
            tmp_path / "m", [corner], field=lambda lon, lat: 0 * lon + 0 * lat + height
        )
        for file in (path, tmp_path / "m/tileList.txt"):
            minio.fs.put(str(file), f"{s3}/{file.relative_to(tmp_path / 'm')}")

    publish((86, 10), 1)
    cli("build", tmp_path / "s", "copernicus:glo-90", "--mirror", s3, "--level", 9)
    publish((86, 10), 2)
    publish((-87, 10), 3)
    cli("build", tmp_path / "s")
    assert list(subzarr.open(tmp_path / "s").sample(10.5, [86.5, -86.5])["elevation"]) == [2, 3]
    assert "mirror" in cli("build", tmp_path / "s", "--mirror", tmp_path / "m", status=2).err


def test_a_wider_box_and_more_sources_extend_a_store(tmp_path, tiles, cli, clean):
    paths = [tile(tiles, west) for west in (10, 11, 12)]
    cli("build", store := tmp_path / "s", paths[0], paths[2], *FEW, "--bbox", "10.2,46.2,10.4,46.4")
    assert len(times(store)) < 4
    cli("build", store, "--bbox", "-180,-90,180,90")
    cli("build", store, *paths)
    assert objects(store) == clean[5]


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (["--level", 9], "level: 10 -> 9"),
        (["--grid", "sphere"], "grid: wgs84 -> sphere"),
        (["--method", "max"], "method: mean -> max"),
        (["--layer", "z"], "z (band 1"),
        (["--bbox", "10,46,10.5,46.5"], "bbox: "),
        (["elsewhere"], "sources: "),
        (["--profile", "fast"], "profile: default -> fast"),
        (["--precision", 1], "precision: None -> 1.0"),
    ],
)
def test_another_recipe_is_refused_with_the_difference(tmp_path, tiles, cli, change, shown):
    before = objects(build(tmp_path / "s", tiles, level=10, ancestor_level=5).url)
    assert shown in cli("build", tmp_path / "s", *change, status=2).err
    assert objects(tmp_path / "s") == before


@pytest.mark.parametrize("gone", ["one tile", "the folder"])
def test_vanished_sources_blank_nothing_unless_pruned(tmp_path, tiles, cli, clean, gone):
    cli("build", store := tmp_path / "s", tiles, *FEW)
    shutil.rmtree(tile(tiles, 12).parent if gone == "one tile" else tiles)
    assert "--prune" in cli("build", store, status=2).err
    cli("backfill", store, status=2)
    assert "vanished" in cli("status", store).out
    cli("verify", store, "--sample", 99)
    assert objects(store) == clean[5]
    if gone == "the folder":
        assert "not mounted" in cli("build", store, "--prune", status=2).err
        assert objects(store) == clean[5]
        return
    assert "Pruned" in cli("build", store, "--prune").out
    assert objects(store) == objects(
        build(tmp_path / "fresh", tiles, level=10, ancestor_level=5).url
    )
    assert len(Index(column_store(subzarr.open(store))).table) == len(times(store))


def test_a_tile_cut_to_nothing_is_placed_by_its_name(tmp_path, tiles, cli):
    tile(tiles, 12).write_bytes(b"II")
    report = json.loads(cli("build", tmp_path / "s", tiles, *FEW, "--json", status=1).out)
    assert report["written"] > len(report["failures"]) > 0


def test_columns_that_no_build_made_are_not_overwritten(tmp_path, tiles, cli, clean):
    store = subzarr.create(tmp_path / "s", subzarr.Layout(10, 5), {"elevation": "float32"})
    store.write_column(12036, np.ones(7**5))
    assert "no build made" in cli("build", store.url, tiles, *FEW, status=2).err
    assert set(store.read_column(12036)) == {1}
    cli("build", store.url, tiles, *FEW, "--prune")
    assert objects(store.url) == clean[5]


def test_damaged_records_are_named_with_a_way_out(tmp_path, tiles, cli):
    cli("build", store := tmp_path / "s", tiles, *FEW)
    next((store / "records/payloads").iterdir()).write_bytes(b"junk")
    assert "records/revisions, and build again" in cli("verify", store, status=1).err
    shutil.rmtree(store / "records/revisions")
    assert "Nothing to write" in cli("build", store, tiles, *FEW, "--prune").out
    (part := next((store / "records/index").iterdir())).write_bytes(b"junk")
    assert part.name in cli("status", store, status=1).err
    part.unlink()
    assert counts(cli, store)["unrecorded"] == len(times(store))
    cli("build", store)
    cli("verify", store)


def test_the_records_are_plain_parquet_and_stay_few(tmp_path, tiles, cli):
    cli("build", store := tmp_path / "s", tiles, *FEW)
    opened = subzarr.open(store)
    index = pd.read_parquet(store / "records/index").set_index("ancestor")
    assert set(index.index) == columns_of(tiles)
    fullest = index.loc[index["valid"].idxmax()]
    values = opened.read_column(fullest.name)
    assert [fullest[key] for key in ("valid", "min", "max", "mean")] == pytest.approx(
        [
            np.isfinite(values).sum(),
            np.nanmin(values),
            np.nanmax(values),
            np.nanmean(values, dtype=float),
        ]
    )
    first = read_history(column_store(opened).target)[0]
    for night in range(365):
        add_history(column_store(opened).target, first._replace(run=str(night)))
    assert len(list((store / "records/history").iterdir())) <= 31
    assert duckdb.sql(f"select count(*) from '{store}/records/history/*.parquet'").fetchall() == [
        (366,)
    ]


def test_the_embedded_server_loses_no_task_and_sees_no_secret(
    tmp_path, s3, minio, pristine, monkeypatch
):
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setenv("SUBZARR_STORE_OPTIONS", json.dumps(minio.storage_options))
    said = finish(start("build", s3, pristine, *MANY, "--batch", 1))
    written = len(subzarr.open(s3).stored_columns())
    with sqlite3.connect(tmp_path / "prefect.db") as database:
        query = (
            "select count(*) from task_run where name like 'write %' and state_type = 'COMPLETED'"
        )
        assert database.execute(query).fetchone() == (written,)
        said += "".join(database.iterdump())
    stored = b"".join(
        gzip.decompress(data) if key.endswith(".gz") else data
        for key, data in minio.fs.cat(minio.fs.find(s3)).items()
    )
    assert written > 70
    assert not any(
        secret in said or secret.encode() in stored for secret in (minio.key, minio.secret)
    )


@pytest.mark.parametrize("flags", [[], ["--minio"]])
@pytest.mark.slow
def test_the_demo(tmp_path, flags):
    assert "no findings" in finish(start("demo", tmp_path, *flags))
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "synthetic.zarr").exists() != bool(flags)


def test_commands_that_run_no_flow_do_not_import_prefect(tmp_path, tiles):
    store = build(tmp_path / "s", tiles, level=8).url
    commands = [
        ["--help"],
        ["build", "--help"],
        ["plan", str(tiles)],
        ["status", store],
        ["hash", store],
        ["diff", store, store],
        ["layout", store],
        ["backfill", store, "--dry-run"],
        ["sample", store, "--at", "10,46"],
        ["export", store, f"{tmp_path}/a.tif"],
        ["plot", store, f"{tmp_path}/a.png"],
    ]
    program = (
        "import sys; from subzarr.cli import run; "
        f"sys.exit(any(map(run, {commands})) or 'prefect' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-P", "-c", program], capture_output=True).returncode == 0
    )
