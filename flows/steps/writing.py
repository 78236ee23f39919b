"""Writing columns, and recording each in the index soon after."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from subzarr.errors import AccessError, StorageError
from subzarr.flows.runtime.run import Run
from subzarr.flows.steps.checking import read_back, record_findings
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index, IndexRow
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.work.protocol import Work
from subzarr.tasks.work.write import Write

_FLUSH_SECONDS = 3.0


class _Recorder:
    """Gathers written columns' rows, and appends them to the index every few seconds."""

    def __init__(self, run: Run, index: Index, sources: Mapping[int, int] | None) -> None:
        self._run, self._index, self._sources = run, index, sources
        self._pending, self._flushed = list[IndexRow](), time.monotonic()
        self.columns: list[int] = []

    def take(self, rows: list[IndexRow]) -> None:
        if rows:
            self.columns.append(column := rows[0].column)
            sources = rows[0].sources if self._sources is None else self._sources.get(column, 0)
            self._pending += [replace(row, run=self._run.id, sources=sources) for row in rows]
            self._run.report.empty += not rows[0].valid
            self._run.report.bytes += sum(row.bytes or 0 for row in rows)
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            with suppress(StorageError, AccessError):  # the rows wait for the next flush
                self.flush()
            self._flushed = time.monotonic()

    def flush(self) -> None:
        self._index.append(self._pending)
        self._pending.clear()


def write_columns(
    run: Run,
    store: ColumnStore,
    work: Work[list[IndexRow]],
    columns: Integers,
    pixels_per_column: float = 0.0,
    sources: Mapping[int, int] | None = None,
) -> None:
    """Write columns, then read them all back. `sources` replaces their rows' fingerprints."""
    if not len(columns):
        return
    layout, recorder = (
        store.layout,
        _Recorder(run, retry_with_backoff(lambda: Index(store)), sources),
    )
    cost = max(layout.capacity * len(store.layers), pixels_per_column)
    batch = run.executor.batch_for_writing(len(columns), cost / layout.grid.usual_column_length)
    try:
        run.each(work, columns, layout, batch, recorder.take, recorder.flush_if_due)
    except BaseException:
        with suppress(StorageError, AccessError):
            recorder.flush()
        raise
    written = np.array(sorted(recorder.columns), np.int64)
    run.report.written += len(written)
    run.report.cells += len(layout.ranges(written))
    with run.recording("the index"):
        retry_with_backoff(recorder.flush)
        record_findings(run, store, read_back(run, store, written))


def write_from_sources(run: Run, plan_ref: PlanRef, columns: Integers) -> None:
    store, plan = plan_ref.load()
    run.report.planned = len(plan.columns)
    write_columns(
        run, store, Write(plan_ref), plan.in_sweep_order(columns), plan.pixels_per_column()
    )
