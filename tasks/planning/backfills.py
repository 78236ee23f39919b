"""Choosing what a backfill writes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subzarr.errors import InputError, some
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.dates import When
from subzarr.layout.grid import regions
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import State
from subzarr.tasks.planning.datasets import Job, update
from subzarr.tasks.planning.recorded import read_recorded
from subzarr.tasks.planning.states import SegmentStates, views_within

_KEPT: tuple[State, ...] = ("stale", "unrecorded")


class Backfill(NamedTuple):
    """One dataset's part."""

    job: Job
    blocks: frozenset[int] | None  # those that were looked at, if not all
    segments: Integers
    left: Integers  # those that still want writing
    notes: list[str]


def choose(
    store: ColumnStore, named: Sequence[str], bbox: str | None, time: When
) -> list[Backfill]:
    """The named columns, or else the missing and damaged ones; within `bbox` and `time`."""
    layout, area = store.layout, regions.area_of(bbox, None)
    wanted = np.unique(
        [_column(layout, word) for text in named for word in text.replace(",", " ").split()]
    ).astype(np.int64)
    found = []
    for view in views_within(store, time):
        if not (previous := read_recorded(view.target, view.dataset.records)):
            continue
        job = update(store, previous)
        planned = job.plan.segments(view.blocks)
        states = SegmentStates(view, Index(view), planned, job.plan)
        segments = planned if named else states.segments("missing", "damaged")
        columns = wanted if named else layout.columns_of(segments)
        if area is not None:
            levels = layout.ancestor_level, layout.level
            columns = regions.columns_meeting(layout.grid, area, columns, *levels)
        segments = segments[np.isin(layout.column_of(segments), columns)]
        kept = {s: layout.columns_of(np.setdiff1d(states.segments(s), segments)) for s in _KEPT}
        notes = [
            f"Kept {len(own):,} {state} columns; `subzarr build` rewrites those."
            for state, own in kept.items()
            if len(own)
        ]
        found.append(
            Backfill(job, view.blocks, segments, np.setdiff1d(states.wanting, segments), notes)
        )
    if not found:
        raise InputError(f"{store.url} has no recipe; name the sources to build it from")
    if len(outside := np.setdiff1d(wanted, np.concatenate([b.job.plan.columns for b in found]))):
        raise InputError(
            f"no source of the store's recipe meets column {some(layout.ancestors(outside))}"
        )
    return found


def columns_of(chosen: Sequence[Backfill], layout: Layout) -> Integers:
    return layout.columns_of(np.concatenate([backfill.segments for backfill in chosen]))


def _column(layout: Layout, word: str) -> int:
    """A word as long as an ancestor's id is one. A plain number of another length is a column's."""
    is_number = word.isdecimal() and str(int(word)) == word
    if len(word) == len(layout.ancestors(0)) or not is_number:
        return layout.column(word)
    return layout.column(int(word))
