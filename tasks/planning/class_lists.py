"""The classes that `fractions` counts."""

import math

import numpy as np

from subzarr.errors import InputError
from subzarr.tasks.planning.inputs import Input
from subzarr.tasks.sources.classes import listed_classes
from subzarr.tasks.sources.pieces import Reading, pieces, scaling_of
from subzarr.tasks.sources.reading import Decoder

MOST_CLASSES = 256


def parse_classes(text: str) -> tuple[float, ...]:
    try:
        codes = tuple(dict.fromkeys(float(word) for word in text.split(",")))
    except ValueError:
        codes = ()
    if not 0 < len(codes) <= MOST_CLASSES or not np.isfinite(codes).all():
        raise InputError(
            f"--classes takes up to {MOST_CLASSES} numbers with commas between, not {text[:80]!r}"
        )
    return codes


def classes_of(given: Input, reading: Reading, decode: Decoder) -> list[float]:
    """From the files' tables, or else from all their pixels."""
    found = set[float]()
    for file in given.files:
        band = next(b for b in file.header.bands + file.header.alpha if b.number == given.band)
        gaps = {float(band.nodata or "nan"), *reading.nodata.values}
        is_scaled = scaling_of(band, reading.scaling) != (1, 0)
        has_table = given.band in file.header.classes and not is_scaled
        if has_table and (listed := listed_classes(file, given.band)):
            found |= {*listed} - gaps
            continue
        count = math.prod(len(axis.values) for axis in given.axes) * max(len(file.steps), 1)
        for piece in pieces(file, 1):
            for plane in range(1, count + 1) if given.variable else [given.band]:
                codes = np.unique(decode(piece, reading._replace(bands=(plane,))))
                found |= {*codes[~np.isnan(codes)][: MOST_CLASSES + 1].tolist()}
                _check_few(found, file.name)
    _check_few(found, given.name)
    if not found:
        raise InputError(
            f"{given.files[0].name} has no valid pixel to take classes from; give --classes"
        )
    return sorted(found)


def _check_few(found: set[float], name: str) -> None:
    if len(found) > MOST_CLASSES:
        raise InputError(
            f"{name} holds over {MOST_CLASSES} different values, too many for `fractions`; "
            "if they are classes, name those that you want with --classes"
        )
