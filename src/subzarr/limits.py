"""The cores and memory that this process may use, in a container or a batch job too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def core_count() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for folder in _control_groups("cpu"):
        quota = _numbers(folder, "cpu.max") + _numbers(folder, "cpu.cfs_quota_us")
        quota += _numbers(folder, "cpu.cfs_period_us")
        if len(quota) == 2:  # a group with no limit gives only its period
            counts.append(math.ceil(quota[0] / quota[1]))
    counts.append(_slurm("CPUS_PER_TASK"))
    return min(filter(None, counts), default=1)


def memory_size() -> int:
    """In bytes."""
    sizes = [psutil.virtual_memory().total]
    for folder in _control_groups("memory"):
        sizes += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    return min(filter(None, [*sizes, megabytes << 20]))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits bind it too."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2, or version 1
                group = PurePosixPath(path.lstrip("/"))
                yield from (_CGROUPS / controllers / part for part in (group, *group.parents))


def _numbers(folder: Path, name: str) -> list[int]:
    """The numbers in a control file. Its words for no limit, `max` and -1, are left out."""
    try:
        return [int(word) for word in (folder / name).read_text().split() if word.isdecimal()]
    except OSError:
        return []


def _slurm(name: str) -> int:
    """A job's allocation, which not every cluster enforces through control groups; or 0."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
