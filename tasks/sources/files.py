"""What the catalog knows of a source raster. These are stored as JSON, in snapshots."""

from typing import Any, NamedTuple

from subzarr.tasks.regrid.frames import Transform

LONLAT = "EPSG:4326"


class Band(NamedTuple):
    number: int  # from 1
    dtype: str
    nodata: str | None = None  # as text, since JSON has no NaN
    scale: float = 1.0
    offset: float = 0.0
    name: str | None = None
    units: str | None = None


class Header(NamedTuple):
    crs: str
    transform: Transform
    shape: tuple[int, int]
    block: tuple[int, int]
    bands: tuple[Band, ...]  # without alpha
    box: tuple[float, float, float, float]
    extra_rows: int = 0  # copies of the last row, below `shape`


class Location(NamedTuple):
    """A raster as a listing finds it."""

    url: str
    form: str = "{}"  # GDAL's name for it, where {} stands for the file
    size: int = 0
    version: str = ""  # changes when its pixels may have
    sidecars: tuple[tuple[str, int, str], ...] = ()  # URL, size and version of each
    public: bool = False  # read from AWS unsigned, whatever the environment says

    @property
    def name(self) -> str:
        return self.form.replace("{}", self.url)


class SourceFile(NamedTuple):
    location: Location
    header: Header
    members: tuple[tuple[str, str], ...] = ()  # URL and version of each file that a VRT reads

    @property
    def content(self) -> str:
        """All that its pixels depend on. Sidecars count only through what they say."""
        where = self.location
        masks = [sidecar for sidecar in where.sidecars if sidecar[0].lower().endswith(".msk")]
        geometry = self.header.crs, self.header.transform, self.header.bands
        return repr((where.name, where.size, where.version, masks, self.members, geometry))


def from_json(content: Any) -> list[SourceFile]:
    def frozen(item: Any) -> Any:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    def header(crs: str, transform: Any, shape: Any, block: Any, bands: Any, *rest: Any) -> Header:
        return Header(crs, transform, shape, block, tuple(Band(*band) for band in bands), *rest)

    return [SourceFile(Location(*a), header(*b), members) for a, b, members in frozen(content)]
