"""Whatever GDAL opens for a source is read with our settings, versioned, and read whole."""

import gzip
import os
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import scipy.io
from rasterio.vrt import WarpedVRT

import subzarr
from subzarr.tasks.sources import reading
from tests.helpers import at, build, constant, keeping_its_time, noise, plan_of, raster, vrt

TWO_POINTS = [10.5, 11.5], [46.5, 46.5]


def upload(minio, folder, s3):
    minio.fs.put(f"{folder}/", s3, recursive=True)


def converted(source, path, driver, **options):
    rasterio.shutil.copy(source, path, driver=driver, **options)
    return path


def large_vrt(folder):
    """Large enough that GDAL would read it on several threads."""
    for west in (10, 11):
        constant(folder / f"{west}.tif", west, west, size=1000, compress="deflate")
    return vrt(folder / "all.vrt", "10.tif", "11.tif", size=1000)


@pytest.mark.parametrize("driver", ["JP2OpenJPEG", "GTiff"])
def test_formats_that_gdal_decodes_on_threads(tmp_path, s3, minio, monkeypatch, driver):
    monkeypatch.setenv("GDAL_NUM_THREADS", "ALL_CPUS")
    plain = raster(tmp_path / "a.tif", noise(1200, 1200).astype("u2"), (10, 47, 1 / 1200))
    tiles = {"blockxsize": 256, "blockysize": 256}
    name, options = {
        "JP2OpenJPEG": ("a.jp2", {"reversible": "yes", "quality": 100}),
        "GTiff": ("b.tif", {"tiled": True, "compress": "deflate"}),
    }[driver]
    minio.fs.put(str(converted(plain, tmp_path / name, driver, **tiles, **options)), f"{s3}/{name}")
    stores = (
        build(tmp_path / "here", plain, level=8),
        build(tmp_path / "s", f"{s3}/{name}", level=8),
    )
    assert len({subzarr.layer_hash(store, "value") for store in stores}) == 1


@pytest.mark.parametrize(
    ("driver", "name"),
    [("AAIGrid", "a b+c.asc"), ("EHdr", "a.bil"), ("ENVI", "a.img"), ("PNG", "a.png")],
)
@pytest.mark.parametrize("host", ["s3", "web"])
def test_remote_formats_with_sidecars(tmp_path, s3, minio, web, driver, name, host):
    plain = raster(tmp_path / "a.tif", noise(50, 50).astype("u2"), (6e5, 51e5, 2000), "EPSG:32632")
    (tmp_path / "in").mkdir()
    local = converted(plain, tmp_path / "in" / name, driver)
    upload(minio, tmp_path, s3)
    sources = local, f"{s3 if host == 's3' else web.url}/in/{name}"
    stores = [build(tmp_path / str(i), source, level=8) for i, source in enumerate(sources)]
    assert len({subzarr.layer_hash(store, *store.layers) for store in stores}) == 1


@pytest.mark.parametrize("spelling", ["s3://{}", "/vsis3/{}", "/vsis3_streaming/{}"])
def test_a_vrt_and_its_members_are_read_with_the_sources_settings(
    tmp_path, s3, minio, monkeypatch, spelling
):
    large_vrt(tmp_path / "in")
    upload(minio, tmp_path / "in", s3)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the source's")
    monkeypatch.setenv(
        "SUBZARR_SOURCE_OPTIONS", f'{{"key": "{minio.key}", "secret": "{minio.secret}"}}'
    )
    folder = spelling.format(s3.removeprefix("s3://"))
    local = vrt(tmp_path / "local.vrt", f"{folder}/10.tif", f"{folder}/11.tif", size=1000)
    for name, source in (("remote", f"{folder}/all.vrt"), ("local", local)):
        assert at(build(tmp_path / name, source, level=8), *TWO_POINTS) == [10, 11]


def test_members_on_the_web_in_archives_and_warped(tmp_path, web):
    west, east = constant(tmp_path / "w.tif", 1), constant(tmp_path / "e.tif", 2, 11)
    with zipfile.ZipFile(tmp_path / "w.zip", "w") as archive:
        archive.write(west, "in/w.tif")
    with tarfile.open(tmp_path / "w.tar", "w") as archive:
        archive.add(west, "w.tif")
    (tmp_path / "w.tif.gz").write_bytes(gzip.compress(west.read_bytes()))
    with rasterio.open(east) as file, WarpedVRT(file) as warped:
        converted(warped, tmp_path / "warped.vrt", "VRT")
    for i, first in enumerate(
        [
            f"/vsicurl/{web.url}/w.tif",
            f"{web.url}/w.tif?download=1",
            f"/vsizip//vsicurl/{web.url}/w.zip/in/w.tif",
            f"/vsizip/{{/vsicurl/{web.url}/w.zip}}/in/w.tif",
            f"/vsitar/{tmp_path}/w.tar/w.tif",
            f"/vsigzip//vsicurl/{web.url}/w.tif.gz",
            f"vrt://{west}?bands=1",
        ]
    ):
        source = vrt(tmp_path / f"{i}.vrt", first, f"/vsicurl/{web.url}/warped.vrt")
        assert at(build(tmp_path / str(i), source, level=7), *TWO_POINTS) == [1, 2], first


@pytest.mark.parametrize("where", ["disk", "nested", "s3"])
@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_bad_member_fails_the_columns_that_need_it(tmp_path, request, where, fault):
    source, member = large_vrt(tmp_path / "in"), tmp_path / "in/11.tif"
    member.unlink() if fault == "missing" else os.truncate(member, member.stat().st_size // 2)
    if where == "nested":
        source = vrt(tmp_path / "outer.vrt", "in/all.vrt", size=1000, spans=2)
    elif where == "s3":
        upload(
            request.getfixturevalue("minio"), tmp_path / "in", s3 := request.getfixturevalue("s3")
        )
        source = f"{s3}/all.vrt"
    with pytest.raises(subzarr.SourceError, match=r"11\.tif") as caught:
        build(tmp_path / "s", source, level=8)
    assert "vsiriopener" not in str(caught.value)


def decoded(plan, piece):
    return reading.decode_file(piece, plan.recipe.fields[""].reading)


def test_a_member_that_is_down_is_transient_and_never_fill(tmp_path, web, quick_retries):
    constant(tmp_path / "a.tif", 1)
    plan = plan_of(vrt(tmp_path / "a.vrt", f"/vsicurl/{web.url}/a.tif"))
    web.answer = lambda path, headers: 503
    with pytest.raises(subzarr.TransientError, match=r"a\.tif"):
        decoded(plan, plan.pieces[0])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_many_remote_members_on_many_threads(tmp_path, web):
    """More members than GDAL keeps open, beside threads that open and close other rasters."""
    for i in range(150):
        constant(tmp_path / f"{i}.tif", i, size=4)
    source = vrt(tmp_path / "a.vrt", *(f"/vsicurl/{web.url}/{i}.tif" for i in range(150)), size=4)
    plan = plan_of(source, tmp_path / "7.tif", mosaic=True)

    def read(run):
        piece = plan.pieces[run % 100 > 0]
        return list(decoded(plan, piece)[0, 0, ::4])

    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(read, range(300)))
    assert rows[::100] == [list(range(150))] * 3 and rows[1] == [7]


@pytest.mark.parametrize(
    ("driver", "name"),
    [
        ("ENVI", "a.bil"), ("EHdr", "a.bil"), ("netCDF", "a.nc"), ("PNG", "a.png"),
        ("JPEG", "a.jpg"), ("PCIDSK", "a.pix"), ("PCRaster", "a.map"), ("GPKG", "a.gpkg"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("under_a_vrt", [False, True])
def test_a_cut_file_is_an_error(tmp_path, driver, name, under_a_vrt):
    plain = raster(tmp_path / "p.tif", (noise(100, 100) // 5 + 1).astype("u1"), (10, 47, 0.01))
    path = converted(plain, tmp_path / name, driver)
    source = vrt(tmp_path / "a.vrt", name) if under_a_vrt else path
    options = {"level": 7, "bands": None if driver == "netCDF" else "1"}
    assert at(build(tmp_path / "whole", source, **options), 10.5, 46.5) > 0
    os.truncate(path, path.stat().st_size * 7 // 10)
    with pytest.raises(subzarr.SubzarrError, match=name):
        build(tmp_path / "s", source, **options)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("variables", ["v", "vw"])
def test_a_classic_netcdf_with_records_that_lacks_one_byte(tmp_path, version, variables):
    with scipy.io.netcdf_file(path := tmp_path / "a.nc", "w", version=version) as file:
        file.createDimension("time", None)
        for axis, start, units in (("lat", 46, "degrees_north"), ("lon", 10, "degrees_east")):
            file.createDimension(axis, 8)
            file.createVariable(axis, "f8", [axis])[:] = start + np.arange(8) / 7
            file.variables[axis].units = units
        for name in variables:
            file.createVariable(name, "i2", ["time", "lat", "lon"])[:] = np.full((3, 8, 8), 7)
    source, options = f'NETCDF:"{path}":v', {"level": 7}
    assert at(build(tmp_path / "whole", source, **options), 10.5, 46.5) == [7] * 3
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(subzarr.InputError, match=r"a\.nc is cut short"):
        build(tmp_path / "s", source, **options)


@pytest.mark.parametrize(
    ("driver", "name", "changes"),
    [("ERS", "a.ers", "a"), ("MRF", "a.mrf", "a.til"), ("GTiff", "a.tif", "a.tif")],
)
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("where", ["disk", "web"])
def test_a_change_to_any_file_that_gdal_opens_is_seen(
    tmp_path, web, driver, name, changes, depth, where
):
    options = {"compress": "NONE"} if driver == "MRF" else {}
    for folder, value in (("in", 1), ("next", 2)):
        plain = constant(tmp_path / folder / "p.tiff", value)
        converted(plain, tmp_path / folder / name, driver, **options)
    for level in range(depth):
        name = vrt(tmp_path / f"in/{level}.vrt", name).name
    source = f"{tmp_path if where == 'disk' else web.url}/in/{name}"
    assert at(build(tmp_path / "s", source, level=7), 10.5, 46.5) == 1
    (tmp_path / "in" / changes).write_bytes((tmp_path / "next" / changes).read_bytes())
    assert at(build(tmp_path / "s"), 10.5, 46.5) == 2


@pytest.mark.parametrize("where", ["disk", "web", "vrt"])
def test_a_mask_that_appears_beside_a_file_is_seen(tmp_path, web, where):
    path = constant(tmp_path / "a.tif", 1)
    source = {"disk": path, "web": f"{web.url}/a.tif", "vrt": vrt(tmp_path / "a.vrt", "a.tif")}[
        where
    ]
    before = plan_of(source).files[0].content
    build(tmp_path / "s", source, level=7)
    with (
        keeping_its_time(path),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(path, "r+") as file,
    ):
        file.write_mask(False)
    assert plan_of(source).files[0].content != before
    assert where == "vrt" or np.isnan(at(build(tmp_path / "s"), 10.5, 46.5))


def test_statistics_that_a_viewer_saves_make_nothing_stale(tmp_path):
    path = constant(tmp_path / "a.tif", 1)
    before = plan_of(path).files[0].content
    with rasterio.open(path) as file:
        file.stats()
    assert (tmp_path / "a.tif.aux.xml").exists() and plan_of(path).files[0].content == before


def test_a_change_on_a_server_with_no_etags_is_seen(tmp_path, web):
    web.etags = False
    build(tmp_path / "s", f"{web.url}/{constant(tmp_path / 'a.tif', 1).name}", level=7)
    constant(tmp_path / "a.tif", 2)
    assert at(build(tmp_path / "s"), 10.5, 46.5) == 2


@pytest.mark.parametrize("pattern", ["*/*.tif", "**/*.tif", "1?/a.tif", ""])
def test_a_listing_that_fails_leaves_no_file_out(
    tmp_path, s3, minio, proxy, quick_retries, pattern
):
    for west in (10, 11):
        constant(tmp_path / f"{west}/a.tif", west, west)
    upload(minio, tmp_path, s3)
    assert len(plan_of(f"{s3}/{pattern}").files) == 2
    proxy.fault = lambda method, path: "503" if "list-type" in path else None
    with pytest.raises(subzarr.TransientError):
        plan_of(f"{s3}/{pattern}")


@pytest.mark.parametrize("pattern", ["", "*/*.tif", "**/*.tif"])
def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch, pattern):
    for west in (10, 11):
        constant(tmp_path / f"{west}/a.tif", west, west)
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("/11"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(subzarr.AccessError, match="11: Permission denied"):
        plan_of(f"{tmp_path}/{pattern}")


@pytest.mark.parametrize("pattern", ["", "**/*.tif"])
def test_links_in_circles_give_each_file_once(tmp_path, pattern):
    path = constant(tmp_path / "tiles/v1/a.tif", 1)
    constant(tmp_path / "elsewhere.tif", 1)
    for link, target in (("v1/up", ".."), ("latest", "v1"), ("self", "self"), ("out", "..")):
        (tmp_path / "tiles" / link).symlink_to(target)
    files = plan_of(f"{tmp_path}/tiles/{pattern}").files
    assert [file.location.url for file in files] == [str(path)]


def test_what_cannot_be_checked_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(vrt(tmp_path / "m.vrt", str(constant(tmp_path / "a.tif", 1))), "m.vrt")
    for source, message in (
        (tmp_path / "a.zip", "members cannot be checked"),
        ("/vsimem/a.tif", "cannot be checked for changes"),
        (vrt(tmp_path / "b.vrt", vrt(tmp_path / "c.vrt", "b.vrt").name), "in a circle"),
    ):
        with pytest.raises(subzarr.InputError, match=message):
            plan_of(source)


def test_remote_archives_on_many_threads(tmp_path, web):
    """GDAL lists an archive under a lock, which opening any other archive waits for."""
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for i in range(100):
            archive.write(constant(tmp_path / f"{i}.tif", i, west=i, size=4), f"{i}.tif")
    plan = plan_of(f"{web.url}/all.zip")
    with ThreadPoolExecutor(4) as pool:
        pixels = pool.map(lambda piece: decoded(plan, piece), plan.pieces)
        assert sorted(values[0, 0, 0] for values in pixels) == list(range(100))
