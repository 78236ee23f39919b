"""Rasters to test with, and builds that skip Prefect."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
import rasterio
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort

import subzarr
from subzarr.flows.build import run_build
from subzarr.flows.runtime.executors import Executor
from subzarr.flows.runtime.run import Run
from subzarr.store import column_store
from subzarr.tasks.options import Options
from subzarr.tasks.planning.datasets import Request
from subzarr.tasks.planning.survey import survey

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


def constant(path, value, west=10, size=100, dtype="f4", **profile):
    """One value over the square degree whose north-west corner is at `west`, 47°N."""
    return raster(path, np.full((size, size), value, dtype), (west, 47, 1 / size), **profile)


def vrt(path, *members, size=100, spans=1):
    """Members that are each `spans` degrees wide, side by side from 10°E."""
    width, sources = size * spans, []
    for i, name in enumerate(members):
        relative, box = int(name[0] != "/" and ":" not in name), f'xSize="{width}" ySize="{size}"'
        sources.append(
            f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{escape(name)}'
            f'</SourceFilename><SourceBand>1</SourceBand><SrcRect xOff="0" yOff="0" {box}/>'
            f'<DstRect xOff="{i * width}" yOff="0" {box}/></SimpleSource>'
        )
    path.write_text(
        f'<VRTDataset rasterXSize="{width * len(members)}" rasterYSize="{size}">'
        f"<SRS>EPSG:4326</SRS><GeoTransform>10, {1 / size}, 0, 47, 0, {-1 / size}</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><NoDataValue>-9999</NoDataValue>'
        f"{''.join(sources)}</VRTRasterBand></VRTDataset>"
    )
    return path


@contextmanager
def keeping_its_time(path):
    before = path.stat()
    yield
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def at(store, lon, lat, **options):
    """The only layer's values at points, as plain numbers."""
    (values,) = store.sample(lon, lat, **options).values()
    return values.tolist()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def plan_of(*sources, **options):
    return survey(list(map(str, sources)), Options(**options))


class InThisThread(Executor):
    """With no Prefect and no retries; an error is raised as it is."""

    def __init__(self):
        self.run_id = uuid.uuid4().hex

    def fit_workers(self, layout, layers):
        pass

    def batch_for_writing(self, count, heaviness):
        return 1

    def map(self, work, columns, layout, batch, take, tick):
        for column in columns.tolist():
            take(work(column))
        return []


def in_this_thread(steps, url, *arguments, **options):
    """A flow's steps; gives the report."""
    steps(
        run := Run(steps.__name__.removeprefix("run_"), str(url), InThisThread()),
        *arguments,
        **options,
    )
    return run.report


def built(url, *sources, prune=False, dataset=None, is_adding=False, **options):
    request = Request(list(map(str, sources)), Options(**options), prune, dataset, is_adding)
    report = in_this_thread(run_build, url, request)
    assert not report.findings
    return report


def build(url, *sources, **options):
    built(url, *sources, **options)
    return subzarr.open(url, "r+")


def add(url, *sources, **options):
    return build(url, *sources, is_adding=True, **options)


def objects(url):
    """Every object outside the records, which hold times and run ids."""
    target = column_store(subzarr.open(url)).target

    def keys(folder):
        for name in target.listing(folder).keys() - {"records"}:
            path = f"{folder}/{name}".lstrip("/")
            yield from [path] if "." in name or folder.strip("0123456789") else keys(path)

    return {key: target.get(key) for key in keys("")}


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


def wait_until(condition, *processes):
    """With no deadline but pytest's own. It fails once one of `processes` has ended."""
    while not (result := condition()):
        assert all(process.poll() is None for process in processes), "a process ended too soon"
        time.sleep(0.02)
    return result


FEW, MANY = ("--level", 10, "--ancestor-level", 5), ("--level", 10, "--ancestor-level", 6)


def finish(process, status=0):
    out, err = process.communicate()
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

    return wait_until(recorded)
