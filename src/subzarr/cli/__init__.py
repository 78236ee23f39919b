"""The `subzarr` command. Each command imports what it needs when it runs, so `--help` is quick."""

import gc
import logging
import os
import re
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, Group, Parameter
from pydantic import ValidationError

from subzarr.cli import inspecting, reading, rehearsing, running
from subzarr.credentials import without_secret
from subzarr.errors import SubzarrError, describe

app = App(
    name="subzarr",
    help="Regrid rasters exactly onto IGeo7, HEALPix or H3, into Zarr, one object a subtree.",
    version=lambda: version("subzarr"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for title, commands in {
    "Write": (
        running.build,
        running.add,
        running.remove,
        running.backfill,
        running.relayout,
        running.serve,
    ),
    "Check": (
        inspecting.plan,
        inspecting.info,
        inspecting.status,
        running.verify,
        inspecting.hash,
        inspecting.diff,
        inspecting.layout,
    ),
    "Read": (reading.sample, reading.export, reading.plot),
    "Rehearse": (rehearsing.demo, rehearsing.minio),
}.items():
    group = Group.create_ordered(title)
    for command in commands:
        app.command(command, group=group)


def run(arguments: list[str]) -> int:
    """Run a command, and give its exit status."""
    try:
        return app(_attach_negative_values(arguments), exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        problem = str(error)
        if isinstance(cause := error.__cause__, ValidationError):
            problem = f"--{describe(cause).replace('_', '-')}"
        print(f"subzarr: {without_secret(problem)}\nSee `subzarr --help`.", file=sys.stderr)
        return 2
    except SubzarrError as error:
        print(f"subzarr: {error}", file=sys.stderr)
        return error.exit_status


def _attach_negative_values(arguments: list[str]) -> list[str]:
    """`--bbox -10,...` would read as two options."""
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-[\d.]", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main() -> None:
    log = logging.getLogger("subzarr")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Our commands start BLAS only to let its idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    gc.freeze()  # or the interpreter spends half a second collecting on its way out
    sys.exit(status)
