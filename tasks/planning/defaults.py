"""Choices that follow from the sources: the level, and each layer's band, name and type."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyproj

from subzarr.errors import InputError
from subzarr.layout.format.layers import check_name, default_fill
from subzarr.layout.grid.placement import AUTHALIC_RADIUS
from subzarr.layout.grid.protocol import Grid
from subzarr.methods import MEAN, MODE, Method
from subzarr.tasks.regrid.frames import full_turn
from subzarr.tasks.sources.files import Band, Header, SourceFile

FIT_FLOAT32 = ("float32", "int8", "uint8", "int16", "uint16")
_ELEVATION_FILE = re.compile(r"Copernicus_DSM|\.hgt|\.dt[012]$", re.I)


class Output(NamedTuple):
    """A layer, and the band it is made from."""

    name: str
    band: int
    dtype: str
    fill: int | None  # None is NaN
    units: str | None

    def __str__(self) -> str:
        fill = "" if self.fill is None else f", fill {self.fill}"
        return f"{self.name} (band {self.band}, {self.dtype}{fill})"


def level_for(grid: Grid, files: Sequence[SourceFile]) -> int:
    """The coarsest level whose cells are not much larger than the finest pixels."""
    area = min(pixel_area(file.header) for file in files)
    return next(
        (n for n in range(grid.max_level) if grid.cell_area(n) <= 1.1 * area), grid.max_level
    )


def pixel_area(header: Header) -> float:
    """Roughly, in square metres."""
    return _pixel_area(header.crs, *header.transform[:2], *header.transform[3:5])


@lru_cache(1024)
def _pixel_area(crs: str, a: float, b: float, d: float, e: float) -> float:
    if turn := full_turn(crs):
        # Rows set the size: nearer the poles, products widen their columns to keep it.
        return (min(math.hypot(a, d), math.hypot(b, e)) * math.tau / turn * AUTHALIC_RADIUS) ** 2
    return abs(a * e - b * d) * pyproj.CRS(crs).axis_info[0].unit_conversion_factor ** 2


def method_for(files: Sequence[SourceFile], bands: str | None) -> Method:
    """`mode` for class codes, and `mean` for all else."""
    numbers = _band_numbers(files[0], bands)
    kinds = {
        number in file.header.classes: f"band {number} of {file.location.name}"
        for file in files
        for number in numbers
    }
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} has a palette or class names, and {kinds[False]} has none; "
            "say which they are with --method mode or --method mean"
        )
    return MODE if True in kinds else MEAN


def outputs_for(
    files: Sequence[SourceFile], method: Method, bands: str | None, names: str | None
) -> tuple[Output, ...]:
    examples = {_offered(file, bands): file.location.name for file in files}
    numbers = _band_numbers(files[0], bands)
    first, picked = files[0].location.name, []
    for own, name in examples.items():
        by_number = {band.number: band for band in own}
        if not by_number.keys() >= set(numbers) or (not bands and len(own) != len(numbers)):
            raise InputError(
                f"bands disagree: {name} has bands {list(by_number)}, but {numbers} are wanted, as "
                f"in {first}; pick shared bands with --bands, or build separate stores"
            )
        picked.append([by_number[number] for number in numbers])
    across_files = list(zip(*picked, strict=True))
    for versions in across_files:
        _check_agree(dict(zip(examples.values(), versions, strict=True)), "units")
        if len(files[0].header.bands) > 1:
            _check_agree(dict(zip(examples.values(), versions, strict=True)), "name")
    return tuple(
        Output(name, versions[0].number, *_type_for(versions, method), versions[0].units or None)
        for name, versions in zip(_names(picked[0], names, first), across_files, strict=True)
    )


def _offered(file: SourceFile, wanted: str | None) -> tuple[Band, ...]:
    """An alpha band is data only if it is asked for."""
    return file.header.bands + file.header.alpha if wanted else file.header.bands


def _check_agree(band_by_file: dict[str, Band], field: str) -> None:
    said = {
        re.sub(r"^met(er|re)s?$", "m", value.strip().lower()): f"{value!r} in {file}"
        for file, band in band_by_file.items()
        if (value := getattr(band, field))
    }
    if len(said) > 1:
        raise InputError(
            f"bands disagree: one has the {field} {' but '.join(said.values())}; "
            "make them agree, or build separate stores"
        )


def _band_numbers(file: SourceFile, wanted: str | None) -> list[int]:
    bands = _offered(file, wanted)
    if not wanted:
        return [band.number for band in bands]
    known = {band.name.lower(): band.number for band in bands if band.name}
    known |= {str(band.number): band.number for band in bands}
    words = [word.strip().lower() for word in wanted.split(",")]
    if unknown := [word for word in words if word not in known]:
        raise InputError(
            f"{file.location.name} has no band {unknown[0]!r}; --bands takes {', '.join(known)}"
        )
    return list(dict.fromkeys(known[word] for word in words))


def _names(bands: Sequence[Band], given: str | None, file: str) -> list[str]:
    names = [name.strip() for name in given.split(",")] if given else []
    if len(names) == len(bands):
        return names
    if len(names) > 1:
        raise InputError(f"--layer gives {len(names)} names for {len(bands)} bands")
    own = [re.sub(r"[^\w-]+", "_", band.name or "").strip("_-")[:60] for band in bands]
    if not names and len({name.lower() for name in own if _can_name_a_layer(name)}) == len(bands):
        return own
    if len(bands) == 1:
        return ["elevation" if _ELEVATION_FILE.search(file) else "value"]
    return [f"{names[0] if names else 'band'}_{band.number}" for band in bands]


def _can_name_a_layer(name: str) -> bool:
    try:
        return bool(check_name(name))
    except InputError:
        return False


def _type_for(bands: Sequence[Band], method: Method) -> tuple[str, int | None]:
    """A type and fill for one band of all the files. The fill can never be a valid pixel."""
    dtype = np.result_type(*(band.dtype for band in bands))
    if not method.keeps_type:
        return "float32", None
    if dtype.kind == "f" or any((band.scale, band.offset) != (1, 0) for band in bands):
        return np.result_type(dtype, np.float32).name, None
    tags, limits = {float(band.nodata or "nan") for band in bands}, np.iinfo(dtype)
    if len(tags) == 1 and (tag := tags.pop()).is_integer() and limits.min <= tag <= limits.max:
        return dtype.name, int(tag)
    # 64-bit pixels beyond 2**53 are refused when read, so the extremes are free.
    wider = np.dtype(f"{dtype.kind}{min(2 * dtype.itemsize, 8)}")
    return wider.name, int(default_fill(wider))


def kept_if_it_serves(stored: Output, wanted: Output) -> Output:
    """The stored layer, if it can hold all that today's sources need."""
    if (stored.name, stored.band) != (wanted.name, wanted.band):
        return wanted
    if not np.can_cast(wanted.dtype, stored.dtype):
        return wanted
    if stored.fill is None or stored.fill == wanted.fill:
        return stored
    limits = np.iinfo(wanted.dtype)
    return wanted if limits.min <= stored.fill <= limits.max else stored
