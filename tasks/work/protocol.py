"""One column's worth of work. Each kind is a small value that can be sent to any worker."""

from functools import lru_cache
from typing import ClassVar, Protocol, TypeVar

from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target

Result_co = TypeVar("Result_co", covariant=True)


class Work(Protocol[Result_co]):
    """Safe to repeat. Its result is never None."""

    verb: ClassVar[str]

    def __call__(self, column: int) -> Result_co: ...


@lru_cache(8)
def opened(url: str, run: str) -> ColumnStore:
    """A store, opened once in each process for a run."""
    return ColumnStore(Target(url), "r+")
