"""What a store has recorded of its last build."""

from typing import NamedTuple

from subzarr.errors import FormatError
from subzarr.layout.creation import check_vacant
from subzarr.layout.format.metadata import ROOTS
from subzarr.layout.records import revisions
from subzarr.layout.records.revisions import Revision
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.sources import files as source_files
from subzarr.tasks.sources.files import SourceFile


class RecordedBuild(NamedTuple):
    revision: Revision
    recipe: Recipe
    files: list[SourceFile]


def read_recorded(target: Target, revision: Revision | None = None) -> RecordedBuild | None:
    """What a revision holds; by default, the one in force."""
    revision = revision or revisions.latest_revision(target)
    if not (revision and revision.recipe and revision.snapshot):
        return None
    recipe, snapshot = (
        revisions.get_payload(target, key) for key in (revision.recipe, revision.snapshot)
    )
    try:
        return RecordedBuild(
            revision, Recipe.model_validate(recipe), source_files.from_json(snapshot)
        )
    except (TypeError, ValueError):
        raise FormatError(
            "recipe", f"revision {revision.number}", "fields unknown here; upgrade subzarr"
        ) from None


def open_target(url: str) -> tuple[Target, RecordedBuild | None]:
    """Open `url` for a build, and read its last one. Refuses a folder that is not a store."""
    target = Target(url)
    check_vacant(target, *ROOTS.values(), ".zattrs")
    return target, read_recorded(target)


def check_matches(store: ColumnStore, recipe: Recipe) -> None:
    """Refuse metadata that is sound in itself, but not what the recipe made."""
    declared = store.layout, list(store.layers), store.overviews
    if declared != (made := (recipe.layout, list(recipe.layers()), recipe.overviews)):
        raise FormatError("recipe", f"{made} in the recipe", f"{declared} in the metadata")
