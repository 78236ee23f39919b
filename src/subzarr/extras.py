"""Parts that need an optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from subzarr.errors import InputError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put around imports, so that a missing package is named with the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}: install subzarr with its `{extra}` extra"
        ) from None
