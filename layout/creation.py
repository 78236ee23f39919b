"""Making a store: once, however many runs race, and never over anything else."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from subzarr.errors import FormatError, InputError, some
from subzarr.layout.format import manifest, metadata
from subzarr.layout.format.addresses import Layout
from subzarr.layout.format.attributes import RECORDS
from subzarr.layout.format.documents import Schema, store_documents
from subzarr.layout.format.forms import GRID_MAPPING, form_of, overview_name
from subzarr.layout.format.layers import check_name
from subzarr.layout.format.manifest import Manifest
from subzarr.layout.format.profiles import Profile, load_profile
from subzarr.layout.records import revisions
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import PARTIAL, StorageOptions, Target, Url, concurrently

MAX_CAPACITY = 41_000_000
_MOST_SERIES_COLUMNS = 10**12  # so that segments' numbers fit 64 bits
_MOST_IDS = 10**7  # in the ancestor coordinate; past this it is left out


def check_schema(
    layout: Layout,
    names: Sequence[str],
    profile: Profile,
    overviews: Sequence[int],
    dimensions: Sequence[str] = (),
) -> None:
    """Refuse what no store can be. `names` are the layers', and `dimensions` lead some of them."""
    if dimensions and profile.zarr_format == 2:
        raise InputError(
            f"the julia profile takes no dimension such as {dimensions[0]}, since "
            "DiscreteGlobalGrids.jl reads none; use another profile"
        )
    if dimensions and layout.column_count > _MOST_SERIES_COLUMNS:
        raise InputError(f"ancestor level {layout.ancestor_level} is too fine for {dimensions[0]}")
    arrays = [
        *names,
        *dimensions,
        *(overview_name(name, level) for name in names for level in overviews),
    ]
    if not arrays or len({check_name(name).lower() for name in arrays}) < len(arrays):
        raise InputError(f"a store needs layers with different names, not [{some(arrays)}]")
    taken = [*form_of(layout.grid).groups(overviews)]
    taken += [GRID_MAPPING] * bool(layout.grid.cf_attributes(layout.level))
    if clashing := [name for name in arrays if name.lower() in taken]:
        raise InputError(
            f"a {layout.grid.title} store needs the name {some(clashing)} for itself; "
            "choose another with --layer"
        )
    if layout.capacity > MAX_CAPACITY:
        least = layout.level - layout.grid.depth_for(MAX_CAPACITY)
        raise InputError(
            f"a column of {layout.capacity:,} cells is too large for memory (the limit is "
            f"{MAX_CAPACITY:,}); use an ancestor level of {least} or more"
        )
    if wrong := [level for level in overviews if not layout.ancestor_level < level < layout.level]:
        raise InputError(
            f"overview level {some(wrong)} is not between the ancestor level "
            f"{layout.ancestor_level} and the level {layout.level}"
        )
    if profile.zarr_format == 2 and layout.grid.name != "sphere":
        raise InputError(
            "the julia profile needs the sphere grid: DiscreteGlobalGrids.jl would read a "
            f"{layout.grid.name} store in the wrong place"
        )


def check_schemas(
    layout: Layout, schemas: Sequence[Schema], profile: Profile, overviews: Sequence[int]
) -> None:
    names = [name for schema in schemas for name in schema.layers]
    check_schema(layout, names, profile, overviews, [d for s in schemas for d in s.dimensions])
    for schema in schemas:
        for name, layer in schema.layers.items():
            if unknown := [d for d in layer.dimensions if d not in schema.dimensions]:
                raise InputError(
                    f"{name} has the dimension {unknown[0]}, which needs a coordinate; "
                    "give `subzarr.write` a Dataset"
                )


def create_store(
    url: Url,
    layout: Layout,
    schemas: Sequence[Schema],
    profile: Url | Profile = "default",
    *,
    overviews: Sequence[int] = (),
    ancestor_coordinate: bool = True,
    storage_options: StorageOptions | None = None,
) -> ColumnStore:
    """Open the new store for writing; or the very same one, if it exists."""
    chosen, overviews = load_profile(profile), sorted(set(overviews))
    check_schemas(layout, schemas, chosen, overviews)
    documents = documents_for(
        layout, schemas, [chosen] * len(schemas), overviews, ancestor_coordinate
    )
    return put_documents(Target(url, storage_options), documents, chosen.zarr_format)


def documents_for(
    layout: Layout,
    schemas: Sequence[Schema],
    profiles: Sequence[Profile],
    overviews: Sequence[int],
    ancestor_coordinate: bool = True,
) -> dict[str, bytes]:
    """Every object of a store that has no columns yet."""
    coordinate = ancestor_coordinate and form_of(layout.grid).can_list_ancestors
    coordinate &= layout.column_count <= _MOST_IDS
    return store_documents(layout, schemas, profiles, overviews, coordinate)


def put_documents(
    target: Target,
    documents: Mapping[str, bytes],
    zarr_format: int,
    planned: Manifest | None = None,
) -> ColumnStore:
    """Create a store. A new one never opens before its manifest of `planned` columns is there."""
    root, documents = metadata.ROOTS[zarr_format], dict(documents)
    if planned and not target.listing():
        documents[f"{RECORDS}/{manifest.KEY}"] = planned.encode()
    # The root goes first and describes everything, so it is the claim that racing runs compare.
    check_vacant(target, root)
    claimed = target.put_new(root, wanted := documents.pop(root))
    try:
        existing = json.loads(claimed)
    except ValueError:
        raise InputError(f"{target.url} holds something else, whose {root} is not JSON") from None
    if difference := _first_difference(json.loads(wanted), existing, ""):
        raise FormatError(
            f"{target.url} already holds another store: {difference[0]}", *difference[1:]
        )
    # Arrays' own documents go last, since a store opens once they are there.
    last = {key for key in documents if key.endswith(("zarr.json", ".zarray"))}
    for keys in (documents.keys() - last, last):
        concurrently(lambda key: target.put_new(key, documents[key]), keys)
    return ColumnStore(target, "r+")


def check_vacant(target: Target, *roots: str) -> None:
    """Refuse a folder that holds anything but a store with one of these root documents."""
    names = [
        name for name in target.listing() if not name.endswith(PARTIAL) and name != "lost+found"
    ]
    # A listing made while another run creates the store may miss its first object.
    if names and not (
        any(map(target.get, roots)) or revisions.latest_revision(target.within(RECORDS))
    ):
        raise InputError(
            f"{target.url} holds something else ({some(sorted(names))}); use a new or empty folder"
        )


def _first_difference(wanted: Any, existing: Any, path: str) -> tuple[str, Any, Any] | None:
    if not (isinstance(wanted, dict) and isinstance(existing, dict)):
        return None if wanted == existing else (path.lstrip("."), wanted, existing)
    # zarr's versions differ in which empty keys they write, and ours in repeating the fill.
    for key in [key for key in wanted | existing if key != "_FillValue"]:
        if (wanted.get(key) or existing.get(key)) and (
            found := _first_difference(wanted.get(key), existing.get(key), f"{path}.{key}")
        ):
            return found
    return None
