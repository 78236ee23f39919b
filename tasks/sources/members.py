"""The other files that a raster's pixels depend on: a VRT's members, an ENVI header, and so on."""

from collections.abc import Iterable
from contextlib import suppress

import rasterio

from subzarr.errors import InputError, SourceError
from subzarr.layout.targets import CONNECTIONS, concurrently, is_local
from subzarr.tasks.sources import access, names
from subzarr.tasks.sources.cut_files import check_whole
from subzarr.tasks.sources.files import Location, Stamped
from subzarr.tasks.sources.listing import Lister
from subzarr.tasks.sources.opening import Files, open_raster
from subzarr.tasks.sources.vrt import Member, Vrt

_FIRST_PIXEL = ((0, 1), (0, 1))  # some formats open their data only to read it
_DEEPEST = 16  # VRTs within VRTs
# These fetch rasters that no listing or header names, so a change or a failure would go unseen.
_CATALOGUE_DRIVERS = {
    "DAAS", "EEDAI", "GTI", "NGW", "OGCAPI", "PLMOSAIC", "STACIT", "STACTA", "WCS", "WMS", "WMTS",
}  # fmt: skip


def files_to_explore(location: Location) -> Files:
    """The files to open a raster with for the first time, so that `members_of` can follow."""
    return Files(location, {} if names.is_self_contained(location.name) else None)


def members_of(files: Files, raster: rasterio.DatasetReader) -> list[str]:
    """The URLs of the other files that GDAL reads for an open raster. Refuses a cut file.

    A VRT's come from `vrt_members`, once it is closed.
    """
    location = files.location
    check_whole(location, raster)
    if raster.driver in _CATALOGUE_DRIVERS:
        raise InputError(
            f"{location.name} is a {raster.driver} catalogue, whose rasters cannot be checked; "
            "name those rasters, or a VRT of them"
        )
    if names.is_vrt(location.url):
        return []
    if raster.driver == "VRT":
        archive = f"{files.path_of(location.url)}/"
        if not all(archive in name for name in raster.files):
            raise InputError(
                f"{location.name} is a VRT whose members cannot be checked; keep it outside any "
                "archive, under a name that ends in .vrt"
            )
        return []
    if not files.exploring:
        return []
    used = list(raster.files) if is_local(location.url) and location.form == "{}" else []
    if used:  # GDAL's own list is short of some files, and not every format works when traced
        with (
            suppress(SourceError),
            open_raster(files := Files(location, None, traced=True)) as again,
        ):
            again.read(1, window=_FIRST_PIXEL)
    else:
        raster.read(1, window=_FIRST_PIXEL)
    return [url for url in (*used, *files.opened) if url != location.url]


def vrt_members(url: str, lister: Lister, depth: int = 0) -> list[str]:
    """The URLs of the files that a VRT reads, at any depth."""
    if depth > _DEEPEST:
        raise InputError(f"{url} is among VRTs that name one another in a circle")

    def files_of(member: Member) -> list[str]:
        if names.is_vrt(member.url) and any(access.stamp(member.url)):
            return [member.url, *vrt_members(member.url, lister, depth + 1)]
        name = member.form.replace("{}", member.url)
        if member.raw or (names.is_self_contained(name) and not names.needs_a_real_file(name)):
            return [member.url]
        # A missing member fails only the columns that need it.
        if not (location := lister.locate(member.url)._replace(form=member.form)).version:
            return [member.url]
        with open_raster(files := files_to_explore(location)) as raster:
            return [member.url, *members_of(files, raster)]

    members = Vrt(url, access.fetch(url)).members
    threads = 1 if depth else threads_for(member.url for member in members)
    return [url for urls in concurrently(files_of, members, threads) for url in urls]


def stamp_members(urls: Iterable[str], lister: Lister) -> tuple[Stamped, ...]:
    """Each file as it is today, followed by its sidecars."""

    def stamps(url: str) -> list[Stamped]:
        found = lister.locate(url)
        sidecars = () if url.lower().endswith(names.SIDECARS) else found.sidecars
        return [(url, found.size, found.version), *sidecars]

    urls = list(dict.fromkeys(urls))
    found = concurrently(stamps, urls, threads_for(urls))
    return tuple(dict.fromkeys(stamp for some in found for stamp in some))


def threads_for(urls: Iterable[str]) -> int:
    """How many threads suit looking these files up."""
    return 4 if all(map(is_local, urls)) else CONNECTIONS
