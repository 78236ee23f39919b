"""What the commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from cyclopts import Parameter

from subzarr.tasks.options import Execution, Options

RecipeOptions = Annotated[Options, Parameter(name="*", group="Recipe")]
ExecutionOptions = Annotated[Execution, Parameter(name="*", group="Execution")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
AllowMissing = Annotated[
    bool, Parameter(help="Take planned columns that are unwritten or lost as fill.")
]
Time = Annotated[
    str | None,
    Parameter(help="A date, such as 2024-03 or 2024-03-05, or FIRST/LAST: only these steps."),
]
Layers = Annotated[str | None, Parameter(help="Only these layers, with commas between.")]

NO_OPTIONS, USUAL_EXECUTION = Options(), Execution()


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, default=str))


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """The first column to the left, and the others to the right."""
    cells = [[f"{item:,}" if isinstance(item, int) else str(item) for item in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(indent + "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
