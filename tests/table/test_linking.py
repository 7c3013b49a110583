"""Attributes that name variables or dimensions, or that hold values of their variable, stay true."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.small import editing, write

pytestmark = pytest.mark.usefixtures("here")


def attribute_after(name, text, **settings):
    """`a` and `b` are coordinates along `x` and `y`, `area` is a variable, and no variable has the dimension `n`."""
    data = {"v": (("time", "x", "y"), [[[1.0]]]), "a": ("x", [1.0]), "b": ("y", [1.0]), "area": 1.0, "crs": 0}
    with editing(write("0.nc", [0], data)) as file:
        file.createDimension("n", 2)
        file.setncattr("coordinates", "a b")
        file["v"].setncattr(name, text)
    return vr.combine("0.nc", dim="time", **settings).to_xarray(decode_cf=False)["v"].attrs.get(name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("compress", "n x", "count column"),
        ("sample_dimension", "x", "column"),
        ("geometry", "a", "first"),
        ("geometry", "POINT  (1 2)", "POINT  (1 2)"),
        ("mesh", "/a", "/first"),
        ("face_node_connectivity", "a", "first"),
        ("node_coordinates", "a b", "first b"),
        ("formula_terms", "a: a b: b", "a: first b: b"),
        ("cell_measures", "area:area", "area: size"),
        ("grid_mapping", "crs: a b", "crs: first b"),
        ("coordinate_interpolation", "a: b: area", "first: b: size"),
        ("tie_point_mapping", "x: a n", "column: first count"),
        (
            "cell_methods",
            "x: mean (comment: x: a) area: sum where a",
            "column: mean (comment: x: a) area: sum where first",
        ),
        ("comment", "a", "a"),
    ],
)
def test_names_follow_a_rename(name, text, expected):
    assert attribute_after(name, text, rename={"a": "first", "x": "column", "n": "count", "area": "size"}) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("ancillary_variables", "a b", "b"),
        ("cell_measures", "area: a", None),
        ("cell_measures", "area: a volume: b", "volume: b"),
        ("formula_terms", "a: a b: b", None),
        ("grid_mapping", "crs: a b", "crs: b"),
        ("grid_mapping", "crs: a area: b", "area: b"),
        ("compress", "x y", None),
        ("cell_methods", "x: mean", "x: mean"),
    ],
)
def test_what_depends_on_a_coordinate_that_isel_drops_goes_with_it(name, text, expected):
    assert attribute_after(name, text, isel={"x": 0}) == expected


def bounds_by_cf(path, name):
    """Decode a time and its bounds as CF says: both by the units of the time."""
    with netCDF4.Dataset(path) as file:
        time = file[name]
        bounds = file[time.bounds]
        for key in ("units", "calendar"):
            assert getattr(bounds, key, getattr(time, key)) == getattr(time, key)
        return [netCDF4.num2date(variable[:], time.units, time.calendar).tolist() for variable in (time, bounds)]


def write_bounded(path, day, width, units, calendar="standard"):
    data = {"v": ("time", [1.0]), "edges": (("time", "nv"), [[day - width, day]])}
    with editing(write(path, [day], data, units=units, calendar=calendar)) as file:
        file["time"].bounds = "edges"
    return path


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_bounds_that_need_finer_units_than_their_time_share_them(calendar):
    paths = [write_bounded(f"{year}.nc", 10, 0.5, f"seconds since {year}-01-01", calendar) for year in (2000, 2001)]
    vr.combine(paths, dim="time").to_netcdf("copy.netcdf")
    first, second = (bounds_by_cf(path, "time") for path in paths)
    assert bounds_by_cf("copy.netcdf", "time") == [first[0] + second[0], first[1] + second[1]]


def test_bounds_that_a_file_lacks_share_the_units_of_their_time():
    paths = [write_bounded("0.nc", 1, 1, "days since 2020-01-01"), write("1.nc", [2])]
    vr.combine(paths, dim="time").to_netcdf("copy.netcdf")
    times, bounds = bounds_by_cf("copy.netcdf", "time")
    assert [time.day for time in times] == [2, 3]
    assert bounds == [*bounds_by_cf("0.nc", "time")[1], [None, None]]


@pytest.mark.parametrize(("years", "is_linked"), [((2000, 2000), True), ((2000, 2001), False)])
def test_a_climatology_is_linked_only_while_the_units_of_its_time_hold_for_it(years, is_linked):
    for day, year in enumerate(years):
        data = {"edges": (("time", "nv"), [[0.0, 9]])}
        with editing(write(f"{day}.nc", [day], data, units=f"days since {year}-01-01")) as file:
            file["time"].climatology = "edges"
    dataset = vr.combine("*.nc", dim="time").to_xarray()
    assert dataset["edges"].values.tolist() == [[0, 9]] * 2
    assert ("climatology" in dataset["time"].attrs) == is_linked


def test_bounds_that_repeat_the_units_of_their_time_are_mended_with_it():
    write_bounded("0.nc", 1, 1, "days since 1900-01-01")
    with editing("0.nc") as file:
        file["edges"].units = file["time"].units
    dataset = vr.combine("0.nc", dim="time", set_attrs={"time": {"units": "days since 2000-01-01"}}).to_xarray()
    np.testing.assert_array_equal(dataset["edges"], np.array([["2000-01-01", "2000-01-02"]], "M8[ns]"))


@pytest.mark.parametrize("source", [vr.scan, lambda path: vr.combine(path, dim="time")], ids=["scan", "combine"])
def test_the_bounds_of_a_forecast_series_share_the_units_of_its_valid_times(source):
    valid = np.array([[6.0, 12]])
    attrs = {"units": "seconds since 2020-01-01", "bounds": "edges"}
    coords = {"step": ("step", valid[0], {"units": "seconds"}), "valid_time": (("time", "step"), valid, attrs)}
    data = {"v": (("time", "step"), valid), "edges": (("time", "step", "nv"), valid[..., None] - [0.5, 0])}
    source(write("0.nc", [0], data, coords)).forecast().best().to_netcdf("copy.netcdf")
    times, bounds = bounds_by_cf("copy.netcdf", "valid_time")
    assert [time.second for time in times] == [6, 12]
    assert [[edge.second + edge.microsecond / 1e6 for edge in pair] for pair in bounds] == [[5.5, 6], [11.5, 12]]


def test_flags_are_unpacked_with_a_variable_that_has_gaps():
    attrs = {
        "_Unsigned": "true",
        "flag_values": np.int8([1, -56]),
        "flag_masks": np.int8([1, -1]),
        "flag_meanings": "a b",
    }
    paths = [write("0.nc", [0, 1], {"q": ("time", np.int8([1, -56]), attrs)}), write("2.nc", [2])]
    flags = vr.combine(paths, dim="time").to_xarray()["q"]
    assert flags.attrs["flag_values"].tolist() == flags.values[:2].tolist() == [1, 200]
    assert flags.attrs["flag_masks"].tolist() == [1, 255]


def test_flags_that_the_files_unpack_differently_are_left_out():
    attrs = {"flag_values": np.int8([1, 2]), "flag_meanings": "a b", "actual_range": np.float32([0, 9])}
    paths = [write(f"{n}.nc", [n], {"q": ("time", np.int8([1]), {**attrs, "scale_factor": n})}) for n in (2.0, 3.0)]
    assert vr.combine(paths, dim="time").to_xarray()["q"].attrs.keys() == {"actual_range"}


@pytest.mark.parametrize("scale", [0.1, -0.1])
@pytest.mark.parametrize(
    "limits",
    [
        {"valid_range": np.int16([3, -20])},
        {"valid_min": np.int16(3), "valid_max": np.int16(-20)},
        {"valid_min": np.int16(3)},
    ],
    ids=["range", "both", "lower"],
)
def test_an_unpacked_range_masks_the_same_values(limits, scale):
    attrs = {"_Unsigned": "true", "scale_factor": np.float32(scale), "add_offset": np.float32(273.15), **limits}
    path = write("0.nc", np.arange(4), {"v": ("time", np.int16([2, 3, -20, -19]), attrs)})
    unpacked = xr.open_zarr(vr.scan(path).to_store(), chunks=None)
    unpacked.to_netcdf("copy.netcdf")
    with netCDF4.Dataset("copy.netcdf") as copy:
        assert copy["v"][:].mask.tolist() == [True, False, False, len(limits) == 2 or "valid_range" in limits]


@pytest.mark.parametrize("attribute", ["compress", "instance_dimension", "sample_dimension"])
def test_positions_along_a_reversed_dimension_are_refused(attribute):
    def gathered(day, latitudes):
        coords = {"lat": latitudes, "land": ("land", [0], {attribute: "lat"})}
        return write(f"{day}.nc", [day], {"v": (("time", "land"), [[10.0]])}, coords)

    alike = [gathered(0, [1.0, 2.0]), gathered(1, [1.0, 2.0])]
    assert vr.combine(alike, dim="time").to_xarray().sizes["time"] == 2
    with pytest.raises(vr.CombineError, match=r"'land' of .*2\.nc.*positions along 'lat'"):
        vr.combine([*alike, gathered(2, [2.0, 1.0])], dim="time")
