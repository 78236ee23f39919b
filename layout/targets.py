"""A URL as a set of objects. For stores, this alone tells local from remote."""

import errno
import fcntl
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from subzarr import limits
from subzarr.credentials import holds_secret, redact
from subzarr.errors import AccessError, DeniedError, InputError, TransientError
from subzarr.layout.retries import attempt

T = TypeVar("T")
R = TypeVar("R")
StorageOptions = Mapping[str, Any]
Url = str | os.PathLike[str]

STORE_OPTIONS, SOURCE_OPTIONS = "SUBZARR_STORE_OPTIONS", "SUBZARR_SOURCE_OPTIONS"
PARTIAL = ".partial"
CONNECTIONS = 32
# Their URLs name a bucket, and the user's settings name the host.
OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_RANGES_AT_ONCE = 4

_S3_CONFIG = {
    "connect_timeout": 3,
    "read_timeout": 20,
    "retries": {"total_max_attempts": 1},
    "max_pool_connections": 2 * CONNECTIONS,
}
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
_CHAINED = re.compile(r"::\w+://")  # as in simplecache::s3://; any other :: is part of a name


def options_from(variable: str) -> dict[str, Any]:
    """fsspec options as JSON in the environment, where no log or parameter shows them."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(os.environ.get(variable) or "{}"))
    raise InputError(f'{variable} must be a JSON object, such as {{"anon": true}}')


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith(("file://", "local://"))


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def check_no_secret(url: str) -> None:
    if holds_secret(url):
        raise InputError(
            f"{redact(url)} holds a password, token or signature, which would be recorded; put "
            f"credentials in the AWS variables, {STORE_OPTIONS} or {SOURCE_OPTIONS}"
        )


def absolute(url: Url) -> str:
    """A URL that means the same from any working directory, and is safe to record."""
    text = os.fspath(url)
    if not text:
        raise InputError("a path or URL is empty")
    check_no_secret(text)
    if is_local(text):
        return os.path.normpath(LocalFileSystem._strip_protocol(text))
    return text.rstrip("/")


def filesystem(url: str, options: StorageOptions) -> tuple[fsspec.AbstractFileSystem, str]:
    protocol = url.partition("://")[0] if "://" in url else "file"
    if protocol in ("s3", "s3a"):
        configured = {**fsspec.config.conf.get("s3", {}), **options}
        options = {
            "anon": os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "1"),
            "use_listings_cache": False,
            "max_concurrency": 1,  # else each read first asks for the object's size
            **configured,
            "config_kwargs": {**_S3_CONFIG, **configured.get("config_kwargs", {})},
        }
    elif protocol in _PACKAGES:
        options = {"use_listings_cache": False, **options}
    try:
        if _CHAINED.search(url):
            return fsspec.core.url_to_fs(url, **options)
        kind = fsspec.get_filesystem_class(protocol)
        fs = kind(**{**kind._get_kwargs_from_urls(url), **options})
    except ImportError as error:
        hint = f"pip install {_PACKAGES[protocol]}" if protocol in _PACKAGES else error
        raise InputError(f"{protocol}:// needs a package that is not installed: {hint}") from None
    except ValueError as error:
        raise InputError(f"cannot use {url}: {redact(str(error))}") from None
    if protocol in ("s3", "s3a"):
        fs.retries = 1
    elif _PACKAGES.get(protocol) == "adlfs":  # Azure's client waits 15 s before its first retry
        fs.service_client._config.retry_policy.total_retries = 0
    return fs, fs._strip_protocol(url)


def concurrently(
    function: Callable[[T], R], items: Iterable[T], threads: int = CONNECTIONS
) -> list[R]:
    items = list(items)
    if len(items) < 2 or threads < 2:
        return [function(item) for item in items]
    size = min(len(items) // (threads * 8) + 1, 32)  # a future each would cost more than small work
    with ThreadPoolExecutor(threads) as pool:
        parts = (items[start : start + size] for start in range(0, len(items), size))
        return [
            result for part in pool.map(lambda p: list(map(function, p)), parts) for result in part
        ]


class Listed(NamedTuple):
    size: int
    modified: int  # microseconds since 1970; 0 if the storage does not say


def _listed(info: Mapping[str, Any]) -> Listed:
    times = (info.get(key) for key in ("LastModified", "last_modified", "mtime", "created"))
    when = next((time for time in times if isinstance(time, datetime | float | int)), 0)
    seconds = when.timestamp() if isinstance(when, datetime) else when
    return Listed(info.get("size") or 0, int(seconds * 1e6))


class Target:
    """The objects under one URL. Keys are relative to it."""

    def __init__(self, url: Url, storage_options: StorageOptions | None = None) -> None:
        self.url = absolute(url)
        self._options = dict(storage_options or options_from(STORE_OPTIONS))
        self._fs, self._root = filesystem(self.url, self._options)
        self._local = isinstance(self._fs, LocalFileSystem)
        self.threads = min(limits.core_count(), 8) if self._local else CONNECTIONS
        self.threads_per_object = 1 if self._local else _RANGES_AT_ONCE
        self._outer: Target | None = None

    def __reduce__(self) -> tuple[type, tuple[str, StorageOptions]]:
        return Target, (self.url, self._options)

    def within(self, folder: str) -> "Target":
        """The objects under one of its folders."""
        vars(inner := object.__new__(Target)).update(vars(self))
        inner.url, inner._root, inner._outer = (
            f"{self.url}/{folder}",
            f"{self._root}/{folder}",
            self,
        )
        return inner

    def _call(self, method: Callable[..., T], key: str, *args: Any, **kwargs: Any) -> T:
        path, where = (f"{root}/{key}" if key else root for root in (self._root, self.url))
        return attempt(where, partial(method, path, *args, **kwargs))

    @cached_property
    def can_list(self) -> bool:
        """False for a web server, and for a bucket that allows only reading objects."""
        if self._outer:
            return self._outer.can_list
        with suppress(DeniedError):
            return self._local or (not is_web(self.url) and self.listing() is not None)
        return False

    def get(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """An object or part of it; None if it is missing. A negative start counts from the end."""
        # Azure, and Google's emulators, would answer that with the whole object.
        if start and start < 0 and self.url.partition("://")[0] in _PACKAGES:
            start = max((self.size(key) or 0) + start, 0)
        try:
            data = self._call(self._fs.cat_file, key, start=start, end=end)
        except FileNotFoundError:
            return None
        # Some web servers answer any range with the whole object.
        return data[start:end] if end and len(data) > end - (start or 0) else data

    def peek(self, key: str) -> bytes | None:
        """An object that may well be missing, which storage with no listings reports as a 403."""
        with suppress(DeniedError):
            return self.get(key)
        return None

    def size(self, key: str) -> int | None:
        """An object's size in bytes; None if it is missing."""
        try:
            size = self._call(self._fs.size, key)
        except FileNotFoundError:
            return None
        return len(self.get(key) or b"") if size is None else size

    def check_present(self, key: str) -> None:
        """Raise if a miss was because the whole store has gone. S3 says so by itself."""
        if "s3" not in self._fs.protocol and not self._call(self._fs.exists, key):
            raise AccessError(f"{self.url} has gone away")

    def put(self, key: str, data: bytes) -> None:
        """Replace an object, atomically."""
        self._call(self._write, key, data, replace=True)

    def put_new(self, key: str, data: bytes) -> bytes:
        """Write an object unless it exists, atomically; gives what it then holds."""
        if (existing := self.get(key)) is not None:
            return existing
        try:
            self._call(self._write, key, data, replace=False)
        except FileExistsError:
            if (existing := self.get(key)) is None:
                raise TransientError(f"{self.url}/{key} came and went; run again") from None
            return existing
        return data

    def _write(self, path: str, data: bytes, replace: bool) -> None:
        if is_web(self.url):
            raise AccessError(f"{self.url} is on a web server, where it can only be read")
        if self._fs.async_impl or "memory" in self._fs.protocol:  # a whole object appears at once
            self._fs.pipe_file(path, data, mode="overwrite" if replace else "create")
            return
        draft = f"{path}.{uuid.uuid4().hex}{PARTIAL}"
        try:
            self._fs.makedirs(self._fs._parent(path), exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory") from None
        try:
            if self._local:
                _write_to_disk(Path(draft), Path(path), data, replace)
            else:
                self._fs.pipe_file(draft, data)
                if not replace and self._fs.exists(path):
                    raise FileExistsError(path)
                self._fs.mv(draft, path)
        except FileNotFoundError:
            raise ConnectionError("another run swept the draft away") from None  # so, try again
        finally:
            with suppress(OSError):
                self._fs.rm_file(draft)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._call(self._fs.rm_file, key)

    def remove_empty_folder(self, folder: str) -> None:
        """Object stores have none."""
        if self._local:
            with suppress(OSError):
                Path(self._root, folder).rmdir()

    def listing(self, folder: str = "", prefix: str = "") -> dict[str, Listed]:
        """What is directly in `folder`, by name; with a `prefix`, the files that begin with it."""
        try:
            entries = self._call(self._list, folder, prefix)
        except FileNotFoundError:
            return {}
        own = f"{self._root}/{folder}".rstrip("/")
        named = ((path.rpartition("/")[2], listed) for path, listed in entries if path != own)
        # macOS leaves these beside every file that it copies to a foreign disk.
        return {name: item for name, item in named if not name.startswith(("._", ".DS_Store"))}

    def _list(self, path: str, prefix: str) -> list[tuple[str, Listed]]:
        if not self._local:
            if prefix and self.url.partition("://")[0] in OBJECT_STORES:
                infos = list(dict(self._fs.find(path, prefix=prefix, detail=True)).values())
            else:
                infos = self._fs.ls(path, detail=True)
            named = ((info["name"].rstrip("/"), _listed(info)) for info in infos)
            return [pair for pair in named if pair[0].rpartition("/")[2].startswith(prefix)]
        found = []
        for entry in (entry for entry in os.scandir(path) if entry.name.startswith(prefix)):
            with suppress(FileNotFoundError):  # a draft can vanish while we list
                found.append(
                    (entry.path, Listed(entry.stat().st_size, entry.stat().st_mtime_ns // 1000))
                )
        return found

    def _names(self, folder: str) -> Iterable[str]:
        if self._local:  # a series' folder is long, and needs no file's size here
            with suppress(OSError):
                return os.listdir(f"{self._root}/{folder}")  # noqa: PTH208
        return self.listing(folder)

    def sweep(self, folder: str) -> None:
        """Remove the drafts that killed writers have left."""
        if not self._fs.async_impl:
            for name in self._names(folder):
                if name.endswith(PARTIAL):
                    self.delete(f"{folder}/{name}".lstrip("/"))


def _write_to_disk(draft: Path, path: Path, data: bytes, replace: bool) -> None:
    """Write through `draft`, and return only when a power cut can no longer undo it."""
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        if replace:
            draft.replace(path)
        else:
            _move_unless_taken(draft, path, folder)
        with suppress(OSError):  # some network disks cannot sync a folder
            os.fsync(folder)
    finally:
        os.close(folder)


def _move_unless_taken(draft: Path, path: Path, folder: int) -> None:
    try:
        os.link(draft, path)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:  # the disk has no hard links, as with exFAT and many mounted shares
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists():
            raise FileExistsError(path) from None
        draft.rename(path)
