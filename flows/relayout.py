"""Copy a store into another layout, and prove that no value changed."""

import numpy as np

from subzarr.errors import InputError, some
from subzarr.flows.run import Run, running
from subzarr.flows.store_flow import store_flow
from subzarr.layout import records
from subzarr.layout.creating import check_schema
from subzarr.layout.index import Index, Row
from subzarr.layout.layers import Layer
from subzarr.layout.manifest import NO_COLUMNS
from subzarr.layout.profiles import load_profile
from subzarr.layout.runs import Integers
from subzarr.layout.store import Store
from subzarr.layout.store import open as open_store
from subzarr.layout.subzones import Layout
from subzarr.layout.summaries import layer_hash
from subzarr.layout.targets import Target
from subzarr.tasks import narrowing
from subzarr.tasks.options import Execution
from subzarr.tasks.plan import Plan
from subzarr.tasks.relayout import (
    Copy,
    check_apart,
    columns_to_copy,
    fingerprints,
    prepare,
    profile_of,
)
from subzarr.tasks.report import FailedRunError, Problem, Report
from subzarr.tasks.states import States
from subzarr.tasks.status import Status, status


@store_flow(writes="new")
def relayout(
    store: str,
    new: str,
    profile: str | None = None,
    ancestor_level: int | None = None,
    precision: float | None = None,
    narrow: bool = False,
    execution: Execution | None = None,
) -> Report:
    """Write `new` from `store`, which is only read. Run it again to resume."""
    with running("relayout", new, execution) as run:
        old, target = open_store(store), Target(new)
        check_apart(old.target, target)
        if precision is not None and narrow:
            raise InputError(
                "--precision changes values and --narrow keeps them: do one, then the other"
            )
        found = status(old, as_recorded=True)
        if len(missing := found.states.columns("missing")):
            raise InputError(
                f"{old.url} lacks the columns {some(old.layout.ancestors(missing), 12)}, which a "
                "copy would pass off as fill; run `subzarr backfill` first"
            )
        chosen = load_profile(profile) if profile else profile_of(found)
        if ancestor_level is None:
            ancestor_level = old.layout.ancestor_level
        layout = Layout(old.layout.level, ancestor_level, old.layout.grid)
        check_schema(layout, list(old.layers), chosen, ())
        run.fit_workers(layout, len(old.layers))
        layers = _narrowed(run, old) if narrow else dict(old.layers)
        if precision is not None:
            exact = found.past.recipe.coverage_names if found.past else []
            layers = {n: a if n in exact else a.quantised(precision) for n, a in layers.items()}
        hashes = {name: layer_hash(old, name) for name in old.layers}
        origin = " ".join(f"{name}={digest}" for name, digest in hashes.items())
        copy, plan = prepare(found, target, layout, layers, chosen, precision, origin)
        revision = records.latest_revision(target)
        planned = _copy(run, found, copy, plan)
        if not run.report.failures:
            planned = planned if plan else NO_COLUMNS
            run.announce(copy, planned, has_recipe=bool(plan))
            _prove(run, old, copy, hashes, precision)
        note = " ".join([f"From {old.url}.", *run.report.notes])
        run.close_records(copy, revision, planned, note=note)
    return run.report


def _copy(run: Run, found: Status, new: Store, plan: Plan | None) -> Integers:
    """Write the columns that are not yet there; gives those that must be."""
    old, sources = found.store, fingerprints(found, plan) if plan else {}
    reached = columns_to_copy(old, new)
    # Splitting a column leaves parts that no source meets; those stay unwritten.
    splitting = new.layout.ancestor_level > old.layout.ancestor_level
    needed = np.union1d(reached[: 0 if splitting else None], plan.columns if plan else NO_COLUMNS)
    states = States(new, Index(new), np.union1d(reached, needed), None)
    todo = states.columns("missing", "damaged", "unrecorded")
    planned, optional = plan.columns if plan else needed, ~np.isin(todo, needed)
    run.announce(new, planned, todo, has_recipe=bool(plan))
    run.write(new, Copy(old.url, new.url, run.id), todo[~optional], sources=sources)
    run.write(
        new, Copy(old.url, new.url, run.id, keep_empty=False), todo[optional], sources=sources
    )
    run.report.planned = len(np.union1d(new.stored_columns(), needed))
    return planned


def _narrowed(run: Run, store: Store) -> dict[str, Layer]:
    fits: dict[str, narrowing.Fit] = {}

    def take(rows: list[Row]) -> None:
        for row in rows:
            fits[row["layer"]] = row["fit"] & fits.get(row["layer"], row["fit"])

    run.read(narrowing.Measure(store.url, run.id), store.stored_columns(), store.layout, take)
    if run.report.failures:
        raise FailedRunError(run.report)
    results = {
        name: narrowing.narrowed(layer, fits.get(name)) for name, layer in store.layers.items()
    }
    run.report.notes += [f"{name} {what}" for name, (_, what) in results.items()]
    return {name: layer for name, (layer, _) in results.items()}


def _prove(
    run: Run, old: Store, new: Store, hashes: dict[str, str], precision: float | None
) -> None:
    for name, before in hashes.items():
        packing = new.layers[name].packing
        if precision is not None and packing and new.layers[name] != old.layers[name]:
            run.report.notes.append(
                f"{name} is lossy: values are within {packing.max_error:g} of exact."
            )
        elif (after := layer_hash(new, name)) == before:
            run.report.notes.append(f"{name} keeps its content hash, {after}.")
        else:
            cause = (
                f"its content hash was {before} and is {after}; run `subzarr verify` on {old.url}"
            )
            run.report.findings.append(Problem(name, -1, "hash", cause))
