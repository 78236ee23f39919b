"""Keeping memory low, and refusing work that would not fit before it starts."""

import ctypes
import platform
from functools import cache

from subzarr import limits
from subzarr.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@cache
def budget() -> int:
    """Half the memory that this process may use."""
    return limits.memory_size() // 2


def check(size: int, what: str, way_out: str = "select less, or a coarser level") -> None:
    if size > budget():
        raise InputError(
            f"{what} is too large for memory: it needs {size / 2**30:,.1f} GiB, and the limit is "
            f"{budget() / 2**30:.1f} GiB; {way_out}"
        )


def share_one_heap() -> None:
    """glibc gives each new thread a heap that keeps what it frees: a third more memory in all.

    The one heap keeps some, or the system would clear fresh pages for every column's arrays.
    """
    if platform.libc_ver()[0] == "glibc":
        settings = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 256 << 20}
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
