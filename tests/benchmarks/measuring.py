import itertools
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import psutil
import rasterio

from subzarr.infra import synthetic

CELLS = 7**7


def say(label, text):
    print(f"  {label:<62}{text}", flush=True)


def cpu(action, repeats=5):
    """The least CPU time of several calls, after one to warm up."""

    def once():
        start = time.process_time()
        action()
        return time.process_time() - start

    return min([once() for _ in range(repeats + 1)][1:])


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def decode(path):
    with rasterio.open(path) as tile:
        return tile.read(1)


class Usage(NamedTuple):
    cpu: float  # of every process, Prefect's server included
    wall: float
    memory: list[int]  # resident bytes of all the processes, four times a second
    out: str

    def __sub__(self, other):
        return self._replace(cpu=self.cpu - other.cpu, wall=self.wall - other.wall)


def measure(*arguments, program=("-m", "subzarr"), environment=None, kill_after=None):
    os.sync()  # or the last run's writes would take a core from this one
    before, start, memory = os.times(), time.monotonic(), []
    command = [sys.executable, "-P", *program, *map(str, arguments)]
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (environment or {}),
    )
    while True:
        with suppress(subprocess.TimeoutExpired):
            out, err = process.communicate(timeout=0.25)
            break
        with suppress(psutil.Error):
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            memory.append(sum(member.memory_info().rss for member in family))
        if kill_after and time.monotonic() - start > kill_after:
            process.kill()
    assert kill_after or not process.returncode, err
    after = os.times()
    return Usage(sum(after[2:4]) - sum(before[2:4]), time.monotonic() - start, memory, out)


class Workshop:
    """Generated tiles, and fresh names for stores."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch, self._numbers = folder, scratch, itertools.count()

    def tiles(self, name, corners, rows=1200, **options):
        if not (self.folder / name / synthetic.NOTICE).exists():
            synthetic.write_tiles(self.folder / name, corners, rows, **options)
        return self.folder / name

    def store(self):
        return self.scratch / f"store-{next(self._numbers)}"

    @property
    def glo90(self):
        return self.tiles("glo90", itertools.product(range(38, 50), range(0, 16)))

    @property
    def glo30(self):
        return self.tiles("glo30", itertools.product(range(44, 49), range(4, 10)), 3600)

    @property
    def one_tile(self):
        return next(self.glo90.glob("*N46_00_E010*/*.tif"))

    @cached_property
    def start_up(self):
        """A build of one column: imports, Prefect's server, and loading the kernels."""
        runs = [
            measure("build", self.store(), self.one_tile, "--bbox", "10.5,46.5,10.5,46.5")
            for _ in range(4)
        ]
        return min(runs[1:])
