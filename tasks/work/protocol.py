"""What every kind of work has in common."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Protocol, TypeVar

from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target

Result_co = TypeVar("Result_co", covariant=True)


class Work(Protocol[Result_co]):
    """Safe to repeat. Its result is never None."""

    verb: ClassVar[str]

    def __call__(self, segment: int, /) -> Result_co: ...


@dataclass(frozen=True)
class DatasetWork:
    """Work that reads one dataset. It holds only names, since it is sent to the workers."""

    url: str
    dataset: str
    run: str

    @property
    def store(self) -> ColumnStore:
        return opened(self.url, self.dataset, self.run)


@lru_cache(8)
def opened(url: str, dataset: str, run: str) -> ColumnStore:
    """One dataset of a store, opened once in each process for a run."""
    return ColumnStore(Target(url), "r+").only(dataset)
