"""GRIB through cfgrib, which leaves out a projection's axes."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import cfgrib
import eccodes
import numpy as np
import pyproj
import xarray
from pyproj.exceptions import ProjError

from subzarr.tasks.sources.cubes.copies import OnDisk

_STRAY = 0.02  # of a pixel: GRIB rounds its first point, and some centres' Earths differ a little


def groups_in(file: OnDisk) -> dict[str, xarray.Dataset]:
    """A group for each variable, under its name, since each may have other coordinates."""
    if file.opened is None:
        options = {
            "indexpath": str(file.folder / "{short_hash}.idx"),  # never beside the user's file
            "errors": "raise",
            "read_keys": ["projString"],
        }
        datasets = cfgrib.open_datasets(
            file.path, options, decode_times=False, decode_timedelta=False, cache=False
        )
        arrays = [array for dataset in datasets for array in dataset.data_vars.values()]
        _check_all_kept(file.path, arrays)
        file.opened = {array.name: _with_axes(array) for array in _with_own_names(arrays)}
    return file.opened


def _check_all_kept(path: str, arrays: list[xarray.DataArray]) -> None:
    """Of the messages that it cannot tell apart, cfgrib takes the first without a word."""
    with Path(path).open("rb") as file:
        messages = eccodes.codes_count_in_file(file)
    fields = sum(array.size // array.attrs["GRIB_numberOfPoints"] for array in arrays)
    if fields < messages:
        raise ValueError(
            f"{messages - fields} of its {messages} messages repeat another's variable, time and "
            "level; split them with grib_copy"
        )


def _with_own_names(arrays: list[xarray.DataArray]) -> list[xarray.DataArray]:
    """Those that share a short name add their kind of level, then of step, then a number."""
    names = [str(array.name) for array in arrays]
    for key in ("GRIB_typeOfLevel", "GRIB_stepType", ""):
        counts = Counter(names)
        names = [
            f"{name}_{array.attrs.get(key, number)}" if counts[name] > 1 else name
            for number, (name, array) in enumerate(zip(names, arrays, strict=True), 1)
        ]
    return [array.rename(name) for name, array in zip(names, arrays, strict=True)]


def _with_axes(array: xarray.DataArray) -> xarray.Dataset:
    """With x, y and a grid mapping, if its points lie evenly in its projection."""
    dataset = array.to_dataset()
    if "latitude" not in array.coords or array["latitude"].dims != ("y", "x"):
        return dataset
    with suppress(KeyError, ProjError):
        projection = pyproj.Proj(array.attrs["GRIB_projString"])
        x, y = projection(array["longitude"].values, array["latitude"].values)
        cols, rows = (
            np.linspace(x[0, 0], x[0, -1], x.shape[1]),
            np.linspace(y[0, 0], y[-1, 0], len(y)),
        )
        if np.hypot(x - cols, y - rows[:, None]).max() < _STRAY * abs(cols[1] - cols[0]):
            mapping = (), 0, {"crs_wkt": projection.crs.to_wkt()}
            return dataset.assign_coords(x=cols, y=rows, crs=mapping)
    return dataset
