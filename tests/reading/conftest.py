import numpy as np
import pytest

import subzarr
from tests.helpers import build, noise, raster


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Level 7 under level 1 with two layers: a pentagon, the antimeridian and the North Pole."""
    layout = subzarr.Layout(7, 1)
    layers = {"height": subzarr.Layer("float32", attributes={"units": "m"}), "kind": "uint8"}
    store = subzarr.create(tmp_path_factory.mktemp("world"), layout, layers)
    places = layout.grid.cell_at([11.2, 10.5, 180, 0, 180], [58.4, 40, 0, 89.99, 89.99], 7)
    for column in np.unique(layout.locate(places)[0]):
        values = noise(layout.column_length(column), seed=column)
        values[values < 100] = np.nan
        store.write_column(column, {"height": values, "kind": values // 200})
    return subzarr.open(store.url)


@pytest.fixture(scope="session")
def ramp(tmp_path_factory):
    """Level 10 across the antimeridian, where each cell's value is its latitude."""
    folder = tmp_path_factory.mktemp("ramp")
    latitudes = np.repeat(np.linspace(51.9995, 51.0005, 1000, dtype="f4")[:, None], 10, 1)
    path = raster(folder / "a.tif", latitudes, (179.5, 52, 0.1, 0.001))
    return build(folder / "s", path, level=10, ancestor_level=5, overviews="8")
