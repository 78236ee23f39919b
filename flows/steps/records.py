"""What a run tells a store's readers, before it writes and when it ends."""

import numpy as np

from subzarr.flows.runtime.run import Run
from subzarr.layout.format.attributes import COORDINATE
from subzarr.layout.format.manifest import NO_COLUMNS, Manifest
from subzarr.layout.format.metadata import RECORDS
from subzarr.layout.grid.types import Integers
from subzarr.layout.records import revisions
from subzarr.layout.records.history import PastRun, add_history
from subzarr.layout.records.index import compact
from subzarr.layout.records.publishing import publish
from subzarr.layout.records.revisions import Revision
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.tasks.report import Problem


def write_manifest(
    store: ColumnStore, planned: Integers, changing: Integers = NO_COLUMNS, has_recipe: bool = True
) -> None:
    """Name the columns that must be there, and those about to change."""
    extra = np.setdiff1d(retry_with_backoff(store.stored_columns), planned)
    retry_with_backoff(lambda: publish(store, Manifest(has_recipe, planned, extra), changing))


def close_records(
    run: Run,
    store: ColumnStore,
    own: Revision | None,
    planned: Integers,
    removed: Integers = NO_COLUMNS,
    note: str | None = None,
) -> None:
    """Merge the index, sweep up after killed runs, add to the history, and tell readers."""
    report = run.report
    with run.recording("the run"):
        retry_with_backoff(lambda: compact(store, removed.tolist()))
        for folder in ("", *store.arrays, COORDINATE, RECORDS, *revisions.FOLDERS):
            store.target.sweep(folder)
        revision = retry_with_backoff(lambda: revisions.latest_revision(store.target))
        if overtaken := revision != own:
            cause = "another run changed the recipe or sources meanwhile; build again"
            report.failures.append(Problem("records", -1, report.kind, cause))
        failed = len(report.failures) + len(report.findings)
        payloads = (revision.recipe, revision.snapshot) if revision else (None, None)
        row = PastRun(
            run.id, report.kind, run.started, run.seconds, report.written, failed, *payloads, note
        )
        retry_with_backoff(lambda: add_history(store.target, row))
        if overtaken:
            retry_with_backoff(lambda: publish(store, None))
        else:
            write_manifest(store, planned, has_recipe=bool(own and own.recipe))
