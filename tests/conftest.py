import os
import tempfile
import uuid
from typing import NamedTuple

import pytest
from hypothesis import settings

# Before Prefect or botocore is imported: nothing may reach past loopback, or the user's own set-up.
for name in [
    name
    for name in os.environ
    if name.startswith(("AWS_", "PREFECT_", "FSSPEC_", "AZURE_", "GOOGLE_", "SLURM_"))
]:
    if name != "AWS_CA_BUNDLE":
        del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="subzarr-tests-", ignore_cleanup_errors=True)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    DO_NOT_TRACK="1",
    PREFECT_HOME=_home.name,
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    PROJ_NETWORK="OFF",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # which would call Google, past any endpoint
    OPENBLAS_NUM_THREADS="1",
)
os.environ.pop("SUBZARR_STORE_OPTIONS", None)
os.environ.pop("SUBZARR_SOURCE_OPTIONS", None)

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from subzarr.infra.minio import Minio

    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    """A fresh prefix on MinIO, reached through the standard AWS variables."""
    import s3fs

    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()  # instances keep the environment that they first saw
    yield f"s3://{minio.bucket}/{uuid.uuid4().hex}"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def proxy(s3, minio, monkeypatch):
    """Puts a proxy that counts and spoils requests in front of MinIO."""
    from tests.proxy import Proxy

    with Proxy(minio.port) as between:
        monkeypatch.setenv("AWS_ENDPOINT_URL", between.endpoint)
        yield between


@pytest.fixture(params=["disk", "minio"])
def anywhere(request, tmp_path):
    return str(tmp_path / "store") if request.param == "disk" else request.getfixturevalue("s3")


@pytest.fixture(scope="session")
def prefect_api():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from subzarr.infra.prefect_server import prefect_server

    with prefect_server(scheduling=True) as server:
        server.wait_until_ready()
        yield {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.password}
        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture
def prefect(prefect_api, monkeypatch):
    """A real Prefect server, for flows here and in child processes. Gives a client."""
    from prefect import get_client
    from prefect import settings as known

    for name, value in prefect_api.items():
        monkeypatch.setenv(name, value)
    changes = {getattr(known, name): value for name, value in prefect_api.items()}
    with known.temporary_settings(changes), get_client(sync_client=True) as client:
        yield client


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process."""
    from subzarr.cli import run, running

    monkeypatch.setattr(running, "stop_on_signals", lambda: None)  # pytest keeps its own

    def call(*arguments, status=0):
        capsys.readouterr()
        result = Result(run(list(map(str, arguments))), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture
def quick_retries(monkeypatch):
    from subzarr.tasks import prefect_tasks

    monkeypatch.setattr(prefect_tasks.column_task, "retry_delay_seconds", [0.05, 0.1])
    monkeypatch.setattr("subzarr.layout.retries._PAUSES", (0.01, 0.01))


@pytest.fixture
def web(tmp_path):
    """Serves tmp_path."""
    from tests.web import WebHost

    with WebHost(tmp_path) as host:
        yield host
