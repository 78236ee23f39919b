import argparse
import os
import tempfile
from pathlib import Path

from tests.benchmarks import grids, jobs, kernel, planet, reading, series
from tests.benchmarks.measuring import Workshop

USUAL = {
    "kernel": kernel.against_gdal,
    "regrid": kernel.in_memory,
    "places": kernel.hard_places,
    "job": jobs.against_peers,
    "grids": grids.in_memory,
    "grid-jobs": grids.whole_jobs,
    "scaling": jobs.scaling,
    "remote": jobs.on_minio,
    "start": jobs.start_up,
    "series": series.against_cdo,
    "append": series.appending,
    "plan": planet.planning,
    "read": reading.points,
    "profiles": reading.profiles,
}
LONG = {"projection": planet.projection, "rehearsal": planet.rehearsal}

parser = argparse.ArgumentParser(description="Measure subzarr beside its peers.")
parser.add_argument(
    "parts", nargs="*", help=f"of {', '.join(USUAL | LONG)}; the last two only if named"
)
parser.add_argument("--folder", type=Path, help="keep the generated tiles here, for the next run")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - (USUAL | LONG).keys():
    parser.error(f"no part {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as scratch:
    os.environ["PREFECT_HOME"] = scratch
    workshop = Workshop(arguments.folder or Path(scratch), Path(scratch))
    for part in arguments.parts or USUAL:
        print(f"\n{part}", flush=True)
        (USUAL | LONG)[part](workshop)
