"""A store's deployments: a scheduled build and verify, and a backfill to start by hand."""

import hashlib
import sys
import tempfile
from contextlib import ExitStack
from importlib.resources import files
from typing import Any

import yaml
from prefect import serve
from prefect.schedules import Cron
from prefect.settings import PREFECT_API_AUTH_STRING, get_current_settings
from prefect.types.entrypoint import EntrypointType

from subzarr.credentials import redact
from subzarr.errors import InputError
from subzarr.flows.backfill import backfill
from subzarr.flows.build import build
from subzarr.flows.runtime.store_flow import store_name, tags_for
from subzarr.flows.session import session
from subzarr.flows.verify import verify
from subzarr.tasks.options import Execution


def deployments(
    url: str, cron: str, verify_cron: str, timezone: str, execution: Execution
) -> list[Any]:
    """Those of `infra/prefect.yaml`, for one store and with other schedules."""
    # The digest keeps apart two stores with the same last name.
    prefix = f"{store_name(url)}-{hashlib.sha256(url.encode()).hexdigest()[:6]}"
    template = yaml.safe_load(files("subzarr.infra").joinpath("prefect.yaml").read_text())
    flows: dict[str, tuple[Any, str | None]] = {
        "build": (build, cron), "verify": (verify, verify_cron), "backfill": (backfill, None)
    }  # fmt: skip
    served = []
    try:
        for entry in template["deployments"]:
            flow, when = flows[kind := entry["entrypoint"].rpartition(".")[2]]
            served.append(
                flow.to_deployment(
                    f"{prefix}-{kind}",
                    description=entry["description"],
                    tags=tags_for(url),
                    schedule=Cron(when, timezone=timezone) if when else None,
                    parameters={"store": url, "execution": execution.model_dump(exclude_none=True)},
                    entrypoint_type=EntrypointType.MODULE_PATH,
                )
            )
    except ValueError as error:
        raise InputError(f"bad schedule: {error}") from None
    return served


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
