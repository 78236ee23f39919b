"""What a user asks of a build. It is a flow parameter, so it holds no secrets."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import BaseModel, ConfigDict, Field, field_validator

State = Literal[
    "planned", "current", "empty", "missing", "stale", "damaged", "unrecorded", "unplanned"
]


def as_text(value: Any) -> str | None:
    """An argument as it would be typed on the command line."""
    if hasattr(value, "to_wkt"):  # a CRS, whose own text may be that of a near match
        return str(value.to_wkt())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def as_words(value: Any) -> list[str]:
    """From a list, or from text with commas between."""
    return [word.strip() for word in (as_text(value) or "").split(",") if word.strip()]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Options(Model):
    """What is left out comes from the store's recipe, or else suits the sources.

    A list may be given for text with commas between, and a path for a file's name.
    """

    level: int | None = Field(default=None, ge=0)
    """The grid level. By default, the coarsest whose cells are as small as the pixels."""
    ancestor_level: int | None = Field(default=None, ge=0)
    """The level whose subtrees are the columns. By default, columns have under a million cells."""
    grid: str | None = None
    """igeo7 (the default), igeo7-sphere, healpix, healpix-wgs84 or h3."""
    layer: str | None = None
    """The layer's name; for several bands or variables, a name each, or one prefix."""
    bbox: str | None = None
    """WEST,SOUTH,EAST,NORTH in degrees: only columns that meet this box."""
    region: str | None = None
    """A GeoJSON file: only columns that meet its polygons."""
    mirror: str | None = None
    """A copy of the Copernicus bucket, to read in its place."""
    method: str | None = None
    """One or more of mean, nearest, bilinear, mode, min, max, sum, std and fractions, with commas
    between. By default mean, or mode for classes."""
    classes: str | None = None
    """Those that `fractions` counts. By default, all in the file's table, or in its pixels."""
    min_coverage: float | None = Field(default=None, ge=0, le=1)
    """How much of a cell valid pixels must cover: 0.5, but 0 for sum, nearest and bilinear."""
    coverage: bool | None = None
    """Add a layer with the part of each cell that valid pixels cover."""
    bands: str | None = None
    """Band numbers from 1, or names, with commas between. By default, all but alpha."""
    variables: str | None = None
    """Those to take from NetCDF, HDF5, Zarr or GRIB, with commas between. By default, all."""
    time_from_name: str | None = None
    """Make a series, with each file's date where its name has this form, such as %Y.%m.%d."""
    scale: float | None = Field(default=None, allow_inf_nan=False)
    """Multiply stored values by this, in place of the file's own scale."""
    offset: float | None = Field(default=None, allow_inf_nan=False)
    """Then add this, in place of the file's own offset."""
    # As typed, or the command line would take `none` for a missing option.
    nodata: Annotated[str | None, Parameter(converter=lambda _, typed: typed[0].value)] = None
    """Raw pixel values that mark gaps, besides those declared; `none` says the rest are data."""
    mosaic: bool | None = None
    """The sources are one field, even where later ones hide an earlier one wholly."""
    source_crs: str | None = None
    """The CRS of files that have none."""
    profile: str | None = None
    """default, unsharded, fast, archival, julia, or a TOML file."""
    precision: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Store whole steps of this size. Lossy: a value moves by up to half a step."""
    overviews: str | None = None
    """Coarser levels to store as well, with commas between."""

    @field_validator(
        "layer",
        "bbox",
        "method",
        "classes",
        "bands",
        "variables",
        "nodata",
        "overviews",
        "region",
        "mirror",
        "profile",
        "source_crs",
        mode="before",
    )
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return as_text(value)


class Execution(Model):
    """How a run is spread out. None of this changes a stored bit."""

    workers: int | None = Field(default=None, ge=1, le=1024)
    """Columns computed at once. By default, one a core."""
    batch: int | None = Field(default=None, ge=1, le=10_000)
    """Columns in one task run. By default one, or more where that would swamp Prefect."""
    dask: str | None = None
    """A Dask scheduler's address, or `local`."""
