"""Keeping an export or a picture from overwriting a source, joining the sources, or a store."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fsspec.utils import glob_translate

from subzarr.errors import InputError
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import is_local
from subzarr.tasks.planning.recorded import RecordedBuild, recorded_in
from subzarr.tasks.sources import names
from subzarr.tasks.sources.listing import is_pattern


def check_output(store: ColumnStore, out: Path, *inputs: object) -> None:
    """Refuse to write `out` over the store's sources or the other `inputs`, or inside a store."""
    paths = {out.absolute().parent.resolve() / out.name, out.resolve()}  # a link, and its target
    for folder in (folder for path in paths for folder in path.parents):
        if (folder / "zarr.json").exists() or (folder / ".zgroup").exists():
            raise InputError(f"{out} is inside the store {folder}; write it somewhere else")
    previous = recorded_in(store)
    files = [*(path for path in inputs if isinstance(path, str | Path)), *_source_files(previous)]
    if out.exists() and any(Path(file).exists() and out.samefile(file) for file in files):
        raise InputError(f"{out} is a source, which this would destroy; write it somewhere else")
    for source in _local_sources(previous):
        if any(_would_find(source, path) for path in paths):
            raise InputError(
                f"{out} is within the source {source}, where a build could take it for data; "
                "write it somewhere else"
            )


def _source_files(builds: Sequence[RecordedBuild]) -> Iterator[str]:
    for file in (file for build in builds for file in build.files):
        yield from (url for url, _, _ in (*file.parts, *file.location.sidecars) if is_local(url))


def _local_sources(builds: Sequence[RecordedBuild]) -> list[str]:
    sources = [name for b in builds for name in (*b.recipe.sources, b.recipe.mirror or "")]
    return [url for url, _ in map(names.split, sources) if url.startswith("/")]


def _would_find(source: str, path: Path) -> bool:
    """Whether a path, or a folder above it, is what a source names."""
    if not is_pattern(source):
        return path.is_relative_to(Path(source).resolve())
    folder, _, _ = re.split(r"[*?[]", source)[0].rpartition("/")
    if not path.is_relative_to(root := Path(folder or "/").resolve()):
        return False
    matches, inside = (
        re.compile(glob_translate(source[len(folder) + 1 :])).match,
        path.relative_to(root),
    )
    return any(matches(str(part)) for part in (inside, *inside.parents))
