"""The recipes and snapshots that flows keep inside a store. None is ever changed.

`records` is the folder of one dataset's.
"""

import gzip
import hashlib
import io
import json
import re
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

from subzarr.errors import DamagedError, InputError
from subzarr.layout.format.manifest import read_manifest
from subzarr.layout.targets import Target

FOLDERS = ("payloads", "revisions", "index", "history")
PAYLOADS, REVISIONS, INDEX, HISTORY = FOLDERS
_NAME = re.compile(r"\d+\.json|\w[\w-]*\.parquet")


class Revision(NamedTuple):
    """The payloads that say what a dataset should hold. The highest number is in force."""

    number: int
    recipe: str | None
    snapshot: str | None
    origin: str | None = None  # for a relayout, the content of its input


def names_in(records: Target, folder: str) -> list[str]:
    """The records in a folder, in order; by the manifest where nothing can be listed."""
    if not records.can_list and (manifest := read_manifest(records)):
        return sorted(filter(_NAME.fullmatch, manifest.records.get(folder, ())))
    return sorted(filter(_NAME.fullmatch, records.listing(folder)))


def names_by_folder(records: Target) -> dict[str, list[str]]:
    """The records that a reader needs to find."""
    names = {folder: names_in(records, folder) for folder in (REVISIONS, INDEX, HISTORY)}
    return names | {REVISIONS: names[REVISIONS][-1:]}


def most_inflated(size: int) -> int:
    """The most bytes that a record of `size` may hold. Real ones shrink far less than this."""
    return max(200 * size, 32 << 20)


def _payload(records: Target, digest: str) -> bytes | None:
    """Its canonical bytes, or None if it is lost or damaged."""
    compressed = records.get(f"{PAYLOADS}/{digest}.json.gz") or b""
    with suppress(OSError, EOFError, zlib.error):
        data = gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(most_inflated(len(compressed)))
        if hashlib.sha256(data).hexdigest() == digest:
            return data
    return None


def put_payload(records: Target, content: Any) -> str:
    data = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    digest = hashlib.sha256(data).hexdigest()
    if _payload(records, digest) is None:
        compressed = gzip.compress(data, 3, mtime=0)
        if len(data) > most_inflated(len(compressed)):  # readers would take it for damage
            compressed = gzip.compress(data, 0, mtime=0)
        records.put(f"{PAYLOADS}/{digest}.json.gz", compressed)
    return digest


def get_payload(records: Target, digest: str) -> Any:
    if (data := _payload(records, digest)) is None:
        raise _lost_recipe(records, f"{PAYLOADS}/{digest}.json.gz")
    return json.loads(data)


def _lost_recipe(records: Target, key: str) -> DamagedError:
    return DamagedError(
        f"{records.url}/{key} is lost or damaged; delete {records.url}/{REVISIONS}, "
        "and build again with the sources, the options and --prune"
    )


def latest_revision(records: Target) -> Revision | None:
    names = names_in(records, REVISIONS)
    return _revision(records, names[-1]) if names else None


def first_revision(records: Target) -> Revision:
    return _revision(records, names_in(records, REVISIONS)[0])


def _revision(records: Target, name: str) -> Revision:
    data = records.get(key := f"{REVISIONS}/{name}")
    try:
        return Revision(**json.loads(data or b""))
    except (ValueError, TypeError):
        raise _lost_recipe(records, key) from None


def revise(
    records: Target,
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
    if records.put_new(f"{REVISIONS}/{revision.number:08}.json", data) != data:
        raise InputError(
            f"another run has just changed the recipe or sources in {records.url}; run again"
        )
    return revision
