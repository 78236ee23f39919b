"""Each grid as other libraries know it: DGGAL, healpy, healpix-geo and h3.

Nothing here comes from subzarr. A cell is its id as text, which remembers its grid.
"""

import math

import dggal
import h3
import healpix_geo
import healpy
import numpy as np
import pyproj
import pytest

dggal.pydggal_setup(dggal.Application(appGlobals=vars(dggal)))
DGGAL = dggal.ISEA7H_Z7()
WGS84, SPHERE = pyproj.Geod(ellps="WGS84"), pyproj.Geod(a=6371007.181, f=0)


class Cell(str):
    grid = None


class Grid:
    """`places` are those where its geometry could go wrong."""

    def __repr__(self):
        return self.name

    def cell(self, text):
        (cell := Cell(text)).grid = self
        return cell

    def spacing(self, level):
        return 2.43e7 / self.count(level) ** 0.5

    def like(self, level):
        """The level whose cells are nearest in size to those of an IGeo7 `level`."""
        return min(range(self.levels), key=lambda n: abs(math.log(self.count(n) / 10 / 7**level)))

    def options(self, level, ancestor_level=None, overviews=None):
        """For a build, from IGeo7's levels."""
        options = {"grid": self.name, "level": self.like(level)}
        if ancestor_level is not None:
            options["ancestor_level"] = self.like(max(ancestor_level, 0))
        return options | ({"overviews": str(self.like(overviews))} if overviews else {})

    def outline(self, cell, steps):
        """So many points on each edge."""
        ring = self.corners(cell)
        edges = zip(ring, np.roll(ring, -1, 0), strict=True)
        return np.concatenate([self.geod.npts(*a, *b, steps, initial_idx=0) for a, b in edges])

    def descendants(self, cell, depth):
        found = [self.cell(cell)]
        for _ in range(depth):
            found = [self.cell(child) for parent in found for child in self.children(parent)]
        return found

    def every(self, level):
        return [cell for base in self.bases() for cell in self.descendants(base, level)]

    def weight(self, cell):
        """In a coarse mean."""
        return 1

    def central(self, cell, depth):
        return self.descendants(cell, depth)[0]


class IGeo7(Grid):
    name, geod, levels = "igeo7", WGS84, 21

    def __init__(self):
        self.places = {
            "pentagon": (11.2, 58.397146),
            "pentagon on the equator": (42.917474, 0),
            "face edge": (11.2, 70.5),
            "spoke": (11.2, 40),
            "face centre": (11.2, 20.991),
        }

    def count(self, level):
        return 10 * 7**level + 2

    def bases(self):
        return [f"{base:02}" for base in range(12)]

    def number(self, cell):
        return int(cell[:2]) << 60 | int(cell[2:].ljust(20, "7"), 8)

    def cell_at(self, lon, lat, level):
        zone = DGGAL.getZoneFromWGS84Centroid(level, dggal.GeoPoint(lat, lon))
        return self.cell(DGGAL.getZoneTextID(zone))

    def centre(self, cell):
        point = DGGAL.getZoneWGS84Centroid(DGGAL.getZoneFromTextID(str(cell)))
        return float(point.lon), float(point.lat)

    def corners(self, cell):
        points = DGGAL.getZoneWGS84Vertices(DGGAL.getZoneFromTextID(str(cell)))
        return np.array([(float(point.lon), float(point.lat)) for point in points])

    def children(self, cell):
        lacking = "" if int(cell[2:] or 0) else "2" if int(cell[:2]) < 6 else "5"
        return [cell + digit for digit in "0123456" if digit != lacking]

    def _size(self, cell, level):
        depth = level + 2 - len(cell)
        return 7**depth if int(cell[2:] or 0) else 1 + 5 * sum(7**k for k in range(depth))

    def _before(self, cell, top, level):
        """How many cells of `level` come before `cell`'s subtree, under its ancestor `top` long."""
        parents = (cell[:end] for end in range(top, len(cell)))
        siblings = (c for p in parents for c in self.children(p) if c < cell[: len(p) + 1])
        return sum(self._size(sibling, level) for sibling in siblings)

    def address(self, cell, ancestor_level):
        top = cell[: 2 + ancestor_level]
        column = int(top[:2]) * self._size("00", ancestor_level)
        return column + self._before(top, 2, ancestor_level), self._before(
            cell, len(top), len(cell) - 2
        )


class Healpix(Grid):
    """healpy's on the sphere, and healpix-geo's on WGS84."""

    levels = 30

    def __init__(self, name, geod, cap):
        self.name, self.geod = name, geod
        self.places = {
            "edge of a cap": (10.3, cap),
            "edge of the southern cap": (-100, -cap),
            "seam": (90, 65),
            "seam on the antimeridian": (180, -70),
            "three faces": (0, cap),
            "four faces": (45, 0),
        }

    def count(self, level):
        return 12 * 4**level

    def bases(self):
        return [f"0/{base}" for base in range(12)]

    def _parts(self, cell):
        return map(int, cell.split("/"))

    def number(self, cell):
        return int(cell.split("/")[1])

    def cell_at(self, lon, lat, level):
        if self.geod is SPHERE:
            number = healpy.ang2pix(2**level, lon, lat, nest=True, lonlat=True)
        else:
            point = np.array([lon % 360], float), np.array([lat], float)
            (number,) = healpix_geo.nested.lonlat_to_healpix(*point, level, ellipsoid="WGS84")
        return self.cell(f"{level}/{number}")

    def centre(self, cell):
        level, number = self._parts(cell)
        if self.geod is SPHERE:
            lon, lat = healpy.pix2ang(2**level, number, nest=True, lonlat=True)
        else:
            (lon,), (lat,) = healpix_geo.nested.healpix_to_lonlat(
                [number], level, ellipsoid="WGS84"
            )
        return (lon + 180) % 360 - 180, lat

    def outline(self, cell, steps):
        level, number = self._parts(cell)
        if self.geod is not SPHERE:
            lon, lat = healpix_geo.nested.vertices([number], level, "WGS84", step=4 * steps)
            return np.column_stack([lon[0], lat[0]])
        x, y, z = healpy.boundaries(2**level, number, 4 * steps, nest=True)
        return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T

    def corners(self, cell):
        return self.outline(cell, 1)[::4]

    def children(self, cell):
        level, number = self._parts(cell)
        return [f"{level + 1}/{4 * number + k}" for k in range(4)]

    def central(self, cell, depth):
        """The one just north of the centre."""
        (lon, lat), level = self.centre(cell), next(self._parts(cell)) + depth
        north = self.corners(self.descendants(cell, depth)[0])
        return self.cell_at(lon, lat + np.ptp(north[:, 1]) / 20, level)

    def address(self, cell, ancestor_level):
        level, number = self._parts(cell)
        return divmod(number, 4 ** (level - ancestor_level))


class H3(Grid):
    name, geod, levels = "h3", SPHERE, 16

    def __init__(self):
        first, second, *_, last = (self.centre(cell) for cell in h3.get_pentagons(0))
        self.places = {
            "pentagon": first,
            "southern pentagon": last,
            "face edge": SPHERE.npts(*first, *second, 2)[0],
            "middle of a face edge": SPHERE.npts(*first, *second, 1)[0],
        }

    def count(self, level):
        return h3.get_num_cells(level)

    def bases(self):
        return sorted(h3.get_res0_cells())

    def number(self, cell):
        return int(cell, 16)

    def cell_at(self, lon, lat, level):
        return self.cell(h3.latlng_to_cell(lat, lon, level))

    def centre(self, cell):
        return h3.cell_to_latlng(str(cell))[::-1]

    def corners(self, cell):
        return np.array(h3.cell_to_boundary(str(cell)))[:, ::-1]

    def children(self, cell):
        return sorted(h3.cell_to_children(str(cell)))

    def weight(self, cell):
        return h3.cell_area(str(cell))

    def address(self, cell, ancestor_level):
        earlier = self.bases()[: h3.get_base_cell_number(cell := str(cell))]
        column = sum(h3.cell_to_children_size(base, ancestor_level) for base in earlier)
        column += h3.cell_to_child_pos(h3.cell_to_parent(cell, ancestor_level), 0)
        return column, h3.cell_to_child_pos(cell, ancestor_level)


IGEO7, H3_GRID = IGeo7(), H3()
HEALPIX = Healpix("healpix", SPHERE, 41.8103149)
HEALPIX_WGS84 = Healpix("healpix-wgs84", WGS84, 41.9378539)
FAMILIES = [IGEO7, HEALPIX, H3_GRID]
GRIDS = [*FAMILIES, HEALPIX_WGS84]

on_each_family = pytest.mark.parametrize("grid", FAMILIES, ids=repr)
on_each_grid = pytest.mark.parametrize("grid", GRIDS, ids=repr)


def grid_of(cell):
    """Plain text is IGeo7's."""
    return getattr(cell, "grid", IGEO7)
