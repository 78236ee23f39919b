"""The Prefect flows: build, backfill, verify and relayout."""

import os

# Prefect reads its settings when it is imported, which is after this.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
