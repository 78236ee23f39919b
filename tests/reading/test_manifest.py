"""A hole is an error, and a reader needs neither listings nor modification times."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.format.manifest import KEY, Manifest
from tests.helpers import at, build, constant, noise, raster

HERE, SEA = (10.5, 46.5), (-30, 0)
READS = {
    "point": lambda store: at(store, *HERE),
    "box": lambda store: store.read(bbox=(10, 46, 11, 47)),
    "everything": lambda store: store.read(),
    "axis": lambda store: store["value"][store.layout.start(12036)],
    "column": lambda store: store.read_column(12036),
    "overview": lambda store: at(store, *HERE, level=7),
    "between levels": lambda store: at(store, *HERE, level=6),
    "xarray": lambda store: store.to_xarray()["value"].sum().compute(),
    "dask": lambda store: store["value"].to_dask().blocks[12036].compute(),
    "hash": lambda store: subzarr.layer_hash(store, "value"),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    source = raster(folder / "a.tif", noise(100, 100), (10, 47, 0.01))
    return build(folder / "s", source, level=9, ancestor_level=5, method="sum", overviews="7")


@pytest.fixture
def copy(built, tmp_path):
    """With new modification times, as after a download."""
    return shutil.copytree(built.url, tmp_path / "s", copy_function=shutil.copy)


def lose(folder, *columns):
    for column in columns:
        for path in folder.glob(f"value*/c.{column}.0"):
            path.unlink()


@given(st.sets(st.integers(0, 40) | st.integers(0, 10**16)))
def test_sets_of_columns_come_back(columns):
    columns = np.array(sorted(columns), np.int64)
    decoded = Manifest.decode(Manifest(True, columns, pending=columns[::2]).encode(), "")
    assert (list(decoded.planned), list(decoded.pending)) == (list(columns), list(columns[::2]))


@pytest.mark.parametrize("read", READS)
def test_a_lost_column_is_an_error_unless_allowed(copy, read):
    lose(copy, 12036)
    with pytest.raises(subzarr.MissingError, match=r"column 0061154\b.*allow_missing"):
        READS[read](subzarr.open(copy))
    READS[read](lenient := subzarr.open(copy, allow_missing=True))
    assert np.isnan(at(lenient, *HERE)) and np.isnan(at(subzarr.open(copy), *SEA))


def test_the_error_names_every_column_that_is_needed(built, copy):
    lose(copy, *(lost := built.stored_columns()[[0, 3]]))
    with pytest.raises(subzarr.MissingError) as caught:
        subzarr.open(copy).read()
    assert caught.value.ancestors == built.layout.ancestors(lost)


@pytest.mark.parametrize(
    "command",
    [
        "sample --at 10.5,46.5", "export {}/a.tif", "export {}/a.parquet", "export {}/a.zarr",
        "plot {}/a.png", "hash",
    ],
)  # fmt: skip
def test_commands_fail_on_a_hole_and_leave_nothing(copy, tmp_path, cli, command):
    lose(copy, 12036)
    name, *rest = command.format(tmp_path).split()
    assert "0061154" in cli(name, copy, *rest, status=1).err
    assert list(tmp_path.iterdir()) == [copy]
    cli(name, copy, *rest, "--allow-missing")


def test_a_copy_with_a_hole_is_neither_equal_nor_relaid_out(built, copy, tmp_path, cli, prefect):
    lose(copy, 12036)
    assert "lacks" in cli("diff", built.url, copy, status=1).err
    assert "0061154" in cli("diff", built.url, copy, "--allow-missing", status=1).out
    assert "0061154" in cli("relayout", copy, tmp_path / "new", status=2).err


def test_a_coarse_read_of_a_copy_comes_from_the_index_alone(built, copy, s3, minio, proxy):
    minio.fs.put(f"{copy}/", s3, recursive=True)
    for level in (2, 5):
        found, expected = (store.read(level=level) for store in (subzarr.open(s3), built))
        assert np.array_equal(found.values["value"], expected.values["value"], equal_nan=True)
    assert not [r.path for r in proxy.requests if "/c." in r.path or "list-type" in r.path]


def test_the_manifest_costs_a_point_read_one_request_at_opening(copy, s3, minio, proxy):
    minio.fs.put(f"{copy}/", s3, recursive=True)
    store = subzarr.open(s3)
    assert sum(request.path.endswith(KEY) for request in proxy.requests) == 1
    proxy.requests.clear()
    assert at(store, *HERE) > 0 and np.isnan(at(store, *SEA))
    assert all("/value/c." in request.path for request in proxy.requests)
    assert len(proxy.requests) == 2  # a column of one chunk, and one that is not there


@pytest.fixture(params=["web", "bucket"])
def publish(request, tmp_path):
    """Gives the URL of tmp_path/s on a host where nothing can be listed."""
    if request.param == "web":
        return lambda: f"{request.getfixturevalue('web').url}/s"

    def upload():
        minio, proxy, s3 = map(request.getfixturevalue, ("minio", "proxy", "s3"))
        minio.fs.put(str(tmp_path / "s"), f"{s3}/s", recursive=True)
        keys = {f"/{key}" for key in minio.fs.find(s3)}
        proxy.fault = lambda method, path: None if method != "PUT" and path in keys else "403"
        return f"{s3}/s"

    return upload


def test_every_reading_command_works_without_listings(copy, publish, tmp_path, cli, prefect):
    url, points = publish(), ("--at", "10.5,46.5", "--at", "-30,0")
    for command, *more in (
        ["sample", *points],
        ["sample", *points, "--level", 3],
        ["hash"],
        ["layout"],
        ["status", "--list", "current"],
    ):
        assert cli(command, url, *more).out == cli(command, copy, *more).out
    assert "No column differs" in cli("diff", url, copy).out
    assert "no findings" in cli("verify", url, "--sample", 1).out
    for command, name in (("export", "a.tif"), ("export", "a.parquet"), ("plot", "a.png")):
        cli(command, url, tmp_path / name)


def test_a_hole_is_found_without_listings(copy, publish, cli, prefect):
    lose(copy, 12036)
    url = publish()
    assert cli("status", url, "--list", "missing").out == "0061154\n"
    for command in (["sample", url, "--at", "10.5,46.5"], ["hash", url], ["verify", url]):
        assert "0061154" in cli(*command, status=1).err


@pytest.mark.parametrize("profile", ["default", "julia"])
def test_a_store_of_ones_own_values_without_listings(tmp_path, publish, profile):
    cells = subzarr.Layout(4, 2).cells(1)
    subzarr.write(tmp_path / "s", cells, {"a": noise(49)}, ancestor_level=2, profile=profile)
    store = subzarr.open(publish())
    assert np.array_equal(store.read().values["a"], noise(49))
    assert np.isnan(store.read_column(2)).all()


def test_a_column_written_by_hand_is_never_hidden_by_a_manifest(tmp_path, web, cli, prefect):
    store = subzarr.create(tmp_path / "s", subzarr.Layout(4, 2), {"a": "float32"})
    store.write_column(1, np.ones(49))
    cli("verify", store.url)
    store.write_column(2, np.ones(49))
    assert len(subzarr.open(store.url).read().cells) == 98
    with pytest.raises(subzarr.AccessError, match="subzarr verify"):
        subzarr.open(f"{web.url}/s").read()
    cli("verify", store.url)
    assert len(subzarr.open(f"{web.url}/s").read().cells) == 98


@pytest.mark.parametrize(
    "change",
    [b"", b"[]", {"planned": [0, 10**12]}, {"planned": [1]}, {"records": 3}, {"version": 9}],
    ids=str,
)
def test_a_bad_manifest_is_an_error_until_it_is_written_anew(copy, cli, prefect, change):
    sound = json.loads((path := copy / "records" / KEY).read_bytes())
    path.write_bytes(change if isinstance(change, bytes) else json.dumps(sound | change).encode())
    with pytest.raises(subzarr.SubzarrError, match="manifest"):
        subzarr.open(copy).read()
    if change != {"version": 9}:
        assert "Nothing to write" in cli("build", copy).out
        assert subzarr.open(copy).read().cells.size


def test_a_reader_outlives_a_build(tmp_path, cli, prefect):
    cli(
        "build",
        tmp_path / "s",
        constant(tmp_path / "a.tif", 1),
        "--level",
        8,
        "--ancestor-level",
        4,
    )
    store = subzarr.open(tmp_path / "s")
    assert at(store, *HERE, level=3) == 1
    constant(tmp_path / "a.tif", 2, west=16)
    cli("build", tmp_path / "s")
    assert str(at(store, [10.5, 16.5], 46.5)) == "[nan, 2.0]"
    assert np.nanmean(store.read(level=3).values["value"]) == 2
