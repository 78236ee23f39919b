"""What is done: a store set against its plan, without Prefect and without reading a column."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from subzarr.errors import InputError, StorageError
from subzarr.layout.index import Index
from subzarr.layout.logs import read_history
from subzarr.layout.store import Store
from subzarr.tasks.options import Options, State
from subzarr.tasks.plan import Plan
from subzarr.tasks.states import States
from subzarr.tasks.survey import Recorded, check_matches, recorded, stamped, survey


@dataclass(frozen=True)
class Status:
    store: Store
    index: Index
    states: States
    past: Recorded | None
    note: str | None  # why today's sources could not be used

    def summary(self) -> dict[str, Any]:
        history = read_history(self.store.target)
        return {
            "store": self.store.url,
            **{state: self.states.count(state) for state in get_args(State)},
            "bytes": self.states.bytes,
            "last_run": history[-1] if history else None,
            "note": self.note,
        }


def status(store: Store, as_recorded: bool = False) -> Status:
    """Against today's sources, unless they cannot be listed or the `as_recorded` plan is wanted."""
    index, past, note = Index(store), recorded(store.target), None
    if past is None:
        written = index.table.filter(index.table["hash"].is_valid())["column"].to_numpy()
        states = States(store, index, np.union1d(store.stored_columns(), written), None)
        return Status(
            store,
            index,
            states,
            None,
            "The store has no recipe, so what is stored counts as planned.",
        )
    check_matches(store, past.recipe)
    plan = None
    try:
        plan = None if as_recorded else stamped(survey((), Options(), past, store.url), past)
    except (InputError, StorageError) as error:
        note = f"Judged by the sources as last recorded, since: {error}"
    plan = plan or Plan(past.recipe, past.files)
    return Status(store, index, States(store, index, plan.columns, plan), past, note)
