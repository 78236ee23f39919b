"""The commands as Python calls, and what a store shows of itself."""

import inspect
import json
import os
import subprocess
import sys

import pytest
import shapely

import subzarr
from subzarr.flows.backfill import backfill
from subzarr.flows.schedules import deployments
from subzarr.layout.grid.registry import GRIDS
from subzarr.methods import METHODS
from subzarr.tasks.options import Execution, Options
from subzarr.tasks.sources.files import Band, Header, Location, SourceFile
from tests.grids import (
    HEALPIX,
    on_each_family,
)
from tests.helpers import at, build, constant, contents, last_run

SMALL = {"level": 8, "ancestor_level": 5}


@on_each_family
def test_a_stores_whole_life_with_natural_types(tmp_path, grid, prefect):
    tiles, url = (
        [constant(tmp_path / f"{x}.tif", x, west=x) for x in (10, 11)],
        tmp_path / "dem.zarr",
    )
    levels = grid.options(8, 5)
    options = levels | {
        "overviews": [grid.like(6), grid.like(7)],
        "bands": [1],
        "region": shapely.box(10, 46, 12, 47),
    }
    count = subzarr.plan(tiles, **options).columns
    assert (
        len(subzarr.build(url, tiles, dry_run=True, **options).write) == count and not url.exists()
    )
    assert subzarr.build(url, *tiles, **options).written == count
    run = last_run(prefect)
    assert (run.name, sorted(run.tags)) == ("build dem.zarr", ["store:dem.zarr", "subzarr"])

    ancestor = grid.cell_at(10.5, 46.5, levels["ancestor_level"])
    column, text = grid.address(ancestor, levels["ancestor_level"])[0], ancestor.split("/")[-1]
    (url / ("value/c.{}" if grid is HEALPIX else "value/c.{}.0").format(column)).unlink()
    assert subzarr.status(url).ids("missing") == [text]
    with pytest.raises(subzarr.RunError):
        subzarr.verify(url, sample=0)
    before = contents(url)
    assert subzarr.backfill(url, bbox=(10, 46, 11, 47), dry_run=True).write == [text]
    assert f"Would write 1 columns: {text}." in backfill(str(url), dry_run=True).summary()
    assert contents(url) == before
    assert subzarr.backfill(url, [text], dry_run=True).write == [text]
    assert subzarr.backfill(url, [column]).written == 1
    assert subzarr.verify(url).verified == count
    assert subzarr.status(url).current == count and at(subzarr.open(url), 10.5, 46.5) == 10

    assert "pixels" in subzarr.export(url, tmp_path / "out.tif", bbox=(10, 46, 11, 47), crs=32632)
    assert subzarr.plot(subzarr.open(url), tmp_path / "map.png", level=7) == 7
    assert (tmp_path / "out.tif").stat().st_size and (tmp_path / "map.png").stat().st_size


@pytest.mark.slow
def test_calls_share_one_embedded_server(tmp_path):
    code = (
        "import psutil, subzarr\n"
        "assert subzarr.build('s', 'a.tif', level=6).written == subzarr.verify('s').verified > 0\n"
        "print(sum('prefect_server' in str(c.cmdline()) for c in psutil.Process().children()))"
    )
    constant(tmp_path / "a.tif", 1)
    own = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=own, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_a_store_describes_itself(tmp_path, cli):
    store = build(tmp_path / "s", constant(tmp_path / "a.tif", 1), **SMALL)
    for fact in (
        "IGeo7 (wgs84), level 8",
        "3,196 m apart",
        "10, 46, 11, 47",
        "value (float32, mean)",
        "a.tif",
        "build at 20",
    ):
        assert fact in repr(store)
    assert cli("info", store.url).out == f"{store!r}\n"
    facts = json.loads(cli("info", store.url, "--json").out)
    assert facts["bytes"] == sum(path.stat().st_size for path in (tmp_path / "s/value").glob("c.*"))
    empty = subzarr.create(tmp_path / "e", subzarr.Layout(7, 4), {"a": "u1"})
    assert "0 B in 0 columns" in repr(empty)
    empty.write_column(3, [1] * 343)
    assert "in 1 columns" in repr(empty)


def test_a_store_offers_only_what_users_call(tmp_path):
    store = subzarr.create(tmp_path, subzarr.Layout(7, 4), {"a": "u1"})
    assert {name for name in dir(store) if name[0] != "_"} == {
        "add_layer", "attributes", "coordinates", "datasets", "layers", "layout", "overviews",
        "read", "read_column", "sample", "stored_columns", "to_xarray", "url", "write_column",
    }  # fmt: skip


def test_public_calls_document_their_parameters():
    calls = [getattr(subzarr, name) for name in subzarr.__all__]
    calls += [call for name, call in vars(subzarr.Store).items() if name[0] != "_"]
    for call in filter(inspect.isfunction, calls):
        for name in inspect.signature(call).parameters.keys() - {"self"}:
            assert name in call.__doc__, (call, name)


def test_the_help_names_every_method_and_grid():
    for option, names in {"method": METHODS, "grid": GRIDS}.items():
        assert all(name in Options.model_fields[option].description for name in names)


def test_deployments_have_distinct_names_and_described_parameters():
    served = deployments("s3://dem/glo90.zarr", "0 2 * * *", "0 6 * * 0", "UTC", Execution())
    assert len({deployment.name for deployment in served}) == 3
    for deployment in served:
        assert "store:glo90.zarr" in deployment.tags
        described = deployment._parameter_openapi_schema.properties.values()
        assert all(parameter.get("description") for parameter in described)


def test_the_text_under_a_fingerprint_never_changes():
    header = Header(
        "EPSG:4326",
        (1.0, 0.0, 0.0, 0.0, -1.0, 0.0),
        (1, 1),
        (1, 1),
        (Band(1, "int16", "-1.0", units="m"),),
        (0, 0, 1, 1),
    )
    assert SourceFile(Location("/a.tif", size=9, version="v"), header).content == (
        "('/a.tif', 9, 'v', [], (), ('EPSG:4326', (1.0, 0.0, 0.0, 0.0, -1.0, 0.0), (Band(number=1, "
        "dtype='int16', nodata='-1.0', scale=1.0, offset=0.0, name=None, units='m'),)))"
    )
