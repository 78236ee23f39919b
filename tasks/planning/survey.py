"""What a store should hold: its recipe, set against the sources as they are today."""

from collections.abc import Sequence

from subzarr.errors import InputError, some
from subzarr.tasks.options import Options
from subzarr.tasks.planning import losses
from subzarr.tasks.planning.hidden import check_none_hidden, first_hidden
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe, check_extends, resolve, settings_from
from subzarr.tasks.planning.recorded import RecordedBuild
from subzarr.tasks.sources.catalog import catalog, with_versions
from subzarr.tasks.sources.copernicus import PRESETS


def survey(
    sources: Sequence[str],
    options: Options,
    previous: RecordedBuild | None,
    url: str = "",
    prune: bool = False,
) -> Plan:
    """Plan from today's sources, writing nothing. A preset's tiles have no versions yet."""
    old, known = (previous.recipe, previous.files) if previous else (None, [])
    if old:
        old = old.model_copy(update={"sources": settings_from(old.sources, Options())["sources"]})
    settings = (dict(old) if old else {}) | settings_from(sources, options)
    settings = {key: value for key, value in settings.items() if key in Recipe.model_fields}
    if not settings.get("sources"):
        raise InputError(f"{url} has no recipe; name the sources to build it from")
    if old:
        check_extends(old, Recipe(**settings), url, prune)  # before the sources are listed
    files, barren = catalog(
        settings["sources"], settings.get("mirror"), settings.get("source_crs"), known
    )
    losses.check_none_vanished(known, files, barren, prune)
    barren = [source for source in barren if not old or source not in old.sources]
    if barren or not (files or old):
        raise InputError(
            f"no raster matches {some(barren or settings['sources'])}; check the path or pattern"
        )
    if settings.get("mosaic") is None:  # a store that was built from hidden sources goes on
        settings["mosaic"] = bool(first_hidden(known))
    recipe = resolve(settings, options, files, old)
    if old:
        check_extends(old, recipe, url, prune)
    plan = Plan(recipe, files)
    if old:
        losses.check_something_stays(old, known, plan)
    elif not len(plan.columns):
        raise InputError(
            "no source meets the area asked for; check --bbox (WEST,SOUTH,EAST,NORTH) or --region"
        )
    if not (recipe.mosaic or PRESETS.keys() >= set(recipe.sources)):  # the presets are one field
        check_none_hidden(plan.used_files())
    return plan


def plan_for_store(
    url: str,
    sources: Sequence[str],
    options: Options,
    previous: RecordedBuild | None,
    prune: bool = False,
) -> Plan:
    """A survey whose files all have their versions, so that it can be set against a store."""
    plan = survey(sources, options, previous, url, prune)
    used = {id(file) for file in plan.used_files()}
    # A preset's unused tiles are dropped, not looked up.
    kept = [file for file in plan.files if id(file) in used or file.location.version]
    plan.replace_files(with_versions(kept, previous.files if previous else []))
    return plan
