"""What state each planned column is in, from listings and the index alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subzarr.errors import InputError, StorageError
from subzarr.layout.format import dates
from subzarr.layout.format.dates import When
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.grid.types import Integers
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import State
from subzarr.tasks.planning import rules
from subzarr.tasks.planning.datasets import update
from subzarr.tasks.planning.fingerprints import fingerprints_of
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import RecordedBuild, check_matches, read_recorded

_WORST_FIRST: tuple[State, ...] = ("missing", "damaged", "unrecorded", "stale", "current")


class SegmentStates:
    """One dataset's. `empty` segments are `current` too; no other planned states overlap.

    Without a `plan`, nothing is stale.
    """

    def __init__(
        self, store: ColumnStore, index: Index, planned: Integers, plan: Plan | None
    ) -> None:
        missing, flagged, unrecorded, changed, outdated, resized, filled = np.zeros(
            (7, len(planned)), bool
        )
        self.bytes, self._layout, stored = 0, store.layout, planned[:0]
        for array in store.arrays.values():
            entries = index.entries(array)
            self.bytes += int(entries.sizes.sum())
            stored = np.union1d(stored, entries.segments)
            missing |= array.has(planned) & ~np.isin(planned, entries.segments)
            both, at, rows = np.intersect1d(planned, entries.segments, True, return_indices=True)
            recorded = entries.field("bytes", -1)[rows]
            flagged[at] |= entries.field("damage", "")[rows] != ""
            unrecorded[at] |= recorded < 0
            resized[at] |= recorded != entries.sizes[rows]
            filled[at] |= entries.field("valid", 0)[rows] > 0
            if plan:
                wanted = fingerprints_of(plan).of_segments(
                    plan.recipe.field_making(array.name), both
                )
                changed[at] |= entries.field("sources", 0)[rows] != wanted
                if array.name in store.layers:
                    outdated[at] |= rules.outdated(plan, entries, rows)
        if plan and plan.recipe.layers().keys() - store.layers.keys():  # a cube has gained some
            changed[:] = True
        unsettled = np.isin(planned, index.unsettled())
        names = ["missing", "damaged", "unrecorded", "stale", "damaged", "unrecorded"]
        conditions = [missing, flagged, unrecorded, changed | outdated, resized, unsettled]
        states = np.select(conditions, names, "current")
        self.outdated = planned[(states == "stale") & ~changed]  # by a rule since corrected
        self._segments = {name: planned[states == name] for name in ("current", *names)} | {
            "planned": planned,
            "empty": planned[(states == "current") & ~filled],
            "unplanned": np.setdiff1d(stored, planned),
        }

    def segments(self, *states: State) -> Integers:
        return np.unique(np.concatenate([self._segments[state] for state in states]))

    def columns(self, *states: State) -> Integers:
        """Those with a segment in one of the states."""
        return self._layout.columns_of(self.segments(*states))

    @property
    def wanting(self) -> Integers:
        """The segments that a build writes."""
        return self.segments("missing", "damaged", "stale", "unrecorded")


@dataclass(frozen=True)
class Status:
    """One dataset's."""

    store: ColumnStore
    index: Index
    states: SegmentStates
    previous: RecordedBuild | None
    note: str | None  # why today's sources could not be used


def status(store: ColumnStore, as_recorded: bool = False, time: When = None) -> list[Status]:
    """Against today's sources, unless they cannot be listed or the `as_recorded` plan is wanted."""
    return [_status(store, view, as_recorded) for view in views_within(store, time)]


def views_within(store: ColumnStore, time: When) -> list[ColumnStore]:
    """Each dataset; or with a `time`, the blocks of each series that have steps in it."""
    if time is None:
        return store.by_dataset()
    views, errors = [], [InputError(f"{store.url} has no time to choose from")]
    for view in (view for view in store.by_dataset() if view.dataset.time):
        recorded, axis = (
            read_recorded(view.target, view.dataset.records),
            view.dimension(str(view.dataset.time)),
        )
        try:
            chosen = dates.select(
                recorded.steps if recorded else axis.values, axis.calendar or "", time
            )
        except InputError as error:
            errors.append(error)
        else:
            slots = [chosen] if isinstance(chosen, int) else chosen
            views.append(
                view.only(view.dataset.name, {s // view.longest.block_length for s in slots})
            )
    if not views:
        raise errors[-1]
    return views


def _status(store: ColumnStore, view: ColumnStore, as_recorded: bool) -> Status:
    index, previous = Index(view), read_recorded(view.target, view.dataset.records)
    if previous is None:
        written = index.table.filter(index.table["hash"].is_valid())["segment"].to_numpy()
        states = SegmentStates(view, index, np.union1d(view.stored_segments(), written), None)
        note = "The store has no recipe, so what is stored counts as planned."
        note = note if len(store.datasets) == 1 else f"{view.dataset.name} has no recipe."
        return Status(view, index, states, None, note)
    check_matches(view, previous.recipe, previous.steps)
    plan, cause = None, None
    try:
        plan = None if as_recorded else update(store, previous).plan
    except (InputError, StorageError) as error:
        cause = f"Judged by the sources as last recorded, since: {error}"
    plan = plan or previous.plan()
    states = SegmentStates(view, index, plan.segments(view.blocks), plan)
    return Status(view, index, states, previous, cause)


def columns_by_state(found: Sequence[Status]) -> dict[State, Integers]:
    """A column is in the worst state that it has in any dataset or block of steps."""

    built = [own for own in found if own.previous] or found

    def having(*states: State) -> Integers:
        # Beside datasets that are built, a layer of one's own counts only where it is harmed.
        harms = {*states} & {"missing", "damaged"}
        parts = [own.states.columns(*states) for own in built]
        parts += [own.states.columns(*harms) for own in found if harms]
        return np.unique(np.concatenate(parts))

    columns: dict[State, Integers] = {"planned": having("planned")}
    for number, state in enumerate(_WORST_FIRST):
        worse = having(*_WORST_FIRST[:number]) if number else NO_COLUMNS
        columns[state] = np.setdiff1d(having(state), worse)
    filled = [
        np.setdiff1d(own.states.segments("current"), own.states.segments("empty")) for own in built
    ]
    with_data = found[0].store.layout.columns_of(np.concatenate(filled))
    columns["empty"] = np.setdiff1d(columns["current"], with_data)
    return columns | {"unplanned": having("unplanned")}
