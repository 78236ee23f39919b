"""Putting a plan in force: the store's metadata, its recipe and its sources."""

from collections.abc import Sequence

from subzarr.errors import InputError
from subzarr.layout.amending import add_layers
from subzarr.layout.creation import documents_for, put_documents
from subzarr.layout.format import manifest
from subzarr.layout.format.attributes import RECORDS
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.repairs import restore_metadata
from subzarr.layout.records import revisions
from subzarr.layout.records.revisions import Revision
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning.datasets import Job
from subzarr.tasks.planning.recorded import RecordedBuild, put_payloads, shown_steps
from subzarr.tasks.planning.reference import PlanRef


def commit_recipe(
    target: Target, store: ColumnStore | None, job: Job, prune: bool = False
) -> PlanRef:
    """Put a plan's recipe and sources in force, and give the store what arrays it lacks."""
    (previous, plan, records), recipe = job, job.plan.recipe
    revision, folder = previous.revision if previous else None, target.within(records)
    if not previous and records == RECORDS:
        documents = documents_for(
            recipe.layout, [recipe.as_schema()], [recipe.profile], recipe.overviews
        )
        planned = Manifest(True, plan.columns)
        store = put_documents(target, documents, recipe.profile.zarr_format, planned)
        revision = _revision_to_follow(store, prune)
    assert store
    revision = revisions.revise(folder, revision, *put_payloads(target, records, plan))
    view = store.recorded_in(records)
    if not view or list(view.layers) != list(recipe.layers()):
        if not view:  # so that readers never take its missing columns for fill
            folder.put(manifest.KEY, Manifest(True, plan.columns).encode())
        schema = recipe.as_schema(records, shown_steps(view) if view else ())
        view = add_layers(store, schema, recipe.profile).only(recipe.dataset)
    plan_ref = PlanRef(target.url, view.dataset.name, revision)
    plan_ref.keep(view, plan)
    return plan_ref


def _revision_to_follow(store: ColumnStore, prune: bool) -> Revision | None:
    # In this order, since a racing build records its recipe before it writes a column.
    in_use, latest = len(store.stored_columns()), revisions.latest_revision(store.records)
    if not in_use or (latest and latest.recipe):
        return None
    if not prune:
        raise InputError(
            f"{store.url} holds columns that no build made; use `subzarr add` to put a dataset "
            "beside them, a new store, or --prune to replace them"
        )
    return latest


def restore(target: Target, recorded: Sequence[RecordedBuild]) -> list[str]:
    """Put back the metadata that is lost or unreadable; gives its keys."""
    first, doubtful = recorded[0].recipe, list[str]()
    schemas = [build.recipe.as_schema(build.records, build.steps) for build in recorded]
    profiles = [build.recipe.profile for build in recorded]
    documents = documents_for(first.layout, schemas, profiles, first.overviews)
    for build, schema in zip(recorded, schemas, strict=True):
        # A relayout may have narrowed the layers, which the recipe does not say.
        if revisions.first_revision(target.within(build.records)).origin:
            doubtful += schema.layers
    return restore_metadata(target, documents, first.profile.zarr_format, doubtful)
