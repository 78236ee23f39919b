"""Whatever happens to a run, at most a rerun gives the bits of a clean build."""

import json
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

import distributed
import psutil
import pytest

import subzarr
from subzarr.infra.minio import Minio
from subzarr.layout.targets import Target
from tests.helpers import FEW, MANY, build, finish, last_run, objects, start, task_runs, wait_until

pytestmark = pytest.mark.usefixtures("prefect")


def written(url):
    return sum(name.endswith(".0") for name in Target(url).listing("elevation"))


def midway(process, url, columns=3):
    wait_until(lambda: written(url) >= columns or process.poll() is not None)
    assert process.poll() is None, process.communicate()


def assert_no_torn_column(url, clean):
    found = objects(url)
    assert all(data == clean[key] for key, data in found.items() if not key.endswith(".partial"))


@pytest.mark.slow
def test_kill_9_at_random_moments(anywhere, pristine, clean, cli):
    rng = random.Random(0)
    for _ in range(3):
        process = start("build", anywhere, pristine, *MANY)
        midway(process, anywhere, written(anywhere) + 1)
        time.sleep(rng.random() / 20)
        process.kill()
        process.communicate()
        assert_no_torn_column(anywhere, clean[6])
    if "://" not in anywhere:  # what a kill inside a write leaves
        shutil.copy(f"{anywhere}/zarr.json", f"{anywhere}/elevation/c.1.0.abc.partial")
    cli("build", anywhere)
    assert objects(anywhere) == clean[6]


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, ()),
        (signal.SIGTERM, ()),
        (signal.SIGKILL, ()),
        (signal.SIGTERM, ("--dask", "local", "--batch", 1)),
    ],
)
@pytest.mark.slow
def test_a_signal_stops_it_soon_and_leaves_no_process(
    tmp_path, pristine, clean, cli, monkeypatch, number, options
):
    with monkeypatch.context() as embedded:
        embedded.delenv("PREFECT_API_URL")
        process = start("build", tmp_path / "s", pristine, *MANY, *options)
    midway(process, tmp_path / "s")
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert process.wait(6) != 0
    assert family
    wait_until(lambda: not any(map(is_alive, family)), 6)
    assert "Traceback" not in process.communicate()[1]
    assert_no_torn_column(tmp_path / "s", clean[6])
    cli("build", tmp_path / "s")
    assert objects(tmp_path / "s") == clean[6]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_minio_stopped_and_restarted(tmp_path, pristine, clean, monkeypatch):
    with Minio(tmp_path / "minio") as server:
        monkeypatch.setenv("SUBZARR_STORE_OPTIONS", json.dumps(server.storage_options))
        process = start("build", url := "s3://subzarr/s", pristine, *MANY)
        midway(process, url)
        server.stop()
        time.sleep(3)
        server.start()
        finish(process)
        assert objects(url) == clean[6]


@pytest.mark.parametrize("fault", ["503", "hang", "lose reply"])
def test_failed_requests_are_retried(
    s3, minio, proxy, pristine, clean, cli, prefect, quick_retries, monkeypatch, fault
):
    minio.fs.put(str(pristine), f"{s3}/tiles", recursive=True)
    for variable in ("SUBZARR_STORE_OPTIONS", "SUBZARR_SOURCE_OPTIONS"):
        monkeypatch.setenv(variable, '{"config_kwargs": {"read_timeout": 1}}')
    # Enough to outlast one task attempt; aiohttp resends once on a dropped connection.
    seen, spoiled = Counter(), 6 if fault == "lose reply" else 3

    def spoil(method, path):
        """One column's first writes, and the first of some other requests."""
        seen[method, path] += 1
        if (method, path.endswith("c.12036.0")) == ("PUT", True):
            return fault if seen[method, path] <= spoiled else None
        chosen = path.endswith(("store/zarr.json", "00000001.json", "E011_00_DEM.tif"))
        return fault if chosen and seen[method, path] == 1 else None

    proxy.fault = spoil
    cli("build", f"{s3}/store", f"{s3}/tiles", *FEW)
    tasks = task_runs(prefect, last_run(prefect), written(f"{s3}/store"))
    assert [task.name for task in tasks if task.run_count > 1] == ["write 0061154"]
    assert (
        sum(
            count
            for (method, path), count in seen.items()
            if method == "PUT" and "c.12036." in path
        )
        == spoiled + 1
    )
    assert objects(f"{s3}/store") == clean[5]


def test_a_column_that_keeps_failing_stops_no_other(s3, proxy, pristine, clean, cli, quick_retries):
    proxy.fault = lambda method, path: "503" if "c.12036." in path else None
    assert "0061154: " in cli("build", s3, pristine, *FEW, "--batch", 5, status=1).err
    proxy.fault = lambda method, path: None
    assert cli("status", s3, "--list", "missing").out == "0061154\n"
    cli("backfill", s3)
    assert objects(s3) == clean[5]


def test_a_long_outage_ends_the_run(s3, proxy, pristine, cli, quick_retries, monkeypatch):
    monkeypatch.setattr("subzarr.flows.fan_out._OUTAGE", 2)
    proxy.fault = lambda method, path: "503" if "/elevation/c." in path else None
    report = json.loads(cli("build", s3, pristine, *FEW, "--workers", 1, "--json", status=1).out)
    assert len(report["failures"]) == report["planned"]
    assert sum("not tried" in failure["cause"] for failure in report["failures"]) > 15


def test_a_source_that_is_down_is_retried_and_never_fill(
    tmp_path, s3, minio, proxy, pristine, clean, cli, quick_retries
):
    minio.fs.put(str(pristine), s3, recursive=True)
    reads = Counter()

    def down_after_its_header(method, path):
        reads[path] += method == "GET"
        return "503" if path.endswith("E011_00_DEM.tif") and 1 < reads[path] < 12 else None

    proxy.fault = down_after_its_header
    cli("build", tmp_path / "s", s3, *FEW)
    assert max(reads.values()) >= 12
    assert objects(tmp_path / "s") == clean[5]


@pytest.mark.slow
def test_dask_gives_the_same_bits_even_if_a_worker_is_killed(tmp_path, pristine, clean):
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        process = start(
            "build",
            tmp_path / "s",
            pristine,
            *MANY,
            "--dask",
            cluster.scheduler_address,
            "--batch",
            4,
        )
        midway(process, tmp_path / "s")
        psutil.Process(cluster.workers[0].pid).kill()
        finish(process)
    assert objects(tmp_path / "s") == clean[6]


def test_a_local_dask_cluster(tmp_path, pristine, clean):
    finish(start("build", tmp_path / "s", pristine, *FEW, "--dask", "local"))
    assert objects(tmp_path / "s") == clean[5]


@pytest.mark.slow
def test_two_builds_racing_on_one_store(anywhere, pristine, clean, cli):
    for process in [start("build", anywhere, pristine, *MANY) for _ in range(2)]:
        finish(process)
    assert objects(anywhere) == clean[6]
    assert "Nothing to write" in cli("build", anywhere).out


def test_a_full_disk(tmp_path, pristine, clean, cli):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        assert "No space left on device" in cli("build", disk, pristine, *FEW, status=1).err
        assert written(disk) and objects(disk).items() < clean[5].items()
        subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
        cli("build", disk)
        assert objects(disk) == clean[5]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("variable", "value", "bucket", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "subzarr", "check the keys"),
        ("AWS_ACCESS_KEY_ID", "wrong", "subzarr", "check the keys"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9", "subzarr", "is the endpoint right"),
        ("AWS_DEFAULT_REGION", "us-east-1", "no-such-bucket", "the bucket does not exist"),
    ],
)
@pytest.mark.parametrize("role", ["store", "source", "reading"])
def test_storage_that_cannot_be_used_gives_one_clear_error(
    tmp_path, s3, pristine, cli, monkeypatch, role, variable, value, bucket, message
):
    monkeypatch.setenv(variable, value)
    url = f"s3://{bucket}/a"
    command = {
        "store": ["build", url, pristine],
        "source": ["build", tmp_path / "s", url],
        "reading": ["sample", url, "--at", "0,0"],
    }
    (line,) = cli(*command[role], status=1 if "ENDPOINT" in variable else 2).err.splitlines()
    assert url in line and message in line


def test_a_store_that_goes_away_is_an_error_and_not_fill(tmp_path, minio, s3, pristine):
    minio.fs.call_s3("create_bucket", Bucket="doomed")
    stores = [build(url, pristine, level=8) for url in (tmp_path / "s", "s3://doomed/s")]
    shutil.rmtree(tmp_path / "s")
    for key in minio.fs.find("doomed"):
        minio.fs.rm_file(key)
    minio.fs.call_s3("delete_bucket", Bucket="doomed")
    for store in stores:
        for level in (None, 0):
            with pytest.raises(subzarr.AccessError):
                store.sample(10.5, 46.5, level=level)
