"""The planet: planning it, projecting its cost, and rehearsing it at a tenth of the resolution."""

import itertools
import json
import os
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np

import subzarr
from subzarr.tasks.sources.copernicus import parse_name, tile_header
from tests.benchmarks.jobs import build, usual
from tests.benchmarks.measuring import CELLS, cpu, measure, say
from tests.helpers import DATA, plan_of

BANDS = (10, 35, 53, 63, 73, 81, 86)  # a latitude in each band of tile width, and two in the widest


def corners(metres):
    return [
        parse_name(name)[1:]
        for name in (DATA / f"copernicus/tileList_glo{metres}.txt").read_text().split()
    ]


def real_plan(workshop, metres):
    (mirror := workshop.scratch / f"list{metres}").mkdir(exist_ok=True)
    shutil.copyfile(DATA / f"copernicus/tileList_glo{metres}.txt", mirror / "tileList.txt")
    return plan_of(f"copernicus:glo-{metres}", mirror=str(mirror))


def planning(workshop):
    if not DATA.exists():
        return say("skipped", "the folder of real data is absent")
    usage, cells, _ = usual(workshop)
    for metres in (90, 30):
        spent, plan = cpu(lambda m=metres: real_plan(workshop, m), 2), real_plan(workshop, metres)
        say(
            f"planning GLO-{metres}: {len(plan.columns):,} columns",
            f"as {spent / (usage.cpu / cells * CELLS):.0f} columns written  ({spent:.2f} CPU-s)",
        )


def projection(workshop):
    """Builds a block of full-size tiles in each band, and scales by the real tiles in that band."""
    for metres, rows, tall, wide in ((90, 1200, 4, 16), (30, 3600, 2, 6)):

        def band(south):
            alike = [
                b
                for b in BANDS
                if tile_header(1200, 0, b, 0).shape == tile_header(1200, 0, south, 0).shape
            ]
            return min(alike, key=lambda b: abs(b - abs(south)))

        total, size = 0, 0
        for lat, count in sorted(Counter(band(south) for south, _ in corners(metres)).items()):
            block = list(
                itertools.product(range(lat, lat + tall), range(20, 20 + wide * (1 + (lat > 70))))
            )
            usage, _ = build(workshop, workshop.tiles(f"band{metres}-{lat}", block, rows))
            total += usage.cpu / len(block) * count
            size += json.loads(usage.out)["bytes"] / len(block) * count
            say(
                f"GLO-{metres} at {lat} N, standing for {count:,} tiles",
                f"{usage.cpu / len(block) * 1e3:.0f} CPU-ms a tile",
            )
        say(f"GLO-{metres}, projected", f"{total / 3600:.2f} core-hours, {size / 1e9:,.0f} GB")


def field(lon, lat):
    x, y = np.radians(lon), np.radians(lat)
    return 1000 + 900 * np.cos(y) ** 2 * np.sin(7 * x) * np.cos(9 * y) + 500 * np.sin(3 * y)


def rehearsal(workshop):
    listed, store = corners(90), workshop.folder / "planet.zarr"
    tiles = workshop.tiles("planet", listed, 120, field=field)
    shutil.rmtree(store, ignore_errors=True)
    killed = measure("build", store, tiles, "--level", 10, "--ancestor-level", 5, kill_after=100)
    facts = json.loads(measure("status", store, "--json").out)
    say(
        "killed after 100 s",
        ", ".join(
            f"{facts[key]:,} {key}" for key in ("planned", "current", "unrecorded", "missing")
        ),
    )
    resumed = measure("build", store)
    say("resumed", f"{resumed.wall:.0f} s, {resumed.cpu:.0f} CPU-s")
    fifths = [max(part) / 2**30 for part in np.array_split(resumed.memory, 5)]
    say(
        "peak GiB before the kill, then in each fifth",
        " ".join(f"{peak:.2f}" for peak in [max(killed.memory) / 2**30, *fifths]),
    )
    for name, arguments in {
        "verify": ["verify", store],
        "status": ["status", store],
        "an unchanged build": ["build", store],
        "hash": ["hash", store],
        "plot": ["plot", store, workshop.folder / "planet.png"],
        "plot --status": ["plot", store, workshop.folder / "states.png", "--status"],
    }.items():
        say(name, f"{measure(*arguments).wall:.1f} s")
    with sqlite3.connect(database := Path(os.environ["PREFECT_HOME"], "prefect.db")) as connection:
        (tasks,) = connection.execute("select count(*) from task_run").fetchone()
        size = sum(file.stat().st_size for file in database.parent.glob("prefect.db*"))
        say(
            "Prefect's database",
            f"{size / 1e6:.0f} MB, {tasks:,} task runs",
        )
    check_every_cell(subzarr.open(store), listed)


def check_every_cell(store, listed):
    """A cell whose centre is over a pixel from any gap must hold the field's value."""
    has_tile = np.zeros((182, 360), bool)
    has_tile[tuple((np.array(listed) + np.array([91, 180])).T)] = True
    inside, holes, worst = 0, 0, 0.0
    for column in store.stored_columns().tolist():
        values, (lon, lat) = (
            store.read_column(column),
            store.layout.grid.centers(store.layout.cells(column)),
        )
        margin = (
            0.09
            if abs(lat).max() < 80
            else 0.09 + 0.005 / np.cos(np.radians(np.minimum(abs(lat), 89.98)))
        )
        within = np.ones(len(lon), bool)
        for dx, dy in itertools.product((-margin, margin), (-0.009, 0.009)):
            within &= has_tile[(lat + dy + 91).astype(int), (lon + dx + 540).astype(int) % 360]
        inside, holes = inside + within.sum(), holes + np.isnan(values[within]).sum()
        worst = max(worst, np.nanmax(abs(values - field(lon, lat))[within], initial=0))
    say(
        f"of {inside:,} cells inside tiles",
        f"{holes} are fill; the largest error is {worst:.2f} of a range of 2,800",
    )
