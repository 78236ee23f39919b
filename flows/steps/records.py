"""What a run tells a store's readers, before it writes and when it ends."""

from collections.abc import Mapping

import numpy as np

from subzarr.flows.runtime.run import Run
from subzarr.layout.amending import array_folders
from subzarr.layout.format.attributes import RECORDS
from subzarr.layout.format.forms import COORDINATE
from subzarr.layout.format.manifest import NO_COLUMNS, Manifest
from subzarr.layout.grid.types import Integers
from subzarr.layout.records import revisions
from subzarr.layout.records.history import PastRun, add_history
from subzarr.layout.records.index import compact
from subzarr.layout.records.publishing import publish
from subzarr.layout.records.revisions import Revision
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning.progress import Progress
from subzarr.tasks.report import Problem


def write_manifest(
    store: ColumnStore,
    planned: Integers,
    changing: Integers = NO_COLUMNS,
    has_recipe: bool = True,
    finished: Mapping[int, str | None] | None = None,
) -> None:
    """Name a dataset's columns that must be there, and the segments about to change."""
    extra = np.setdiff1d(retry_with_backoff(store.stored_columns), planned)
    manifest = Manifest(has_recipe, planned, extra)
    retry_with_backoff(lambda: publish(store, manifest, changing, finished))


def close_records(
    run: Run,
    store: ColumnStore,
    own: Revision | None,
    planned: Integers,
    removed: Integers = NO_COLUMNS,
    note: str | None = None,
    progress: Progress | None = None,
) -> None:
    """Merge a dataset's index, sweep up after killed runs, add to the history, and tell readers."""
    report = run.report
    with run.recording("the run"):
        retry_with_backoff(lambda: compact(store, removed.tolist()))
        _sweep(store)
        revision = retry_with_backoff(lambda: revisions.latest_revision(store.records))
        if overtaken := revision != own:
            cause = "another run changed the recipe or sources meanwhile; build again"
            report.failures.append(Problem("records", -1, report.kind, cause))
        elif progress:
            report.notes += retry_with_backoff(lambda: progress.show_steps(store))
        failed = report.failed + len(report.findings)
        payloads = (revision.recipe, revision.snapshot) if revision else (None, None)
        row = PastRun(
            run.id, report.kind, run.started, run.seconds, report.written, failed, *payloads, note
        )
        retry_with_backoff(lambda: add_history(store.target, row))
        finished = progress.finished(store) if progress else {}
        if overtaken:
            retry_with_backoff(lambda: publish(store, None, finished=dict.fromkeys(finished)))
        else:
            write_manifest(store, planned, has_recipe=bool(own and own.recipe), finished=finished)


def _sweep(store: ColumnStore) -> None:
    for folder in ("", *array_folders(store), COORDINATE, f"{RECORDS}/{revisions.HISTORY}"):
        store.target.sweep(folder)
    for folder in ("", revisions.PAYLOADS, revisions.REVISIONS, revisions.INDEX):
        store.records.sweep(folder)
