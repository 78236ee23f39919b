"""What every flow does around its fan-outs: record, verify and report."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import TypeVar

import numpy as np
from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
)
from prefect.runtime import flow_run

from subzarr.errors import AccessError, DamagedError, StorageError, TransientError
from subzarr.flows.fan_out import FanOut, batch_size
from subzarr.flows.runners import Runner, runner_for
from subzarr.layout import records
from subzarr.layout.attributes import COORDINATE
from subzarr.layout.index import Index, Row, compact
from subzarr.layout.logs import add_history
from subzarr.layout.manifest import NO_COLUMNS, Manifest
from subzarr.layout.metadata import RECORDS
from subzarr.layout.publishing import publish
from subzarr.layout.records import Revision
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.layout.subzones import Layout
from subzarr.layout.targets import absolute
from subzarr.tasks.checks import Checker
from subzarr.tasks.columns import RETRY_DELAYS
from subzarr.tasks.options import Execution
from subzarr.tasks.report import FailedRunError, Problem, Report
from subzarr.tasks.work import ReadBack, Work
from subzarr.tasks.workers import worker_count

T = TypeVar("T")

_FLUSH_SECONDS = 3.0
_USUAL_CELLS = 7**7
_ROWS_IN_AN_ARTIFACT = 500


class Run:
    def __init__(self, kind: str, url: str, execution: Execution, stack: ExitStack) -> None:
        self.id, self.report = str(flow_run.id), Report(kind, url)
        self._execution, self._stack, self._started = execution, stack, datetime.now(UTC)
        self._runner: Runner | None = None

    @property
    def runner(self) -> Runner:
        """Started on first need, so that a run with nothing to do starts no cluster."""
        self._runner = self._runner or self._stack.enter_context(runner_for(self._execution))
        return self._runner

    def fit_workers(self, layout: Layout, layers: int) -> None:
        workers = worker_count(self._execution.workers, layout, layers)
        self._execution = self._execution.model_copy(update={"workers": workers})

    def each(
        self,
        work: Work,
        columns: Integers,
        layout: Layout,
        take: Callable[[list[Row]], None],
        batch: int,
    ) -> None:
        if len(columns):
            self.report.failures += FanOut(work, layout, self.runner, take).run(columns, batch)

    def read(
        self, work: Work, columns: Integers, layout: Layout, take: Callable[[list[Row]], None]
    ) -> None:
        """Fan out light work, for which a task a column would cost more than the work."""
        batch = max(2, min(512 * _USUAL_CELLS // layout.capacity, 512))
        self.each(work, columns, layout, take, batch)

    def write(
        self,
        store: Store,
        work: Work,
        columns: Integers,
        pixels_per_column: float = 0.0,
        sources: Mapping[int, int] | None = None,
    ) -> None:
        """Write columns, record each in the index soon after, then read them all back."""
        if not len(columns):
            return
        index, report = patiently(lambda: Index(store)), self.report
        pending, written, flushed = list[Row](), list[int](), time.monotonic()

        def flush() -> None:
            index.append(pending)
            pending.clear()

        def take(rows: list[Row]) -> None:
            nonlocal flushed
            if rows:
                written.append(column := rows[0]["column"])
                known = {} if sources is None else {"sources": sources.get(column, 0)}
                pending.extend(row | known | {"run": self.id} for row in rows)
                report.empty += not rows[0]["valid"]
                report.bytes += sum(row["bytes"] for row in rows)
            if time.monotonic() - flushed > _FLUSH_SECONDS:
                with suppress(StorageError, AccessError):  # the rows wait for the next flush
                    flush()
                flushed = time.monotonic()

        heaviness = max(store.layout.capacity * len(store.layers), pixels_per_column) / _USUAL_CELLS
        batch = self._execution.batch or batch_size(len(columns), self.runner, heaviness)
        try:
            self.each(work, columns, store.layout, take, batch)
        except BaseException:
            with suppress(StorageError, AccessError):
                flush()
            raise
        done = np.array(sorted(written), np.int64)
        report.written, report.cells = (
            report.written + len(done),
            report.cells + len(store.layout.runs(done)),
        )
        with self.recording("the index"):
            patiently(flush)
            self.record_findings(store, self.read_back(store, done))

    def vouch_for_old_rows(self, store: Store) -> None:
        """Before a store's first manifest, check the objects that are newer than their rows.

        From then on, no one looks at modification times.
        """
        with suppress(DamagedError):
            if store.manifest and store.manifest.has_recipe:
                return
        index = patiently(lambda: Index(store))
        found = [index.entries(array) for array in store.arrays.values()]
        newer = [e.columns[e.doubtful & (e.field("hash", "") != "")] for e in found]
        checker = Checker(store, index)
        self.read(
            ReadBack(store.url, self.id),
            np.unique(np.concatenate(newer)),
            store.layout,
            checker.take,
        )
        if self.report.failures:
            raise FailedRunError(self.report)
        patiently(lambda: index.append(checker.corrections))

    def read_back(self, store: Store, columns: Integers) -> Checker:
        checker = Checker(store, patiently(lambda: Index(store)))
        self.read(ReadBack(store.url, self.id), columns, store.layout, checker.take)
        self.report.verified += len(checker.checked)
        return checker

    def record_findings(self, store: Store, checker: Checker) -> None:
        self.report.findings += checker.findings
        if checker.corrections:
            try:
                patiently(lambda: Index(store).append(checker.corrections))
            except (StorageError, AccessError) as error:
                self.report.notes.append(f"Could not record what was found: {error}")

    @contextmanager
    def recording(self, what: str) -> Iterator[None]:
        """Keep a storage error from hiding the failures or findings that came before it."""
        try:
            yield
        except (StorageError, AccessError) as error:
            if not (self.report.failures or self.report.findings):
                raise
            self.report.notes.append(f"Could not record {what}: {error}")

    def close_records(
        self,
        store: Store,
        own: Revision | None,
        planned: Integers,
        removed: Integers | None = None,
        note: str | None = None,
    ) -> None:
        """Merge the index, sweep up after killed runs, add to the history, and tell readers."""
        with self.recording("the run"):
            patiently(lambda: compact(store, [] if removed is None else removed.tolist()))
            for folder in ("", *store.arrays, COORDINATE, RECORDS, *records.FOLDERS):
                store.target.sweep(folder)
            revision = patiently(lambda: records.latest_revision(store.target))
            if overtaken := revision != own:
                cause = "another run changed the recipe or sources meanwhile; build again"
                self.report.failures.append(Problem("records", -1, self.report.kind, cause))
            row = {
                "run": self.id, "kind": self.report.kind, "started": self._started,
                "seconds": self._seconds(), "written": self.report.written, "note": note,
                "failed": len(self.report.failures) + len(self.report.findings),
                "recipe": revision and revision.recipe, "snapshot": revision and revision.snapshot,
            }  # fmt: skip
            patiently(lambda: add_history(store.target, **row))
            if overtaken:
                patiently(lambda: publish(store, None))
            else:
                self.announce(store, planned, has_recipe=bool(own and own.recipe))

    def announce(
        self,
        store: Store,
        planned: Integers,
        changing: Integers = NO_COLUMNS,
        has_recipe: bool = True,
    ) -> None:
        """Write the manifest: the columns that must be there, and those about to change."""
        extra = np.setdiff1d(patiently(store.stored_columns), planned)
        patiently(lambda: publish(store, Manifest(has_recipe, planned, extra), changing))

    def _seconds(self) -> float:
        return (datetime.now(UTC) - self._started).total_seconds()

    def finish(self) -> None:
        report = self.report
        report.seconds = self._seconds()
        if report.written and report.empty == report.written:
            report.notes.append(
                "Every column written is empty: valid pixels cover too little of any cell."
            )
        get_run_logger().info("%s", " ".join(report.summary()))
        # Indented as code, so that no path or message is taken for Markdown.
        text = "".join(f"    {line}\n" for line in "\n".join(report.summary()).splitlines())
        create_markdown_artifact(text, key=f"{report.kind}-summary")
        problems = report.failures + report.findings
        table = [problem._asdict() for problem in problems[:_ROWS_IN_AN_ARTIFACT]]
        create_table_artifact(table, key=f"{report.kind}-failures")
        if not self._runner:
            create_progress_artifact(100.0, description="No column needed work")
        if problems:
            raise FailedRunError(report)


@contextmanager
def running(kind: str, url: str, execution: Execution | None) -> Iterator[Run]:
    """Leaves artifacts at the end, and raises if any column failed or anything was found."""
    url = absolute(url)
    with ExitStack() as stack:
        yield (run := Run(kind, url, execution or Execution(), stack))
    run.finish()


def patiently(action: Callable[[], T]) -> T:
    """The tasks' retry policy, for what the flow itself asks of the storage."""
    for delay in RETRY_DELAYS:
        with suppress(TransientError):
            return action()
        time.sleep(delay)
    return action()
