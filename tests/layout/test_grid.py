import csv
import gzip

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import subzarr
from subzarr.layout.grid import polygons
from subzarr.layout.grid.cover import cover
from subzarr.layout.grid.placement import lonlats
from subzarr.layout.grid.registry import grid_named
from subzarr.layout.grid.types import WORLD
from tests import oracle
from tests.grids import (
    GRIDS,
    H3_GRID,
    HEALPIX,
    HEALPIX_WGS84,
    IGEO7,
    on_each_family,
    on_each_grid,
)
from tests.helpers import ROOT, real

WGS84, SPHERE = subzarr.IGeo7(), subzarr.IGeo7("sphere")
HEALPIX_CELLS, H3 = subzarr.Healpix(), subzarr.H3()
POLES_AND_SEAM = [(20, 90), (-110, -90), (180, 10), (-180, -60)]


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


@on_each_grid
@pytest.mark.parametrize("like", [0, 1, 2, 3, 6, 9, 12, 15])
def test_ids_and_outlines_are_those_of_other_libraries(grid, like):
    ours, level = grid_named(grid.name), grid.like(like)
    lon, lat = random_points(150, like)
    cells = [grid.cell_at(x, y, level) for x, y in zip(lon, lat, strict=True)]
    assert ours.cell_at(lon, lat, level).tolist() == list(map(grid.number, cells))
    places = [*grid.places.values(), *POLES_AND_SEAM]
    special = [c for at in places for c in oracle.cells_near(*at, level, 5, 1, grid=grid)]
    # DGGAL's own points are astray by decimetres beside a pentagon or a pole.
    for cell in cells[:20] + special * (grid is not IGEO7):
        assert ours.cell_at(*grid.centre(cell), level) == ours.from_text(cell) == grid.number(cell)
        assert metres_apart(ours.centers(cell), grid.centre(cell)) < 0.02
        assert metres_apart(grid.corners(cell), ours.corners(cell)).max() < 0.02
        assert metres_apart(ours.corners(cell), grid.corners(cell)).max() < 0.02


@pytest.mark.parametrize("grid", [HEALPIX, HEALPIX_WGS84], ids=repr)
@pytest.mark.parametrize("level", [0, 3, 9, 16])
def test_healpix_edges_are_the_true_curves(grid, level):
    ours = grid_named(grid.name)
    for at in [*grid.places.values(), *POLES_AND_SEAM]:
        for cell in oracle.cells_near(*at, level, 2, 2, grid=grid):
            ((_, vertices),) = ours.outlines(np.array([grid.number(cell)]), level)
            mine, true = np.transpose(lonlats(ours.placement, vertices[0])), grid.outline(cell, 64)
            assert metres_apart(mine, true).max() < 0.02
            areas = [grid.geod.polygon_area_perimeter(*ring.T)[0] for ring in (mine, true)]
            assert abs(areas[0]) == pytest.approx(abs(areas[1]), rel=3e-4)


def test_a_point_on_an_edge_goes_where_healpy_puts_it():
    lon, lat = np.meshgrid([0, 22.5, 45, 90, 180, -180, -45, 360], [-90, -60, -30, 0, 10, 30, 90])
    for level in (0, 1, 5, 16, 29):
        expected = [HEALPIX.cell_at(*at, level) for at in zip(lon.flat, lat.flat, strict=True)]
        assert HEALPIX_CELLS.cell_at(lon, lat, level).ravel().tolist() == [
            *map(HEALPIX.number, expected)
        ]


@pytest.mark.parametrize(("level", "finer"), [(0, 2), (1, 4), (6, 10), (12, 15)])
def test_h3_areas_are_those_of_h3(level, finer):
    for at in [(10.5, 46.5), *H3_GRID.places.values()]:
        cell = H3_GRID.cell_at(*at, level)
        expected = [*map(H3_GRID.weight, H3_GRID.descendants(cell, finer - level))]
        areas = H3.areas_under(H3.rank([cell], level), level, finer) * H3.cell_area(finer)
        np.testing.assert_allclose(areas / 1e6, expected, 2e-5)


def test_the_worked_example():
    assert WGS84.cell_at(10.5, 46.5, 12) == 0x0C4D8A1CD3FFFFFF == WGS84.from_text("00611542416323")
    assert SPHERE.to_text(SPHERE.cell_at(10.5, 46.5, 12)) == "00611540244642"
    assert subzarr.Layout(12, 5).locate(0x0C4D8A1CD3FFFFFF) == (12036, 307149)


@on_each_grid
@given(st.data())
def test_round_trips(grid, data):
    grid, level = grid_named(grid.name), data.draw(st.integers(0, grid.levels - 1))
    rank, coarser = data.draw(st.integers(0, grid.cell_count(level) - 1)), level // 2
    cell = grid.unrank(rank, level)
    assert grid.rank(cell, level) == rank
    assert grid.from_text(grid.to_text(cell)) == cell
    assert grid.cell_at(*grid.centers(cell, level), level) == cell
    above = grid.ancestor_rank(rank, level, coarser)
    assert grid.rank(grid.ancestors(cell, coarser, level), coarser) == above
    assert (
        grid.first_descendant(above, coarser, level)
        <= rank
        < grid.first_descendant(above + 1, coarser, level)
    )


@on_each_family
def test_ranks_follow_id_order(grid):
    expected, ours = [*map(grid.number, grid.every(3))], grid_named(grid.name)
    ranks = np.arange(ours.cell_count(3))
    assert ours.unrank(ranks, 3).tolist() == expected == sorted(expected)
    assert ours.unrank(ranks[::-1], 3).tolist() == expected[::-1]
    assert np.array_equal(ours.rank(expected, 3), ranks)


@on_each_family
@pytest.mark.parametrize("level", range(4))
def test_neighbours_share_every_vertex_and_polygons_tile_the_map(grid, level):
    ours, ranks = grid_named(grid.name), np.arange(grid.count(level))
    rings = [ring for _, group in ours.outlines(ranks, level) for ring in group]
    points = np.concatenate([np.unique((ring + 0.123456789).round(7), axis=0) for ring in rings])
    assert np.unique(points, axis=0, return_counts=True)[1].min() > 1
    shapes = polygons.polygons(ours, ranks, level)
    assert shapely.is_valid(shapes).all()
    assert list(shapely.total_bounds(shapes)) == [-180, -90, 180, 90]
    assert shapely.area(shapes).sum() == pytest.approx(360 * 180, rel=1e-9)
    assert shapely.is_ccw(shapely.get_exterior_ring(shapely.get_parts(shapes))).all()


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
        lambda: subzarr.Healpix("mars"),
        lambda: HEALPIX_CELLS.centers(5),
        lambda: HEALPIX_CELLS.centers(12, 0),
        lambda: HEALPIX_CELLS.centers(-1, 3),
        lambda: HEALPIX_CELLS.centers(1.5, 3),
        lambda: HEALPIX_CELLS.centers("2/5", 3),
        lambda: HEALPIX_CELLS.centers(["2/5", "3/5"]),
        lambda: HEALPIX_CELLS.centers("30/5"),
        lambda: HEALPIX_CELLS.ancestors(5, 2),
        lambda: HEALPIX_CELLS.ancestors(5, 3, 2),
        lambda: HEALPIX_CELLS.cell_at(0, 91, 3),
        lambda: H3.cell_at(0, 0, 16),
        lambda: H3.cell_at(np.inf, 0, 3),
        lambda: H3.centers("81087ffffffffff"),  # the child that a pentagon lacks
        lambda: H3.centers("80f5fffffffffff"),  # base 122
        lambda: H3.centers("8001fffffffff0f"),
        lambda: H3.centers(0x115283473FFFFFFF),  # an edge
        lambda: H3.centers("00611542416323"),
        lambda: H3.rank("8001fffffffffff", 1),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(subzarr.InputError):
        call()


@pytest.mark.parametrize(
    ("names", "grid"),
    [
        (["wgs84", "igeo7", "IGeo7-WGS84"], WGS84),
        (["sphere", "igeo7-sphere"], SPHERE),
        (["healpix", "HEALPix", "healpix-sphere"], HEALPIX_CELLS),
        (["healpix-wgs84"], subzarr.Healpix("wgs84")),
        (["h3", "H3", "h3-sphere"], H3),
    ],
)
def test_a_name_is_a_family_a_placement_or_both(names, grid):
    assert {subzarr.Layout(3, 1, name).grid for name in [*names, grid]} == {grid}


@pytest.mark.parametrize("name", ["s2", "h3-wgs84", "healpix-ring", ""])
def test_an_unknown_name_lists_the_choices(name):
    with pytest.raises(
        subzarr.InputError, match=r"igeo7.*igeo7-sphere.*healpix, healpix-wgs84 or h3"
    ):
        subzarr.Layout(3, 1, name)


@on_each_grid
def test_a_subtree_stays_inside_its_cap(grid):
    ours, finest = grid_named(grid.name), grid.like(12)
    leaves = ours.rank_at(*random_points(20_000), finest)
    for level in range(0, finest, 2):
        roots = ours.center_vectors(ours.ancestor_rank(leaves, finest, level), level)
        chord = np.linalg.norm(ours.center_vectors(leaves, finest) - roots, axis=1)
        assert np.degrees(2 * np.arcsin(chord.max() / 2)) < ours.subtree_radius(level)


@given(
    st.sampled_from(GRIDS),
    st.floats(-200, 200),
    st.floats(-90, 80),
    st.floats(0.01, 60),
    st.floats(0.01, 30),
)
def test_a_cover_holds_every_point_of_its_box_and_little_else(grid, west, south, width, height):
    ours, level, leaves, north = (
        grid_named(grid.name),
        grid.like(3),
        grid.like(8),
        min(south + height, 90),
    )

    def columns_at(west, south, east, north):
        lon, lat = np.linspace(west, east, 400), np.linspace(south, north, 200)[:, None]
        return set(np.unique(ours.ancestor_rank(ours.rank_at(lon, lat, leaves), leaves, level)))

    box = np.array([[west, south, west + width, north]])
    found = set(cover(ours, box, WORLD, level, leaves, 10**6)[:, 1])
    assert columns_at(*box[0]) <= found
    slack = 0.5 / np.cos(np.radians(min(max(-south, north) + 0.5, 89.9)))
    assert found <= columns_at(
        west - slack, max(south - 0.5, -90), west + width + slack, min(north + 0.5, 90)
    )
