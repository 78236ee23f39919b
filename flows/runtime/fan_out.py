"""The bounded fan-out that every flow shares. A failed column stops no other."""

import queue
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

from prefect.futures import PrefectFuture
from prefect.runtime import flow_run

from subzarr.errors import AccessError, StorageError, SubzarrError
from subzarr.flows.runtime.progress import Meter
from subzarr.flows.runtime.runners import Runner
from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.types import Integers
from subzarr.tasks.prefect_tasks import MOST_REFUSALS, Done, WorkerPool, batch_task, column_task
from subzarr.tasks.report import Problem
from subzarr.tasks.work.protocol import Work

T = TypeVar("T")

MOST_SINGLE_TASKS = 100
_MOST_IN_A_BATCH = 128
_OUTAGE = 100  # columns in a row that the storage has failed, after their retries

task_runs_by_flow_run: Counter[str] = Counter()


def batch_size(count: int, runner: Runner, heaviness: float = 1.0) -> int:
    """One column a task while Prefect can keep up, else enough that its cost is lost in the work.

    `heaviness` is a column's cost against a GLO-90 one. Heavy columns come in smaller batches,
    since a crash loses the batches in hand.
    """
    if not runner.remote and count <= MOST_SINGLE_TASKS:
        return 1
    most = _MOST_IN_A_BATCH / min(max(heaviness, 0.25), _MOST_IN_A_BATCH)
    return int(min(max(count / (runner.slots * 4 if runner.remote else 8), 1), most))


class FanOut(Generic[T]):
    """Does `work` on columns, in order, and passes each one's result to `take`.

    In a series, each block of a column's steps counts as a column here. `tick` is called every
    second in which none finishes.
    """

    def __init__(
        self,
        work: Work[T],
        layout: Layout,
        runner: Runner,
        take: Callable[[T], None],
        tick: Callable[[], None],
    ) -> None:
        self._work, self._layout, self._runner, self._take = work, layout, runner, take
        self._tick = tick
        self._pool = WorkerPool(uuid.uuid4().hex, runner.workers)
        self._waiting = deque[Sequence[int]]()
        self._running: dict[PrefectFuture[Done[T]], Sequence[int]] = {}
        self._finished = queue.SimpleQueue[PrefectFuture[Done[T]]]()
        self._failures: list[Problem] = []
        self._outage = 0
        self._refused: dict[int, str] = {}  # the cause, by column
        self._refused_in_a_row = 0

    def run(self, columns: Integers, batch: int) -> list[Problem]:
        """Gives the failures."""
        self._waiting.extend(columns[i : i + batch].tolist() for i in range(0, len(columns), batch))
        try:
            with Meter(self._work.verb, len(columns), self._layout.capacity) as meter:
                while self._top_up(batch):
                    try:
                        meter.advance(self._settle(self._finished.get(timeout=1)))
                    except queue.Empty:
                        self._tick()
        finally:
            self._pool.stop()
        untried = list(chain.from_iterable(self._waiting))
        if self._refused_in_a_row >= MOST_REFUSALS:  # one cause, however many columns name it
            cause = f"the run stopped at {next(iter(self._refused.values()))}"
            self._refused = dict.fromkeys([*self._refused, *untried], cause)
        else:
            for column in untried:
                self._fail(
                    column, f"not tried, since the storage had failed {_OUTAGE} columns in a row"
                )
        for column, cause in self._refused.items():
            self._fail(column, cause)
        return self._failures

    @property
    def _given_up(self) -> bool:
        return self._outage >= _OUTAGE or self._refused_in_a_row >= MOST_REFUSALS

    def _top_up(self, batch: int) -> bool:
        """Submit what there is room for; false once nothing is running."""
        while self._waiting and not self._given_up and self._has_room(batch):
            self._submit(self._waiting.popleft())
        return bool(self._running)

    def _has_room(self, batch: int) -> bool:
        tasks, slots = len(self._running), self._runner.slots
        if self._runner.remote:
            return tasks < 2 * slots
        # Threads here share one queue, which two batches keep full.
        return tasks < slots and sum(map(len, self._running.values())) < max(2 * batch, slots)

    def _submit(self, columns: Sequence[int]) -> None:
        block, column = divmod(columns[0], self._layout.column_count)
        name = f"{self._work.verb} {self._layout.ancestors(column)}"
        if block:
            name += f" in block {block}"
        task: Any = column_task if len(columns) == 1 else batch_task
        if len(columns) > 1:
            name += f" and {len(columns) - 1} more"
        parameters = {"name": name, "pool": self._pool, "work": self._work, "columns": columns}
        future = self._runner.tasks.submit(task, parameters)
        self._running[future] = columns
        future.wrapped_future.add_done_callback(lambda _: self._finished.put(future))
        task_runs_by_flow_run[flow_run.id] += 1

    def _settle(self, future: PrefectFuture[Done[T]]) -> int:
        """Deal with a finished task; gives the number of columns that are now decided."""
        columns = self._running.pop(future)
        try:
            result: object = future.result(raise_on_failure=False)
        except Exception as error:  # the task's worker died
            result = error
        done = dict(zip(columns, result.results, strict=True)) if isinstance(result, Done) else {}
        if isinstance(result, AccessError):
            done[columns[0]] = result
        failed = [column for column in columns if done.get(column) is None]
        for column, outcome in done.items():
            if isinstance(outcome, AccessError):  # no retry would mend it
                self._refused[column] = str(outcome)
                self._refused_in_a_row += 1
            elif outcome is not None:
                self._take(outcome)
                if not self._given_up:
                    self._outage = self._refused_in_a_row = 0
        if len(columns) > 1:  # each gets a task of its own, with retries
            self._waiting.extendleft([column] for column in reversed(failed))
            return len(columns) - len(failed)
        if failed:
            self._fail(failed[0], str(result) if isinstance(result, SubzarrError) else repr(result))
            self._outage += isinstance(result, StorageError)
        return 1

    def _fail(self, column: int, cause: str) -> None:
        self._failures.append(Problem.at(self._layout, column, self._work.verb, cause))
