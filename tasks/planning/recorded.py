"""What a store has recorded of its last build."""

from typing import NamedTuple

from subzarr.errors import FormatError
from subzarr.layout.creation import check_vacant
from subzarr.layout.format.attributes import ADDED_RECORDS, RECORDS
from subzarr.layout.format.metadata import ROOTS
from subzarr.layout.records import revisions
from subzarr.layout.records.revisions import Revision
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning import snapshots
from subzarr.tasks.planning.anchors import Anchor
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.sources.files import SourceFile


class RecordedBuild(NamedTuple):
    revision: Revision
    recipe: Recipe
    files: list[SourceFile]
    steps: tuple[int, ...]
    records: str  # the folder

    def plan(self) -> Plan:
        return Plan(self.recipe, self.files, self.steps)


def read_recorded(
    target: Target, records: str = RECORDS, revision: Revision | None = None
) -> RecordedBuild | None:
    """What a revision in a folder of `records` holds; by default, the one in force."""
    folder = target.within(records)
    revision = revision or revisions.latest_revision(folder)
    if not (revision and revision.recipe and revision.snapshot):
        return None
    recipe, snapshot = (
        revisions.get_payload(folder, key) for key in (revision.recipe, revision.snapshot)
    )
    try:
        anchor = snapshots.anchor_of(target.url, recipe, snapshot)
        files, steps = snapshots.snapshot_from_json(snapshot, anchor)
        return RecordedBuild(
            revision, snapshots.recipe_from_json(recipe, anchor), files, steps, records
        )
    except (LookupError, TypeError, ValueError):
        raise FormatError(
            "recipe", f"revision {revision.number}", "fields unknown here; upgrade subzarr"
        ) from None


def recorded_in(store: ColumnStore) -> list[RecordedBuild]:
    """The last build of each dataset that has a recipe."""
    found = (read_recorded(store.target, dataset.records) for dataset in store.datasets.values())
    return list(filter(None, found))


def open_target(url: str) -> Target:
    """Open `url` for a build. Refuses a folder that is not a store."""
    check_vacant(target := Target(url), *ROOTS.values(), ".zattrs")
    return target


def recorded_at(target: Target) -> list[RecordedBuild]:
    """As `recorded_in`, by the records alone: the metadata may be lost, or lack a new dataset."""
    added = (f"{ADDED_RECORDS}/{name}" for name in sorted(target.listing(ADDED_RECORDS)))
    return list(filter(None, (read_recorded(target, folder) for folder in (RECORDS, *added))))


def put_payloads(target: Target, records: str, plan: Plan) -> tuple[str, str]:
    folder, anchor = target.within(records), Anchor(target.url)
    anchor.remember()
    recipe = revisions.put_payload(folder, snapshots.recipe_to_json(plan.recipe, anchor))
    snapshot = snapshots.snapshot_to_json(plan.files, plan.steps, anchor)
    return recipe, revisions.put_payload(folder, snapshot)


def shown_steps(store: ColumnStore) -> tuple[int, ...]:
    """The part of a dataset's axis that readers know of."""
    return store.dimension(time).values if (time := store.dataset.time) else ()


def check_matches(store: ColumnStore, recipe: Recipe, steps: tuple[int, ...]) -> None:
    """Refuse a dataset's metadata if it is sound in itself, but not what its recipe made.

    It may lack layers that a cube has gained, if a run died before it added them.
    """
    expected = [name for name in recipe.layers() if name in store.layers or not recipe.by_variable]
    declared = store.layout, list(store.layers), store.overviews
    if declared != (made := (recipe.layout, expected, recipe.overviews)):
        raise FormatError("recipe", f"{made} in the recipe", f"{declared} in the metadata")
    if steps[: len(shown := shown_steps(store))] != shown:
        raise FormatError("time", "one axis in the records", f"another in {recipe.time}")
