"""A dataset's settings in full. The store keeps them, so later commands need only its URL."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import shapely

from subzarr.errors import some
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.attributes import RECORDS, DatasetInfo
from subzarr.layout.format.dates import GREGORIAN
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.documents import Schema
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.profiles import Profile
from subzarr.layout.grid import regions
from subzarr.methods import MEAN, METHODS, Method
from subzarr.tasks.options import Model, Options
from subzarr.tasks.planning.outputs import FIT_FLOAT32, Output
from subzarr.tasks.regrid.cell_values import Reduction
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.gaps import Nodata
from subzarr.tasks.sources.pieces import Reading


@dataclass(frozen=True, eq=False)
class Field:
    """What is read together: the bands of the rasters, or one variable of the cubes."""

    variable: str
    outputs: tuple[Output, ...]
    reductions: tuple[Reduction, ...]
    reading: Reading  # its bands are those of one step; for a variable, its planes
    coverage: dict[str, int]  # the band of each layer of coverage

    @property
    def is_series(self) -> bool:
        return self.outputs[0].is_series

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its axes."""
        return tuple(len(axis.values) for axis in self.outputs[0].axes)

    @property
    def names(self) -> list[str]:
        return [*(output.name for output in self.outputs), *self.coverage]


class Recipe(Model):
    sources: tuple[str, ...]
    level: int
    ancestor_level: int
    grid: str
    method: str | None  # with commas between; None if each variable has the one that suits it
    min_coverage: float | None  # None if each method has its own
    outputs: tuple[Output, ...]
    profile: Profile
    name: str | None = None  # None in the first release
    mirror: str | None = None
    bbox: tuple[float, float, float, float] | None = None
    region: str | None = None  # as WKT
    all_bands: bool = True  # so that a later file with other bands is refused too
    variables: str | None = None
    classes: tuple[float, ...] | None = None
    coverage: bool = False
    nodata: str | None = None  # as text, since JSON has no infinity
    amendments: int = 0  # how often more nodata values were given, which makes every column stale
    scale: float | None = None
    offset: float | None = None
    mosaic: bool | None = None  # None in a recipe from before hidden sources were refused
    source_crs: str | None = None
    precision: float | None = None
    overviews: tuple[int, ...] = ()
    time_from_name: str | None = None
    time: str | None = None  # the name of that dimension, in a series
    calendar: str = GREGORIAN
    block_length: int = 1

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.level, self.ancestor_level, self.grid)

    @property
    def dataset(self) -> str:
        return self.name or self.outputs[0].name

    @property
    def by_variable(self) -> bool:
        return bool(self.outputs[0].variable)

    @property
    def area(self) -> shapely.Geometry | None:
        return regions.area_of(self.bbox, self.region and shapely.from_wkt(self.region))

    @property
    def gaps(self) -> Nodata:
        return Nodata.parse(self.nodata)

    @cached_property
    def methods(self) -> set[Method]:
        return {self.reduction(output).method for output in self.outputs}

    def reduction(self, output: Output) -> Reduction:
        method = METHODS[output.method or str(self.method)]
        least = method.min_coverage if self.min_coverage is None else self.min_coverage
        classes = output.classes.values if output.classes else ()
        return Reduction(method, least, classes, all_classes=not self.classes)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """By variable, which is empty for rasters."""
        groups = defaultdict(list)
        for output in self.outputs:
            groups[output.variable].append(output)
        return {variable: self._field(variable, outputs) for variable, outputs in groups.items()}

    def _field(self, variable: str, outputs: list[Output]) -> Field:
        firsts = {output.band: output for output in outputs[::-1]}
        bands = tuple(dict.fromkeys(output.band for output in outputs))
        coverage = {f"{firsts[band].name}_coverage": band for band in bands if self.coverage}
        if variable:
            bands = tuple(range(1, math.prod(len(a.values) for a in outputs[0].axes) + 1))
        wide = any(output.is_wide or output.dtype not in FIT_FLOAT32 for output in outputs)
        scaling = self.scale, self.offset
        reading = Reading(bands, self.gaps, "float64" if wide else "float32", scaling)
        reductions = tuple(dict.fromkeys(map(self.reduction, outputs)))
        return Field(variable, tuple(outputs), reductions, reading, coverage)

    def field_of(self, file: SourceFile) -> Field | None:
        """None for a variable that is not wanted."""
        variable = file.header.variable
        if variable and not self.by_variable:
            return None if variable.refusal else self.fields[""]
        return self.fields.get(variable.name if variable else "")

    def field_making(self, array: str) -> Field:
        """That of a layer, or of an overview."""
        made = {name: field for field in self.fields.values() for name in field.names}
        return made.get(array) or made[array.rpartition("_ovr")[0]]

    def layers(self) -> dict[str, Layer]:
        presets = [PRESETS[source] for source in self.sources if source in PRESETS]
        credits = {key: value for preset in presets for key, value in preset.attributes.items()}
        layers = {}
        for output in self.outputs:
            own = json.loads(output.attributes) | ({"units": output.units} if output.units else {})
            method, leading = self.reduction(output).method.name, self._leading(output)
            leading += [output.classes.name] if output.classes else []
            layer = Layer(output.dtype, output.fill, method, credits | own, dimensions=leading)
            is_rounded = self.precision and not output.classes
            layers[output.name] = layer.quantised(self.precision or 0) if is_rounded else layer
        about = {"long_name": "Part of the cell that valid pixels cover", "units": "1"}
        for field in self.fields.values():
            layer = Layer("float32", attributes=about, dimensions=self._leading(field.outputs[0]))
            layers |= dict.fromkeys(field.coverage, layer)
        return layers

    def _leading(self, output: Output) -> list[str]:
        return [str(self.time)] * output.is_series + [axis.name for axis in output.axes]

    @property
    def shares(self) -> list[str]:
        """The layers that hold parts of 1, which no precision rounds."""
        coverage = [name for field in self.fields.values() for name in field.coverage]
        return [output.name for output in self.outputs if output.classes] + coverage

    def as_schema(self, records: str = RECORDS, steps: Sequence[int] = ()) -> Schema:
        layers = self.layers()
        time = [Dimension.of_time(self.time, steps, self.calendar)] if self.time else []
        others = [d for output in self.outputs for d in (*output.axes, output.classes) if d]
        info = DatasetInfo(self.dataset, tuple(layers), records, self.time)
        return Schema(info, layers, {d.name: d for d in (*time, *others)}, self.block_length)

    @property
    def load(self) -> int:
        """Roughly, how many plain layers take the memory that a task of this does."""
        loads = [
            len(field.reading.bands)
            * (self.block_length if field.is_series else 1)
            * sum(len(r.classes) or 1 for r in field.reductions)
            for field in self.fields.values()
        ]
        is_stacked = any(layer.dimensions for layer in self.layers().values())
        return -(-max(loads) // 2) if is_stacked else max(loads)

    def choices(self, options: Options, has_level: bool = False) -> list[str]:
        """What was chosen for a user who gave only `options`. A store already `has_level`."""
        spacing = self.layout.grid.spacing(self.level)
        metres = f"{spacing:,.0f}" if spacing > 10 else f"{spacing:.2f}"
        level = f"Chose level {self.level} to suit the pixels: cells are {metres} m apart."
        notes = [level] * (options.level is None and not has_level)
        if options.method is None and self.methods != {MEAN}:
            flags = [o.name for o in self.outputs if o.variable and o.method != MEAN.name]
            which = f" for {some(flags)}" * bool(flags)
            notes.append(f"Chose --method mode{which}, since the pixels are classes.")
        return notes
