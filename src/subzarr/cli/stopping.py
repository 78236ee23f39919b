"""Making Ctrl-C and SIGTERM end a command, and all that it started, within seconds."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

_GRACE_SECONDS = 3.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stop_on_signals() -> None:
    """Unwind as for Ctrl-C; if a blocked or sleeping thread holds that up, just leave."""
    if threading.current_thread() is not threading.main_thread():
        return
    listening, waking = os.pipe()
    os.set_blocking(waking, False)
    signal.set_wakeup_fd(waking, warn_on_full_buffer=False)  # fires under Prefect's handlers too
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)
    threading.Thread(target=_watch, args=[listening], daemon=True).start()


def _watch(listening: int) -> None:
    import psutil

    while (number := os.read(listening, 1)[0]) not in _SIGNALS:
        pass
    print(
        "\nStopping. What is written is kept; the same command resumes.",
        file=sys.stderr,
        flush=True,
    )
    time.sleep(_GRACE_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(128 + number)
