"""A small stand-in for a plan, which a task can carry to any worker."""

import threading
import uuid
from dataclasses import dataclass, field

from subzarr.layout.records.revisions import Revision
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.cores import holding
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import read_recorded


@dataclass(frozen=True)
class PlanRef:
    """All that a task needs to find its work, wherever it runs."""

    url: str
    dataset: str
    revision: Revision
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # so that no cache outlives a run

    def load(self) -> tuple[ColumnStore, Plan]:
        if found := _loaded.get(self):
            return found
        with holding(_lock):
            if self not in _loaded:
                store = ColumnStore(Target(self.url), "r+").only(self.dataset)
                recorded = read_recorded(store.target, store.dataset.records, self.revision)
                assert recorded
                self.keep(store, recorded.plan())
            return _loaded[self]

    def keep(self, store: ColumnStore, plan: Plan) -> None:
        while len(_loaded) > 3:
            del _loaded[next(iter(_loaded))]
        _loaded[self] = store, plan


_loaded: dict[PlanRef, tuple[ColumnStore, Plan]] = {}


_lock = threading.Lock()
