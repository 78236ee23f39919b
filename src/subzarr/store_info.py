"""What a store holds, at a glance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from subzarr.credentials import holds_secret, redact
from subzarr.errors import some
from subzarr.layout.grid.types import Bounds, Integers
from subzarr.layout.read import extents
from subzarr.layout.records.history import PastRun, read_history
from subzarr.layout.records.index import expected_entries
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning.recorded import RecordedBuild, read_recorded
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
    layers: dict[str, dict[str, Any]]  # each one's dtype, method and units
    overviews: tuple[int, ...]
    columns: int
    bytes: int
    sources: tuple[str, ...]
    last_run: PastRun | None

    def __str__(self) -> str:
        box = ", ".join(f"{degrees:.6g}" for degrees in self.extent or ())
        layers = (
            f"{name} ({', '.join(map(str, filter(None, about.values())))})"
            for name, about in self.layers.items()
        )
        rows = {
            "grid": f"{self.grid}, level {self.level}, in columns of level {self.ancestor_level}",
            "cells": f"{_measure(self.cell_spacing)} m apart, {_measure(self.cell_area)} m² each",
            "extent": box and f"{box} (west, south, east, north)",
            "layers": some(list(layers), 12),
            "overviews": some(self.overviews),
            "size": f"{size(self.bytes)} in {self.columns:,} columns",
            "sources": some(self.sources, 3),
            "last run": self.last_run,
        }
        lines = [f"  {name:<10}{text}" for name, text in rows.items() if text]
        return "\n".join([f"subzarr store {self.url}", *lines])


def _measure(value: float) -> str:
    return f"{value:,.0f}" if value > 100 else f"{value:.3g}"


def summarise_store(store: ColumnStore) -> Info:
    recorded, history, layout, grid = None, [], store.layout, store.layout.grid
    if store.target.can_list:
        recorded, history = read_recorded(store.target), read_history(store.target)
    entries = [expected_entries(store, array) for array in store.arrays.values()]
    columns = np.unique(np.concatenate([found.columns[found.sizes > 0] for found in entries]))
    return Info(
        store.url,
        f"{grid.title} ({grid.name})",
        layout.level,
        grid.spacing(layout.level),
        grid.cell_area(layout.level),
        layout.ancestor_level,
        _extent(store, recorded, columns) if len(columns) else None,
        {
            name: {"dtype": a.dtype.name, "method": a.method, "units": a.attributes.get("units")}
            for name, a in store.layers.items()
        },
        store.overviews,
        len(columns),
        sum(int(found.sizes.sum()) for found in entries),
        tuple(map(_safe, recorded.recipe.sources)) if recorded else (),
        history[-1] if history else None,
    )


def _safe(source: str) -> str:
    """The first release could record a URL with a token in it."""
    return redact(source) if holds_secret(source) else source


def _extent(store: ColumnStore, recorded: RecordedBuild | None, columns: Integers) -> Bounds:
    """That of the sources where it is known, since columns reach far past their data."""
    if recorded and recorded.files and recorded.recipe.area is None:
        return extents.around_boxes(np.array([file.header.box for file in recorded.files]))
    return extents.around_columns(store.layout, columns)
