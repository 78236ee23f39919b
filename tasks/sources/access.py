"""Reaching source files. Their settings are apart from the store's."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import fsspec
from xxhash import xxh3_128

from subzarr.errors import AccessError, InputError
from subzarr.layout.retries import attempt
from subzarr.layout.targets import (
    OBJECT_STORES,
    SOURCE_OPTIONS,
    StorageOptions,
    filesystem,
    is_local,
    is_web,
    options_from,
)
from subzarr.tasks.cores import waiting

T = TypeVar("T")
Stamp = tuple[int, str]  # size and version

ABSENT: Stamp = (0, "")

_PUBLIC = {"anon": True, "endpoint_url": "https://s3.eu-central-1.amazonaws.com"}
_FOR_ONE_HOST = {"auth", "cookies", "headers", "params", "password"}
_BLOCK = 1 << 22
_private_buckets: set[tuple[str, str]] = set()


def options_for(url: str) -> dict[str, Any]:
    """The user's fsspec options for a URL.

    A store's recipe can name any host, so a host gets only the options given under its prefix.
    """
    given = options_from(SOURCE_OPTIONS)
    general = {key: value for key, value in given.items() if "://" not in key}
    prefix = max(
        (key for key in given if "://" in key and _is_under(url, key)), key=len, default=""
    )
    if not isinstance(own := given.get(prefix, {}), dict):
        raise InputError(f"in {SOURCE_OPTIONS}, {prefix} must hold a JSON object of options")
    if url.partition("://")[0] in OBJECT_STORES:
        return general | own
    if not prefix and (keys := sorted(general.keys() & _FOR_ONE_HOST)):
        raise InputError(
            f"{SOURCE_OPTIONS} has {keys[0]!r} for no particular host, so it is not sent to "
            f"{urlsplit(url).hostname}; put it under the URL prefix that it is for, as in "
            f'{{"https://example.org/data/": {{"{keys[0]}": ...}}}}'
        )
    if is_web(url) and (headers := own.pop("headers", None)):
        sender = _header_sender(prefix, json.dumps(headers))
        own["client_kwargs"] = {**own.get("client_kwargs", {}), "middlewares": (sender,)}
    return own


def _is_under(url: str, prefix: str) -> bool:
    path = url.partition("?")[0]
    return f"{path}/".startswith(f"{prefix.rstrip('/')}/") and "/../" not in path


@cache
def _header_sender(prefix: str, headers: str) -> Callable[..., Any]:
    """An aiohttp middleware. Plain headers would follow a redirect to any host."""
    from yarl import URL  # spells a URL as aiohttp does

    async def send(request: Any, handler: Any) -> Any:
        if _is_under(str(request.url), str(URL(prefix))):
            request.headers.update(json.loads(headers))
        return await handler(request)

    return send


def call(
    url: str, action: Callable[[fsspec.AbstractFileSystem, str], T], public: bool = False
) -> T:
    """Run `action(filesystem, path)`. S3 is tried unsigned first, so public data needs no keys."""

    def run(options: StorageOptions) -> T:
        return attempt(url, lambda: action(*filesystem(url, options)))

    if is_local(url):
        return run({})
    options = _PUBLIC if public else options_for(url)
    with waiting():
        if not url.startswith("s3") or {"anon", "key", "profile"} & options.keys():
            return run(options)
        bucket = url.split("/")[2], json.dumps(options)
        if bucket not in _private_buckets:
            with suppress(AccessError):
                return run(options | {"anon": True})
        result = run(options)
        _private_buckets.add(bucket)
        return result


def stamp(url: str, public: bool = False) -> Stamp:
    """A file's size and version; `ABSENT` if it is not there."""
    try:
        if is_local(url):
            status = attempt(url, Path(url).stat)
            return status.st_size, str(status.st_mtime_ns)
        info = call(url, lambda fs, path: fs.info(path), public)
        if info["type"] != "file":
            return ABSENT
        size, version = _stamp_of(info)
        return (size, version) if version and info["size"] is not None else content_stamp(url)
    except FileNotFoundError:
        return ABSENT


def probe(url: str) -> Stamp:
    """The stamp of a file that may well be missing, which some storage reports as a 403."""
    with suppress(AccessError):
        return stamp(url)
    return ABSENT


def _stamp_of(info: Mapping[str, Any]) -> Stamp:
    keys = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    key = next((key for key in keys if info.get(key)), "")
    version = str(info.get(key, ""))
    # Azure quotes an etag in a reply's headers, but not in a listing.
    return int(info.get("size") or 0), version.strip('"') if key == "etag" else version


def content_stamp(url: str) -> Stamp:
    """A file's size and the hash of its bytes, for when nothing cheaper can tell of a change."""

    def read(fs: fsspec.AbstractFileSystem, path: str) -> Stamp:
        size, digest = 0, xxh3_128()
        with fs.open(path, block_size=0 if is_web(url) else _BLOCK) as file:  # 0 streams it
            while block := file.read(_BLOCK):
                size += len(block)
                digest.update(block)
        return size, digest.hexdigest()

    return call(url, read)


def find(folder: str, prefix: str = "") -> dict[str, Stamp]:
    """By URL, the files at any depth in a remote folder whose paths there begin with `prefix`.

    fsspec's `glob` and `walk` pass over a listing that fails, and this does not.
    """

    def files(fs: fsspec.AbstractFileSystem, path: str) -> dict[str, Stamp]:
        by_prefix = folder.partition("://")[0] in OBJECT_STORES
        options = {"prefix": prefix} if by_prefix else {"on_error": "raise"}
        found, root = fs.find(path, detail=True, **options), path.rstrip("/") + "/"
        if not isinstance(found, dict):  # adlfs, when the path is a file
            return {}
        return {
            f"{folder}/{name.removeprefix(root)}": _stamp_of(info)
            for name, info in found.items()
            if name.startswith(root + prefix) and info["type"] == "file"
        }

    try:
        return call(folder, files)
    except FileNotFoundError:
        return {}


def fetch(
    url: str, public: bool = False, start: int | None = None, end: int | None = None
) -> bytes:
    return call(url, lambda fs, path: fs.cat_file(path, start=start, end=end), public)
