"""What a store should hold: its recipe, set against the sources as they are today."""

import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from subzarr.errors import FormatError, InputError, some
from subzarr.layout import records
from subzarr.layout.creating import check_vacant, documents_for, put_documents
from subzarr.layout.manifest import Manifest
from subzarr.layout.metadata import ROOTS
from subzarr.layout.records import Revision
from subzarr.layout.repairs import restore_metadata
from subzarr.layout.store import Store
from subzarr.layout.targets import Target
from subzarr.tasks import losses
from subzarr.tasks.hidden import check_none_hidden, first_hidden
from subzarr.tasks.options import Options
from subzarr.tasks.plan import Plan
from subzarr.tasks.recipe import Recipe, check_extends, resolve, settings_from
from subzarr.tasks.sources import files as source_files
from subzarr.tasks.sources.catalog import catalog, with_versions
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.files import SourceFile


class Recorded(NamedTuple):
    revision: Revision
    recipe: Recipe
    files: list[SourceFile]


def recorded(target: Target, revision: Revision | None = None) -> Recorded | None:
    """What a revision holds; by default, the one in force."""
    revision = revision or records.latest_revision(target)
    if not (revision and revision.recipe and revision.snapshot):
        return None
    recipe, snapshot = (
        records.get_payload(target, key) for key in (revision.recipe, revision.snapshot)
    )
    try:
        return Recorded(revision, Recipe.model_validate(recipe), source_files.from_json(snapshot))
    except (TypeError, ValueError):
        raise FormatError(
            "recipe", f"revision {revision.number}", "fields unknown here; upgrade subzarr"
        ) from None


def survey(
    sources: Sequence[str],
    options: Options,
    past: Recorded | None,
    url: str = "",
    prune: bool = False,
) -> Plan:
    """Plan from today's sources, writing nothing. A preset's tiles have no versions yet."""
    old, known = (past.recipe, past.files) if past else (None, [])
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


def stamped(plan: Plan, past: Recorded | None) -> Plan:
    """The plan with every file's version. A preset's unused tiles are dropped, not looked up."""
    used = {id(file) for file in plan.used_files()}
    kept = [file for file in plan.files if id(file) in used or file.location.version]
    plan.replace_files(with_versions(kept, past.files if past else []))
    return plan


@dataclass(frozen=True)
class Job:
    """All that a task needs to find its work, wherever it runs."""

    url: str
    revision: Revision
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # so that no cache outlives a run

    def load(self) -> tuple[Store, Plan]:
        with _lock:
            if self not in _loaded:
                store = Store(Target(self.url), "r+")
                past = recorded(store.target, self.revision)
                assert past
                self.keep(store, Plan(past.recipe, past.files))
            return _loaded[self]

    def keep(self, store: Store, plan: Plan) -> None:
        while len(_loaded) > 3:
            del _loaded[next(iter(_loaded))]
        _loaded[self] = store, plan


_loaded: dict[Job, tuple[Store, Plan]] = {}
_lock = threading.Lock()


def look(url: str) -> tuple[Target, Recorded | None]:
    """A place to build in, and what it has recorded. Anything but a store is refused."""
    target = Target(url)
    check_vacant(target, *ROOTS.values(), ".zattrs")
    return target, recorded(target)


def establish(target: Target, past: Recorded | None, plan: Plan, prune: bool = False) -> Job:
    """Create the store if need be, and put the plan's recipe and sources in force."""
    recipe, previous = plan.recipe, past.revision if past else None
    if past:
        store = Store(target, "r+")
        check_matches(store, past.recipe)
    else:
        store = put_documents(
            target, _documents(recipe), recipe.profile.zarr_format, Manifest(True, plan.columns)
        )
        # In this order, since a racing build records its recipe before it writes a column.
        in_use, latest = len(store.stored_columns()), records.latest_revision(target)
        if in_use and not (latest and latest.recipe):
            if not prune:
                raise InputError(
                    f"{target.url} holds columns that no build made; "
                    "use a new store, or --prune to replace them"
                )
            previous = latest
    job = Job(
        target.url, records.revise(target, previous, *put_payloads(target, recipe, plan.files))
    )
    job.keep(store, plan)
    return job


def _documents(recipe: Recipe) -> dict[str, bytes]:
    return documents_for(recipe.layout, recipe.layers(), recipe.profile, recipe.overviews)


def restore(target: Target, past: Recorded) -> list[str]:
    """Put back the metadata that is lost or unreadable; gives its keys."""
    recipe = past.recipe
    # A relayout may have narrowed the layers, which the recipe does not say.
    doubtful = list(recipe.layers()) if records.first_revision(target).origin else []
    return restore_metadata(target, _documents(recipe), recipe.profile.zarr_format, doubtful)


def check_matches(store: Store, recipe: Recipe) -> None:
    """Refuse metadata that is sound in itself, but not what the recipe made."""
    declared = store.layout, list(store.layers), store.overviews
    if declared != (made := (recipe.layout, list(recipe.layers()), recipe.overviews)):
        raise FormatError("recipe", f"{made} in the recipe", f"{declared} in the metadata")


def put_payloads(target: Target, recipe: Recipe, files: Sequence[SourceFile]) -> tuple[str, str]:
    return records.put_payload(target, recipe.model_dump(mode="json")), records.put_payload(
        target, files
    )
