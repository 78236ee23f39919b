"""Copying a store's values into another layout, column by column of the new one."""

from collections.abc import Mapping

import numpy as np

from subzarr.errors import InputError
from subzarr.layout.creation import create_store
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.profiles import Profile
from subzarr.layout.grid.types import Integers
from subzarr.layout.records import revisions
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning.commit import put_payloads
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.states import Status


def check_apart(old: Target, new: Target) -> None:
    if f"{new.url}/".startswith(f"{old.url}/") or f"{old.url}/".startswith(f"{new.url}/"):
        raise InputError(
            f"{new.url} overlaps {old.url}; a relayout goes into a separate, new store"
        )


def profile_of(old: Status) -> Profile:
    if old.previous:
        return old.previous.recipe.profile
    return Profile(base="julia" if old.store.zarr_format == 2 else "default")


def prepare(
    old: Status,
    target: Target,
    layout: Layout,
    layers: Mapping[str, Layer],
    profile: Profile,
    precision: float | None,
    origin: str,
) -> tuple[ColumnStore, Plan | None]:
    """Create the new store, or find it half done, with the old one's recipe adjusted."""
    overviews = tuple(level for level in old.store.overviews if level > layout.ancestor_level)
    new = create_store(target.url, layout, layers, profile, overviews=overviews)
    plan = None
    if old.previous:
        changes = {
            "ancestor_level": layout.ancestor_level,
            "profile": profile,
            "overviews": overviews,
            "precision": precision or old.previous.recipe.precision,
        }
        plan = Plan(
            Recipe.model_validate(old.previous.recipe.model_dump() | changes), old.previous.files
        )
    revision = revisions.latest_revision(target)
    if (revision.origin != origin) if revision else len(new.stored_columns()):
        raise InputError(f"{target.url} holds other values than {old.store.url}; use a new folder")
    if not revision:
        recipe, snapshot = put_payloads(target, plan.recipe, plan.files) if plan else (None, None)
        revisions.revise(target, None, recipe, snapshot, origin)
    return new, plan


def columns_to_copy(old: ColumnStore, new: ColumnStore) -> Integers:
    before, after, stored = (
        old.layout.ancestor_level,
        new.layout.ancestor_level,
        old.stored_columns(),
    )
    grid = old.layout.grid
    if after <= before:
        return np.unique(grid.ancestor_rank(stored, before, after))
    return grid.descendants(stored, before, after).ranks()


def fingerprints(old: Status, plan: Plan) -> dict[int, int]:
    """The new plan's, but 0 (stale) where the old store lacks some of what the sources give."""
    before, after = old.store.layout.ancestor_level, plan.recipe.ancestor_level
    grid, current = old.store.layout.grid, old.states.columns("current")
    if after >= before:
        whole = np.isin(grid.ancestor_rank(plan.columns, after, before), current)
    else:
        lacking = np.setdiff1d(old.states.columns("planned"), current)
        if plan.recipe.area is not None:  # a larger column reaches ground that was left out
            parts = np.setdiff1d(grid.descendants(plan.columns, after, before).ranks(), current)
            lacking = parts[grid.may_meet(parts, before, plan.boxes)]
        whole = ~np.isin(plan.columns, grid.ancestor_rank(lacking, before, after))
    return dict(zip(plan.columns.tolist(), (plan.fingerprints * whole).tolist(), strict=True))
