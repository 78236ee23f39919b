"""A row for each build, backfill and relayout that ran to its end."""

from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from subzarr.layout.format.attributes import RECORDS
from subzarr.layout.records import revisions
from subzarr.layout.records.logs import Log
from subzarr.layout.targets import Target

_HISTORY_PARTS = 30  # before they are merged
_HISTORY_SCHEMA = pa.schema([
    ("run", pa.string()), ("kind", pa.string()), ("started", pa.timestamp("us", "UTC")),
    ("seconds", pa.float64()), ("written", pa.int64()), ("failed", pa.int64()),
    ("recipe", pa.string()), ("snapshot", pa.string()), ("note", pa.string()),
])  # fmt: skip


class PastRun(NamedTuple):
    run: str  # Prefect's id for it
    kind: str
    started: datetime
    seconds: float
    written: int
    failed: int
    recipe: str | None
    snapshot: str | None
    note: str | None

    def __str__(self) -> str:
        return (
            f"{self.kind} at {self.started:%Y-%m-%d %H:%M:%S} UTC, "
            f"{self.written:,} columns written and {self.failed:,} failed"
        )


def read_history(target: Target) -> list[PastRun]:
    """Every run, oldest first."""
    table = _each_run_once(Log(target.within(RECORDS), revisions.HISTORY, _HISTORY_SCHEMA).read())
    return [PastRun(**row) for row in table.to_pylist()]


def add_history(target: Target, run: PastRun) -> None:
    log = Log(target.within(RECORDS), revisions.HISTORY, _HISTORY_SCHEMA)
    log.append(pa.Table.from_pylist([run._asdict()], _HISTORY_SCHEMA))
    log.merge(_HISTORY_PARTS, _each_run_once)


def _each_run_once(table: pa.Table) -> pa.Table:
    rows = {(row["started"], row["run"]): row for row in table.to_pylist()}
    return pa.Table.from_pylist([rows[key] for key in sorted(rows)], _HISTORY_SCHEMA)
