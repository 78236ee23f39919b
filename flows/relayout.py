"""Copy a store into another layout, and prove that no value changed."""

from dataclasses import replace

import numpy as np
from prefect import flow

from subzarr.errors import InputError
from subzarr.flows.run import Run, running
from subzarr.layout.creating import check_schema
from subzarr.layout.index import Index, Row, layer_hash
from subzarr.layout.layers import Layer
from subzarr.layout.profiles import Profile, load_profile
from subzarr.layout.store import Store
from subzarr.layout.store import open as open_store
from subzarr.layout.subzones import Layout
from subzarr.layout.targets import Target
from subzarr.tasks import narrowing
from subzarr.tasks.options import Execution
from subzarr.tasks.relayout import Copy, check_apart, columns_to_copy, fingerprints, prepare
from subzarr.tasks.report import FailedRunError, Problem, Report
from subzarr.tasks.states import States
from subzarr.tasks.status import status


@flow(name="subzarr-relayout", persist_result=False)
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
        own = (
            found.past.recipe.profile
            if found.past
            else Profile(base="julia" if old.zarr_format == 2 else "default")
        )
        chosen = load_profile(profile or own)
        levels = (
            old.layout.level,
            old.layout.ancestor_level if ancestor_level is None else ancestor_level,
        )
        layout = Layout(*levels, old.layout.grid)
        check_schema(layout, list(old.layers), chosen, ())
        run.check_memory(layout, len(old.layers))
        layers = _narrowed(run, old) if narrow else dict(old.layers)
        if precision is not None:
            exact = found.past.recipe.coverage_names if found.past else []
            layers = {n: a if n in exact else a.quantised(precision) for n, a in layers.items()}
        hashes = {name: layer_hash(old, name) for name in old.layers}
        origin = " ".join(f"{name}={digest}" for name, digest in hashes.items())
        copy, plan = prepare(found, target, layout, layers, chosen, precision, origin)

        columns = columns_to_copy(old, copy)
        states = States(copy, Index(copy), columns, None)
        todo = states.columns("missing", "damaged", "unrecorded")
        sources = (
            dict(zip(plan.columns.tolist(), fingerprints(found, plan).tolist(), strict=True))
            if plan
            else {}
        )
        # Splitting a column leaves parts that no source meets; those stay unwritten.
        optional = ~np.isin(todo, list(sources)) & (
            layout.ancestor_level > old.layout.ancestor_level
        )
        work = Copy(old.url, copy.url, run.id)
        run.write(copy, work, todo[~optional], sources=sources)
        run.write(copy, replace(work, keep_empty=False), todo[optional], sources=sources)
        run.report.planned = len(np.union1d(copy.stored_columns(), todo[~optional]))
        if not run.report.failures:
            _prove(run, old, copy, hashes, precision)
        run.close_records(copy, note=" ".join([f"From {old.url}.", *run.report.notes]))
    return run.report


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
