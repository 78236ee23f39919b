"""What a variable's stored values mean. xarray unpacks them, but knows too few kinds of gap."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from subzarr.errors import InputError, SourceError
from subzarr.methods.overlaps import Pixels
from subzarr.tasks.sources import gaps
from subzarr.tasks.sources.files import Band
from subzarr.tasks.sources.pieces import Piece, Reading, as_pixels, scaled

_MARKERS = ("_FillValue", "missing_value", "nodata")  # CF allows several at once
_PACKING = ("scale_factor", "add_offset")
_LIMITS = ("valid_range", "valid_min", "valid_max")
_UNWRITTEN = 9.969209968386869e36  # what NetCDF gives for floats that were never written
ABOUT_STORAGE = {*_MARKERS, *_PACKING, *_LIMITS, "_Unsigned", "actual_range"}


class Meaning:
    """For an xarray variable, whether it is as it was stored or xarray has decoded it."""

    def __init__(self, name: str, variable: Any) -> None:
        self._name, self._variable, attributes = name, variable, variable.attrs
        own = np.dtype(variable.dtype)
        if own.kind not in "biuf":
            raise InputError(f"it holds {own}; convert it to real numbers")
        if {"scales", "offsets"} & attributes.keys():
            raise InputError(
                "each of its bands has its own scale; open it with mask_and_scale=True"
            )
        self.dtype = _stored_type(own, attributes)
        self._packing = {k: np.ravel(attributes[k])[0] for k in _PACKING if k in attributes}
        self._markers = [n for key in _MARKERS for n in _numbers(attributes.get(key), self.dtype)]
        # xarray misses such a marker of float32s if it is given as a double.
        missed = _numbers(variable.encoding.get("missing_value"), self.dtype)
        self._markers += [marker for marker in missed if abs(marker) > 1e19]

    @property
    def band(self) -> Band:
        scale, offset = (
            float(self._packing.get(k, v)) for k, v in zip(_PACKING, (1, 0), strict=True)
        )
        units = set(np.ravel(self._variable.attrs.get("units", ())).tolist())  # perhaps one a band
        nodata = repr(float(self._markers[0])) if self._markers else None
        unit = str(units.pop()) if len(units) == 1 else None
        return Band(1, self.dtype.name, nodata, scale, offset, units=unit)

    def read(self, dims: tuple[str, ...], piece: Piece, numbers: tuple[int, ...]) -> NDArray:
        """Some planes, numbered from 1, as they are stored."""
        variable, leading = self._variable, dims[:-2]
        sizes = [variable.sizes[dim] for dim in leading]
        places = np.unravel_index(np.array(numbers) - 1, sizes) if leading else ()
        picked = [np.unique(at, return_inverse=True) for at in places]
        window = {dim: _as_slice(at) for dim, (at, _) in zip(leading, picked, strict=True)}
        for dim, start, size in zip(dims[-2:], (piece.row, piece.col), piece.shape, strict=True):
            window[dim] = slice(start, start + size)
        part = variable.isel(window)
        values = part.values.transpose(part.get_axis_num(dims))
        if not leading:
            return values[None]
        order = np.ravel_multi_index([back for _, back in picked], values.shape[:-2])
        return values.reshape(-1, *piece.shape)[_as_slice(order)]

    def pixels(self, stored: NDArray, reading: Reading) -> Pixels:
        """`stored` may be overwritten."""
        raw = np.ascontiguousarray(stored.astype(self.dtype, copy=False))
        ends = np.array([(plane.min(), plane.max()) for plane in raw])
        # So that most planes need no pass for each marker.
        is_finite, low, high = np.isfinite(ends).all(), float(ends.min()), float(ends.max())
        invalid: Any = np.False_ if is_finite else ~np.isfinite(raw)
        for marker in (*self._markers, *reading.nodata.values, _UNWRITTEN):
            if not is_finite or abs(np.clip(marker, low, high) - marker) <= abs(marker) / 500:
                invalid |= gaps.equals_marker(raw, marker)
        if reading.scaling != (None, None):
            values = scaled(raw, [self.band], reading)
        else:
            values = _unpacked(raw, self._packing)
        invalid |= self._out_of_range(raw, invalid)
        # An offset is used to spread values over their whole type, whose ends are then no gaps.
        is_declared = reading.nodata.rest_is_data or (self.band.offset and self._markers)
        if not is_declared and (invalid.any() or gaps.is_usual_marker(ends).any()):
            gaps.check_planes_declared(self._name, raw, np.broadcast_to(invalid, raw.shape))
        return as_pixels(self._name, values, invalid, reading)

    def _out_of_range(self, raw: NDArray, invalid: NDArray) -> Any:
        attributes, encoding = self._variable.attrs, self._variable.encoding
        if not (given := [attributes[key] for key in _LIMITS if key in attributes]):
            return False
        stored = _stored_type(
            np.dtype(encoding.get("dtype", self.dtype)), {**encoding, **attributes}
        )
        both = _numbers(attributes.get("valid_range"), stored)
        low = (_numbers(attributes.get("valid_min"), stored) or both or [-math.inf])[0]
        high = (_numbers(attributes.get("valid_max"), stored) or both or [math.inf])[-1]
        applied = {key: encoding[key] for key in _PACKING if key in encoding}  # by xarray
        if (packing := self._packing or applied) and stored.kind != "f":
            # Against CF, many files give limits in unpacked units, and show it by their type.
            limits = np.iinfo(stored)
            reach = np.sort(_unpacked(np.array([limits.min, limits.max], stored), packing))
            if np.asarray(given[0]).dtype.kind == "f" and low < reach[1] and high > reach[0]:
                values = _unpacked(raw, self._packing)
                return (values < low) | (values > high)
        if applied:
            half = 0.5 * (stored.kind != "f")  # of a step, against rounding
            low, high = np.sort(_unpacked(np.array([low - half, high + half]), applied)).tolist()
        with np.errstate(over="ignore"):
            outside = (raw < low) | (raw > high)
        # Arithmetic drops a variable's encoding and keeps its attributes, which may then be untrue.
        if not encoding and (outside & ~invalid).any():
            raise SourceError(
                f"{self._name} holds {raw[outside & ~invalid][0]}, outside its valid range. If "
                "that is a gap, mask it with `where`; if it is data, remove the attribute"
            )
        return outside


def _stored_type(own: np.dtype, attributes: Mapping[str, Any]) -> np.dtype:
    """The nearest type that a raster could have."""
    if own.kind == "f":
        return np.dtype(f"f{min(max(own.itemsize, 4), 8)}")
    said = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
    return np.dtype(f"{said or own.kind.replace('b', 'u')}{own.itemsize}")


def _numbers(attribute: Any, dtype: np.dtype) -> list[float]:
    """Signed ones stand for the same bits of an unsigned type."""
    found = []
    for value in np.ravel(attribute).tolist():
        with suppress(TypeError, ValueError):
            wraps = (
                dtype.kind == "u"
                and isinstance(value, int)
                and -(2 ** (8 * dtype.itemsize - 1)) <= value < 0
            )
            found.append(value + 256**dtype.itemsize if wraps else float(value))
    return found


def _unpacked(raw: NDArray, packing: Mapping[str, Any]) -> NDArray:
    """With xarray's own rounding, so that a DataArray gives the bits that its file does."""
    if (packing.get("scale_factor", 1), packing.get("add_offset", 0)) == (1, 0):
        return raw
    floats = {
        k: v if np.asarray(v).dtype.kind == "f" else np.float64(v) for k, v in packing.items()
    }
    packed = xarray.Dataset({"values": ("flat", raw.ravel(), floats)})
    return xarray.decode_cf(packed)["values"].values.reshape(raw.shape)


def _as_slice(places: NDArray) -> Any:
    """If they are one, since engines read slices far more quickly."""
    return slice(int(places[0]), int(places[-1]) + 1) if (np.diff(places) == 1).all() else places
