"""The recipes and snapshots that flows keep inside a store. None is ever changed."""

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
from subzarr.layout.format.metadata import RECORDS
from subzarr.layout.targets import Target

FOLDERS = [f"{RECORDS}/{name}" for name in ("payloads", "revisions", "index", "history")]
_PAYLOADS, _REVISIONS, INDEX, HISTORY = FOLDERS
_NAME = re.compile(r"\d+\.json|\w[\w-]*\.parquet")


class Revision(NamedTuple):
    """The payloads that say what the store should hold. The highest number is in force."""

    number: int
    recipe: str | None
    snapshot: str | None
    origin: str | None = None  # for a relayout, the content of its input


def names_in(target: Target, folder: str) -> list[str]:
    """The records in a folder, in order; by the manifest where nothing can be listed."""
    if not target.can_list and (manifest := read_manifest(target)):
        return sorted(filter(_NAME.fullmatch, manifest.records.get(folder, ())))
    return sorted(filter(_NAME.fullmatch, target.listing(folder)))


def names_by_folder(target: Target) -> dict[str, list[str]]:
    """The records that a reader needs to find."""
    names = {folder: names_in(target, folder) for folder in (_REVISIONS, INDEX, HISTORY)}
    return names | {_REVISIONS: names[_REVISIONS][-1:]}


def most_inflated(size: int) -> int:
    """The most bytes that a record of `size` may hold. Real ones shrink far less than this."""
    return max(200 * size, 32 << 20)


def _payload(target: Target, digest: str) -> bytes | None:
    """Its canonical bytes, or None if it is lost or damaged."""
    compressed = target.get(f"{_PAYLOADS}/{digest}.json.gz") or b""
    with suppress(OSError, EOFError, zlib.error):
        data = gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(most_inflated(len(compressed)))
        if hashlib.sha256(data).hexdigest() == digest:
            return data
    return None


def put_payload(target: Target, content: Any) -> str:
    data = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    digest = hashlib.sha256(data).hexdigest()
    if _payload(target, digest) is None:
        compressed = gzip.compress(data, 3, mtime=0)
        if len(data) > most_inflated(len(compressed)):  # readers would take it for damage
            compressed = gzip.compress(data, 0, mtime=0)
        target.put(f"{_PAYLOADS}/{digest}.json.gz", compressed)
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
    names = names_in(target, _REVISIONS)
    return _revision(target, names[-1]) if names else None


def first_revision(target: Target) -> Revision:
    return _revision(target, names_in(target, _REVISIONS)[0])


def _revision(target: Target, name: str) -> Revision:
    data = target.get(key := f"{_REVISIONS}/{name}")
    try:
        return Revision(**json.loads(data or b""))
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
