"""A real MinIO on loopback, with generated keys and one bucket."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from subzarr.cache import user_cache_folder
from subzarr.errors import InputError, SubzarrError
from subzarr.extras import needs_extra
from subzarr.layout.targets import filesystem

_START_SECONDS = 60
# The shell ends MinIO when our end of its stdin closes, however this process dies.
_TETHER = '"$@" & server=$!; exec 3<&0; (read _ <&3; kill -9 $server) & wait $server'


def find_minio() -> str:
    """The program on PATH, or else conda-forge's, installed once into the user's cache."""
    if found := shutil.which("minio"):
        return found
    home = user_cache_folder() / "minio"
    if not home.exists():
        with needs_extra("minio"):
            import rattler

        async def install(prefix: str) -> None:
            packages = await rattler.solve(
                ["conda-forge"], ["minio-server"], virtual_packages=rattler.VirtualPackage.detect()
            )
            await rattler.install(packages, target_prefix=prefix, show_progress=False)

        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as prefix:
            try:
                asyncio.run(install(prefix))
            except Exception as error:  # rattler's errors share no base
                raise SubzarrError(f"no minio on PATH, and installing it failed: {error}") from None
            Path(shutil.copy(Path(prefix, "bin", "minio"), prefix)).replace(home)
    return str(home)


class Minio:
    """Runs inside a `with`. It can be stopped and started again on the same port and data."""

    def __init__(self, folder: Path, bucket: str = "subzarr", port: int = 0) -> None:
        self.folder, self.bucket = folder, bucket
        self.key, self.secret = secrets.token_hex(10), secrets.token_hex(20)
        try:
            with socket.create_server(("127.0.0.1", port)) as probe:
                self.port: int = probe.getsockname()[1]
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot use port {port}: {error}") from None
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def storage_options(self) -> dict[str, Any]:
        return {
            "endpoint_url": self.endpoint,
            "key": self.key,
            "secret": self.secret,
            "anon": False,
        }

    @property
    def fs(self) -> Any:
        return filesystem("s3://", self.storage_options)[0]

    def __enter__(self) -> Self:
        self.start()
        try:
            if not self.fs.exists(self.bucket):
                self.fs.call_s3("create_bucket", Bucket=self.bucket)
        except OSError as error:
            self.stop()
            raise InputError(f"cannot make the bucket {self.bucket}: {error}") from None
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = {
            "MINIO_ROOT_USER": self.key, "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off",
        }  # fmt: skip
        command = [find_minio(), "server", "--quiet", "--address", f"127.0.0.1:{self.port}"]
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *command, str(self.folder.absolute())],
                env=os.environ | settings, stdin=subprocess.PIPE, stdout=log, stderr=log,
                start_new_session=True,
            )  # fmt: skip
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            deadline = time.monotonic() + _START_SECONDS
            while self.process.poll() is None and time.monotonic() < deadline:
                with (
                    suppress(OSError),
                    direct.open(f"{self.endpoint}/minio/health/cluster", timeout=2),
                ):
                    return
                time.sleep(0.05)
            self.stop()
            log.seek(0)
            raise SubzarrError(
                f"MinIO did not start: {log.read().decode(errors='replace').strip()}"
            )

    def stop(self) -> None:
        if self.process:
            self.process.communicate()
            self.process = None
