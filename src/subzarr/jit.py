"""How kernels are compiled: without the GIL, with C's division, and cached on disk."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from subzarr.cache import user_cache_folder

_PACKAGE = Path(__file__).parent
_KERNELS = re.compile(rb"^(@|def )(finite_)?kernel\b", re.M)
_SETTINGS: Any = numba.config  # it makes its attributes as it loads
CACHE_ROOT = Path(_SETTINGS.CACHE_DIR, "subzarr") if _SETTINGS.CACHE_DIR else user_cache_folder()


def kernel(function: Callable[..., Any], fastmath: Any = False) -> Callable[..., Any]:
    """Compile `function` on first use. It does not inherit its caller's `fastmath`."""
    users_folder, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(cache_folder())
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=fastmath)(function)
    finally:
        _SETTINGS.CACHE_DIR = users_folder


@cache
def cache_folder() -> Path:
    """Named for every file that holds kernels, since numba misses edits to a callee's file."""
    walk = os.walk(_PACKAGE, followlinks=True)
    files = sorted(Path(folder, name) for folder, _, names in walk for name in names)
    sources = [(file, file.read_bytes()) for file in files if file.suffix == ".py"]
    # numba also keys on each file's path and time, so a reinstall is a first run again.
    stamps = [
        (str(file), file.stat().st_mtime_ns, text)
        for file, text in sources
        if _KERNELS.search(text)
    ]
    return CACHE_ROOT / hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def finite_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that meets no NaN or infinity, so that its `min` and `max` vectorise."""
    # No fused multiply-add: a fresh compile and a cached one would fuse, and so round, differently.
    return kernel(function, fastmath={"nnan", "ninf", "nsz"})


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not self.given and event.data["dispatcher"].py_func.__module__.startswith("subzarr"):
            self.given = True
            logging.getLogger("subzarr").info(
                "Compiling kernels on first use; later runs load them from a cache."
            )

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
