"""Azure on Azurite, and Google storage on its emulator: on loopback, with no look-up of keys."""

import base64
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

import fsspec
import numpy as np
import pytest

import subzarr
from subzarr.store import column_store
from tests.helpers import FEW, at, noise, objects, plan_of, wait_until
from tests.proxy import Proxy

pytestmark = pytest.mark.slow

ACCOUNT, KEY = "subzarr", base64.b64encode(secrets.token_bytes(32)).decode()


class Cloud(NamedTuple):
    url: str
    proxy: Proxy
    fs: fsspec.AbstractFileSystem


@contextmanager
def emulator(command, **variables):
    """Gives the port, which stands in the command as {}."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [word.format(port) for word in command]
    with subprocess.Popen(command, env=os.environ | variables, **quiet) as process:
        try:
            wait_until(listening, process)
            yield port
        finally:
            process.kill()


@pytest.fixture(scope="module")
def az():
    if not shutil.which("azurite-blob"):
        assert not os.environ.get("CI"), "CI must have Azurite"
        pytest.skip("needs azurite-blob on PATH, from `npm install azurite`")
    flags = "--blobHost 127.0.0.1 --blobPort {} --inMemoryPersistence --disableTelemetry"
    command = ["azurite-blob", *flags.split(), "--skipApiVersionCheck"]
    with emulator(command, AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}") as port:
        yield port


@pytest.fixture(scope="module")
def gs():
    flags = "start --host 127.0.0.1 --port {} --in-memory --default-bucket subzarr"
    with emulator([sys.executable, "-m", "gcp_storage_emulator", *flags.split()]) as port:
        yield port


def options_for(protocol, endpoint):
    if protocol == "gs":
        return {"endpoint_url": endpoint, "token": "anon", "project": "none"}
    return {
        "connection_string": f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};"
        f"AccountKey={KEY};BlobEndpoint={endpoint}/{ACCOUNT};"
    }


@pytest.fixture(params=["az", "gs"])
def cloud(request, monkeypatch):
    protocol, port = request.param, request.getfixturevalue(request.param)
    fs = fsspec.filesystem(protocol, **options_for(protocol, f"http://127.0.0.1:{port}"))
    if protocol == "az":
        with suppress(FileExistsError):
            fs.mkdir("subzarr")
    with Proxy(port) as proxy:
        for variable in ("SUBZARR_STORE_OPTIONS", "SUBZARR_SOURCE_OPTIONS"):
            monkeypatch.setenv(variable, json.dumps(options_for(protocol, proxy.endpoint)))
        yield Cloud(f"{protocol}://subzarr/{uuid.uuid4().hex}", proxy, fs)


def upload(cloud, folder):
    for path in folder.rglob("*.tif"):
        cloud.fs.pipe_file(f"{cloud.url}/tiles/{path.relative_to(folder)}", path.read_bytes())


def test_a_build_gives_the_bits_that_disk_does(cloud, pristine, clean, cli, prefect):
    upload(cloud, pristine)
    cli("build", url := f"{cloud.url}/s", f"{cloud.url}/tiles/*/*.tif", *FEW, "--batch", 8)
    assert objects(url) == clean[5]
    assert "Nothing to write" in cli("build", url).out
    assert "recomputed 2 from" in cli("verify", url, "--sample", 2).out
    column_store(subzarr.open(url)).target.delete("elevation/c.12036.0")
    assert "0061154" in cli("sample", url, "--at", "10.5,46.5", status=1).err


@pytest.mark.parametrize("status", ["503", "429"])
def test_a_busy_service_is_asked_again(cloud, quick_retries, status):
    store, seen = subzarr.create(cloud.url, subzarr.Layout(4, 2), {"a": "float32"}), Counter()

    def first_of_each(method, path):
        if "revisions" in path:
            return None  # one listing can be several requests
        seen[method, path] += 1
        return status if seen[method, path] == 1 else None

    cloud.proxy.fault = first_of_each
    store.write_column(1, noise(49))
    assert np.array_equal(store.read_column(1), noise(49))
    assert len(seen) > 1 and min(seen.values()) > 1


def test_a_refusal_is_an_error_and_never_fill(cloud):
    store = subzarr.create(cloud.url, subzarr.Layout(4, 2), {"a": "float32"})
    cloud.proxy.fault = lambda method, path: "403"
    with pytest.raises(subzarr.AccessError):
        store.read_column(1)


def test_a_point_costs_a_small_part_of_its_column(cloud):
    store = subzarr.create(cloud.url, subzarr.Layout(12, 5), {"a": "f4"}, ancestor_coordinate=False)
    store.write_column(12036, noise(7**7))
    cloud.proxy.requests.clear()
    assert at(store, 10.5, 46.5) == noise(7**7)[307149]
    assert sum(request.size for request in cloud.proxy.requests) < 100_000


@pytest.mark.parametrize("cloud", ["az"], indirect=True)
def test_azure_urls_that_name_the_account(cloud, pristine):
    upload(cloud, pristine)
    url = cloud.url.replace("az://subzarr", f"abfss://subzarr@{ACCOUNT}.dfs.core.windows.net")
    one = next(pristine.rglob("*.tif")).relative_to(pristine)
    for source, count in (("tiles", 3), ("tiles/*/*.tif", 3), (f"tiles/{one}", 1)):
        assert len(plan_of(f"{url}/{source}").files) == count
    subzarr.create(f"{url}/s", subzarr.Layout(4, 2), {"a": "float32"}).write_column(1, noise(49))
    assert list(subzarr.open(f"{url}/s").stored_columns()) == [1]
