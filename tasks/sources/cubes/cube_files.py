"""A cube's variables as source files, and their pixels."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from subzarr.errors import InputError, SourceError, some
from subzarr.methods.overlaps import Pixels
from subzarr.tasks.sources import zarr_stores
from subzarr.tasks.sources.cubes import copies, formats
from subzarr.tasks.sources.cubes.opening import Groups, open_cube
from subzarr.tasks.sources.cubes.placing import Context, Plane
from subzarr.tasks.sources.cubes.values import ABOUT_STORAGE, Meaning
from subzarr.tasks.sources.cubes.variables import describe, fields_in, steps_in
from subzarr.tasks.sources.cut_files import check_netcdf_whole
from subzarr.tasks.sources.files import (
    HEADER_EDITION,
    LONLAT,
    Header,
    Location,
    SourceFile,
    Variable,
    without_subdataset,
)
from subzarr.tasks.sources.footprints import NOWHERE
from subzarr.tasks.sources.pieces import Piece, Reading

_UNPLACED = Header(LONLAT, (1, 0, 0, 0, 1, 0), (1, 1), (1, 1), (), NOWHERE)
_VALUES_AT_ONCE = 1 << 24
_DECODING = ABOUT_STORAGE - {"actual_range"}


def read_cube(
    location: Location, engine: str, source_crs: str | None, revised: Collection[str] = ()
) -> list[SourceFile]:
    """One for each variable on the ground. `revised` ones are read, to tell which steps changed."""
    cube, wanted = without_subdataset(location)
    if engine == formats.CLASSIC:
        copy = copies.on_disk(cube) if formats.is_zipped(cube) else None
        check_netcdf_whole(cube, copy.path if copy else None)
    files, offered = [], []
    with open_cube(cube, engine) as groups:
        for about, array, plane, context in _fields(groups, engine):
            offered.append(about.name)
            if wanted in (None, about.name, about.name.rpartition("/")[2]):
                file = _described(location, about, array, plane, context, source_crs)
                if file.steps and (engine == formats.ZARR or about.name in revised):
                    file = file._replace(versions=_step_versions(file, array))
                files.append(file)
    if not offered:
        raise InputError(
            f"{cube.name} has no variable with coordinates of longitude and latitude, or of x and y"
        )
    if not files:
        raise InputError(f"{cube.name} has no variable {wanted!r}; it has {some(offered, 20)}")
    return files


def _fields(groups: Groups, engine: str) -> Iterator[tuple[Variable, Any, Any, Context]]:
    for path, dataset in groups.items():
        context = _context(groups, path)
        for name, plane in fields_in(dataset, context):
            full = name if engine == formats.GRIB else f"{path}/{name}".lstrip("/")
            yield Variable(full, engine), dataset.variables[name], plane, context


def _context(groups: Groups, path: str) -> Context:
    """A group's variables, and those of the groups above it."""
    above = sorted(other for other in groups if f"{path}/".startswith(f"{other}/".lstrip("/")))
    return {name: v for other in above for name, v in groups[other].variables.items()}


def _described(
    location: Location,
    about: Variable,
    array: Any,
    plane: Plane | InputError,
    context: Context,
    source_crs: str | None,
) -> SourceFile:
    steps: tuple[int, ...] = ()
    try:
        if isinstance(plane, InputError):
            raise plane
        header = describe(about, array, plane, context, source_crs)
        if header.variable and header.variable.time:
            steps, calendar = steps_in(context[header.variable.time])
            header = header._replace(variable=header.variable._replace(calendar=calendar))
    except InputError as error:
        header = _UNPLACED._replace(variable=about._replace(refusal=str(error)))
    return SourceFile(location, header, edition=HEADER_EDITION, steps=steps)


def _step_versions(file: SourceFile, array: Any) -> tuple[int, ...]:
    """From a Zarr store's listing, or else from the values themselves."""
    variable = file.header.variable
    assert variable
    if len(variable.dims) - 2 == len(variable.axes):  # its one date is not a dimension
        return ()
    stored_as = sorted((k, str(v)) for k, v in array.attrs.items() if k in _DECODING)
    seed = xxh3_64_intdigest(repr((file.header.place, variable.dims, stored_as)).encode())
    time, count = variable.dims[0], len(file.steps)
    if variable.engine == formats.ZARR:
        along = array.get_axis_num(time)
        length = (array.encoding.get("shards") or array.encoding["chunks"])[along]
        chunks = zarr_stores.chunk_versions(file.location, variable.name, along)
        texts = (f"{chunks.get(i // length)} {i}".encode() for i in range(count))
        return tuple(xxh3_64_intdigest(text, seed) for text in texts)
    versions, at_once = list[int](), max(_VALUES_AT_ONCE * count // array.size, 1)
    for start in range(0, count, at_once):
        steps = array.isel({time: slice(start, start + at_once)}).transpose(time, ...).values
        versions += [xxh3_64_intdigest(step.tobytes(), seed) for step in steps]
    return tuple(versions)


def decode_cube(piece: Piece, reading: Reading) -> Pixels:
    """`reading.bands` are the numbers of planes."""
    file, variable = piece.file, piece.file.header.variable
    assert variable
    path, _, name = variable.name.rpartition("/")
    path = name if variable.engine == formats.GRIB else path
    cube = without_subdataset(file.location)[0]
    with open_cube(cube, variable.engine, None if path else "") as groups:
        context = _context(groups, path)
        _check_unchanged(file, variable, context.get(name), context, reading.bands)
        meaning = Meaning(file.name, context[name])
        stored = meaning.read(variable.dims, piece, reading.bands)
    return meaning.pixels(stored, reading)


def _check_unchanged(
    file: SourceFile, variable: Variable, array: Any, context: Context, planes: Sequence[int]
) -> None:
    """A file that was rewritten since it was listed could give one step's values for another's."""
    shape = [*(len(axis.values) for axis in variable.axes), *file.header.shape]
    same = array is not None and [array.sizes.get(d) for d in variable.dims[-len(shape) :]] == shape
    if same and len(file.steps) > 1:
        places = sorted({(plane - 1) // math.prod(shape[:-2]) for plane in planes})
        time = context[variable.time]
        same = places[-1] < time.size and [*steps_in(time, places)[0]] == [
            file.steps[i] for i in places
        ]
    if not same:
        raise SourceError(f"{file.name} has changed since it was listed; run again")
