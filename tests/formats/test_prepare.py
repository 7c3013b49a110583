"""The settings that prepare files, and the labels that go with them, against the same operations in xarray."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.life import routes
from tests.support.errors import raises
from tests.support.small import UNITS, editing, values, write

pytestmark = pytest.mark.usefixtures("here")
STORAGE = {
    "contiguous": {},
    "one position to a chunk": {"chunksizes": (1, 1, 2, 3), "zlib": True},
    "all positions in a chunk": {"chunksizes": (2, 3, 1, 2), "zlib": True},
    "netcdf3": None,
    "zarr": None,
}


def drifting(day, storage):
    """The second file has other names, and runs the other way."""
    name, y = ("t2m", "lat") if not day else ("2t", "latitude")
    field = (np.arange(36).reshape(2, 3, 2, 3) + 100 * day).astype("i2")
    data = {
        name: (("time", "expver", y, "x"), field, {"units": "kelvin", "gain": 0.5 + day}),
        "n": ("expver", [4, 5, 6.0]),
    }
    coords = {"time": ("time", [2.0 * day, 2 * day + 1], {"units": UNITS}), "expver": [1, 5, 7.0], y: [10.0, 20]}
    coords |= {"kind": ("expver", [0.0, 1, 2]), "height": (("expver", y), np.arange(6.0).reshape(3, 2))}
    dataset = xr.Dataset(data, coords, {"orbit": np.int32(day + 7)}).isel({y: slice(None, None, -1 if day else 1)})
    if storage == "zarr":
        dataset.to_zarr(f"{day}.zarr", consolidated=False)
        return f"{day}.zarr"
    format = "NETCDF3_64BIT" if storage == "netcdf3" else "NETCDF4"
    dataset.to_netcdf(f"{day}.nc", format=format, encoding={name: STORAGE[storage] or {}})
    return f"{day}.nc"


SETTINGS = {
    "rename": {"2t": "t2m", "latitude": "lat"},
    "isel": {"expver": -2},
    "set_attrs": {"t2m": {"units": "K", "scale_factor": "attr:t2m/gain", "gain": None, "_FillValue": np.int16(7)}},
    "promote": {"orbit": "orbit"},
}


def preprocessed(path):
    dataset = xr.open_dataset(path, mask_and_scale=False, engine="zarr" if ".zarr" in path else "netcdf4").load()
    dataset = dataset.rename({old: new for old, new in SETTINGS["rename"].items() if old in dataset.variables})
    dataset = dataset.isel(expver=-2, drop=True).sortby("lat")
    dataset["t2m"].attrs = {"units": "K", "scale_factor": dataset["t2m"].gain, "_FillValue": 7}
    return xr.decode_cf(dataset.assign(orbit=("time", [dataset.attrs["orbit"]] * 2)))


def expected(paths):
    return xr.concat(map(preprocessed, paths), "time", data_vars="minimal", coords="minimal", compat="equals")


def assert_route_gives_expected(route, paths, folder):
    (ours,) = route(vr.combine(paths, dim="time", **SETTINGS), [""], folder).values()
    xr.testing.assert_equal(ours, expected(paths))
    assert ours["t2m"].attrs == {"units": "K"}


READING_ROUTES = [route for route in dict.fromkeys(routes.ROUTES) if route not in routes.EXPORTS]


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("route", READING_ROUTES, ids=lambda route: route.__name__)
def test_every_route_that_reads(storage, route, here):
    assert_route_gives_expected(route, [drifting(day, storage) for day in range(2)], here)


@pytest.mark.parametrize("storage", [storage for storage in STORAGE if storage != "one position to a chunk"])
@pytest.mark.parametrize("route", routes.EXPORTS, ids=lambda route: route.__name__)
@pytest.mark.parametrize("days", [1, 2])
def test_no_export_can_refer_to_a_part_of_a_chunk(storage, route, days, here):
    references = vr.combine([drifting(day, storage) for day in range(days)], dim="time", **SETTINGS)
    with raises("inexact-export", "'t2m'", r"0\.(nc|zarr)", "only one index", kind=vr.ExportError):
        route(references, [""], here)


@pytest.mark.parametrize("route", routes.EXPORTS, ids=lambda route: route.__name__)
def test_whole_chunks_are_exported_unless_the_files_get_different_scales(route, here):
    paths = [drifting(day, "one position to a chunk") for day in range(2)]
    with raises("inexact-export", "'t2m'", r"scale_factor=1\.5.*1\.nc", kind=vr.ExportError):
        route(vr.combine(paths, dim="time", **SETTINGS), [""], here)
    assert_route_gives_expected(route, paths[:1], here)


@pytest.mark.parametrize("kind", ["scans", "imports", "combined", "appended", "touched"])
def test_every_kind_of_source(kind):
    paths = [drifting(day, "all positions in a chunk") for day in range(2)]
    if kind == "appended":
        ours = vr.combine(paths[0], dim="time").append(paths[1], **SETTINGS)
    elif kind == "touched":
        vr.Catalog("c.vref").append(paths, dim="time", **SETTINGS)
        ours = vr.load("c.vref")
        assert ours.settings.set_attrs["t2m"]["_FillValue"].dtype == "i2"
    else:
        make = {"scans": vr.scan, "imports": lambda path: vr.scan(path).to_dict()}
        ours = vr.combine(map(make.get(kind, lambda path: vr.combine(path, dim="time")), paths), dim="time", **SETTINGS)
    if kind != "imports":  # Kerchunk references have no checksums
        for path in paths:
            os.utime(path, (5, 5))
    xr.testing.assert_equal(ours.to_xarray(), expected(paths))


def test_references_that_were_prepared_otherwise_are_refused():
    parts = [
        vr.combine(drifting(0, "contiguous"), dim="time", isel={"expver": 0}),
        vr.combine(write("1.nc", [9]), dim="time"),
    ]
    with pytest.raises(vr.CombineError, match=r"combined with isel=\{'expver': 0\}"):
        vr.combine(parts)
    assert values(vr.combine(parts, isel={"expver": 0})) == [None, None, 9]
    exported = vr.combine([write(f"{day}.nc", [day], attrs={"n": day}) for day in range(2)], dim="time").to_dict()
    assert values(vr.combine(exported, rename={"v": "w"}), "w") == [0, 1]
    with pytest.raises(vr.CombineError, match="Combine the data files"):
        vr.combine(exported, promote={"n": "n"})


def sweep(path, time, gain, angle=0.5):
    with h5py.File(path, "w") as file:
        file["scan/data"] = np.array([[0, 1, 255], [2, 3, 4]], "u1")
        file["scan/ranges"] = [1.0, 2, 3]
        file["other/data"] = [1.0]
        file["other/data"].attrs["offset"] = 10.0
        file.create_group("what").attrs.update(date=np.bytes_("20230420"), time=np.bytes_(time), gain=gain)
        file["what"].attrs.update(angle=angle, azimuths=[angle, 180], site=np.bytes_("Avesnes"))
    return path


RADAR = {
    "dim": "time",
    "label": "attr:what/date+what/time:%Y%m%d%H%M",
    "group": "scan",
    "dim_names": {"/data": ["azimuth", "range"], "ranges": ["range"], "azimuth": ["azimuth"]},
    "rename": {"ranges": "range"},
    "set_attrs": {
        "/data": {"scale_factor": "attr:what/gain", "add_offset": "attr:other/data/offset", "_FillValue": 255}
    },
    "promote": {"angle": "what/angle", "site": "what/site", "azimuth": "what/azimuths"},
    "expand": ["azimuth"],
}


def test_attribute_paths_count_from_the_root_also_under_a_group():
    references = vr.combine([sweep("a.h5", "0655", 2.0, 1.5), sweep("b.h5", "0650", 0.5)], **RADAR)
    ours = references.to_xarray()
    assert ours["data"].dims == ("time", "azimuth", "range") and ours["range"].values.tolist() == [1, 2, 3]
    assert values(references, "data")[0] == [[10, 10.5, None], [11, 11.5, 12]]
    assert values(references, "data")[1][1] == [14, 16, 18]
    assert ours["time"].dt.minute.values.tolist() == [50, 55]
    assert [ours[name].values.tolist() for name in ("angle", "site")] == [[0.5, 1.5], ["Avesnes"] * 2]
    assert ours["azimuth"].values.tolist() == [[0.5, 180], [1.5, 180]]
    with pytest.raises(vr.ExportError, match="set_attrs"):
        references.to_dict()


@pytest.mark.parametrize("change", [{"gain": 3.0}, {"angle": 9.0}, {"time": "0700"}])
def test_an_attribute_that_changes_outside_the_group_makes_the_file_stale(change):
    references = vr.combine(sweep("a.h5", "0650", 2.0), **RADAR)
    os.utime(sweep("a.h5", **{"time": "0650", "gain": 2.0, **change}), (5, 5))
    with pytest.raises(vr.StaleSourceError):
        values(references, "data")


def test_what_names_a_renamed_variable_follows_it():
    data = {
        "v": (("time", "y"), [[1.0]], {"grid_mapping": "crs: y", "coordinates": "h", "cell_measures": "area: area"}),
        "tb": (("time", "nv"), [[0.0, 1]]),
        **{name: ("y", [2.0]) for name in ("h", "area")},
        "crs": 0,
    }
    with editing(write("0.nc", [0], data, {"y": [5]})) as file:
        file["time"].bounds = "tb"
    names = {"tb": "bounds", "h": "height", "crs": "proj", "area": "cell", "y": "row", "time": "t"}
    ours = vr.combine("0.nc", dim="t", rename=names).to_xarray(decode_coords="all")
    xr.testing.assert_equal(ours, xr.load_dataset("0.nc", decode_coords="all").rename(names))


def test_other_settings_use_the_new_names():
    paths = [write(f"{day}.nc", [day], {"v": ("time", [1.0]), "a": day, "b": day}) for day in range(2)]
    ours = vr.combine(paths, dim="time", rename={"a": "c", "b": "d"}, expand="c", drop_variables=["d", "a"])
    assert (values(ours, "c"), set(ours.to_xarray())) == ([0, 1], {"v", "c"})


def test_a_position_that_was_never_written_is_absent():
    for at in range(2):
        with editing(write(f"{at}.nc", [0, 1], {})) as file:
            file.createDimension("k", 2)
            variable = file.createVariable("v", "f4", ("time", "k"), chunksizes=(1, 1), fill_value=-1)
            variable[at, 1], variable[:, 0] = at + 5, 0
    assert values(vr.combine("*.nc", dim="time", isel={"k": 1})) == [5, 6]


def test_text_at_a_position():
    path = write("0.nc", [0], {"v": (("time", "k"), np.array([[b"ab", b"cd"]])), "w": (("k", "time"), [["e"], ["f"]])})
    xr.testing.assert_equal(vr.combine(path, dim="time", isel={"k": 1}).to_xarray(), xr.load_dataset(path).isel(k=1))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"promote": {"a": "what/nothing"}}, "no attribute 'what/nothing'"),
        ({"promote": {"n": "orbit"}}, "named 'n' already"),
        ({"set_attrs": {"t2m": {"units": "attr:t2m/unit"}}}, "no attribute 't2m/unit' .*'units'"),
        ({"set_attrs": {"t2m": {"scale_factor": "ten"}}}, "cannot decode"),
        ({"isel": {"expver": 3}}, "no position 3"),
        ({"isel": {"expver": -4}}, "no position -4"),
        ({"dim_names": {"n": ["a", "b"]}}, "given 2 names"),
        ({"dim_names": {"n": ["lat"]}}, "would have length"),
        ({"rename": {"n": "t2m"}}, "both 't2m' and 'n'"),
        ({"rename": {"x": "lat"}}, "both the dimensions"),
    ],
)
def test_a_wrong_setting_names_the_file_and_changes_nothing(settings, cause):
    catalog, path = vr.Catalog("c.vref"), drifting(0, "contiguous")
    catalog.append(path, dim="time")
    for call in (lambda: catalog.configure(**settings), lambda: catalog.append(path, on_error="skip", **settings)):
        with pytest.raises(vr.CombineError, match=rf"0\.nc.*{cause}"):
            call()
    assert len(catalog.history()) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"rename": "a"},
        {"rename": {"a": "g/b"}},
        {"rename": {"time": "t"}},
        {"isel": {"x": [0]}},
        {"isel": {"x": True}},
        {"dim_names": {"v": ["a", "a"]}},
        {"set_attrs": {"v": "K"}},
        {"set_attrs": {"v": {"a": {}}}},
        {"promote": {"a": 1}},
        {"tolerance": -1},
        {"tolerance": float("nan")},
        {"label": "since:time"},
    ],
)
def test_a_setting_of_the_wrong_form(settings):
    with pytest.raises(ValueError, match=min(settings)):
        vr.combine(write("0.nc", [0]), dim="time", **settings)


def test_a_tolerance_counts_from_the_first_file():
    def file(day, shift, count=1):
        return write(f"{day}.nc", [day], {"v": ("time", [1.0]), "n": count}, {"y": [1 + shift, np.nan]})

    catalog = vr.Catalog("c.vref")
    for day, shift in [(5, 0), (1, 0.09), (2, -0.09)]:
        catalog.append(file(day, shift), dim="time", tolerance=0.1)
    for path in Path().glob("*.nc"):
        os.utime(path, (5, 5))
    assert len(catalog.append("*.nc").replaced) == 3 and values(catalog, "y") == [1, None]
    for path in (file(3, 0.18), file(4, np.nan), file(6, 0, count=2)):
        with pytest.raises(vr.CombineError):
            catalog.append(path, tolerance=0.1 if "3" in path else 5)
    with pytest.raises(vr.CombineError):
        catalog.configure(tolerance=None)


# Labels


def test_numbers_are_joined_only_where_the_date_is_certain():
    path = write("0.nc", None, {"v": 1.0}, attrs={"year": 2024, "month": 1, "day": 11, "date": 20240111, "clock": 130})
    ours = vr.combine(path, dim="time", label="attr:year+month+day:%Y%m%d").to_xarray()
    assert ours["time"].values == np.datetime64("2024-01-11")
    with pytest.raises(vr.CombineError, match="leading zeros"):
        vr.combine(path, dim="time", label="attr:date+clock:%Y%m%d%H%M")


def test_a_number_gets_its_leading_zero_back():
    path = write("0.nc", None, {"v": 1.0}, attrs={"short": 50101, "day_first": 1012005, "no_day": 2023366})
    for label in ("attr:short:%y%m%d", "attr:day_first:%d%m%Y"):
        assert vr.combine(path, dim="time", label=label).to_xarray()["time"].values == np.datetime64("2005-01-01")
    with pytest.raises(vr.CombineError, match="2023366 is no such date"):
        vr.combine(path, dim="time", label="attr:no_day:%Y%j")


def test_what_gives_labels_can_be_dropped():
    paths = [write(f"2020010{day + 1}.nc", [day, day + 1]) for day in range(2)]
    labels = {"dim": ["release", "step"], "label": {"release": "name:%Y%m%d", "step": "since:release"}}
    ours = vr.combine(paths, rename={"time": "step"}, drop_variables="valid_time", **labels)
    assert values(ours) == [[0, 1], [1, 2]] and "valid_time" not in ours.to_xarray()


def test_what_the_settings_make_takes_attributes_and_an_empty_file_needs_none():
    data = {"v": ("t", [1.0], {"cell_methods": "t: mean"})}
    paths = [write("0.nc", None, data, {"t": [0]}, attrs={"a": 3}), write("1.nc", None, {"v": ("t", [])})]
    settings = {"rename": {"t": "time"}, "promote": {"a": "a"}, "set_attrs": {"a": {"scale_factor": 0.5, "units": "m"}}}
    ours = vr.combine(paths, dim="time", **settings).to_xarray()
    assert (ours["a"].values.tolist(), ours["a"].units, ours["v"].cell_methods) == ([1.5], "m", "time: mean")


def test_a_promoted_attribute_may_take_the_name_that_a_variable_had():
    path = write("0.nc", [0], attrs={"v": 3})
    ours = vr.combine(path, dim="time", rename={"v": "w"}, promote={"v": "v"})
    assert (values(ours), values(ours, "w")) == ([3], [0])


@pytest.mark.parametrize("fill", [0.5, np.nan])
def test_a_fill_value_that_the_type_cannot_hold_masks_nothing(fill):
    path = write("0.nc", [0, 1], {"v": ("time", np.uint8([0, 1]))})
    ours = vr.combine(path, dim="time", set_attrs={"v": {"_FillValue": fill}})
    assert values(ours) == values(vr.load(ours.to_dict())) == [0, 1]


def test_a_text_variable_as_dates():
    for day in (2, 1):
        times = np.array([f"2024-01-0{day}_{hour}:00:00".encode() for hour in ("00", "12")])
        write(f"{day}.nc", None, {"v": ("Time", [day, day + 0.5]), "Times": ("Time", times)})
    ours = vr.combine("*.nc", dim="Time", label="var:Times:%Y-%m-%d_%H:%M:%S").to_xarray()
    assert ours["v"].sel(Time="2024-01-02T12") == 2.5 and ours["v"].values.tolist() == [1, 1.5, 2, 2.5]


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("run", ["a scalar", "a dimension"])
def test_lead_times(run, calendar):
    attrs = {"units": UNITS, "calendar": calendar}
    for day, leads in [(0, [0, 1]), (0, [2]), (1, [0, 1])]:
        times = np.add(leads, day, dtype=float)
        data = {"v": ("time", 10.0 * day + np.array(leads)), "bnds": (("time", "nv"), np.c_[times - 1, times])}
        data = (
            {name: (("run", *np.ravel(dims)), [one]) for name, (dims, one) in data.items()}
            if run != "a scalar"
            else data
        )
        start = ((), day, attrs) if run == "a scalar" else ("run", [day], attrs)
        with editing(write(f"{day}_{leads[0]}.nc", times, data, {"run": start}, calendar=calendar)) as file:
            file["time"].bounds = "bnds"
    references = vr.combine("*.nc", dim=["run", "step"], label={"step": "since:run"}, rename={"time": "step"})
    for ours in (references.to_xarray(), vr.combine(references).to_xarray()):
        assert (ours["step"] / np.timedelta64(1, "D")).values.tolist() == [0, 1, 2]
        assert "valid_time" in ours.coords and values(references) == [[0, 1, 2], [10, 11, None]]
        own = xr.load_dataset("1_0.nc")
        np.testing.assert_array_equal(ours["valid_time"][1, :2], own["time"])
        np.testing.assert_array_equal(ours["bnds"][1, :2], own["bnds"].squeeze())


def test_lead_times_from_a_run_in_the_name():
    for day in (1, 2):
        write(f"fc_2020010{day}.nc", [day - 0.5, day])
    ours = vr.combine(
        "*.nc", dim=["release", "time"], label={"release": "name:%Y%m%d", "time": "since:release"}
    ).to_xarray()
    assert (ours["time"] / np.timedelta64(1, "h")).values.tolist() == [12, 24]
    np.testing.assert_array_equal(ours["valid_time"], ours["release"] + ours["time"])


@pytest.mark.parametrize(
    ("coords", "cause"),
    [
        ({}, "no variable 'run'"),
        ({"run": 5}, "must both be dates"),
        ({"run": ((), 0, {"units": UNITS, "calendar": "noleap"})}, "calendars differ"),
        ({"run": ((), 0, {"units": UNITS}), "valid_time": ("time", [7], {"units": UNITS})}, "differ"),
    ],
)
def test_lead_times_that_cannot_be_told(coords, cause):
    with pytest.raises(vr.CombineError, match=rf"0\.nc.*{cause}"):
        vr.combine(write("0.nc", [0], coords=coords), dim="time", label="since:run")


# Shared variables, and empty files


def part(name, shared=1.0, tick=1):
    path = write(f"{name}.nc", [0], {name: ("time", [5.0]), "s": ("time", [shared])})
    os.utime(path, (tick, tick))
    return path


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
def test_files_that_share_an_equal_variable_merge(on_conflict):
    catalog = vr.Catalog("c.vref")
    for name in "abc":
        assert catalog.append(part(name), dim="time", on_conflict=on_conflict).added
    xr.testing.assert_equal(
        catalog.load().to_xarray(), xr.merge([xr.load_dataset(f"{n}.nc") for n in "abc"], compat="equals")
    )
    for name in "ac":
        with pytest.raises(vr.CombineError, match="would merge if that were equal"):
            catalog.append(part(name, 2.0, tick=2))
        part(name)
    assert len(catalog.append([part(name, 2.0, tick=3) for name in "abc"]).replaced) == 3
    catalog.drop(sources="a.nc")
    assert values(catalog, "s") == [2]


def test_a_file_with_nothing_of_its_own_conflicts_unless_it_is_equal():
    assert values(vr.combine([part("a"), write("s.nc", [0], {"s": ("time", [1.0])})], dim="time"), "s") == [1]
    with pytest.raises(vr.CombineError, match="already holds"):
        vr.combine([part("a"), write("s.nc", [0], {"s": ("time", [2.0])})], dim="time")


def test_an_empty_file_is_skipped_until_it_changes():
    catalog, empty = vr.Catalog("c.vref"), os.path.abspath(write("0.nc", np.zeros(0)))
    result = catalog.append([empty, write("2.nc", [3]), write("1.nc", [2], attrs={"first": 1})], dim="time")
    assert result.skipped == [empty] and "no records" in result.notices[0]
    assert catalog.load().to_xarray().attrs == {"first": 1} and values(vr.combine("*.nc", dim="time")) == [2, 3]
    assert len(catalog.append("*.nc").unchanged) == 3
    write("0.nc", [0, 1])
    assert catalog.append("*.nc").added == [empty] and values(catalog) == [0, 1, 2, 3]
    write("0.nc", np.zeros(0))
    assert catalog.append("*.nc").skipped == [empty] and values(catalog) == [2, 3]


@pytest.mark.parametrize("mask", [0.0, 1.0])
def test_files_merge_only_if_their_expanded_variables_are_equal(tmp_path, mask):
    def file(name, mask):
        return write(tmp_path / f"{name}.nc", [0], {name: ("time", [1.0]), "w": ("time", [5.0]), "m": ("x", [mask])})

    (catalog := vr.Catalog(tmp_path / "c.vref")).append(file("u", 0.0), dim="time", expand=["m"])
    second = file("v", mask)
    if mask:
        with pytest.raises(vr.CombineError, match=r"'m' is 1\.0 at x\[0\] in one but 0\.0 in the other"):
            catalog.append(second)
    catalog.append(second, on_conflict="replace" if mask else "error")
    assert [values(catalog, name) for name in "uvm"] == [[1], [1], [[mask]]]
