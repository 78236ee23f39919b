"""Deployed runs on one store take turns, through a Prefect concurrency limit of one slot.

Prefect's leases are kept in its server's memory by default, so a restart would leave the slot taken
for good. Instead the holder touches the limit every few seconds, and a slot that goes untouched is
freed by whoever waits for it. No two clocks are compared.
"""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from prefect import get_client
from prefect.client.schemas.actions import (
    GlobalConcurrencyLimitCreate,
    GlobalConcurrencyLimitUpdate,
)
from prefect.exceptions import ObjectAlreadyExists, PrefectException

from subzarr.errors import SubzarrError

_BEAT_SECONDS = 5.0
_SILENCE_SECONDS = 40.0
_POLL_SECONDS = 1.0
_SERVER_ERRORS = (httpx.HTTPError, PrefectException)


class BusyError(SubzarrError):
    """Another run has the turn, and is alive."""


@contextmanager
def turn(name: str, patience: float) -> Iterator[None]:
    """Hold the limit `name`, after waiting at most `patience` seconds for a live holder."""
    _acquire(name, patience)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            _set_slots(name, 1)

    heart = threading.Thread(target=contextvars.copy_context().run, args=[beat], daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        _set_slots(name, 0)


def _set_slots(name: str, taken: int) -> None:
    with suppress(*_SERVER_ERRORS), get_client(sync_client=True) as client:
        client.update_global_concurrency_limit(
            name, GlobalConcurrencyLimitUpdate(active_slots=taken)
        )


def _acquire(name: str, patience: float) -> None:
    started = heard = time.monotonic()
    last_beat = None
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=name, limit=1))
        while True:
            try:
                limit = client.read_global_concurrency_limit_by_name(name)
                if not limit.active_slots:
                    client.increment_concurrency_slots([name], 1, "concurrency")
                    return
            except _SERVER_ERRORS:  # another run was quicker, or the holder cannot be heard either
                if time.monotonic() - started > patience + _SILENCE_SECONDS:
                    raise
                heard = time.monotonic()
            else:
                if limit.updated != last_beat:
                    if last_beat and time.monotonic() - started > patience:
                        raise BusyError("another run on this store is still going")
                    last_beat, heard = limit.updated, time.monotonic()
                elif time.monotonic() - heard > _SILENCE_SECONDS:
                    _set_slots(name, 0)
            time.sleep(_POLL_SECONDS)
