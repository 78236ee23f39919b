"""Dates in any CF calendar. A step is a whole number of seconds since 1970, in its calendar."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import cftime
import numpy as np
from numpy.typing import ArrayLike, NDArray

from subzarr.errors import InputError
from subzarr.layout.grid.types import Integers

UNITS = "seconds since 1970-01-01 00:00:00"
GREGORIAN = "proleptic_gregorian"
DAY = 86_400

When = Any  # a date, as text or as an object, or a slice of them

_REFORM = -12_219_292_800  # 1582-10-15; from then on, the standard calendar is the Gregorian
_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_DATE = re.compile(
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.0*)?)?)?Z?)?)?)?"
)
_MOST = (9999, 12, 31, 23, 59, 59)
_PLACES = 100 ** np.arange(5, -1, -1)  # so that a date is the number YYYYMMDDhhmmss


def calendar_named(name: str, steps: Sequence[int]) -> str:
    """One name for calendars that give these steps the same dates."""
    name = _SYNONYMS.get(name.lower(), name.lower())
    return GREGORIAN if name == "standard" and min(steps, default=0) >= _REFORM else name


def steps_of(dates: ArrayLike, calendar: str = GREGORIAN) -> Integers:
    """From datetime64s or date objects, to the nearest second."""
    given = np.asarray(dates)
    if given.dtype.kind == "M":
        return (given.astype("M8[ms]").astype(np.int64) + 500) // 1000
    return np.rint(cftime.date2num(given, UNITS, calendar)).astype(np.int64)


def dates_of(steps: ArrayLike, calendar: str) -> NDArray:
    """datetime64s if the calendar is the Gregorian, and cftime's dates otherwise."""
    seconds = np.asarray(steps, np.int64)
    if calendar == GREGORIAN:
        return seconds.astype("M8[s]")
    return cftime.num2date(seconds, UNITS, calendar) if seconds.size else seconds.astype(object)


def fields_of(steps: ArrayLike, calendar: str) -> Integers:
    """Rows of year, month, day, hour, minute and second."""
    seconds = np.asarray(steps, np.int64)
    days, back = np.unique(seconds // DAY, return_inverse=True)
    found = cftime.num2date(days * DAY, UNITS, calendar) if len(days) else ()
    dates = np.array([(date.year, date.month, date.day) for date in found], int).reshape(-1, 3)
    return np.column_stack([dates[back], seconds % DAY // 3600, seconds // 60 % 60, seconds % 60])


def as_text(steps: ArrayLike, calendar: str, with_time: bool | None = None) -> list[str]:
    """ISO 8601. By default, with the time of day only if some step has one."""
    fields = fields_of(steps, calendar)
    with_time = bool(fields[:, 3:].any()) if with_time is None else with_time
    form = "{:04}-{:02}-{:02}" + "T{:02}:{:02}:{:02}" * with_time
    return [form.format(*row) for row in fields.tolist()]


def select(steps: Sequence[int], calendar: str, when: When) -> int | range:
    """The places of the steps within a period; an int if one date names just one step.

    A date stands for its whole year, month, day or hour. A slice, or `FIRST/LAST`, has both ends.
    """
    if isinstance(when, str) and when.count("/") == 1:
        when = slice(*(end.strip(" .") or None for end in when.split("/")))
    if isinstance(when, slice) and when.step is not None:
        raise InputError("a slice of dates takes no step")
    first, last = (when.start, when.stop) if isinstance(when, slice) else (when, when)
    numbers = fields_of(steps, calendar) @ _PLACES
    start = 0 if first is None else int(numbers.searchsorted(_period(first)[0]))
    stop = len(steps) if last is None else int(numbers.searchsorted(_period(last)[1]))
    if start >= stop:
        asked = first if first is last else f"{first or ''}/{last or ''}"
        held = " to ".join(as_text([steps[0], steps[-1]], calendar)) if steps else "no step yet"
        raise InputError(f"no step is within {asked}; the series has {held}")
    return start if stop == start + 1 and not isinstance(when, slice) else range(start, stop)


def _period(date: Any) -> tuple[int, int]:
    """The first number that a date covers, and the first after it."""
    if isinstance(date, datetime) and date.tzinfo:
        date = date.astimezone(UTC).replace(tzinfo=None)
    match = _DATE.fullmatch(str(date).strip())
    fields = [int(field) for field in match.groups() if field] if match else []
    if not fields or 0 in fields[1:3] or any(map(int.__gt__, fields, _MOST)):
        raise InputError(
            f"{str(date)!r} is not a date; write 2024, 2024-03, 2024-03-05, 2024-03-05T06:00, "
            "or FIRST/LAST"
        )
    start = int(np.dot(fields, _PLACES[: len(fields)]))
    return start, start + int(_PLACES[len(fields) - 1])
