"""The bands or variables that a dataset takes from its files, and the names that they get."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from subzarr.errors import InputError, some
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.format.layers import check_name
from subzarr.tasks.options import as_words
from subzarr.tasks.sources.files import Band, SourceFile, Variable

_ELEVATION_FILE = re.compile(r"Copernicus_DSM|\.hgt|\.dt[012]$", re.I)
_APART = "make them agree, or give each its own dataset with `subzarr add`"


class Input(NamedTuple):
    """One band of all the rasters, or one variable of the cubes that have it."""

    name: str
    files: Sequence[SourceFile]
    versions: Sequence[Band]  # as different files describe it
    variable: Variable | None = None

    @property
    def band(self) -> int:
        return self.versions[0].number

    @property
    def key(self) -> tuple[str, int]:
        return self.variable.name if self.variable else "", self.band

    @property
    def units(self) -> str | None:
        return self.versions[0].units or None

    @property
    def axes(self) -> tuple[Dimension, ...]:
        return self.variable.axes if self.variable else ()


def band_inputs(files: Sequence[SourceFile], bands: str | None, names: str | None) -> list[Input]:
    examples = {_offered(file, bands): file.name for file in files}
    numbers = _band_numbers(files[0], bands)
    first, picked = files[0].name, []
    for own, name in examples.items():
        by_number = {band.number: band for band in own}
        if not by_number.keys() >= set(numbers) or (not bands and len(own) != len(numbers)):
            raise InputError(
                f"bands disagree: {name} has bands {list(by_number)}, but {numbers} are wanted, as "
                f"in {first}; pick shared bands with --bands, or use `subzarr add` for the others"
            )
        picked.append([by_number[number] for number in numbers])
    across_files = list(zip(*picked, strict=True))
    for versions in across_files:
        _check_agree(dict(zip(examples.values(), versions, strict=True)), "units")
        if len(files[0].header.bands) > 1:
            _check_agree(dict(zip(examples.values(), versions, strict=True)), "name")
    chosen = zip(_band_names(picked[0], names, files[0]), across_files, strict=True)
    return [Input(name, files, versions) for name, versions in chosen]


def wanted_files(files: Sequence[SourceFile], variables: str | None) -> list[SourceFile]:
    """The rasters, and the `variables` of cubes, in the order in which those are named."""
    words = as_words(variables)
    offered = {file.header.variable.name: None for file in files if file.header.variable}
    if words and not offered:
        raise InputError("--variables is for NetCDF, HDF5, Zarr and GRIB; for rasters, use --bands")
    chosen = (
        {name for word in words for name in _matches(word, list(offered))} if words else offered
    )
    kept = [f for f in files if not f.header.variable or f.header.variable.name in chosen]
    for file in kept:
        if file.header.variable and (refusal := file.header.variable.refusal):
            others = [f.header.variable for f in files if f.header.variable]
            usable = sorted(
                {other.name for other in others if not other.refusal} - {file.header.variable.name}
            )
            way_out = f". To leave it out, pick from {some(usable)} with --variables" * bool(usable)
            raise InputError(f"{file.name}: {refusal}{way_out}")
    return kept


def _matches(word: str, offered: Sequence[str]) -> list[str]:
    """By its whole path, its own name, or that in another case."""
    last = {name: name.rpartition("/")[2] for name in offered}
    found = (
        [name for name in offered if name == word.strip("/")]
        or [name for name in offered if last[name] == word]
        or [name for name in offered if last[name].lower() == word.lower()]
    )
    if len(found) != 1:
        problem = (
            f"{word!r} could be {some(found)}" if found else f"no source has a variable {word!r}"
        )
        raise InputError(f"{problem}; --variables takes {some(offered, 30)}")
    return found


def variable_inputs(
    files: Sequence[SourceFile], variables: str | None, names: str | None, kept: Mapping[str, str]
) -> list[Input]:
    """`files` are the wanted ones. Without `names`, a variable has the one that it has `kept`."""
    by_name = defaultdict(list)
    for file in files:
        assert file.header.variable
        by_name[file.header.variable.name].append(file)
    order = [name for word in as_words(variables) for name in _matches(word, list(by_name))]
    paths, found = list(dict.fromkeys([*order, *by_name])), []
    for path, name in zip(paths, _variable_names(paths, names, kept), strict=True):
        first = by_name[path][0]
        examples = {file.header.bands[0]: file.name for file in by_name[path]}
        _check_agree({name: band for band, name in examples.items()}, "units")
        for file in by_name[path]:
            if _shape_of(file) != _shape_of(first):
                raise InputError(
                    f"{file.name} and {first.name} have other dimensions, or other coordinates "
                    f"along them; {_APART}"
                )
        found.append(Input(name, by_name[path], list(examples), first.header.variable))
    return found


def _shape_of(file: SourceFile) -> tuple[bool, list[tuple]]:
    assert file.header.variable
    return bool(file.steps), [axis.values for axis in file.header.variable.axes]


def _variable_names(paths: Sequence[str], given: str | None, kept: Mapping[str, str]) -> list[str]:
    if len(names := as_words(given)) == len(paths):
        return names
    if len(names) > 1:
        raise InputError(f"--layer gives {len(names)} names for the variables {some(paths, 12)}")
    own = [as_name(path.rpartition("/")[2]) for path in paths]
    own = own if len({name.lower() for name in own}) == len(own) else list(map(as_name, paths))
    if names:
        return [f"{names[0]}_{name}" for name in own]
    own = [kept.get(path, name) for path, name in zip(paths, own, strict=True)]
    return [name if can_name_a_layer(name) else f"variable_{name}" for name in own]


def _offered(file: SourceFile, wanted: str | None) -> tuple[Band, ...]:
    """An alpha band is data only if it is asked for."""
    return file.header.bands + file.header.alpha if wanted else file.header.bands


def _check_agree(band_by_file: dict[str, Band], field: str) -> None:
    said = {
        plain_spelling(value): f"{value!r} in {file}"
        for file, band in band_by_file.items()
        if (value := getattr(band, field))
    }
    if len(said) > 1:
        raise InputError(
            f"bands disagree: one has the {field} {' but '.join(said.values())}; {_APART}"
        )


def plain_spelling(text: str) -> str:
    return re.sub(r"^met(er|re)s?$", "m", text.strip().lower())


def _band_numbers(file: SourceFile, wanted: str | None) -> list[int]:
    bands = _offered(file, wanted)
    if not wanted:
        return [band.number for band in bands]
    known = {band.name.lower(): band.number for band in bands if band.name}
    known |= {str(band.number): band.number for band in bands}
    words = [word.strip().lower() for word in wanted.split(",")]
    if unknown := [word for word in words if word not in known]:
        raise InputError(
            f"{file.location.name} has no band {unknown[0]!r}; --bands takes {', '.join(known)}"
        )
    return list(dict.fromkeys(known[word] for word in words))


def _band_names(bands: Sequence[Band], given: str | None, file: SourceFile) -> list[str]:
    if len(names := as_words(given)) == len(bands):
        return names
    if len(names) > 1:
        raise InputError(f"--layer gives {len(names)} names for {len(bands)} bands")
    own = [as_name(band.name or "") for band in bands]
    if not names and len({name.lower() for name in own if can_name_a_layer(name)}) == len(bands):
        return own
    if len(bands) == 1:
        return ["elevation" if _ELEVATION_FILE.search(file.name) else "value"]
    return [f"{names[0] if names else 'band'}_{band.number}" for band in bands]


def as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:60]


def can_name_a_layer(name: str) -> bool:
    try:
        return bool(check_name(name))
    except InputError:
        return False
