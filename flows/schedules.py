"""A store's deployments: a scheduled build and verify, and a backfill to start by hand."""

import hashlib
import re
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

from prefect import serve
from prefect.schedules import Cron
from prefect.settings import PREFECT_API_AUTH_STRING, get_current_settings
from prefect.types.entrypoint import EntrypointType

from subzarr.credentials import redact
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
    flows: list[tuple[Any, str | None]] = [(build, cron), (verify, verify_cron), (backfill, None)]
    try:
        return [
            flow.to_deployment(
                name,
                schedule=Cron(when, timezone=timezone) if when else None,
                parameters={"store": url, "execution": execution.model_dump(exclude_none=True)},
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for flow, when in flows
        ]
    except ValueError as error:
        raise InputError(f"bad schedule: {error}") from None


def serve_store(url: str, cron: str, verify_cron: str, timezone: str, execution: Execution) -> None:
    """Run the deployments until stopped; with no server set up, on an embedded one."""
    served = deployments(url, cron, verify_cron, timezone, execution)
    embedded = not get_current_settings().api.url
    with session(scheduling=True) as api, ExitStack() as stack:
        message = f"Serving {url}. Prefect's API is at {redact(api)}"
        if embedded:
            # A log is seen by more people than its owner; this file is not.
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="subzarr-password-"))
            print(PREFECT_API_AUTH_STRING.value(), file=file, flush=True)
            message += f"\nIts UI and PREFECT_API_AUTH_STRING take the text in {file.name}"
        print(message, file=sys.stderr, flush=True)
        serve(*served, print_starting_message=False)
