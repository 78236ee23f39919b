"""The regridding methods. Each is listed here, once, with all that differs from one to another."""

from dataclasses import dataclass
from typing import Literal

from subzarr.errors import InputError
from subzarr.methods import coarsening, reducers


@dataclass(frozen=True)
class Method:
    name: str
    weights: Literal["area", "centre", "blend"]  # which pixels a cell takes, and by how much
    reducer: type[reducers.Reducer]  # from those weights and pixels to a value
    coarsening: coarsening.Coarsening  # from a cell's descendants to its value at a coarser level
    min_coverage: float  # the default

    @property
    def keeps_type(self) -> bool:
        """Whether a value is always one of the pixels', and so fits the source's type."""
        return self.coarsening.picks

    @property
    def keeps_total(self) -> bool:
        """Whether values are amounts, which are shared by area and add up."""
        return self.reducer.per_area

    @property
    def is_for_classes(self) -> bool:
        return self.coarsening.counts_classes

    @property
    def splits_by_class(self) -> bool:
        """Whether a cell has a value for each class, on a leading dimension."""
        return self.reducer is reducers.Fractions


MEAN = Method("mean", "area", reducers.Mean, coarsening.Mean(), 0.5)
MODE = Method("mode", "area", reducers.Mode, coarsening.Mode(), 0.5)
METHODS = {
    method.name: method
    for method in (
        MEAN,
        Method("nearest", "centre", reducers.Max, coarsening.Centre(), 0.0),  # of one pixel
        Method("bilinear", "blend", reducers.Mean, coarsening.Mean(), 0.0),
        MODE,
        Method("min", "area", reducers.Min, coarsening.Extreme("min"), 0.5),
        Method("max", "area", reducers.Max, coarsening.Extreme("max"), 0.5),
        Method("sum", "area", reducers.Sum, coarsening.Sum(), 0.0),
        Method("std", "area", reducers.Deviation, coarsening.Deviation(), 0.5),
        Method("fractions", "area", reducers.Fractions, coarsening.Mean(), 0.5),
    )
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"the method must be one of {', '.join(METHODS)}, not {name!r}")
    return METHODS[name]


def methods_named(names: str) -> tuple[Method, ...]:
    """From names with commas between. `mean` is added if a coarser level will need it."""
    methods = [method_named(name.strip().lower()) for name in names.split(",")]
    methods += [MEAN] * any(method.coarsening.needs_means for method in methods)
    return tuple(dict.fromkeys(methods))
