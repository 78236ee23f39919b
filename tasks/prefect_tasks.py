"""The Prefect tasks: thin wrappers that name, retry and stop a column's work."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from subzarr.errors import AccessError, TransientError
from subzarr.layout.retries import RETRY_DELAYS
from subzarr.tasks.cores import computing
from subzarr.tasks.planning.workers import THREADS_PER_WORKER
from subzarr.tasks.work.protocol import Work

T = TypeVar("T")

MOST_REFUSALS = 3  # columns in a row that the storage refuses; then the keys are taken to be dead

_stopped: set[str] = set()
_refusals = defaultdict[str, list[str]](list)  # by pool, since its last success


@cache
def _threads(workers: int) -> tuple[threading.Semaphore, ThreadPoolExecutor]:
    return threading.Semaphore(workers), ThreadPoolExecutor(THREADS_PER_WORKER * workers)


@dataclass(frozen=True)
class WorkerPool:
    """How a fan-out's columns run in each process that it reaches."""

    name: str
    workers: int

    def do(self, work: Work[T], column: int) -> T:
        with computing(_threads(self.workers)[0], lambda: self.name in _stopped):
            if len(refusals := _refusals[self.name][:]) >= MOST_REFUSALS:
                raise AccessError(refusals[0])
            try:
                result = work(column)
            except AccessError as error:
                _refusals[self.name].append(str(error))
                raise
            _refusals[self.name].clear()
            return result

    def try_each(self, work: Work[T], columns: Sequence[int]) -> list[T | AccessError | None]:
        """One queue serves all batches, so the columns in hand are always neighbours."""

        def try_one(column: int) -> T | AccessError | None:
            try:
                return self.do(work, column)
            except Exception as error:
                return AccessError(str(error)) if isinstance(error, AccessError) else None

        return list(_threads(self.workers)[1].map(try_one, columns))

    def stop(self) -> None:
        """Prefect cannot interrupt a running task, so the work watches for this."""
        _stopped.add(self.name)


class Done(Generic[T]):
    """Each column's result; or the refusal that it met, or None if it failed in another way.

    It is opaque, or Prefect would walk every result.
    """

    def __init__(self, results: list[T | AccessError | None]) -> None:
        self.results = results


def is_transient(_task: Any, _run: Any, state: State) -> bool:
    return isinstance(state.data, TransientError)


@task(
    name="column",
    task_run_name="{name}",
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=RETRY_DELAYS,
    retry_jitter_factor=0.3,
    retry_condition_fn=is_transient,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def column_task(name: str, pool: WorkerPool, work: Work[T], columns: Sequence[int]) -> Done[T]:
    return Done([pool.do(work, columns[0])])


@task(name="batch", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
def batch_task(name: str, pool: WorkerPool, work: Work[T], columns: Sequence[int]) -> Done[T]:
    """Tries each column once; the flow gives those that fail a task of their own."""
    return Done(pool.try_each(work, columns))
