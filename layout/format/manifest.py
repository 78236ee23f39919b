"""A dataset's one record at a fixed key. It says what should be there, without any listing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from subzarr.errors import DamagedError, FormatError
from subzarr.layout.grid.types import Integers
from subzarr.layout.targets import Target

KEY = "manifest.json"  # in a dataset's records
NO_COLUMNS: Integers = np.empty(0, np.int64)

_VERSION = 1
_SETS = ("planned", "extra", "pending")
_MOST_COLUMNS = 50_000_000


@dataclass(frozen=True, eq=False)
class Manifest:
    """Its sets of columns are in ascending order."""

    has_recipe: bool
    planned: Integers  # each must have an object
    extra: Integers = field(default_factory=NO_COLUMNS.copy)  # stored, but not planned
    pending: Integers = field(default_factory=NO_COLUMNS.copy)  # segments that rows may belie
    pending_since: int = 0  # a row that is later than this settles its pending segment
    records: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names, by folder
    finished: Mapping[int, str] = field(default_factory=dict)  # a digest of each done block

    @property
    def columns(self) -> Integers:
        return np.union1d(self.planned, self.extra)

    def plans(self, column: int) -> bool:
        at = self.planned.searchsorted(column)
        return bool(at < len(self.planned) and self.planned[at] == column)

    def encode(self) -> bytes:
        sets = {name: _run_lengths(getattr(self, name)) for name in _SETS}
        content = {"version": _VERSION, **vars(self), **sets}
        return json.dumps(content, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes, url: str) -> "Manifest":
        try:
            content = dict(json.loads(data))
            if (version := content.pop("version")) == _VERSION:
                sets = {name: _columns(content[name]) for name in _SETS}
                records = {
                    folder: [*map(str, names)] for folder, names in content["records"].items()
                }
                since = int(content["pending_since"])
                finished = {int(k): str(v) for k, v in content.get("finished", {}).items()}
                return cls(
                    bool(content["has_recipe"]),
                    **sets,
                    pending_since=since,
                    records=records,
                    finished=finished,
                )
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
            raise DamagedError(
                f"{url}/{KEY} is damaged; `subzarr verify` or `subzarr build` writes it anew"
            ) from None
        raise FormatError("manifest version", version, f"support for {_VERSION}; upgrade subzarr")


def read_manifest(records: Target) -> Manifest | None:
    data = records.peek(KEY)
    return None if data is None else Manifest.decode(data, records.url)


def _run_lengths(columns: Integers) -> list[int]:
    """How many columns to skip, then to take, then to skip, and so on."""
    firsts = np.flatnonzero(np.diff(columns, prepend=-2) > 1)
    lasts = np.flatnonzero(np.diff(columns, append=-2) != 1)
    return np.diff(
        np.column_stack([columns[firsts], columns[lasts] + 1]).ravel(), prepend=0
    ).tolist()


def _columns(lengths: list[int]) -> Integers:
    skipped, taken = np.array(lengths, np.int64).reshape(-1, 2).T
    if min(lengths, default=0) < 0 or sum(lengths[1::2]) > _MOST_COLUMNS:
        raise ValueError(lengths)
    return np.repeat(np.cumsum(skipped), taken) + np.arange(taken.sum())
