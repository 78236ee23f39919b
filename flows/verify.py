"""Check a store against the grid, its index and its sources."""

import numpy as np

from subzarr.errors import AccessError, StorageError
from subzarr.flows.run import Run, running
from subzarr.flows.store_flow import store_flow
from subzarr.layout import records
from subzarr.layout.index import Index
from subzarr.layout.manifest import NO_COLUMNS
from subzarr.layout.store import open as open_store
from subzarr.tasks.checks import Checker, check_ancestor_ids
from subzarr.tasks.options import Execution
from subzarr.tasks.report import Problem, Report
from subzarr.tasks.status import Status, status
from subzarr.tasks.survey import Job
from subzarr.tasks.work import Recompute


@store_flow()
def verify(store: str, sample: int = 8, execution: Execution | None = None) -> Report:
    """Read back every planned column, and recompute `sample` of them, chosen at random."""
    with running("verify", store, execution) as run:
        report, opened = run.report, open_store(store)
        run.fit_workers(opened.layout, len(opened.layers))
        found = status(opened, as_recorded=True)
        report.planned = found.states.count("planned")
        report.findings += check_ancestor_ids(opened)
        checker = run.read_back(opened, found.states.columns("planned", "unplanned"))
        if all_read := not report.failures:
            checker.vouch_for_copies(opened, Index(opened))
        run.record_findings(opened, checker)
        if checker.unrecorded:
            report.notes.append(
                f"{len(checker.unrecorded):,} columns decode, but have no hash to check."
            )
        if found.past:
            _recompute(
                run, found, Job(opened.url, found.past.revision), sample, checker.miscomputed
            )
        if all_read:
            _renew_manifest(run, found)
    return run.report


def _recompute(run: Run, found: Status, job: Job, sample: int, known: dict[int, str]) -> None:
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
    checker = Checker(store, Index(store))
    run.each(Recompute(job), chosen, store.layout, checker.take, 1)
    run.record_findings(store, checker)
    report.recomputed = len(checker.checked)
    report.findings += [
        Problem(store.layout.ancestors(column), column, "recompute", cause)
        for column, cause in known.items()
        if column not in checker.checked
    ]
    if skipped := len({*chosen.tolist()} - checker.checked - {f.column for f in report.failures}):
        report.notes.append(
            f"Did not recompute {skipped:,} columns whose sources have changed or gone."
        )
    if stale := states.count("stale"):
        report.notes.append(f"{stale:,} columns are stale; `subzarr build` rewrites those.")


def _renew_manifest(run: Run, found: Status) -> None:
    store, past = found.store, found.past
    planned = found.states.columns("planned") if past else NO_COLUMNS
    try:
        # A build that has run meanwhile has written a newer one.
        if store.target.can_list and (
            not past or records.latest_revision(store.target) == past.revision
        ):
            run.announce(store, planned, has_recipe=bool(past))
    except (StorageError, AccessError) as error:
        run.report.notes.append(f"Could not record the manifest: {error}")
