"""Caches: a folder on disk, and arrays in memory."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

_ENTRY_BYTES = 300  # of bookkeeping


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


A = TypeVar("A", bound=_Sized)


def user_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "subzarr")


class ArrayCache(Generic[A]):
    """Bounded in bytes, and shared by threads. It drops the least recently used arrays first."""

    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self._arrays: OrderedDict[Hashable, A] = OrderedDict()
        self._lock = threading.Lock()
        self._making: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    def made(
        self,
        key: Hashable,
        make: Callable[[], A],
        waiting: Callable[[], AbstractContextManager] = nullcontext,
    ) -> A:
        """What `make` gives, or gave before. Other threads that want it meanwhile are `waiting`."""
        if (array := self.get(key)) is not None:
            return array
        with self._lock:
            turn = self._making.setdefault(key, threading.Semaphore())
        if not turn.acquire(blocking=False):
            with waiting():
                turn.acquire()
        try:
            if (array := self.get(key)) is None:
                self.put(key, array := make())
            return array
        finally:
            turn.release()

    def get(self, key: Hashable) -> A | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: Hashable, array: A) -> None:
        with self._lock:
            self._drop(key)
            self._arrays[key] = array
            self.size += array.nbytes + _ENTRY_BYTES
            while self.size > self.limit and len(self._arrays) > 1:
                self._drop(next(iter(self._arrays)))

    def drop_where(self, matches: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in list(filter(matches, self._arrays)):
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if (array := self._arrays.pop(key, None)) is not None:
            self.size -= array.nbytes + _ENTRY_BYTES
