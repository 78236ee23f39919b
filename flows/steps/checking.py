"""Reading columns back, and recording what is found."""

from collections.abc import Mapping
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
from subzarr.tasks.work.verify import Checksum, ReadBack


def read_back(run: Run, store: ColumnStore, segments: Integers) -> Findings:
    found = Findings(store, retry_with_backoff(lambda: Index(store)))
    run.read(
        ReadBack(store.url, store.dataset.name, run.id), segments, store, found.add_inspections
    )
    run.count("verified", store.layout, found.checked)
    return found


def confirm(run: Run, store: ColumnStore, checksums: Mapping[int, int]) -> Integers:
    """Read back segments that were written with these `checksums`, and give the sound ones.

    Only those whose bytes differ are decoded, to tell what is wrong with them.
    """
    found, segments = dict[int, int](), np.array(sorted(checksums), np.int64)
    run.read(
        Checksum(store.url, store.dataset.name, run.id),
        segments,
        store,
        lambda f: found.update([f]),
    )
    run.count("verified", store.layout, found)
    sound = {segment for segment, checksum in found.items() if checksum == checksums[segment]}
    if others := sorted(found.keys() - sound):
        findings = read_back(run, store, np.array(others, np.int64))
        record_findings(run, store, findings)
        sound |= findings.checked - findings.unsound
    return np.array(sorted(sound), np.int64)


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
    newer = np.concatenate([e.segments[e.doubtful & (e.field("hash", "") != "")] for e in entries])
    found, before = Findings(store, index), len(run.report.failures)
    work = ReadBack(store.url, store.dataset.name, run.id)
    run.read(work, np.unique(newer), store, found.add_inspections)
    if len(run.report.failures) > before:
        raise FailedRunError(run.report)
    retry_with_backoff(lambda: index.append(found.corrections))
