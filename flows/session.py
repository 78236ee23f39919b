"""A Prefect server for the flows: the one that is set up, or else an embedded one."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from subzarr.errors import InputError
from subzarr.flows.runtime.fan_out import task_runs_by_flow_run
from subzarr.infra.prefect_server import Server, prefect_server

_RECORDS_SECONDS = 30


@contextmanager
def session(scheduling: bool = False, started: Server | None = None) -> Iterator[str]:
    """Run flows inside this. It gives the API's URL.

    A caller may have `started` the embedded server already, to import Prefect meanwhile.
    """
    if url := get_current_settings().api.url:
        if started:
            started.stop()
        _check_reachable(url)
        yield url
        return
    with nullcontext(started) if started else prefect_server(scheduling) as server:
        server.wait_until_ready()
        with temporary_settings(
            {PREFECT_API_URL: server.url, PREFECT_API_AUTH_STRING: server.password}
        ):
            try:
                yield server.url
            finally:
                interrupted = not isinstance(sys.exception(), Exception | None)
                _wait_for_records(1 if interrupted else _RECORDS_SECONDS)


def _check_reachable(url: str) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Prefect's server at {url.rpartition('@')[2]} does not answer ({error}); "
                "start it, or unset PREFECT_API_URL to use an embedded one"
            )


def _wait_for_records(seconds: float) -> None:
    """Task runs reach the server as events, which it stores a little later."""
    deadline = time.monotonic() + seconds
    EventsWorker.drain_all(timeout=seconds)
    APILogWorker.drain_all(timeout=seconds)
    wanted = {
        "flow_runs": {"id": {"any_": list(task_runs_by_flow_run)}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}},
    }
    with get_client(sync_client=True) as client:
        while task_runs_by_flow_run and time.monotonic() < deadline:
            if (
                client.request("POST", "/task_runs/count", json=wanted).json()
                >= task_runs_by_flow_run.total()
            ):
                break
            time.sleep(0.05)
    task_runs_by_flow_run.clear()
