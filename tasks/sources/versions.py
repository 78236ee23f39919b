"""Telling whether a file is the one that was recorded, in its old place or in a new one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from xxhash import xxh3_128_hexdigest

from subzarr.layout.targets import concurrently, is_local
from subzarr.tasks.sources import access, zarr_stores
from subzarr.tasks.sources.files import SourceFile, Stamped

_CHECKSUM_BYTES = 1 << 30  # of new files in one run; the rest must be regridded to be recognised


def with_versions(files: Sequence[SourceFile], known: Sequence[SourceFile]) -> list[SourceFile]:
    """Look up the files that were known only by name, and give each its identity."""
    before = {file.name: file for file in known if not file.gone}

    def look_up(file: SourceFile) -> SourceFile:
        if file.identity:
            return file
        if not ((where := file.location).version or where.size):
            size, version = access.stamp(where.url, where.public)
            file = file._replace(location=where._replace(size=size, version=version))
        file, old = file._replace(touched=last_touched(file), digest=""), before.get(file.name)
        if old and old.parts == file.parts:
            # Either a file was rewritten under its old time, or only its owner or links changed.
            doubtful = old.touched and old.touched != file.touched and not file.problem
            file = file._replace(digest=_digest(file) if doubtful else old.digest)
        if old and (old.content == file.content or has_same_bytes(old, file)):
            return in_place_of(old, file)
        if _is_on_disk(file) and not file.problem and budget.takes(file):
            file = file._replace(checksum=_digest(file))
        return file._replace(identity=file.fingerprint)

    budget = _Budget()
    if all(file.location.version or is_local(file.location.url) for file in files):
        return list(map(look_up, files))
    return concurrently(look_up, files)


class _Budget:
    def __init__(self) -> None:
        self._left, self._taken = _CHECKSUM_BYTES, set[str]()

    def takes(self, file: SourceFile) -> bool:
        if file.location.url not in self._taken and sum(sizes_of(file)) <= self._left:
            self._left -= sum(sizes_of(file))
            self._taken.add(file.location.url)
        return file.location.url in self._taken


def sizes_of(file: SourceFile) -> list[int]:
    return [size for _, size, _ in file.parts]


def has_same_bytes(old: SourceFile, new: SourceFile) -> bool:
    """Whether that is proven, and they mean the same."""
    alike = (sizes_of(old), old.header, old.steps) == (sizes_of(new), new.header, new.steps)
    if not alike or old.problem or new.problem:
        return False
    versions = ([version for _, _, version in file.parts] for file in (old, new))
    if next(versions) == next(versions) and old.touched == last_touched(new):
        return True
    return bool(old.checksum) and _is_on_disk(new) and old.checksum == _digest(new)


def in_place_of(old: SourceFile, new: SourceFile) -> SourceFile:
    """The new file, such that nothing made from the old one is stale."""
    return new._replace(
        identity=old.fingerprint,
        versions=old.versions,
        checksum=old.checksum,
        touched=last_touched(new),
    )


def is_unchanged(file: SourceFile) -> bool:
    """Whether a recorded file still has its recorded versions."""
    if file.gone or file.location.is_zarr:
        return (
            not file.gone and zarr_stores.locate(file.location.url).version == file.location.version
        )
    return all(
        access.stamp(url, file.location.public) == (size, version)
        for url, size, version in (*file.parts, *file.location.sidecars)
    )


def last_touched(file: SourceFile) -> int:
    """The latest change to a local file's inode. `cp -p` and `rsync -t` cannot set that time."""
    latest = 0
    for url, _, _ in file.parts:
        if is_local(url) and not file.location.is_zarr:
            with suppress(OSError):
                latest = max(latest, os.stat(url).st_ctime_ns)  # noqa: PTH116
    return latest


def _is_on_disk(file: SourceFile) -> bool:
    return not file.location.is_zarr and all(is_local(url) for url, _, _ in file.parts)


def _digest(file: SourceFile) -> str:
    parts = tuple(part for part in file.parts if part[2] and is_local(part[0]))
    return _digest_of(parts, last_touched(file))


@lru_cache(1)  # a cube's variables come one after another
def _digest_of(parts: tuple[Stamped, ...], touched: int) -> str:
    stamps = [access.content_stamp(url) for url, _, _ in parts]
    return xxh3_128_hexdigest(repr(stamps).encode())
