"""Showing how far a fan-out is: on stderr, and as an artifact in Prefect's UI."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import Any, Self

import httpx
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_PAUSE = 10.0  # seconds between lines in a log, and between updates of the artifact


class Meter:
    def __init__(self, verb: str, total: int, cells_per_column: int) -> None:
        self._verb, self._total, self._cells = verb, total, cells_per_column
        self._done, self._start = 0, time.monotonic()
        self._reported = self._start
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn(verb), BarColumn(24), TextColumn("{task.description}"),
            console=console, disable=not console.is_terminal, refresh_per_second=4,
        )  # fmt: skip
        self._task = self._bar.add_task(self._text(), total=total)
        self._artifact: Any = None

    def __enter__(self) -> Self:
        self._artifact = create_progress_artifact(0.0, description=f"Columns: {self._verb}")
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: object, traceback: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self._report()

    def advance(self, columns: int) -> None:
        self._done += columns
        self._bar.update(self._task, completed=self._done, description=self._text())
        if time.monotonic() - self._reported > _PAUSE:
            self._report()

    def _text(self) -> str:
        text = f"{self._done:,}/{self._total:,} columns"
        if not self._done:
            return text
        rate = self._done / (time.monotonic() - self._start)
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{text}, {rate * self._cells / 1e6:,.1f}M cells/s, {left} left"

    def _report(self) -> None:
        self._reported = time.monotonic()
        if self._bar.disable:
            print(self._verb, self._text(), file=sys.stderr, flush=True)
        with suppress(httpx.HTTPError):  # a busy server must not fail the run
            update_progress_artifact(self._artifact, 100 * self._done / self._total)
