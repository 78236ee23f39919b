"""Parts that need an optional dependency."""

import importlib
from typing import Any

from subzarr.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}: install subzarr with its `{extra}` extra"
        ) from None
