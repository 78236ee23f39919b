"""Storage profiles: ordered rules that choose an array's chunks and codecs."""

import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from subzarr.errors import InputError, describe
from subzarr.layout.format.codecs import Shuffle
from subzarr.layout.grid.registry import DEFAULT_GRID

Compressor = Literal["blosc-zstd", "blosc-lz4", "zstd", "gzip", "none"]


class Rule(BaseModel):
    """Matches arrays by patterns. What it leaves unsaid comes from the profile's base."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dtype: str = "*"
    dimensions: tuple[str, ...] | None = None
    sharded: bool | None = None
    chunk_depth: int | None = Field(default=None, ge=2, le=12)  # of the subtree in an inner chunk
    compressor: Compressor | None = None
    level: int | None = Field(default=None, ge=1, le=22)
    shuffle: Shuffle | None = None
    checksum: bool | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.level or 0) > 9 and self.compressor != "zstd":
            raise ValueError('a level above 9 needs compressor = "zstd"')
        if not any(fnmatchcase(np.dtype(code).name, self.dtype) for code in "bBhHiIqQfd"):
            raise ValueError(f"dtype {self.dtype!r} matches no type; try float32, int* or *")
        names = ("ancestor", "subzone", *(f"subzone_ovr{level}" for level in range(30)))
        if not any(
            self.matches(None, each) for each in [names[:1], *((names[0], n) for n in names[1:])]
        ):
            raise ValueError(f'dimensions {self.dimensions} match no array; try ["ancestor", "*"]')
        return self

    def matches(self, dtype: np.dtype | None, dimensions: tuple[str, ...]) -> bool:
        patterns = dimensions if self.dimensions is None else self.dimensions
        return (
            (dtype is None or fnmatchcase(dtype.name, self.dtype))
            and len(patterns) == len(dimensions)
            and all(map(fnmatchcase, dimensions, patterns))
        )


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    base: Literal["default", "unsharded", "fast", "archival", "julia"] = "default"
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.zarr_format == 2 and any(rule.sharded or rule.checksum for rule in self.rules):
            raise ValueError("the julia base is Zarr v2, which takes no `sharded` or `checksum`")
        return self

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True) if self.rules else self.base

    @property
    def zarr_format(self) -> Literal[2, 3]:
        return 2 if self.base == "julia" else 3

    @property
    def grid(self) -> str:
        """The grid to use where none is named."""
        return "sphere" if self.base == "julia" else DEFAULT_GRID

    def choose(self, dtype: np.dtype, dimensions: tuple[str, ...], is_series: bool = False) -> Rule:
        """The first rule that matches, completed from the base."""
        first = next((rule for rule in self.rules if rule.matches(dtype, dimensions)), Rule())
        # A series costs so little to regrid that zstd would be a third of its work.
        base = "fast" if is_series and self.base == "default" and not first.level else self.base
        return BUILT_IN[self.base if first.compressor else base].model_copy(
            update=first.model_dump(exclude_none=True)
        )


_DEFAULT = Rule(sharded=True, compressor="blosc-zstd", level=1, shuffle="shuffle", checksum=True)


def _like_default(**changes: Any) -> Rule:
    return _DEFAULT.model_copy(update=changes)


BUILT_IN = {
    "default": _DEFAULT,
    "unsharded": _like_default(sharded=False),
    "fast": _like_default(compressor="blosc-lz4", level=5),
    "archival": _like_default(sharded=False, level=9),  # Blosc's 9 is zstd's highest
    "julia": _like_default(sharded=False, compressor="blosc-lz4", level=5, checksum=False),
}


def load_profile(profile: str | os.PathLike[str] | Profile) -> Profile:
    """A built-in profile by name, or a TOML file."""
    if isinstance(profile, Profile):
        return profile
    try:
        if profile in BUILT_IN:
            return Profile.model_validate({"base": profile})
        # A file must name its base, so that an empty one is not taken for the default.
        return Profile.model_validate(
            {"base": None} | tomllib.loads(Path(profile).read_text("utf-8-sig"))
        )
    except OSError as error:
        raise InputError(
            f"profile {profile}: {error.strerror}; give a TOML file or one of {', '.join(BUILT_IN)}"
        ) from None
    except ValidationError as error:
        raise InputError(f"profile {profile}: {describe(error)}") from None
    except ValueError as error:
        raise InputError(f"profile {profile}: {error}") from None
