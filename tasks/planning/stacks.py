"""A field's files by where they lie, so that a series is planned once for all its steps."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from subzarr.tasks.planning.recipe import Field, Recipe
from subzarr.tasks.sources.files import SourceFile


class Claim(NamedTuple):
    """A file's part in one step."""

    rank: int  # among the sources, where later ones win
    file: SourceFile
    position: int  # of the step in the file


@dataclass
class Stack:
    """Files with the same pixels on the ground. With no time, there is just one."""

    field: Field
    files: dict[int, SourceFile]  # by rank

    @property
    def example(self) -> SourceFile:
        return next(iter(self.files.values()))

    def claims(self, slots: Mapping[int, int]) -> dict[int, list[Claim]]:
        """By slot, given the slot of each step. What has no time is in slot 0."""
        found = defaultdict(list)
        for rank, file in self.files.items():
            places = map(slots.__getitem__, file.steps) if self.field.is_series else [0]
            for position, slot in enumerate(places):
                found[slot].append(Claim(rank, file, position))
        return dict(found)

    def hashes(self, slots: Mapping[int, int], length: int, seed: int) -> NDArray[np.uint64]:
        """For each of so many slots, a hash of what claims it; 0 if nothing does."""
        at, hashes, found = [], [], np.zeros(length, np.uint64)
        for file in self.files.values() if self.field.is_series else ():
            for step, version in zip(file.steps, file.step_versions, strict=True):
                at.append(slots[step])
                hashes.append(xxh3_64_intdigest(b"%d %d" % (step, version), seed))
        np.add.at(found, np.array(at, int), np.array(hashes, np.uint64))
        return found


def stacks_of(recipe: Recipe, files: Sequence[SourceFile]) -> list[Stack]:
    """Where a series' files repeat a variable that has no time, the last is taken."""
    stacks: dict[Hashable, Stack] = {}
    places: dict[int, int] = {}  # by header, since a long table of edges is slow to hash
    numbers: dict[Hashable, int] = {}
    for rank, file in enumerate(files):
        if not (field := recipe.field_of(file)):
            continue
        if recipe.time and id(file.header) not in places:
            places[id(file.header)] = numbers.setdefault(file.header.place, len(numbers))
        key = field.variable, places[id(file.header)] if recipe.time else rank
        stack = stacks.setdefault(key, Stack(field, {}))
        if not field.is_series:
            stack.files.clear()
        stack.files[rank] = file
    return list(stacks.values())
