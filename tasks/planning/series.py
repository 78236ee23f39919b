"""What a series' files claim: their dates, a slot for each, and what is kept of those that go."""

from collections.abc import Sequence

from subzarr.errors import InputError, some
from subzarr.layout.format import dates
from subzarr.tasks.planning import rhythms
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.sources.dated_names import DatedNames
from subzarr.tasks.sources.files import SourceFile
from subzarr.tasks.sources.pieces import steps_at_once


def dated_by_name(files: Sequence[SourceFile], form: str) -> list[SourceFile]:
    """The name's date also replaces a cube's own, if it has just one."""
    names = DatedNames(form)

    def dated(file: SourceFile) -> SourceFile:
        if file.identity:  # as it was recorded
            return file
        if len(file.steps) > 1:
            raise InputError(
                f"{file.name} has {len(file.steps):,} dates of its own, and --time-from-name "
                "would give it another; leave that option out"
            )
        variable = file.header.variable and file.header.variable._replace(calendar=dates.GREGORIAN)
        step = names.step_of(file.location.name)
        return file._replace(header=file.header._replace(variable=variable), steps=(step,))

    return list(map(dated, files))


def calendar_of(files: Sequence[SourceFile], stored: str | None) -> str:
    found = {stored: "the store"} if stored else {}
    for file in files:
        variable = file.header.variable
        found.setdefault(variable.calendar if variable else dates.GREGORIAN, file.name)
    if found.keys() == {"standard", dates.GREGORIAN} and stored != dates.GREGORIAN:
        return "standard"  # some of its files begin before 1582
    if len(found) > 1:
        each = " but ".join(
            f"{name} has the {calendar} calendar" for calendar, name in found.items()
        )
        raise InputError(f"{each}; give each its own dataset with `subzarr add`")
    return next(iter(found), dates.GREGORIAN)


def in_series(recipe: Recipe, files: Sequence[SourceFile]) -> list[SourceFile]:
    return [file for file in files if file.steps and recipe.field_of(file)]


def axis_for(
    recipe: Recipe, files: Sequence[SourceFile], recorded: Sequence[int], shown: int
) -> tuple[int, ...]:
    """The `recorded` axis, grown at its end. Steps that readers were never `shown` may go."""
    claimed = {step: file for file in in_series(recipe, files) for step in file.steps}
    kept = list(recorded if shown else ())
    while len(kept) > shown and kept[-1] not in claimed:
        kept.pop()
    new = sorted(claimed.keys() - set(kept))
    if late := [step for step in new if kept and step < kept[-1]]:
        first, last, *texts = dates.as_text([kept[0], kept[-1], *late], recipe.calendar)
        raise InputError(
            f"{claimed[late[0]].name} has {some(texts, 3)}, for which the series from {first} to "
            f"{last} has no slot, since its axis grows only at its end. Nothing was changed. Leave "
            "that file out, or build a new store"
        )
    return rhythms.extended(kept, new, recipe.calendar)


def gone_steps(
    recipe: Recipe, known: Sequence[SourceFile], files: Sequence[SourceFile], shown: Sequence[int]
) -> list[SourceFile]:
    """`known` files, cut down to the `shown` steps that no file gives any longer."""
    unchanged, slots, gone = {*map(id, known)} & {*map(id, files)}, set(shown), []
    fresh = [file for file in in_series(recipe, files) if id(file) not in unchanged]
    claims = {(key, step) for file in fresh for key in _keys(recipe, file) for step in file.steps}
    for old in (file for file in in_series(recipe, known) if id(file) not in unchanged):
        keys = _keys(recipe, old)
        left = [
            (step, version)
            for step, version in zip(old.steps, old.step_versions, strict=True)
            if step in slots and not any((key, step) in claims for key in keys)
        ]
        if left:
            steps, versions = zip(*left, strict=True)
            gone.append(old._replace(steps=steps, versions=versions, gone=True))
    return gone


def _keys(recipe: Recipe, file: SourceFile) -> tuple[int, int]:
    """A file replaces one of its name, and one of its field in its place."""
    return hash(file.name), hash((recipe.field_of(file), file.header.place))


def longest_block(recipe: Recipe, files: Sequence[SourceFile]) -> int:
    """The most steps that its sources can be read for at once; 0 if none has dates."""
    kinds = {(f.header, field) for f in files if f.steps and (field := recipe.field_of(f))}
    return min((steps_at_once(header, len(f.reading.bands)) for header, f in kinds), default=0)
