"""Keeping memory low, and refusing work that would not fit before it starts."""

import ctypes
import platform
from functools import cache

from subzarr import limits
from subzarr.errors import InputError

_M_ARENA_MAX = -8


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
    """glibc gives each new thread a heap that keeps what it frees: a third more memory in all."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
