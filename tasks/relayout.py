"""Copying a store's values into another layout, column by column of the new one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from subzarr.errors import InputError
from subzarr.layout import records
from subzarr.layout.creating import create
from subzarr.layout.grid import cover, z7
from subzarr.layout.index import Row
from subzarr.layout.layers import Layer, is_fill
from subzarr.layout.profiles import Profile
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.layout.subzones import Layout
from subzarr.layout.targets import Target
from subzarr.tasks.plan import Plan
from subzarr.tasks.recipe import Recipe
from subzarr.tasks.status import Status
from subzarr.tasks.survey import put_payloads
from subzarr.tasks.work import opened, write


def check_apart(old: Target, new: Target) -> None:
    if f"{new.url}/".startswith(f"{old.url}/") or f"{old.url}/".startswith(f"{new.url}/"):
        raise InputError(
            f"{new.url} overlaps {old.url}; a relayout goes into a separate, new store"
        )


def profile_of(old: Status) -> Profile:
    if old.past:
        return old.past.recipe.profile
    return Profile(base="julia" if old.store.zarr_format == 2 else "default")


def prepare(
    old: Status,
    target: Target,
    layout: Layout,
    layers: Mapping[str, Layer],
    profile: Profile,
    precision: float | None,
    origin: str,
) -> tuple[Store, Plan | None]:
    """Create the new store, or find it half done, with the old one's recipe adjusted."""
    overviews = tuple(level for level in old.store.overviews if level > layout.ancestor_level)
    new = create(target.url, layout, layers, profile, overviews=overviews)
    plan = None
    if old.past:
        changes = {
            "ancestor_level": layout.ancestor_level,
            "profile": profile,
            "overviews": overviews,
            "precision": precision or old.past.recipe.precision,
        }
        plan = Plan(Recipe.model_validate(old.past.recipe.model_dump() | changes), old.past.files)
    revision = records.latest_revision(target)
    if (revision.origin != origin) if revision else len(new.stored_columns()):
        raise InputError(f"{target.url} holds other values than {old.store.url}; use a new folder")
    if not revision:
        recipe, snapshot = put_payloads(target, plan.recipe, plan.files) if plan else (None, None)
        records.revise(target, None, recipe, snapshot, origin)
    return new, plan


def columns_to_copy(old: Store, new: Store) -> Integers:
    before, after, stored = (
        old.layout.ancestor_level,
        new.layout.ancestor_level,
        old.stored_columns(),
    )
    if after <= before:
        return np.unique(z7.ancestor_rank(stored, before, after))
    return z7.descendants(stored, before, after)


def fingerprints(old: Status, plan: Plan) -> dict[int, int]:
    """The new plan's, but 0 (stale) where the old store lacks some of what the sources give."""
    before, after = old.store.layout.ancestor_level, plan.recipe.ancestor_level
    current = old.states.columns("current")
    if after >= before:
        whole = np.isin(z7.ancestor_rank(plan.columns, after, before), current)
    else:
        lacking = np.setdiff1d(old.states.columns("planned"), current)
        if plan.recipe.area is not None:  # a larger column reaches ground that was left out
            parts = np.setdiff1d(z7.descendants(plan.columns, after, before), current)
            cells = z7.signed(z7.unrank(parts, before))
            lacking = parts[
                cover.near(plan.recipe.layout.grid.placement, cells, before, plan.boxes)
            ]
        whole = ~np.isin(plan.columns, z7.ancestor_rank(lacking, before, after))
    return dict(zip(plan.columns.tolist(), (plan.fingerprints * whole).tolist(), strict=True))


@dataclass(frozen=True)
class Copy:
    """Write a column of the new store from the old one's cells."""

    verb: ClassVar[str] = "copy"
    old: str
    new: str
    run: str
    keep_empty: bool = True

    def __call__(self, column: int) -> list[Row]:
        old, new = opened(self.old, self.run), opened(self.new, self.run)
        cells = slice(new.layout.start(column), new.layout.start(column + 1))
        values = {name: old[name][cells] for name in old.layers}
        absent = {name: is_fill(values[name], layer.fill) for name, layer in old.layers.items()}
        if not self.keep_empty and all(mask.all() for mask in absent.values()):
            return []
        return write(
            new, column, {name: np.ma.array(values[name], mask=absent[name]) for name in values}
        )
