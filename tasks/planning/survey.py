"""What a dataset should hold: its recipe, set against the sources as they are today."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from subzarr.errors import InputError, some
from subzarr.tasks.options import Options
from subzarr.tasks.planning import losses, series
from subzarr.tasks.planning.extending import check_extends, keeps_sources
from subzarr.tasks.planning.hidden import check_none_hidden, first_hidden
from subzarr.tasks.planning.moves import Moves
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.recorded import RecordedBuild
from subzarr.tasks.planning.resolving import resolve
from subzarr.tasks.planning.settings import settings_from
from subzarr.tasks.sources.catalog import catalog
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.listing import Lister
from subzarr.tasks.sources.versions import with_versions


class Site(NamedTuple):
    """Where a dataset is, or will be."""

    url: str = ""
    previous: RecordedBuild | None = None
    shown: int = 0  # the steps that readers know of
    taken: Collection[str] = ()  # the names of other datasets' arrays
    inherited: tuple[tuple[str, Any], ...] = ()  # the settings that a new dataset takes from them


NO_SITE = Site()


def survey(
    sources: Sequence[str], options: Options, site: Site = NO_SITE, prune: bool = False
) -> Plan:
    """Plan from today's sources, writing nothing. A preset's tiles have no versions yet."""
    given = settings_from(sources, options)
    if site.previous:
        plan = _update(given, options, site, site.previous, prune)
    else:
        plan = _first(dict(site.inherited) | given, options, site)
    recipe = plan.recipe
    if not (recipe.mosaic or PRESETS.keys() >= set(recipe.sources)):  # the presets are one field
        check_none_hidden(plan)
    return plan


def plan_for_store(
    sources: Sequence[str], options: Options, site: Site, prune: bool = False
) -> Plan:
    """A survey whose files all have their versions, so that it can be set against a store."""
    plan = survey(sources, options, site, prune)
    used = {id(file) for file in plan.used_files()}
    # A preset's unused tiles are dropped, not looked up.
    kept = [file for file in plan.files if id(file) in used or file.location.version]
    plan.replace_files(kept, with_versions(kept, site.previous.files if site.previous else []))
    return plan


def _first(settings: dict[str, Any], options: Options, site: Site) -> Plan:
    if not settings.get("sources"):
        raise InputError(f"{site.url} has no recipe; name the sources to build it from")
    files, barren = _listed(settings, [])
    _check_all_match(barren if barren or files else settings["sources"])
    recipe = resolve({"mosaic": False} | settings, options, files, None, site.taken)
    plan = Plan(recipe, files, series.axis_for(recipe, files, (), 0))
    if not len(plan.columns):
        raise InputError(
            "no source meets the area asked for; check --bbox (WEST,SOUTH,EAST,NORTH) or --region"
        )
    return plan


def _update(
    given: dict[str, Any], options: Options, site: Site, previous: RecordedBuild, prune: bool
) -> Plan:
    known, old = previous.files, previous.recipe
    old = old.model_copy(update={"sources": settings_from(old.sources, Options())["sources"]})
    settings = {key: getattr(old, key) for key in Recipe.model_fields} | given
    if old.method is None and {given.get("method")} == {method.name for method in old.methods}:
        settings["method"] = None  # it names what was chosen
    check_extends(old, Recipe(**settings), site.url, prune, any_sources=True)  # before any listing
    files, barren = _listed(settings, known, old)
    moves = Moves(known, files)
    if old.time and not prune and not keeps_sources(old.sources, settings["sources"], False):
        moved = moves.origins.values() if moves.are_likely else ()
        settings["sources"] = _with_those_in_use(old.sources, settings["sources"], moved)
        files, barren = _listed(settings, known, old)
        moves = Moves(known, files)
    files, stayed = moves.followed(files), moves.left_behind(known)
    any_sources = bool(old.time and not prune) or moves.are_likely
    check_extends(old, Recipe(**settings), site.url, prune, any_sources)
    # The first release recorded a cube as a raster, under the name of its location.
    cubes = {file.location.name for file in files if file.header.variable and not old.by_variable}
    needed = [f for f in stayed if old.field_of(f) and not f.gone and f.location.name not in cubes]
    losses.check_none_vanished(
        needed if prune else _irreplaceable(old, needed, files), files, barren, prune
    )
    _check_all_match([s for s in barren if s not in old.sources or (old.time and not files)])
    if settings["mosaic"] is None:  # a store that was built from hidden sources goes on
        settings["mosaic"] = bool(first_hidden(known))
    recipe = resolve(settings, options, files, old, site.taken)
    check_extends(old, recipe, site.url, prune, any_sources)
    if not prune:
        files = series.gone_steps(recipe, known, files, previous.steps[: site.shown]) + files
    plan = Plan(recipe, files, series.axis_for(recipe, files, previous.steps, site.shown))
    plan.has_moved = bool(moves.origins or cubes)
    losses.check_something_stays(previous, plan)
    return plan


def _listed(
    settings: dict[str, Any], known: Sequence[SourceFile], old: Recipe | None = None
) -> tuple[list[SourceFile], list[str]]:
    stored = [field.variable for field in old.fields.values() if field.is_series] if old else []
    mirror, crs = settings.get("mirror"), settings.get("source_crs")
    files, barren = catalog(settings["sources"], mirror, crs, known, stored)
    if form := settings.get("time_from_name"):
        files = series.dated_by_name(files, form)
    elif old and not old.by_variable:  # the first release took a cube of one step for a raster
        files = [file._replace(steps=()) if len(file.steps) == 1 else file for file in files]
    return files, barren


def _check_all_match(barren: Sequence[str]) -> None:
    if barren:
        raise InputError(f"no raster matches {some(barren)}; check the path or pattern")


def _with_those_in_use(
    old: Sequence[str], named: Sequence[str], moved: Collection[SourceFile]
) -> tuple[str, ...]:
    """A series' new sources follow its old ones, but for those that are empty or have moved."""
    lister, urls = Lister(), {file.location.url for file in moved}

    def is_in_use(source: str) -> bool:
        found = [location.url for location in lister.rasters(source)]
        return bool(found) and urls.isdisjoint(found)

    return *filter(is_in_use, (source for source in old if source not in named)), *named


def _irreplaceable(
    old: Recipe, known: Sequence[SourceFile], files: Sequence[SourceFile]
) -> list[SourceFile]:
    """The `known` files whose loss would change stored values. A series keeps its steps."""
    wanted = [file for file in known if not (old.time and file.steps)]
    if not (old.time and wanted):
        return wanted
    given = {(old.field_of(file), file.header.place) for file in files if not file.steps}
    return [file for file in wanted if (old.field_of(file), file.header.place) not in given]
