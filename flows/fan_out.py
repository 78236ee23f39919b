"""The bounded fan-out that every flow shares. A failed column stops no other."""

import queue
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from prefect.futures import PrefectFuture
from prefect.runtime import flow_run

from subzarr.errors import StorageError, SubzarrError
from subzarr.flows.progress import Meter
from subzarr.flows.runners import Runner
from subzarr.layout.index import Row
from subzarr.layout.runs import Integers
from subzarr.layout.subzones import Layout
from subzarr.tasks.columns import Crew, Done, batch_task, column_task
from subzarr.tasks.report import Problem
from subzarr.tasks.work import Work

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


def fan_out(
    work: Work,
    columns: Integers,
    layout: Layout,
    runner: Runner,
    batch: int,
    take: Callable[[list[Row]], None],
) -> list[Problem]:
    """Do `work` on each column, in order, passing its rows to `take`. Gives the failures."""
    if not len(columns):
        return []
    crew = Crew(uuid.uuid4().hex, runner.workers)
    waiting = deque[Sequence[int]](
        columns[i : i + batch].tolist() for i in range(0, len(columns), batch)
    )
    running: dict[PrefectFuture[Done], Sequence[int]] = {}
    finished = queue.SimpleQueue[PrefectFuture[Done]]()
    failures, outage = list[Problem](), 0

    def has_room() -> bool:
        if runner.remote:
            return len(running) < 2 * runner.slots
        return len(running) < runner.slots and sum(map(len, running.values())) < max(
            2 * batch, runner.slots
        )

    def submit(some: Sequence[int]) -> None:
        name, task = f"{work.verb} {layout.ancestors(some[0])}", column_task
        if len(some) > 1:
            name, task = f"{name} and {len(some) - 1} more", batch_task
        future = runner.tasks.submit(
            task, {"name": name, "crew": crew, "work": work, "columns": some}
        )
        running[future] = some
        future.wrapped_future.add_done_callback(lambda _: finished.put(future))
        task_runs_by_flow_run[flow_run.id] += 1

    def fail(column: int, cause: str) -> None:
        failures.append(Problem(layout.ancestors(column), column, work.verb, cause))

    try:
        with Meter(work.verb, len(columns), layout.capacity) as meter:
            while running or (waiting and outage < _OUTAGE):
                while waiting and outage < _OUTAGE and has_room():
                    submit(waiting.popleft())
                with suppress(queue.Empty):
                    some = running.pop(future := finished.get(timeout=1))
                    results, error = _outcome(future, len(some))
                    for column, rows in zip(some, results, strict=True):
                        if rows is not None:
                            take(rows)
                            outage = 0
                        elif len(some) > 1:
                            waiting.appendleft([column])
                            continue
                        else:
                            fail(
                                column,
                                str(error) if isinstance(error, SubzarrError) else repr(error),
                            )
                            outage += isinstance(error, StorageError)
                        meter.advance(1)
                    continue
                take([])  # lets it flush while columns are slow
    finally:
        crew.stop()
    for column in (column for some in waiting for column in some):
        fail(column, f"not tried, since the storage had failed {_OUTAGE} columns in a row")
    return failures


def _outcome(future: PrefectFuture[Done], count: int) -> tuple[list[list[Row] | None], object]:
    try:
        result: object = future.result(raise_on_failure=False)
    except Exception as error:  # the task's worker died
        result = error
    return (result.rows, None) if isinstance(result, Done) else ([None] * count, result)
