"""Completing a user's settings with what suits the sources."""

from collections.abc import Collection, Sequence
from typing import Any

from subzarr.errors import InputError
from subzarr.layout.creation import check_schema
from subzarr.layout.format.dimensions import Dimension, ancestor_level_for, block_length_for
from subzarr.layout.format.profiles import Profile
from subzarr.layout.grid.registry import grid_named
from subzarr.methods import methods_named
from subzarr.tasks.options import Options
from subzarr.tasks.planning import defaults
from subzarr.tasks.planning.class_lists import classes_of
from subzarr.tasks.planning.inputs import Input, band_inputs, variable_inputs, wanted_files
from subzarr.tasks.planning.outputs import (
    DimensionNames,
    Output,
    kept_if_it_serves,
    method_for,
    outputs_of,
)
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.series import calendar_of, longest_block
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.gaps import Nodata
from subzarr.tasks.sources.pieces import Reading
from subzarr.tasks.sources.reading import Decoder, decode_file


def resolve(
    settings: dict[str, Any],
    options: Options,
    files: Sequence[SourceFile],
    old: Recipe | None,
    taken: Collection[str] = (),
    decode: Decoder = decode_file,
) -> Recipe:
    """Other datasets' arrays have `taken` some names. `decode` reads pixels, to find classes."""
    fields: dict[str, Any] = {"method": None, "profile": Profile()} | settings
    presets = [PRESETS[source] for source in fields["sources"] if source in PRESETS]
    if fields.get("mirror") and len(presets) != 1:
        raise InputError(f"--mirror goes with one of the presets {' and '.join(PRESETS)}")
    if old and len(Nodata.parse(fields["nodata"]).values) > len(old.gaps.values):
        fields["amendments"] = old.amendments + 1
    if old and not files:
        return Recipe(**fields)
    files = wanted_files(files, fields.get("variables"))
    inputs = _inputs(files, fields, options, old)
    if not (fields["method"] or inputs[0].variable):
        fields["method"] = method_for(inputs).name
    methods = methods_named(fields["method"]) if fields["method"] else ()
    if fields.get("classes") and not any(method.splits_by_class for method in methods):
        raise InputError("--classes goes with --method fractions")
    fields.setdefault("min_coverage", methods[0].min_coverage if len(methods) == 1 else None)
    dated = [file for given in inputs for file in given.files if file.steps]
    fields["calendar"] = calendar_of(dated, old.calendar if old and old.time else None)
    names = DimensionNames([*taken, *(given.name for given in inputs)], old.outputs if old else ())
    if not old:
        has_one_name = options.layer and "," not in options.layer
        fields["name"] = str(options.layer).strip() if has_one_name else inputs[0].name
    if dated:
        time = names.of(Dimension("time", ()), fields["name"] or inputs[0].name)
        fields["time"] = fields.get("time") or time.name
    fields["outputs"] = _outputs(inputs, fields, old, names, decode)
    grid = grid_named(fields.setdefault("grid", fields["profile"].grid))
    if "level" not in fields:
        fields["level"] = (
            defaults.level_for_presets(grid, presets)
            if presets
            else defaults.level_for(grid, files)
        )
    return _with_layout(fields, grid.check_level(fields["level"]), () if old else dated)


def _inputs(
    files: Sequence[SourceFile], fields: dict[str, Any], options: Options, old: Recipe | None
) -> list[Input]:
    firsts = {output.key: output.name for output in old.outputs[::-1]} if old else {}
    rasters = [file for file in files if not file.header.variable]
    if not rasters and (not old or old.by_variable):
        if options.bands:
            raise InputError("--bands is for rasters; pick a cube's variables with --variables")
        kept = {variable: name for (variable, _), name in firsts.items()}
        return variable_inputs(files, fields.get("variables"), options.layer, kept)
    _check_are_plain(files, rasters, bool(fields.get("time_from_name")))
    bands, names = options.bands, options.layer
    if old and not bands:
        bands = None if old.all_bands else ",".join(str(band) for _, band in reversed(firsts))
        names = names or ",".join(reversed(firsts.values()))
    return band_inputs(files, bands, names)


def _check_are_plain(
    files: Sequence[SourceFile], rasters: Sequence[SourceFile], is_series: bool
) -> None:
    """Among rasters, a cube must be one variable with no other dimension."""
    seen: dict[str, str] = {}
    for file in files:
        if not (variable := file.header.variable):
            continue
        alone = seen.setdefault(file.location.url, variable.name) == variable.name
        if not alone or (file.steps and not is_series) or any(a.values[1:] for a in variable.axes):
            raise InputError(
                f"{file.name} has variables, dates or levels, and {rasters[0].name} is a plain "
                "raster; give each its own dataset with `subzarr add`"
                if rasters
                else f"this store holds {file.name} as numbered bands; it still reads, but to "
                "update it, build a new store, which keeps the variables and dates"
            )


def _outputs(
    inputs: Sequence[Input],
    fields: dict[str, Any],
    old: Recipe | None,
    names: DimensionNames,
    decode: Decoder,
) -> tuple[Output, ...]:
    """The old ones stay first, and stay even if no file has their variable today."""
    stored = {(o.key, old.reduction(o).method.name): o for o in old.outputs} if old else {}
    scaling = fields.get("scale"), fields.get("offset")

    def classes(given: Input) -> Sequence[float]:
        known = (o.classes.values for o in stored.values() if o.classes and o.key == given.key)
        reading = Reading((), Nodata.parse(fields.get("nodata")), "float64", scaling)
        return fields.get("classes") or next(known, None) or classes_of(given, reading, decode)

    outputs = dict(stored) if inputs[0].variable else {}
    for given in inputs:
        methods = methods_named(fields["method"] or method_for([given]).name)
        for wanted in outputs_of(given, methods, scaling, names, classes):
            key = wanted.key, wanted.method
            outputs[key] = kept_if_it_serves(stored.get(key, wanted), wanted)
    if old and fields["variables"] != old.variables:
        outputs = {k: o for k, o in outputs.items() if any(o.key == given.key for given in inputs)}
    return tuple(outputs.values())


def _with_layout(fields: dict[str, Any], level: int, dated: Sequence[SourceFile]) -> Recipe:
    """Columns and blocks of steps are sized for the layers, and for a new series' `dated` files."""
    draft = Recipe.model_validate({"ancestor_level": level} | fields)
    planes, grid = draft.as_schema().most_planes, grid_named(draft.grid)
    steps = longest_block(draft, dated)
    if "ancestor_level" not in fields:
        fields["ancestor_level"] = ancestor_level_for(grid, level, planes, steps)
    if steps:
        fields["block_length"] = block_length_for(Recipe(**fields).layout, planes, steps)
    recipe = Recipe(**fields)
    layers = [name for field in recipe.fields.values() for name in field.names]
    dimensions = list(recipe.as_schema().dimensions)
    check_schema(recipe.layout, layers, recipe.profile, recipe.overviews, dimensions)
    return recipe
