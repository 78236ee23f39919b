"""Recipes and source files as a store keeps them: in JSON, with paths that move with the store."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from subzarr.layout.format.dimensions import Dimension
from subzarr.tasks.planning.anchors import Anchor
from subzarr.tasks.planning.recipe import Recipe
from subzarr.tasks.sources import names
from subzarr.tasks.sources.files import Band, Header, Location, SourceFile, Stamped, Variable

Convert = Callable[[str], str]


def recipe_to_json(recipe: Recipe, anchor: Anchor) -> Any:
    return _with_paths(recipe.model_dump(mode="json"), anchor.relative)


def anchor_of(url: str, recipe: Any, snapshot: Any) -> Anchor:
    name = snapshot["anchor"] if isinstance(snapshot, dict) else ""
    return Anchor(url).or_before(name, [*recipe["sources"], recipe["mirror"] or ""])


def recipe_from_json(content: Any, anchor: Anchor) -> Recipe:
    return Recipe.model_validate(_with_paths(content, anchor.absolute))


def _with_paths(recipe: dict[str, Any], convert: Convert) -> dict[str, Any]:
    parts = map(names.split, recipe["sources"])
    sources = [form.replace("{}", convert(url)) for url, form in parts]
    return recipe | {"sources": sources, "mirror": recipe["mirror"] and convert(recipe["mirror"])}


def snapshot_to_json(files: Sequence[SourceFile], steps: Sequence[int], anchor: Anchor) -> Any:
    """A header stands once, however many files have it."""
    numbers: dict[Header, int] = {}
    known: dict[int, int] = {}  # by id, since a header can be slow to hash
    rows = []
    for location, header, members, *rest in files:
        if id(header) not in known:
            known[id(header)] = numbers.setdefault(header, len(numbers))
        where = _location(location, anchor.relative)
        rows.append([where, known[id(header)], _stamps(members, anchor.relative), *rest])
    return {"headers": list(numbers), "files": rows, "steps": steps, "anchor": anchor.name}


def snapshot_from_json(content: Any, anchor: Anchor) -> tuple[list[SourceFile], tuple[int, ...]]:
    if isinstance(content, list):
        return [_first_edition(*fields) for fields in _frozen(content)], ()
    headers = [_header(fields) for fields in _frozen(content["headers"])]
    files = [
        SourceFile(
            _location(location, anchor.absolute),
            headers[number],
            _stamps(members, anchor.absolute),
            *_frozen(rest),
        )
        for location, number, members, *rest in content["files"]
    ]
    return files, tuple(content["steps"])


def _first_edition(location: Any, header: Any, members: Any, *rest: Any) -> SourceFile:
    """It kept each member's size and version as one text."""
    stamps = members if rest else tuple((url, *ast.literal_eval(text)) for url, text in members)
    return SourceFile(Location(*location), _header(header), stamps, *rest)


def _location(fields: Sequence[Any], convert: Convert) -> Location:
    url, form, size, version, sidecars, *rest = fields
    return Location(convert(url), form, size, version, _stamps(sidecars, convert), *rest)


def _stamps(files: Sequence[Sequence[Any]], convert: Convert) -> tuple[Stamped, ...]:
    return tuple((convert(url), size, version) for url, size, version in files) if files else ()


def _header(fields: Sequence[Any]) -> Header:
    header = Header(*fields)
    bands, alpha = (tuple(Band(*band) for band in some) for some in (header.bands, header.alpha))
    if variable := header.variable and Variable(*header.variable):
        variable = variable._replace(axes=tuple(Dimension(*axis) for axis in variable.axes))
    return header._replace(bands=bands, alpha=alpha, variable=variable)


def _frozen(item: Any) -> Any:
    return tuple(map(_frozen, item)) if isinstance(item, list) else item
