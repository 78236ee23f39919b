"""Sharing the processor: more threads than workers run, but only so many of them compute.

A thread gives up its turn while it waits for the network, so latency costs no throughput.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from subzarr.errors import SubzarrError


class StoppedError(SubzarrError):
    """The run is ending, so this work was dropped."""


class _Held(threading.local):
    turns: threading.Semaphore | None = None
    stopped: Callable[[], bool] | None = None


_held = _Held()


@contextmanager
def computing(turns: threading.Semaphore, stopped: Callable[[], bool]) -> Iterator[None]:
    with turns:
        _held.turns, _held.stopped = turns, stopped
        try:
            check_stop()
            yield
        finally:
            _held.turns = _held.stopped = None


@contextmanager
def waiting() -> Iterator[None]:
    """Let another thread compute meanwhile."""
    turns, _held.turns = _held.turns, None
    if turns:
        turns.release()
    try:
        yield
    finally:
        if turns:
            turns.acquire()
        _held.turns = turns


@contextmanager
def holding(lock: AbstractContextManager) -> Iterator[None]:
    """For a lock whose holder may wait: were the others to keep their turns, it would get none."""
    with ExitStack() as stack:
        with waiting():
            stack.enter_context(lock)
        yield


def check_stop() -> None:
    if _held.stopped and _held.stopped():
        raise StoppedError("the run was stopped")
