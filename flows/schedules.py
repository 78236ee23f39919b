"""A store's deployments: a scheduled build and verify, and a backfill to start by hand."""

import hashlib
import re
import sys
from typing import Any

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from subzarr.errors import InputError
from subzarr.flows.backfill import backfill
from subzarr.flows.build import build
from subzarr.flows.session import session
from subzarr.flows.verify import verify
from subzarr.tasks.options import Execution


def deployments(
    url: str, cron: str, verify_cron: str, timezone: str, execution: Execution
) -> list[Any]:
    # The digest keeps apart two stores with the same last name.
    name = (
        re.sub(r"\W+", "-", url.rpartition("/")[2])
        + "-"
        + hashlib.sha256(url.encode()).hexdigest()[:6]
    )
    # A run that is due while the last still goes would find nothing new to do.
    skip = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    flows: list[tuple[Any, str | None]] = [(build, cron), (verify, verify_cron), (backfill, None)]
    try:
        return [
            flow.to_deployment(
                name,
                schedule=Cron(when, timezone=timezone) if when else None,
                parameters={"store": url, "execution": execution.model_dump(exclude_none=True)},
                concurrency_limit=skip if when else None,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for flow, when in flows
        ]
    except ValueError as error:
        raise InputError(f"bad schedule: {error}") from None


def serve_store(url: str, cron: str, verify_cron: str, timezone: str, execution: Execution) -> None:
    """Run the deployments until stopped; with no server set up, on an embedded one."""
    served = deployments(url, cron, verify_cron, timezone, execution)
    with session(scheduling=True) as api:
        print(
            f"Serving {url}. Prefect's API is at {api.rpartition('@')[2]}",
            file=sys.stderr,
            flush=True,
        )
        serve(*served, print_starting_message=False)
