"""Whatever happens to a run, at most a rerun gives the bits of a clean build."""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack

import distributed
import psutil
import pytest
from prefect.client.schemas.filters import FlowRunFilter

import subzarr
from subzarr import jit
from subzarr.infra.minio import Minio
from subzarr.infra.synthetic import write_tiles
from subzarr.layout.records.history import read_history
from subzarr.layout.targets import Target
from tests.helpers import FEW, MANY, build, finish, last_run, objects, start, task_runs, wait_until
from tests.proxy import Proxy

pytestmark = pytest.mark.usefixtures("prefect")


class Gate:
    """Tiles on MinIO. Requests for one of them wait, once the first few have passed.

    So a run cannot end before a test has done its harm, however slow the machine is.
    """

    def __init__(self, url, proxy):
        self.url, self.passing, self.arrivals = url, 1, []  # the first request is for the header
        self._changed = threading.Condition()
        proxy.fault = self._hold

    def _hold(self, method, path):
        if method == "GET" and path.endswith("E012_00_DEM.tif"):
            with self._changed:
                self.arrivals.append(path)
                number = len(self.arrivals)
                self._changed.wait_for(lambda: number <= self.passing)

    @property
    def holding(self):
        return max(len(self.arrivals) - self.passing, 0)

    def let_pass(self, count=10**9):
        with self._changed:
            self.passing += count
            self._changed.notify_all()


@pytest.fixture
def gate(minio, pristine, tmp_path, monkeypatch):
    minio.fs.put(str(pristine), url := f"s3://{minio.bucket}/{tmp_path.name}", recursive=True)
    with Proxy(minio.port) as proxy:
        patient = {"endpoint_url": proxy.endpoint, "config_kwargs": {"read_timeout": 3600}}
        monkeypatch.setenv("SUBZARR_SOURCE_OPTIONS", json.dumps(minio.storage_options | patient))
        yield (gate := Gate(url, proxy))
        gate.let_pass()


def written(url):
    return sum(name.endswith(".0") for name in Target(url).listing("elevation"))


def midway(process, gate, url):
    """Wait until some columns are written, and a task is held with others still to do."""
    wait_until(lambda: gate.holding and written(url), process)


def assert_unfinished_but_not_torn(url, clean):
    found = {key: data for key, data in objects(url).items() if not key.endswith(".partial")}
    assert found.items() < clean.items()


@pytest.mark.slow
def test_kill_9_at_random_moments(anywhere, gate, clean, cli):
    rng = random.Random(0)
    for _ in range(2):
        before, process = written(anywhere), start("build", anywhere, gate.url, *MANY)
        wait_until(lambda: written(anywhere) > before or gate.holding, process)  # noqa: B023
        time.sleep(rng.random() / 20)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        gate.let_pass(gate.holding)
        assert_unfinished_but_not_torn(anywhere, clean[6])
        with pytest.raises(subzarr.MissingError):
            subzarr.open(anywhere).read()
    if "://" not in anywhere:  # what a kill inside a write leaves
        shutil.copy(f"{anywhere}/zarr.json", f"{anywhere}/elevation/c.1.0.abc.partial")
    gate.let_pass()
    cli("build", anywhere, "--batch", 50)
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
def test_a_signal_stops_a_run_that_is_stuck_and_leaves_no_process(
    tmp_path, gate, clean, cli, monkeypatch, number, options
):
    with monkeypatch.context() as embedded:
        embedded.delenv("PREFECT_API_URL")
        process = start("build", tmp_path / "s", gate.url, *FEW, *options)
    midway(process, gate, tmp_path / "s")
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert process.wait() != 0
    assert family
    wait_until(lambda: not any(map(is_alive, family)))
    assert "Traceback" not in process.communicate()[1]
    assert_unfinished_but_not_torn(tmp_path / "s", clean[5])
    gate.let_pass()
    cli("build", tmp_path / "s")
    assert objects(tmp_path / "s") == clean[5]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_minio_stopped_and_restarted(tmp_path, gate, clean, prefect, monkeypatch):
    def retried():
        own = FlowRunFilter(id={"any_": [last_run(prefect).id]})
        return any(task.run_count > 1 for task in prefect.read_task_runs(flow_run_filter=own))

    with Minio(tmp_path / "minio") as server:
        monkeypatch.setenv("SUBZARR_STORE_OPTIONS", json.dumps(server.storage_options))
        process = start("build", url := "s3://subzarr/s", gate.url, *FEW)
        midway(process, gate, url)
        server.stop()
        gate.let_pass()
        wait_until(retried, process)
        server.start()
        finish(process)
        assert objects(url) == clean[5]


@pytest.mark.parametrize("fault", ["503", "hang", "lose reply"])
def test_failed_requests_are_retried(
    s3, minio, proxy, pristine, clean, cli, prefect, quick_retries, monkeypatch, fault
):
    minio.fs.put(str(pristine), f"{s3}/tiles", recursive=True)
    if fault == "hang":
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
    retried = [task.name for task in tasks if task.run_count > 1]
    writes = seen["PUT", f"/{s3.removeprefix('s3://')}/store/elevation/c.12036.0"]
    if fault == "hang":  # on a busy machine, other requests time out too
        assert "write 0061154" in retried and writes > spoiled
    else:
        assert (retried, writes) == (["write 0061154"], spoiled + 1)
    assert objects(f"{s3}/store") == clean[5]


def test_a_column_that_keeps_failing_stops_no_other(s3, proxy, pristine, clean, cli, quick_retries):
    proxy.fault = lambda method, path: "503" if "c.12036." in path else None
    assert "0061154: " in cli("build", s3, pristine, *FEW, "--batch", 5, status=1).err
    proxy.fault = lambda method, path: None
    assert cli("status", s3, "--list", "missing").out == "0061154\n"
    cli("backfill", s3)
    assert objects(s3) == clean[5]


def test_a_long_outage_ends_the_run(s3, proxy, pristine, cli, quick_retries, monkeypatch):
    monkeypatch.setattr("subzarr.flows.runtime.fan_out._OUTAGE", 2)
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


def lone_worker(folder, scheduler):
    """A Dask worker that is told only of S3 and of Prefect's server, and shares no folder.

    It does use the compiled kernels, to spare the time.
    """
    folder.mkdir()
    told = ("AWS_", "PREFECT_API_", "SUBZARR_SOURCE_", "DO_NOT_TRACK", "PATH")
    environment = {name: value for name, value in os.environ.items() if name.startswith(told)}
    environment |= {
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "NUMBA_CACHE_DIR": str(jit.CACHE_ROOT.parent),
    }
    flags = (
        "--no-nanny --no-dashboard --nthreads 1 --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    )
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler, *flags.split()]
    return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)


@pytest.mark.slow
def test_dask_gives_the_same_bits_even_if_a_worker_dies_mid_task(tmp_path, s3, gate, clean):
    with ExitStack() as stack:
        cluster = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        address = stack.enter_context(cluster).scheduler_address

        def worker(name):
            stack.callback(
                (process := stack.enter_context(lone_worker(tmp_path / name, address))).kill
            )
            return process

        doomed, run = worker("doomed"), start("build", s3, gate.url, *FEW, "--dask", address)
        midway(run, gate, s3)
        doomed.kill()
        heir = worker("heir")
        wait_until(lambda: gate.holding == 2, run, heir)  # it has taken up the dead one's task
        gate.let_pass()
        finish(run)
    assert objects(s3) == clean[5]


@pytest.mark.slow
def test_a_local_dask_cluster_lets_no_stranger_in(tmp_path, gate, clean):
    process = start("build", tmp_path / "s", gate.url, *FEW, "--dask", "local")
    midway(process, gate, tmp_path / "s")
    sockets = psutil.Process(process.pid).net_connections()
    ports = [socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert ports
    for port in ports:
        with pytest.raises(OSError):
            asyncio.run(asyncio.wait_for(distributed.comm.connect(f"tcp://127.0.0.1:{port}", 1), 2))
    gate.let_pass()
    finish(process)
    assert objects(tmp_path / "s") == clean[5]


@pytest.mark.slow
def test_two_builds_racing_on_one_store(anywhere, gate, clean, cli):
    gate.passing = 0
    racers = [start("build", anywhere, gate.url, *FEW) for _ in range(2)]
    for _ in ("both have found no store", "both are writing columns"):
        wait_until(lambda: gate.holding == 2, *racers)
        gate.let_pass(2)
    gate.let_pass()
    for process in racers:
        finish(process)
    assert [run.written > 0 for run in read_history(Target(anywhere))] == [True, True]
    assert objects(anywhere) == clean[5]
    assert "Nothing to write" in cli("build", anywhere).out


def test_a_build_that_is_overtaken_by_newer_sources_fails(tmp_path, gate, minio, pristine, cli):
    slow = start("build", url := tmp_path / "s", gate.url, *FEW)
    midway(slow, gate, url)
    (newer,) = write_tiles(tmp_path / "newer", [(46, 11)], 120, lambda lon, lat: lon + lat)
    minio.fs.put(str(newer), f"{gate.url}/{newer.parent.name}/{newer.name}")
    slow.send_signal(signal.SIGSTOP)
    gate.let_pass()
    cli("build", url)
    slow.send_signal(signal.SIGCONT)
    assert "another run changed" in finish(slow, 1)
    cli("build", url)
    assert objects(url) == objects(
        build(tmp_path / "fresh", gate.url, level=10, ancestor_level=5).url
    )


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
