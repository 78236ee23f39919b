"""No secret is recorded or sent astray. The secrets are made up, and the servers ours."""

import gzip
import json
import uuid

import pytest

import subzarr
from subzarr.credentials import holds_secret, redact
from subzarr.flows.backfill import backfill
from subzarr.flows.build import build as build_flow
from subzarr.tasks.options import Options
from tests.helpers import at, build, constant, last_run, plan_of, vrt
from tests.web import WebHost

LEAKY = [
    "http://me:{}@127.0.0.1:9/a.tif",
    "http://{}@127.0.0.1:9/a.tif",
    "s3://KEY:ab/{}@bucket/a.tif",
    "/vsicurl/http://127.0.0.1:9/a.tif?X-Amz-Signature={}",
    "/vsicurl?header.Authorization={}&url=http://127.0.0.1:9/a.tif",
    "/vsizip//vsicurl/http://127.0.0.1:9/a.zip?auth={}/a.tif",
    'NETCDF:"http://127.0.0.1:9/a.nc?a=1&api_key={}":v',
    "az://container/a.tif?sv=2024&sig={}",
    "PG:host=127.0.0.1 password={} table=a",
]


@pytest.mark.parametrize("url", [url.format("hunter2") for url in LEAKY])
def test_secrets_are_known_and_hidden(url):
    assert holds_secret(url) and "hunter2" not in redact(url)


def test_a_random_value_is_a_secret_under_any_name():
    assert all(holds_secret(f"https://a/b.tif?x={v}") for v in (uuid.uuid4(), uuid.uuid4().hex))


@pytest.mark.parametrize(
    "url",
    [
        "https://example.org:8443/me@2x/a.tif?download=1&coverageId=DEM_2020_global_30m",
        "abfss://container@account.dfs.core.windows.net/a.tif",
        "sftp://me@example.org/a.tif",
        "s3://bucket/year=2020/key=b/N4?.tif",
        "https://example.org/a.tif?versionId=3HL4kqtJlcpXroDTDmjVBH40Nrjfkd",
        "/data/run::1/a@b.tif",
    ],
)
def test_other_urls_pass(url):
    assert not holds_secret(url)


def test_a_refused_url_reaches_no_record_log_or_parameter(tmp_path, prefect, caplog):
    secret, good = uuid.uuid4().hex, str(constant(tmp_path / "a.tif", 1))
    store, url = str(tmp_path / "s"), LEAKY[3].format(secret)
    (tmp_path / "list.txt").write_text(url)
    calls = [
        lambda: build_flow(store, [good, url]),
        lambda: build_flow.with_options(retries=0)(store, [url]),
        lambda: build_flow(store, [f"@{tmp_path}/list.txt"]),
        lambda: build_flow(store, [str(vrt(tmp_path / "a.vrt", url))]),
        lambda: build_flow(store, ["copernicus:glo-90"], Options(mirror=LEAKY[1].format(secret))),
        lambda: backfill(LEAKY[2].format(secret)),
    ]
    for call in calls:
        with pytest.raises(subzarr.InputError, match="password, token or signature") as caught:
            call()
        assert secret not in f"{caught.value} {last_run(prefect).model_dump_json()} {caplog.text}"
    assert not (tmp_path / "s").exists()


def options(monkeypatch, content):
    monkeypatch.setenv("SUBZARR_SOURCE_OPTIONS", json.dumps(content))


def saw(host, secret):
    return secret in str(host.requests)


@pytest.mark.parametrize("kind", ["headers", "params"])
def test_credentials_under_a_prefix_reach_it_and_no_record(tmp_path, web, monkeypatch, kind):
    secret = uuid.uuid4().hex
    constant(tmp_path / "in/a.tif", 1)
    web.answer = lambda path, headers: None if secret in f"{path}{headers}" else 401
    options(monkeypatch, {f"{web.url}/in": {kind: {"X-Key": secret}}})
    source = vrt(tmp_path / "a.vrt", f"/vsicurl/{web.url}/in/a.tif")
    assert at(build(tmp_path / "s", source, level=7), 10.5, 46.5) == 1
    payloads = (tmp_path / "s/records/payloads").iterdir()
    assert not any(secret.encode() in gzip.decompress(path.read_bytes()) for path in payloads)
    web.answer = lambda path, headers: 401
    with pytest.raises(subzarr.AccessError) as caught:
        plan_of(source)
    assert secret not in str(caught.value)


def test_another_stores_recipe_gets_no_headers(tmp_path, web, cli, monkeypatch):
    build(tmp_path / "s", f"{web.url}/in/{constant(tmp_path / 'in/a.tif', 1).name}", level=7)
    headers = {"headers": {"Authorization": (secret := uuid.uuid4().hex)}}
    for given in (headers, {f"{web.url}/i": headers}, {web.url[:-1]: headers}):
        options(monkeypatch, given)
        assert "current" in cli("status", tmp_path / "s").out
    assert web.requests and not saw(web, secret)
    options(monkeypatch, headers)
    assert "under the URL prefix" in cli("plan", f"{web.url}/in/a.tif", status=2).err


def test_headers_do_not_follow_a_redirect(tmp_path, web, monkeypatch):
    constant(tmp_path / "a.tif", 1)
    options(monkeypatch, {web.url: {"headers": {"X-Key": (secret := uuid.uuid4().hex)}}})
    with WebHost(tmp_path) as other:
        web.answer = lambda path, headers: (302, {"Location": other.url + path})
        assert at(build(tmp_path / "s", f"{web.url}/a.tif", level=7), 10.5, 46.5) == 1
    assert saw(web, secret) and not saw(other, secret)
