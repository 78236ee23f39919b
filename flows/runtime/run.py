"""One run of a flow: its report, and the executor that does its work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import TypeVar

import numpy as np

from subzarr.errors import AccessError, StorageError
from subzarr.flows.runtime.artifacts import show_in_prefect
from subzarr.flows.runtime.executors import Executor, PrefectExecutor
from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.types import Integers
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import absolute
from subzarr.tasks.options import Execution
from subzarr.tasks.report import FailedRunError, Report
from subzarr.tasks.work.protocol import Work

T = TypeVar("T")

_READS_IN_A_BATCH = 512  # of columns of the usual length


class Run:
    def __init__(self, kind: str, url: str, executor: Executor) -> None:
        self.id, self.executor, self.report = executor.run_id, executor, Report(kind, url)
        self.started, self._counted = datetime.now(UTC), defaultdict[str, set[int]](set)

    def count(self, what: str, layout: Layout, segments: Iterable[int]) -> None:
        """Add to a count in the report. A column counts once, whatever its datasets and blocks."""
        (columns := self._counted[what]).update(layout.column_of(s) for s in segments)
        setattr(self.report, what, len(columns))

    def count_written(self, layout: Layout, segments: list[int], with_data: list[int]) -> None:
        self.count("written", layout, segments)
        self._counted["with data"].update(map(layout.column_of, with_data))
        self.report.empty = len(self._counted["written"] - self._counted["with data"])
        self.report.cells = len(layout.ranges(np.array(sorted(self._counted["written"]), np.int64)))

    @property
    def seconds(self) -> float:
        return (datetime.now(UTC) - self.started).total_seconds()

    def each(
        self,
        work: Work[T],
        segments: Integers,
        layout: Layout,
        batch: int,
        take: Callable[[T], None],
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Fan out `work`, and add its failures to the report."""
        if len(segments):
            self.report.failures += self.executor.map(work, segments, layout, batch, take, tick)

    def read(
        self, work: Work[T], segments: Integers, store: ColumnStore, take: Callable[[T], None]
    ) -> None:
        """Fan out light work, for which a task a column would cost more than the work."""
        layout, planes = store.layout, max(array.codec.planes for array in store.arrays.values())
        batch = _READS_IN_A_BATCH * layout.grid.usual_column_length // (layout.capacity * planes)
        self.each(work, segments, layout, max(2, min(batch, _READS_IN_A_BATCH)), take)

    @contextmanager
    def recording(self, what: str) -> Iterator[None]:
        """Keep a storage error from hiding the failures or findings that came before it."""
        try:
            yield
        except (StorageError, AccessError) as error:
            if not (self.report.failures or self.report.findings):
                raise
            self.report.notes.append(f"Could not record {what}: {error}")


@contextmanager
def running(kind: str, url: str, execution: Execution | None) -> Iterator[Run]:
    """Leaves artifacts at the end, and raises if any column failed or anything was found."""
    with ExitStack() as stack:
        executor = PrefectExecutor(execution or Execution(), stack)
        yield (run := Run(kind, absolute(url), executor))
    report = run.report
    report.seconds = run.seconds
    if report.written and report.empty == report.written:
        report.notes.append(
            "Every column written is empty: valid pixels cover too little of any cell."
        )
    show_in_prefect(report, executor.used)
    if report.failures or report.findings:
        raise FailedRunError(report)
