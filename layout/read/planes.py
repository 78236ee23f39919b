"""Layers laid flat, for tables and pictures: a *plane* has one value for each cell and step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.errors import InputError, some
from subzarr.layout.format import dates
from subzarr.layout.format.layers import is_fill
from subzarr.layout.read.axis import CellAxis


def plane_names(axis: CellAxis, with_time: bool = False) -> list[str]:
    """`t_500` and `t_850` for a layer `t` on two levels. `with_time`, each step has its own."""
    dimensions = axis.dimensions[bool(axis.steps) and not with_time :]
    return ["_".join([axis.name, *labels]) for labels in product(*(d.labels() for d in dimensions))]


class Rows(NamedTuple):
    """Some steps of a table."""

    times: list[str]  # empty if no layer has time
    values: dict[
        str, np.ma.MaskedArray
    ]  # by plane, as (steps, cells); one step if there is no time


class Table:
    """A column for each plane, and a row for each cell and step. Series are joined by date."""

    def __init__(self, axes: Sequence[CellAxis]) -> None:
        self.axes, series = axes, [axis for axis in axes if axis.layer.dimensions and axis.steps]
        self.planes = {name: axis for axis in axes for name in plane_names(axis)}
        if len(self.planes) < sum(len(plane_names(axis)) for axis in axes):
            raise InputError(f"two of {some([a.name for a in axes])} give a column the same name")
        if unshown := [a.name for a in axes if not all(a.shape)]:
            raise InputError(f"{some(unshown)} has no step yet; run `subzarr build` to its end")
        times = {axis.name: axis.dimensions[0] for axis in series}
        with_time = any(step % dates.DAY for time in times.values() for step in time.values)
        labels = {
            t: dates.as_text(t.values, t.calendar or "", with_time) for t in {*times.values()}
        }
        self.times = sorted({label for own in labels.values() for label in own})
        self._places = {n: np.searchsorted(self.times, labels[time]) for n, time in times.items()}
        self.is_gregorian = all(time.calendar == dates.GREGORIAN for time in times.values())
        self.time_name = next(iter(times.values())).name if times else ""

    def read(self, cells: Callable[[CellAxis], NDArray], steps: slice = slice(None)) -> Rows:
        """Some of its `times`, at the cells that `cells` reads of an axis."""
        wanted, values = range(max(len(self.times), 1))[steps], dict[str, np.ma.MaskedArray]()
        for axis in self.axes:
            names = plane_names(axis)
            if (places := self._places.get(axis.name)) is None:
                own, rows = cells(axis), np.arange(len(wanted))
            else:
                start, stop = places.searchsorted([wanted.start, wanted.stop])
                # At least one step, for the shape.
                own = cells(axis.during(axis.steps[start:stop] or axis.steps[:1]))[: stop - start]
                rows = places[start:stop] - wanted.start
            shape = len(names), own.shape[-1]
            found = np.full((len(wanted), *shape), axis.layer.fill, axis.dtype)
            found[rows] = own.reshape(1 if places is None else len(rows), *shape)
            masked = np.ma.array(found, mask=is_fill(found, axis.layer.fill))
            values |= {name: masked[:, i] for i, name in enumerate(names)}
        return Rows(self.times[steps], values)

    def in_parts(self, steps: int) -> Iterator[slice]:
        return (slice(i, i + steps) for i in range(0, max(len(self.times), 1), steps))
