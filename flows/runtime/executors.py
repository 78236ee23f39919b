"""Where a run's work is done."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Protocol, TypeVar

from prefect.runtime import flow_run

from subzarr.flows.runtime.fan_out import FanOut, batch_size
from subzarr.flows.runtime.runners import Runner, runner_for
from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.types import Integers
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.workers import worker_count
from subzarr.tasks.report import Problem
from subzarr.tasks.work.protocol import Work

T = TypeVar("T")


class Executor(Protocol):
    run_id: str

    def fit_workers(self, layout: Layout, layers: int) -> None:
        """Choose how many columns are in hand at once, or refuse a number that would not fit."""

    def batch_for_writing(self, count: int, heaviness: float) -> int:
        """The columns in one task; see `batch_size`."""

    def map(
        self,
        work: Work[T],
        columns: Integers,
        layout: Layout,
        batch: int,
        take: Callable[[T], None],
        tick: Callable[[], None],
    ) -> list[Problem]:
        """Do `work` on each column as `FanOut` does, and give the failures."""


class PrefectExecutor(Executor):
    """Task runs of the current flow run. What it starts ends with `stack`."""

    def __init__(self, execution: Execution, stack: ExitStack) -> None:
        self.run_id, self._execution, self._stack = str(flow_run.id), execution, stack
        self.used = False

    @cached_property
    def _runner(self) -> Runner:
        """Started on first need, so that a run with nothing to do starts no cluster."""
        self.used = True
        return self._stack.enter_context(runner_for(self._execution))

    def fit_workers(self, layout: Layout, layers: int) -> None:
        workers = worker_count(self._execution.workers, layout, layers)
        self._execution = self._execution.model_copy(update={"workers": workers})

    def batch_for_writing(self, count: int, heaviness: float) -> int:
        return self._execution.batch or batch_size(count, self._runner, heaviness)

    def map(
        self,
        work: Work[T],
        columns: Integers,
        layout: Layout,
        batch: int,
        take: Callable[[T], None],
        tick: Callable[[], None],
    ) -> list[Problem]:
        return FanOut(work, layout, self._runner, take, tick).run(columns, batch)
