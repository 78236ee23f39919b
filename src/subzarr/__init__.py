"""Regrid rasters exactly onto IGeo7, HEALPix or H3, into Zarr with one object per subtree."""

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
    from subzarr.api.creating import create, write
    from subzarr.api.exporting import export, plot
    from subzarr.api.hashing import layer_hash
    from subzarr.api.inspecting import info, plan, status
    from subzarr.api.regridding import regrid
    from subzarr.api.removing import remove
    from subzarr.api.running import add, backfill, build, relayout, verify
    from subzarr.layout.format.addresses import Layout
    from subzarr.layout.format.hashes import content_hash
    from subzarr.layout.format.layers import Layer
    from subzarr.layout.grid.h3.grid import H3
    from subzarr.layout.grid.healpix.grid import Healpix
    from subzarr.layout.grid.igeo7.grid import IGeo7
    from subzarr.store import Store, open

__all__ = [
    "H3", "AccessError", "DamagedError", "FormatError", "Healpix", "IGeo7", "InputError", "Layer",
    "Layout", "MissingError", "RunError", "SourceError", "StorageError", "Store", "SubzarrError",
    "TransientError", "add", "backfill", "build", "content_hash", "create", "export", "info",
    "layer_hash", "open", "plan", "plot", "regrid", "relayout", "remove", "status", "verify",
    "write",
]  # fmt: skip

# Loaded on first use, so that `subzarr --help` does not wait for numba.
_MODULES = {
    "api.creating": ["create", "write"],
    "api.exporting": ["export", "plot"],
    "api.hashing": ["layer_hash"],
    "api.inspecting": ["info", "plan", "status"],
    "api.regridding": ["regrid"],
    "api.removing": ["remove"],
    "api.running": ["add", "backfill", "build", "relayout", "verify"],
    "layout.format.addresses": ["Layout"],
    "layout.format.hashes": ["content_hash"],
    "layout.format.layers": ["Layer"],
    "layout.grid.h3.grid": ["H3"],
    "layout.grid.healpix.grid": ["Healpix"],
    "layout.grid.igeo7.grid": ["IGeo7"],
    "store": ["Store", "open"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"subzarr.{module}"), name)
    raise AttributeError(f"module 'subzarr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
