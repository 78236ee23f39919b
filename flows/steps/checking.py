"""Reading columns back, and recording what is found."""

from contextlib import suppress

import numpy as np

from subzarr.errors import AccessError, DamagedError, StorageError
from subzarr.flows.runtime.run import Run
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.retries import retry_with_backoff
from subzarr.layout.store import ColumnStore
from subzarr.tasks.report import FailedRunError
from subzarr.tasks.work.findings import Findings
from subzarr.tasks.work.verify import ReadBack


def read_back(run: Run, store: ColumnStore, columns: Integers) -> Findings:
    found = Findings(store, retry_with_backoff(lambda: Index(store)))
    run.read(ReadBack(store.url, run.id), columns, store.layout, found.add_inspections)
    run.report.verified += len(found.checked)
    return found


def record_findings(run: Run, store: ColumnStore, found: Findings) -> None:
    run.report.findings += found.findings
    if found.corrections:
        try:
            retry_with_backoff(lambda: Index(store).append(found.corrections))
        except (StorageError, AccessError) as error:
            run.report.notes.append(f"Could not record what was found: {error}")


def check_doubtful_rows(run: Run, store: ColumnStore) -> None:
    """Before a store's first manifest, check the objects that are newer than their rows.

    From then on, no one looks at modification times.
    """
    with suppress(DamagedError):
        if store.manifest and store.manifest.has_recipe:
            return
    index = retry_with_backoff(lambda: Index(store))
    entries = [index.entries(array) for array in store.arrays.values()]
    newer = np.concatenate([e.columns[e.doubtful & (e.field("hash", "") != "")] for e in entries])
    found = Findings(store, index)
    run.read(ReadBack(store.url, run.id), np.unique(newer), store.layout, found.add_inspections)
    if run.report.failures:
        raise FailedRunError(run.report)
    retry_with_backoff(lambda: index.append(found.corrections))
