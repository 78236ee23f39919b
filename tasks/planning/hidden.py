"""Noticing a source that later ones hide, as with daily files, or land cover over a DEM."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from subzarr.errors import InputError, some
from subzarr.layout.format import dates
from subzarr.layout.targets import is_local
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.stacks import Claim
from subzarr.tasks.sources import footprints
from subzarr.tasks.sources.files import SourceFile

_HIDDEN = 0.9  # of a raster's extent
_SAMPLES = (np.arange(20) + 0.5) / 20  # along each of its sides


def check_none_hidden(plan: Plan) -> None:
    """Among the files that give one field in one step."""
    together = defaultdict[Hashable, list[tuple[int, Claim]]](list)
    for number, stack in enumerate(plan.used_stacks()):
        for slot, claims in stack.claims(plan.slot_of).items():
            if len(claims) > 1:
                _refuse_both(claims, dates.as_text([plan.steps[slot]], plan.recipe.calendar)[0])
            together[stack.field, slot].append((number, claims[0]))
    different = {tuple(number for number, _ in own): own for own in together.values()}
    for own in different.values():
        if found := first_hidden([claim.file for _, claim in sorted(own, key=lambda c: c[1].rank)]):
            hidden, *later = (file.name for file in found)
            raise InputError(
                f"{hidden} would be hidden by {some(later, 3)}, since later sources win. If they "
                "are pieces or versions of one field, add --mosaic. If they are different dates, "
                "add --time-from-name; if different quantities, use `subzarr add` for each."
            )


def _refuse_both(claims: Sequence[Claim], date: str) -> None:
    first, second = (claim.file.name for claim in claims[:2])
    both = (
        f"{first} gives {date} twice"
        if first == second
        else f"{first} and {second} both give {date}"
    )
    raise InputError(
        f"{both} for the same place; leave one out, or add --mosaic to let the later win"
    )


def first_hidden(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The first file whose extent later ones cover almost wholly, then those; or nothing."""
    boxes = np.array([file.header.box for file in files]).reshape(-1, 4)
    for number, later, shares in footprints.later_overlaps(boxes):
        if shares.sum() < _HIDDEN / 3:  # a box may be much larger than a slanted raster
            continue
        file = files[number]
        header, covering = file.header, []
        rows, cols = np.meshgrid(*(_SAMPLES * size for size in header.shape))
        lon, lat = footprints.lonlats(header.crs, header.transform, cols.ravel(), rows.ravel())
        lon, lat = lon[np.isfinite(lon + lat)], lat[np.isfinite(lon + lat)]
        covered = np.zeros(len(lon), bool)
        for other in (files[k] for k in later if not _same_pixels(file, files[k])):
            inside = footprints.holds(
                other.header.crs, other.header.transform, other.header.shape, lon, lat
            )
            covering += [other] * bool((inside & ~covered).any())
            covered |= inside
            if covering and covered.mean() >= _HIDDEN:
                return [file, *covering]
    return []


def _same_pixels(a: SourceFile, b: SourceFile) -> bool:
    """Whether one is a link to the other, or a VRT of it."""
    x, y = a.location, b.location
    if any(url == x.url for url, _, _ in b.members) or any(url == y.url for url, _, _ in a.members):
        return True
    local = is_local(x.url) and is_local(y.url)
    return local and x.form == y.form and Path(x.url).resolve() == Path(y.url).resolve()
