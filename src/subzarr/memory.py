"""Keeping memory low, and refusing work that would not fit before it starts."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from subzarr.errors import InputError

_M_ARENA_MAX = -8


@cache
def budget() -> int:
    """Half the memory of the machine, or of its container."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // 2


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
