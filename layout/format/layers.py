"""What a layer's values are, and how they turn into what is stored."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from subzarr.errors import InputError
from subzarr.methods import MEAN, METHODS, MODE, Method, method_named

LARGEST_EXACT_FLOAT = 2**53  # past this, float64 cannot tell whole numbers apart
_RESERVED = ("records", "ancestor", "subzone", "ancestor_cell_ids", "cells", "cell", "cell_ids")
_ABOUT_STORED_VALUES = {"_Unsigned", "missing_value", "valid_max", "valid_min", "valid_range"}


def widened(dtype: np.dtype) -> np.dtype:
    """The next larger type of whole numbers, up to 64 bits, so that its fill is no value."""
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{min(2 * dtype.itemsize, 8)}")


def default_fill(dtype: np.dtype) -> Any:
    """The value least likely to be data."""
    if dtype.kind == "f":
        return math.nan
    return np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min


def is_fill(values: NDArray, fill: Any) -> NDArray[np.bool_]:
    return np.isnan(values) if math.isnan(fill) else values == fill


def check_name(name: str) -> str:
    if (
        not re.fullmatch(r"[^\W_][\w-]{0,99}", name)
        or re.sub(r"_ovr\d+$", "", name.lower()) in _RESERVED
    ):
        raise InputError(
            f"{name!r} cannot name a layer: use letters, digits, _ and -, "
            f"and none of {', '.join(_RESERVED)}"
        )
    return name


@dataclass(frozen=True)
class Packing:
    """Values stored as codes, which CF decodes as `code · step + offset`."""

    dtype: np.dtype
    step: float = 1.0
    offset: float = 0.0
    max_error: float = 0.0  # 0 if every value must come back exactly

    @property
    def fill(self) -> Any:
        return default_fill(self.dtype)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest whole codes that are not the fill."""
        limits = np.iinfo(self.dtype)
        return limits.min + (self.fill < 0), limits.max - (self.fill > 0)


@dataclass(frozen=True, init=False)
class Layer:
    """One variable of a store.

    Parameters
    ----------
    dtype
        The type of its values as they are written and read: an integer, float32 or float64.
    fill
        The value of a cell with no data. By default NaN, or the integer least likely to be data.
    method
        How it was regridded, which decides how coarser levels aggregate it. By default "mean" for
        floats, and "mode" for integers.
    attributes
        Kept with it, such as `{"units": "m"}`.
    packing
        How values are stored in a smaller type, as `--precision` and `--narrow` choose.
    dimensions
        The names of those that lead its cells, such as `("time",)`. `build` and `write` set them.
    """

    dtype: np.dtype
    fill: Any = field(compare=False)  # NaN would not equal itself
    method: str
    attributes: Mapping[str, Any]
    packing: Packing | None
    dimensions: tuple[str, ...]

    def __init__(
        self,
        dtype: DTypeLike,
        fill: Any = None,
        method: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        packing: Packing | None = None,
        dimensions: Sequence[str] = (),
    ) -> None:
        try:
            kind = np.dtype(dtype).newbyteorder("=")
        except TypeError:
            raise InputError(f"{dtype!r} is not a data type") from None
        if kind.kind not in "iu" and kind not in (np.float32, np.float64):
            raise InputError(f"a layer holds integers, float32 or float64, not {kind}")
        method = method_named(method or (MEAN if kind.kind == "f" else MODE).name).name
        if packing and (marks := sorted(_ABOUT_STORED_VALUES & set(attributes or ()))):
            raise InputError(
                f"a layer whose {marks[0]} describes its stored values cannot be packed"
            )
        fill = default_fill(kind) if fill is None else _exactly(np.asarray(fill), kind).item()
        self.__dict__.update(
            dtype=kind,
            fill=fill,
            method=method,
            attributes=dict(attributes or {}),
            packing=packing,
            dimensions=tuple(dimensions),
        )

    @property
    def regridding(self) -> Method:
        """The method that `method` names."""
        return METHODS[self.method]

    def coarse(self) -> "Layer":
        """This layer at coarser levels. It is never packed: a mean falls between the steps."""
        if self.dtype.kind != "f" and not self.regridding.keeps_type:
            return replace(self, dtype=np.dtype("float64"), fill=None, packing=None)
        return replace(self, packing=None)

    def quantised(self, precision: float) -> "Layer":
        """This layer in whole steps of `precision`. Its values read back as float64."""
        if not 0 < precision < math.inf:
            raise InputError(f"the precision must be above 0, not {precision}")
        # Fine enough for the values both as subzarr reads them and as CF scales them.
        step = precision / max(abs(self.attributes.get("scale_factor", 1)), 1)
        error = step / 2 + (self.packing.max_error if self.packing else 0)
        packing = Packing(np.dtype("int32"), step, max_error=error)
        return replace(self, dtype=np.dtype("float64"), fill=None, packing=packing)

    @property
    def stored_dtype(self) -> np.dtype:
        return self.packing.dtype if self.packing else self.dtype

    @property
    def stored_fill(self) -> Any:
        return self.packing.fill if self.packing else self.fill

    @property
    def float_dtype(self) -> np.dtype:
        """The type that holds its values with NaN for fill."""
        return np.result_type(self.dtype, np.float32)

    def as_floats(self, values: NDArray) -> NDArray[np.floating]:
        """Values with NaN for fill."""
        return values if math.isnan(self.fill) else np.where(values == self.fill, np.nan, values)

    def as_exact_floats(self, values: NDArray, name: str, way_out: str) -> NDArray[np.floating]:
        """The same, refusing whole numbers that floats would round."""
        floats = self.as_floats(values)
        if self.dtype.kind != "f" and self.dtype.itemsize == 8:
            limit = LARGEST_EXACT_FLOAT
            if (large := ((values > limit) | (values < -limit)) & (values != self.fill)).any():
                raise InputError(f"{name} holds {values[large][0]}, which no float can; {way_out}")
        return floats

    def encode(self, given: ArrayLike) -> NDArray:
        """What is stored for these values. NaN and masked values are fill; nothing is clipped."""
        values = np.asarray(given)
        if values.dtype.kind not in "biuf":
            raise InputError(f"values must be numbers, not {values.dtype}")
        if self._stores_as_given(given):
            return values
        absent = np.isnan(values)
        if np.ma.is_masked(given):
            absent |= np.ma.getmaskarray(np.ma.asarray(given))
        if not absent.any():
            values = _exactly(values, self.dtype)
        else:
            values = np.where(absent, self.fill, _exactly(np.where(absent, 0, values), self.dtype))
        return self._pack(values, self.packing) if self.packing else values

    def _stores_as_given(self, given: ArrayLike) -> bool:
        plain = type(given) is np.ndarray and given.dtype == self.dtype
        return plain and math.isnan(self.fill) and not self.packing

    def _pack(self, values: NDArray, packing: Packing) -> NDArray:
        absent = is_fill(values, self.fill)
        codes = (values - np.float64(packing.offset)) / packing.step
        if packing.dtype.kind != "f":
            codes = np.where(absent, packing.fill, np.rint(codes))
            low, high = packing.limits
            if (outside := ((codes < low) | (codes > high)) & ~absent).any():
                ends = " to ".join(
                    f"{end * packing.step + packing.offset:g}" for end in (low, high)
                )
                raise InputError(
                    f"{values[outside][0]} is out of range: {packing.dtype} steps of "
                    f"{packing.step:g} hold {ends}; use a coarser precision or none"
                )
        else:
            codes[absent] = np.nan
        with np.errstate(over="ignore"):
            codes = codes.astype(packing.dtype)
        with np.errstate(invalid="ignore"):
            errors = np.abs(self.decode(codes).astype(float) - values)
        # Decoding a lossy code rounds too.
        allowed = packing.max_error and packing.max_error + 1e-15 * np.abs(values)
        if (lost := (errors > allowed) & ~absent).any():
            raise InputError(
                f"{values[lost][0]} does not fit the narrowed type {packing.dtype}; "
                "build a new store, and narrow that"
            )
        return codes

    def decode(self, stored: NDArray) -> NDArray:
        if not (packing := self.packing):
            return stored
        absent = is_fill(stored, packing.fill)
        values = stored * np.float64(packing.step) + packing.offset
        values[absent] = 0
        values = values.astype(self.dtype, copy=False)
        values[absent] = self.fill
        return values


def _exactly(values: NDArray, dtype: np.dtype) -> NDArray:
    """Cast, refusing any change beyond a float's rounding."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    changed = np.isinf(cast) & ~np.isinf(values) if dtype.kind == "f" else cast != values
    if changed.any():
        raise InputError(f"{values[changed].flat[0]} does not fit {dtype}")
    return cast
