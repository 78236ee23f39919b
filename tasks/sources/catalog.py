"""Every source raster as it is today, in the order in which later ones win."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from subzarr.errors import InputError, SourceError
from subzarr.extras import needs_extra
from subzarr.layout.targets import concurrently
from subzarr.tasks.sources import copernicus, headers
from subzarr.tasks.sources.cubes import formats
from subzarr.tasks.sources.files import HEADER_EDITION, Location, SourceFile
from subzarr.tasks.sources.listing import Lister
from subzarr.tasks.sources.members import stamp_members, threads_for
from subzarr.tasks.sources.versions import last_touched

MAX_FILES = 1_000_000


def catalog(
    sources: Sequence[str],
    mirror: str | None,
    source_crs: str | None,
    known: Sequence[SourceFile],
    series: Collection[str] = (),
) -> tuple[list[SourceFile], list[str]]:
    """The rasters and variables, and the sources that name none.

    `known` files are reopened only if changed. `series` are the variables that have been stored.
    """
    found: dict[str, Location | SourceFile] = {}
    lister, barren = Lister(), []
    for source in sources:
        preset = copernicus.PRESETS.get(source)
        items = copernicus.tiles(preset, mirror) if preset else lister.rasters(source)
        if not items and not lister.is_sidecar(source):
            barren.append(source)
        for item in items:
            found.pop(item.name, None)  # a file named twice takes its later place
            found[item.name] = item
        if len(found) > MAX_FILES:
            raise InputError(f"the sources hold over {MAX_FILES:,} rasters; join some in a VRT")
    before = defaultdict(list)
    for file in (file for file in known if not file.gone):
        before[file.location.name].append(file)

    def describe(location: Location) -> list[SourceFile]:
        old = before.get(location.name, [])
        try:
            if not (engine := formats.engine_for(location)):
                return [headers.read_header(location, source_crs, lister)]
            with needs_extra("grib" if engine == formats.GRIB else "netcdf", location.name):
                from subzarr.tasks.sources.cubes.cube_files import read_cube

            return read_cube(location, engine, source_crs, series if old else ())
        except SourceError as error:
            # If we know where it lies, only its own columns need fail.
            tile = copernicus.header_from_name(location.url)
            guesses = [file.header for file in old] or ([tile] if tile else [])
            if not guesses or any(file.steps for file in old):
                raise InputError(f"{error}; mend the file or leave it out") from None
            return [SourceFile(location, guess, problem=str(error)) for guess in guesses]

    described = {name: [item] for name, item in found.items() if isinstance(item, SourceFile)}
    unopened = [item for item in found.values() if isinstance(item, Location)]
    for location in unopened:
        if (old := before.get(location.name)) and _still_describes(old[0], location, lister):
            described[location.name] = old
    unopened = [location for location in unopened if location.name not in described]
    opened = concurrently(describe, unopened, threads_for(location.url for location in unopened))
    described |= zip((location.name for location in unopened), opened, strict=True)
    files = [file for name in found for file in described[name]]
    return list({file.name: file for file in files}.values()), barren


def _still_describes(old: SourceFile, location: Location, lister: Lister) -> bool:
    if (old.edition, old.location, old.touched) != (HEADER_EDITION, location, last_touched(old)):
        return False
    urls = [url for url, _, _ in old.members]
    return not urls or stamp_members(urls, lister) == old.members
