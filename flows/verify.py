"""Check a store against the grid, its index and its sources."""

import numpy as np
from prefect import flow

from subzarr.flows.run import running
from subzarr.layout.index import Index
from subzarr.layout.store import open as open_store
from subzarr.tasks.checks import Checker, check_ancestor_ids
from subzarr.tasks.options import Execution
from subzarr.tasks.report import Report
from subzarr.tasks.status import status
from subzarr.tasks.survey import Job
from subzarr.tasks.work import Recompute


@flow(name="subzarr-verify", persist_result=False)
def verify(store: str, sample: int = 8, execution: Execution | None = None) -> Report:
    """Read back every planned column, and recompute `sample` of them, chosen at random."""
    with running("verify", store, execution) as run:
        report, opened = run.report, open_store(store)
        found = status(opened, as_recorded=True)
        report.planned = found.states.count("planned")
        report.findings += check_ancestor_ids(opened)
        checker = run.read_back(opened, found.states.columns("planned", "unplanned"))
        if not report.failures:
            checker.vouch_for_copies(opened, Index(opened))
        run.record_findings(opened, checker)
        if checker.unrecorded:
            report.notes.append(
                f"{len(checker.unrecorded):,} columns decode, but have no hash to check."
            )
        if found.past:
            sound = np.setdiff1d(
                found.states.columns("current"), [f.column for f in report.findings]
            )
            with_data = np.setdiff1d(sound, found.states.columns("empty"))
            chosen = np.random.default_rng().permutation(with_data if len(with_data) else sound)[
                :sample
            ]
            checker = Checker(opened, Index(opened))
            run.each(
                Recompute(Job(opened.url, found.past.revision)),
                chosen,
                opened.layout,
                checker.take,
                1,
            )
            run.record_findings(opened, checker)
            report.recomputed = checker.checked
            if skipped := len(chosen) - checker.checked:
                report.notes.append(
                    f"Did not recompute {skipped:,} columns whose sources have changed or gone."
                )
    return run.report
