"""Parts that need an optional dependency."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from subzarr.errors import InputError


@contextmanager
def needs_extra(extra: str, what: str = "this") -> Iterator[None]:
    """Put around imports, so that a missing package is named with the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        lines = (line for line in requires("subzarr") or () if f'extra == "{extra}"' in line)
        packages = " ".join(re.split(r"[^\w-]", line)[0] for line in lines)
        raise InputError(
            f"{what} needs {error.name}: install subzarr with its `{extra}` extra, "
            f"or run `pip install {packages}`"
        ) from None
