"""Cubes and series to test with, all around one point."""

from pathlib import Path

import numpy as np
import xarray

from tests.helpers import constant

HERE = (10.5, 46.5)
SMALL = {"level": 7, "ancestor_level": 4}  # a few columns, in blocks of 32 steps
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}
LON, LAT = 10.05 + np.arange(10) / 10, 46.05 + np.arange(10) / 10


def on_grid(variables, lon=LON, lat=LAT, **coordinates):
    return xarray.Dataset(
        variables, {"lon": ("lon", lon, EAST), "lat": ("lat", lat, NORTH), **coordinates}
    )


def dates(days):
    return np.datetime64("2024-01-01") + np.array(days).astype("m8[D]")


def steps(days, values=None, name="rain", lon=LON, **attributes):
    """Each day's pixels all hold its value; by default, its number."""
    planes = np.add.outer(
        np.array(days if values is None else values, "f4"), np.zeros((10, 10), "f4")
    )
    variables = {name: (("time", "lat", "lon"), planes, attributes)}
    return on_grid(variables, lon, time=dates(days).astype("M8[ns]"))


def saved(dataset, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, **options)
    return path


def daily(folder, days, value=None, **options):
    """A file a day, as `steps` makes them."""
    values = None if value is None else [value]
    return [saved(steps([day], values, **options), Path(folder, f"{day:04}.nc")) for day in days]


def daily_rasters(folder, days):
    return [constant(Path(folder, f"rain.{dates(day)}.tif"), day, size=10) for day in days]


def series(store, layer="rain", at=HERE):
    """A layer's values at a point, with None for fill."""
    values = store.sample(*at, layers=[layer])[layer]
    return [None if np.isnan(value) else value for value in values.tolist()]


def days_of(store, name="time"):
    return ((store.coordinates[name] - dates(0)) // np.timedelta64(1, "D")).tolist()
