"""Recognising sources in a new place, so that nothing made from them is made again."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from subzarr.tasks.sources import access, zarr_stores
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.versions import has_same_bytes, in_place_of, sizes_of

_DEPTHS = (4, 3, 2, 1)  # how many of a path's last parts must agree, in the order tried


class Moves:
    """The `known` files that are not among today's `files`, each paired with what it has become."""

    def __init__(self, known: Sequence[SourceFile], files: Sequence[SourceFile]) -> None:
        before, now = ({file.name for file in some if not file.gone} for some in (known, files))
        lost = {file.name: file for file in known if not (file.gone or file.name in now)}
        new = [file for file in files if file.name not in before] if lost else []
        self.origins: dict[str, SourceFile] = {}  # by the new name
        for depth in (*_DEPTHS, 0):
            candidates = defaultdict(list)
            for file in lost.values():
                candidates[_likeness(file, depth)].append(file)
            for file in (file for file in new if file.name not in self.origins):
                found = candidates.get(_likeness(file, depth))
                if found and (depth or has_same_bytes(found[0], file)):
                    self.origins[file.name] = lost.pop(found.pop(0).name)
        self._same = {
            file.name: in_place_of(old, file)
            for file in new
            if (old := self.origins.get(file.name)) and has_same_bytes(old, file)
        }
        self._new = [file for file in new if file.name in self.origins]

    def followed(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        return [self._same.get(file.name, file) for file in files]

    def left_behind(self, known: Sequence[SourceFile]) -> list[SourceFile]:
        moved = {file.name for file in self.origins.values()}
        return [file for file in known if file.name not in moved]

    @property
    def are_likely(self) -> bool:
        """False if the pairs may as well be other data under the same names."""
        for file in self._new:
            old = self.origins[file.name]
            unproven = sizes_of(old) == sizes_of(file) and not old.checksum
            if file.name in self._same or unproven:
                return True
        return bool(self._new) and not any(map(_is_there, self.origins.values()))


def _likeness(file: SourceFile, depth: int) -> Hashable:
    """With no `depth`, for a file that may have been renamed."""
    variable = file.header.variable and file.header.variable.name
    own = tuple(file.name.split("/")[-depth:]) if depth else tuple(sizes_of(file))
    return own, variable, file.header.place, file.steps[:1]


def _is_there(file: SourceFile) -> bool:
    url = file.location.url
    return zarr_stores.is_root(url) if file.location.is_zarr else any(access.probe(url))
