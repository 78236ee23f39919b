"""The files that a VRT names. GDAL would fetch them by itself, unseen and with other settings."""

import posixpath
from collections.abc import Callable
from typing import NamedTuple
from xml.etree import ElementTree

from subzarr.errors import InputError, SourceError
from subzarr.layout.targets import is_local
from subzarr.tasks.sources import names


class Member(NamedTuple):
    url: str
    form: str  # GDAL's name for it, where {} stands for the file
    raw: bool  # bare pixels that the VRT describes, and no raster by itself


class Vrt:
    def __init__(self, url: str, data: bytes) -> None:
        try:
            self._root = ElementTree.fromstring(data)
        except ElementTree.ParseError as error:
            raise SourceError(f"cannot read {url}: it is not whole XML ({error})") from None
        self._members = {}
        for parent in self._root.iter():
            for element in parent:
                if element.tag.lower() in ("sourcefilename", "sourcedataset"):
                    raw = parent.get("subClass") == "VRTRawRasterBand"
                    self._members[element] = _member(url, element, raw)
                elif element.tag == "OOI" and element.get("key", "").upper() == "NUM_THREADS":
                    element.text = "1"  # see `opening`

    @property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(self._members.values()))

    def rewritten(self, path_of: Callable[[str], str]) -> bytes:
        """The XML, naming `path_of(url)` in place of each member's file."""
        for element, member in self._members.items():
            element.text = member.form.replace("{}", path_of(member.url))
            element.attrib = {"relativeToVRT": "0", "shared": "0"}
        return ElementTree.tostring(self._root)


def _member(vrt: str, element: ElementTree.Element, raw: bool) -> Member:
    flags = {key.lower(): value.lower() for key, value in element.attrib.items()}
    relative = flags.get("relativetovrt", str(int(raw))) in ("1", "true", "yes")
    url, form = names.split((element.text or "").strip())
    if relative and is_local(url) and not url.startswith("/"):
        protocol, separator, path = vrt.partition("?")[0].rpartition("://")
        url = protocol + separator + posixpath.normpath(f"{posixpath.dirname(path)}/{url}")
    try:
        url, form = names.resolve(name := form.replace("{}", url))
    except InputError as error:
        raise InputError(f"in {vrt}: {error}") from None
    if names.needs_a_real_file(name) and not is_local(url):
        raise InputError(
            f"{vrt} names {name}; copy a NetCDF or HDF file to disk to use it in a VRT"
        )
    return Member(url, form, raw)
