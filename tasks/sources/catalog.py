"""Every source raster as it is today, in the order in which later ones win."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from subzarr.errors import InputError, SourceError
from subzarr.layout.targets import concurrently, is_local
from subzarr.tasks.sources import access, copernicus, headers
from subzarr.tasks.sources.files import HEADER_EDITION, Location, SourceFile
from subzarr.tasks.sources.listing import Lister
from subzarr.tasks.sources.members import stamp_members, threads_for

MAX_FILES = 1_000_000


def catalog(
    sources: Sequence[str], mirror: str | None, source_crs: str | None, known: Sequence[SourceFile]
) -> tuple[list[SourceFile], list[str]]:
    """The rasters, and the sources that name none. `known` files are reopened only if changed."""
    found: dict[str, Location | SourceFile] = {}
    lister, barren = Lister(), []
    for source in sources:
        preset = copernicus.PRESETS.get(source)
        items = copernicus.tiles(preset, mirror) if preset else lister.rasters(source)
        if not items and not lister.is_sidecar(source):
            barren.append(source)
        for item in items:
            name = item.location.name if isinstance(item, SourceFile) else item.name
            found.pop(name, None)  # a file named twice takes its later place
            found[name] = item
        if len(found) > MAX_FILES:
            raise InputError(f"the sources hold over {MAX_FILES:,} rasters; join some in a VRT")
    before = {file.location.name: file for file in known}

    def describe(location: Location) -> SourceFile:
        if (old := before.get(location.name)) and _still_describes(old, location, lister):
            return old
        try:
            return headers.read_header(location, source_crs, lister)
        except SourceError as error:
            # If we know where it lies, only its own columns need fail.
            if not (header := old.header if old else copernicus.header_from_name(location.url)):
                raise InputError(f"{error}; mend the file or leave it out") from None
            return SourceFile(location, header, problem=str(error))

    unopened = [item for item in found.values() if isinstance(item, Location)]
    threads = threads_for(location.url for location in unopened)
    found |= {file.location.name: file for file in concurrently(describe, unopened, threads)}
    return [file for file in found.values() if isinstance(file, SourceFile)], barren


def _still_describes(old: SourceFile, location: Location, lister: Lister) -> bool:
    return (old.edition, old.location, old.touched) == (
        HEADER_EDITION,
        location,
        _touched(old),
    ) and stamp_members((url for url, _, _ in old.members), lister) == old.members


def with_versions(files: Sequence[SourceFile], known: Sequence[SourceFile]) -> list[SourceFile]:
    """Look up the files that were known only by name, and notice changes that kept a version."""
    before = {file.location.name: file for file in known}

    def look_up(file: SourceFile) -> SourceFile:
        if not ((where := file.location).version or where.size):
            size, version = access.stamp(where.url, where.public)
            file = file._replace(location=where._replace(size=size, version=version))
        touched, old = _touched(file), before.get(where.name)
        if not old or old.parts != file.parts:
            return file._replace(touched=touched, digest="")
        # Either a file was rewritten under its old time, or only its owner or links changed.
        doubtful = old.touched and old.touched != touched and not file.problem
        return file._replace(touched=touched, digest=_digest(file) if doubtful else old.digest)

    if all(file.location.version or is_local(file.location.url) for file in files):
        return list(map(look_up, files))
    return concurrently(look_up, files)


def is_unchanged(file: SourceFile) -> bool:
    """Whether a recorded file still has its recorded versions."""
    return all(
        access.stamp(url, file.location.public) == (size, version)
        for url, size, version in (*file.parts, *file.location.sidecars)
    )


def _touched(file: SourceFile) -> int:
    """The latest change to a local file's inode. `cp -p` and `rsync -t` cannot set that time."""
    latest = 0
    for url, _, _ in file.parts:
        if is_local(url):
            with suppress(OSError):
                latest = max(latest, Path(url).stat().st_ctime_ns)
    return latest


def _digest(file: SourceFile) -> str:
    urls = [url for url, _, version in file.parts if version and is_local(url)]
    return xxh3_128_hexdigest(repr([access.content_stamp(url) for url in urls]).encode())
