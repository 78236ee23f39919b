"""Every source raster as it is today, in the order in which later ones win."""

from collections.abc import Sequence

from subzarr.errors import InputError, SourceError
from subzarr.layout.targets import CONNECTIONS, concurrently, is_local
from subzarr.tasks.sources import access, copernicus, headers
from subzarr.tasks.sources.files import Location, SourceFile
from subzarr.tasks.sources.listing import Lister

MAX_FILES = 1_000_000


def catalog(
    sources: Sequence[str], mirror: str | None, source_crs: str | None, known: Sequence[SourceFile]
) -> tuple[list[SourceFile], list[str]]:
    """The rasters, and the sources that name none. `known` files are reopened only if changed."""
    found: dict[str, Location | SourceFile] = {}
    lister, barren = Lister(), []
    for source in sources:
        preset = copernicus.PRESETS.get(source)
        items = copernicus.tiles(preset, mirror) if preset else lister.rasters(source)
        if not items and not lister.is_sidecar(source):
            barren.append(source)
        for item in items:
            name = item.location.name if isinstance(item, SourceFile) else item.name
            found.pop(name, None)  # a file named twice takes its later place
            found[name] = item
        if len(found) > MAX_FILES:
            raise InputError(f"the sources hold over {MAX_FILES:,} rasters; join some in a VRT")
    before = {file.location.name: file for file in known}

    def describe(location: Location) -> SourceFile:
        if old := before.get(location.name):
            members = headers.stamp_members(url for url, _ in old.members)
            if (location, members) == (old.location, old.members):
                return old
        try:
            return headers.read_header(location, source_crs)
        except SourceError as error:
            # If we know where it lies, only its own columns need fail.
            if not (header := old.header if old else copernicus.header_from_name(location.url)):
                raise InputError(f"{error}; mend the file or leave it out") from None
            return SourceFile(location, header, old.members if old else ())

    unopened = [item for item in found.values() if isinstance(item, Location)]
    found |= {
        file.location.name: file for file in concurrently(describe, unopened, _threads(unopened))
    }
    return [file for file in found.values() if isinstance(file, SourceFile)], barren


def with_versions(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Look up the files that were known only by name."""

    def look_up(file: SourceFile) -> SourceFile:
        if (where := file.location).version or where.size:
            return file
        size, version = access.stamp(where.url, where.public)
        return file._replace(location=where._replace(size=size, version=version))

    if all(file.location.version or is_local(file.location.url) for file in files):
        return list(map(look_up, files))
    return concurrently(look_up, files)


def _threads(locations: Sequence[Location]) -> int:
    return 4 if all(is_local(location.url) for location in locations) else CONNECTIONS
