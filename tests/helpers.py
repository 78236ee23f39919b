"""Rasters to test with, and builds that skip Prefect."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort

import subzarr
from subzarr.layout.index import Index
from subzarr.layout.manifest import Manifest
from subzarr.layout.publishing import publish
from subzarr.tasks.options import Options
from subzarr.tasks.survey import establish, look, stamped, survey
from subzarr.tasks.work import Write

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("SUBZARR_TEST_DATA", ROOT.parent / "shared" / "data"))


def real(name):
    """A file that belongs to others, and so is not in the repository."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in the folder of real data; set SUBZARR_TEST_DATA")
    return DATA / name


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32) * 1000


def raster(path, values, transform, crs="EPSG:4326", **profile):
    """`transform` is GDAL's six terms, or (west, north, pixel width[, pixel height])."""
    if len(transform) < 6:
        transform = transform[2], 0, transform[0], 0, -transform[-1], transform[1]
    values = values.reshape(-1, *values.shape[-2:])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shape = values.shape[::-1]
    with rasterio.open(
        path, "w", "GTiff", *shape, crs, rasterio.Affine(*transform), values.dtype, **profile
    ) as file:
        file.write(values)
    return path


def around(path, lon, lat, size=60, pixel=1 / 1200, seed=0):
    """White noise centred on a point."""
    half = size * pixel / 2
    return raster(path, noise(size, size, seed=seed), (lon - half, lat + half, pixel))


def plan_of(*sources, **options):
    return survey(list(map(str, sources)), Options(**options), None)


def build(url, *sources, prune=False, **options):
    """What the build flow does, as plain calls."""
    target, past = look(str(url))
    plan = stamped(
        survey(list(map(str, sources)), Options(**options), past, target.url, prune), past
    )
    work = Write(establish(target, past, plan))
    store = subzarr.open(url, "r+")
    Index(store).append([row for column in plan.columns.tolist() for row in work(column)])
    publish(store, Manifest(True, plan.columns))
    return store


def objects(url):
    """Every object outside the records, which hold times and run ids."""
    target = subzarr.open(url).target
    keys = [key for key, _ in target.listing().items() if "." in key]
    folders = [name for name in target.listing() if "." not in name and name != "records"]
    keys += [f"{folder}/{name}" for folder in folders for name in target.listing(folder)]
    return {key: target.get(key) for key in keys}


def valid(store, layer=None):
    """The ids and values of the cells with data."""
    name = layer or next(iter(store.layers))
    cells, values = store.read(layers=[name])
    kept = ~np.isnan(store.layers[name].as_floats(values[name]))
    return cells[kept], values[name][kept]


def start(*arguments, **options):
    """The real command, in a process and session of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    command = [sys.executable, "-P", "-m", "subzarr", *map(str, arguments)]
    return subprocess.Popen(command, start_new_session=True, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


FEW, MANY = ("--level", 10, "--ancestor-level", 5), ("--level", 10, "--ancestor-level", 6)


def finish(process, status=0):
    out, err = process.communicate(timeout=240)
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out + err


def last_run(client):
    (run,) = client.read_flow_runs(
        sort=FlowRunSort.START_TIME_DESC,
        limit=1,
        flow_run_filter=FlowRunFilter(
            start_time={"is_null_": False}, deployment_id={"is_null_": True}
        ),
    )
    return run


def task_runs(client, run, count):
    """A flow run's finished task runs, once the server has recorded `count` of them."""

    def recorded():
        found = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
        finished = all(task.state_name in ("Completed", "Failed") for task in found)
        return len(found) >= count and finished and found

    return wait_until(recorded, 30)
