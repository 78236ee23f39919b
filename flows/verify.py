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
from subzarr.tasks.report import Problem, Report
from subzarr.tasks.work.findings import Findings, check_ancestor_ids
from subzarr.tasks.work.verify import Recompute


@store_flow()
def verify(store: str, sample: int = 8, execution: Execution | None = None) -> Report:
    """Read back every planned column, and recompute `sample` of them, chosen at random.

    Args:
        store: A folder, or an s3:// or other fsspec URL.
        sample: How many columns to recompute from the sources.
        execution: How the run is spread out.
    """
    with running("verify", store, execution) as run:
        report, opened = run.report, ColumnStore(Target(store))
        run.executor.fit_workers(opened.layout, len(opened.layers))
        found = status(opened, as_recorded=True)
        report.planned = found.states.count("planned")
        report.findings += check_ancestor_ids(opened)
        findings = read_back(run, opened, found.states.columns("planned", "unplanned"))
        if all_read := not report.failures:
            findings.renew_doubtful_rows(opened, Index(opened))
        record_findings(run, opened, findings)
        if findings.unrecorded:
            report.notes.append(
                f"{len(findings.unrecorded):,} columns decode, but have no hash to check."
            )
        if found.previous:
            _recompute(
                run,
                found,
                PlanRef(opened.url, found.previous.revision),
                sample,
                findings.miscomputed,
            )
        if all_read:
            _renew_manifest(run, found)
    return run.report


def _recompute(
    run: Run, found: Status, plan_ref: PlanRef, sample: int, known: dict[int, str]
) -> None:
    """Regrid a sample again, and the columns that are `known` to be wrong."""
    report, store, states = run.report, found.store, found.states
    unsound = [finding.column for finding in report.findings]
    sound = np.setdiff1d(states.columns("current"), unsound)
    with_data = np.setdiff1d(sound, states.columns("empty"))
    shuffled = np.random.default_rng().permutation
    chosen = np.concatenate(
        [
            shuffled(with_data if len(with_data) else sound)[:sample],
            shuffled(np.setdiff1d(states.outdated, unsound))[:sample],
            np.setdiff1d(np.intersect1d([*known], states.columns("planned")), unsound)[:sample],
        ]
    ).astype(np.int64)
    findings = Findings(store, Index(store))
    run.each(Recompute(plan_ref), chosen, store.layout, 1, findings.add_comparisons)
    record_findings(run, store, findings)
    report.recomputed = len(findings.checked)
    report.findings += [
        Problem(store.layout.ancestors(column), column, "recompute", cause)
        for column, cause in known.items()
        if column not in findings.checked
    ]
    if skipped := len({*chosen.tolist()} - findings.checked - {f.column for f in report.failures}):
        report.notes.append(
            f"Did not recompute {skipped:,} columns whose sources have changed or gone."
        )
    if stale := states.count("stale"):
        report.notes.append(f"{stale:,} columns are stale; `subzarr build` rewrites those.")


def _renew_manifest(run: Run, found: Status) -> None:
    store, previous = found.store, found.previous
    planned = found.states.columns("planned") if previous else NO_COLUMNS
    try:
        # A build that has run meanwhile has written a newer one.
        if store.target.can_list and (
            not previous or revisions.latest_revision(store.target) == previous.revision
        ):
            write_manifest(store, planned, has_recipe=bool(previous))
    except (StorageError, AccessError) as error:
        run.report.notes.append(f"Could not record the manifest: {error}")
