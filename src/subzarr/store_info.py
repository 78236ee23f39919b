"""What a store holds, at a glance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from subzarr.credentials import without_secret
from subzarr.errors import some
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.layers import Layer
from subzarr.layout.grid.types import Bounds, Integers
from subzarr.layout.read import extents
from subzarr.layout.records.history import PastRun, read_history
from subzarr.layout.records.index import expected_entries
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning.recorded import RecordedBuild, recorded_in
from subzarr.tasks.report import size


@dataclass(frozen=True)
class Info:
    """The facts that `subzarr info` prints. `str` gives them as text."""

    url: str
    grid: str
    level: int
    cell_spacing: float  # metres
    cell_area: float  # square metres
    ancestor_level: int
    extent: Bounds | None
    layers: dict[
        str, dict[str, Any]
    ]  # each one's dtype, method, units, and dimensions if it has any
    datasets: dict[str, tuple[str, ...]]  # each one's layers
    dimensions: dict[str, str]  # each one's length and ends
    overviews: tuple[int, ...]
    columns: int
    bytes: int
    sources: tuple[str, ...]
    last_run: PastRun | None

    def __str__(self) -> str:
        box = ", ".join(f"{degrees:.6g}" for degrees in self.extent or ())
        layers = (
            f"{name} ({', '.join(map(_as_words, filter(None, about.values())))})"
            for name, about in self.layers.items()
        )
        rows = {
            "grid": f"{self.grid}, level {self.level}, in columns of level {self.ancestor_level}",
            "cells": f"{_measure(self.cell_spacing)} m apart, {_measure(self.cell_area)} m² each",
            "extent": box and f"{box} (west, south, east, north)",
            "layers": some(list(layers), 12),
            "datasets": len(self.datasets) > 1 and some(list(self.datasets), 12),
            "along": some([f"{name} ({own})" for name, own in self.dimensions.items()], 12),
            "overviews": some(self.overviews),
            "size": f"{size(self.bytes)} in {self.columns:,} columns",
            "sources": some(self.sources, 3),
            "last run": self.last_run,
        }
        lines = [f"  {name:<10}{text}" for name, text in rows.items() if text]
        return "\n".join([f"subzarr store {self.url}", *lines])


def _as_words(fact: Any) -> str:
    return f"by {' and '.join(fact)}" if isinstance(fact, tuple) else str(fact)


def _measure(value: float) -> str:
    return f"{value:,.0f}" if value > 100 else f"{value:.3g}"


def summarise_store(store: ColumnStore) -> Info:
    recorded, history, layout, grid = [], [], store.layout, store.layout.grid
    if store.target.can_list:
        recorded, history = recorded_in(store), read_history(store.target)
    entries = [e for v in store.by_dataset() for e in map(expected_entries(v), v.arrays.values())]
    columns = layout.columns_of(np.concatenate([e.segments[e.sizes > 0] for e in entries]))
    return Info(
        store.url,
        f"{grid.title} ({grid.name})",
        layout.level,
        grid.spacing(layout.level),
        grid.cell_area(layout.level),
        layout.ancestor_level,
        _extent(store, recorded, columns) if len(columns) else None,
        {name: _about(layer) for name, layer in store.layers.items()},
        {name: dataset.layers for name, dataset in store.datasets.items()},
        {name: _span(dimension) for name, dimension in store.dimensions.items()},
        store.overviews,
        len(columns),
        sum(int(found.sizes.sum()) for found in entries),
        tuple(without_secret(source) for build in recorded for source in build.recipe.sources),
        history[-1] if history else None,
    )


def _about(layer: Layer) -> dict[str, Any]:
    about = {
        "dtype": layer.dtype.name,
        "method": layer.method,
        "units": layer.attributes.get("units"),
    }
    return about | ({"dimensions": layer.dimensions} if layer.dimensions else {})


def _span(dimension: Dimension) -> str:
    labels = dimension.labels()
    ends = " to ".join(dict.fromkeys(labels[:1] + labels[-1:]))
    return f"{len(labels):,}: {ends}" if labels else "none yet"


def _extent(store: ColumnStore, recorded: Sequence[RecordedBuild], columns: Integers) -> Bounds:
    """That of the sources where it is known, since columns reach far past their data."""
    boxes = {f.header.box for b in recorded for f in b.files if b.recipe.field_of(f)}
    is_known = len(recorded) == len(store.datasets) and not any(b.recipe.area for b in recorded)
    if boxes and is_known:
        return extents.around_boxes(np.array(list(boxes)))
    return extents.around_columns(store.layout, columns)
