import numpy as np
import pytest

import subzarr
from tests.grids import (
    FAMILIES,
)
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


@pytest.fixture(scope="session", params=FAMILIES, ids=repr)
def grid(request):
    return request.param


@pytest.fixture(scope="session")
def ramp(tmp_path_factory, grid):
    """Cells of about 450 m across the antimeridian, whose values are their latitudes."""
    folder = tmp_path_factory.mktemp("ramp")
    latitudes = np.repeat(np.linspace(51.9995, 51.0005, 1000, dtype="f4")[:, None], 10, 1)
    path = raster(folder / "a.tif", latitudes, (179.5, 52, 0.1, 0.001))
    return build(folder / "s", path, **grid.options(10, 5, 8))
