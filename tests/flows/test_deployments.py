import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.settings import Settings
from prefect.settings.legacy import _get_valid_setting_names

import subzarr
from tests.cubes import daily, series
from tests.helpers import ROOT, build, objects, start, wait_until

PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]
EVERY_TEN_SECONDS = "* * * * * */10"


@contextmanager
def stopped_afterwards(process):
    try:
        yield
    finally:
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        for member in psutil.wait_procs([psutil.Process(process.pid), *family], 10)[1]:
            member.kill()
        process.wait()


def with_a_hole(tmp_path, tiles):
    store = build(tmp_path / "s", tiles, level=10, ancestor_level=5)
    (tmp_path / "s/elevation/c.12036.0").unlink()
    return store.url


def deployments_of(client, url):
    found = [d for d in client.read_deployments() if d.parameters["store"] == url]
    return {client.read_flow(d.flow_id).name.removeprefix("subzarr-"): d for d in found}


def completed(client, deployment):
    return client.read_flow_runs(
        deployment_filter=DeploymentFilter(id={"any_": [deployment.id]}),
        flow_run_filter=FlowRunFilter(state={"type": {"any_": ["COMPLETED"]}}),
    )


@pytest.mark.slow
def test_serve_fires_a_schedule_on_a_server_that_only_its_owner_can_use(
    tmp_path, tiles, clean, monkeypatch
):
    url = with_a_hole(tmp_path, tiles)
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    with (log := tmp_path / "log").open("w") as file:
        process = start("serve", url, "--cron", EVERY_TEN_SECONDS, stdout=file, stderr=file)
    with stopped_afterwards(process), ExitStack() as stack:
        pattern = r"API is at (\S+)\n.* the text in (\S+)\n"
        api, secret = wait_until(lambda: re.search(pattern, log.read_text()), process).groups()
        password = Path(secret).read_text().strip()
        assert Path(secret).stat().st_mode & 0o077 == 0 and password not in log.read_text()
        prefect = stack.enter_context(SyncPrefectClient(api, auth_string=password))
        wait_until(lambda: len(deployments_of(prefect, url)) == 3, process)
        served = deployments_of(prefect, url)
        assert {name: len(d.schedules) for name, d in served.items()} == {
            "build": 1,
            "verify": 1,
            "backfill": 0,
        }
        assert wait_until(lambda: completed(prefect, served["build"]))[0].auto_scheduled
    assert objects(url) == clean[5]


@pytest.mark.slow
def test_a_worker_runs_the_deployments_in_turn(tmp_path, tiles, prefect, clean, monkeypatch):
    url = with_a_hole(tmp_path, tiles)
    monkeypatch.setenv("SUBZARR_STORE", url)
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    (tmp_path / "prefect.yaml").write_text(
        (ROOT / "infra/prefect.yaml").read_text().replace("0 2 * * *", EVERY_TEN_SECONDS)
    )
    worker = subprocess.Popen(
        [*PREFECT, "worker", "start", "--type", "process", "--pool", "subzarr"], cwd=tmp_path
    )
    with stopped_afterwards(worker):
        wait_until(prefect.read_work_pools)
        subprocess.run([*PREFECT, "deploy", "--all"], cwd=tmp_path, check=True)
        deployed = deployments_of(prefect, url)
        prefect.create_flow_run_from_deployment(
            deployed["backfill"].id, parameters={"columns": ["0061154"]}
        )
        assert wait_until(lambda: completed(prefect, deployed["build"]))[0].auto_scheduled
        wait_until(lambda: completed(prefect, deployed["backfill"]))
        prefect.delete_deployment(deployed["build"].id)  # or it goes on scheduling
    assert objects(url) == clean[5]


def test_a_bad_schedule_is_refused(tmp_path, tiles, cli):
    assert (
        "schedule" in cli("serve", with_a_hole(tmp_path, tiles), "--cron", "nightly", status=2).err
    )


def test_the_minio_command_prints_settings_that_work(tmp_path):
    process = start("minio", tmp_path, "--bucket", "rehearsal")
    with stopped_afterwards(process):
        settings = dict(process.stdout.readline().split()[1].split("=") for _ in range(5))
        options = {
            "endpoint_url": settings["AWS_ENDPOINT_URL"],
            "key": settings["AWS_ACCESS_KEY_ID"],
            "secret": settings["AWS_SECRET_ACCESS_KEY"],
        }
        assert settings["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
        assert subzarr.create(
            "s3://rehearsal/s", subzarr.Layout(2, 1), {"a": "f4"}, storage_options=options
        ).layers
    process.communicate()


def test_the_container_files_agree_with_the_project():
    compose = yaml.safe_load((ROOT / "infra/compose.yaml").read_text())
    services, dockerfile = compose["services"], (ROOT / "infra/Dockerfile").read_text()
    assert services.keys() == {"minio", "postgres", "prefect", "worker"}
    settings = re.findall(r"PREFECT_\w+", dockerfile)
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all("healthcheck" in services[name] for name in service.get("depends_on", []))
        assert all(
            volume.split(":")[0] in compose["volumes"] for volume in service.get("volumes", [])
        )
        settings += [name for name in service["environment"] if name.startswith("PREFECT_")]
    server = services["prefect"]["environment"]
    assert ":?" in server["PREFECT_SERVER_API_AUTH_STRING"]  # it does not start without one
    assert server["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] == "http://127.0.0.1:4200"
    assert services["minio"]["image"].startswith("quay.io/")
    assert set(settings) <= _get_valid_setting_names(Settings)
    copied = {
        name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for name in line.split()
    }
    assert copied >= {"src", "flows", "tasks", "layout", "infra", "uv.lock"}
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.slow
def test_a_schedule_on_minio_picks_up_a_new_daily_file(tmp_path, s3, minio, prefect, monkeypatch):
    first, second = daily(tmp_path / "days", [0, 1])
    minio.fs.put(str(first), f"{s3}/days/{first.name}")
    build(url := f"{s3}/s", f"{s3}/days", level=7)
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    with (tmp_path / "log").open("w") as log:
        process = start("serve", url, "--cron", EVERY_TEN_SECONDS, stdout=log, stderr=log)
    with stopped_afterwards(process):
        minio.fs.put(str(second), f"{s3}/days/{second.name}")
        wait_until(lambda: len(deployments_of(prefect, url)) == 3, process)
        served = deployments_of(prefect, url)["build"]
        assert wait_until(lambda: completed(prefect, served), process)[0].auto_scheduled
    assert series(subzarr.open(url)) == [0, 1]
