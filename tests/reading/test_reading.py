import numpy as np
import pytest
import shapely
import xarray
import xdggs
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.grid.registry import GRIDS as NAMES
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.records.index import Index, IndexRow
from subzarr.store import column_store
from tests import oracle
from tests.grids import (
    IGEO7,
)
from tests.helpers import noise

GRID = subzarr.IGeo7()


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


def test_reads_agree_with_plain_zarr_at_the_oracles_addresses(world):
    plain = oracle.Stored(world.url)
    cells = [
        cell
        for at in ((11.2, 58.397146), (180, 0), (0, 90), (-60, -30))
        for cell in oracle.cells_near(*at, 7, 50, 30)
    ]
    expected = [plain[cell] for cell in cells]
    assert 100 < np.isfinite(expected).sum() < len(cells)
    assert same(world.read(cells).values["height"], expected)
    assert same(
        world.sample(*np.transpose([oracle.centre(cell) for cell in cells]))["height"], expected
    )
    assert same(world["height"][GRID.rank(cells, 7)], expected)
    for ancestor in ("000000", "0000013", "000000000"):
        found, values = world.read(ancestor=ancestor)
        assert list(GRID.to_text(found)) == (
            under := IGEO7.descendants(ancestor, 9 - len(ancestor))
        )
        assert same(values["height"], [plain[cell] for cell in under])


@given(st.integers(0, 350_000), st.integers(0, 350_000), st.sampled_from([1, 1, 7, -1, -1000]))
def test_slices_act_as_on_an_array(world, start, stop, step):
    whole = np.concatenate([world.read_column(column, "height") for column in range(4)])
    assert same(world["height"][start:stop:step], whole[start:stop:step])


def test_odd_keys(world):
    axis = world["kind"]
    assert len(axis) == 8235432
    assert (
        axis[-1] == 255
        and axis[5:5].shape == (0,)
        and axis[[[0, 1], [1, 0]]].shape == (2, 2)
        and axis[[]].size == 0
    )
    for key in (len(axis), 1.5, [True]):
        with pytest.raises(IndexError):
            axis[key]
    with pytest.raises(KeyError, match="height, kind"):
        world["depth"]


def test_dask_gets_the_real_column_lengths(world):
    lazy = world["height"].to_dask()
    assert lazy.chunks[0][:2] == (98041, 117649)
    assert same(lazy[98_000:99_000].compute(), np.asarray(world["height"][98_000:99_000]))


@pytest.mark.parametrize("like", [1, 5])
@pytest.mark.parametrize(
    "box", [(5, 50, 17, 63), (170, -8, -171, 60), (-180, 80, 180, 90), (-180, -90, 180, 90)]
)
def test_a_box_selects_the_cells_whose_centres_are_in_it(grid, ramp, box, like):
    ours, level = ramp.layout.grid, grid.like(like)
    every = ours.unrank(np.arange(ours.cell_count(level)), level)
    lon, lat = ours.centers(every, level)
    inside = (
        ((lon - box[0]) % 360 <= ((box[2] - box[0]) % 360 or 360))
        & (lat >= box[1])
        & (lat <= box[3])
    )
    cells, values = ramp.read(bbox=box, level=level)
    assert same(cells, every[inside])
    assert same(values["value"], ramp.read(every[inside], level=level).values["value"])


def test_a_polygon_selects_the_cells_whose_centres_are_in_it(world):
    ring = shapely.Point(11, 58).buffer(3).difference(shapely.Point(11, 58).buffer(1))
    cells, values = world.read(bbox=(0, 50, 20, 65))
    inside = shapely.contains_xy(ring, *GRID.centers(cells))
    found = world.read(region=ring.__geo_interface__)
    assert same(found.cells, cells[inside]) and same(
        found.values["height"], values["height"][inside]
    )
    for far in (np.inf, 6e5):
        with pytest.raises(subzarr.InputError, match="not in longitude and latitude"):
            world.read(region=shapely.Polygon([(0, 0), (far, 0), (1, 1)]))
    with pytest.raises(subzarr.InputError, match="either way round"):
        world.read(region=shapely.Polygon([(179, 0), (-179, 0), (-179, 1), (179, 1)]))


REDUCE = {
    "mean": lambda values, weights: np.average(values, weights=weights),
    "sum": lambda values, _: values.sum(),
    "min": lambda values, _: values.min(),
    "max": lambda values, _: values.max(),
    "mode": lambda values, _: np.bincount(values.astype(int)).argmax(),
}


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("method", [*REDUCE, "nearest"])
def test_coarser_levels_aggregate_descendants(tmp_path, grid, method, indexed):
    """Under the fifth base cell, which is a pentagon on both grids that have them."""
    layout, dtype = subzarr.Layout(4, 2, grid.name), "int16" if indexed else "float32"
    layers = {"a": subzarr.Layer(dtype, method=method)}
    store = subzarr.create(tmp_path, layout, layers, overviews=[3])
    base, by_cell, inner = grid.cell(grid.bases()[4]), {}, column_store(store)
    for top in np.array(grid.descendants(base, 2), object)[[0, 1, 3, 9, 12]]:
        under, column = grid.descendants(top, 2), grid.address(top, 2)[0]
        values = noise(len(under), seed=column) // 100
        values[(values == 3) | (np.arange(len(values)) > 30)] = np.nan
        store.write_column(column, values)
        by_cell |= zip(under, values, strict=True)
        if indexed:
            size = inner.array().stored(inner.target)[column].size
            Index(inner).append(
                [IndexRow.describing(inner.array(), column, store.read_column(column), size)]
            )
    for level in range(4):
        cells, found = store.read(ancestor=base, level=level)
        got = CellAxis(inner, "a", level).layer.as_floats(found["a"])
        assert same(store.read(cells[::-3], level=level).values["a"], found["a"][::-3])
        assert same(store.read(cells[0], level=level).values["a"], found["a"][0])
        for cell, value in zip(grid.descendants(base, level), got, strict=True):
            kept = [c for c in grid.descendants(cell, 4 - level) if by_cell.get(c, np.nan) >= 0]
            expected = by_cell.get(grid.central(cell, 4 - level), np.nan)
            if kept and method != "nearest":
                expected = REDUCE[method](
                    np.array([*map(by_cell.get, kept)]), [*map(grid.weight, kept)]
                )
            assert value == pytest.approx(expected, rel=1e-5, nan_ok=True)


@pytest.fixture
def remote(s3, proxy):
    store = subzarr.create(s3, subzarr.Layout(12, 5), {"a": "float32"}, ancestor_coordinate=False)
    store.write_column(12036, noise(7**7))
    proxy.requests.clear()
    return store


def test_a_point_costs_two_small_requests_and_then_none(remote, proxy):
    for _ in range(2):
        assert remote.sample(10.5, 46.5)["a"] == noise(7**7)[307149]
    assert len(proxy.requests) == 2
    assert sum(request.size for request in proxy.requests) < 100_000


def test_the_index_answers_at_the_ancestor_level(remote, proxy):
    size = column_store(remote).array().stored(column_store(remote).target)[12036].size
    Index(column_store(remote)).append(
        [IndexRow.describing(column_store(remote).array(), 12036, noise(7**7), size)]
    )
    proxy.requests.clear()
    assert remote.sample(10.5, 46.5, level=5)["a"] == pytest.approx(noise(7**7).mean())
    assert not any("c.12036" in request.path for request in proxy.requests)


@pytest.mark.parametrize("new", [noise(7**7, seed=1) // 50, np.full(7**7, 3.0)])
def test_a_column_rewritten_under_a_reader_is_read_afresh(remote, new):
    start = remote.layout.start(12036)
    assert remote["a"][start] == noise(7**7)[0]
    subzarr.open(remote.url, "r+").write_column(12036, new)
    assert remote["a"][start + 500_000] == new[500_000]


def test_scattered_points_ask_only_for_written_columns(remote, proxy):
    lon, lat = np.append(np.linspace(-180, 0, 6000), 10.5), np.append(noise(6000) / 10 - 50, 46.5)
    assert np.flatnonzero(np.isfinite(remote.sample(lon, lat)["a"])).tolist() == [6000]
    assert len(proxy.requests) == 3


def test_the_cache_is_bounded(remote):
    column_store(remote).cache.limit = 300_000
    for chunk in range(12):
        assert remote["a"][remote.layout.start(12036) + chunk * 7**5] == noise(7**7)[chunk * 7**5]
    assert 0 < column_store(remote).cache.size <= 300_000


def test_a_read_too_large_for_memory_is_refused_before_it_starts(remote, proxy):
    for read in (
        lambda: np.asarray(remote["a"]),
        lambda: remote["a"][::2],
        lambda: remote.read(ancestor="00"),
        lambda: remote.read(bbox=(-180, -90, 180, 90)),
    ):
        with pytest.raises(subzarr.InputError, match="too large"):
            read()
    assert not proxy.requests


@pytest.mark.parametrize("name", NAMES)
def test_xdggs_works_on_the_dataset(tmp_path, name):
    ours = (layout := subzarr.Layout(9, 5, name)).grid
    cells = layout.cells(layout.locate(ours.cell_at(10.5, 46.5, 9))[0][()])
    values, centres = noise(len(cells)), ours.centers(cells, 9)
    store = subzarr.write(
        tmp_path / "s", cells, {"a": values}, ancestor_level=5, grid=name, level=9
    )
    dataset = store.to_xarray()
    assert dataset["a"].chunks and same(dataset["a"], values) and same(dataset["cell_ids"], cells)
    found = dataset.dggs.cell_centers()
    np.testing.assert_allclose([found["longitude"], found["latitude"]], centres, atol=1e-9)
    assert shapely.contains_xy(dataset.dggs.cell_boundaries().values, *centres).all()
    picked = dataset.dggs.sel_latlon(latitude=np.array([46.5]), longitude=np.array([10.5]))
    assert picked["a"].values == store.sample(10.5, 46.5)["a"]
    assert same(dataset.isel(cells=slice(7)).dggs.zoom_to(8), ours.ancestors(cells[:7], 8, 9))
    subzarr.export(store, tmp_path / "a.zarr")
    exported = xdggs.decode(xarray.open_zarr(tmp_path / "a.zarr"))
    np.testing.assert_allclose(exported.dggs.cell_centers()["latitude"], centres[1], atol=1e-9)
    for number, source in enumerate([dataset, exported]):
        assert subzarr.write(tmp_path / str(number), source, ancestor_level=5).layout == layout


def test_a_dataset_is_lazy_and_keeps_attributes(world, remote, proxy):
    dataset = world.to_xarray(bbox=(5, 50, 17, 63), level=5)
    assert dataset["height"].attrs["units"] == "m"
    assert same(dataset["kind"], world.read(bbox=(5, 50, 17, 63), level=5).values["kind"])
    planet = remote.to_xarray(bbox=(-180, -90, 180, 90))
    assert planet.sizes == {"cells": 138412872012} and not proxy.requests
    assert planet["cell_ids"][remote.layout.start(12036)] == remote.layout.cells(12036)[0]
