"""The commands for trying things out, with no network and no real bucket."""

import json
import os
import shlex
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, cast

from cyclopts import Parameter

import subzarr
from subzarr.api.prefect_access import start_server
from subzarr.cli.common import USUAL_EXECUTION, ExecutionOptions
from subzarr.cli.running import print_report, reporting
from subzarr.cli.stopping import stop_on_signals
from subzarr.errors import InputError, SubzarrError
from subzarr.tasks.report import Report

_TILES = [(46, 10), (46, 11), (47, 10), (47, 11)]


def demo(
    folder: Path = Path("subzarr-demo"),
    /,
    *,
    on_minio: Annotated[bool, Parameter(name="--minio")] = False,
    execution: ExecutionOptions = USUAL_EXECUTION,
) -> None:
    """Make four tiles of synthetic terrain, run the real flow on them, and draw the result.

    Parameters
    ----------
    folder
        Where the tiles, the store and the map go.
    on_minio
        Keep both the tiles and the store on a MinIO that runs for the demo.
    """
    start_server()  # so that it is ready when the tiles are
    from subzarr.infra import synthetic
    from subzarr.infra.minio import Minio
    from subzarr.layout.retries import attempt
    from subzarr.layout.targets import SOURCE_OPTIONS, STORE_OPTIONS

    tiles = folder / "synthetic-tiles"
    if not (tiles / synthetic.NOTICE).exists():
        if tiles.exists() and not tiles.is_dir():
            raise InputError(f"{tiles} is in the way; name another folder")
        print(f"Making {len(_TILES)} tiles of synthetic terrain in {tiles}", file=sys.stderr)
        attempt(str(tiles), lambda: synthetic.write_tiles(tiles, _TILES))
    source, store = str(tiles), str(folder / "synthetic.zarr")
    with ExitStack() as stack:
        stack.enter_context(reporting())
        if on_minio:
            server = stack.enter_context(Minio(folder / "minio"))
            # Whole options, so that none of the user's own AWS settings can lead elsewhere.
            options = json.dumps(server.storage_options)
            os.environ.update(
                server.environment, **{STORE_OPTIONS: options, SOURCE_OPTIONS: options}
            )
            source, store = (
                f"s3://{server.bucket}/{tiles.name}",
                f"s3://{server.bucket}/synthetic.zarr",
            )
            server.fs.put(str(tiles), server.bucket, recursive=True)
        report = subzarr.build(store, source, level=12, **dict(execution))
        print_report(cast(Report, report), as_json=False)
        try:
            subzarr.plot(store, folder / "map.png", title="Synthetic terrain")
        except InputError as error:
            print(f"No map: {error}.")
        else:
            print(f"The map is {folder / 'map.png'}.")
    if not on_minio:
        print(f"Next, try: subzarr sample {shlex.quote(store)} --at 10.5,46.5")


def minio(
    folder: Path = Path("subzarr-minio"), /, *, bucket: str = "subzarr", port: int = 0
) -> None:
    """Run a MinIO on loopback until stopped, and print the settings that reach it.

    Parameters
    ----------
    folder
        Where it keeps its objects.
    bucket
        A bucket to make.
    port
        By default, a free one.
    """
    from subzarr.infra.minio import Minio

    stop_on_signals()
    with Minio(folder, bucket, port) as server:
        print(
            *(f"export {name}={value}" for name, value in server.environment.items()),
            sep="\n",
            flush=True,
        )
        print(
            f"Paste those lines into another shell to reach s3://{bucket}. Ctrl-C stops MinIO.",
            file=sys.stderr,
        )
        while server.process and server.process.poll() is None:
            time.sleep(0.2)
    raise SubzarrError("MinIO has stopped")
