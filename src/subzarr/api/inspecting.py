"""The calls that report on a plan or a store, and need no Prefect."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, get_args

from subzarr.api.arguments import Sources, checked, recipe_options, source_names
from subzarr.errors import InputError
from subzarr.layout.records.history import PastRun, read_history
from subzarr.layout.targets import Url
from subzarr.store import Store, column_store
from subzarr.store_info import Info, summarise_store
from subzarr.tasks.options import Execution, State
from subzarr.tasks.planning import states
from subzarr.tasks.planning.survey import survey
from subzarr.tasks.planning.workers import worker_count

_USUAL_COMPRESSION = 1.5  # of float32 terrain under the default profile


@dataclass(frozen=True)
class PlanSummary:
    """What a build would write. `notes` name the choices that were made for the user."""

    columns: int
    cells: int
    tiles: int
    level: int
    ancestor_level: int
    grid: str
    layers: list[str]
    raw_bytes: int
    estimated_bytes: int
    notes: list[str]
    steps: int = 0  # of a series


@dataclass(frozen=True)
class StatusSummary:
    """How many of a store's columns are in each state; `docs/backfill.md` explains them."""

    store: str
    planned: int
    current: int
    empty: int
    missing: int
    stale: int
    damaged: int
    unrecorded: int
    unplanned: int
    bytes: int
    last_run: PastRun | None
    note: str | None
    _ids: Callable[[State], list[str]] = field(repr=False, compare=False)

    def ids(self, state: State) -> list[str]:
        """The ancestors' ids of the columns in a `state`, such as "missing"."""
        if state not in get_args(State):
            raise InputError(
                f"the state must be one of {', '.join(get_args(State))}, not {state!r}"
            )
        return self._ids(state)


def plan(*sources: Sources, workers: int | None = None, **options: Any) -> PlanSummary:
    """Say what a build would write, or raise what it would raise. Nothing is written.

    Parameters
    ----------
    sources, workers, options
        As `build` takes them.
    """
    if not (names := source_names(sources)):
        raise InputError("name at least one source")
    with recipe_options(options) as given:
        planned = survey(names, given)
    recipe, layers = planned.recipe, planned.recipe.layers()
    worker_count(checked(Execution, {"workers": workers}).workers, recipe.layout, recipe.load)
    sizes = {n: len(d.values) for n, d in recipe.as_schema(steps=planned.steps).dimensions.items()}
    cell_bytes = sum(
        layer.stored_dtype.itemsize * math.prod(sizes[name] for name in layer.dimensions)
        for layer in layers.values()
    )
    return PlanSummary(
        len(planned.columns),
        planned.cell_count,
        len({file.location for file in planned.used_files()}),
        recipe.level,
        recipe.ancestor_level,
        recipe.grid,
        list(layers),
        planned.cell_count * cell_bytes,
        round(planned.covered_cell_count * cell_bytes / _USUAL_COMPRESSION),
        recipe.choices(given),
        len(planned.steps),
    )


def status(store: Store | Url) -> StatusSummary:
    """Count a store's columns by state, against today's sources and without reading a column.

    Parameters
    ----------
    store
        An open store, or its path or URL.
    """
    found = states.status(opened := column_store(store))
    history, columns = read_history(opened.target), states.columns_by_state(found)
    return StatusSummary(
        opened.url,
        **{state: len(columns[state]) for state in get_args(State)},
        bytes=sum(dataset.states.bytes for dataset in found),
        last_run=history[-1] if history else None,
        note=" ".join(dataset.note for dataset in found if dataset.note) or None,
        _ids=lambda state: opened.layout.ancestors(columns[state]),
    )


def info(store: Store | Url) -> Info:
    """A store's grid, level, cell size, extent, layers, size, sources and last run.

    Parameters
    ----------
    store
        An open store, or its path or URL.
    """
    return summarise_store(column_store(store))
