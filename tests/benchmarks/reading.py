"""Reading points, and what each profile costs."""

import dggal
import numpy as np

import subzarr
from subzarr.layout.format.profiles import BUILT_IN
from subzarr.layout.read import costs
from subzarr.store import column_store
from tests.benchmarks.jobs import usual
from tests.benchmarks.measuring import cpu, say
from tests.grids import DGGAL
from tests.helpers import DATA, build

REAL_TERRAIN = [
    "rasters/N00E010.hgt",
    "rasters/N00E011.hgt.zip",
    "copernicus/Copernicus_DSM_30_N03_00_E016_00_DEM.tif",
]


def points(workshop):
    rng, grid, url = np.random.default_rng(0), subzarr.IGeo7(), usual(workshop)[2]
    lon, lat = rng.uniform(0, 16, 10**6), rng.uniform(38, 50, 10**6)
    some = list(zip(lat[:20_000].tolist(), lon[:20_000].tolist(), strict=True))
    peer = len(some) / cpu(
        lambda: [DGGAL.getZoneFromWGS84Centroid(12, dggal.GeoPoint(*at)) for at in some],
        2,
    )
    ours = len(lon) / cpu(lambda: grid.cell_at(lon, lat, 12))
    say(
        "cell_at against DGGAL",
        f"{ours / peer:.0f}x  ({ours / 1e6:.1f}M against {peer:,.0f} points/s)",
    )
    store = subzarr.open(url)
    array, columns = (
        column_store(store).array(),
        np.unique(store.layout.locate(grid.cell_at(lon, lat, 12))[0]).tolist(),
    )
    bare = cpu(
        lambda: [
            len(array.codec.decode(column_store(store).fetch(array, column))) for column in columns
        ],
        2,
    )
    sample = cpu(lambda: subzarr.open(url).sample(lon, lat), 2)
    say(
        "sampling a million points against only reading their chunks",
        f"{sample / bare:.2f}x  ({sample:.2f} CPU-s)",
    )


def profiles(workshop):
    if not DATA.exists():
        return say("skipped", "the folder of real data is absent")
    source = build(
        workshop.store(), *(DATA / name for name in REAL_TERRAIN), grid="sphere", layer="a"
    )
    columns = {column: source.read_column(column) for column in source.stored_columns()}
    columns = {
        column: values for column, values in columns.items() if np.isfinite(values).mean() > 0.9
    }
    say("real terrain", f"{len(columns)} columns of 7^7 cells, each over 90% full")
    for profile, precision in [*((name, None) for name in BUILT_IN), ("default", 0.01)]:
        layer = subzarr.Layer("float32")
        store = subzarr.create(
            workshop.store(),
            source.layout,
            {"a": layer.quantised(precision) if precision else layer},
            profile,
        )
        write = cpu(lambda s=store: [s.write_column(*item) for item in columns.items()], 2) / len(
            columns
        )
        read = cpu(lambda s=store: [s.read_column(column) for column in columns]) / len(columns)
        facts = costs.describe_costs(column_store(store), "a")
        point = facts["windows"][0]["costs"]["store"]
        say(
            profile + (f", precision {precision}" if precision else ""),
            f"{facts['bytes'] / len(columns) / 1e6:.2f} MB, write {write * 1e3:.1f} ms, "
            f"read {read * 1e3:.1f} ms, "
            f"point {point['requests']} requests {point['bytes'] / 1e3:,.0f} kB",
        )
