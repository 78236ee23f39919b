"""Copy a store into another layout, and prove that no value changed."""

from dataclasses import replace

import numpy as np

from subzarr.errors import InputError, some
from subzarr.flows.runtime.run import Run, running
from subzarr.flows.runtime.store_flow import store_flow
from subzarr.flows.steps.records import close_records, write_manifest
from subzarr.flows.steps.writing import write_segments
from subzarr.layout.creation import check_schema
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.manifest import NO_COLUMNS
from subzarr.layout.format.profiles import load_profile
from subzarr.layout.grid.types import Integers
from subzarr.layout.read.content import hash_layer
from subzarr.layout.records.index import Index, IndexRow
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.datasets import profile_of
from subzarr.tasks.planning.relayouts import (
    Move,
    check_apart,
    columns_to_copy,
    create,
    marker,
    move_for,
    record,
)
from subzarr.tasks.planning.states import SegmentStates, Status, columns_by_state, status
from subzarr.tasks.planning.workers import load_of
from subzarr.tasks.report import FailedRunError, Problem, Report
from subzarr.tasks.work import narrowing
from subzarr.tasks.work.copy import Copy
from subzarr.tasks.work.write import marked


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
        run_relayout(run, store, profile, ancestor_level, precision, narrow)
    return run.report


def run_relayout(
    run: Run,
    store: str,
    profile: str | None = None,
    ancestor_level: int | None = None,
    precision: float | None = None,
    narrow: bool = False,
) -> None:
    """Its steps, on any executor."""
    old, target = ColumnStore(Target(store)), Target(run.report.store)
    check_apart(old.target, target)
    if precision is not None and narrow:
        raise InputError(
            "--precision changes values and --narrow keeps them: do one, then the other"
        )
    datasets = status(old, as_recorded=True)
    if len(missing := columns_by_state(datasets)["missing"]):
        raise InputError(
            f"{old.url} lacks the columns {some(old.layout.ancestors(missing), 12)}, which a "
            "copy would pass off as fill; run `subzarr backfill` first"
        )
    chosen = load_profile(profile) if profile else None
    top = old.layout.ancestor_level if ancestor_level is None else ancestor_level
    layout = Layout(old.layout.level, top, old.layout.grid)
    check_schema(layout, list(old.layers), chosen or profile_of(old, None), (), [*old.dimensions])
    run.executor.fit_workers(layout, load_of(old))
    moves = [
        move_for(found, layout, _layers(run, found, precision, narrow), chosen, precision)
        for found in datasets
    ]
    hashes = {name: hash_layer(old, name) for name in old.layers}
    new = create(target, layout, moves)
    for move in moves:
        _copy_dataset(run, move, new.only(move.schema.info.name), hashes, precision)


def _layers(run: Run, found: Status, precision: float | None, narrow: bool) -> dict[str, Layer]:
    if precision is None:
        return _narrowed(run, found.store) if narrow else found.store.layers
    exact = found.previous.recipe.shares if found.previous else []
    return {n: a if n in exact else a.quantised(precision) for n, a in found.store.layers.items()}


def _copy_dataset(
    run: Run, move: Move, new: ColumnStore, hashes: dict[str, str], precision: float | None
) -> None:
    old, hashes = move.old.store, {name: hashes[name] for name in new.layers}
    revision = record(new, move, " ".join(f"{name}={digest}" for name, digest in hashes.items()))
    planned = _copy(run, move, new)
    if not run.report.failures:
        planned = planned if move.plan else NO_COLUMNS
        write_manifest(new, planned, has_recipe=bool(move.plan))
        _prove(run, old, new, hashes, precision)
    close_records(
        run, new, revision, planned, note=" ".join([f"From {old.url}.", *run.report.notes])
    )


def _copy(run: Run, move: Move, new: ColumnStore) -> Integers:
    """Write the segments that are not yet there; gives the columns that must be."""
    old, plan, layout = move.old.store, move.plan, new.layout
    reached, marks = columns_to_copy(old, new), marker(move.old, plan) if plan else None
    # Splitting a column leaves parts that no source meets; those stay unwritten.
    splitting = layout.ancestor_level > old.layout.ancestor_level
    needed = np.union1d(reached[: 0 if splitting else None], plan.columns if plan else NO_COLUMNS)
    segments = new.segments(new.longest, np.union1d(reached, needed))
    todo = SegmentStates(new, Index(new), segments, None).wanting
    planned, optional = plan.columns if plan else needed, ~np.isin(layout.column_of(todo), needed)

    def mark(row: IndexRow) -> IndexRow:
        is_series = new.arrays[row.layer].is_series
        return marked(row, marks(row.layer, row.segment), is_series) if marks else row

    write_manifest(new, planned, todo, has_recipe=bool(plan))
    copy = Copy(old.url, new.url, new.dataset.name, run.id)
    passes = [(copy, todo[~optional]), (replace(copy, keep_empty=False), todo[optional])]
    write_segments(run, new, passes, mark=mark)
    run.count("planned", layout, np.union1d(new.stored_columns(), needed).tolist())
    return planned


def _narrowed(run: Run, store: ColumnStore) -> dict[str, Layer]:
    fits: dict[str, narrowing.Fit] = {}

    def take(found: dict[str, narrowing.Fit]) -> None:
        for name, fit in found.items():
            fits[name] = fit & fits.get(name, fit)

    work = narrowing.Measure(store.url, store.dataset.name, run.id)
    run.read(work, store.stored_segments(), store, take)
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
