"""Maps of a store's values, and of its columns' states."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from subzarr.errors import InputError, some
from subzarr.layout.format.dates import When
from subzarr.layout.grid import polygons, regions
from subzarr.layout.grid.types import Bounds, Integers
from subzarr.layout.read.axis import CellAxis, axes_of
from subzarr.layout.read.extents import around_columns, extent, level_for_spacing
from subzarr.layout.read.planes import plane_names
from subzarr.layout.store import ColumnStore
from subzarr.outputs import check_output

_METRES_PER_DEGREE = 111_195
_DPI = 130
_MOST_CLASSES = 20
# Okabe and Ito's colours, which stay apart for colour-blind readers.
STATE_COLOURS = {
    "current": "#009e73", "empty": "#b8d8cc", "stale": "#e69f00", "unrecorded": "#56b4e9",
    "missing": "#d55e00", "damaged": "#000000", "unplanned": "#cc79a7",
}  # fmt: skip


class _Map:
    """An image in longitude and latitude, whose pixels are square on the ground at its middle."""

    def __init__(self, box: Bounds, size: int) -> None:
        self.box = west, south, east, north = box
        if west == east or south == north:
            raise InputError(f"the box {box} has no area")
        if not 100 <= size <= 10_000:
            raise InputError(f"the size must be from 100 to 10,000 pixels, not {size}")
        squeeze = 1.0 if east - west > 180 else math.cos(math.radians((south + north) / 2))
        wide, tall = (east - west) * squeeze, north - south
        step = max(wide, tall * 1.3) / size
        cols, rows = max(round(wide / step), size // 4), max(round(tall / step), size // 4)
        self.pixel_metres = step * _METRES_PER_DEGREE
        self.lon = west + (east - west) * (np.arange(cols) + 0.5) / cols
        self.lat = north - tall * (np.arange(rows)[:, None] + 0.5) / rows
        self.figure = Figure((cols / _DPI + 2, rows / _DPI + 1.2), _DPI, layout="compressed")
        self.axes = self.figure.add_subplot(
            facecolor="#eeeeee", xlabel="longitude", ylabel="latitude"
        )
        self.axes.set_box_aspect(rows / cols)
        self.axes.ticklabel_format(useOffset=False)
        self.axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: f"{x - 360 * (x > 180):.8g}")
        )

    def show(self, image: Any, **style: Any) -> Any:
        west, south, east, north = self.box
        self.axes.set(xlim=(west, east), ylim=(south, north))
        return self.axes.imshow(
            image,
            extent=(west, east, south, north),
            aspect="auto",
            interpolation="nearest",
            **style,
        )

    def nearest_turn(self, lon: Any) -> Any:
        """What to add to longitudes to bring them onto the map."""
        return np.round((self.lon.mean() - lon) / 360) * 360

    def save(self, out: Path, title: str) -> None:
        self.axes.set_title(title, parse_math=False)
        try:
            self.figure.savefig(out, bbox_inches="tight")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot write {out}: {error}") from None


def plot_layer(
    store: ColumnStore,
    out: Path,
    *,
    bbox: regions.Box | None = None,
    layer: str | None = None,
    level: int | None = None,
    size: int = 1200,
    title: str | None = None,
    time: When = None,
) -> int:
    """Draw a layer, by default the first, and give the level that was drawn."""
    check_output(store, out)
    axis, plane, label = _one_plane(store, layer, time)
    view, grid = _Map(extent([axis], bbox), size), store.layout.grid
    level = level_for_spacing(store, 3 * view.pixel_metres) if level is None else level
    axis = axis.at_level(level)
    ranks = grid.rank_at(view.lon, view.lat, level)
    cells, back = np.unique(ranks, return_inverse=True)
    image = axis.layer.as_floats(axis[..., cells].reshape(-1, len(cells))[plane])[back]
    units = axis.attributes.get("units")
    classes = np.unique(image[~np.isnan(image) & axis.layer.regridding.is_for_classes])
    if 0 < len(classes) <= _MOST_CLASSES:
        colours = ListedColormap(colormaps["tab20"](np.arange(len(classes))))
        places = np.where(np.isnan(image), np.nan, np.searchsorted(classes, image))
        bar = view.figure.colorbar(
            view.show(places, cmap=colours, vmin=-0.5, vmax=len(classes) - 0.5)
        )
        bar.set_ticks(list(range(len(classes))), labels=[f"{value:g}" for value in classes])
    else:
        bar = view.figure.colorbar(view.show(image, cmap="viridis"))
    bar.set_label(f"{axis.name} ({units})" if units else axis.name, parse_math=False)
    if grid.spacing(level) > 12 * view.pixel_metres:
        shapes = polygons.uncut_polygons(grid, np.unique(ranks[~np.isnan(image)]), level)
        rings = (np.array(shape.exterior.coords) for shape in shapes)
        outlines = PolyCollection(
            [ring + np.array([view.nearest_turn(ring[0, 0]), 0]) for ring in rings],
            facecolors="none",
            edgecolors="#00000066",
            linewidths=0.5,
        )
        view.axes.add_collection(outlines, autolim=False)
    if (credit := axis.attributes.get("attribution")) and not title:
        view.figure.supxlabel(textwrap.fill(credit, 130), fontsize=6, parse_math=False)
    view.save(out, f"{title or label}, {grid.title} level {level}")
    return level


def _one_plane(store: ColumnStore, name: str | None, time: When) -> tuple[CellAxis, int, str]:
    """A layer at one step, by default its last; the place of one of its planes; and a title."""
    name = name or next(iter(store.layers))
    owners = (own for own in store.layers if name in plane_names(CellAxis(store, own)))
    (axis,) = axes_of(store, [name if name in store.arrays else next(owners, name)], None, time)
    if not all(axis.shape):
        raise InputError(f"{axis.name} has no step yet; run `subzarr build` to its end")
    if time is not None and len(axis.steps) > 1:
        raise InputError(
            f"a map shows one step, and {time} has {some(axis.dimensions[0].labels())}"
        )
    axis = axis.during(axis.steps[-1:]) if axis.steps else axis
    if len(planes := plane_names(axis)) > 1 and name not in planes:
        raise InputError(f"a map shows one plane of {name}; give --layer one of {some(planes, 50)}")
    plane = planes.index(name) if name in planes else 0
    return axis, plane, ", ".join([name, *(axis.dimensions[0].labels() if axis.steps else ())])


def plot_states(
    store: ColumnStore,
    states: Mapping[Any, Integers],
    out: Path,
    *,
    bbox: regions.Box | None = None,
    size: int = 1200,
) -> None:
    """Draw each state's columns, the later states over the earlier."""
    check_output(store, out)
    layout, every = store.layout, np.concatenate(list(states.values()))
    view = _Map(regions.parse_box(bbox) if bbox else around_columns(layout, every), size)
    ranks = layout.grid.rank_at(view.lon, view.lat, layout.ancestor_level)
    image = np.full(ranks.shape, np.nan)
    small = layout.grid.spacing(layout.ancestor_level) < 5 * view.pixel_metres
    for number, (state, colour) in enumerate(STATE_COLOURS.items()):
        image[np.isin(ranks, states[state])] = number
        if small and state not in ("current", "empty"):  # one hole in a planet must still show
            lon, lat = layout.grid.center_points(states[state], layout.ancestor_level)
            view.axes.scatter(lon + view.nearest_turn(lon), lat, 6, colour, linewidths=0)
    edges = np.arange(len(STATE_COLOURS) + 1) - 0.5
    view.show(
        image,
        cmap=ListedColormap(list(STATE_COLOURS.values())),
        norm=BoundaryNorm(edges, len(STATE_COLOURS)),
    )
    keys = [
        Patch(color=colour, label=f"{state}: {len(states[state]):,}")
        for state, colour in STATE_COLOURS.items()
    ]
    view.axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    view.save(out, f"Columns of {store.url.rpartition('/')[2]}")
