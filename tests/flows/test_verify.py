import json
import shutil

import numpy as np
import pytest

import subzarr
from subzarr.layout.targets import Target
from subzarr.store import column_store
from subzarr.tasks.work import write
from subzarr.tasks.work.compute import Computed
from tests.helpers import FEW, build, noise, objects

pytestmark = pytest.mark.usefixtures("prefect")


def findings(cli, store, *options):
    found = json.loads(cli("verify", store, "--json", *options, status=1).out)["findings"]
    return {finding["column"]: finding["check"] for finding in found}


def test_lost_cut_flipped_and_swapped_objects_are_found_and_backfilled(
    anywhere, pristine, cli, clean
):
    store = build(anywhere, pristine, level=10, ancestor_level=5)
    assert "recomputed 8 from the sources: no findings" in cli("verify", anywhere).out
    array, target = column_store(store).array(), column_store(store).target
    stored = array.stored(target)
    lost, cut, flipped, a, b = sorted(stored, key=lambda column: -stored[column].size)[:5]
    data = {column: target.get(array.key(column)) for column in (cut, flipped, a, b)}
    target.delete(array.key(lost))
    target.put(array.key(cut), data[cut][:-9])
    target.put(array.key(flipped), bytes([data[flipped][0] ^ 4]) + data[flipped][1:])
    target.put(array.key(a), data[b])
    target.put(array.key(b), data[a])
    assert findings(cli, anywhere) == {
        lost: "missing",
        cut: "decode",
        flipped: "decode",
        a: "hash",
        b: "hash",
    }
    ids = store.layout.ancestors(sorted([cut, flipped, a, b]))
    assert cli("status", anywhere, "--list", "damaged").out.split() == ids
    before = array.stored(target)
    assert cli("backfill", anywhere, "--dry-run").out.split() == sorted(
        [*ids, store.layout.ancestors(lost)]
    )
    assert array.stored(target) == before
    cli("backfill", anywhere)
    assert len(array.stored(target).items() & before.items()) == len(stored) - 5
    assert objects(anywhere) == clean[5]
    cli("verify", anywhere)


def test_backfill_takes_named_columns_or_a_box(tmp_path, pristine, cli):
    store = build(tmp_path / "s", pristine, level=10, ancestor_level=5)
    first, second = store.stored_columns()[:2]
    report = json.loads(
        cli("backfill", store.url, "--columns", store.layout.ancestors(first), second, "--json").out
    )
    assert report["written"] == 2
    assert "no source" in cli("backfill", store.url, "--columns", "0800000", status=2).err
    for path in (tmp_path / "s/elevation").glob("c.*"):
        path.unlink()
    cli("backfill", store.url, "--bbox", "10.5,46.5,10.5,46.5")
    assert list(store.stored_columns()) == [12036]


def test_wrong_values_with_a_true_hash_are_found_by_recomputing(
    tmp_path, pristine, cli, clean, monkeypatch
):
    compute = write.compute
    with monkeypatch.context() as faulty:
        faulty.setattr(
            write,
            "compute",
            lambda plan, c, field: Computed(
                {k: v + (c == 12036) for k, v in compute(plan, c, field).values.items()}, None
            ),
        )
        build(tmp_path / "s", pristine, level=10, ancestor_level=5)
    assert findings(cli, tmp_path / "s", "--sample", 99) == {12036: "recompute"}
    for sample in (0, 1):  # until it is mended, whatever is sampled
        assert findings(cli, tmp_path / "s", "--sample", sample) == {12036: "recompute"}
    cli("build", tmp_path / "s")
    cli("verify", tmp_path / "s")
    assert objects(tmp_path / "s") == clean[5]


def test_a_build_fails_if_it_does_not_read_back_what_it_wrote(tmp_path, pristine, cli, monkeypatch):
    put = Target.put
    monkeypatch.setattr(
        Target,
        "put",
        lambda self, key, data: put(self, key, data[:-1] if "c.12036." in key else data),
    )
    assert (
        "0061154: elevation/c.12036.0 is damaged"
        in cli("build", tmp_path / "s", pristine, *FEW, status=1).err
    )


def test_padding_and_metadata_are_checked_in_a_store_with_no_records(tmp_path, cli):
    store = subzarr.create(tmp_path, subzarr.Layout(4, 2), {"a": "float32"})
    store.write_column(1, noise(49))
    assert "no hash to check" in cli("verify", tmp_path).out
    shutil.copy(tmp_path / "a/c.1.0", tmp_path / "a/c.0.0")
    (tmp_path / "ancestor_cell_ids/c.0").unlink()
    assert findings(cli, tmp_path) == {0: "decode", -1: "metadata"}
    (tmp_path / "a/zarr.json").write_text(
        (tmp_path / "a/zarr.json").read_text().replace("492", "493")
    )
    assert findings(cli, tmp_path) == {-1: "a shape"}


def test_a_store_that_is_not_writable_still_gives_its_findings(
    s3, minio, pristine, cli, monkeypatch
):
    minio.fs.call_s3("create_bucket", Bucket="published")
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": ["arn:aws:s3:::published", "arn:aws:s3:::published/*"],
    }
    minio.fs.call_s3(
        "put_bucket_policy",
        Bucket="published",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )
    column_store(build("s3://published/s", pristine, level=10, ancestor_level=5)).target.put(
        "elevation/c.12036.0", b"junk"
    )
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    result = cli("verify", "s3://published/s", status=1)
    assert "0061154" in result.err and "Could not record" in result.out


def test_overviews_are_kept_true(tmp_path, pristine, cli):
    cli("build", tmp_path / "s", pristine, *FEW, "--overviews", "7,9")
    whole = objects(tmp_path / "s")
    plain = build(tmp_path / "plain", pristine, level=10, ancestor_level=5)
    assert np.array_equal(
        subzarr.open(tmp_path / "s").read_column(12036, "elevation_ovr7"),
        plain.read(ancestor="0061154", level=7).values["elevation"],
        equal_nan=True,
    )
    (tmp_path / "s/elevation_ovr9/c.12036.0").write_bytes(b"junk")
    assert findings(cli, tmp_path / "s") == {12036: "decode"}
    cli("backfill", tmp_path / "s")
    assert objects(tmp_path / "s") == whole
