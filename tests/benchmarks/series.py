"""Cubes: a long global series beside CDO, and appending a day to a short and a long archive."""

import json
import os
import shutil
import subprocess

import netCDF4
import numpy as np

import subzarr
from subzarr.infra.minio import Minio
from subzarr.infra.synthetic import terrain
from tests.benchmarks.measuring import measure, say
from tests.proxy import Proxy

STEPS = 480
HEALPIX_CELLS = 12 * 4**8


def write_cube(path, days, lon, lat):
    """Smooth weather over rough ground, as float32 with all its digits."""
    ground, rng = (
        terrain(lon[None] / 40, lat[:, None] / 40) * -0.005,
        np.random.default_rng(days[0]),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w") as file:
        units = {"time": "days since 2000-01-01", "lat": "degrees_north", "lon": "degrees_east"}
        for name, values in (("time", days), ("lat", lat), ("lon", lon)):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name).units = units[name]
            file[name][:] = values
        heat = file.createVariable("t2m", "f4", ("time", "lat", "lon"))
        for number, day in enumerate(days):
            waves = np.outer(
                np.cos(np.radians(lat)), 40 + 5 * np.sin(np.radians(3 * lon + 9 * day))
            )
            heat[number] = 250 + waves + ground + rng.random(ground.shape, "f4") / 10
    return path


def global_cube(workshop, steps):
    if not (path := workshop.folder / f"global-{steps}.nc").exists():
        write_cube(path, range(steps), np.arange(1440) / 4, np.linspace(90, -90, 721))
    return path


def cdo(*arguments):
    """CPU-seconds, and seconds."""
    os.sync()
    before = os.times()
    subprocess.run(["cdo", "-s", "--force", *map(str, arguments)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4]), os.times().elapsed - before.elapsed


def against_cdo(workshop):
    """CDO has no IGeo7, so it goes to a HEALPix level with about as many cells."""
    path, small = global_cube(workshop, STEPS), workshop.folder / "one.nc"
    write_cube(small, [0], 10 + np.arange(9) / 4, 46 + np.arange(9) / 4)
    start_up = min(measure("build", workshop.store(), small) for _ in range(3))
    short = measure("build", url := workshop.store(), global_cube(workshop, STEPS // 10))
    values, weights = subzarr.open(url).layout.cell_count * STEPS, workshop.scratch / "weights.nc"
    if has_cdo := shutil.which("cdo"):
        cdo("gencon,hpz8", global_cube(workshop, STEPS // 10), weights)
    ours, theirs = [], []
    for _ in range(3):  # in turns, since a shared machine's speed drifts
        shutil.rmtree(url)
        ours.append(measure("build", url, path))
        if has_cdo:
            theirs.append(cdo(f"remap,hpz8,{weights}", path, out := workshop.scratch / "out.nc"))
            out.unlink()
    spent = min(ours) - start_up
    say(
        "a global series",
        f"{values / spent.cpu / 1e6:.0f}M cell-steps per CPU-s, in {spent.wall:.1f} s",
    )
    for steps, usage in ((STEPS // 10, short), (STEPS, ours[0])):
        say(
            f"peak memory for {steps} steps, with Prefect's server",
            f"{max(usage.memory) / 2**30:.2f} GiB",
        )
    if not has_cdo:
        return say("CDO", "is not installed; conda-forge has it")
    for clock, own, other in zip(("CPU", "elapsed"), spent, min(theirs), strict=False):
        rate = HEALPIX_CELLS * STEPS / other
        say(
            f"against CDO's remap, in {clock} time",
            f"{values / own / rate:.2f}x  ({rate / 1e6:.0f}M a second)",
        )


def appending(workshop):
    """A file a day over Europe, with the files and the store on MinIO."""
    lon, lat, costs = np.arange(-10, 30, 0.25), np.arange(35, 60, 0.25), {}
    with Minio(workshop.scratch / "minio-series") as minio, Proxy(minio.port) as proxy:
        environment = minio.environment | {"AWS_ENDPOINT_URL": proxy.endpoint}
        for length in (31, 3653):
            root = f"s3://{minio.bucket}/{length}"
            for day in range(length + 3):
                if not (path := workshop.folder / f"days/{day:04}.nc").exists():
                    write_cube(path, [day], lon, lat)
                minio.fs.put(str(path), f"{root}/days/{path.name}")
                if day == length - 1:
                    first = measure(
                        "build", f"{root}/s", f"{root}/days", environment=minio.environment
                    )
                elif day >= length:
                    proxy.requests.clear()
                    report = measure("build", f"{root}/s", "--json", environment=environment).out
                    costs.setdefault(length, []).append(
                        (json.loads(report)["seconds"], len(proxy.requests))
                    )
    (month, few), (decade, many) = (min(runs) for runs in costs.values())
    say(
        "ten years of daily files, from nothing",
        f"{first.wall:.0f} s, {max(first.memory) / 2**30:.2f} GiB",
    )
    say(
        "a day onto ten years against onto a month: time",
        f"{decade / month:.2f}x  ({decade:.1f} s)",
    )
    say("the same: requests", f"{many / few:.2f}x  ({many} against {few})")
