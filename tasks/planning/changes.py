"""Choosing what a build writes and deletes."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from subzarr.errors import DamagedError
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.datasets import Job, Request, jobs_for
from subzarr.tasks.planning.fingerprints import fingerprints_of
from subzarr.tasks.planning.recorded import check_matches, open_target, recorded_at
from subzarr.tasks.planning.rules import RULE
from subzarr.tasks.planning.states import SegmentStates
from subzarr.tasks.planning.workers import worker_count

_MOST_LISTED_BLOCKS = 500  # a thousand objects are listed at once, so this costs less than a block


class Changes(NamedTuple):
    """Segments of one dataset."""

    write: Integers
    delete: Integers


def unfinished(store: ColumnStore, job: Job) -> ColumnStore:
    """A dataset, without the blocks of steps that an earlier run finished from the same sources.

    So a run's cost follows the new data. A very long series is not searched for lost objects.
    """
    plan, known = job.plan, None
    with suppress(DamagedError):
        known = store.manifest
    if not (store.dataset.time and known and known.finished):
        return store
    digests = fingerprints_of(plan).of_blocks(RULE)
    before = -(-len(job.previous.steps) // plan.recipe.block_length) if job.previous else 0
    every = range(max(plan.block_count, before))
    blocks = {block for block in every if known.finished.get(block, "") != digests.get(block)}
    if len(every) <= _MOST_LISTED_BLOCKS:
        planned = plan.segments()
        for array in store.arrays.values():
            lost = np.setdiff1d(planned[array.has(planned)], list(store.objects(array)))
            blocks.update(store.layout.block_of(lost).tolist())
    return store.only(store.dataset.name, blocks)


def changes_for(store: ColumnStore, job: Job, prune: bool) -> Changes:
    """An unplanned segment goes if a build made it. One written by hand goes only with `prune`."""
    index = Index(store)
    states = SegmentStates(store, index, job.plan.segments(store.blocks), job.plan)
    unplanned = states.segments("unplanned")
    if len(unplanned) and not prune:
        fingerprints = index.rows(store.longest.name, unplanned)["sources"].fill_null(0)
        built = fingerprints.to_numpy() != 0
        if job.previous:
            built |= np.isin(unplanned, job.previous.plan().segments())
        unplanned = unplanned[built]
    return Changes(states.wanting, unplanned)


def preview(url: str, request: Request, execution: Execution) -> tuple[Layout, Changes]:
    """The columns that a build would change, or its refusal. Nothing is written."""
    target = open_target(url)
    store = ColumnStore(target) if request.is_adding or target.listing() else None
    found = []
    for job in jobs_for(target.url, store, recorded_at(target), request):
        recipe = job.plan.recipe
        worker_count(execution.workers, layout := recipe.layout, recipe.load)
        if view := store.recorded_in(job.records) if store else None:
            if not job.previous:
                check_matches(view, recipe, job.plan.steps)
            found.append(changes_for(unfinished(view, job), job, request.prune))
        else:
            found.append(Changes(job.plan.columns, NO_COLUMNS))
    write, delete = (layout.columns_of(np.concatenate(own)) for own in zip(*found, strict=True))
    return layout, Changes(write, delete)
