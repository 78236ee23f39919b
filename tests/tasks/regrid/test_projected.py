import numpy as np
import pyproj
import pytest

from tests import oracle
from tests.grids import (
    on_each_family,
)
from tests.helpers import build, noise, raster

PLACES = {
    "UTM": ("EPSG:32632", 10.5, 46.5),
    "UTM across the antimeridian": ("EPSG:32660", 180, 52),
    "UTM on a pentagon": ("EPSG:32632", 11.2, 58.397146),
    "stereographic on the South Pole": ("EPSG:3031", 0, -90),
    "stereographic on the North Pole": ("EPSG:3413", 0, 90),
    "feet": ("EPSG:2229", -118, 34),
    "another datum": ("EPSG:27700", -2, 53),
    "Mercator far north": ("EPSG:3857", 20, 75),
    "geostationary near the limb": ("+proj=geos +h=35786023 +lon_0=-75 +ellps=GRS80", -10, 20),
}


@on_each_family
@pytest.mark.parametrize("like", [6, 12])
@pytest.mark.parametrize("place", PLACES)
def test_white_noise(tmp_path, grid, place, like):
    (crs, lon, lat), level = PLACES[place], grid.like(like)
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    pixel = 8e6 / 7 ** (like / 2) * {"feet": 3, "geostationary near the limb": 0.4}.get(place, 1)
    path = raster(tmp_path / "a.tif", noise(16, 16), (x - 8 * pixel, y + 8 * pixel, pixel), crs)
    build(tmp_path / "s", path, **grid.options(like, like - 4))
    cells = oracle.cells_near(lon, lat, level, 10, 2, grid=grid)
    oracle.assert_means(
        tmp_path / "s", [path], cells + oracle.cells_over(path, level, 4, grid=grid)
    )


@on_each_family
@pytest.mark.parametrize(
    ("crs", "right", "top", "like"),
    [("EPSG:3857", 20037508.342789244, 1.5e7, 2), ("EPSG:6933", 17367530.44516138, 7e6, 4)],
)
def test_a_map_of_the_world_has_no_seam(tmp_path, grid, crs, right, top, like):
    path = raster(tmp_path / "a.tif", noise(50, 100), (-right, top, right / 50, top / 25), crs)
    build(tmp_path / "s", path, bbox="179,-60,181,60", **grid.options(like, like - 1))
    cells = {grid.cell_at(180, lat, grid.like(like)) for lat in range(-55, 60, 11)}
    oracle.assert_means(tmp_path / "s", [path], cells, steps=16)


def test_large_cells_on_a_map_whose_scale_changes(tmp_path):
    """The bulge of their edges on Mercator's map all but hides that change."""
    transform = (1.2e7, 1.2e7, 4e5, 6e5)
    path = raster(tmp_path / "a.tif", (noise(12, 12) > 500).astype("f4"), transform, "EPSG:3857")
    build(tmp_path / "s", path, level=3)
    assert (
        oracle.assert_means(tmp_path / "s", [path], oracle.cells_near(130, 58, 3, 60, 3), steps=16)
        < 0.5
    )


@pytest.mark.parametrize(
    "transform",
    [
        (0.01, 0, 10, 0, 0.01, 46),
        (-0.01, 0, 10.3, 0, -0.01, 46),
        (0.01, 0, 350, 0, -0.01, 46),
        (0.008, 0.006, 10, 0.006, -0.008, 46),
        (0.008, 0.003, 179.9, 0.001, -0.008, 46),
    ],
    ids=["south up", "east to west", "0 to 360", "rotated", "sheared across the antimeridian"],
)
def test_unusual_transforms(tmp_path, transform):
    path = raster(tmp_path / "a.tif", noise(30, 30), transform)
    build(tmp_path / "s", path, level=10, ancestor_level=6)
    oracle.assert_means(tmp_path / "s", [path], oracle.cells_over(path, 10, 25))


def test_degrees_of_another_kind(tmp_path):
    path = raster(tmp_path / "a.tif", noise(30, 30), (0, 54, 0.01), "EPSG:4807")  # grads from Paris
    assert np.isfinite(build(tmp_path / "s", path, level=10).sample(2.4, 48.5)["value"])
    oracle.assert_means(tmp_path / "s", [path], oracle.cells_over(path, 10, 15))


def test_the_far_side_of_a_sphere_does_not_show_through(tmp_path):
    path = raster(
        tmp_path / "a.tif",
        np.ones((55, 55), "f4"),
        (-55e5, 55e5, 2e5),
        "+proj=geos +h=35785831 +R=6371000",
    )
    store = build(tmp_path / "s", path, level=3)
    assert str(store.sample([0, 60, 70, -75], [0, 30, 70, -65])["value"]) == "[ 1.  1. nan nan]"


def test_a_tile_that_overhangs_the_edge_of_its_map(tmp_path):
    crs, side = "+proj=sinu +R=6371007.181", 1111950.52
    path = raster(tmp_path / "a.tif", noise(40, 40), (17 * side, -side, side / 40), crs)
    store = build(tmp_path / "s", path, level=6, ancestor_level=4)
    assert np.isfinite(store.sample(179.5, np.linspace(-18, -10.5, 200))["value"]).all()
    assert np.isnan(store.sample(-179.5, np.linspace(-18, -10.5, 200))["value"]).all()


def test_cells_on_the_limb_of_a_disc_are_covered_up_to_it(tmp_path):
    """The disc is a hemisphere, so its cells' covered parts add up to half of the Earth."""
    crs = "+proj=ortho +lat_0=20 +lon_0=30 +R=6371000"
    path = raster(tmp_path / "a.tif", np.ones((13, 13), "f4"), (-65e5, 65e5, 1e6), crs)
    store = build(tmp_path / "s", path, level=2, grid="sphere", coverage=True)
    covered = np.nan_to_num(store["value_coverage"][:]).astype(float)
    lon, lat = np.radians(store.layout.grid.centers(store.layout.grid.unrank(np.arange(492), 2)))
    # Opposite cells mirror one another, so what one has of the disc, the other lacks.
    opposite = store.layout.grid.rank_at(np.degrees(lon) + 180, -np.degrees(lat), 2)
    assert ((covered > 0.1) & (covered < 0.9)).sum() > 20
    assert covered + covered[opposite] == pytest.approx(1, abs=1e-3)
