"""A remote Zarr store, read with the sources' settings and errors."""

import asyncio
import posixpath
from collections.abc import AsyncIterator
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from subzarr.errors import DeniedError
from subzarr.tasks.sources import access

_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zarray", ".zattrs")


class RemoteZarr(MemoryStore):
    """It holds nothing itself. zarr's own store would read a lost bucket as fill."""

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self._url = url

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._fetch, f"{self._url}/{key}", byte_range)
        buffer = (prototype or default_buffer_prototype()).buffer
        return None if data is None else buffer.from_bytes(data)

    def _fetch(self, url: str, wanted: Any) -> bytes | None:
        start, end = None, None
        if isinstance(wanted, RangeByteRequest):
            start, end = wanted.start, wanted.end
        elif isinstance(wanted, OffsetByteRequest):
            start = wanted.offset
        elif isinstance(wanted, SuffixByteRequest):  # not every storage counts from the end
            end = access.stamp(url)[0]
            start = max(end - wanted.suffix, 0)
        try:
            data = access.fetch(url, start=start, end=end) if end != 0 else None
        except FileNotFoundError:
            return None
        except DeniedError:  # all that storage with no listings says of a missing object
            if url.endswith(_METADATA):
                return None
            raise
        # Some web servers answer any range with the whole object.
        return data[start:end] if data and end and len(data) > end - (start or 0) else data

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        url = f"{self._url}/{prefix}".rstrip("/")
        paths = await asyncio.to_thread(
            access.call, url, lambda fs, path: fs.ls(path, detail=False)
        )
        for path in paths:
            yield posixpath.basename(path.rstrip("/"))
