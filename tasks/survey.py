"""What a store should hold: its recipe, set against the sources as they are today."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from subzarr.errors import InputError, some
from subzarr.layout import records
from subzarr.layout.creating import check_vacant, create
from subzarr.layout.metadata import ROOTS
from subzarr.layout.records import Revision
from subzarr.layout.store import Store
from subzarr.layout.targets import Target
from subzarr.tasks.options import Options
from subzarr.tasks.plan import Plan
from subzarr.tasks.recipe import Recipe, check_extends, resolve, settings_from
from subzarr.tasks.sources import files as source_files
from subzarr.tasks.sources.catalog import catalog, with_versions
from subzarr.tasks.sources.files import SourceFile


class VanishedError(InputError):
    """Sources that the store was built from are no longer there."""


class Recorded(NamedTuple):
    revision: Revision
    recipe: Recipe
    files: list[SourceFile]


def recorded(target: Target, revision: Revision | None = None) -> Recorded | None:
    """What a revision holds; by default, the one in force."""
    revision = revision or records.latest_revision(target)
    if not (revision and revision.recipe and revision.snapshot):
        return None
    recipe = Recipe.model_validate(records.get_payload(target, revision.recipe))
    return Recorded(
        revision, recipe, source_files.from_json(records.get_payload(target, revision.snapshot))
    )


def survey(
    sources: Sequence[str],
    options: Options,
    past: Recorded | None,
    url: str = "",
    prune: bool = False,
) -> Plan:
    """Plan from today's sources, writing nothing. A preset's tiles have no versions yet."""
    old, known = (past.recipe, past.files) if past else (None, [])
    settings = (dict(old) if old else {}) | settings_from(sources, options)
    settings = {key: value for key, value in settings.items() if key in Recipe.model_fields}
    if not settings.get("sources"):
        raise InputError(f"{url} has no recipe; name the sources to build it from")
    if old:
        check_extends(old, Recipe(**settings), url, prune)  # before the sources are listed
    files, barren = catalog(
        settings["sources"], settings.get("mirror"), settings.get("source_crs"), known
    )
    names = {file.location.name for file in files}
    if not prune and (gone := [f.location.name for f in known if f.location.name not in names]):
        raise VanishedError(
            f"{len(gone):,} of {len(known):,} source files have vanished: {some(gone, 3)}. Nothing "
            "was changed. Bring them back, or use `subzarr build --prune` to drop their data."
        )
    barren = [source for source in barren if not old or source not in old.sources]
    if barren or not (files or old):
        raise InputError(
            f"no raster matches {some(barren or settings['sources'])}; check the path or pattern"
        )
    recipe = resolve(settings, options, files, old)
    if old:
        check_extends(old, recipe, url, prune)
    plan = Plan(recipe, files)
    if not len(plan.columns) and not old:
        raise InputError(
            "no source meets the area asked for; check --bbox (WEST,SOUTH,EAST,NORTH) or --region"
        )
    return plan


def stamped(plan: Plan) -> Plan:
    """The plan with every file's version. A preset's unused tiles are dropped, not looked up."""
    used = {id(file) for file in plan.used_files()}
    plan.replace_files(
        with_versions([f for f in plan.files if id(f) in used or f.location.version])
    )
    return plan


@dataclass(frozen=True)
class Job:
    """All that a task needs to find its work, wherever it runs."""

    url: str
    revision: Revision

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
    else:
        store = create(
            target.url, recipe.layout, recipe.layers(), recipe.profile, overviews=recipe.overviews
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


def put_payloads(target: Target, recipe: Recipe, files: Sequence[SourceFile]) -> tuple[str, str]:
    return records.put_payload(target, recipe.model_dump(mode="json")), records.put_payload(
        target, files
    )
