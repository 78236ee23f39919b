"""Refusing a recipe that would change the meaning of what a dataset holds."""

from collections.abc import Sequence

import shapely

from subzarr.errors import InputError, some
from subzarr.tasks.planning.recipe import Recipe


def check_extends(old: Recipe, new: Recipe, url: str, prune: bool, any_sources: bool) -> None:
    """`any_sources` are taken if they are yet to be listed, or are the old ones in a new place."""
    may_change = {"all_bands", "amendments", "mosaic"}
    if {*map(repr, new.gaps.values)} >= {*map(repr, old.gaps.values)}:
        may_change.add("nodata")
    if any_sources or keeps_sources(old.sources, new.sources, prune):
        may_change.add("sources")
    if old.by_variable and new.outputs[: len(old.outputs)] == old.outputs:
        may_change |= {"outputs", "variables"}
    if prune or _covers(new.area, old.area):
        may_change |= {"bbox", "region"}
    fixed = [key for key in Recipe.model_fields if key not in may_change]
    if differing := [key for key in fixed if getattr(old, key) != getattr(new, key)]:
        lines = [
            f"  {key}: {_show(getattr(old, key))} -> {_show(getattr(new, key))}"
            for key in differing
        ]
        raise InputError(
            f"{url} was built with another recipe:\n" + "\n".join(lines) + "\n"
            "A dataset takes only more sources, variables or --nodata values (named along with "
            "the old), the same sources in a new place, or a wider area. `subzarr add` puts other "
            "data beside it, and `subzarr relayout` changes how it is stored."
        )


def keeps_sources(old: Sequence[str], new: Sequence[str], prune: bool) -> bool:
    """Whether the old sources are all there in their order; with `prune`, some may go."""
    shared = set(old) & set(new)
    kept, rest = [source for source in old if source in shared or not prune], iter(new)
    return bool(kept) and all(source in rest for source in kept)


def _covers(new: shapely.Geometry | None, old: shapely.Geometry | None) -> bool:
    """None is the whole Earth."""
    return new is None or new.buffer(1e-9).covers(old or shapely.box(-180, -90, 180, 90))


def _show(value: object) -> str:
    text = f"[{some(value, 8)}]" if isinstance(value, tuple) else str(value)
    return text if len(text) < 900 else text[:900] + "..."
