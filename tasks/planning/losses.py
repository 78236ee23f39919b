"""Refusing a build that would drop data which the user may not mean to drop."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subzarr.errors import InputError, some
from subzarr.layout.targets import is_local
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recorded import RecordedBuild
from subzarr.tasks.sources import names
from subzarr.tasks.sources.files import SourceFile, without_subdataset


def check_none_vanished(
    known: Sequence[SourceFile], files: Sequence[SourceFile], barren: Sequence[str], prune: bool
) -> None:
    """`barren` sources match nothing today. A prune accepts lost files, but no lost folder."""
    present = {file.name for file in files}
    lost = [file for file in known if file.name not in present]
    if lost:
        present = set(map(_identity, files))
        lost = [file for file in lost if _identity(file) not in present]
    gone = [file.location for file in lost]
    if gone and not prune:
        raise InputError(
            f"{len(gone):,} of {len(known):,} source files have vanished: "
            f"{some([file.name for file in lost], 3)}. Nothing was changed. Bring them back, name "
            "the place that they have moved to, or use `subzarr build --prune` to drop their data."
        )
    lost_files = {location.url for location in gone}
    for source in (names.split(source)[0] for source in barren):
        folder = re.split(r"[*?[]", source)[0]
        if source not in lost_files and any(url.startswith(folder) for url in lost_files):
            raise InputError(
                f"nothing is left of {source}, as when a disk is not mounted. Nothing was changed. "
                "To drop all its data, name the other sources along with --prune."
            )


def _identity(file: SourceFile) -> str:
    """The same for every name of one raster: through a link, or in GDAL's spelling."""
    url, form = names.split(
        without_subdataset(file.location)[0].name if file.header.variable else file.name
    )
    form += f":{file.header.variable.name}" if file.header.variable else ""
    return form.replace("{}", str(Path(url).resolve()) if is_local(url) else url)


def check_something_stays(previous: RecordedBuild, plan: Plan) -> None:
    """Refuse a plan that would empty the store, or move it to another area altogether."""
    old = previous.recipe
    moved = (old.bbox, old.region) != (plan.recipe.bbox, plan.recipe.region)
    if len(plan.columns) and not moved:
        return
    before = previous.plan().columns
    if len(before) and not len(np.intersect1d(before, plan.columns)):
        raise InputError(
            "this would leave none of the store's columns, so nothing was changed; check the "
            "sources, and --bbox (WEST,SOUTH,EAST,NORTH) or --region"
        )
