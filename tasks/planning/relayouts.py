"""Copying a store's values into another layout, column by column of the new one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from subzarr.errors import InputError
from subzarr.layout.creation import check_schemas, documents_for, put_documents
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.dimensions import block_length_for
from subzarr.layout.format.documents import Schema
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.profiles import Profile
from subzarr.layout.grid.cover import may_meet
from subzarr.layout.grid.types import Integers
from subzarr.layout.records import revisions
from subzarr.layout.records.revisions import Revision
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning.datasets import profile_of
from subzarr.tasks.planning.fingerprints import Hashes, fingerprints_of
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.recorded import put_payloads, shown_steps
from subzarr.tasks.planning.series import longest_block
from subzarr.tasks.planning.states import Status


def check_apart(old: Target, new: Target) -> None:
    if f"{new.url}/".startswith(f"{old.url}/") or f"{old.url}/".startswith(f"{new.url}/"):
        raise InputError(
            f"{new.url} overlaps {old.url}; a relayout goes into a separate, new store"
        )


class Move(NamedTuple):
    """One dataset's part in a relayout."""

    old: Status
    schema: Schema
    profile: Profile
    plan: Plan | None  # the old one's, adjusted


def move_for(
    old: Status,
    layout: Layout,
    layers: Mapping[str, Layer],
    profile: Profile | None,
    precision: float | None,
) -> Move:
    store, previous = old.store, old.previous
    profile = profile or profile_of(store, previous.recipe if previous else None)
    schema = Schema(store.dataset, layers, store.dimensions)
    most = longest_block(previous.recipe, previous.files) if previous else 0
    length = block_length_for(layout, schema.most_planes, most) if store.dataset.time else 1
    plan = None
    if previous:
        changes = {
            "ancestor_level": layout.ancestor_level,
            "profile": profile,
            "overviews": overviews_for(store, layout),
            "precision": precision or previous.recipe.precision,
            "block_length": length,
        }
        recipe = Recipe.model_validate(previous.recipe.model_dump() | changes)
        plan = Plan(recipe, previous.files, previous.steps)
    return Move(old, replace(schema, block_length=length), profile, plan)


def overviews_for(store: ColumnStore, layout: Layout) -> tuple[int, ...]:
    return tuple(level for level in store.overviews if level > layout.ancestor_level)


def create(target: Target, layout: Layout, moves: Sequence[Move]) -> ColumnStore:
    """Create the new store, or find it half done."""
    schemas, first = [move.schema for move in moves], moves[0].profile
    overviews = overviews_for(moves[0].old.store, layout)
    check_schemas(layout, schemas, first, overviews)
    profiles = [move.profile for move in moves]
    return put_documents(
        target, documents_for(layout, schemas, profiles, overviews), first.zarr_format
    )


def record(new: ColumnStore, move: Move, origin: str) -> Revision:
    """Give the new dataset its recipe. `origin` is the content of the old one."""
    revision = revisions.latest_revision(new.records)
    if (revision.origin != origin) if revision else len(new.stored_columns()):
        raise InputError(
            f"{new.url} holds other values than {move.old.store.url}; use a new folder"
        )
    if revision:
        return revision
    plan, records = move.plan, new.dataset.records
    recipe, snapshot = put_payloads(new.target, records, plan) if plan else (None, None)
    return revisions.revise(new.records, None, recipe, snapshot, origin)


def columns_to_copy(old: ColumnStore, new: ColumnStore) -> Integers:
    before, after = old.layout.ancestor_level, new.layout.ancestor_level
    grid, stored = old.layout.grid, old.stored_columns()
    if after <= before:
        return np.unique(grid.ancestor_rank(stored, before, after))
    return grid.descendants(stored, before, after).ranks()


def marker(old: Status, plan: Plan) -> Callable[[str, int], Hashes]:
    """The fingerprints of an array's steps in a new segment.

    They are the plan's, but 0 (stale) where the old store lacks some of what the sources give.
    """
    before, after = old.store.layout.ancestor_level, plan.recipe.ancestor_level
    grid, layout, shown = old.store.layout.grid, plan.recipe.layout, len(shown_steps(old.store))
    lacking = old.store.layout.columns_of(old.states.wanting)
    current = np.setdiff1d(old.states.columns("planned"), lacking)
    if after >= before:
        whole = np.isin(grid.ancestor_rank(plan.columns, after, before), current)
    else:
        if plan.recipe.area is not None:  # a larger column reaches ground that was left out
            parts = np.setdiff1d(grid.descendants(plan.columns, after, before).ranks(), current)
            lacking = parts[may_meet(grid, parts, before, plan.boxes)]
        whole = ~np.isin(plan.columns, grid.ancestor_rank(lacking, before, after))
    sound = set(plan.columns[whole].tolist())

    def marks(array: str, segment: int) -> Hashes:
        slots = np.array(plan.slots(field := plan.recipe.field_making(array), segment))
        if layout.column_of(segment) not in sound:
            return np.zeros(len(slots), np.uint64)
        return fingerprints_of(plan).of_steps(field, segment) * (
            (slots < shown) | (not field.is_series)
        )

    return marks
