"""Recording sources' paths from the store, so that a project folder can be copied or published.

A store may also be moved by itself. It names its old place only by a hash, which means something
on the machine that built it and nowhere else.
"""

import hashlib
import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from subzarr.cache import user_cache_folder
from subzarr.errors import SubzarrError
from subzarr.layout.targets import is_local
from subzarr.tasks.sources import names
from subzarr.tasks.sources.listing import Lister

_RELATIVE = "./"


class Anchor:
    """A store's place. A path is recorded from there, unless the two share only the root."""

    def __init__(self, url: str) -> None:
        protocol, separator, path = url.rpartition("://")
        self._protocol = protocol + separator
        self._path = os.path.realpath(url) if is_local(url) else path
        self._top = "/".join([*self._path.split("/")[:2], ""])
        self._from_here = cache(lambda folder: posixpath.relpath(folder, self._path))
        self.name = "" if protocol else hashlib.sha256(os.fsencode(self._path)).hexdigest()[:32]

    def relative(self, url: str) -> str:
        if self._protocol or not url.startswith(self._top):
            return url
        folder, _, name = url.rpartition("/")
        return f"{_RELATIVE}{self._from_here(folder)}/{name}"

    def absolute(self, url: str) -> str:
        if not url.startswith(_RELATIVE):
            return url
        return self._protocol + posixpath.normpath(f"{self._path}/{url}")

    def remember(self) -> None:
        if self.name:
            with suppress(OSError):  # then a store that is moved must be told of its sources
                _note(self.name).parent.mkdir(parents=True, exist_ok=True)
                _note(self.name).write_bytes(os.fsencode(self._path))

    def or_before(self, name: str, sources: Sequence[str]) -> "Anchor":
        """This, unless the store has come from the place of that `name` without its `sources`."""
        paths = [url for url, _ in map(names.split, sources) if url.startswith(_RELATIVE)]
        if name == self.name or not (paths and name.isalnum()):
            return self
        try:
            before = Anchor(os.fsdecode(_note(name).read_bytes()))
        except OSError:
            return self
        return before if before._finds(paths) and not self._finds(paths) else self

    def _finds(self, paths: Sequence[str]) -> bool:
        with suppress(SubzarrError):
            return any(map(Lister().rasters, map(self.absolute, paths)))
        return False


def _note(name: str) -> Path:
    return user_cache_folder() / "places" / name
