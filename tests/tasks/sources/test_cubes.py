"""NetCDF, HDF5, Zarr and GRIB mean what xarray and the CF conventions say they do."""

import os
import sys
import zipfile

import eccodes
import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray
from rasterio.control import GroundControlPoint

import subzarr
from subzarr import InputError
from subzarr.tasks.work.compute import compute
from tests import oracle
from tests.cubes import EAST, HERE, LAT, LON, NORTH, SMALL, dates, on_grid, saved, series, steps
from tests.helpers import at, build, built, constant, noise, objects, plan_of, real

SLOPE = np.add.outer(LAT, 2 * LON).astype("f4")  # 67.5 at HERE, so that a flip shows
SEVENS = np.full((10, 10), 7, "f4")
PLANE = ("lat", "lon")


def flat(values=SEVENS, **attributes):
    return on_grid({"v": (PLANE, values, attributes)})


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(
    "name",
    [
        "cubes/3B42_Daily.19991231.7.test.nc", "cubes/bcsd_obs_1999.nc", "rasters/reduced.nc",
        "cubes/era5-2mt-2019-03-uk.grib", "cubes/regular_gg_sfc.grib",
    ],
)  # fmt: skip
def test_real_cubes_agree_with_xarray(tmp_path, name):
    path, is_grib = real(name), name.endswith(".grib")
    store = build(tmp_path / "s", path)
    theirs = xarray.load_dataset(path, **{"indexpath": ""} if is_grib else {})
    ours, (y, x) = store.to_xarray(), ("latitude", "longitude") if is_grib else PLANE
    y, x = (y, x) if y in theirs else ("latitude", "longitude")
    assert list(ours) == list(theirs)
    if "time" in theirs.coords:
        assert np.array_equal(ours["time"], np.ravel(theirs["valid_time" if is_grib else "time"]))
    for layer, array in theirs.sortby([y, x]).items():
        assert ours[layer].units == array.units
        assert ours[layer].attrs.get("long_name") == array.attrs.get("long_name")
        values = array.transpose(..., y, x).values.reshape(-1, array[y].size, array[x].size)[-1]
        rows = midway(array[y].values).clip(-90, 90)
        rows[[0, -1]] = (-90, 90) if "gg" in name else rows[[0, -1]]
        source = oracle.Uneven(values, midway(array[x].values), rows)
        if np.isfinite(values).mean() > 0.3:
            cells, last = (
                oracle.cells_over(source, store.layout.level, 10),
                (-1,) * (ours[layer].ndim - 1),
            )
            oracle.assert_means(store.url, [source], cells, layer, plane=last)
    in_memory = subzarr.regrid(theirs)
    for layer in theirs:
        stored = ours[layer].sel(cell_ids=in_memory["cell_ids"].values)
        assert np.array_equal(stored.squeeze(), in_memory[layer].squeeze(), equal_nan=True)


def midway(centres):
    centres = centres.astype(float)
    padded = np.r_[2 * centres[0] - centres[1], centres, 2 * centres[-1] - centres[-2]]
    return (padded[1:] + padded[:-1]) / 2


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.transpose("lon", "lat"),
        lambda d: d.isel(lat=slice(None, None, -1), lon=slice(None, None, -1)),
        lambda d: d.assign_coords(lon=("lon", LON + 360, EAST)),
        lambda d: d.rename(lon="a", lat="b"),
        lambda d: d.assign_coords(lon=LON.astype("f4"), lat=LAT.astype("f4")),
        lambda d: d.rename_dims(lon="i", lat="j"),
    ],
)
def test_any_order_and_name_of_the_axes_is_in_place(tmp_path, change):
    store = build(tmp_path / "s", saved(change(flat(SLOPE)), tmp_path / "a.nc"), **SMALL)
    expected = subzarr.regrid(flat(SLOPE), level=7)
    np.testing.assert_allclose(
        store.read(expected["cell_ids"].values).values["v"], expected["v"], 1e-6
    )
    assert at(store, *HERE) == pytest.approx(67.5, abs=0.15)


LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [25.0, 60.0],
    "longitude_of_central_meridian": -100.0, "latitude_of_projection_origin": 42.5,
}  # fmt: skip
ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0,
}  # fmt: skip
SATELLITE = {
    "grid_mapping_name": "geostationary", "perspective_point_height": 35786023.0,
    "longitude_of_projection_origin": -75.0, "sweep_angle_axis": "x",
}  # fmt: skip
STALE = {"crs_wkt": pyproj.CRS(32632).to_wkt(), "GeoTransform": "0 1e4 0 0 0 -1e4"}


@pytest.mark.parametrize(
    ("mapping", "units", "step", "scale"),
    [
        (LAMBERT, "km", 10, 1000),
        (ROTATED, "degrees", 0.1, 1),
        (SATELLITE, "rad", 3e-4, 35786023),
        (STALE, "m", 1e4, 1),
    ],
)
def test_grid_mappings(tmp_path, mapping, units, step, scale):
    edges, values = (40 + np.arange(11)) * step, noise(10, 10)
    axes = {name: (name, edges[1:] - step / 2, {"units": units}) for name in "xy"}
    variables = {"v": (("y", "x"), values, {"grid_mapping": "it"}), "it": ((), 0, mapping)}
    store = build(
        tmp_path / "s", saved(xarray.Dataset(variables, axes), tmp_path / "a.nc"), **SMALL
    )
    source = oracle.Uneven(values, edges * scale, edges * scale, pyproj.CRS.from_cf(mapping))
    source.crs = pyproj.CRS(3857) if mapping is ROTATED else source.crs  # so that nothing wraps
    oracle.assert_means(store.url, [source], oracle.cells_over(source, 7, 8))


F4, I2, I1 = np.float32, np.int16, np.int8
PACKED = {"scale_factor": F4(0.5), "add_offset": F4(100)}
GAPS = {  # a stored value, a stored gap, the attributes, and what the value means
    "two markers": (F4(7), -999, {"_FillValue": F4(-9999), "missing_value": F4(-999)}, 7),
    "several missing values": (I2(7), -2, {"missing_value": I2([-1, -2])}, 7),
    "a marker as a double": (F4(7), 1e20, {"missing_value": 1e20}, 7),
    "a minimum alone": (F4(7), -5, {"valid_min": F4(0)}, 7),
    "a byte's range": (I1(7), 120, {"valid_range": I1([0, 100])}, 7),
    "a packed range": (I2(8), 11, PACKED | {"valid_range": I2([0, 8])}, 104),
    "an unpacked range": (I2(8), 1000, PACKED | {"valid_range": F4([90, 110])}, 104),
    "unsigned": (I1(-46), -1, {"_FillValue": I1(-1), "_Unsigned": "true"}, 210),
    "an unsigned range": (I1(-46), -3, {"valid_range": I1([0, -6]), "_Unsigned": "true"}, 210),
    "never written": (F4(7), netCDF4.default_fillvals["f4"], {}, 7),
}


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(("value", "gap", "attributes", "meaning"), GAPS.values(), ids=GAPS)
def test_gaps_in_a_file_and_in_what_xarray_makes_of_it(tmp_path, value, gap, attributes, meaning):
    values, path = np.full((10, 10), value), saved(on_grid({}), tmp_path / "a.nc")
    values[:, 4:] = gap
    with netCDF4.Dataset(path, "a") as file:
        variable = file.createVariable(
            "v", values.dtype, PLANE, fill_value=attributes.get("_FillValue")
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts({k: v for k, v in attributes.items() if k != "_FillValue"})
        variable[:] = values
    store = build(tmp_path / "s", path, **SMALL)
    np.testing.assert_equal(at(store, [10.15, 10.8], [46.5, 46.5]), [meaning, np.nan])
    for decoded in (True, False):
        found = subzarr.regrid(xarray.load_dataset(path, mask_and_scale=decoded), level=7)
        np.testing.assert_equal(found["v"].values, store.read(found["cell_ids"].values).values["v"])


def test_a_valid_range_that_arithmetic_has_outdated_is_not_applied(tmp_path):
    kelvin = xarray.load_dataset(saved(flat(SEVENS + 280, valid_min=F4(200)), tmp_path / "a.nc"))[
        "v"
    ]
    celsius = (kelvin - 273).assign_attrs(kelvin.attrs)
    with pytest.raises(subzarr.SourceError, match="outside its valid range"):
        subzarr.regrid(celsius)


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_a_second_marker_that_is_not_declared_is_an_error(scale):
    values = np.where(noise(10, 10) > 900, -9999, 5).astype("i2")
    with pytest.raises(subzarr.SourceError, match="--nodata -9999"):
        subzarr.regrid(flat(values, _FillValue=I2(-32768), scale_factor=scale, add_offset=0.0))


def test_the_ends_of_a_packed_type_are_data(tmp_path):
    showers = np.where(noise(10, 10) > 980, 32767, -32766).astype("i2")
    path = saved(flat(showers, _FillValue=I2(-32767), **PACKED), tmp_path / "a.nc")
    assert np.nanmax(build(tmp_path / "s", path, method="max").read().values["v"]) == 16483.5


@pytest.mark.parametrize(("options", "expected"), [({"scale": 2}, 116), ({"offset": 0}, 4)])
def test_scale_and_offset_override_the_files(tmp_path, options, expected):
    about = PACKED | {"valid_range": F4([103, 105])}
    cube = saved(flat(np.full((10, 10), 8, "i2"), **about), tmp_path / "a.nc")
    with rasterio.open(tif := constant(tmp_path / "a.tif", 8, dtype="i2"), "r+") as file:
        file.scales, file.offsets = [0.5], [100]
    for path in (cube, tif):
        store = build(f"{path}.zarr", path, method="max", **options, **SMALL)
        assert at(store, *HERE) == expected


def weather():
    return steps([0, 1], name="t", units="K", long_name="Heat", valid_min=-99.0).assign(
        wind=lambda d: (
            d["t"].drop_attrs(deep=False) + xarray.DataArray([10, 20, 30], dims="level")
        ).astype("f4"),
        ground=(
            PLANE,
            np.full((10, 10), 2, "u1"),
            {"flag_values": [1, 2], "flag_meanings": "sea land"},
        ),
        mean_t=("time", [0.0, 1.0]),
        level=("level", [850, 500, 200], {"units": "hPa"}),
    )


def test_variables_keep_their_names_attributes_and_dimensions(tmp_path):
    store = build(
        tmp_path / "s", saved(weather().transpose("lat", "level", ...), tmp_path / "a.nc"), **SMALL
    )
    found = {name: values.tolist() for name, values in store.sample(*HERE).items()}
    assert found == {"t": [0, 1], "wind": [[10, 20, 30], [11, 21, 31]], "ground": 2}
    plain = xarray.open_zarr(store.url)
    assert plain["wind"].dims == ("time", "level", "ancestor", "subzone")
    assert plain["t"].attrs == {"units": "K", "long_name": "Heat", "regridding_method": "mean"}
    assert (plain["ground"].regridding_method, plain["ground"].flag_meanings) == (
        "mode",
        "sea land",
    )
    assert (plain["level"].units, list(plain["level"])) == ("hPa", [850, 500, 200])
    assert np.array_equal(plain["time"], dates([0, 1]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_coordinate_keeps_its_values(tmp_path, dtype):
    depths = np.array([0.1, 2.7], dtype)
    store = build(tmp_path / "s", saved(flat().expand_dims(depth=depths), tmp_path / "a.nc"))
    for dataset in (store.to_xarray(), xarray.open_zarr(store.url)):
        assert np.array_equal(dataset["depth"], depths) and dataset["depth"].dtype == dtype


def test_choosing_and_naming_variables(tmp_path):
    path = saved(weather(), tmp_path / "a.nc")

    def layers(*sources, **options):
        return list(plan_of(*sources or [path], **options).recipe.layers())

    assert layers(variables="ground, T") == layers(
        *(f'NETCDF:"{path}":{v}' for v in ("ground", "t"))
    )
    assert layers(variables=["wind", "t"], layer="a,b") == ["a", "b"]
    assert layers(variables="t,wind", layer="era") == ["era_t", "era_wind"]
    with pytest.raises(InputError, match="no source has a variable 'rain'; --variables takes t, "):
        layers(variables="rain")
    with pytest.raises(InputError, match="--variables"):
        layers(bands="1")
    with pytest.raises(InputError, match="subzarr add"):
        layers(path, constant(tmp_path / "a.tif", 1))


def test_groups_take_their_parents_coordinates(tmp_path):
    with netCDF4.Dataset(path := saved(on_grid({}), tmp_path / "a.h5"), "a") as file:
        file.createGroup("Grid").createVariable("v", "f4", PLANE)[:] = SEVENS
    for number, source in enumerate((path, f'HDF5:"{path}"://Grid/v')):
        assert build(tmp_path / str(number), source, **SMALL).sample(*HERE) == {"v": 7}


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "julian", "standard"])
def test_any_calendar(tmp_path, calendar):
    about = {"units": "days since 1500-02-01", "calendar": calendar}
    path = saved(
        steps([0, 1, 2]).assign_coords(time=("time", [28, 29, 31], about)), tmp_path / "a.nc"
    )
    store = build(tmp_path / "s", path, **SMALL)
    coder = xarray.coders.CFDatetimeCoder(use_cftime=True)
    expected = xarray.load_dataset(path, decode_times=coder)["time"].values
    for times in (
        xarray.open_zarr(store.url, decode_times=coder)["time"],
        store.to_xarray()["time"],
    ):
        assert list(times.values[[0, 1, 3]]) == list(expected)
    assert series(store) == [0, 1, None, 2]
    assert store.sample(*HERE, time=str(expected[1])[:10]) == {"rain": 1}


def grib(path, sample, *messages):
    with path.open("wb") as file:
        for value, keys in messages:
            message = eccodes.codes_grib_new_from_samples(sample)
            for key, setting in keys.items():
                eccodes.codes_set(message, key, setting)
            count = eccodes.codes_get(message, "numberOfDataPoints")
            eccodes.codes_set_values(message, np.full(count, float(value)))
            eccodes.codes_write(message, file)
    return path


def test_grib_steps_are_valid_times_and_like_names_are_told_apart(tmp_path):
    start = {"dataDate": 20240101, "dataTime": 0, "shortName": "t"}
    kinds = {"surface": {}, "isobaricInhPa": {"level": 500}}
    messages = [
        (step + 100 * bool(more), start | {"step": step, "typeOfLevel": kind} | more)
        for step in (0, 24)
        for kind, more in kinds.items()
    ]
    store = build(tmp_path / "s", grib(tmp_path / "forecast", "regular_ll_sfc_grib2", *messages))
    assert (series(store, "t_surface"), series(store, "t_isobaricInhPa")) == ([0, 24], [100, 124])
    assert np.array_equal(store.coordinates["time"], dates([0, 1]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["forecast", "s"]


def test_grib_in_a_projection(tmp_path):
    keys = {
        "Nx": 10, "Ny": 10, "numberOfDataPoints": 100, "DxInMetres": 20_000, "DyInMetres": 20_000,
        "latitudeOfFirstGridPointInDegrees": 60, "longitudeOfFirstGridPointInDegrees": 10,
        "LaDInDegrees": 60, "orientationOfTheGridInDegrees": 10, "jScansPositively": 1,
    }  # fmt: skip
    store = build(
        tmp_path / "s", grib(tmp_path / "a.grib2", "polar_stereographic_sfc_grib2", (7, keys))
    )
    np.testing.assert_equal(at(store, [11.5, 8], [60.8, 60.8]), [[7, np.nan]])


def mesh():
    lon, lat = np.meshgrid(LON, LAT)
    coordinates = {"lon": (("j", "i"), lon + lat / 99, EAST), "lat": (("j", "i"), lat, NORTH)}
    return xarray.Dataset({"v": (("j", "i"), SEVENS)}, coordinates)


def with_bounds(width):
    bounds = ("lat", "two"), np.add.outer(LAT, [-width / 2, width / 2])
    return flat().assign_coords(lat=("lat", LAT, NORTH | {"bounds": "ends"}), ends=bounds)


REFUSED = {
    "curvilinear": mesh,
    "list of points": lambda: xarray.Dataset(
        {"v": ("n", LON), "lon": ("n", LON), "lat": ("n", LAT)}
    ),
    "no variable with coordinates": lambda: xarray.Dataset({"v": (("a", "b"), SEVENS)}),
    "no CRS": lambda: xarray.Dataset({"v": (("y", "x"), SEVENS)}, {"x": LON, "y": LAT}),
    "neither rise nor fall": lambda: flat().roll(lat=3, roll_coords=True),
    "a hole or two wide pixels": lambda: flat().drop_isel(lat=4),
    "pixels have no size": lambda: flat().isel(lat=[4]),
    "overlap, leave gaps": lambda: with_bounds(0.05),
    "not the degrees": lambda: flat().assign_coords(lat=("lat", LAT * 1e4, NORTH)),
    "give no dates": lambda: steps([0]).assign_coords(
        time=("time", [1], {"units": "months since 2000-01-01"})
    ),
    "unknown or lacks": lambda: flat(grid_mapping="m").assign(
        m=((), 0, {"grid_mapping_name": "odd"})
    ),
    "twice for the same place": lambda: steps([0, 1, 1]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_placed_is_refused_for_what_it_is(tmp_path, words):
    with pytest.raises(InputError, match=rf"a\.nc.*{words}"):
        build(tmp_path / "s", saved(REFUSED[words](), tmp_path / "a.nc"))
    assert not (tmp_path / "s").exists()


def test_other_refusals(tmp_path):
    (hdf4 := tmp_path / "a.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(99))
    (empty := tmp_path / "b.nc").write_text("<html>Not found</html>")
    points = [GroundControlPoint(*place, *place) for place in ((0, 0), (0, 9), (9, 0))]
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 9, 9, 1, "EPSG:4326", dtype="uint8", gcps=points
    ):
        pass
    cut = grib(tmp_path / "cut.grib", "regular_ll_sfc_grib2", (1, {}), (2, {"step": 6}))
    os.truncate(cut, cut.stat().st_size - 9)
    for path, words in {
        hdf4: "is an HDF4 file",
        empty: "cannot read",
        cut: "cannot read",
        tmp_path / "a.tif": "ground control points",
        grib(tmp_path / "a.grib", "reduced_gg_pl_32_grib2", (1, {})): "reduced Gaussian",
        grib(tmp_path / "b.grib", "regular_ll_sfc_grib2", (1, {}), (2, {})): "repeat another's",
    }.items():
        with pytest.raises(InputError, match=words):
            plan_of(path)


def test_a_variable_that_cannot_be_placed_is_never_left_out_unasked(tmp_path):
    path = saved(flat().merge(mesh().rename(v="w", lon="lon2", lat="lat2")), tmp_path / "a.nc")
    with pytest.raises(InputError, match=r"curvilinear.*pick from v with --variables"):
        plan_of(path)
    assert build(tmp_path / "s", path, variables="v").sample(*HERE) == {"v": 7}


def test_a_missing_package_is_named_with_its_command(tmp_path, monkeypatch):
    path = saved(flat(), tmp_path / "a.nc")
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(
        InputError, match=r"needs netCDF4.*`pip install h5netcdf h5py netcdf4 xarray`"
    ):
        plan_of(path)


def test_a_tif_with_a_world_file_and_a_prj(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 10, 10, 1, dtype="float32") as file:
        file.write(SEVENS[None])
    (tmp_path / "a.tfw").write_text("0.1\n0\n0\n-0.1\n10.05\n46.95\n")
    (tmp_path / "a.prj").write_text(pyproj.CRS(4326).to_wkt("WKT1_ESRI"), "utf-8-sig")
    assert at(build(tmp_path / "s", tmp_path / "a.tif"), *HERE) == 7


def zipped(dataset, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(saved(dataset, f"{path}.nc", format="NETCDF3_64BIT"), "inner/a.nc")


WRITERS = {
    "a.nc": saved,
    "classic.nc": lambda d, path: saved(d, path, format="NETCDF3_64BIT", unlimited_dims="time"),
    "a.zip": zipped,
    "v2.zarr": lambda d, path: d.to_zarr(path, zarr_format=2),
    "v3.zarr": lambda d, path: d.to_zarr(
        path, encoding={"rain": {"chunks": (1, 5, 5), "shards": (2, 10, 10)}}
    ),
}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_from_disk_a_bucket_and_the_web(tmp_path, s3, minio, web, name):
    WRITERS[name](steps([0, 1, 2]), tmp_path / name)
    minio.fs.put(str(tmp_path / name), f"{s3}/{name}", recursive=True)
    for number, place in enumerate((tmp_path, s3, web.url)):
        assert series(build(url := tmp_path / str(number), f"{place}/{name}", **SMALL)) == [0, 1, 2]
        assert not built(url).written


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT"])
def test_a_large_remote_file_is_read_by_ranges(tmp_path, s3, minio, proxy, form):
    wanted = noise(2, 3, 10, 10).astype("i2")
    variables = {"wanted": (("time", "z", *PLANE), wanted), "ballast": ("n", noise(9_000_000))}
    path = saved(
        on_grid(variables, time=steps([0, 1])["time"]),
        tmp_path / "a.nc",
        format=form,
        unlimited_dims="time",
    )
    minio.fs.put(str(path), f"{s3}/a.nc")
    stores = [
        build(tmp_path / str(i), f"{at}/a.nc", **SMALL) for i, at in enumerate((s3, tmp_path))
    ]
    assert objects(stores[0].url) == objects(stores[1].url)
    assert sum(request.size for request in proxy.requests) < path.stat().st_size / 10


def test_a_chunk_that_cannot_be_fetched_is_never_fill(tmp_path, web, quick_retries):
    steps([0, 1]).to_zarr(tmp_path / "a.zarr", zarr_format=2)
    web.answer = lambda path, headers: (
        503 if "rain/0" in path and len(web.requests) > count else None
    )
    count = 10**9
    plan = plan_of(f"{web.url}/a.zarr")
    count = 0
    with pytest.raises(subzarr.TransientError):
        compute(plan, int(plan.columns[0]), plan.recipe.fields["rain"])


def test_a_file_that_is_rewritten_during_a_run_gives_no_step_for_another(tmp_path):
    plan = plan_of(saved(steps([0, 1, 2]), tmp_path / "a.nc"))
    saved(steps([1, 2, 3]), tmp_path / "a.nc")
    with pytest.raises(subzarr.SourceError, match="has changed"):
        compute(plan, int(plan.columns[0]), plan.recipe.fields["rain"])


def test_a_pattern_passes_over_the_store_itself(tmp_path):
    for day in (0, 1):
        steps([day]).to_zarr(tmp_path / f"{day}.zarr", zarr_format=2)
        store = build(tmp_path / "s.zarr", tmp_path / "*.zarr", **SMALL)
    assert series(store) == [0, 1]
