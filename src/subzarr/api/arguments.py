"""Python's natural types as the text and models that flows take."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from subzarr.errors import InputError, describe
from subzarr.tasks.options import Execution, Model, Options

Sources = str | os.PathLike | Iterable[str | os.PathLike]
M = TypeVar("M", bound=Model)


def source_names(sources: Iterable[Sources]) -> list[str]:
    groups = ([given] if isinstance(given, str | os.PathLike) else given for given in sources)
    return [os.fspath(source) for group in groups for source in group]


def checked(model: type[M], values: Mapping[str, Any]) -> M:
    try:
        return model(**values)
    except ValidationError as error:
        raise InputError(describe(error)) from None


@contextmanager
def recipe_options(values: Mapping[str, Any]) -> Iterator[Options]:
    """A grid goes by its name, and a region that is not a file is kept in one meanwhile."""
    if grid := getattr(values.get("grid"), "name", None):
        values = {**values, "grid": grid}
    region = values.get("region")
    if region is None or isinstance(region, str | os.PathLike):
        yield checked(Options, values)
        return
    with tempfile.NamedTemporaryFile("w", suffix=".geojson") as file:
        json.dump(getattr(region, "__geo_interface__", region), file)
        file.flush()
        yield checked(Options, {**values, "region": file.name})


def execution_of(workers: int | None, batch: int | None, dask: str | None) -> Execution:
    return checked(Execution, {"workers": workers, "batch": batch, "dask": dask})


def time_as_text(time: Any) -> str | None:
    if isinstance(time, slice):
        return f"{time.start or ''}/{time.stop or ''}"
    return None if time is None else str(time)
