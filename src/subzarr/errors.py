"""Every failure that subzarr expects. Each message gives the cause and the way out."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SubzarrError(Exception):
    """The root of subzarr's errors."""

    exit_status = 1


class InputError(SubzarrError, ValueError):
    """An argument, option or file that cannot be used as given."""

    exit_status = 2


class FormatError(InputError):
    """A store, or data meant for one, that fails a named check of the format."""

    def __init__(self, check: str, declared: object, observed: object) -> None:
        super().__init__(check, declared, observed)
        self.check, self.declared, self.observed = check, declared, observed

    def __str__(self) -> str:
        return f"{self.check}: declared {self.declared}, observed {self.observed}"


class UnknownLayerError(InputError, KeyError):
    """A layer that the store does not have."""

    __str__ = Exception.__str__  # KeyError would quote the message


class AccessError(InputError):
    """Storage that is not there or will not let us in: wrong keys, a missing bucket."""


class DeniedError(AccessError):
    """A 403. Storage that allows no listing also gives this for an object that is not there."""


class StorageError(SubzarrError):
    """Storage that failed in a way that waiting does not mend, such as a full disk."""


class TransientError(StorageError):
    """Storage that failed in a way that may pass: a time-out, a 503, a dropped connection."""


class DamagedError(SubzarrError):
    """A stored object that does not decode."""


class MissingError(SubzarrError):
    """Columns that a store's recipe plans, but that are unwritten, lost or deleted."""

    def __init__(self, url: str, ancestors: Sequence[str], reason: str = "") -> None:
        super().__init__(url, ancestors, reason)
        self.url, self.ancestors, self.reason = url, list(ancestors), reason

    def __str__(self) -> str:
        columns = f"column{'s' * (len(self.ancestors) > 1)} {some(self.ancestors, 12)}"
        reason = f" ({self.reason})" if self.reason else ""
        return (
            f"{self.url} lacks the planned {columns}{reason}. `subzarr backfill` writes what is "
            "missing; --allow-missing, or allow_missing=True, reads it as fill"
        )


class SourceError(SubzarrError):
    """A source raster that cannot be read."""


class RunError(SubzarrError):
    """A run that ended with failed columns or findings."""


def some(items: Sequence[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few of `items` for a message, with a count of the rest."""
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*map(str, items[:limit]), *rest])


def describe(error: "ValidationError") -> str:
    """Pydantic's complaints on one line, each with its key; entries count from 1."""
    return "; ".join(
        " ".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
        + (": " if problem["loc"] else "")
        + problem["msg"].removeprefix("Value error, ")
        for problem in error.errors()
    )
