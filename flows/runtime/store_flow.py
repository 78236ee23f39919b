"""What makes a function one of our flows: a name, parameters with no secret, and taking turns."""

import functools
import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ParamSpec

from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.states import Cancelled
from prefect.utilities.callables import get_call_parameters

from subzarr.credentials import redact, without_secret
from subzarr.flows.runtime.turns import BusyError, turn
from subzarr.layout.targets import absolute
from subzarr.tasks.report import Report

P = ParamSpec("P")

_PATIENCE_SECONDS = 12 * 3600


class _RedactingFlow(Flow[P, Report]):
    """Prefect records a run's parameters before the flow can refuse them."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return _redacted(super().serialize_parameters(parameters))

    def with_options(self, **options: Any) -> Flow[P, Report]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)
        return changed


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_redacted, value))
    return without_secret(value) if isinstance(value, str) else value


def store_name(url: str) -> str:
    """The last part of a store's URL, in the characters that any name in Prefect may have."""
    last = redact(url).partition("?")[0].rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.]+", "-", last)


def tags_for(url: str) -> list[str]:
    return ["subzarr", f"store:{store_name(url)}"]


def store_flow(writes: str = "store") -> Callable[[Callable[P, Report]], Flow[P, Report]]:
    """Make a flow of a function, whose parameter `writes` is the URL of the store it changes."""

    def decorate(function: Callable[P, Report]) -> Flow[P, Report]:
        @functools.wraps(function)
        def in_turn(*args: P.args, **kwargs: P.kwargs) -> Any:
            context = FlowRunContext.get()
            if not (context and (run := context.flow_run)):
                return function(*args, **kwargs)
            given = get_call_parameters(function, args, kwargs)[writes]
            labels: dict[str, Any] = {
                "name": f"{function.__name__} {store_name(given)}",
                "tags": sorted({*run.tags, *tags_for(given)}),
            }
            if (safe := _redacted(run.parameters)) != run.parameters:  # as typed into Prefect's UI
                labels["parameters"] = safe
            with get_client(sync_client=True) as client:
                client.update_flow_run(run.id, **labels)
            if not run.deployment_id:
                return function(*args, **kwargs)
            url = absolute(given)
            limit = f"subzarr-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
            with ExitStack() as stack:
                try:
                    if run.auto_scheduled:
                        stack.enter_context(turn(f"{limit}-{run.deployment_id}", 0))
                except BusyError:  # it would find nothing new to do
                    return Cancelled(message="The last scheduled run is still going.")
                stack.enter_context(turn(limit, _PATIENCE_SECONDS))
                return function(*args, **kwargs)

        return _RedactingFlow(in_turn, name=f"subzarr-{function.__name__}", persist_result=False)

    return decorate
