"""Which pixels are not valid, and noticing gaps that a file fails to declare."""

import math
from typing import NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from subzarr.errors import InputError, SourceError
from subzarr.tasks.sources.files import Header

USUAL_MARKERS = (
    -999, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768, -(2**31) + 1, -(2**31),
    9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1, 1e20,
)  # fmt: skip
_VAST = 1e30  # no measurement is this large; the ends of float32 and NetCDF's default fill are
_APART = 0.1  # of a marker's size and of the other values' spread


class Nodata(NamedTuple):
    """What the user has said of gaps."""

    values: tuple[float, ...] = ()
    rest_is_data: bool = False

    @classmethod
    def parse(cls, given: float | str | None) -> "Nodata":
        words = [] if given is None else [word.strip().lower() for word in str(given).split(",")]
        try:
            values = tuple(dict.fromkeys(float(word) for word in words if word != "none"))
        except ValueError:
            raise InputError(
                f"--nodata takes numbers with commas between, or none, not {given!r}"
            ) from None
        return cls(values, "none" in words)

    def __str__(self) -> str:
        return ",".join([*map(repr, self.values), *["none"] * self.rest_is_data])


def invalid_pixels(
    raster: rasterio.DatasetReader,
    header: Header,
    raw: NDArray,
    window: Window,
    bands: tuple[int, ...],
    nodata: Nodata,
) -> NDArray[np.bool_]:
    """Which of the `raw` pixels, read from those `bands` and `window`, are gaps."""
    invalid = ~np.isfinite(raw)
    for plane, values, number in zip(invalid, raw, bands, strict=True):
        if not {MaskFlags.all_valid, MaskFlags.alpha} & {*raster.mask_flag_enums[number - 1]}:
            plane |= raster.read_masks(number, window=window) == 0
        # GDAL's mask is one of these only; a file may have several.
        for value in {raster.nodatavals[number - 1], *nodata.values} - {None}:
            plane |= equals_marker(values, value)
    for alpha in header.alpha:
        if alpha.number not in bands:  # one that was asked for is data, such as near infrared
            invalid |= raster.read(alpha.number, window=window) == 0
    return invalid


def equals_marker(values: NDArray, marker: float) -> NDArray[np.bool_]:
    with np.errstate(over="ignore"):
        if values.dtype.kind == "f" and _VAST < abs(marker) < math.inf:
            # People write such markers with a few digits, as -3.4e38.
            return np.abs(values / np.float64(marker) - 1) < 1e-3
        return values == marker


def is_usual_marker(values: NDArray) -> NDArray[np.bool_]:
    rounded = np.asarray(values, float).clip(-_VAST, _VAST).astype(np.float32)
    return np.isin(rounded, np.array([*USUAL_MARKERS, -_VAST, _VAST], np.float32))


def check_planes_declared(name: str, raw: NDArray, invalid: NDArray[np.bool_]) -> None:
    for values, absent in zip(raw, invalid, strict=True):
        check_declared(name, values[~absent] if absent.any() else values)


def check_declared(name: str, values: NDArray) -> None:
    """Raise if one band's valid pixels hold a usual marker for gaps, far from all the others."""
    if not values.size:
        return
    ends = np.array([values.min(), values.max()])
    for marker in ends[is_usual_marker(ends)]:
        others, size = values[values != marker], abs(float(marker))
        if others.size:
            low, high = float(others.min()), float(others.max())
            distance = max(low - float(marker), float(marker) - high)
            suspect = distance > _APART * max(size, high - low)
        else:
            suspect = marker < 0 or size >= 1e20
        if suspect:
            shown = f"{marker:.7g}" if values.dtype.kind == "f" else str(marker)
            raise SourceError(
                f"{name} holds {shown}, far from its other values, but does not declare it as "
                f"nodata. If it marks gaps, add --nodata {shown}; if it is data, --nodata none"
            )
