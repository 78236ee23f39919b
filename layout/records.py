"""What flows keep inside a store. Objects here are added or removed, never changed."""

import gzip
import hashlib
import io
import json
import time
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from subzarr.errors import DamagedError, InputError, TransientError
from subzarr.layout.metadata import RECORDS
from subzarr.layout.targets import Target, concurrently

FOLDERS = [f"{RECORDS}/{name}" for name in ("payloads", "revisions", "index", "history")]
_PAYLOADS, _REVISIONS, INDEX, _HISTORY = FOLDERS
_HISTORY_PARTS = 30  # before they are merged
_HISTORY_SCHEMA = pa.schema([
    ("run", pa.string()), ("kind", pa.string()), ("started", pa.timestamp("us", "UTC")),
    ("seconds", pa.float64()), ("written", pa.int64()), ("failed", pa.int64()),
    ("recipe", pa.string()), ("snapshot", pa.string()), ("note", pa.string()),
])  # fmt: skip


class Revision(NamedTuple):
    """The payloads that say what the store should hold. The highest number is in force."""

    number: int
    recipe: str | None
    snapshot: str | None
    origin: str | None = None  # for a relayout, the content of its input


def _payload(target: Target, digest: str) -> bytes | None:
    """Its canonical bytes, or None if it is lost or damaged."""
    compressed = target.get(f"{_PAYLOADS}/{digest}.json.gz")
    with suppress(OSError, EOFError, zlib.error):
        if hashlib.sha256(data := gzip.decompress(compressed or b"")).hexdigest() == digest:
            return data
    return None


def put_payload(target: Target, content: Any) -> str:
    data = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    digest = hashlib.sha256(data).hexdigest()
    if _payload(target, digest) is None:
        target.put(f"{_PAYLOADS}/{digest}.json.gz", gzip.compress(data, 3, mtime=0))
    return digest


def get_payload(target: Target, digest: str) -> Any:
    if (data := _payload(target, digest)) is None:
        raise _lost_recipe(target, f"{_PAYLOADS}/{digest}.json.gz")
    return json.loads(data)


def _lost_recipe(target: Target, key: str) -> DamagedError:
    return DamagedError(
        f"{target.url}/{key} is lost or damaged; delete {_REVISIONS}, "
        "and build again with the sources, the options and --prune"
    )


def latest_revision(target: Target) -> Revision | None:
    names = [name for name in target.listing(_REVISIONS) if name.endswith(".json")]
    if not names:
        return None
    key = f"{_REVISIONS}/{max(names)}"
    try:
        return Revision(**json.loads(target.get(key) or b""))
    except (ValueError, TypeError):
        raise _lost_recipe(target, key) from None


def revise(
    target: Target,
    previous: Revision | None,
    recipe: str | None,
    snapshot: str | None,
    origin: str | None = None,
) -> Revision:
    """Put payloads in force after `previous`, unless a racing run has put others there."""
    if previous and previous[1:3] == (recipe, snapshot):
        return previous
    revision = Revision(previous.number + 1 if previous else 1, recipe, snapshot, origin)
    data = json.dumps(revision._asdict()).encode()
    if target.put_new(f"{_REVISIONS}/{revision.number:08}.json", data) != data:
        raise InputError(
            f"another run has just changed the recipe or sources of {target.url}; run again"
        )
    return revision


class Log:
    """A table kept as Parquet parts in one folder."""

    def __init__(self, target: Target, folder: str, schema: pa.Schema) -> None:
        self._target, self._folder, self._schema = target, folder, schema

    def _keys(self) -> list[str]:
        names = sorted(self._target.listing(self._folder))
        return [f"{self._folder}/{name}" for name in names if name.endswith(".parquet")]

    def _load(self, key: str) -> pa.Table | None:
        if (data := self._target.get(key)) is None:
            return None
        try:
            part = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            return part.read(use_threads=False).select(self._schema.names).cast(self._schema)
        except (OSError, KeyError, pa.ArrowException):
            raise DamagedError(
                f"{self._target.url}/{key} is damaged; delete it and build again"
            ) from None

    def _read(self) -> tuple[list[str], pa.Table]:
        for _ in range(5):
            keys = self._keys()
            parts = concurrently(self._load, keys, self._target.threads)
            if all(part is not None for part in parts):  # else another run has just merged them
                return keys, pa.concat_tables([self._schema.empty_table(), *parts]).combine_chunks()
        raise TransientError(f"{self._target.url}/{self._folder} keeps changing; try again")

    def read(self) -> pa.Table:
        return self._read()[1]

    def append(self, table: pa.Table) -> None:
        sink = io.BytesIO()
        pq.write_table(
            table, sink, compression="zstd", write_page_checksum=True, store_schema=False
        )
        key = f"{self._folder}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        self._target.put(key, sink.getvalue())

    def merge(self, most: int, tidy: Callable[[pa.Table], pa.Table]) -> None:
        """Replace the parts by one, if there are more than `most`."""
        if len(self._keys()) > most:
            keys, table = self._read()
            self.append(tidy(table))
            concurrently(self._target.delete, keys, self._target.threads)


def read_history(target: Target) -> list[dict[str, Any]]:
    """Every run, oldest first."""
    return _each_run_once(Log(target, _HISTORY, _HISTORY_SCHEMA).read()).to_pylist()


def add_history(target: Target, **row: Any) -> None:
    log = Log(target, _HISTORY, _HISTORY_SCHEMA)
    log.append(pa.Table.from_pylist([row], _HISTORY_SCHEMA))
    log.merge(_HISTORY_PARTS, _each_run_once)


def _each_run_once(table: pa.Table) -> pa.Table:
    rows = {(row["started"], row["run"]): row for row in table.to_pylist()}
    return pa.Table.from_pylist([rows[key] for key in sorted(rows)], _HISTORY_SCHEMA)
