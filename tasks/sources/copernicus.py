"""The Copernicus DEM buckets. A tile's name says where its pixels lie, so planning opens none."""

import re
from bisect import bisect_right
from pathlib import PurePosixPath
from typing import NamedTuple

from subzarr.errors import InputError
from subzarr.tasks.sources import access
from subzarr.tasks.sources.files import LONLAT, Band, Header, Location, SourceFile

TILE_LIST = "tileList.txt"

_NAME = re.compile(r"Copernicus_DSM_COG_(\d+)_([NS])(\d\d)_00_([EW])(\d{3})_00_DEM", re.I)
_BAND_STARTS = (50, 60, 70, 80, 85)
_THINNING = (1, 1.5, 2, 3, 5, 10)  # of the columns, from the equator and from each band's start
_ELEVATION = (Band(1, "float32"),)


class Preset(NamedTuple):
    metres: int
    rows: int
    block: int

    @property
    def bucket(self) -> str:
        return f"s3://copernicus-dem-{self.metres}m"

    @property
    def attributes(self) -> dict[str, str]:
        return {
            "long_name": "Surface height above the geoid",
            "units": "m",
            "vertical_datum": "EGM2008 geoid",
            "attribution": (
                f"produced using Copernicus WorldDEM-{self.metres} © DLR e.V. 2010-2014 and "
                "© Airbus Defence and Space GmbH 2014-2018 provided under COPERNICUS by the "
                "European Union and ESA; all rights reserved"
            ),
        }


PRESETS = {
    "copernicus:glo-90": Preset(metres=90, rows=1200, block=2048),
    "copernicus:glo-30": Preset(metres=30, rows=3600, block=1024),
}


def tile_name(arc_tenths: int, south: int, west: int) -> str:
    lat, lon = f"{'NS'[south < 0]}{abs(south):02}", f"{'EW'[west < 0]}{abs(west):03}"
    return f"Copernicus_DSM_COG_{arc_tenths}_{lat}_00_{lon}_00_DEM"


def parse_name(name: str) -> tuple[int, int, int] | None:
    """The spacing in tenths of an arc second, and the south-west corner."""
    if not (match := _NAME.fullmatch(name)):
        return None
    south = int(match[3]) * (-1 if match[2] in "Ss" else 1)
    return int(match[1]), south, int(match[5]) * (-1 if match[4] in "Ww" else 1)


def tile_header(rows: int, block: int, south: int, west: int) -> Header:
    cols = round(rows / _THINNING[bisect_right(_BAND_STARTS, min(abs(south), abs(south + 1)))])
    dx, dy = 1 / cols, 1 / rows
    left, top = west - dx / 2, south + 1 + dy / 2
    at_pole = int(south == -90)  # these tiles stop half a pixel short of it
    box = left, top - 1 - dy * at_pole, left + 1, top
    transform = dx, 0.0, left, 0.0, -dy, top
    return Header(LONLAT, transform, (rows, cols), (block, block), _ELEVATION, box, at_pole)


def header_from_name(url: str) -> Header | None:
    """What a file with a tile's name should hold."""
    parsed = parse_name(PurePosixPath(url).stem)
    presets = [preset for preset in PRESETS.values() if parsed and parsed[0] == preset.metres // 3]
    return (
        tile_header(presets[0].rows, presets[0].block, *parsed[1:]) if parsed and presets else None
    )


def tiles(preset: Preset, mirror: str | None) -> list[SourceFile]:
    """Every listed tile, as yet without its size or version."""
    root, public = mirror or preset.bucket, not mirror
    try:
        lines = access.fetch(f"{root}/{TILE_LIST}", public).decode("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(
            f"{root} has no {TILE_LIST}; a mirror is a copy of {preset.bucket}"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{root}/{TILE_LIST} is not UTF-8 text") from None
    corners = {}
    for number, line in enumerate(lines, 1):
        if name := line.strip():
            parsed = parse_name(name)
            if not parsed or parsed[0] != preset.metres // 3:
                raise InputError(
                    f"{root}/{TILE_LIST}, line {number}: {name[:80]!r} "
                    f"is no GLO-{preset.metres} tile"
                )
            corners[tile_name(*parsed)] = parsed[1:]
    return [
        SourceFile(
            Location(f"{root}/{name}/{name}.tif", public=public),
            tile_header(preset.rows, preset.block, *corners[name]),
        )
        for name in sorted(corners)
    ]
