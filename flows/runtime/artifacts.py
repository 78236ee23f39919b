"""A run's report in Prefect's log and UI."""

from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
)

from subzarr.tasks.report import Report

_MOST_ROWS = 500


def show_in_prefect(report: Report, did_work: bool) -> None:
    get_run_logger().info("%s", " ".join(report.summary()))
    # Indented as code, so that no path or message is taken for Markdown.
    text = "".join(f"    {line}\n" for line in "\n".join(report.summary()).splitlines())
    create_markdown_artifact(text, key=f"{report.kind}-summary")
    problems = (report.failures + report.findings)[:_MOST_ROWS]
    create_table_artifact(
        [problem._asdict() for problem in problems], key=f"{report.kind}-failures"
    )
    if not did_work:
        create_progress_artifact(100.0, description="No column needed work")
