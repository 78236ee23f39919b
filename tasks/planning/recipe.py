"""A build's settings in full. The store keeps them, so later commands need only its URL."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import shapely

from subzarr.errors import InputError, some
from subzarr.layout.creation import check_schema
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.profiles import Profile, load_profile
from subzarr.layout.grid import regions
from subzarr.layout.grid.registry import grid_named
from subzarr.layout.targets import absolute, check_no_secret
from subzarr.methods import MEAN, METHODS, Method, method_named
from subzarr.tasks.options import Model, Options
from subzarr.tasks.planning import defaults
from subzarr.tasks.planning.defaults import Output
from subzarr.tasks.sources import names as source_names
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.gaps import Nodata
from subzarr.tasks.sources.headers import earth_crs
from subzarr.tasks.sources.reading import Reading


class Recipe(Model):
    sources: tuple[str, ...]
    level: int
    ancestor_level: int
    grid: str
    method: str
    min_coverage: float
    outputs: tuple[Output, ...]
    profile: Profile
    mirror: str | None = None
    bbox: tuple[float, float, float, float] | None = None
    region: str | None = None  # as WKT
    all_bands: bool = True  # so that a later file with other bands is refused too
    coverage: bool = False
    nodata: str | None = None  # as text, since JSON has no infinity
    amendments: int = 0  # how often more nodata values were given, which makes every column stale
    mosaic: bool | None = None  # None in a recipe from before hidden sources were refused
    source_crs: str | None = None
    precision: float | None = None
    overviews: tuple[int, ...] = ()

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.level, self.ancestor_level, self.grid)

    @property
    def regridding(self) -> Method:
        return METHODS[self.method]

    @property
    def area(self) -> shapely.Geometry | None:
        return regions.area_of(self.bbox, self.region and shapely.from_wkt(self.region))

    @cached_property
    def reading(self) -> Reading:
        wide = any(output.dtype not in defaults.FIT_FLOAT32 for output in self.outputs)
        bands = tuple(output.band for output in self.outputs)
        return Reading(bands, Nodata.parse(self.nodata), "float64" if wide else "float32")

    def layers(self) -> dict[str, Layer]:
        presets = [PRESETS[source] for source in self.sources if source in PRESETS]
        credits = {key: value for preset in presets for key, value in preset.attributes.items()}
        layers = {}
        for output in self.outputs:
            attributes = ({"units": output.units} if output.units else {}) | credits
            layer = Layer(output.dtype, output.fill, self.method, attributes)
            layers[output.name] = layer.quantised(self.precision) if self.precision else layer
        about = {"long_name": "Part of the cell that valid pixels cover", "units": "1"}
        return layers | {name: Layer("float32", attributes=about) for name in self.coverage_names}

    @property
    def coverage_names(self) -> list[str]:
        return [f"{output.name}_coverage" for output in self.outputs if self.coverage]

    def choices(self, options: Options) -> list[str]:
        """What was chosen for a user who gave only `options`."""
        spacing = self.layout.grid.spacing(self.level)
        metres = f"{spacing:,.0f}" if spacing > 10 else f"{spacing:.2f}"
        level = f"Chose level {self.level} to suit the pixels: cells are {metres} m apart."
        method = f"Chose --method {self.method}, since the pixels are classes."
        chose_method = options.method is None and self.regridding is not MEAN
        return [level] * (options.level is None) + [method] * chose_method

    def check(self) -> None:
        names = [output.name for output in self.outputs] + self.coverage_names
        check_schema(self.layout, names, self.profile, self.overviews)


def settings_from(sources: Sequence[str], options: Options) -> dict[str, Any]:
    """The recipe's fields that the user has given, checked and in their recorded form."""
    given = options.model_dump(exclude_none=True, exclude={"layer", "bands"})
    parsers: dict[str, Any] = {
        "bbox": regions.parse_box,
        "region": lambda path: shapely.to_wkt(regions.parse_region(path).normalize(), -1),
        "mirror": absolute,
        "grid": lambda name: grid_named(name).name,
        "method": lambda name: method_named(name).name,
        "nodata": lambda given: str(Nodata.parse(given)),
        "source_crs": earth_crs,
        "profile": load_profile,
        "overviews": parse_levels,
    }
    settings = {
        key: parsers[key](value) if key in parsers else value for key, value in given.items()
    }
    if options.bands:
        settings["all_bands"] = False
    if sources:
        settings["sources"] = tuple(_source_name(name) for s in sources for name in _expand(s))
    return settings


def _expand(source: str) -> list[str]:
    """`@FILE` stands for the sources in that file, one a line."""
    check_no_secret(source)
    if not source.startswith("@") or Path(source).exists():
        return [source]
    try:
        lines = Path(source[1:]).read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the list of sources {source[1:]}: {error}") from None
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise InputError(f"the list of sources {source[1:]} is empty")
    return names


def _source_name(source: str) -> str:
    if not source.lower().startswith("copernicus:"):
        return source_names.normalise(source)
    if source.lower() not in PRESETS:
        raise InputError(f"no preset {source}; there are {' and '.join(PRESETS)}")
    return source.lower()


def parse_levels(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*(\d+\s*(,\s*\d+\s*)*)?", text):
        raise InputError(f"levels are whole numbers with commas between, not {text!r}")
    return tuple(sorted({int(level) for level in re.findall(r"\d+", text)}))


def resolve(
    settings: dict[str, Any], options: Options, files: Sequence[SourceFile], old: Recipe | None
) -> Recipe:
    """Complete the settings with what suits the sources."""
    fields = dict(settings)
    presets = [PRESETS[source] for source in fields["sources"] if source in PRESETS]
    if fields.get("mirror") and len(presets) != 1:
        raise InputError(f"--mirror goes with one of the presets {' and '.join(PRESETS)}")
    grid = grid_named(fields.setdefault("grid", fields.setdefault("profile", Profile()).grid))
    if "level" not in fields:
        fields["level"] = (
            max(p.level for p in presets) if presets else defaults.level_for(grid, files)
        )
    fields.setdefault(
        "ancestor_level", max(grid.check_level(fields["level"]) - grid.column_depth, 0)
    )
    if "method" not in fields:
        fields["method"] = defaults.method_for(files, options.bands).name
    method = METHODS[fields["method"]]
    if old and len(Nodata.parse(fields["nodata"]).values) > len(old.reading.nodata.values):
        fields["amendments"] = old.amendments + 1
    fields.setdefault("min_coverage", method.min_coverage)
    if old and not files:
        return Recipe(**fields)
    bands, names = options.bands, options.layer
    if old and not bands:
        bands = None if old.all_bands else ",".join(str(output.band) for output in old.outputs)
        names = names or ",".join(output.name for output in old.outputs)
    fields["outputs"] = defaults.outputs_for(files, method, bands, names)
    if old and len(old.outputs) == len(fields["outputs"]):
        fields["outputs"] = tuple(map(defaults.kept_if_it_serves, old.outputs, fields["outputs"]))
    recipe = Recipe(**fields)
    recipe.check()
    return recipe


def check_extends(old: Recipe, new: Recipe, url: str, prune: bool) -> None:
    """Refuse a recipe that would change the meaning of what is stored."""
    may_change = {"all_bands", "amendments", "mosaic"}
    if {*map(repr, new.reading.nodata.values)} >= {*map(repr, old.reading.nodata.values)}:
        may_change.add("nodata")
    if _keeps_sources(old.sources, new.sources, prune):
        may_change.add("sources")
    if prune or _covers(new.area, old.area):
        may_change |= {"bbox", "region"}
    fixed = [key for key in Recipe.model_fields if key not in may_change]
    if differing := [key for key in fixed if getattr(old, key) != getattr(new, key)]:
        lines = [
            f"  {key}: {_show(getattr(old, key))} -> {_show(getattr(new, key))}"
            for key in differing
        ]
        raise InputError(
            f"{url} was built with another recipe:\n" + "\n".join(lines) + "\n"
            "A store takes only more sources or --nodata values (named along with the old), or "
            "a wider area. "
            "Use a new store, or `subzarr relayout` to change how it is stored."
        )


def _keeps_sources(old: Sequence[str], new: Sequence[str], prune: bool) -> bool:
    """Whether the old sources are all there in their order; with `prune`, some may go."""
    shared = set(old) & set(new)
    kept, rest = [source for source in old if source in shared or not prune], iter(new)
    return bool(kept) and all(source in rest for source in kept)


def _covers(new: shapely.Geometry | None, old: shapely.Geometry | None) -> bool:
    """None is the whole Earth."""
    return new is None or new.buffer(1e-9).covers(old or shapely.box(-180, -90, 180, 90))


def _show(value: object) -> str:
    text = f"[{some(value, 8)}]" if isinstance(value, tuple) else str(value)
    return text if len(text) < 900 else text[:900] + "..."
