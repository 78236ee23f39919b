"""What a run did."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from subzarr.errors import RunError, some

if TYPE_CHECKING:
    from subzarr.layout.format.addresses import Layout


class Problem(NamedTuple):
    ancestor: str
    column: int
    check: str  # the work that failed, or the check that found something
    cause: str
    block: int = 0  # of a series' steps

    @classmethod
    def at(cls, layout: "Layout", segment: int, check: str, cause: str) -> "Problem":
        block, column = divmod(segment, layout.column_count)
        return cls(layout.ancestors(column), column, check, cause, block)


@dataclass
class Report:
    kind: str
    store: str
    planned: int = 0
    written: int = 0
    empty: int = 0  # of those written
    cells: int = 0
    bytes: int = 0
    verified: int = 0
    recomputed: int = 0
    seconds: float = 0.0
    dry_run: bool = False
    failures: list[Problem] = field(default_factory=list)
    findings: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> int:
        """The columns with a failure in any dataset or block."""
        return len({problem.ancestor for problem in self.failures})

    def summary(self) -> list[str]:
        lines = [f"{self.kind.capitalize()} of {self.store}: {self.planned:,} columns planned."]
        if self.written:
            empty = f", {self.empty:,} of them empty" if self.empty else ""
            lines.append(
                f"Wrote {self.written:,} columns{empty}: {self.cells:,} cells, {size(self.bytes)}."
            )
        elif self.kind != "verify" and not (self.failures or self.dry_run):
            lines.append("Nothing to write.")
        if self.failures:
            lines.append(f"FAILED: {self.failed:,} columns.")
        if self.verified:
            again = (
                f", and recomputed {self.recomputed:,} from the sources" if self.recomputed else ""
            )
            found = len(self.findings) or "no"
            lines.append(f"Read back {self.verified:,} columns{again}: {found} findings.")
        return [*lines, *self.notes, f"Took {self.seconds:,.1f} s."]


class FailedRunError(RunError):
    """Carries the whole report; its message groups the columns by cause."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report, causes = self.report, dict[str, dict[str, None]]()
        for problem in (*report.failures, *report.findings):
            causes.setdefault(problem.cause, {})[problem.ancestor] = None
        lines = [f"  {some([*columns], 12)}: {cause}" for cause, columns in causes.items()]
        counts = [(report.failed, "failed columns"), (len(report.findings), "findings")]
        heading = " and ".join(f"{count:,} {what}" for count, what in counts if count)
        way_out = (
            "Mend the cause and run again."
            if report.failures
            else "`subzarr backfill` rewrites damaged and missing columns."
        )
        return f"{report.kind} ended with {heading}:\n" + some(lines, 20, "\n") + f"\n{way_out}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:,.{int(unit != 'B')}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
