"""Run with `python -m tests.benchmarks [PART ...]`. Figures are ratios from one run."""

import os

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    OPENBLAS_NUM_THREADS="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)
os.environ.pop("PREFECT_API_URL", None)
