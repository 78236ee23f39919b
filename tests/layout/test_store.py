import json
import sys
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.grid.ranges import Ranges
from tests.grids import IGEO7
from tests.helpers import noise, objects

SMALL = subzarr.Layout(4, 2)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_the_layouts_arithmetic():
    planet = subzarr.Layout(12, 5)
    assert (planet.column_count, planet.capacity, planet.column_length(0)) == (
        168072,
        823543,
        686286,
    )
    lengths = [SMALL.column_length(column) for column in range(SMALL.column_count)]
    assert (len(lengths), lengths.count(41), lengths.count(49)) == (492, 12, 480)
    assert subzarr.Layout(3, 0).capacity == 286
    assert subzarr.Layout(3, 3).capacity == 1


@given(st.integers(0, 491))
def test_addresses_agree_with_the_oracle(column):
    cells = SMALL.cells(column)
    expected = [IGEO7.address(str(cell), 2) for cell in subzarr.IGeo7().to_text(cells)]
    assert (
        expected
        == [(column, row) for row in range(len(cells))]
        == list(zip(*SMALL.locate(cells), strict=True))
    )


@given(
    st.lists(st.integers(0, 60), unique=True, min_size=1), st.integers(0, 70), st.integers(0, 70)
)
def test_runs_act_like_their_ranks(ranks, a, b):
    ranks = np.sort(ranks)
    ranges, (a, b) = Ranges.merged(ranks, ranks + 1), sorted((a, b))
    assert list(ranges.part(a, b).ranks()) == list(ranks[a:b])
    assert list((ranges & Ranges(np.array([a]), np.array([b]))).ranks()) == [
        r for r in ranks if a <= r < b
    ]
    assert ranges.count_below(np.array([a])) == (ranks < a).sum()


def test_the_group_attributes(tmp_path):
    subzarr.create(tmp_path, subzarr.Layout(12, 5), {"elevation": "float32"})
    group = zarr.open_group(tmp_path, mode="r")
    assert group.attrs.asdict() == {
        "dggs": {
            "name": "igeo7",
            "refinement_level": 12,
            "indexing_scheme": "z7int",
            "dggs_vert0_lon": 11.2,
            "ellipsoid": {
                "name": "WGS84",
                "semi_major_axis": 6378137.0,
                "inverse_flattening": 298.257223563,
            },
            "subzone_layout": {
                "layout": "ancestor_subzone",
                "version": 1,
                "writer": "subzarr",
                "ancestor_level": 5,
                "ancestor_dimension": "ancestor",
                "ancestor_count": 168072,
                "ancestor_order": "ascending_id",
                "subzone_dimension": "subzone",
                "subzone_count": 823543,
                "subzone_order": "ascending_id",
                "padding": "trailing_fill",
                "padding_fill_value": "NaN",
                "chunk_shape": [1, 823543],
                "variables": ["elevation"],
                "ancestor_coordinate": "ancestor_cell_ids",
            },
        }
    }
    layer, ids = group["elevation"], group["ancestor_cell_ids"]
    assert (layer.shards, layer.chunks, "_ARRAY_DIMENSIONS" in layer.attrs) == (
        (1, 823543),
        (1, 16807),
        False,
    )
    assert subzarr.IGeo7().to_text(ids[12036]) == "0061154"
    assert ids.attrs.asdict() == {"grid_name": "igeo7", "level": 5}


def test_a_store_of_the_finest_level_opens_like_any_other(tmp_path):
    store = subzarr.create(tmp_path, subzarr.Layout(20, 17), {"a": "float32"})
    store.write_column(10**15, values := noise(343))
    assert subzarr.open(tmp_path)["a"][store.layout.start(10**15) + 5] == values[5]


def test_a_column_is_one_object_and_empty_is_not_missing(tmp_path):
    store = subzarr.create(tmp_path, SMALL, {"a": "float32", "b": "int16"})
    before = files(tmp_path)
    store.write_column("0001", {"a": np.full(49, np.nan)})
    assert dict(files(tmp_path).items() - before.items()).keys() == {tmp_path / "a/c.1.0"}
    assert (tmp_path / "a/c.1.0").stat().st_size < 100
    assert list(store.stored_columns()) == [1]
    assert set(store.read_column(2, "b")) == {-32768}


def test_a_pentagon_is_padded_on_disk_and_not_in_the_view(anywhere):
    store = subzarr.create(anywhere, SMALL, {"a": "float32"})
    store.write_column(0, first := noise(41))
    store.write_column(1, second := noise(49, seed=1))
    assert np.array_equal(
        zarr.open_group(anywhere, mode="r")["a"][0], [*first, *[np.nan] * 8], equal_nan=True
    )
    assert np.array_equal(store["a"][:90], [*first, *second])
    assert store["a"].chunks[0][:2] == (41, 49)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        (
            0,
            {"a": noise(49)},
            "column_length: declared 41 cells in column 0, observed a of shape \\(49,\\)",
        ),
        (1, {"a": noise(49), "b": noise(49)}, "does not fit uint8"),
        (1, {"a": np.full(49, 1e300)}, "does not fit float32"),
        (1, {"a": noise(49), "c": noise(49)}, "no layer 'c'"),
        (1, noise(49), "name a layer"),
        (492, noise(49), "no column 492"),
        (-1, noise(49), "no column -1"),
        ("001", noise(49), "level 1, not level 2"),
    ],
)
def test_a_bad_write_changes_nothing(tmp_path, column, values, message):
    store = subzarr.create(tmp_path, SMALL, {"a": "float32", "b": "uint8"})
    with pytest.raises(subzarr.InputError, match=message):
        store.write_column(column, values)
    assert not len(store.stored_columns())


def test_reading_stores_and_views_refuse_writes(tmp_path):
    store = subzarr.create(tmp_path, SMALL, {"a": "float32"})
    with pytest.raises(subzarr.InputError, match="write_column"):
        store["a"][0] = 1
    with pytest.raises(subzarr.InputError, match="r\\+"):
        subzarr.open(tmp_path).write_column(1, noise(49))


def test_write_is_create_and_write_column(tmp_path):
    cells, values = np.concatenate([SMALL.cells(0), SMALL.cells(77)]), noise(90)
    order = np.random.default_rng(0).permutation(90)
    subzarr.write(tmp_path / "a", cells[order], {"h": values[order]}, ancestor_level=2)
    store = subzarr.create(tmp_path / "b", SMALL, {"h": "float32"})
    store.write_column(0, values[:41])
    store.write_column(77, values[41:])
    assert objects(tmp_path / "a") == objects(tmp_path / "b")
    for wrong, check in (
        (cells[:-1], "incomplete_subtree"),
        (np.append(cells[:-1], cells[0]), "duplicate_cell"),
    ):
        with pytest.raises(subzarr.FormatError, match=check):
            subzarr.write(tmp_path / "c", wrong, {"h": values[: len(wrong)]}, ancestor_level=2)
    assert not (tmp_path / "c").exists()


def test_racing_creators_make_one_store(anywhere):
    def create(level):
        try:
            return subzarr.create(anywhere, subzarr.Layout(level, 2), {"a": "float32"}).layout.level
        except subzarr.FormatError:
            return None

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(create, [4, 5] * 4))
    assert results.count(subzarr.open(anywhere).layout.level) == results.count(None) == 4


def test_a_creation_that_was_cut_short_is_finished(tmp_path):
    subzarr.create(tmp_path, SMALL, {"a": "float32"})
    whole = objects(tmp_path)
    (tmp_path / "a/zarr.json").unlink()
    subzarr.create(tmp_path, SMALL, {"a": "float32"})
    assert objects(tmp_path) == whole


@pytest.mark.parametrize("name", ["notes.txt", "zarr.json", "photos/a.jpg"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = files(tmp_path)
    with pytest.raises(subzarr.InputError, match="holds"):
        subzarr.create(tmp_path, SMALL, {"a": "float32"})
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("key", "old", "new", "check"),
    [
        ("zarr.json", '"igeo7"', '"s2"', "name"),
        ("zarr.json", '"igeo7"', '"h3"', "ellipsoid"),
        ("zarr.json", '"igeo7"', '"healpix"', "indexing_scheme"),
        ("zarr.json", '"version": 1', '"version": 3', "version"),
        ("zarr.json", '"ascending_id"', '"random"', "ancestor_order"),
        ("zarr.json", '"trailing_fill"', '"leading"', "padding"),
        ("zarr.json", "492", "491", "ancestor_count"),
        ("zarr.json", '"subzone_count": 49', '"subzone_count": 41', "subzone_count"),
        ("zarr.json", "11.2", "11.25", "placement"),
        ("a/zarr.json", "492", "490", "a shape"),
        ("a/zarr.json", '"subzone"', '"cells"', "a dimensions"),
    ],
)
def test_wrong_metadata_is_refused_by_name(tmp_path, key, old, new, check):
    subzarr.create(tmp_path, SMALL, {"a": "float32"})
    (tmp_path / key).write_text((tmp_path / key).read_text().replace(old, new))
    with pytest.raises(subzarr.FormatError, match=r"declared .* observed") as caught:
        subzarr.open(tmp_path)
    assert caught.value.check == check


def test_a_store_with_no_placement_is_on_the_sphere(tmp_path):
    subzarr.create(tmp_path, SMALL, {"a": "float32"})
    root = json.loads((tmp_path / "zarr.json").read_text())
    del root["attributes"]["dggs"]["ellipsoid"], root["attributes"]["dggs"]["dggs_vert0_lon"]
    (tmp_path / "zarr.json").write_text(json.dumps(root))
    assert subzarr.open(tmp_path).layout.grid.name == "sphere"


def test_every_flipped_bit_and_every_cut_is_noticed(tmp_path):
    subzarr.create(tmp_path, SMALL, {"a": "float32"}).write_column(1, noise(49))
    good = (path := tmp_path / "a/c.1.0").read_bytes()
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(subzarr.DamagedError, match=r"a/c\.1\.0"):
                subzarr.open(tmp_path)["a"][41:90]


@pytest.mark.parametrize("profile", ["default", "julia"])
def test_plain_xarray_opens_it_without_a_warning(tmp_path, profile):
    store = subzarr.create(
        tmp_path, subzarr.Layout(4, 2, "sphere"), {"a": "float32"}, profile, overviews=[3]
    )
    store.write_column(1, values := noise(49))
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(xarray.open_zarr(tmp_path)["a"][1], values)


def test_other_targets(minio):
    for url, options in (
        (f"memory://{uuid.uuid4()}", None),
        (f"s3://{minio.bucket}/{uuid.uuid4()}", minio.storage_options),
    ):
        subzarr.create(url, SMALL, {"a": "float32"}, storage_options=options).write_column(
            1, noise(49)
        )
        assert np.array_equal(subzarr.open(url, storage_options=options).read_column(1), noise(49))


@pytest.mark.parametrize(
    ("url", "package"), [("gs://bucket/a", "gcsfs"), ("az://bucket/a", "adlfs")]
)
def test_a_missing_package_is_named(monkeypatch, url, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(subzarr.InputError, match=f"pip install {package}"):
        subzarr.open(url)
