"""The dimensions that lead a layer's cells, such as time, depth or class."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.format import dates
from subzarr.layout.format.addresses import Layout
from subzarr.layout.grid.protocol import Grid

_OBJECT_VALUES = 1 << 21  # 8 MiB of float32
_USUAL_BLOCK, LONGEST_BLOCK = 16, 32  # in steps
_SHORTEST_COLUMN = 343  # cells, at most


class Dimension(NamedTuple):
    """A dimension with its coordinate, as it is stored."""

    name: str
    values: tuple[Any, ...]  # numbers or text
    about: str = "{}"  # its attributes, as JSON so that it can be hashed

    @classmethod
    def of(cls, name: str, values: Any, attributes: Mapping[str, Any]) -> "Dimension":
        labels = np.asarray(values)
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(str)
        return cls(name, tuple(labels.tolist()), attributes_as_json(attributes))

    @classmethod
    def of_time(cls, name: str, steps: Sequence[int], calendar: str) -> "Dimension":
        about = {"standard_name": "time", "axis": "T", "units": dates.UNITS, "calendar": calendar}
        return cls(name, tuple(steps), attributes_as_json(about))

    @property
    def attributes(self) -> dict[str, Any]:
        return json.loads(self.about)

    @property
    def calendar(self) -> str | None:
        """None unless this is a series' time."""
        attributes = self.attributes
        return attributes.get("calendar") if attributes.get("units") == dates.UNITS else None

    def stored(self) -> NDArray:
        """Floats are float32 if they can be, so that a depth of 0.1 is found as it was before."""
        values = np.array(self.values, np.int64 if self.calendar else None)
        if values.dtype.kind == "f" and (np.abs(values) < 1e38).all():
            return narrow if ((narrow := values.astype(np.float32)) == values).all() else values
        return values

    def coordinate(self) -> NDArray:
        """Its values, which for time are dates."""
        calendar = self.calendar
        return dates.dates_of(self.values, calendar) if calendar else self.stored()

    def labels(self) -> list[str]:
        if calendar := self.calendar:
            return dates.as_text(self.values, calendar)
        return [f"{value:.7g}" if isinstance(value, float) else str(value) for value in self.values]


def attributes_as_json(attributes: Mapping[str, Any]) -> str:
    """JSON has no NaN, bytes or dates, so those become text."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return str(value) if isinstance(value, float) and not np.isfinite(value) else value

    return json.dumps(plain(attributes), sort_keys=True, default=str)


def block_length_for(layout: Layout, planes: int, most: int = 0) -> int:
    """The steps in one object, if each has so many values for a cell."""
    fitting = max(_OBJECT_VALUES // (layout.capacity * planes), 1)
    return min(1 << fitting.bit_length() - 1, most or LONGEST_BLOCK, LONGEST_BLOCK)


def ancestor_level_for(grid: Grid, level: int, planes: int, steps: int) -> int:
    """Columns are shorter where a cell has many values, so that objects stay a few megabytes.

    `steps` are the most that a block could have; 0 if there is no time.
    """
    depth = grid.depth_for(max(_OBJECT_VALUES // planes // max(min(steps, _USUAL_BLOCK), 1), 1))
    # A column of level 0 may have no length that inner chunks divide, and so be read whole.
    shallowest = grid.depth_for(_SHORTEST_COLUMN)
    least = int((steps > 0 or planes > 1) and level > shallowest + 1)
    return max(level - min(max(depth, shallowest), grid.column_depth), least)
