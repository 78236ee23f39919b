"""Changing a store's metadata: its datasets, and the length of a series.

The root document goes last, so a reader sees all of a change or none of it.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from subzarr.errors import InputError, some
from subzarr.layout.creation import check_schemas
from subzarr.layout.format import attributes, metadata
from subzarr.layout.format.attributes import ADDED_RECORDS, DatasetInfo
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.documents import (
    STEPS_IN_A_CHUNK,
    Documents,
    Schema,
    consolidate,
    dataset_documents,
    dimension_documents,
)
from subzarr.layout.format.layers import Layer
from subzarr.layout.format.manifest import KEY
from subzarr.layout.format.profiles import Profile
from subzarr.layout.records import revisions
from subzarr.layout.store import ColumnStore
from subzarr.layout.targets import Target, concurrently


def array_names(store: ColumnStore) -> set[str]:
    """Those of its layers, overviews and dimensions."""
    return {*store.arrays, *(d for layer in store.layers.values() for d in layer.dimensions)}


def array_folders(store: ColumnStore) -> list[str]:
    """Those of the same arrays, with each copy of a dimension."""
    dimensions = {d for layer in store.layers.values() for d in layer.dimensions}
    copies = (store.form.coordinate_folders(name, store.overviews) for name in dimensions)
    return [*(array.folder for array in store.arrays.values()), *chain.from_iterable(copies)]


def check_fits(store: ColumnStore, schema: Schema, profile: Profile) -> None:
    """Refuse a dataset whose arrays cannot stand beside the others'."""
    check_schemas(store.layout, [schema], profile, store.overviews)
    if profile.zarr_format != store.zarr_format:
        raise InputError(f"the profile {profile} is not for a store of Zarr v{store.zarr_format}")
    others = [view for view in store.by_dataset() if view.dataset.records != schema.info.records]
    taken = {name.lower() for view in others for name in (*array_names(view), view.dataset.name)}
    if clashing := [n for n in (*schema.layers, *schema.dimensions) if n.lower() in taken]:
        raise InputError(
            f"{store.url} already has {some(clashing)}; choose another name with --layer, or "
            "take the old one out with `subzarr remove`"
        )


def add_layers(store: ColumnStore, schema: Schema, profile: Profile) -> ColumnStore:
    """Give a whole store a dataset, or the layers that one of its datasets has gained."""
    check_fits(store, schema, profile)
    target, taken = store.target, array_names(store)
    documents = dataset_documents(store.layout, schema, profile, store.overviews)
    new = {key: data for key, data in documents.items() if metadata.owner_of(key) not in taken}
    concurrently(lambda key: target.put(key, new[key]), new)
    now = ColumnStore(target)
    datasets = now.datasets | {schema.info.name: schema.info}
    _rewrite_root(now, new, (), list(datasets.values()), {**schema.layers, **now.layers})
    return ColumnStore(target, "r+")


def add_own_dataset(
    store: ColumnStore, schema: Schema, profile: Profile | None = None
) -> ColumnStore:
    """Add layers that no recipe makes. The very same ones may be there already."""
    info = DatasetInfo.added(schema.info.name, schema.info.layers, schema.info.time)
    store, profile = ColumnStore(store.target, "r+"), profile or plain_profile(store)
    if known := store.datasets.get(info.name):
        view = store.only(info.name)
        alike = known == info and repr(view.layers) == repr(dict(schema.layers))
        if alike and not revisions.latest_revision(view.records):
            return store
        raise InputError(f"{store.url} already has {info.name}; choose another name")
    return add_layers(store, replace(schema, info=info), profile)


def plain_profile(store: ColumnStore) -> Profile:
    return Profile(base="julia" if store.zarr_format == 2 else "default")


def datasets_named(store: ColumnStore, names: Collection[str]) -> list[str]:
    """Those that `names` cover wholly: a name stands for the layers that begin with it."""
    found = []
    for name in names:
        owners = [d for d in store.datasets.values() if name in (d.name, *d.layers)]
        if not owners:
            raise InputError(f"no dataset {name!r}; the store has {some([*store.datasets], 20)}")
        prefixes = tuple(f"{own}_" for own in names)
        if left := [layer for layer in owners[0].layers if not f"{layer}_".startswith(prefixes)]:
            raise InputError(
                f"{name} is made together with {some(left, 12)}, which would go too; "
                "to remove them all, name them all"
            )
        found.append(owners[0].name)
    if store.datasets.keys() <= set(found):
        raise InputError(f"that would leave nothing in {store.url}; delete the store instead")
    return list(dict.fromkeys(found))


def remove_dataset(store: ColumnStore, name: str) -> None:
    """Delete it. If this is cut short, reading the dataset is an error until it is run again."""
    view, target = store.only(name), store.target
    _empty(view.records, revisions.REVISIONS)  # so that no build brings it back
    for array in view.arrays.values():
        _empty(target, array.folder, keep=metadata.DOCUMENTS)
    _empty(view.records, revisions.INDEX)
    now, gone = ColumnStore(target), array_names(view)
    _rewrite_root(now, {}, gone, [d for d in now.datasets.values() if d.name != name], now.layers)
    view.records.delete(KEY)
    for folder in (*array_folders(view), f"{view.dataset.records}/{revisions.PAYLOADS}"):
        _empty(target, folder)
    if view.dataset.records.startswith(ADDED_RECORDS):
        _empty(target, view.dataset.records)


def _empty(target: Target, folder: str, keep: Collection[str] = ()) -> None:
    keys = [f"{folder}/{name}" for name in target.listing(folder) if name not in keep]
    concurrently(target.delete, keys, target.threads)
    target.remove_empty_folder(folder)


def extend_series(store: ColumnStore, time: Dimension) -> None:
    """Show readers a dataset's steps up to the end of `time`. Their objects must be there."""
    target, shown = store.target, store.longest.shape[0]
    documents = dimension_documents(time, store.form.coordinate_folders(time.name, store.overviews))
    changed = {key: data for key, data in documents.items() if key.endswith("zarr.json")}
    for key, data in documents.items():
        if key not in changed and int(key.rpartition(".")[2]) >= shown // STEPS_IN_A_CHUNK:
            target.put(key, data)
    copies = metadata.consolidated_copies(_root(store))
    for key in (f"{array.folder}/zarr.json" for array in store.arrays.values() if array.is_series):
        shape = [len(time.values), *copies[key]["shape"][1:]]
        changed[key] = json.dumps(copies[key] | {"shape": shape}, indent=2).encode()
    concurrently(lambda key: target.put(key, changed[key]), changed)
    _rewrite_root(store, changed)


def _root(store: ColumnStore) -> dict:
    root = json.loads(store.target.get(metadata.ROOTS[store.zarr_format]) or "{}")
    if not metadata.consolidated_copies(root):
        raise InputError(
            f"{store.url} has no consolidated metadata; `subzarr relayout` makes a store that has"
        )
    return root


def _rewrite_root(
    store: ColumnStore,
    changed: Documents,
    dropped: Collection[str] = (),
    datasets: Sequence[DatasetInfo] = (),
    layers: Mapping[str, Layer] | None = None,
) -> None:
    """With some arrays' documents changed or dropped, and perhaps with other `datasets`."""
    version, root = store.zarr_format, _root(store)
    parsed = metadata.consolidated_copies(root) | ({"zarr.json": root} if version == 3 else {})
    if datasets and layers:
        described = attributes.with_datasets(store.form, store.attributes, datasets, layers)
        if version == 2:
            parsed[".zattrs"] = described
            store.target.put(".zattrs", json.dumps(described, indent=2).encode())
        else:
            root["attributes"] = described
    documents = {
        key: json.dumps(document).encode()
        for key, document in parsed.items()
        if metadata.owner_of(key) not in dropped
    }
    store.target.put(metadata.ROOTS[version], consolidate(documents | changed, version))
