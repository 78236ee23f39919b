"""Regrid rasters exactly onto IGeo7, into a Zarr store with one object per subtree."""

import importlib
from typing import TYPE_CHECKING, Any

from subzarr.errors import (
    AccessError,
    DamagedError,
    FormatError,
    InputError,
    MissingError,
    RunError,
    SourceError,
    StorageError,
    SubzarrError,
    TransientError,
)

if TYPE_CHECKING:
    from subzarr.layout.creating import create, write
    from subzarr.layout.grid.igeo7 import IGeo7
    from subzarr.layout.hashing import content_hash
    from subzarr.layout.layers import Layer
    from subzarr.layout.store import Store, open
    from subzarr.layout.subzones import Layout
    from subzarr.layout.summaries import layer_hash

__all__ = [
    "AccessError", "DamagedError", "FormatError", "IGeo7", "InputError", "Layer", "Layout",
    "MissingError", "RunError", "SourceError", "StorageError", "Store", "SubzarrError",
    "TransientError", "content_hash", "create", "layer_hash", "open", "write",
]  # fmt: skip

# Loaded on first use, so that `subzarr --help` does not wait for numba.
_HOMES = {
    "IGeo7": "grid.igeo7", "Layer": "layers", "Layout": "subzones", "Store": "store",
    "content_hash": "hashing", "create": "creating", "layer_hash": "summaries", "open": "store",
    "write": "creating",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'subzarr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"subzarr.layout.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
