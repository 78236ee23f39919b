"""Deployed runs on one store take turns, whatever happens to the server or to one another."""

import contextvars
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.events.worker import EventsWorker
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Pending
from prefect.types.entrypoint import EntrypointType

from subzarr.flows.build import build as build_flow
from subzarr.flows.runtime import store_flow, turns
from subzarr.tasks.work import write
from tests.helpers import build, objects, wait_until


@pytest.fixture
def holed(tmp_path, pristine, monkeypatch):
    monkeypatch.setattr(turns, "_BEAT_SECONDS", 0.2)
    monkeypatch.setattr(turns, "_POLL_SECONDS", 0.1)
    store = build(tmp_path / "s", pristine, level=10, ancestor_level=5)
    (tmp_path / "s/elevation/c.12036.0").unlink()
    return store.url


class Runs:
    """Starts deployed builds on threads. Each stops before its first column until `go` is set."""

    def __init__(self, url, pool, monkeypatch):
        self.go, self.computing, self.waiting = threading.Event(), threading.Event(), []
        self._url, self._pool = url, pool
        self._deployment = build_flow.to_deployment(
            uuid.uuid4().hex,
            cron="0 2 * * *",
            parameters={"store": url},
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
        compute, acquire = write.compute, turns._acquire

        def held(*arguments):
            self.computing.set()
            self.go.wait()
            return compute(*arguments)

        monkeypatch.setattr(write, "compute", held)
        monkeypatch.setattr(turns, "_acquire", lambda *a: self.waiting.append(a[0]) or acquire(*a))

    def start(self, scheduled=False, **parameters):
        parameters = {"store": self._url, **parameters}
        with get_client(sync_client=True) as client:
            if scheduled:
                own = DeploymentFilter(id={"any_": [self._deployment]})
                due = FlowRunFilter(state={"type": {"any_": ["SCHEDULED"]}})
                client.request("POST", f"/deployments/{self._deployment}/schedule", json={})
                runs = client.read_flow_runs(deployment_filter=own, flow_run_filter=due)
                run = next(run for run in runs if run.auto_scheduled)
            else:
                run = client.create_flow_run_from_deployment(
                    self._deployment, parameters=parameters
                )
            client.set_flow_run_state(run.id, Pending(), force=True)  # as a worker would
            run = client.read_flow_run(run.id)
        return self._pool.submit(
            contextvars.copy_context().run,
            run_flow,
            build_flow,
            run,
            parameters,
            return_type="state",
        )


@pytest.fixture
def runs_on(holed, monkeypatch):
    @contextmanager
    def runs():
        with ThreadPoolExecutor(3) as pool:
            started = Runs(holed, pool, monkeypatch)
            try:
                yield started
            finally:
                started.go.set()

    return runs


def test_a_run_waits_for_another_unless_it_is_the_next_on_its_schedule(prefect, runs_on):
    with runs_on() as runs:
        first = runs.start(scheduled=True)
        runs.computing.wait()
        by_hand = runs.start()
        wait_until(lambda: len(runs.waiting) == 3)
        assert runs.start(scheduled=True).result().is_cancelled()
        assert not by_hand.done()
        runs.go.set()
        assert [run.result().result().written for run in (first, by_hand)] == [1, 0]


def test_the_wait_is_bounded(prefect, runs_on, monkeypatch):
    monkeypatch.setattr(store_flow, "_PATIENCE_SECONDS", 0.5)
    with runs_on() as runs:
        runs.start()
        runs.computing.wait()
        assert "still going" in runs.start().result().message


def test_a_secret_typed_into_a_deployed_run_is_scrubbed(prefect, runs_on):
    with runs_on() as runs:
        state = runs.start(sources=["http://me:hunter2@127.0.0.1:9/a.tif"]).result()
    run = prefect.read_flow_run(state.state_details.flow_run_id)
    assert state.is_failed() and "hunter2" not in run.model_dump_json()


@contextmanager
def plain_server(port):
    """Prefect's own, with its default settings, which is killed at the end."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "prefect",
        "server",
        "start",
        "--no-ui",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with get_client(sync_client=True) as client:
                wait_until(lambda: not client.api_healthcheck(), server)
                yield client
            APILogWorker.drain_all()
            EventsWorker.drain_all()
        finally:
            server.kill()


@pytest.mark.slow
def test_the_next_run_goes_ahead_after_the_server_restarts(
    tmp_path, holed, runs_on, clean, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setattr(turns, "_SILENCE_SECONDS", 2)
    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{port}/api"}):
        with plain_server(port), runs_on() as runs, monkeypatch.context() as lost:
            lost.setattr(turns, "_set_slots", lambda name, taken: None)  # it never lets go
            runs.go.set()
            runs.start(scheduled=True).result()
        with plain_server(port) as client, ThreadPoolExecutor(1) as runs._pool:
            limits = [client.read_global_concurrency_limit_by_name(name) for name in runs.waiting]
            assert [limit.active_slots for limit in limits] == [1, 1]
            (tmp_path / "s/elevation/c.12036.0").unlink()
            assert runs.start(scheduled=True).result().result().written == 1
    assert objects(holed) == clean[5]
