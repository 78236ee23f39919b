"""Making a store: once, however many runs race, and never over anything else."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from subzarr.errors import FormatError, InputError, some
from subzarr.layout import manifest, metadata, records
from subzarr.layout.grid import z7
from subzarr.layout.layers import Layer, check_name
from subzarr.layout.manifest import Manifest
from subzarr.layout.profiles import Profile, load_profile
from subzarr.layout.publishing import publish
from subzarr.layout.store import Store
from subzarr.layout.subzones import Layout
from subzarr.layout.targets import PARTIAL, Options, Target, Url, concurrently

MAX_CAPACITY = 7**9
_MOST_IDS = 10**7  # in the ancestor coordinate; past this it is left out


def check_schema(
    layout: Layout, names: Sequence[str], profile: Profile, overviews: Sequence[int]
) -> None:
    """Refuse what no store can be."""
    arrays = [
        *names,
        *(metadata.overview_name(name, level) for name in names for level in overviews),
    ]
    if not arrays or len({check_name(name).lower() for name in arrays}) < len(arrays):
        raise InputError(f"a store needs layers with different names, not [{some(arrays)}]")
    if layout.capacity > MAX_CAPACITY:
        raise InputError(
            f"a column of {layout.capacity:,} cells is too large for memory (the limit is "
            f"{MAX_CAPACITY:,}); use an ancestor level of {layout.level - 9} or more"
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


def create(
    url: Url,
    layout: Layout,
    layers: Mapping[str, DTypeLike | Layer],
    profile: Url | Profile = "default",
    *,
    overviews: Sequence[int] = (),
    ancestor_coordinate: bool = True,
    storage_options: Options | None = None,
) -> Store:
    """Create a store and open it for writing. If the very same store exists, it is opened."""
    described = {name: a if isinstance(a, Layer) else Layer(a) for name, a in layers.items()}
    chosen, overviews = load_profile(profile), sorted(set(overviews))
    check_schema(layout, list(layers), chosen, overviews)
    documents = documents_for(layout, described, chosen, overviews, ancestor_coordinate)
    return put_documents(Target(url, storage_options), documents, chosen.zarr_format)


def documents_for(
    layout: Layout,
    layers: Mapping[str, Layer],
    profile: Profile,
    overviews: Sequence[int],
    ancestor_coordinate: bool = True,
) -> dict[str, bytes]:
    """Every object of a store that has no columns yet."""
    coordinate = ancestor_coordinate and layout.column_count <= _MOST_IDS
    return metadata.make_documents(layout, layers, profile, overviews, coordinate)


def put_documents(
    target: Target,
    documents: Mapping[str, bytes],
    zarr_format: int,
    planned: Manifest | None = None,
) -> Store:
    """Create a store. A new one never opens before its manifest of `planned` columns is there."""
    root, documents = metadata.ROOTS[zarr_format], dict(documents)
    if planned and not target.listing():
        documents[manifest.KEY] = planned.encode()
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
    return Store(target, "r+")


def check_vacant(target: Target, *roots: str) -> None:
    """Refuse a folder that holds anything but a store with one of these root documents."""
    names = [
        name for name in target.listing() if not name.endswith(PARTIAL) and name != "lost+found"
    ]
    # A listing made while another run creates the store may miss its first object.
    if names and not (any(map(target.get, roots)) or records.latest_revision(target)):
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


def write(
    url: Url,
    cells: ArrayLike,
    layers: Mapping[str, ArrayLike],
    *,
    ancestor_level: int,
    grid: str | None = None,
    profile: Url | Profile = "default",
    storage_options: Options | None = None,
) -> Store:
    """Create a store and write `cells`, which must make up whole columns, in any order."""
    ids, values = z7.as_cells(cells), {name: np.asanyarray(a) for name, a in layers.items()}
    if ids.ndim != 1 or not len(ids):
        raise InputError("cells must be a one-dimensional array that is not empty")
    for name, array in values.items():
        if array.shape != ids.shape:
            raise FormatError(
                "values_length", f"{len(ids)} cells", f"{name} of shape {array.shape}"
            )
    chosen = load_profile(profile)
    layout = Layout(int(z7.levels(ids[:1])[0]), ancestor_level, grid or chosen.grid)
    order = ids.argsort(kind="stable")
    ranks = layout.grid.rank(ids[order], layout.level)
    if len(twice := np.flatnonzero(np.diff(ranks) == 0)):
        raise FormatError(
            "duplicate_cell", "each cell once", f"{z7.to_text(ids[order[twice[0]]])} twice"
        )
    columns, starts, counts = np.unique(
        layout.address(ranks)[0], return_index=True, return_counts=True
    )
    runs = layout.runs(columns)
    if len(short := np.flatnonzero(counts != runs.stops - runs.starts)):
        column = columns[short[0]]
        declared = f"{layout.column_length(column)} cells under {layout.ancestors(column)}"
        raise FormatError("incomplete_subtree", declared, counts[short[0]])
    dtypes = {name: array.dtype for name, array in values.items()}
    store = create(url, layout, dtypes, chosen, storage_options=storage_options)

    def write_one(i: int) -> None:
        rows = order[starts[i] : starts[i] + counts[i]]
        store.write_column(columns[i], {name: array[rows] for name, array in values.items()})

    concurrently(write_one, range(len(columns)), store.target.threads)
    # So that the store can be read from where nothing can be listed.
    publish(store, Manifest(False, manifest.NO_COLUMNS, store.stored_columns()))
    return store
