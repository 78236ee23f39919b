"""How kernels are compiled: without the GIL, with C's division, and cached on disk."""

import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

_PACKAGE = Path(__file__).parent
_SETTINGS: Any = numba.config  # it makes its attributes as it loads
_CACHE = _SETTINGS.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"


def kernel(function: Callable[..., Any], fastmath: Any = False) -> Callable[..., Any]:
    """Compile `function` on first use. It does not inherit its caller's `fastmath`."""
    users_folder, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(cache_folder(function))
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=fastmath)(function)
    finally:
        _SETTINGS.CACHE_DIR = users_folder


def cache_folder(function: Callable[..., Any]) -> Path:
    """Where the kernels of a function's package are cached."""
    return Path(_CACHE, "subzarr", _digest(Path(inspect.getfile(function)).parent))


def finite_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that meets no NaN or infinity, so that its `min` and `max` vectorise."""
    # No fused multiply-add: a fresh compile and a cached one would fuse, and so round, differently.
    return kernel(function, fastmath={"nnan", "ninf", "nsz"})


@cache
def _digest(folder: Path) -> str:
    # numba misses edits to a callee in another file, so the cache is named for all of them.
    files = [
        Path(__file__),
        *sorted(_PACKAGE.glob("layout/grid/*.py")),
        *sorted(folder.glob("*.py")),
    ]
    sources = [(file, file.read_bytes()) for file in files]
    # numba also keys on each file's path and time, so a reinstall is a first run again.
    stamps = [
        (str(file), file.stat().st_mtime_ns, text) for file, text in sources if b"kernel" in text
    ]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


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
