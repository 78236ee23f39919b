"""Several datasets in a store, and sources that move."""

import gzip
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray

import subzarr
from subzarr import InputError
from subzarr.flows.relayout import run_relayout
from subzarr.flows.verify import run_verify
from subzarr.layout.targets import Target
from subzarr.tasks.sources import versions
from tests.cubes import HERE, SMALL, daily, saved, series, steps
from tests.grids import (
    on_each_family,
)
from tests.helpers import (
    add,
    build,
    built,
    constant,
    contents,
    in_this_thread,
    noise,
    objects,
    raster,
    real,
)


def here(url):
    return {name: values.tolist() for name, values in subzarr.open(url).sample(*HERE).items()}


def stamps(url, pattern="*/c.*"):
    return {path: path.stat().st_mtime_ns for path in Path(url).glob(pattern)}


@pytest.fixture
def two(tmp_path):
    build(tmp_path / "s", constant(tmp_path / "a.tif", 1), layer="a", method="mean,max", **SMALL)
    return Path(
        add(
            tmp_path / "s", constant(tmp_path / "b.tif", 2, dtype="u1"), layer="b", method="mode"
        ).url
    )


@pytest.mark.slow
def test_an_island_in_three_commands(tmp_path, cli, prefect):
    url, people = tmp_path / "island.zarr", real("sao_miguel/gpw_v411_2020_count_2020.tif")
    cli(
        "build",
        url,
        real("sao_miguel/eu_dem_v11.tif"),
        "--layer",
        "elevation",
        "--method",
        "mean,std,min,max",
    )
    cli(
        "add",
        url,
        real("rasters/clc2018_v2020_20u1.tif"),
        "--layer",
        "landcover",
        "--method",
        "mode,fractions",
    )
    cli("add", url, people, "--layer", "people", "--method", "sum")
    values = subzarr.open(url).read(level=3).values
    assert values["people"].sum(dtype=float) == pytest.approx(145_602.965, 1e-7)
    assert "Nothing to write" in cli("build", url).out and "no findings" in cli("verify", url).out
    assert cli("remove", url, "landcover").out == "Removed landcover, landcover_fractions.\n"


def test_none_is_rewritten_for_anothers_sake(two, tmp_path):
    before = stamps(two)
    daily(tmp_path / "days", [0, 1])
    add(two, tmp_path / "days")
    constant(tmp_path / "b.tif", 3, dtype="u1")
    daily(tmp_path / "days", [2])
    assert subzarr.status(two).stale
    build(two)
    assert here(two) == {"a": 1, "a_max": 1, "b": 3, "rain": [0, 1, 2]}
    assert {p.parent.name for p, time in before.items() if stamps(two)[p] != time} == {"b"}
    assert not in_this_thread(run_verify, two, 8, None).findings


@on_each_family
def test_adding_and_removing_leave_the_store_as_it_was(anywhere, grid, tmp_path):
    before = objects(build(anywhere, constant(tmp_path / "a.tif", 1), **grid.options(7, 4, 6)).url)
    add(anywhere, cube := saved(steps([0, 1]), tmp_path / "a.nc"))
    assert not built(anywhere, cube, is_adding=True).written
    assert subzarr.remove(anywhere, "rain") == ["rain"]
    assert objects(anywhere) == before and not built(anywhere).written
    assert series(add(anywhere, saved(steps([5]), cube))) == [5]


def test_adding_another_band_under_a_taken_name_is_no_resumption(two, tmp_path):
    add(
        two, path := raster(tmp_path / "c.tif", noise(2, 9, 9), (10, 47, 0.1)), layer="c", bands="1"
    )
    with pytest.raises(InputError, match=r"c \(band 1.* -> .*c \(band 2"):
        add(two, path, layer="c", bands="2")


def test_the_first_dataset_can_go_too(two, tmp_path):
    assert subzarr.remove(two, "a") == ["a", "a_max"]
    assert not built(two).written and list(xarray.open_zarr(two)) == ["ancestor_cell_ids", "b"]
    add(two, tmp_path / "a.tif", layer="a")
    assert here(two) == {"b": 2, "a": 1} and subzarr.info(two).last_run


def test_each_series_has_its_own_axis(tmp_path):
    build(url := tmp_path / "s", saved(steps([0, 1]), tmp_path / "a.nc"), **SMALL)
    store = add(url, saved(steps([1, 2], name="snow"), tmp_path / "b.nc"))
    assert store.to_xarray()["snow"].dims == ("snow_time", "cells")
    assert store.sample(*HERE, time="2024-01-02") == {"rain": 1, "snow": 1}


def test_a_build_with_sources_or_options_finds_its_dataset(two, tmp_path):
    more = constant(tmp_path / "c.tif", 5, west=11, dtype="u1")
    assert subzarr.open(build(two, tmp_path / "b.tif", more).url).sample(11.5, 46.5)["b"] == 5
    with pytest.raises(InputError, match="say which this is for with --dataset"):
        build(two, nodata=5)
    assert build(two, nodata=5, dataset="b").sample(11.5, 46.5)["b"] != 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, tif: add(s, tif, layer="b"), "already has the dataset b"),
        (lambda s, tif: add(s, tif, layer="A_max"), "already has A_max"),
        (lambda s, tif: add(s, tif, layer="c", level=9), "one level for all its datasets"),
        (lambda s, tif: add(s), "name the sources"),
        (lambda s, tif: add(s.parent / "none", tif), "no store at"),
        (lambda s, tif: build(s, tif, dataset="a"), "`subzarr add` puts other data beside it"),
        (lambda s, tif: subzarr.remove(s, "c"), "no dataset 'c'; the store has a, b"),
        (lambda s, tif: subzarr.remove(s, "a_max"), "together with a, which would go too"),
        (lambda s, tif: subzarr.remove(s, "a", "b"), "would leave nothing"),
        (lambda s, tif: subzarr.open(s, "r+").add_layer("b"), "already has b"),
    ],
)
def test_mistakes_change_nothing(two, tmp_path, call, message):
    before = contents(two)
    with pytest.raises(InputError, match=message):
        call(two, constant(tmp_path / "c.tif", 3))
    assert contents(two) == before


def test_the_area_is_the_stores(tmp_path):
    wide = raster(tmp_path / "a.tif", np.ones((10, 90), "f4"), (10, 47, 0.1))
    build(url := tmp_path / "s", wide, bbox="10,46,11,47", **SMALL)
    assert np.isnan(add(url, wide, layer="b").sample(18, 46.5)["b"])
    assert build(url, bbox="10,46,19,47", dataset="b").sample(18, 46.5) == {"value": 1, "b": 1}


def test_a_wide_source_may_be_given_an_area(two, tmp_path):
    wide = raster(tmp_path / "wide.tif", np.ones((10, 90), "f4"), (10, 47, 0.1))
    found = add(two, wide, layer="c", bbox="10,46,11,47").sample([10.5, 18], 46.5)["c"]
    np.testing.assert_equal(found, [1, np.nan])


def test_a_layer_of_ones_own_outlives_builds_and_relayouts(two, tmp_path):
    store = subzarr.open(two, "r+")
    store.add_layer("mine", "int16")
    for column in store.stored_columns():
        store.write_column(column, {"mine": store.read_column(column, "a") * 10})
    with pytest.raises(InputError, match="made by its recipe"):
        store.write_column(column, {"a": store.read_column(column, "a")})
    subzarr.write(two, subzarr.regrid(steps([0, 1]), level=7), add=True)
    assert subzarr.status(two).current == subzarr.status(two).planned
    constant(tmp_path / "a.tif", 4)
    build(two, prune=True)
    assert not in_this_thread(run_relayout, tmp_path / "new", str(two), ancestor_level=3).findings
    for url in (two, tmp_path / "new"):
        assert here(url) == {"a": 4, "a_max": 4, "b": 2, "mine": 10, "rain": [0, 1]}
        assert not built(url).written and not in_this_thread(run_verify, url, 8, None).findings


class Killed(BaseException):
    pass


@pytest.mark.parametrize("adding", [True, False], ids=["add", "remove"])
def test_a_death_at_any_change_harms_no_other_dataset(two, tmp_path, monkeypatch, adding):
    def change(url):
        return add(url, tmp_path / "a.tif", layer="c") if adding else subzarr.remove(url, "b")

    change(clean := shutil.copytree(two, tmp_path / "clean"))
    for allowed in range(99):
        url, budget = shutil.copytree(two, tmp_path / str(allowed)), iter(range(allowed))

        def dying(method, budget=budget):
            def call(*arguments, **options):
                if next(budget, None) is None:
                    raise Killed
                method(*arguments, **options)

            return call

        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("_write", "delete"):
                patch.setattr(Target, name, dying(getattr(Target, name)))
            change(url)
            break
        assert subzarr.open(url).sample(*HERE, layers=["a"]) == {"a": 1}
        with suppress(subzarr.MissingError):
            assert here(url).items() <= {"a": 1, "a_max": 1, "b": 2, "c": 1}.items()
        if adding or "b" in subzarr.open(url).layers:
            change(url)
        assert here(url) == here(clean) and not built(url).written


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_naming_the_new_place_rewrites_only_what_has_changed(tmp_path, monkeypatch, how, checksums):
    monkeypatch.setattr(versions, "_CHECKSUM_BYTES", checksums << 30)
    for west in (10, 20):
        constant(tmp_path / f"old/{west}.tif", west, west)
    build(url := tmp_path / "s", tmp_path / "old", **SMALL)
    before = stamps(url)
    constant(how(tmp_path / "old", tmp_path / "new") / "20.tif", 21, 20)
    store = build(url, tmp_path / "new")
    shutil.rmtree(tmp_path / "old", ignore_errors=True)
    changed = [int(p.name.split(".")[1]) for p, time in before.items() if stamps(url)[p] != time]
    assert (store.layout.grid.centers(store.layout.ancestors(changed))[0] > 15).all()
    assert store.sample([10.5, 20.5], 46.5)["value"].tolist() == [10, 21] and not built(url).written


def test_a_series_follows_its_files(tmp_path):
    daily(tmp_path / "old", [0, 1])
    before = stamps(build(url := tmp_path / "s", tmp_path / "old", **SMALL).url)
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    assert not built(url, tmp_path / "new").written and stamps(url) == before
    assert subzarr.info(url).sources == (str(tmp_path / "new"),)


def test_other_data_under_the_same_name_is_no_move(tmp_path):
    build(tmp_path / "s", constant(tmp_path / "2023/a.tif", 1), **SMALL)
    with pytest.raises(InputError, match="another recipe"):
        build(tmp_path / "s", constant(tmp_path / "2024/a.tif", 2))


def test_a_copied_project_uses_its_own_sources_and_names_no_other(tmp_path):
    constant(tmp_path / "author/data/a.tif", 1)
    build(tmp_path / "author/out/s", tmp_path / "author/data/*.tif", **SMALL)
    copy = shutil.copytree(tmp_path / "author", tmp_path / "x/y", copy_function=shutil.copy)
    for path, data in contents(copy).items():
        assert b"author" not in (gzip.decompress(data) if path.suffix == ".gz" else data)
    constant(tmp_path / "author/data/a.tif", 9)
    assert not subzarr.status(copy / "out/s").stale and not built(copy / "out/s").written
    constant(copy / "data/a.tif", 2)
    assert here(build(copy / "out/s").url) == {"value": 2}


def test_a_store_that_is_moved_alone_still_finds_its_sources(tmp_path, s3, minio, monkeypatch):
    build(tmp_path / "s", constant(tmp_path / "a.tif", 1), **SMALL)
    minio.fs.put(str(tmp_path / "s"), f"{s3}/s", recursive=True)
    moved = shutil.move(tmp_path / "s", tmp_path / "deeper/down/s")
    constant(tmp_path / "a.tif", 2)
    with monkeypatch.context() as elsewhere, pytest.raises(InputError, match="name the place"):
        elsewhere.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
        build(moved)
    assert [here(build(url).url) for url in (moved, f"{s3}/s")] == [{"value": 2}] * 2
