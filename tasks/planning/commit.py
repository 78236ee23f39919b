"""Putting a plan in force: the store's metadata, its recipe and its sources."""

from collections.abc import Sequence

from subzarr.errors import InputError
from subzarr.layout.creation import documents_for, put_documents
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.repairs import restore_metadata
from subzarr.layout.records import revisions
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.planning.recorded import RecordedBuild, check_matches
from subzarr.tasks.planning.reference import PlanRef
from subzarr.tasks.sources.files import SourceFile


def commit_recipe(
    target: Target, previous: RecordedBuild | None, plan: Plan, prune: bool = False
) -> PlanRef:
    """Create the store if need be, and put the plan's recipe and sources in force."""
    recipe, revision = plan.recipe, previous.revision if previous else None
    if previous:
        store = ColumnStore(target, "r+")
        check_matches(store, previous.recipe)
    else:
        store = put_documents(
            target, _documents(recipe), recipe.profile.zarr_format, Manifest(True, plan.columns)
        )
        # In this order, since a racing build records its recipe before it writes a column.
        in_use, latest = len(store.stored_columns()), revisions.latest_revision(target)
        if in_use and not (latest and latest.recipe):
            if not prune:
                raise InputError(
                    f"{target.url} holds columns that no build made; "
                    "use a new store, or --prune to replace them"
                )
            revision = latest
    plan_ref = PlanRef(
        target.url, revisions.revise(target, revision, *put_payloads(target, recipe, plan.files))
    )
    plan_ref.keep(store, plan)
    return plan_ref


def _documents(recipe: Recipe) -> dict[str, bytes]:
    return documents_for(recipe.layout, recipe.layers(), recipe.profile, recipe.overviews)


def restore(target: Target, previous: RecordedBuild) -> list[str]:
    """Put back the metadata that is lost or unreadable; gives its keys."""
    recipe = previous.recipe
    # A relayout may have narrowed the layers, which the recipe does not say.
    doubtful = list(recipe.layers()) if revisions.first_revision(target).origin else []
    return restore_metadata(target, _documents(recipe), recipe.profile.zarr_format, doubtful)


def put_payloads(target: Target, recipe: Recipe, files: Sequence[SourceFile]) -> tuple[str, str]:
    recipe_key = revisions.put_payload(target, recipe.model_dump(mode="json"))
    return recipe_key, revisions.put_payload(target, files)
