"""A series grows, is revised and rolls on, and always holds what a clean build would."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import subzarr
from subzarr import InputError
from subzarr.flows.backfill import run_backfill
from subzarr.flows.relayout import run_relayout
from subzarr.flows.verify import run_verify
from subzarr.layout.format import dimensions
from subzarr.layout.targets import Target
from subzarr.tasks.work import write
from tests.cubes import HERE, LON, SMALL, daily, daily_rasters, days_of, saved, series, steps
from tests.grids import (
    HEALPIX,
    on_each_family,
)
from tests.helpers import build, built, contents, finish, in_this_thread, objects, start, wait_until


@pytest.fixture(autouse=True, scope="module")
def blocks_of_four():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dimensions, "LONGEST_BLOCK", 4)
        yield


@pytest.fixture
def regridded(monkeypatch):
    """The slots that are regridded."""
    slots, compute = set(), write.compute

    def noting(plan, column, field, wanted):
        slots.update(wanted if field.is_series else ())
        return compute(plan, column, field, wanted)

    monkeypatch.setattr(write, "compute", noting)
    return slots


def stamps(url):
    return {path: path.stat().st_mtime_ns for path in Path(url).glob("**/rain*/c.*[0-9]")}


def blocks_written(url, **options):
    before = stamps(url)
    built(url, **options)
    return {int(p.name.split(".")[1]) for p, when in stamps(url).items() if before.get(p) != when}


def findings(url, when=None):
    report = in_this_thread(run_verify, url, 99, when)
    return {(finding.block, finding.check) for finding in report.findings}


@on_each_family
def test_new_late_and_revised_steps_touch_their_own_blocks_alone(tmp_path, grid, regridded):
    daily(days := tmp_path / "days", [0, 1, 3, 4, 5])
    assert series(build(url := tmp_path / "s", days, **grid.options(7, 4, 6))) == [
        0,
        1,
        None,
        3,
        4,
        5,
    ]
    for day, value, block in ((6, 6, 1), (9, 9, 2), (2, 2, 0), (4, 40, 1)):
        daily(days, [day], value)
        regridded.clear()
        assert blocks_written(url) == {block}
        assert day in regridded and not regridded & {0, 1, 3, 5}
    assert series(store := subzarr.open(url)) == [0, 1, 2, 3, 40, 5, 6, None, None, 9]
    assert days_of(store) == list(range(10)) and not blocks_written(url) and not findings(url)
    assert objects(url) == objects(build(tmp_path / "clean", days, **grid.options(7, 4, 6)).url)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 11), st.integers(0, 3)), min_size=1, max_size=6))
def test_any_history_of_files_leaves_each_day_its_last_value(tmp_path_factory, events):
    folder, expected = tmp_path_factory.mktemp("history"), {-2: -2, -1: -1, 0: 0}
    daily(folder / "days", expected)
    build(folder / "s", folder / "days", **SMALL)
    for day, value in events:
        if value:
            daily(folder / "days", [day], value)
            expected[day] = value
        else:
            (folder / f"days/{day:04}.nc").unlink(missing_ok=True)
        store = build(folder / "s")
        assert series(store) == [expected.get(day) for day in range(-2, max(expected) + 1)]
    assert not findings(store.url)


def test_rasters_take_their_dates_from_their_names(anywhere, tmp_path):
    daily_rasters(tmp_path / "days", [0, 1])
    with pytest.raises(InputError, match="--time-from-name"):
        build(anywhere, tmp_path / "days", **SMALL)
    build(anywhere, tmp_path / "days", layer="rain", time_from_name="%Y-%m-%d", **SMALL)
    daily_rasters(tmp_path / "days", [5])
    assert series(build(anywhere)) == [0, 1, None, None, None, 5]
    assert series(build(anywhere, *daily_rasters(tmp_path / "other", [6])))[-2:] == [5, 6]
    daily_rasters(tmp_path / "days", [2])
    assert series(build(anywhere))[:3] == [0, 1, 2]


@pytest.mark.parametrize("is_zarr", [False, True])
def test_a_file_that_grows_costs_its_new_steps(tmp_path, regridded, is_zarr):
    path = tmp_path / "a"

    def grow(first, last):
        if not is_zarr:
            return saved(steps(range(last + 1)), path)
        options = (
            {"append_dim": "time"} if first else {"encoding": {"rain": {"chunks": (1, 10, 10)}}}
        )
        steps(range(first, last + 1)).to_zarr(path, zarr_format=2, **options)

    grow(0, 8)
    build(url := tmp_path / "s", path, **SMALL)
    for day in (9, 10):
        grow(day, day)
        regridded.clear()
        assert blocks_written(url) == {2}
    assert regridded == {10} and series(subzarr.open(url)) == list(range(11))


@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_rolling_archive_keeps_its_past_until_it_is_pruned(tmp_path, in_one_file):
    for first in range(6):
        shutil.rmtree(days := tmp_path / "days", ignore_errors=True)
        window = range(first, first + 2)
        saved(steps(window), days / "a.nc") if in_one_file else daily(days, window)
        store = build(url := tmp_path / "s", days, **SMALL)
        assert series(store) == list(range(first + 2))
    assert not findings(url) and not subzarr.status(url).stale
    column = subzarr.open(url).stored_columns()[0]
    in_this_thread(run_backfill, url, [str(column)], None, None)
    in_this_thread(run_relayout, tmp_path / "new", str(url), ancestor_level=3)
    for store in (url, tmp_path / "new"):
        assert not built(store).written and series(subzarr.open(store)) == list(range(7))
    assert series(build(url, prune=True)) == [None] * 5 + [5, 6]


def test_a_lost_folder_or_a_lost_past_is_an_error(tmp_path):
    first, _ = daily(days := tmp_path / "days", [0, 1])
    build(url := tmp_path / "s", days, **SMALL)
    days.rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match="no raster matches"):
        build(url)
    (tmp_path / "unmounted").rename(days)
    first.unlink()
    next(url.glob("rain/c.*")).unlink()
    with pytest.raises(subzarr.SourceError, match=r"2024-01-01 must be made again, but .*0000\.nc"):
        build(url)
    daily(days, [0])
    assert series(build(url)) == [0, 1] and not findings(url)


def test_sources_split_by_time_place_and_variable(tmp_path):
    for name, lon, days in (("a", LON, [0, 1, 2]), ("a", LON + 1, [0, 2]), ("b", LON, [1])):
        daily(tmp_path / f"days/{name}{lon[0]}", days, name=name, lon=lon)
    store = build(url := tmp_path / "s", tmp_path / "days", **SMALL)
    assert (series(store, "a"), series(store, "a", (11.5, 46.5))) == ([0, 1, 2], [0, None, 2])
    assert series(store, "b") == [None, 1, None]
    daily(tmp_path / "days/far", [4], name="c", lon=LON + 9)
    store = build(url)
    assert series(store, "c", (19.5, 46.5)) == [None] * 4 + [4]
    assert series(store, "a") == [0, 1, 2, None, None] and not findings(url)


def test_a_variable_with_no_time_comes_from_the_last_file(tmp_path):
    for day in range(6):
        shutil.rmtree(days := tmp_path / "days", ignore_errors=True)
        cube = steps([day])
        saved(cube.assign(height=cube["rain"][0].drop_vars("time")), days / f"{day}.nc")
        store = build(tmp_path / "s", days, **SMALL)
    assert store.sample(*HERE)["height"] == 5 and series(store) == list(range(6))
    assert not findings(store.url)


@pytest.mark.parametrize(
    ("cube", "message"),
    [
        (steps([-1]), r"new\.nc:rain has 2023-12-31, for which .* no slot"),
        (
            steps([1]).assign_coords(time=[np.datetime64("2024-01-01T12", "ns")]),
            "T12:00:00, for which",
        ),
        (steps([1], [9]), r"0001\.nc:rain and .*new\.nc:rain both give 2024-01-02 .*--mosaic"),
        (steps([3], units="inches"), "'mm' in .* but 'inches' in"),
        (steps([3]).convert_calendar("noleap"), "has the noleap calendar"),
        (steps([3]).expand_dims(level=[1, 2]), "other dimensions"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_by_name(tmp_path, cube, message):
    daily(tmp_path / "days", [0, 1, 2], units="mm")
    before = contents(build(tmp_path / "s", tmp_path / "days", **SMALL).url)
    saved(cube, tmp_path / "days/new.nc")
    with pytest.raises(InputError, match=message):
        build(tmp_path / "s")
    assert contents(tmp_path / "s") == before


def test_with_mosaic_the_later_valid_pixel_wins(tmp_path):
    daily(tmp_path / "a", [0, 1])
    saved(steps([1], [9]).where(lambda cube: cube["lon"] > 10.5), tmp_path / "b.nc")
    store = build(tmp_path / "s", tmp_path / "a", tmp_path / "b.nc", mosaic=True, **SMALL)
    assert [series(store, at=(lon, 46.5)) for lon in (10.2, 10.8)] == [[0, 1], [0, 9]]


def test_status_verify_and_backfill_by_time(tmp_path):
    store = build(url := tmp_path / "s", saved(steps(range(10)), tmp_path / "a.nc"), **SMALL)
    clean, column = objects(url), store.layout.locate(store.layout.grid.cell_at(*HERE, 7))[0]
    (url / f"rain/c.0.{column}.0").unlink()
    (url / f"rain/c.2.{column}.0").write_bytes(clean[f"rain/c.1.{column}.0"])
    assert subzarr.status(url).ids("missing") == [store.layout.ancestors(column)]
    assert store.sample(*HERE, time="2024-01-06") == {"rain": 5}
    with pytest.raises(subzarr.MissingError):
        series(subzarr.open(url))
    assert not findings(url, "2024-01-05/2024-01-08")
    assert findings(url) == {(0, "missing"), (2, "hash")}
    in_this_thread(run_backfill, url, [], None, "2024-01-10")
    assert findings(url) == {(0, "missing")}
    assert blocks_written(url) == {0} and objects(url) == clean


@pytest.mark.parametrize("options", [{"ancestor_level": 2}, {"ancestor_level": 5, "narrow": True}])
@on_each_family
def test_a_relayout_keeps_the_hash_and_goes_on_growing(tmp_path, grid, options):
    daily(tmp_path / "days", range(6))
    old = build(tmp_path / "s", tmp_path / "days", method="mean,std", **grid.options(7, 4, 6))
    assert not in_this_thread(run_relayout, new := tmp_path / "new", old.url, **options).findings
    assert subzarr.layer_hash(new, "rain", recompute=True) == subzarr.layer_hash(old, "rain")
    daily(tmp_path / "days", [6])
    assert blocks_written(new) == {1} and series(subzarr.open(new)) == list(range(7))
    assert subzarr.layer_hash(new, "rain") != subzarr.layer_hash(old, "rain")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("options", [SMALL, HEALPIX.options(7, 2, 6)], ids=["igeo7", "a pyramid"])
def test_a_death_at_any_write_shows_no_date_before_its_values(tmp_path, options, monkeypatch):
    daily(days := tmp_path / "days", range(3))
    build(tmp_path / "before", days, **options)
    daily(days, range(3, 6))
    clean, put, seen = objects(build(tmp_path / "clean", days, **options).url), Target._write, set()
    for allowed in range(99):
        url, budget = (
            shutil.copytree(tmp_path / "before", tmp_path / str(allowed)),
            iter(range(allowed)),
        )

        def dying(*arguments, budget=budget, **options):
            if next(budget, None) is None:
                raise Killed
            put(*arguments, **options)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Target, "_write", dying)
            build(url)
            break
        store = subzarr.open(url)
        assert series(store) == days_of(store) == list(range(xarray.open_zarr(url).sizes["time"]))
        seen.add(len(days_of(store)))
        assert objects(build(url).url) == clean
    assert seen == {3, 6}


def test_a_failed_column_holds_back_its_dates_until_a_backfill(tmp_path, prefect, cli, monkeypatch):
    daily(days := tmp_path / "days", range(10))
    compute = write.compute

    def failing(plan, column, field, slots):
        if 5 in slots and column == plan.columns[0]:
            raise subzarr.SourceError("not today")
        return compute(plan, column, field, slots)

    with monkeypatch.context() as patch:
        patch.setattr(write, "compute", failing)
        out = cli(
            "build", url := tmp_path / "s", days, "--level", 7, "--ancestor-level", 4, status=1
        ).out
    assert "rain has 4 steps, 2024-01-01 to 2024-01-04; 6 more will show" in out
    assert series(subzarr.open(url)) == [0, 1, 2, 3]
    assert "Wrote 1 columns" in cli("backfill", url).out
    assert series(subzarr.open(url)) == list(range(10))


@on_each_family
def test_lost_metadata_is_restored(tmp_path, grid):
    build(url := tmp_path / "s", saved(steps(range(6)), tmp_path / "a.nc"), **grid.options(7, 4, 6))
    every = [str(path.relative_to(url)) for path in url.glob("*/**/zarr.json")]
    clean = objects(url)
    for keys in (
        ["zarr.json"],
        ["time/c.0", "rain/zarr.json"],
        ["zarr.json", "time/zarr.json"],
        every,
    ):
        for key in keys:
            (url / key).unlink()
        assert not built(url).written and objects(url) == clean


@pytest.mark.slow
def test_an_append_makes_no_more_requests_for_a_long_series(tmp_path, s3, proxy):
    counts = []
    for length in (6, 162):
        saved(steps(range(length)), tmp_path / f"{length}/past.nc")
        build(url := f"{s3}/{length}", tmp_path / str(length), level=5)
        daily(tmp_path / str(length), [length])
        proxy.requests.clear()
        built(url)
        counts.append(len(proxy.requests))
    assert counts[1] <= counts[0]


@pytest.mark.slow
def test_kill_9_during_an_append_misleads_no_reader(tmp_path, prefect):
    daily(days := tmp_path / "days", range(3))
    url, rng = (
        Path(build(tmp_path / "s", days, level=8, ancestor_level=6).url),
        np.random.default_rng(0),
    )
    saved(steps(range(3, 40)), days / "more.nc")
    clean = objects(build(tmp_path / "clean", days, level=8, ancestor_level=6).url)

    def is_true():
        store = subzarr.open(url)
        values = store.read(bbox=(10.1, 46.1, 10.9, 46.9)).values["rain"]
        assert (days_of(store) == values.T).all() and days_of(store) == list(range(len(values)))
        return True

    for _ in range(2):
        since, count = time.time_ns(), rng.integers(1, 60)
        process = start("build", url)

        def has_begun(since=since, count=count):
            return sum(stamp > since for stamp in stamps(url).values()) >= count

        wait_until(lambda: is_true() and has_begun(), process)
        process.kill()
        process.communicate()
        assert is_true()
    finish(start("build", url, "--dask", "local", "--workers", 2))
    assert objects(url) == clean


def test_a_prune_drops_no_folder_that_may_only_be_unmounted(tmp_path):
    daily(tmp_path / "a", [0])
    daily(tmp_path / "b", [1])
    build(url := tmp_path / "s", tmp_path / "a", tmp_path / "b", **SMALL)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(InputError, match="nothing is left of"):
        build(url, prune=True)
    with pytest.raises(InputError, match="another recipe"):
        build(url, *daily(tmp_path / "c", [2]), prune=True)
