"""Which of a store's datasets a command is about, and what each should hold."""

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from subzarr.errors import InputError, some
from subzarr.layout.amending import array_names, check_fits, plain_profile
from subzarr.layout.format.attributes import RECORDS, DatasetInfo
from subzarr.layout.format.profiles import Profile
from subzarr.layout.store import ColumnStore
from subzarr.tasks.options import Options
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.recorded import RecordedBuild, check_matches, shown_steps
from subzarr.tasks.planning.settings import settings_from
from subzarr.tasks.planning.survey import Site, plan_for_store

_AREA = {"bbox", "region"}
_OF_THE_STORE = {"level", "ancestor_level", "grid", "overviews", *_AREA}


class Request(NamedTuple):
    """What `build` or `add` was asked."""

    sources: Sequence[str] = ()
    options: Options = Options()
    prune: bool = False
    dataset: str | None = None
    is_adding: bool = False


AS_RECORDED = Request()


class Job(NamedTuple):
    previous: RecordedBuild | None
    plan: Plan
    records: str  # the folder


def jobs_for(
    url: str, store: ColumnStore | None, recorded: Sequence[RecordedBuild], request: Request
) -> list[Job]:
    """Every dataset is surveyed before any is written, so that a refusal changes nothing."""
    sources, options, prune, _, is_adding = request
    if is_adding and store:
        if not sources:
            raise InputError("name the sources to add")
        recorded = _in_order(store, recorded)
        if not (same := [build for build in recorded if _was_added_so(build.recipe, request)]):
            return [_new_dataset(store, recorded, request)]
        return [update(store, same[0], request)]  # which resumes it
    if not (store and recorded):
        return [Job(None, plan_for_store(sources, options, Site(url), prune), RECORDS)]
    recorded = _in_order(store, recorded)
    chosen, area = _chosen(recorded, request), Options(**options.model_dump(include=_AREA))
    jobs = [update(store, build, request) for build in chosen]
    before = chosen[0].recipe.area
    if len(chosen) == 1 and jobs[0].plan.recipe.area != before:
        sharing = (b for b in recorded if b is not chosen[0] and b.recipe.area == before)
        jobs += [update(store, build, Request((), area, prune)) for build in sharing]
    return jobs


def update(store: ColumnStore, previous: RecordedBuild, request: Request = AS_RECORDED) -> Job:
    """Against today's sources. `store` has all its datasets."""
    name, shown = previous.recipe.dataset, 0
    if view := store.recorded_in(previous.records):
        check_matches(view, previous.recipe, previous.steps)
        shown = len(shown_steps(view))
    site = Site(store.url, previous, shown, _names_besides(store, name))
    plan = plan_for_store(request.sources, request.options, site, request.prune)
    if not view or plan.recipe.outputs != previous.recipe.outputs:
        check_fits(store, plan.recipe.as_schema(previous.records), plan.recipe.profile)
    return Job(previous, plan, previous.records)


def _in_order(store: ColumnStore, recorded: Sequence[RecordedBuild]) -> list[RecordedBuild]:
    places = {dataset.records: n for n, dataset in enumerate(store.datasets.values())}
    return sorted(recorded, key=lambda build: places.get(build.records, len(places)))


def _names_besides(store: ColumnStore, dataset: str | None) -> set[str]:
    views = (view for view in store.by_dataset() if view.dataset.name != dataset)
    return {name for view in views for name in array_names(view)}


def _chosen(recorded: Sequence[RecordedBuild], request: Request) -> Sequence[RecordedBuild]:
    by_name = {build.recipe.dataset: build for build in recorded}
    if request.dataset is not None:
        if request.dataset not in by_name:
            raise InputError(
                f"no dataset {request.dataset!r} has a recipe; there are {some([*by_name], 20)}"
            )
        return [by_name[request.dataset]]
    given = settings_from(request.sources, request.options)
    is_general = given.keys() <= _OF_THE_STORE and not request.options.layer
    if len(recorded) == 1 or is_general:
        return recorded
    if request.options.layer in by_name:
        return [by_name[str(request.options.layer)]]
    named = {posixpath.basename(source) for source in given.get("sources", ())}
    found = [b for b in recorded if named.intersection(map(posixpath.basename, b.recipe.sources))]
    if len(found) != 1:
        raise InputError(
            f"the store has the datasets {some([*by_name], 20)}; say which this is for with "
            "--dataset, or use `subzarr add` for a new one"
        )
    return found


def _was_added_so(recipe: Recipe, request: Request) -> bool:
    given, layer = settings_from(request.sources, request.options), request.options.layer
    if layer and (recipe.dataset != layer.split(",")[0].strip()):
        return False
    is_whole = not request.options.bands or bool(layer)
    return is_whole and all(getattr(recipe, key) == value for key, value in given.items())


def _new_dataset(store: ColumnStore, recorded: Sequence[RecordedBuild], request: Request) -> Job:
    layout, first = store.layout, recorded[0].recipe if recorded else None
    inherited: dict[str, Any] = {
        "level": layout.level,
        "ancestor_level": layout.ancestor_level,
        "grid": layout.grid.name,
        "overviews": store.overviews,
        "profile": profile_of(store, first),
    }
    if first and first.area is not None:  # otherwise a wide source may be given an area
        inherited |= {key: getattr(first, key) for key in _AREA}
    for key, value in settings_from((), request.options).items():
        if key in _OF_THE_STORE and inherited.get(key, value) != value:
            raise InputError(
                f"a store has one {key.replace('_', ' ')} for all its datasets, and this one's is "
                f"{str(inherited[key])[:80]}; leave out --{key.replace('_', '-')}"
            )
    site = Site(store.url, None, 0, _names_besides(store, None), tuple(inherited.items()))
    plan = plan_for_store(request.sources, request.options, site)
    name = plan.recipe.dataset
    if name.lower() in {
        taken.lower() for taken in (*store.datasets, *(b.recipe.dataset for b in recorded))
    }:
        raise InputError(
            f"{store.url} already has the dataset {name}; choose another name with --layer, update "
            "it with `subzarr build`, or take it out with `subzarr remove`"
        )
    records = DatasetInfo.added(name, ()).records
    check_fits(store, plan.recipe.as_schema(records), plan.recipe.profile)
    return Job(None, plan, records)


def profile_of(store: ColumnStore, recipe: Recipe | None) -> Profile:
    return recipe.profile if recipe else plain_profile(store)
