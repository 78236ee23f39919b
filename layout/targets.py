"""A URL as a set of objects. This is the only place that tells local from remote.

Every failure of the storage leaves here as one of our errors, so none can be taken for a missing
object, and transient ones are retried here alone: retries in several layers multiply.
"""

import errno
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from subzarr.errors import AccessError, InputError, StorageError, SubzarrError, TransientError

T = TypeVar("T")
R = TypeVar("R")
Options = Mapping[str, Any]
Url = str | os.PathLike[str]

STORE_OPTIONS, SOURCE_OPTIONS = "SUBZARR_STORE_OPTIONS", "SUBZARR_SOURCE_OPTIONS"
PARTIAL = ".partial"
CONNECTIONS = 32

_PAUSES = (0.2, 0.8)
_S3_CONFIG = {
    "connect_timeout": 3,
    "read_timeout": 20,
    "retries": {"total_max_attempts": 1},
    "max_pool_connections": 2 * CONNECTIONS,
}
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
_SECRET = re.compile(r"://[^/@]*:[^/]*@|[?&][\w-]*(sig|signature|token|key|credential)=", re.I)
_TRANSIENT_CODES = {"RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}
_TRANSIENT_CLASSES = {  # by name, so that local work imports neither botocore nor aiohttp
    "ClientConnectionError", "ClientPayloadError", "ConnectionError", "FSTimeoutError",
    "HTTPClientError", "IncompleteReadError", "ResponseParserError", "TimeoutError",
}  # fmt: skip


def options_from(variable: str) -> dict[str, Any]:
    """fsspec options as JSON in the environment, where no log or parameter shows them."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(os.environ.get(variable) or "{}"))
    raise InputError(f'{variable} must be a JSON object, such as {{"anon": true}}')


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith(("file://", "local://"))


def absolute(url: Url) -> str:
    """A URL that means the same from any working directory, and is safe to record."""
    text = os.fspath(url)
    if not text:
        raise InputError("a path or URL is empty")
    if _SECRET.search(text):
        raise InputError(
            "a URL holds a password or signature, which would be recorded; put credentials in "
            f"the AWS variables, {STORE_OPTIONS} or {SOURCE_OPTIONS}"
        )
    if is_local(text):
        return os.path.normpath(LocalFileSystem._strip_protocol(text))
    return text.rstrip("/")


def filesystem(url: str, options: Options) -> tuple[fsspec.AbstractFileSystem, str]:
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
        fs, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        hint = f"pip install {_PACKAGES[protocol]}" if protocol in _PACKAGES else error
        raise InputError(f"{protocol}:// needs a package that is not installed: {hint}") from None
    except ValueError as error:
        raise InputError(f"cannot use {url}: {error}") from None
    if protocol in ("s3", "s3a"):
        fs.retries = 1
    return fs, path


def attempt(where: str, action: Callable[[], T]) -> T:
    """Run a storage call. It raises FileNotFoundError, FileExistsError, or one of our errors."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except SubzarrError:
            raise
        except Exception as error:
            explained = _explain(where, error)
            if not isinstance(explained, TransientError) or not (pause := next(pauses, 0)):
                raise explained from None
        time.sleep(pause)


def _explain(where: str, error: Exception) -> Exception:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    reply = next((r for c in causes if isinstance(r := getattr(c, "response", None), dict)), {})
    code = reply.get("Error", {}).get("Code", "")
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = status or next((c.status for c in causes if hasattr(c, "status")), None) or 0
    message = f"{where}: {getattr(error, 'strerror', None) or error or type(error).__name__}"
    if code == "NoSuchBucket":
        return AccessError(f"{where}: the bucket does not exist; create it, or check the endpoint")
    if status == 412 or isinstance(error, FileExistsError):
        return FileExistsError(where)
    if status == 507 or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"{message}; free some space and run again")
    if status >= 500 or status in (408, 429) or code in _TRANSIENT_CODES:
        return TransientError(message)
    if classes & _TRANSIENT_CLASSES:
        return TransientError(f"{message}; is the endpoint right, and up?")
    if status in (401, 403) or classes & {"NoCredentialsError", "PartialCredentialsError"}:
        return AccessError(f"{message.rstrip('.')}; check the keys, such as AWS_ACCESS_KEY_ID")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(where)
    if isinstance(error, PermissionError | NotADirectoryError) or "BotoCoreError" in classes:
        return AccessError(message)
    return StorageError(message)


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

    def __init__(self, url: Url, storage_options: Options | None = None) -> None:
        self.url = absolute(url)
        self._options = dict(storage_options or options_from(STORE_OPTIONS))
        self._fs, self._root = filesystem(self.url, self._options)
        self._local = isinstance(self._fs, LocalFileSystem)
        self.threads = min(os.cpu_count() or 1, 8) if self._local else CONNECTIONS

    def __reduce__(self) -> tuple[type, tuple[str, Options]]:
        return Target, (self.url, self._options)

    def _call(self, method: Callable[..., T], key: str, *args: Any, **kwargs: Any) -> T:
        path, where = (f"{root}/{key}" if key else root for root in (self._root, self.url))
        return attempt(where, partial(method, path, *args, **kwargs))

    def get(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """An object or part of it; None if it is missing. A negative start counts from the end."""
        try:
            return self._call(self._fs.cat_file, key, start=start, end=end)
        except FileNotFoundError:
            return None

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
            return self.get(key) or b""
        return data

    def _write(self, path: str, data: bytes, replace: bool) -> None:
        if self._fs.async_impl or "memory" in self._fs.protocol:  # a whole object appears at once
            self._fs.pipe_file(path, data, mode="overwrite" if replace else "create")
            return
        draft = f"{path}.{uuid.uuid4().hex}{PARTIAL}"
        try:
            self._fs.makedirs(self._fs._parent(path), exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory") from None
        try:
            self._fs.pipe_file(draft, data)
            if not self._local:
                if not replace and self._fs.exists(path):
                    raise FileExistsError(path)
                self._fs.mv(draft, path)
            elif replace:
                Path(draft).replace(path)
            else:
                os.link(draft, path)
        except FileNotFoundError:
            raise ConnectionError("another run swept the draft away") from None  # so, try again
        finally:
            with suppress(OSError):
                self._fs.rm_file(draft)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._call(self._fs.rm_file, key)

    def listing(self, folder: str = "") -> dict[str, Listed]:
        """What is directly in `folder`, by name."""
        try:
            entries = self._call(self._list, folder)
        except FileNotFoundError:
            return {}
        own = f"{self._root}/{folder}".rstrip("/")
        return {path.rpartition("/")[2]: listed for path, listed in entries if path != own}

    def _list(self, path: str) -> list[tuple[str, Listed]]:
        if not self._local:
            return [
                (info["name"].rstrip("/"), _listed(info)) for info in self._fs.ls(path, detail=True)
            ]
        found = []
        for entry in os.scandir(path):
            with suppress(FileNotFoundError):  # a draft can vanish while we list
                found.append(
                    (entry.path, Listed(entry.stat().st_size, entry.stat().st_mtime_ns // 1000))
                )
        return found

    def sweep(self, folder: str) -> None:
        """Remove the drafts that killed writers have left."""
        if not self._fs.async_impl:
            for name in self.listing(folder):
                if name.endswith(PARTIAL):
                    self.delete(f"{folder}/{name}".lstrip("/"))
