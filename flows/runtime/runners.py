"""Where task runs execute: on threads here, or on a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from subzarr import memory
from subzarr.errors import InputError
from subzarr.extras import needs_extra
from subzarr.limits import core_count
from subzarr.tasks.options import Execution
from subzarr.tasks.planning.workers import THREADS_PER_WORKER


class Runner(NamedTuple):
    tasks: TaskRunner[Any]
    workers: int  # in each process
    slots: int  # task runs that can execute at once
    remote: bool


@contextmanager
def runner_for(execution: Execution) -> Iterator[Runner]:
    workers = execution.workers or core_count()
    if not execution.dask:
        memory.share_one_heap()
        slots = THREADS_PER_WORKER * workers
        with ThreadPoolTaskRunner[Any](max_workers=slots) as pool:
            yield Runner(pool, workers, slots, remote=False)
        return
    with needs_extra("dask"):
        import dask.config
        import distributed
        import prefect_dask
    with ExitStack() as stack:
        address, client = execution.dask, dict[str, Any](timeout=10)
        if address == "local":
            # Without keys, anyone who can reach loopback could run code on the workers.
            client["security"] = distributed.Security.temporary()
            no_pages = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
            stack.enter_context(dask.config.set(no_pages))
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                security=client["security"],
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster).scheduler_address
        tasks = prefect_dask.DaskTaskRunner(address=address, client_kwargs=client)
        try:
            threads = list(stack.enter_context(tasks).client.nthreads().values()) or [1]
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        yield Runner(tasks, max(threads), max(sum(threads), workers), remote=True)
