"""What makes a function one of our flows: no secret in its parameters, and a turn on its store."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ParamSpec

from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.states import Cancelled
from prefect.utilities.callables import get_call_parameters

from subzarr.credentials import holds_secret, redact
from subzarr.flows.turns import BusyError, turn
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
    return redact(value) if isinstance(value, str) and holds_secret(value) else value


def store_flow(writes: str = "store") -> Callable[[Callable[P, Report]], Flow[P, Report]]:
    """Make a flow of a function, whose parameter `writes` is the URL of the store it changes."""

    def decorate(function: Callable[P, Report]) -> Flow[P, Report]:
        @functools.wraps(function)
        def in_turn(*args: P.args, **kwargs: P.kwargs) -> Any:
            context = FlowRunContext.get()
            if not (context and (run := context.flow_run) and run.deployment_id):
                return function(*args, **kwargs)
            if (safe := _redacted(run.parameters)) != run.parameters:  # as typed into Prefect's UI
                with get_client(sync_client=True) as client:
                    client.update_flow_run(run.id, parameters=safe)
            url = absolute(get_call_parameters(function, args, kwargs)[writes])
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
