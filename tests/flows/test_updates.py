"""Whatever has changed, a build ends equal to a clean one, and loses nothing unasked."""

import json
import random
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio

import subzarr
from subzarr.flows.backfill import backfill
from subzarr.flows.build import build as build_flow
from subzarr.flows.relayout import relayout
from subzarr.layout.format.manifest import KEY
from subzarr.layout.records import revisions
from subzarr.layout.records.index import Index
from subzarr.store import column_store
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.planning.recorded import read_recorded
from tests.cubes import saved, steps
from tests.helpers import at, build, constant, contents, keeping_its_time, noise, objects, raster

pytestmark = pytest.mark.usefixtures("prefect")

LEVELS = {"level": 8, "ancestor_level": 4}
HERE = 10.5, 46.5


def update(url, prune=False, **options):
    return build_flow(str(url), None, Options(**options), prune, Execution(batch=100))


def state(cli, url, name):
    return cli("status", url, "--list", name).out.split()


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_ends_equal_to_a_clean_build(tmp_path, seed):
    rng, folder, url, top = random.Random(seed), tmp_path / "in", tmp_path / "s0", 4
    options = {"level": 7, "mosaic": True, "method": rng.choice(["mean", "sum", "mode"])}

    def write(path):
        size, step = rng.randint(5, 25), rng.choice([0.05, 0.05, 0.08])
        values = noise(size, size, seed=rng.randrange(1000)) // 100
        values[values < 2] = np.nan
        raster(path, values, (10 + rng.randrange(30) / 10, 47, step))

    write(folder / "a.tif")
    build(url, folder, ancestor_level=top, **options)
    for step in range(7):
        files, prune = sorted(folder.iterdir()), False
        for edit in rng.sample(["add", "rewrite", "rewrite quietly", "remove", "relayout"], 2):
            if edit == "add":
                write(folder / f"{rng.choice('abcde')}{step}.tif")
            elif edit == "rewrite":
                write(files[-1])
            elif edit == "rewrite quietly":
                with keeping_its_time(files[0]), rasterio.open(files[0], "r+") as file:
                    file.write(file.read() + 1)
            elif edit == "remove" and len(files) > 2:
                files.pop(rng.randrange(len(files))).unlink()
                prune = True
            elif edit == "relayout":
                old, url, top = url, tmp_path / f"s{step + 1}", rng.choice([3, 4, 5])
                relayout(str(old), str(url), ancestor_level=top, execution=Execution(batch=100))
        update(url, prune)
        clean = build(tmp_path / f"clean{step}", folder, ancestor_level=top, **options)
        assert objects(url) == objects(clean.url)
        coarse = (store.read(level=2).values["value"] for store in (subzarr.open(url), clean))
        assert np.array_equal(*coarse, equal_nan=True)


def test_old_values_go_with_a_source_that_moved_and_the_run_says_so(tmp_path, cli):
    old = len(
        build(url := tmp_path / "s", constant(tmp_path / "a.tif", 1), **LEVELS).stored_columns()
    )
    constant(tmp_path / "a.tif", 2, west=16)
    before, preview = contents(url), json.loads(cli("build", url, "--dry-run", "--json").out)
    assert contents(url) == before
    assert (preview["write"], preview["delete"]) == (
        state(cli, url, "missing"),
        state(cli, url, "unplanned"),
    )
    cli("backfill", url)  # which records the new plan, and deletes nothing
    assert f"Pruned {old} columns" in cli("build", url).out
    assert objects(url) == objects(build(tmp_path / "clean", tmp_path / "a.tif", **LEVELS).url)


def test_a_dry_run_of_a_new_store_creates_nothing(tmp_path, cli):
    said = cli("build", tmp_path / "s", constant(tmp_path / "a.tif", 1), "--dry-run").out
    assert "Would delete 0 columns" in said and not (tmp_path / "s").exists()


def test_a_change_that_keeps_size_and_time_is_seen_and_a_change_of_owner_is_not(tmp_path):
    build(url := tmp_path / "s", path := constant(tmp_path / "a.tif", 1), **LEVELS)
    with keeping_its_time(path):
        constant(path, 2)
    assert update(url).written and at(subzarr.open(url), *HERE) == 2
    path.chmod(0o600)
    assert not update(url).written


def test_a_named_backfill_reads_todays_pixels(tmp_path, web):
    path = constant(tmp_path / "a.tif", 1)
    build_flow(url := str(tmp_path / "s"), [f"{web.url}/a.tif"], Options(level=8, ancestor_level=5))
    with keeping_its_time(path):  # and so its ETag
        constant(path, 2)
    backfill(url, ["0061154"])
    assert at(subzarr.open(url), *HERE) == 2


def test_a_file_that_was_unreadable_gets_its_new_header(tmp_path):
    build(url := tmp_path / "s", path := constant(tmp_path / "a.tif", 100, dtype="i2"), **LEVELS)
    with rasterio.open(path, "r+") as file:
        file.scales = [0.5]
    changed = path.read_bytes()
    with keeping_its_time(path):
        path.write_bytes(bytes(len(changed)))
    with pytest.raises(subzarr.RunError, match=r"cannot read .*a\.tif"):
        update(url)
    with keeping_its_time(path):
        path.write_bytes(changed)
    update(url)
    assert at(subzarr.open(url), *HERE) == 50


def test_a_run_that_dies_before_its_rows_misleads_no_reader(tmp_path, cli, monkeypatch):
    """The new objects have the old ones' sizes, and the source then goes back to its old self."""
    path, url = constant(tmp_path / "a.tif", 1), tmp_path / "s"
    build(url, f"{path}", profile="unsharded", **LEVELS)
    before = objects(url)
    constant(path, 3)
    with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
        dying.setattr(Index, "append", lambda self, rows: 1 / (not rows))
        update(url)
    store = subzarr.open(url)
    assert at(store, *HERE) == at(store, *HERE, level=2) == 3
    assert subzarr.layer_hash(store, "value") == subzarr.layer_hash(store, "value", recompute=True)
    constant(path, 1)
    update(url)
    assert objects(url) == before


@pytest.mark.parametrize("slip", ["a swapped box", "an empty mount", "one folder of two"])
def test_a_prune_that_looks_like_a_slip_changes_nothing(tmp_path, cli, slip):
    raster(tmp_path / "a/world.tif", np.ones((18, 36), "f4"), (-180, 90, 10))
    sources = [tmp_path / "a", constant(tmp_path / "b/patch.tif", 2).parent]
    build(url := tmp_path / "s", *sources, bbox="10,46,11,47", **LEVELS)
    before, options = contents(url), ["--bbox", "46,10,47,11"] * (slip == "a swapped box")
    for folder in {"an empty mount": sources, "one folder of two": sources[1:]}.get(slip, ()):
        next(folder.iterdir()).unlink()
    assert "othing was changed" in cli("build", url, "--prune", *options, status=2).err
    assert contents(url) == before
    if slip == "one folder of two":
        cli("build", url, sources[0], "--prune")
        assert at(subzarr.open(url), *HERE) == 1


@pytest.mark.parametrize("manifest", [True, False])
def test_a_recipes_layer_takes_no_column_by_hand(tmp_path, manifest):
    build(tmp_path / "s", constant(tmp_path / "a.tif", 1), **LEVELS)
    if not manifest:
        (tmp_path / "s/records" / KEY).unlink()
    with pytest.raises(subzarr.InputError, match="made by its recipe"):
        subzarr.open(tmp_path / "s", "r+").write_column(5, np.ones(2401))


@pytest.mark.parametrize(
    ("profile", "pattern"),
    [
        ("default", "zarr.json"), ("default", "*/zarr.json"), ("default", "**/zarr.json"),
        ("default", "ancestor_cell_ids/*"), ("julia", "**/.z*"),
    ],
)  # fmt: skip
def test_a_build_restores_metadata_that_a_power_cut_emptied(tmp_path, cli, profile, pattern):
    url, source = tmp_path / "s", constant(tmp_path / "a.tif", 1)
    before = objects(build(url, source, profile=profile, overviews="6", **LEVELS).url)
    for path in url.glob(pattern):
        path.write_bytes(b"")
    said = cli("build", url).out
    assert "Restored" in said and "Nothing to write" in said
    assert objects(url) == before


def test_a_narrowed_layer_is_restored_as_it_was_or_not_at_all(tmp_path, cli):
    old = build(tmp_path / "old", constant(tmp_path / "a.tif", 1.5), **LEVELS)
    cli("relayout", old.url, url := tmp_path / "s", "--narrow")
    for key in ("value/zarr.json", "zarr.json"):
        (url / key).unlink()
        cli("build", url)
        assert at(subzarr.open(url), *HERE) == 1.5
    for path in url.glob("**/zarr.json"):
        path.unlink()
    assert "relayout again" in cli("build", url, status=1).err


FIRST_FIELDS = {
    "sources", "level", "ancestor_level", "grid", "method", "min_coverage", "outputs", "profile",
    "mirror", "bbox", "region", "all_bands", "coverage", "nodata", "source_crs", "precision",
    "overviews",
}  # fmt: skip


def as_first_released(url):
    """Take from a store's records all that the first release did not write."""
    store = column_store(subzarr.open(url))
    past, records = read_recorded(store.target), store.records
    recipe = past.recipe.model_dump(mode="json", include=FIRST_FIELDS)
    recipe["outputs"] = [output[:5] for output in recipe["outputs"]]
    files = [
        (file.location[:6], file.header[:7], [(u, str((n, v))) for u, n, v in file.members])
        for file in past.files
    ]
    payloads = (revisions.put_payload(records, payload) for payload in (recipe, files))
    revisions.revise(records, past.revision, *payloads)
    for part in (url / "records/index").iterdir():
        pq.write_table(pq.read_table(part).drop_columns(["rule", "block", "steps"]), part)
    (url / "records" / KEY).unlink()


def test_only_the_columns_that_an_old_rule_could_spoil_are_stale(tmp_path, cli):
    plain, under = constant(tmp_path / "a.tif", 1, west=16), constant(tmp_path / "b.tif", 2)
    beside = constant(tmp_path / "c.tif", 3, west=17, size=70)
    over = raster(tmp_path / "d.tif", noise(30, 30), (10.3, 46.7, 0.013))
    build(url := tmp_path / "s", plain, under, beside, over, level=8, ancestor_level=5)
    as_first_released(url)
    contested = build(tmp_path / "over", over, level=8, ancestor_level=5)
    assert state(cli, url, "stale") == contested.layout.ancestors(contested.stored_columns())
    assert update(url).written == len(contested.stored_columns())
    assert not update(url).written


@pytest.mark.parametrize("command", ["build", "verify"])
def test_a_store_of_the_first_release_reads_as_before_and_gains_a_manifest(tmp_path, cli, command):
    for day in (1, 2):
        constant(tmp_path / f"days/{day}.tif", day)
    build(
        tmp_path / "old",
        tmp_path / "days",
        mosaic=True,
        level=8,
        ancestor_level=5,
        profile="unsharded",
    )
    as_first_released(tmp_path / "old")
    url = shutil.copytree(tmp_path / "old", tmp_path / "s", copy_function=shutil.copy)
    by_hand = subzarr.open(url, "r+")  # as that release allowed
    column_store(by_hand).put(
        column_store(by_hand).encode_segment(12036, {"value": np.full(343, 8.0)})
    )
    column_store(by_hand).put(column_store(by_hand).encode_segment(5, {"value": np.full(343, 4.0)}))
    assert at(subzarr.open(url), *HERE, level=5) == 8
    cli(command, url, status=int(command == "verify"))
    store = subzarr.open(url)
    assert column_store(store).manifest and list(column_store(store).manifest.extra) == [5]
    assert at(store, *HERE, level=5) == at(store, *HERE) == (2 if command == "build" else 8)
    assert set(store.read_column(5)) == {4}
    constant(tmp_path / "days/3.tif", 3)
    update(url)
    assert at(subzarr.open(url), *HERE) == 3


@pytest.mark.parametrize("count", [1, 3])
def test_a_cube_that_the_first_release_took_for_a_raster(tmp_path, count):
    path = constant(tmp_path / "a.tif", 1, size=10)
    build(url := tmp_path / "s", path, layer="rain", level=7, ancestor_level=4)
    as_first_released(url)
    saved(steps(range(count), [1] * count), cube := tmp_path / "a.nc")
    records = column_store(url).records
    past = revisions.latest_revision(records)
    texts = (json.dumps(revisions.get_payload(records, key)) for key in past[1:3])
    payloads = (json.loads(text.replace(str(path), str(cube))) for text in texts)
    revisions.revise(records, past, *(revisions.put_payload(records, p) for p in payloads))
    if count == 1:
        assert not update(url).written and not subzarr.status(url).stale
    else:
        with pytest.raises(subzarr.InputError, match="it still reads, but to update it"):
            update(url)
    assert at(subzarr.open(url), *HERE) == 1
