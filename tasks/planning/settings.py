"""What a user has given, checked and in the form that a recipe records."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shapely

from subzarr.errors import InputError
from subzarr.layout.format.profiles import load_profile
from subzarr.layout.grid import regions
from subzarr.layout.grid.registry import grid_named
from subzarr.layout.targets import absolute, check_no_secret
from subzarr.methods import methods_named
from subzarr.tasks.options import Options
from subzarr.tasks.planning.class_lists import parse_classes
from subzarr.tasks.sources import names as source_names
from subzarr.tasks.sources.copernicus import PRESETS
from subzarr.tasks.sources.dated_names import DatedNames
from subzarr.tasks.sources.gaps import Nodata
from subzarr.tasks.sources.headers import earth_crs


def settings_from(sources: Sequence[str], options: Options) -> dict[str, Any]:
    """The recipe's fields that the user has given, checked and in their recorded form."""
    given = options.model_dump(exclude_none=True, exclude={"layer", "bands"})
    parsers: dict[str, Any] = {
        "bbox": regions.parse_box,
        "region": lambda path: shapely.to_wkt(regions.parse_region(path).normalize(), -1),
        "mirror": absolute,
        "grid": lambda name: grid_named(name).name,
        "method": lambda names: ",".join(method.name for method in methods_named(names)),
        "classes": parse_classes,
        "time_from_name": lambda form: DatedNames(form) and form,
        "nodata": lambda given: str(Nodata.parse(given)),
        "source_crs": earth_crs,
        "profile": load_profile,
        "overviews": parse_levels,
    }
    settings = {
        key: parsers[key](value) if key in parsers else value for key, value in given.items()
    }
    if options.scale == 0:
        raise InputError("--scale 0 would make every value the same")
    if options.bands:
        settings["all_bands"] = False
    if sources:
        settings["sources"] = tuple(_source_name(name) for s in sources for name in _expand(s))
    return settings


def _expand(source: str) -> list[str]:
    """`@FILE` stands for the sources in that file, one a line."""
    check_no_secret(source)
    if not source.startswith("@") or Path(source).exists():
        return [source]
    try:
        lines = Path(source[1:]).read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the list of sources {source[1:]}: {error}") from None
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise InputError(f"the list of sources {source[1:]} is empty")
    return names


def _source_name(source: str) -> str:
    if not source.lower().startswith("copernicus:"):
        return source_names.normalise(source)
    if source.lower() not in PRESETS:
        raise InputError(f"no preset {source}; there are {' and '.join(PRESETS)}")
    return source.lower()


def parse_levels(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*(\d+\s*(,\s*\d+\s*)*)?", text):
        raise InputError(f"levels are whole numbers with commas between, not {text!r}")
    return tuple(sorted({int(level) for level in re.findall(r"\d+", text)}))
