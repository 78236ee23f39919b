"""Uneven rows and columns are regridded as exactly as even ones."""

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import subzarr
from subzarr.tasks.sources import pieces
from tests import oracle
from tests.cubes import EAST, NORTH, on_grid, saved
from tests.grids import (
    GRIDS,
)
from tests.helpers import build, noise


def bounded(values, cols, rows):
    axes = {}
    for name, edges, about in (("lon", cols, EAST), ("lat", rows, NORTH)):
        axes[name] = name, (edges[1:] + edges[:-1]) / 2, about | {"bounds": f"{name}_ends"}
        axes[f"{name}_ends"] = (name, "two"), np.column_stack([edges[:-1], edges[1:]])
    return xarray.Dataset({"v": (("lat", "lon"), values)}, axes)


def edges(start, size, count, seed):
    widths = np.exp(np.random.default_rng(seed).normal(size=count))
    return start + np.r_[0, widths.cumsum()] * size / widths.sum()


@settings(max_examples=12)
@given(
    st.sampled_from(GRIDS),
    st.sampled_from([-30, 10.5, 179.5]),
    st.floats(-80, 80),
    st.integers(5, 8),
    st.integers(0, 99),
)
def test_every_method_against_the_oracle(grid, west, south, level, seed):
    cols, rows, values = edges(west, 1.5, 14, seed), edges(south, 1, 12, seed + 1), noise(12, 14)
    values[3:5, 6] = np.nan
    cube, source = bounded(values, cols, rows), oracle.Uneven(values, cols, rows)
    cube = cube.isel(lat=slice(None, None, -1)) if seed % 2 else cube
    found = subzarr.regrid(
        cube, **grid.options(level), method="mean,std,sum,nearest", min_coverage=0
    )
    assert found["v_sum"].astype(float).sum() == pytest.approx(np.nansum(values, dtype=float), 1e-6)
    for cell in oracle.cells_over(source, grid.like(level), 4, seed=seed, grid=grid):
        if (exact := oracle.overlap(cell, [source])).coverage > 0.5:
            ours = found.sel(cell_ids=grid.number(cell))
            spread = np.average((exact.values - exact.mean) ** 2, weights=exact.areas) ** 0.5
            assert abs(ours["v"] - exact.mean) <= exact.allowed
            assert (
                abs(ours["v_std"] ** 2 - spread**2) <= exact.allowed * np.ptp(exact.values) + 1e-6
            )
            assert ours["v_sum"] == pytest.approx(exact.shares @ exact.values, 2e-3)
            np.testing.assert_equal(
                float(ours["v_nearest"]), source.interpolate(*oracle.centre(cell))[0]
            )


@pytest.mark.parametrize(
    "lat",
    [
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(32)[0])),
        np.r_[-89, np.arange(-86, 87, 4), 89],
    ],
    ids=["Gaussian", "half height"],
)
def test_a_global_grid_with_no_bounds_reaches_the_poles(tmp_path, lat):
    values, lon = noise(len(lat), 64), np.arange(64) * 5.625
    path = saved(on_grid({"v": (("lat", "lon"), values)}, lon, lat), tmp_path / "a.nc")
    store = build(tmp_path / "s", path, level=4, coverage=True)
    assert (store["v_coverage"][:] == 1).all()
    source = oracle.Uneven(
        values, np.r_[lon, 360] - 2.8125, np.r_[-90, (lat[1:] + lat[:-1]) / 2, 90]
    )
    poles = [oracle.cell_at(0, end, 4) for end in (-89.99, 89.99)]
    oracle.assert_means(store.url, [source], [*poles, *oracle.cells_over(source, 4, 10)], steps=16)


def test_pieces_leave_no_seam(monkeypatch):
    cube = bounded(noise(300, 400), edges(10, 2, 400, 0), edges(46, 1, 300, 1))
    whole = subzarr.regrid(cube, level=8, method="mean,sum,bilinear")
    monkeypatch.setattr(pieces, "_PIECE_VALUES", 1)
    xarray.testing.assert_allclose(
        subzarr.regrid(cube, level=8, method="mean,sum,bilinear"), whole, 1e-3
    )


def test_a_blend_gives_back_a_plane():
    cube = bounded(noise(12, 14), edges(10, 2, 14, 0), edges(46, 1, 12, 1))
    cube["v"] = cube["lat"] - 46 + 2 * (cube["lon"] - 10)
    found = subzarr.regrid(cube, level=8, method="bilinear", bbox=(10.4, 46.2, 11.6, 46.8))
    lon, lat = subzarr.IGeo7().centers(found["cell_ids"].values)
    np.testing.assert_allclose(found["v"], lat - 46 + 2 * (lon - 10), atol=1e-5)
