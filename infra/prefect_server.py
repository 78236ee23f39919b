"""A Prefect server of our own, on loopback, for as long as this process lives.

Prefect's temporary server loses task records, prints tracebacks as it stops, and outlives a
killed client. This one batches its records, logs to a file, and ends when its stdin closes. It
can read secrets and start flows, so it wants a fresh password and answers no foreign web page.
"""

import fcntl
import gc
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from subzarr.credentials import redact
from subzarr.errors import SubzarrError, some

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
}


class Server:
    def __init__(
        self, url: str, password: str, process: subprocess.Popen[bytes], log: IO[bytes]
    ) -> None:
        self.url, self.password, self.process, self._log = url, password, process, log
        self._ready = False

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        self._ready = self._ready or bool(self.process.stdout.readline())
        if not self._ready:
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()
            # The error comes before a traceback's last lines, when it is one of a chain or group.
            errors = re.findall(r"^[\s|]*([\w.]*(?:Error|Exception)\b.*)$", log, re.M)
            shown = list(dict.fromkeys(errors)) or log.splitlines()[-5:]
            raise SubzarrError(redact("Prefect's server did not start:\n" + some(shown, 5, "\n")))


@contextmanager
def prefect_server(scheduling: bool = False) -> Iterator[Server]:
    """Start it, without waiting for it. With `scheduling` it has every service, and the UI."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile() as log:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        url, password = f"{origin}/api", f"subzarr:{secrets.token_urlsafe(24)}"
        own = {
            "PREFECT_UI_API_URL": url,
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(int(scheduling))],
            env={**os.environ, **_SETTINGS, **own},
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the client, which still has states to report
        )
        listener.close()
        with process:
            server = Server(url, password, process, log)
            try:
                yield server
            finally:
                server.stop()


def _serve(descriptor: int, scheduling: bool) -> None:
    servers: list[Any] = []

    def stop_with_parent() -> None:
        sys.stdin.buffer.read()
        for server in servers:
            server.should_exit = True
            time.sleep(3 * server.started)
        os._exit(0)

    threading.Thread(target=stop_with_parent, daemon=True).start()

    gc.disable()  # start-up makes only long-lived objects, and is a tenth quicker this way
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    class Announcing(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            home = get_current_settings().home
            home.mkdir(parents=True, exist_ok=True)
            with (home / "subzarr.lock").open("w") as lock:
                fcntl.flock(
                    lock, fcntl.LOCK_EX
                )  # two servers must not migrate one database at once
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            if self.started:
                print("ready", flush=True)

    app = create_app(ephemeral=not scheduling, final=True)
    servers.append(Announcing(uvicorn.Config(app, log_level="error", lifespan="on")))
    servers[0].run([socket.socket(fileno=descriptor)])
    os._exit(0)  # an orderly exit of the interpreter takes a second


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "1")
