"""Whole builds through the command line, with default settings and verify included."""

import json
import shutil
import time
from functools import cache

import exactextract
import numcodecs
import rasterio

import subzarr
from subzarr.infra.minio import Minio
from subzarr.layout.records.index import Index
from subzarr.store import column_store
from tests import oracle
from tests.benchmarks.measuring import cpu, decode, measure, one_core, say
from tests.grids import DGGAL, IGEO7
from tests.proxy import Proxy

EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"


def build(workshop, source, *options, store=None, environment=None):
    """What a build costs beyond start-up, and the cells with data that it wrote."""
    usage = measure(
        "build",
        store or (folder := workshop.store()),
        source,
        "--json",
        *options,
        environment=environment,
    )
    if not store:
        shutil.rmtree(folder)
    return usage - workshop.start_up, json.loads(usage.out)["cells"]


@cache
def usual(workshop):
    store = workshop.store()
    usage, _ = build(workshop, workshop.glo90, store=store)
    return usage, filled(subzarr.open(store)), store


def filled(store):
    return sum(Index(column_store(store)).table["valid"].to_pylist())


def peer_rate(tile):
    """Cells per CPU-second of DGGAL's polygons through exactextract."""
    cells = IGEO7.descendants(oracle.cell_at(10.5, 46.5, 7), 5)
    zones = [DGGAL.getZoneFromTextID(cell) for cell in cells]
    with rasterio.open(tile) as raster:
        pixels = exactextract.raster.NumPyRasterSource(raster.read(1), *raster.bounds)

    def run():
        rings = [
            [(float(p.lon), float(p.lat)) for p in DGGAL.getZoneWGS84Vertices(zone)]
            for zone in zones
        ]
        features = [
            {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}}
            for ring in rings
        ]
        exactextract.exact_extract(pixels, features, "mean")

    return len(cells) / cpu(run, 1)


def floor(workshop, store):
    """CPU time to decode each tile once, and to compress and write each column."""
    start = time.process_time()
    for path in workshop.glo90.glob("*/*.tif"):
        decode(path)
    spent, blosc = time.process_time() - start, numcodecs.Blosc("zstd", 1, 1)
    (folder := workshop.store()).mkdir()
    for column in store.stored_columns():
        values, start = store.read_column(column), time.process_time()
        (folder / str(column)).write_bytes(blosc.encode(values))
        spent += time.process_time() - start
    return spent


def against_peers(workshop):
    usage, cells, url = usual(workshop)
    store, whole = subzarr.open(url), usage.cpu + workshop.start_up.cpu
    peer, bare = peer_rate(workshop.one_tile), floor(workshop, store)
    tiles = list(workshop.glo90.glob("*/*.tif"))
    megabytes = sum(tile.stat().st_size for tile in tiles) / len(tiles) / 1e6
    say(
        "input",
        f"{len(tiles)} tiles of {megabytes:.1f} MB; {cells / 1e6:.0f}M cells with data",
    )
    say(
        "start-up, which the rest leave out",
        f"{workshop.start_up.cpu:.1f} CPU-s, {workshop.start_up.wall:.1f} s",
    )
    say(
        "build against DGGAL + exactextract",
        f"{cells / usage.cpu / peer:,.0f}x  "
        f"({cells / usage.cpu / 1e6:.1f}M against {peer:,.0f} cells per CPU-s)",
    )
    say("the same, with start-up", f"{cells / whole / peer:,.0f}x")
    say("cost against only decoding, compressing and writing", f"{usage.cpu / bare:.2f}x")
    say("peak memory, Prefect's server included", f"{max(usage.memory) / 2**30:.2f} GiB")
    finer, _ = build(workshop, workshop.glo30, store=(url := workshop.store()))
    say(
        "cost per cell of GLO-30 against GLO-90",
        f"{finer.cpu / filled(subzarr.open(url)) / (usage.cpu / cells):.2f}x  "
        f"({max(finer.memory) / 2**30:.2f} GiB)",
    )


def scaling(workshop):
    """By the flow's own time. One worker still writes on the second core, unless it is pinned."""

    def seconds(workers):
        usage = measure(
            "build", store := workshop.store(), workshop.glo90, "--json", "--workers", workers
        )
        shutil.rmtree(store)
        return json.loads(usage.out)["seconds"]

    two = seconds(2)
    say("two workers against one", f"{seconds(1) / two:.2f}x")
    with one_core():
        say("two workers against one that has a single core", f"{seconds(1) / two:.2f}x")


def on_minio(workshop):
    local, cells, _ = usual(workshop)
    with Minio(workshop.scratch / "minio") as server:
        for name in ("glo90", "glo30"):
            server.fs.put(str(getattr(workshop, name)), f"subzarr/{name}", recursive=True)

        def remote(name, source, endpoint=server.endpoint):
            environment = server.environment | {"AWS_ENDPOINT_URL": endpoint}
            usage = build(
                workshop,
                f"s3://subzarr/{source}",
                store=f"s3://subzarr/{name}",
                environment=environment,
            )[0]
            return usage, filled(
                subzarr.open(f"s3://subzarr/{name}", storage_options=server.storage_options)
            )

        for source in ("glo90", "glo30"):
            usage, count = remote(f"from-{source}", source)
            say(
                f"cost per cell of {source} on MinIO against GLO-90 on disk",
                f"{usage.cpu / count / (local.cpu / cells):.2f}x  "
                f"({max(usage.memory) / 2**30:.2f} GiB)",
            )
        walls = []
        for delay in (0, 0.03):
            with Proxy(server.port, delay) as proxy:
                walls.append(remote(f"delay-{delay}", "glo90", proxy.endpoint)[0].wall)
        say(
            "wall time with 30 ms on every request",
            f"{walls[1] / walls[0]:.2f}x  ({len(proxy.requests):,} requests)",
        )


def start_up(workshop):
    empty = min(measure(program=("-c", EMPTY_FLOW)).wall for _ in range(4))
    ours = min(measure("build", workshop.store(), workshop.one_tile).wall for _ in range(4))
    say(
        "a one-tile build against an empty Prefect flow",
        f"{ours / empty:.2f}x  ({ours:.1f} s against {empty:.1f} s)",
    )
