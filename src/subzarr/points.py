"""Tables of points, read from CSV as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from subzarr.errors import InputError

_NAMES = (  # of longitude and latitude; the first pair that a header has is used
    ({"lon", "long", "lng", "longitude"}, {"lat", "latitude"}),
    ({"x"}, {"y"}),
)
_TITLE_LINES = 30
_AS_TYPED = str.maketrans({",": ".", "−": "-", "°": None})
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


class Points(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    lon: list[float]
    lat: list[float]


def read_points(data: bytes, name: str) -> Points:
    # Bytes that are not UTF-8 can only be in other columns, and pass through as they came.
    text = data.decode("utf-8-sig", "surrogateescape")
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for header in islice(filter(any, reader), _TITLE_LINES):
                if places := _coordinate_columns(header, name):
                    return _table(header, ((reader.line_num, row) for row in reader), places, name)
        except csv.Error as error:
            raise InputError(f"{name}, line {reader.line_num}: {error}") from None
    raise InputError(
        f"{name} has no header with longitude and latitude: name them lon and lat "
        "(or longitude and latitude, or x and y), and save the file as UTF-8 CSV"
    )


def points_at(pairs: Sequence[str]) -> Points:
    return _table(["lon", "lat"], enumerate((pair.split(",") for pair in pairs), 1), (0, 1), "--at")


def _coordinate_columns(header: list[str], name: str) -> tuple[int, int] | None:
    words = [re.sub(r"\s*[(\[].*", "", word).strip().lower() for word in header]
    for pair in _NAMES:
        x, y = ([i for i, word in enumerate(words) if word in names] for names in pair)
        if x and y and len(x + y) > 2:
            found = ", ".join(header[i] for i in x + y)
            raise InputError(f"{name} has several coordinate columns ({found}); keep two")
        if x and y:
            return x[0], y[0]
    return None


def _table(
    header: list[str], rows: Iterable[tuple[int, list[str]]], places: tuple[int, int], name: str
) -> Points:
    while not header[-1].strip():
        header = header[:-1]
    points, width = Points([word.strip() for word in header], [], [], []), len(header)
    for line, row in rows:
        if not any(row := [field.strip() for field in row]):
            continue
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{name}, line {line}: {len(row)} fields where {width} are named; "
                    "with decimal commas, quote the numbers or separate by semicolons"
                )
            row = (row + [""] * width)[:width]
        for place, values, limit in ((places[0], points.lon, 360), (places[1], points.lat, 90)):
            text = normalize("NFKC", row[place]).translate(_AS_TYPED).strip()
            if not _NUMBER.fullmatch(text) or abs(value := float(text)) > limit:
                raise InputError(
                    f"{name}, line {line}: {points.header[place]} {row[place]!r} "
                    f"is not a number of degrees within ±{limit}"
                )
            row[place] = text
            values.append(value)
        points.rows.append(row)
    return points


def as_spreadsheet_text(field: str) -> str:
    """A field that no spreadsheet will take for a formula."""
    risky = field.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(field)
    return f"'{field}" if risky else field
