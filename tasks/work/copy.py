"""Copying a column of a new store from an old one's cells."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from subzarr.layout.format.layers import is_fill
from subzarr.layout.read.axis import CellAxis
from subzarr.layout.records.index import IndexRow
from subzarr.tasks.work.protocol import opened
from subzarr.tasks.work.write import write


@dataclass(frozen=True)
class Copy:
    """Write a column of the new store from the old one's cells."""

    verb: ClassVar[str] = "copy"
    old: str
    new: str
    run: str
    keep_empty: bool = True

    def __call__(self, column: int) -> list[IndexRow]:
        old, new = opened(self.old, self.run), opened(self.new, self.run)
        cells = slice(new.layout.start(column), new.layout.start(column + 1))
        values = {name: CellAxis(old, name)[cells] for name in old.layers}
        absent = {name: is_fill(values[name], layer.fill) for name, layer in old.layers.items()}
        if not self.keep_empty and all(mask.all() for mask in absent.values()):
            return []
        return write(
            new, column, {name: np.ma.array(values[name], mask=absent[name]) for name in values}
        )
