"""What the catalog knows of a source raster, or of one variable of a cube."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from subzarr.layout.format.dates import GREGORIAN
from subzarr.layout.format.dimensions import Dimension
from subzarr.tasks.regrid.frames import Transform

LONLAT = "EPSG:4326"
# Raised when more is learnt from opening a file, so that recorded files are opened once again.
HEADER_EDITION = 2

_SUBDATASET = re.compile(r'(?:NETCDF|HDF5|ZARR):"(.+)":(.+)')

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


class Variable(NamedTuple):
    """What a cube's variable has besides its one band. It is read as a stack of planes."""

    name: str  # with its group's path
    engine: str = ""
    dims: tuple[str, ...] = ()  # in the planes' order: time if it has that, axes, rows, columns
    axes: tuple[Dimension, ...] = ()
    time: str = ""  # the coordinate that holds its dates
    calendar: str = GREGORIAN
    attributes: str = "{}"  # as JSON
    refusal: str = ""  # why it cannot be regridded, which matters only if it is wanted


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
    edges: tuple[tuple[float, ...], ...] = ()  # of uneven columns and rows, as in `Edges`
    variable: Variable | None = None

    @property
    def place(self) -> Hashable:
        """Equal for headers whose pixels lie alike."""
        return self.crs, self.transform, self.shape, self.extra_rows, self.edges


class Location(NamedTuple):
    """A raster as a listing finds it."""

    url: str
    form: str = "{}"  # GDAL's name for it, where {} stands for the file
    size: int = 0
    version: str = ""  # changes when its pixels may have
    sidecars: tuple[Stamped, ...] = ()
    public: bool = False  # read from AWS unsigned, whatever the environment says
    is_zarr: bool = False  # a folder, whose size and version stand for all its objects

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
    steps: tuple[int, ...] = ()  # its dates, in the order of its planes
    versions: tuple[int, ...] = ()  # of each step, where those can be told apart
    identity: int = 0  # the hash of its `content` when that last changed, so that it can move
    checksum: str = ""  # of its bytes, by which a copy of it is known
    gone: bool = False  # whether the store alone now has its steps

    @property
    def name(self) -> str:
        variable = self.header.variable
        if not variable:
            return self.location.name
        return f"{without_subdataset(self.location)[0].name}:{variable.name}"

    @property
    def fingerprint(self) -> int:
        return self.identity or xxh3_64_intdigest(self.content.encode())

    @property
    def step_versions(self) -> tuple[int, ...]:
        return self.versions or (self.fingerprint,) * len(self.steps)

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
        variable = header.variable.name if header.variable else ""
        return text + header.shared_nodata + variable + self.digest + self.problem


def without_subdataset(location: Location) -> tuple[Location, str | None]:
    """A cube's file, and the variable in a name such as `NETCDF:"file.nc":sst`."""
    if location.form != "{}" and (match := _SUBDATASET.fullmatch(location.form)):
        return location._replace(form=match[1]), match[2].strip("/")
    return location, None
