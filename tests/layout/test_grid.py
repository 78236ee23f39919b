import csv
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.grid.igeo7 import cover, lattice, z7
from subzarr.layout.grid.types import WORLD
from tests import oracle
from tests.helpers import ROOT, real

WGS84, SPHERE = subzarr.IGeo7(), subzarr.IGeo7("sphere")
cells = st.integers(0, 20).flatmap(
    lambda level: st.tuples(st.integers(0, 10 * 7**level + 1), st.just(level))
)


def random_points(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-180, 180, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))


def metres_apart(a, b):
    """From each of the points `a` to the nearest of `b`."""
    a, b = np.broadcast_arrays(np.reshape(a, (-1, 1, 2)), np.reshape(b, (1, -1, 2)))
    return oracle.WGS84.inv(*(np.array(x) for x in (*a.T, *b.T)))[2].min(axis=0)


@pytest.mark.parametrize("table", ["kept", "whole"])
def test_reference_cells(table):
    text = (
        (ROOT / "tests/data/igeo7_cells.csv").read_text()
        if table == "kept"
        else gzip.decompress(real("igeo7_cells.csv.gz").read_bytes()).decode()
    )
    for row in csv.DictReader(text.splitlines()):
        cell = SPHERE.cell_at(float(row["lon"]), float(row["lat"]), int(row["level"]))
        assert SPHERE.to_text(cell) == row["cell"]
        assert (
            metres_apart(SPHERE.centers(cell), (float(row["centre_lon"]), float(row["centre_lat"])))
            < 0.02
        )
        corners = np.array(row["corners"].split(), float)
        assert metres_apart(corners, SPHERE.corners(cell)).max() < 0.02
        assert metres_apart(SPHERE.corners(cell), corners).max() < 0.02


@pytest.mark.parametrize("level", range(16))
def test_agrees_with_dggal(level):
    lon, lat = random_points(150, level)
    ours = WGS84.to_text(WGS84.cell_at(lon, lat, level))
    assert list(ours) == [oracle.cell_at(x, y, level) for x, y in zip(lon, lat, strict=True)]
    for cell in map(str, ours[:30]):
        assert metres_apart(WGS84.centers(cell), oracle.centre(cell)) < 0.02
        assert metres_apart(oracle.corners(cell), WGS84.corners(cell)).max() < 0.02


def test_the_worked_example():
    assert WGS84.cell_at(10.5, 46.5, 12) == 0x0C4D8A1CD3FFFFFF == WGS84.from_text("00611542416323")
    assert SPHERE.to_text(SPHERE.cell_at(10.5, 46.5, 12)) == "00611540244642"
    assert subzarr.Layout(12, 5).locate(0x0C4D8A1CD3FFFFFF) == (12036, 307149)


@given(cells, st.sampled_from([WGS84, SPHERE]))
def test_round_trips(ranked, grid):
    rank, level = ranked
    cell = grid.unrank(rank, level)
    assert grid.rank(cell, level) == rank
    assert grid.from_text(grid.to_text(cell)) == cell
    assert grid.cell_at(*grid.centers(cell), level) == cell
    coarser = level // 2
    assert grid.rank(grid.ancestors(cell, coarser), coarser) == grid.ancestor_rank(
        rank, level, coarser
    )


def test_ranks_follow_id_order():
    expected = [cell for base in range(12) for cell in oracle.descendants(f"{base:02}", 3)]
    ids = WGS84.unrank(np.arange(3432), 3)
    assert list(WGS84.to_text(ids)) == expected
    assert (ids[1:] > ids[:-1]).all()


@pytest.mark.parametrize("level", range(5))
def test_every_corner_joins_three_cells(level):
    corners = lattice.corners(z7.unrank(np.arange(z7.cell_count(level)), level))
    repeats = (corners[:, 4] == corners[:, 5]).all(axis=1)
    assert repeats.sum() == 12
    points = np.concatenate([corners[:, :5].reshape(-1, 3), corners[~repeats, 5]])
    assert set(np.unique((points + 0.123456789).round(7), axis=0, return_counts=True)[1]) == {3}
    assert (
        np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]) * corners[:, 0]
    ).sum(1).min() > 0


@pytest.mark.parametrize(
    "point",
    [
        (11.253953633882894, 70.88136158886851),
        (0, 90),
        (0, -90),
        (180, 0),
        (11.25, 58.282525588539),
        (56.25, 35.264389682754654),
    ],
)
def test_every_point_has_a_cell_at_every_level(point):
    for level in range(21):
        centre = SPHERE.centers(SPHERE.cell_at(*point, level))
        assert metres_apart(point, centre) < 0.7 * SPHERE.spacing(level)


@pytest.mark.parametrize(
    "call",
    [
        lambda: WGS84.cell_at(0, 91, 3),
        lambda: WGS84.cell_at(np.nan, 0, 3),
        lambda: WGS84.cell_at(0, 0, 21),
        lambda: WGS84.centers("002"),
        lambda: WGS84.centers("0605"),
        lambda: WGS84.centers("12"),
        lambda: WGS84.centers("007"),
        lambda: WGS84.centers(2**64 - 1),
        lambda: WGS84.centers(1.5),
        lambda: WGS84.rank("001", 2),
        lambda: WGS84.unrank(12, 0),
        lambda: subzarr.IGeo7("mars"),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(subzarr.InputError):
        call()


def test_a_subtree_stays_inside_its_cap():
    leaves = WGS84.cell_at(*random_points(300_000), 12)
    for level in range(10):
        chord = np.linalg.norm(
            lattice.centres(leaves) - lattice.centres(z7.ancestors(leaves, level)), axis=1
        )
        assert np.degrees(2 * np.arcsin(chord.max() / 2)) < 0.97 * cover.CAP_RADIUS[level]


@given(st.floats(-200, 200), st.floats(-90, 80), st.floats(0.01, 60), st.floats(0.01, 30))
def test_a_cover_holds_every_point_of_its_box_and_little_else(west, south, width, height):
    north = min(south + height, 90)
    box = np.array([[west, south, west + width, north]])
    found = set(cover.cover(WGS84.placement, box, WORLD, 3, 8, 10**6)[:, 1])
    assert set(columns_at(west, south, west + width, north)) <= found
    slack = 0.5 / np.cos(np.radians(min(max(-south, north) + 0.5, 89.9)))
    assert found <= set(
        columns_at(west - slack, max(south - 0.5, -90), west + width + slack, min(north + 0.5, 90))
    )


def columns_at(west, south, east, north):
    leaves = WGS84.cell_at(np.linspace(west, east, 400), np.linspace(south, north, 200)[:, None], 8)
    return np.unique(z7.rank(z7.ancestors(leaves, 3), 3))
