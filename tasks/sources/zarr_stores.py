"""Zarr stores as sources: finding them, telling when they change, and reading them remotely."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from subzarr.errors import DeniedError, InputError
from subzarr.layout.retries import attempt
from subzarr.layout.targets import concurrently, is_local, is_web
from subzarr.tasks.sources import access
from subzarr.tasks.sources.access import Stamp
from subzarr.tasks.sources.files import Location

MARKS = ("zarr.json", ".zmetadata", ".zgroup")  # one of these is at a store's root
_MOST_PROBES = 200_000


def is_root(url: str) -> bool:
    if is_local(url):
        return any(os.path.isfile(f"{url}/{mark}") for mark in MARKS)  # noqa: PTH113
    return any(access.probe(f"{url}/{mark}")[0] for mark in MARKS)


def roots_among(urls: Iterable[str]) -> list[str]:
    """The stores that some files belong to."""
    folders = {folder for folder, name in map(posixpath.split, urls) if name in MARKS}
    return sorted(folder for folder in folders if posixpath.dirname(folder) not in folders)


def holds_cells(url: str) -> bool:
    """Whether a store is one of subzarr's, or an export, which a pattern may match by chance."""
    for name in ("zarr.json", ".zattrs"):
        with suppress(FileNotFoundError, DeniedError):
            return b'"dggs"' in access.fetch(f"{url}/{name}")
    return False


def locate(url: str) -> Location:
    stamps = _stamps(url)
    version = xxh3_128_hexdigest(repr(sorted(stamps.items())).encode()) if stamps else ""
    return Location(url, "{}", sum(size for size, _ in stamps.values()), version, is_zarr=True)


def chunk_versions(location: Location, array: str, axis: int) -> dict[int, int]:
    """By their place along one axis, a hash of the sizes and versions of an array's objects."""
    versions = defaultdict[int, int](int)
    for key, stamp in _stamps_of(location).items():
        if key.startswith(f"{array}/") and (place := re.findall(r"\d+", key[len(array) :])[axis:]):
            versions[int(place[0])] ^= xxh3_64_intdigest(f"{key} {stamp}".encode())
    return versions


@lru_cache(1)
def _stamps_of(location: Location) -> dict[str, Stamp]:
    return _stamps(location.url)


def _stamps(url: str) -> dict[str, Stamp]:
    """Of every object, by key."""
    if is_web(url):
        keys = _possible_keys(url)
        probed = zip(
            keys, concurrently(lambda key: access.probe(f"{url}/{key}"), keys), strict=True
        )
        return {key: stamp for key, stamp in probed if stamp[0]}
    if not is_local(url):
        return {name[len(url) + 1 :]: stamp for name, stamp in access.find(url).items()}

    def fail(error: OSError) -> None:
        raise error

    folders = attempt(url, lambda: list(os.walk(url, onerror=fail))) if Path(url).is_dir() else []
    paths = (f"{folder}/{name}" for folder, _, names in folders for name in names)
    return {path[len(url) + 1 :]: access.stamp(path) for path in paths}


def _possible_keys(url: str) -> list[str]:
    """A web server cannot be listed, so each object is asked for."""
    import zarr

    try:
        group = zarr.open_group(for_xarray(url)[0], mode="r", use_consolidated=True)
    except (FileNotFoundError, ValueError):
        raise InputError(
            f"{url} has no consolidated metadata, which a Zarr store on a web server needs"
        ) from None
    keys = list(MARKS)
    for path, array in group.members(max_depth=None):
        if isinstance(array, zarr.Array):
            sizes = zip(array.shape, array.shards or array.chunks, strict=True)
            for place in product(*(range(-(-size // chunk)) for size, chunk in sizes)):
                keys.append(f"{path}/{array.metadata.encode_chunk_key(place)}")
                if len(keys) > _MOST_PROBES:
                    raise InputError(
                        f"{url} has over {_MOST_PROBES:,} objects, too many to check for changes "
                        "on a web server; name its bucket instead"
                    )
    return keys


def for_xarray(url: str) -> tuple[Any, dict[str, Any]]:
    """A store and the options to open it with. Consolidated metadata can be out of date."""
    from subzarr.tasks.sources.remote_zarr import RemoteZarr

    store = url if is_local(url) else RemoteZarr(url)
    return store, {"engine": "zarr", "consolidated": is_web(url)}
