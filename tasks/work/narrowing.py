"""The smallest stored type, with a uniform step, that gives back every value of a layer exactly."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.format.layers import Layer, Packing, is_fill
from subzarr.tasks.work.protocol import DatasetWork

_UNITS = sorted({2.0**-k for k in range(17)} | {10.0**-k for k in range(1, 7)}, reverse=True)
_TYPES = [np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32")]


@dataclass(frozen=True)
class Span:
    """Whole numbers from `low` to `high`, a multiple of `stride` apart."""

    low: int
    high: int
    stride: int

    def __or__(self, other: "Span") -> "Span":
        stride = math.gcd(self.stride, other.stride, self.low - other.low)
        return Span(min(self.low, other.low), max(self.high, other.high), stride)


@dataclass(frozen=True)
class Fit:
    """The units in which some values are whole numbers, and whether float32 holds them."""

    spans: dict[float, Span]
    float32: bool

    def __and__(self, other: "Fit") -> "Fit":
        spans = {
            unit: span | other.spans[unit]
            for unit, span in self.spans.items()
            if unit in other.spans
        }
        return Fit(spans, self.float32 and other.float32)


def fit_of(layer: Layer, column: NDArray) -> Fit | None:
    values = np.unique(column[~is_fill(column, layer.fill)])
    if not len(values):
        return None
    units = _UNITS if layer.dtype.kind == "f" else [1.0]
    spans = {}
    # A whole number cannot bring back the sign of a zero.
    if not (np.signbit(column) & (column == 0)).any():
        for unit in [*units, *([layer.packing.step] if layer.packing else [])]:
            with suppress(OverflowError, ValueError), np.errstate(all="ignore"):
                codes = np.rint(values / np.float64(unit))
                if (
                    np.abs(codes).max() < 2**52
                    and ((codes * unit).astype(values.dtype) == values).all()
                ):
                    stride = np.gcd.reduce((codes - codes[0]).astype(np.int64))
                    spans[unit] = Span(int(codes[0]), int(codes[-1]), int(stride))
    with np.errstate(over="ignore"):
        return Fit(spans, bool((values.astype(np.float32) == values).all()))


@dataclass(frozen=True)
class Measure(DatasetWork):
    """Read a column: the `Fit` of each layer that has data."""

    verb: ClassVar[str] = "measure"

    def __call__(self, segment: int) -> dict[str, Fit]:
        store = self.store
        fits = {
            name: fit_of(layer, store.read_segment(segment, name))
            for name, layer in store.layers.items()
            if store.arrays[name].has(segment)
        }
        return {name: fit for name, fit in fits.items() if fit}


def narrowed(layer: Layer, fit: Fit | None) -> tuple[Layer, str]:
    """The layer in its smallest exact form, and a sentence on what was done or why not."""
    stays = f"stays {layer.stored_dtype}"
    if fit is None:
        return layer, f"{stays}: it holds no values."
    choices = [packing for unit, span in fit.spans.items() for packing in _packings(unit, span)]
    choices += [Packing(np.dtype("float32"))] * (fit.float32 and layer.dtype.kind == "f")
    best = min(choices, key=lambda p: (p.dtype.itemsize, p.offset != 0, p.step != 1), default=None)
    if best is None or best.dtype.itemsize >= layer.stored_dtype.itemsize:
        why = (
            "its values span too many steps for a smaller type"
            if fit.spans
            else "its values lie on no uniform step"
        )
        return layer, f"{stays}: {why}."
    error = layer.packing.max_error if layer.packing else 0.0
    packing = Packing(best.dtype, best.step, best.offset, error)
    steps = (
        f", in steps of {best.step:g} from {best.offset:g}"
        if (best.step, best.offset) != (1, 0)
        else ""
    )
    return replace(layer, packing=packing), f"is now {best.dtype}{steps}."


def _packings(unit: float, span: Span) -> list[Packing]:
    found = []
    for dtype in _TYPES:
        low, high = Packing(dtype).limits
        if low <= span.low and span.high <= high:
            found.append(Packing(dtype, unit))
        # An offset or a longer step decodes exactly only if the unit is a power of two.
        stride = span.stride or 1
        if math.frexp(unit)[0] == 0.5 and low == 0 and span.high - span.low <= high * stride:
            found.append(Packing(dtype, unit * stride, unit * span.low))
    return found
