"""Storing a segment, and describing it for the index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from subzarr.errors import SourceError, some
from subzarr.layout.format import dates
from subzarr.layout.format.metadata import Array
from subzarr.layout.records.index import IndexRow
from subzarr.layout.store import ColumnStore
from subzarr.tasks.cores import waiting
from subzarr.tasks.planning.fingerprints import Hashes, fingerprints_of, joined
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Field
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.planning.rules import RULE
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.work.compute import compute
from subzarr.tasks.work.stored import Stored


class Written(NamedTuple):
    segment: int
    rows: list[IndexRow]
    bytes: int  # that were put; 0 if the objects were right already
    checksum: int = 0  # of all their bytes


def write(
    store: ColumnStore,
    segment: int,
    values: Mapping[str, NDArray],
    stored: Callable[[Array], bytes | None] = lambda array: None,
) -> Written:
    """Some layers' objects. Those whose `stored` bytes are the same are left alone."""
    encoded = store.encode_segment(segment, values)
    rows = [
        replace(IndexRow.describing(part.array, segment, part.values, len(part.data)), rule=RULE)
        for part in encoded
    ]
    checksum = checksum_of(part.data for part in encoded)
    encoded = [p._replace(values=np.empty(0)) for p in encoded if p.data != stored(p.array)]
    del values  # so that a thread that waits holds only the bytes
    with waiting():
        store.put(encoded)
    return Written(segment, rows, sum(len(part.data) for part in encoded), checksum)


def checksum_of(objects: Iterable[bytes]) -> int:
    """A sum, so that a segment's arrays may be written in any order."""
    return sum(map(xxh3_64_intdigest, objects))


@dataclass(frozen=True)
class Write:
    """Regrid a segment and store it.

    A series takes from its old object the steps that are unchanged, or whose files have gone.
    """

    verb: ClassVar[str] = "write"
    plan_ref: PlanRef
    variables: tuple[str, ...]  # of the fields to write
    afresh: bool = False  # regrid and write whatever can be
    has_moved: bool = False  # so a stale segment may well be right

    def __call__(self, segment: int) -> Written:
        fields = self.plan_ref.load()[1].fields(segment)
        done = [self._write(field, segment) for field in fields if field.variable in self.variables]
        rows = [row for own in done for row in own.rows]
        return Written(segment, rows, sum(d.bytes for d in done), sum(d.checksum for d in done))

    def _write(self, field: Field, segment: int) -> Written:
        store, plan = self.plan_ref.load()
        marks = fingerprints_of(plan).of_steps(field, segment)
        if plan.recipe.time or self.has_moved:
            done = self._update(field, segment, marks)
        else:
            done = write(store, segment, compute(plan, segment, field).values)
        return done._replace(rows=[marked(row, marks, field.is_series) for row in done.rows])

    def _update(self, field: Field, segment: int, marks: Hashes) -> Written:
        """Where a step's files have changed and then gone, `marks` are set back."""
        store, plan = self.plan_ref.load()
        column, slots = store.layout.column_of(segment), np.array(plan.slots(field, segment))
        files = [[c.file for _, c in own] for own in plan.claims(column, field, slots.tolist())]
        some_gone = np.array([any(file.gone for file in own) for own in files])
        all_gone = some_gone & [all(file.gone for file in own) for own in files]

        @cache
        def stored(name: str) -> Stored:
            return Stored(self.plan_ref, store.arrays[name], segment, bool(some_gone.any()))

        old, kept, wanted = {}, np.ones(len(slots), bool), marks.copy()
        for name in field.names:
            old[name], intact = stored(name).read()
            before = stored(name).fingerprints
            same = np.full(len(slots), False) if before is None else before == wanted
            trusted = same & stored(name).is_sound & (not self.afresh)
            kept &= intact & (trusted | all_gone | (some_gone & (same | (before is None))))
            if before is not None:
                marks[all_gone] = before[all_gone]
        if len(lost := np.flatnonzero(some_gone & ~kept)):
            raise _cannot_remake(plan, slots[lost[0]], files[lost[0]])
        values = (
            {name: steps[0] for name, steps in old.items()}
            if kept.all() and not field.is_series
            else old
        )
        if not kept.all():
            values = compute(plan, column, field, slots[~kept].tolist()).values
            for name in old if kept.any() else ():
                old[name][~kept], values[name] = values[name], old[name]
        return write(store, segment, values, lambda a: None if self.afresh else stored(a.name).data)


def marked(row: IndexRow, marks: Hashes, is_series: bool) -> IndexRow:
    """With the fingerprints of its steps."""
    return replace(row, sources=int(joined(marks)), steps=marks.tolist() if is_series else None)


def _cannot_remake(plan: Plan, slot: int, files: Sequence[SourceFile]) -> SourceError:
    (date,) = dates.as_text([plan.steps[slot]], plan.recipe.calendar)
    return SourceError(
        f"{date} must be made again, but {some(sorted({f.name for f in files if f.gone}), 3)} has "
        "gone; bring that back, or use `subzarr build --prune` to drop the data of all lost files"
    )
