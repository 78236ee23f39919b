"""What the catalog knows of a source raster. These are stored as JSON, in snapshots."""

import ast
from typing import Any, NamedTuple

from subzarr.tasks.regrid.frames import Transform

LONLAT = "EPSG:4326"
# Raised when more is learnt from opening a file, so that recorded files are opened once again.
HEADER_EDITION = 2

Stamped = tuple[str, int, str]  # a file's URL, size and version


class Band(NamedTuple):
    number: int  # from 1
    dtype: str
    nodata: str | None = None  # as text, since JSON has no NaN
    scale: float = 1.0
    offset: float = 0.0
    name: str | None = None
    units: str | None = None


# Spelt out, since stores keep hashes of it: renaming a class or a field must not change it.
_BAND = "Band(number=%r, dtype=%r, nodata=%r, scale=%r, offset=%r, name=%r, units=%r)"


class _BandText(str):
    __repr__ = str.__str__  # without quotes


class Header(NamedTuple):
    crs: str
    transform: Transform
    shape: tuple[int, int]
    block: tuple[int, int]
    bands: tuple[Band, ...]  # without alpha
    box: tuple[float, float, float, float]
    extra_rows: int = 0  # copies of the last row, below `shape`
    alpha: tuple[Band, ...] = ()
    classes: tuple[int, ...] = ()  # the numbers of the bands that hold class codes
    shared_nodata: str = ""  # GDAL's NODATA_VALUES, which marks a gap by all the bands together


class Location(NamedTuple):
    """A raster as a listing finds it."""

    url: str
    form: str = "{}"  # GDAL's name for it, where {} stands for the file
    size: int = 0
    version: str = ""  # changes when its pixels may have
    sidecars: tuple[Stamped, ...] = ()
    public: bool = False  # read from AWS unsigned, whatever the environment says

    @property
    def name(self) -> str:
        return self.form.replace("{}", self.url)


class SourceFile(NamedTuple):
    location: Location
    header: Header
    members: tuple[Stamped, ...] = ()  # the other files that GDAL reads for it
    edition: int = 1
    touched: int = 0  # when its local files last changed, by the clock that cannot be set
    digest: str = ""  # of their bytes, kept once that clock has moved and their versions have not
    problem: str = ""  # why it could not be opened; its header is then only a guess

    @property
    def parts(self) -> list[Stamped]:
        """Every file that holds pixels, or says how to decode them."""
        where = self.location
        return [(where.url, where.size, where.version), *self._masks, *self.members]

    @property
    def _masks(self) -> list[Stamped]:
        return [
            sidecar for sidecar in self.location.sidecars if sidecar[0].lower().endswith(".msk")
        ]

    @property
    def content(self) -> str:
        """All that its pixels depend on. Other sidecars count only through what they say.

        Stores keep hashes of this text, so a change to it makes their columns stale.
        """
        where, header = self.location, self.header
        members = tuple((url, str((size, version))) for url, size, version in self.members)
        geometry = header.crs, header.transform, tuple(_BandText(_BAND % b) for b in header.bands)
        text = repr((where.name, where.size, where.version, self._masks, members, geometry))
        return text + header.shared_nodata + self.digest + self.problem


def from_json(content: Any) -> list[SourceFile]:
    def frozen(item: Any) -> Any:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    def file(location: Any, fields: Any, members: Any, *rest: Any) -> SourceFile:
        header = Header(*fields)
        bands, alpha = (tuple(Band(*b) for b in some) for some in (header.bands, header.alpha))
        if not rest:  # the first edition kept each member's size and version as one text
            members = tuple((url, *ast.literal_eval(stamp)) for url, stamp in members)
        return SourceFile(
            Location(*location), header._replace(bands=bands, alpha=alpha), members, *rest
        )

    return [file(*fields) for fields in frozen(content)]
