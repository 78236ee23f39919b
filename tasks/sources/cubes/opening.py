"""The one way in which xarray opens a cube. It decodes nothing: see `values` and `variables`.

No file stays open between reads, since HDF5 would lock out the program that appends to it.
"""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import xarray

from subzarr.errors import SourceError, SubzarrError
from subzarr.extras import needs_extra
from subzarr.layout.targets import is_local
from subzarr.tasks.cores import holding, waiting
from subzarr.tasks.sources import zarr_stores
from subzarr.tasks.sources.cubes import copies, remote_classic
from subzarr.tasks.sources.cubes.formats import CLASSIC, GRIB, ZARR, is_zipped
from subzarr.tasks.sources.files import Location
from subzarr.tasks.sources.remote_file import WHOLE_FILE, RangedFile

Groups = dict[str, xarray.Dataset]  # by path, which is empty for the root

_AS_STORED: dict[str, Any] = {
    "mask_and_scale": False, "decode_times": False, "decode_timedelta": False,
}  # fmt: skip

_lock = threading.Lock()  # HDF5, NetCDF and ecCodes are not safe for threads


@contextmanager
def open_cube(location: Location, engine: str, group: str | None = None) -> Iterator[Groups]:
    """All its groups, or one. Whatever goes wrong meanwhile is raised as one of our errors."""
    try:
        with ExitStack() as stack:
            if engine == GRIB:
                with needs_extra("grib", location.name):
                    from subzarr.tasks.sources.cubes import grib
                copy = copies.on_disk(location)
                stack.enter_context(holding(_lock))
                yield grib.groups_in(copy)
                return
            if engine == CLASSIC and _by_ranges(location):
                _require(location, "netCDF4")
                with holding(_lock):
                    stored = remote_classic.open_dataset(location)
                yield {"": xarray.decode_cf(stored, **_AS_STORED)}
                return
            source, options = _for_xarray(location, engine, stack)
            options |= _AS_STORED | {"cache": False, "create_default_indexes": False}
            if group is None:
                found = xarray.open_groups(source, **options)
            else:
                found = {group: xarray.open_dataset(source, group=group or None, **options)}
            yield {path.strip("/"): stack.enter_context(closing(d)) for path, d in found.items()}
    except SubzarrError:
        raise
    except Exception as error:  # each engine and codec has errors of its own
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise SourceError(f"cannot read {location.name}: {reason}") from None


def _for_xarray(location: Location, engine: str, stack: ExitStack) -> tuple[Any, dict[str, Any]]:
    if engine == ZARR:
        return zarr_stores.for_xarray(location.url)
    if _by_ranges(location):
        _require(location, "h5netcdf", "h5py")
        stack.enter_context(waiting())  # throughout, since h5py fetches under a lock of its own
        stack.enter_context(_lock)
        return RangedFile(location), {"engine": "h5netcdf", "phony_dims": "sort"}
    _require(location, "netCDF4")
    copy = copies.on_disk(location)
    stack.callback(lambda: copy)  # which keeps its file
    stack.enter_context(holding(_lock))
    return copy.path, {"engine": "netcdf4"}


def _by_ranges(location: Location) -> bool:
    return not (is_local(location.url) or is_zipped(location)) and location.size > WHOLE_FILE


def _require(location: Location, *modules: str) -> None:
    with needs_extra("netcdf", location.name):
        for module in modules:
            importlib.import_module(module)
