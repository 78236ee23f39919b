"""Check a store against the grid, its index and its sources."""

import numpy as np

from subzarr.errors import AccessError, StorageError
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.checking import read_back, record_findings
from subzarr.flows.steps.records import write_manifest
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.records import revisions
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.planning.states import Status, status
from subzarr.tasks.planning.workers import load_of
from subzarr.tasks.report import Problem, Report
from subzarr.tasks.work.findings import Findings, check_ancestor_ids
from subzarr.tasks.work.verify import Recompute


@store_flow()
def verify(
    store: str, sample: int = 8, execution: Execution | None = None, time: str | None = None
) -> Report:
    """Read back every planned column, and recompute `sample` of each dataset's, chosen at random.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        sample: How many columns to recompute from the sources.
        time: A date, or FIRST/LAST: only the blocks of a series that have these steps.
        execution: How the run is spread out.
    """
    with running("verify", store, execution) as run:
        run_verify(run, sample, time)
    return run.report


def run_verify(run: Run, sample: int, time: str | None) -> None:
    """Its steps, on any executor."""
    store = ColumnStore(Target(run.report.store))
    run.executor.fit_workers(store.layout, load_of(store))
    datasets = status(store, as_recorded=True, time=time)
    run.report.findings += check_ancestor_ids(store)
    for found in datasets:
        _verify_dataset(run, found, sample)


def _verify_dataset(run: Run, found: Status, sample: int) -> None:
    report, store, before = run.report, found.store, len(run.report.failures)
    run.count("planned", store.layout, found.states.columns("planned").tolist())
    findings = read_back(run, store, found.states.segments("planned", "unplanned"))
    if all_read := len(report.failures) == before:
        findings.renew_doubtful_rows(store, Index(store))
    record_findings(run, store, findings)
    if count := len(store.layout.columns_of([*findings.unrecorded])):
        report.notes.append(f"{count:,} columns decode, but have no hash to check.")
    unsound = set(findings.unsound)
    if found.previous:
        plan_ref = PlanRef(store.url, store.dataset.name, found.previous.revision)
        unsound |= _recompute(run, found, plan_ref, sample, findings)
    if all_read:
        _renew_manifest(run, found, unsound)


def _recompute(run: Run, found: Status, plan_ref: PlanRef, sample: int, read: Findings) -> set[int]:
    """Regrid a sample again, and what an earlier run found wrong. Gives the segments that are."""
    report, store, states, layout = run.report, found.store, found.states, found.store.layout
    unsound, known = [*read.unsound], read.miscomputed
    sound = np.setdiff1d(states.segments("current"), unsound)
    with_data = np.setdiff1d(sound, states.segments("empty"))
    shuffled = np.random.default_rng().permutation
    chosen = np.concatenate(
        [
            shuffled(with_data if len(with_data) else sound)[:sample],
            shuffled(np.setdiff1d(states.outdated, unsound))[:sample],
            np.setdiff1d(np.intersect1d([*known], states.segments("planned")), unsound)[:sample],
        ]
    ).astype(np.int64)
    findings, before = Findings(store, Index(store)), len(report.failures)
    run.each(Recompute(plan_ref), chosen, layout, 1, findings.add_comparisons)
    record_findings(run, store, findings)
    run.count("recomputed", layout, findings.checked)
    unchecked = known.keys() - findings.checked
    report.findings += [Problem.at(layout, s, "recompute", known[s]) for s in sorted(unchecked)]
    failed = len(report.failures) - before
    if (skipped := len({*chosen.tolist()} - findings.checked) - failed) > 0:
        report.notes.append(
            f"Did not recompute {skipped:,} columns whose sources have changed or gone."
        )
    if stale := len(states.columns("stale")):
        report.notes.append(f"{stale:,} columns are stale; `subzarr build` rewrites those.")
    return findings.unsound | unchecked


def _renew_manifest(run: Run, found: Status, unsound: set[int]) -> None:
    """A block that is `unsound` no longer counts as finished, so the next build looks at it."""
    store, previous = found.store, found.previous
    planned = found.states.columns("planned") if previous else NO_COLUMNS
    blocks = dict.fromkeys(map(store.layout.block_of, [*unsound, *found.states.wanting.tolist()]))
    try:
        # A build that has run meanwhile has written a newer one.
        if store.target.can_list and (
            not previous or revisions.latest_revision(store.records) == previous.revision
        ):
            write_manifest(store, planned, has_recipe=bool(previous), finished=blocks)
    except (StorageError, AccessError) as error:
        run.report.notes.append(f"Could not record the manifest: {error}")
