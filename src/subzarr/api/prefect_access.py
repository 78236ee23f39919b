"""Running a flow with no set-up.

The embedded server starts before anything heavy is imported, so that the two waits overlap.
"""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from subzarr.infra.prefect_server import Server, prefect_server
from subzarr.tasks.report import Report

_servers, _lock = list[Server](), threading.Lock()


def start_server() -> Server | None:
    """The embedded server, unless another is set up. It lasts as long as this process."""
    # Prefect's console log would repeat our report, with a traceback for every failed column.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    settings = sys.modules.get("prefect.settings")
    if settings.get_current_settings().api.url if settings else os.environ.get("PREFECT_API_URL"):
        return None
    with _lock:
        if not _servers or _servers[-1].process.poll() is not None:
            atexit.register((stack := ExitStack()).close)
            _servers.append(stack.enter_context(prefect_server()))
        return _servers[-1]


def run_flow(flow: Callable[..., Report], server: Server | None, **parameters: Any) -> Report:
    """Callers check the `parameters` first, so that no credential reaches Prefect."""
    from subzarr.flows.session import session
    from subzarr.tasks.regrid.warm_up import warm_up

    warm_up()
    gc.freeze()  # or every full collection walks all that the imports made
    try:
        with session(started=server):
            return flow(**parameters)
    finally:
        gc.unfreeze()
