"""Copy a store into another layout, and prove that no value changed."""

import numpy as np

from subzarr.errors import InputError, some
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_columns
from subzarr.layout.creation import check_schema
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.format.profiles import load_profile
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.content import hash_layer
from subzarr.layout.records import revisions
from subzarr.layout.records.index import Index
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.relayouts import (
    check_apart,
    columns_to_copy,
    fingerprints,
    prepare,
    profile_of,
)
from subzarr.tasks.planning.states import ColumnStates, Status, status
from subzarr.tasks.report import FailedRunError, Problem, Report
from subzarr.tasks.work import narrowing
from subzarr.tasks.work.copy import Copy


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
    """Write `new` from `store`, which is only read. Run it again to resume.

    Args:
        store: The store to copy.
        new: A new folder or URL.
        profile: default, unsharded, fast, archival, julia, or a TOML file.
        ancestor_level: The level whose subtrees are the new store's columns.
        precision: Store whole steps of this size. Lossy: a value moves by up to half a step.
        narrow: Use the smallest type that gives back every value exactly.
        execution: How the run is spread out.
    """
    with running("relayout", new, execution) as run:
        old, target = ColumnStore(Target(store)), Target(new)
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
        run.executor.fit_workers(layout, len(old.layers))
        layers = _narrowed(run, old) if narrow else dict(old.layers)
        if precision is not None:
            exact = found.previous.recipe.coverage_names if found.previous else []
            layers = {n: a if n in exact else a.quantised(precision) for n, a in layers.items()}
        hashes = {name: hash_layer(old, name) for name in old.layers}
        origin = " ".join(f"{name}={digest}" for name, digest in hashes.items())
        copy, plan = prepare(found, target, layout, layers, chosen, precision, origin)
        revision = revisions.latest_revision(target)
        planned = _copy(run, found, copy, plan)
        if not run.report.failures:
            planned = planned if plan else NO_COLUMNS
            write_manifest(copy, planned, has_recipe=bool(plan))
            _prove(run, old, copy, hashes, precision)
        note = " ".join([f"From {old.url}.", *run.report.notes])
        close_records(run, copy, revision, planned, note=note)
    return run.report


def _copy(run: Run, found: Status, new: ColumnStore, plan: Plan | None) -> Integers:
    """Write the columns that are not yet there; gives those that must be."""
    old, sources = found.store, fingerprints(found, plan) if plan else {}
    reached = columns_to_copy(old, new)
    # Splitting a column leaves parts that no source meets; those stay unwritten.
    splitting = new.layout.ancestor_level > old.layout.ancestor_level
    needed = np.union1d(reached[: 0 if splitting else None], plan.columns if plan else NO_COLUMNS)
    states = ColumnStates(new, Index(new), np.union1d(reached, needed), None)
    todo = states.columns("missing", "damaged", "unrecorded")
    planned, optional = plan.columns if plan else needed, ~np.isin(todo, needed)
    write_manifest(new, planned, todo, has_recipe=bool(plan))
    write_columns(run, new, Copy(old.url, new.url, run.id), todo[~optional], sources=sources)
    write_columns(
        run, new, Copy(old.url, new.url, run.id, keep_empty=False), todo[optional], sources=sources
    )
    run.report.planned = len(np.union1d(new.stored_columns(), needed))
    return planned


def _narrowed(run: Run, store: ColumnStore) -> dict[str, Layer]:
    fits: dict[str, narrowing.Fit] = {}

    def take(found: dict[str, narrowing.Fit]) -> None:
        for name, fit in found.items():
            fits[name] = fit & fits.get(name, fit)

    run.read(narrowing.Measure(store.url, run.id), store.stored_columns(), store.layout, take)
    if run.report.failures:
        raise FailedRunError(run.report)
    results = {
        name: narrowing.narrowed(layer, fits.get(name)) for name, layer in store.layers.items()
    }
    run.report.notes += [f"{name} {what}" for name, (_, what) in results.items()]
    return {name: layer for name, (layer, _) in results.items()}


def _prove(
    run: Run, old: ColumnStore, new: ColumnStore, hashes: dict[str, str], precision: float | None
) -> None:
    for name, before in hashes.items():
        packing = new.layers[name].packing
        if precision is not None and packing and new.layers[name] != old.layers[name]:
            run.report.notes.append(
                f"{name} is lossy: values are within {packing.max_error:g} of exact."
            )
        elif (after := hash_layer(new, name)) == before:
            run.report.notes.append(f"{name} keeps its content hash, {after}.")
        else:
            cause = (
                f"its content hash was {before} and is {after}; run `subzarr verify` on {old.url}"
            )
            run.report.findings.append(Problem(name, -1, "hash", cause))
