import json
import shutil

import numcodecs
import numpy as np
import pytest
import tensorstore
import xarray
import xxhash
import zarr
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.format.profiles import BUILT_IN
from subzarr.store import column_store
from subzarr.tasks.work import narrowing
from tests.grids import H3_GRID, HEALPIX, IGEO7
from tests.helpers import ROOT, noise
from tests.layout.foreign import write_like_julia

LAYOUT = subzarr.Layout(7, 1, "sphere")
CELLS = np.concatenate([LAYOUT.cells(0), LAYOUT.cells(9)])
VALUES = noise(len(CELLS))
VALUES[20_000:60_000] = np.nan


def store_of(url, values=VALUES, level=1, profile="default"):
    return subzarr.write(
        url, CELLS, {"a": values}, ancestor_level=level, grid="sphere", profile=profile
    )


@pytest.mark.parametrize("profile", BUILT_IN)
def test_zarr_and_tensorstore_read_what_we_write_and_we_theirs(tmp_path, profile):
    store = store_of(tmp_path, profile=profile)
    spec = {"driver": "zarr" if profile == "julia" else "zarr3", "kvstore": f"file://{tmp_path}/a/"}
    theirs, plain = tensorstore.open(spec).result(), zarr.open_group(tmp_path, mode="r+")["a"]
    for column in (theirs[0].read().result(), plain[0]):
        assert np.array_equal(column[:98041], VALUES[:98041], equal_nan=True)
    theirs[3] = plain[4] = VALUES[-(7**6) :]
    assert np.array_equal(store.read_column(3), VALUES[-(7**6) :])
    assert store["a"][LAYOUT.start(4) + 77] == store["a"][LAYOUT.start(3) + 77] == VALUES[77 - 7**6]


def test_a_users_profile_takes_the_first_rule_and_then_its_base(tmp_path):
    (tmp_path / "mine.toml").write_bytes(
        b'\xef\xbb\xbfbase = "fast"\r\n[[rules]]\r\ndtype = "*int*"\r\n'
        b'dimensions = ["ancestor", "subzone"]\r\n'
        b'sharded = false\r\ncompressor = "zstd"\r\nlevel = 19\r\n'
        b'[[rules]]\r\ndtype = "uint8"\r\nchunk_depth = 2\r\n'
    )
    store = subzarr.create(
        tmp_path / "s",
        LAYOUT,
        {"a": "uint8", "b": "float32"},
        tmp_path / "mine.toml",
        overviews=[5],
    )
    codecs = {
        name: (array.codec.chunk_length, str(array.codec))
        for name, array in column_store(store).arrays.items()
    }
    assert codecs["a"] == (7**6, "zstd 19, crc32c")
    assert codecs["a_ovr5"] == (49, "blosc lz4 5, shuffle, crc32c")
    assert codecs["b"] == (7**5, "blosc lz4 5, shuffle, crc32c")
    store.write_column(1, {"a": np.arange(7**6) % 200})
    assert zarr.open_group(tmp_path / "s", mode="r")["a"][1, 201] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "default"\n[[rules]\n', "line 2"),
        ('base = "best"', "base: "),
        ("rule = []", "rule: "),
        ("", "base: "),
        ("[[rules]]\n[[rules]]\nname = 'elevation'", "rules 2 name"),
        ("[[rules]]\nlevel = 12", "above 9"),
        ("[[rules]]\ndtype = 'flaot32'", "matches no type"),
        ("[[rules]]\ndimensions = ['x']", "match no array"),
        ('base = "julia"\n[[rules]]\nsharded = true', "sharded"),
        ('base = "julia"', "needs the sphere grid"),
    ],
)
def test_a_bad_profile_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(subzarr.InputError, match=message):
        subzarr.create(
            tmp_path / "s", subzarr.Layout(7, 1), {"a": "float32"}, tmp_path / "bad.toml"
        )
    assert not (tmp_path / "s").exists()


def test_the_julia_profile_writes_that_packages_form(tmp_path):
    store_of(tmp_path, profile="julia")
    documents = json.loads((tmp_path / ".zmetadata").read_text())["metadata"]
    assert documents["a/.zattrs"]["_ARRAY_DIMENSIONS"] == ["ancestor", "subzone"]
    assert documents["a/.zarray"]["compressor"]["id"] == "blosc"
    assert len(numcodecs.Blosc().decode((tmp_path / "a/9.0").read_bytes())) == 4 * 7**6


def test_a_store_made_elsewhere_opens_reads_and_takes_columns(tmp_path):
    written = write_like_julia(tmp_path)
    store = subzarr.open(tmp_path, "r+")
    assert store.layout == subzarr.Layout(4, 2, "sphere")
    assert np.array_equal(store["height"][:90], written)
    store.write_column(5, noise(49))
    assert np.array_equal(zarr.open_group(tmp_path, mode="r")["height"][5], noise(49))


@pytest.mark.parametrize("name", ["v3.zarr", "v2.zarr"])
def test_stores_of_format_version_1_always_open(tmp_path, cli, name):
    store = subzarr.open(shutil.copytree(ROOT / "tests/data" / name, tmp_path / name))
    assert store.sample(10.5, 46.5)["value"] == pytest.approx(465, abs=1)
    assert subzarr.layer_hash(store, "value", recompute=True) == "49a28eb200061ffba59abf973044eae3"
    facts = json.loads(cli("status", store.url, "--json").out)
    assert (facts["planned"], facts["current"], facts["last_run"]["kind"]) == (3, 3, "build")


def test_a_store_of_format_version_2_always_opens(tmp_path):
    store = subzarr.open(shutil.copytree(ROOT / "tests/data/version2.zarr", tmp_path / "s"))
    found = {name: values.tolist() for name, values in store.sample(10.2, 46.5).items()}
    assert (found["cover"], found["cover_fractions"], found["mine"]) == (1, [1, 0], 9)
    assert (found["rain"][2], found["rain"][34]) == ([2, 102], [34, 134])
    assert str(store.coordinates["time"][34]) == "2024-02-04 00:00:00"
    for recompute in (False, True):
        assert subzarr.layer_hash(store, "rain", recompute) == "40beeb7144c1efd0c82a57eea73ffe5b"
    status = subzarr.status(store)
    assert (status.planned, status.current) == (2, 2)


@pytest.mark.parametrize(
    ("name", "grid", "values", "digest"),
    [
        ("healpix", "healpix-wgs84", (50.38167, 53.704544), "319c4517d6989ae25fb8cd75379e7d40"),
        ("h3", "h3", (45.029694, 49.595345), "49667641cf4b29e976ff91c8637e9704"),
    ],
)
def test_stores_of_the_other_grids_always_open(name, grid, values, digest):
    store = subzarr.open(ROOT / f"tests/data/{name}.zarr")
    assert store.layout.grid.name == grid and not subzarr.status(store).stale
    for level, value in zip((None, store.layout.ancestor_level), values, strict=True):
        assert store.sample(10.52, 46.52, level=level)["value"] == np.float32(value)
    assert subzarr.layer_hash(store, "value") == subzarr.layer_hash(store, "value", True) == digest


def test_a_hash_is_the_same_however_it_is_stored(tmp_path):
    stores = [store_of(tmp_path / profile, profile=profile) for profile in BUILT_IN]
    stores += [store_of(tmp_path / str(level), level=level) for level in (2, 3, 4)]
    hashes = {subzarr.layer_hash(store, "a") for store in stores}
    assert hashes == {subzarr.content_hash(VALUES, CELLS), subzarr.content_hash(stores[0]["a"][:])}
    assert len(hashes) == 1


def test_a_hash_covers_values_type_and_byte_order_but_not_the_spelling_of_nan():
    other_nan, one_bit = VALUES.copy(), VALUES.copy()
    other_nan.view("u4")[20_000] = 0xFFC00001
    one_bit.view("u4")[5] ^= 1
    variants = [
        VALUES,
        one_bit,
        VALUES.astype("f8"),
        VALUES.astype(">f4"),
        VALUES.view("i4"),
        np.roll(VALUES, 1),
    ]
    assert len({subzarr.content_hash(values, CELLS) for values in variants}) == len(variants)
    assert subzarr.content_hash(other_nan, CELLS) == subzarr.content_hash(VALUES, CELLS)


@pytest.mark.parametrize(("grid", "leaf"), [(IGEO7, 4), (HEALPIX, 6), (H3_GRID, 4)], ids=repr)
def test_the_hash_is_the_one_that_the_format_describes(grid, leaf):
    values = noise(count := grid.count(leaf + (above := grid is not H3_GRID)))
    rest = iter(values)

    def node(cell, height):
        if not height:
            return xxhash.xxh3_128_digest(
                np.fromiter(rest, "f4", len(grid.descendants(cell, leaf)))
            )
        return xxhash.xxh3_128_digest(b"".join(node(c, height - 1) for c in grid.children(cell)))

    whole = f"<f4 {count} ".encode() + b"".join(node(base, above) for base in grid.bases())
    assert subzarr.content_hash(values, grid=grid.name) == xxhash.xxh3_128_hexdigest(whole)


def test_an_empty_column_hashes_like_a_missing_one(tmp_path):
    store = store_of(tmp_path)
    before = subzarr.layer_hash(store, "a")
    store.write_column(30, np.full(LAYOUT.column_length(30), np.nan))
    assert subzarr.layer_hash(store, "a") == before


def test_diff_names_columns_and_amounts(tmp_path, cli):
    changed = VALUES.copy()
    changed[-1] += 2.5
    changed[-2] = np.nan
    store_of(tmp_path / "a")
    store_of(tmp_path / "same", level=2, profile="julia")
    store_of(tmp_path / "b", changed)
    assert "No column differs" in cli("diff", tmp_path / "a", tmp_path / "same").out
    (row,) = json.loads(cli("diff", tmp_path / "a", tmp_path / "b", "--json", status=1).out)[
        "columns"
    ]
    assert (row["ancestor"], row["cells"], row["only_in_a"], round(row["max_difference"], 3)) == (
        "014",
        2,
        1,
        2.5,
    )
    assert "014" in cli("diff", tmp_path / "a", tmp_path / "b", status=1).out


@pytest.mark.parametrize("profile", ["default", "julia"])
def test_quantised_values_are_within_half_a_step_and_plain_xarray_decodes_them(tmp_path, profile):
    store = subzarr.create(
        tmp_path, LAYOUT, {"a": subzarr.Layer("float32").quantised(0.01)}, profile
    )
    store.write_column(0, values := VALUES[:98041] - 500)
    plain = xarray.open_zarr(tmp_path)["a"]
    assert (plain.attrs["packing"]["lossy"], plain.attrs["packing"]["max_error"]) == (True, 0.005)
    for decoded in (plain[0, :98041].values, store.read_column(0)):
        assert np.array_equal(np.isnan(decoded), np.isnan(values))
        assert np.nanmax(abs(decoded - values)) <= 0.005 + 1e-12
    for extreme in (3e7, -21474836.48, np.inf):
        with pytest.raises(subzarr.InputError, match="out of range"):
            store.write_column(1, np.full(7**6, extreme))


@pytest.mark.parametrize(
    ("values", "dtype", "stored"),
    [
        ([0, 100, np.nan], "float32", "int8"),
        ([0, 1, 255], "float32", "int16"),
        ([0, 254], "int32", "uint8"),
        ([5000.25, 5010.5], "float32", "uint8"),
        ([-12.34, 300.01], "float32", "int16"),
        ([1000, 3000, 101000], "int32", "uint8"),
        ([np.float32(0.1234567), 2.0**70], "float64", "float32"),
        ([0.1234567, 9e9], "float32", "float32"),
        ([-0.0, 1], "float32", "float32"),
        ([np.inf, 1], "float32", "float32"),
    ],
)
def test_narrowing_finds_the_smallest_exact_type(values, dtype, stored):
    layer, values = subzarr.Layer(dtype), np.array(values, dtype)
    narrow, why = narrowing.narrowed(
        layer, narrowing.fit_of(layer, values[:1]) & narrowing.fit_of(layer, values[1:])
    )
    assert narrow.stored_dtype == stored
    assert why.startswith("stays") == (stored == dtype)
    assert narrow.decode(narrow.encode(values)).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "layer", [subzarr.Layer("float32"), subzarr.Layer("float32").quantised(0.01)]
)
def test_a_narrowed_layer_refuses_what_it_would_round(layer):
    narrow, _ = narrowing.narrowed(layer, narrowing.fit_of(layer, np.array([1, 2], layer.dtype)))
    with pytest.raises(subzarr.InputError, match="does not fit"):
        narrow.encode([1.3])


@given(
    st.lists(st.integers(-70000, 70000), min_size=1),
    st.sampled_from([1, 3, 0.25, 0.1, 0.001]),
    st.sampled_from(["f4", "f8"]),
)
def test_narrowing_never_changes_a_value(codes, step, dtype):
    layer, values = subzarr.Layer(dtype), (np.array(codes) * step).astype(dtype)
    narrow, _ = narrowing.narrowed(layer, narrowing.fit_of(layer, values))
    assert narrow.decode(narrow.encode(values)).tobytes() == values.tobytes()


@pytest.mark.parametrize("profile", ["default", "unsharded"])
def test_the_layout_report_matches_requests_counted_on_minio(s3, proxy, cli, profile):
    layout = subzarr.Layout(11, 4)
    store = subzarr.create(s3, layout, {"a": "float32"}, profile)
    for column in np.unique(
        layout.locate(layout.grid.cell_at([10, 10.5, 11], [46, 46.5, 47], 11))[0]
    ):
        store.write_column(column, noise(layout.capacity))
    (layer,) = json.loads(cli("layout", s3, "--at", "10.5,46.5", "--json").out)["layers"]
    assert [window["window"] for window in layer["windows"]] == ["point", "1 km", "10 km", "100 km"]
    for window in layer["windows"]:
        fresh, cost = subzarr.open(s3), window["costs"]["store"]
        proxy.requests.clear()
        needed = (
            [fresh.sample(10.5, 46.5)]
            if window["window"] == "point"
            else fresh.read(bbox=window["bbox"]).cells
        )
        # A missing column's reply is a short error document.
        fetched = sum(request.size for request in proxy.requests if request.size > 700)
        assert (len(proxy.requests), fetched, len(needed)) == (
            cost["requests"],
            cost["bytes"],
            cost["needed"],
        )
        assert cost == window["costs"][profile]
