"""Writing columns, and recording each in the index soon after."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from subzarr.errors import AccessError, StorageError
from subzarr.flows.runtime.run import Run
from subzarr.flows.steps.checking import confirm
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index, IndexRow
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning import sweeps
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.work.protocol import Work
from subzarr.tasks.work.write import Write, Written

_FLUSH_SECONDS = 3.0


class _Recorder:
    """Gathers written segments' rows, and appends them to the index every few seconds."""

    def __init__(self, run: Run, index: Index, mark: Callable[[IndexRow], IndexRow]) -> None:
        self._run, self._index, self._mark = run, index, mark
        self._pending, self._flushed = list[IndexRow](), time.monotonic()
        self.checksums = Counter[int]()  # by segment
        self.put: list[int] = []
        self.with_data: list[int] = []

    def take(self, done: Written) -> None:
        self._pending += [replace(self._mark(row), run=self._run.id) for row in done.rows]
        self.checksums.update({done.segment: done.checksum} if done.rows else {})
        self.put += [done.segment] * bool(done.bytes)
        self.with_data += [done.segment] * any(row.valid for row in done.rows)
        self._run.report.bytes += done.bytes
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            with suppress(StorageError, AccessError):  # the rows wait for the next flush
                self.flush()
            self._flushed = time.monotonic()

    def flush(self) -> None:
        self._index.append(self._pending)
        self._pending.clear()


def write_segments(
    run: Run,
    store: ColumnStore,
    passes: Sequence[tuple[Work[Written], Integers]],
    pixels_per_column: float = 0.0,
    mark: Callable[[IndexRow], IndexRow] = lambda row: row,
) -> Integers:
    """Do each work on its segments, then read them all back; gives those that are not then sound.

    `mark` may give their rows fingerprints.
    """
    if not len(every := np.unique(np.concatenate([segments for _, segments in passes]))):
        return every
    layout, recorder = store.layout, _Recorder(run, retry_with_backoff(lambda: Index(store)), mark)
    planes = sum(store.arrays[name].codec.planes for name in store.layers)
    cost = max(layout.capacity * planes, pixels_per_column * store.longest.block_length)
    # A stack of planes costs less a value than a single one does.
    cost /= layout.grid.usual_column_length * len(passes) * (3 if store.dataset.time else 1)
    before, count = len(run.report.failures), sum(len(segments) for _, segments in passes)
    try:
        for work, segments in (pair for pair in passes if len(pair[1])):
            batch = run.executor.batch_for_writing(count, cost)
            run.each(work, segments, layout, batch, recorder.take, recorder.flush_if_due)
    except BaseException:
        with suppress(StorageError, AccessError):
            recorder.flush()
        raise
    run.count_written(layout, recorder.put, recorder.with_data)
    for problem in run.report.failures[before:]:
        del recorder.checksums[problem.block * layout.column_count + problem.column]
    with run.recording("the index"):
        retry_with_backoff(recorder.flush)
        return np.setdiff1d(every, confirm(run, store, recorder.checksums))
    return every


def write_from_sources(
    run: Run, store: ColumnStore, plan_ref: PlanRef, segments: Integers, afresh: bool = False
) -> Integers:
    plan = plan_ref.load()[1]
    run.count("planned", store.layout, plan.columns.tolist())
    if not len(segments):
        return segments
    works = [
        (
            Write(plan_ref, tuple(field.variable for field in fields), afresh, plan.has_moved),
            sweeps.in_sweep_order(plan, segments, fields),
        )
        for fields in sweeps.passes(plan)
    ]
    return write_segments(run, store, works, plan.pixels_per_column())
