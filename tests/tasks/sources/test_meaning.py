"""What pixels mean where a file does not say, or says it in passing."""

import struct

import numpy as np
import pytest
import rasterio

import subzarr
from tests.helpers import at, build, constant, noise, plan_of, raster, vrt

HERE = (10, 47, 0.01)


def with_a_gap(path, marker, dtype="float32", low=400, **profile):
    values = (low + noise(100, 100)).astype(dtype)
    values[30:70, 30:70] = marker
    return raster(path, values, HERE, **profile)


@pytest.mark.parametrize(
    ("marker", "dtype", "shown"),
    [
        (-9999, "float64", "-9999"), (-32767, "int16", "-32767"), (65535, "uint16", "65535"),
        (-(2**31), "int32", "-2147483648"), (-999.9, "float32", "-999.9"),
        (np.finfo("f4").min, "float32", "-3.402823e+38"), (9.96921e36, "float32", "9.96921e+36"),
        (1e20, "float32", "1e+20"), (np.finfo("f8").min, "float64", "-1.797693e+308"),
    ],
)  # fmt: skip
def test_an_undeclared_marker_is_an_error_whose_advice_works(tmp_path, marker, dtype, shown):
    path = with_a_gap(tmp_path / "a.tif", marker, dtype)
    with pytest.raises(subzarr.SourceError) as caught:
        build(tmp_path / "s", path, level=8)
    assert f"--nodata {shown};" in str(caught.value)
    store = build(tmp_path / "s", nodata=shown)
    assert np.isnan(at(store, 10.5, 46.5)) and 400 < at(store, 10.1, 46.9) < 1400


def test_markers_beside_a_declared_one_among_depths_or_alone(tmp_path):
    for path in (
        with_a_gap(tmp_path / "a.tif", -9999, nodata=-1),
        with_a_gap(tmp_path / "b.tif", -9999, low=-6000),
        constant(tmp_path / "c.tif", -9999),
    ):
        with pytest.raises(subzarr.SourceError, match="holds -9999"):
            build(path.with_suffix(""), path, level=7)


def test_values_that_only_pass_by_a_marker_are_data(tmp_path):
    for name, values in (("trench", np.arange(-9999, 1)), ("bright", 65535 - np.arange(10_000))):
        path = raster(tmp_path / f"{name}.tif", values.reshape(100, 100).astype("i4"), HERE)
        assert values.min() < at(build(tmp_path / name, path, level=7), 10.5, 46.5) < values.max()


def test_nodata_on_the_command_line(tmp_path, cli, prefect):
    with rasterio.open(path := with_a_gap(tmp_path / "a.tif", -9999), "r+") as file:
        file.write(np.full((1, 20, 20), -32768, "f4"), window=((0, 20), (0, 20)))
    points = [10.5, 10.1], [46.5, 46.9]
    cli("build", store := tmp_path / "s", path, "--level", 8, "--nodata", "None")
    assert at(subzarr.open(store), *points) == [-9999, -32768]
    assert "holds -32768" in cli("build", store, "--nodata", -9999, status=1).err
    cli("build", store, "--nodata", "-9999,-32768")
    assert np.isnan(at(subzarr.open(store), *points)).all()
    assert "nodata: " in cli("build", store, "--nodata", "none", status=2).err
    assert "takes numbers" in cli("build", store, "--nodata", "void", status=2).err


def test_an_alpha_band_that_is_named_is_data_and_masks_nothing(tmp_path):
    values = np.full((4, 100, 100), 90, "u1")
    values[3] = 200 * (np.arange(100) >= 50)
    path = raster(tmp_path / "a.tif", values, HERE, photometric="rgb", alpha="yes")
    points = [10.2, 10.8], [46.5, 46.5]
    found = build(tmp_path / "both", path, level=7, bands="1,4", layer="red,nir").sample(*points)
    assert (list(found["red"]), list(found["nir"])) == ([90, 90], [0, 200])
    assert list(build(tmp_path / "both").layers) == ["red", "nir"]
    assert str(at(build(tmp_path / "red", path, level=7, bands="1"), *points)) == "[nan, 90.0]"


def dbase_table(*fields):
    head = b"\3" + bytes(7) + struct.pack("<HH", 33 + 32 * len(fields), 1) + bytes(20)
    return head + b"".join(n.ljust(11, b"\0") + kind + bytes(20) for n, kind in fields) + b"\r"


def pam(inside):
    return f'<PAMDataset><PAMRasterBand band="1">{inside}</PAMRasterBand></PAMDataset>'.encode()


def attribute_table(kind):
    field = f'<FieldDefn index="0"><Name>a</Name><Type>{kind}</Type><Usage>0</Usage></FieldDefn>'
    return pam(
        f'<GDALRasterAttributeTable>{field}<Row index="0"><F>1</F></Row></GDALRasterAttributeTable>'
    )


@pytest.mark.parametrize(
    ("ending", "content", "method"),
    [
        (".aux.xml", pam("<CategoryNames><Category>sea</Category></CategoryNames>"), "mode"),
        (".aux.xml", attribute_table(kind=2), "mode"),
        (".aux.xml", attribute_table(kind=0), "mean"),
        (".aux.xml", pam('<Metadata><MDI key="flag_meanings">sea ice</MDI></Metadata>'), "mode"),
        (".vat.dbf", dbase_table((b"Value", b"N"), (b"Class", b"C")), "mode"),
        (".vat.dbf", dbase_table((b"Value", b"N"), (b"Count", b"N")), "mean"),
    ],
    ids=["categories", "table", "histogram", "flags", "ArcGIS table", "ArcGIS counts"],
)
def test_named_classes_take_the_mode(tmp_path, ending, content, method):
    path = constant(tmp_path / "a.tif", 1, dtype="u1")
    (tmp_path / f"a.tif{ending}").write_bytes(content)
    assert plan_of(path).recipe.method == method


def test_a_palette_takes_the_mode_unless_others_disagree(tmp_path, cli):
    with rasterio.open(path := constant(tmp_path / "a.tif", 1, dtype="u1"), "r+") as file:
        file.write_colormap(1, {1: (0, 100, 0, 255)})
    assert "Chose --method mode" in cli("plan", path).out
    assert plan_of(path, method="mean").recipe.method == "mean"
    refusal = cli("plan", path, constant(tmp_path / "b.tif", 1, 11, dtype="u1"), status=2).err
    assert "a.tif has a palette" in refusal and "b.tif has none" in refusal


@pytest.mark.parametrize(
    "later",
    [
        [(10, 47, 0.01)],
        [(10.04, 47, 0.01)],
        [(370, 47.1, 0.012)],
        [(9.5, 47, 0.01), (10.5, 47, 0.01)],
        [(5e5, 53e5, 3000, "EPSG:32632")],
    ],
    ids=["the same", "nearly", "a turn away", "two together", "another CRS"],
)
def test_a_source_that_later_ones_hide_is_refused(tmp_path, later):
    paths = [constant(tmp_path / "first.tif", 1)] + [
        raster(tmp_path / f"{i}.tif", np.full((100, 100), 2, "f4"), place[:3], *place[3:])
        for i, place in enumerate(later)
    ]
    with pytest.raises(
        subzarr.InputError, match=r"first\.tif would be hidden by .*0\.tif.*--mosaic"
    ):
        build(tmp_path / "s", *paths, level=7)
    assert at(build(tmp_path / "s", *paths, level=7, mosaic=True), 10.6, 46.5) == 2
    assert at(build(tmp_path / "s"), 10.6, 46.5) == 2


def test_patches_neighbours_and_a_vrt_among_its_tiles_hide_nothing(tmp_path):
    constant(tmp_path / "a.tif", 1)
    constant(tmp_path / "b.tif", 2, 11)
    raster(tmp_path / "c.tif", np.full((50, 50), 3, "f4"), HERE)
    (tmp_path / "d.tif").symlink_to("c.tif")
    vrt(tmp_path / "all.vrt", "a.tif", "b.tif")
    assert at(build(tmp_path / "s", tmp_path, level=7), [10.2, 10.8, 11.5], 46.8) == [3, 1, 2]


def test_a_new_day_never_replaces_the_last(tmp_path):
    build(tmp_path / "s", constant(tmp_path / "days/monday.tif", 1).parent, level=7)
    constant(tmp_path / "days/tuesday.tif", 2)
    with pytest.raises(subzarr.InputError, match=r"monday.*tuesday"):
        build(tmp_path / "s")
    assert at(subzarr.open(tmp_path / "s"), 10.5, 46.5) == 1
