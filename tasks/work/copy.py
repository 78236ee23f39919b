"""Copying a column of a new store from an old one's cells."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from subzarr.layout.format.layers import is_fill
from subzarr.layout.format.metadata import Array
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.store import ColumnStore
from subzarr.tasks.work.protocol import opened
from subzarr.tasks.work.write import Written, write


@dataclass(frozen=True)
class Copy:
    """Write a column of the new store from the old one's cells."""

    verb: ClassVar[str] = "copy"
    old: str
    new: str
    dataset: str
    run: str
    keep_empty: bool = True

    def __call__(self, segment: int) -> Written:
        old, new = (opened(url, self.dataset, self.run) for url in (self.old, self.new))
        names = [name for name in new.layers if new.arrays[name].has(segment)]
        values = {name: _values(old, new.arrays[name], segment) for name in names}
        if not self.keep_empty and all(own.mask.all() for own in values.values()):
            return Written(segment, [], 0)
        return write(new, segment, values)


def _values(old: ColumnStore, array: Array, segment: int) -> np.ma.MaskedArray:
    layout, axis = array.layout, CellAxis(old, array.name)
    ranges = layout.ranges([layout.column_of(segment)])
    if array.is_series:
        steps = axis.steps[layout.block_of(segment) * array.block_length :][: array.block_length]
        values = np.full((*array.codec.leading, len(ranges)), axis.layer.fill, axis.dtype)
        values[: len(steps)] = axis.during(steps).read(ranges)
    else:
        values = axis.read(ranges)
    return np.ma.array(values, mask=is_fill(values, axis.layer.fill))
