"""Limits, permissions, passwords and hostile files."""

import errno
import gzip
import json
import os
import shutil
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import subzarr
from subzarr import limits, memory
from subzarr.infra.prefect_server import prefect_server
from subzarr.store import column_store
from subzarr.tasks.planning.workers import worker_count
from subzarr.tasks.work import write
from tests.helpers import FEW, MANY, at, build, constant, contents, noise, objects

GIB = 1 << 30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives a function that lays out control groups on a machine of 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)

    def lay_out(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return lay_out


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": GIB}),
        (
            "0::/slurm/job_7/step_0",
            {
                "slurm/job_7/cpu.max": "200000 100000",
                "slurm/job_7/memory.max": GIB,
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "slurm/job_7/step_0/memory.max": "max",
            },
        ),
        (
            "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 200000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": GIB,
            },
        ),
    ],
    ids=["version 2", "version 2, nested", "version 1"],
)
def test_control_groups_limit_cores_and_memory(machine, membership, files):
    machine(membership, files)
    assert (limits.core_count(), limits.memory_size()) == (2, GIB)


def test_no_limit_and_slurms_own(machine, monkeypatch):
    machine("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert limits.core_count() == 64
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert (limits.core_count(), limits.memory_size()) == (3, GIB)


def test_workers_are_as_many_as_fit_and_plan_refuses_what_cannot(
    tmp_path, machine, cli, monkeypatch
):
    monkeypatch.setattr(memory, "budget", lambda: GIB // 2)
    assert worker_count(None, subzarr.Layout(12, 5), 1) == 6
    source = constant(tmp_path / "a.tif", 1)
    for options in (["--ancestor-level", 3], ["--workers", 7]):
        assert "too large for memory" in cli("plan", source, "--level", 12, *options, status=2).err


@pytest.mark.parametrize("batch", [1, 20])
@pytest.mark.parametrize("code", ["403", "ExpiredToken"])
def test_keys_that_expire_stop_the_run_soon_with_one_cause(
    s3, proxy, pristine, clean, cli, prefect, monkeypatch, batch, code
):
    computed, compute = [], write.compute
    monkeypatch.setattr(write, "compute", lambda p, c, f: computed.append(c) or compute(p, c, f))
    proxy.fault = lambda method, path: code if len(computed) > 5 else None
    result = cli("build", s3, pristine, *MANY, "--workers", 1, "--batch", batch, "--json", status=1)
    report = json.loads(result.out)
    assert len({failure["cause"] for failure in report["failures"]}) == 1
    assert len(report["failures"]) + report["written"] == report["planned"] > 70
    assert len(computed) == len(set(computed)) < 15
    assert "check the keys" in result.err
    proxy.fault = lambda method, path: None
    cli("build", s3)
    assert objects(s3) == clean[6]


def test_a_run_in_which_every_write_fails_says_so(s3, proxy, pristine, cli, prefect):
    proxy.fault = lambda method, path: "403" if "/elevation/c." in path else None
    result = cli("build", s3, pristine, *FEW, status=1)
    assert "FAILED: 21 columns" in result.out and "AccessDenied" in result.err
    with pytest.raises(subzarr.MissingError):
        at(subzarr.open(s3), 10.5, 46.5)


def test_no_permission_to_create_gives_the_storages_reason(s3, proxy, pristine, cli, prefect):
    proxy.fault = lambda method, path: "403" if method == "PUT" else None
    assert "AccessDenied" in cli("build", s3, pristine, *FEW, status=2).err


def test_a_disk_with_no_hard_links(tmp_path, monkeypatch):
    def link(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "link", link)
    store = build(tmp_path / "s", constant(tmp_path / "a.tif", 1), level=7)
    assert at(store, 10.5, 46.5) == 1
    answers = [b"first", None]  # as if a racing run had just got there
    monkeypatch.setattr(column_store(store).target, "get", lambda key: answers.pop())
    assert column_store(store).target.put_new("zarr.json", b"second") == b"first"
    assert subzarr.open(store.url).layers


def test_every_object_is_synced_before_it_is_in_place(tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino) or fsync(fd))
    build(tmp_path / "s", constant(tmp_path / "a.tif", 1), level=7)
    files = contents(tmp_path / "s")
    assert {path.stat().st_ino for file in files for path in (file, file.parent)} <= synced


def test_the_server_wants_its_password_and_allows_no_foreign_origin(prefect_api):
    url, owner = prefect_api["PREFECT_API_URL"], prefect_api["PREFECT_API_AUTH_STRING"].split(":")
    with httpx.Client(trust_env=False, timeout=None) as client:
        statuses = [
            client.post(f"{url}/block_documents/count", auth=auth).status_code
            for auth in (None, (owner[0], "guess"), tuple(owner))
        ]
        origin = {"Origin": "http://foreign.invalid", "Access-Control-Request-Method": "POST"}
        reply = client.options(f"{url}/flow_runs/", headers=origin)
    assert statuses == [401, 401, 200] and "access-control-allow-origin" not in reply.headers


@pytest.mark.slow
def test_a_server_that_cannot_start_shows_its_error(monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_DATABASE_CONNECTION_URL", "sqlite+aiosqlite:////no/such/db")
    with prefect_server() as server, pytest.raises(subzarr.SubzarrError, match="unable to open"):
        server.wait_until_ready()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    return Path(build(folder / "s", constant(folder / "a.tif", 1), level=7, ancestor_level=4).url)


def test_what_macos_leaves_beside_files_is_passed_over(sound, tmp_path, cli, prefect):
    for path in contents(url := shutil.copytree(sound, tmp_path / "s")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7" + bytes(100))
    assert "Nothing to write" in cli("build", url).out
    assert "no findings" in cli("verify", url).out


def test_records_that_inflate_without_end_are_refused_unread(sound, tmp_path, cli):
    url = shutil.copytree(sound, tmp_path / "s")
    part = next((url / "records/index").iterdir())
    pq.write_table(
        pa.table({"column": pa.nulls(50_000_000, pa.int8())}), part, row_group_size=10**8
    )
    assert "is damaged" in cli("hash", url, status=1).err
    bomb = gzip.compress(bytes(1 << 24)) * 128  # 2 GiB in all
    part.unlink()
    for payload in (url / "records/payloads").iterdir():
        payload.write_bytes(bomb[: len(bomb) // 2])
    inflated, read = [], gzip.GzipFile.read
    with pytest.MonkeyPatch.context() as watching:
        watching.setattr(gzip.GzipFile, "read", lambda *a: inflated.append(len(d := read(*a))) or d)
        assert "lost or damaged" in cli("status", url, status=1).err
    assert 0 < max(inflated) < 1 << 28


@pytest.mark.parametrize("compressor", ["zstd", "gzip"])
def test_a_chunk_that_inflates_past_its_size_is_damaged(tmp_path, compressor):
    profile = tmp_path / "p.toml"
    profile.write_text(f'base = "julia"\n[[rules]]\ncompressor = "{compressor}"')
    store = subzarr.create(tmp_path / "s", subzarr.Layout(4, 2, "sphere"), {"a": "f4"}, profile)
    store.write_column(1, noise(49))
    assert np.array_equal(store.read_column(1), noise(49))
    for size in (10, 1 << 24):
        column_store(store).target.put(
            "a/1.0", bytes(column_store(store).array().codec.compressor.encode(bytes(size)))
        )
        with pytest.raises(subzarr.DamagedError):
            store.read_column(1)


def paths_in(document, path=()):
    items = document.items() if isinstance(document, dict) else enumerate(document)
    for key, value in items:
        yield (*path, key)
        if isinstance(value, dict | list) and key != "consolidated_metadata":
            yield from paths_in(value, (*path, key))


@settings(max_examples=300)
@given(st.data())
def test_edited_metadata_gives_the_same_values_or_a_clear_error(sound, data):
    file = sound / data.draw(st.sampled_from(["zarr.json", "value/zarr.json"]))
    place = document = json.loads(before := file.read_bytes())
    *parents, key = data.draw(st.sampled_from(list(paths_in(document))))
    for parent in parents:
        place = place[parent]
    place[key] = data.draw(
        st.sampled_from([None, 0, 7, -1, "", "/", "v2", "big", "int32", [], {}, [1]])
    )
    file.write_text(json.dumps(document))
    try:
        assert at(subzarr.open(sound, allow_missing=True), 10.5, 46.5) == 1
    except subzarr.FormatError as error:
        assert error.check
    finally:
        file.write_bytes(before)


def test_the_julia_profile_writes_no_key_that_its_reader_would_choke_on(tmp_path):
    layout = subzarr.Layout(4, 2, "sphere")
    subzarr.create(tmp_path, layout, {"a": "float32"}, "julia", overviews=[3])
    declared = zarr.open_group(tmp_path, mode="r").attrs["dggs"]["subzone_layout"]
    assert "overview_levels" not in declared and subzarr.open(tmp_path).overviews == (3,)
