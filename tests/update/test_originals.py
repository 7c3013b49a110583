"""What `set_attrs`, `isel` and `group` hide of the files is compared all the same."""

import os

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import advised_settings, raises
from tests.support.small import UNITS, editing, values, write

pytestmark = pytest.mark.usefixtures("here")
KELVIN = {"dim": "time", "set_attrs": {"v": {"units": "K"}}}


def measured(day, **attrs):
    return write(f"{day}.nc", [day], {"v": ("time", [float(day)], attrs)})


def advised_attrs(error):
    """Return the `set_attrs` of the first remedy that has settings."""
    return advised_settings(error.value)[0]["set_attrs"]


@pytest.mark.parametrize(
    ("name", "shown", "same", "other"),
    [
        ("units", "K", "kelvin", "degC"),
        ("units", "K", "", "an unknown unit"),
        ("cell_methods", "time: mean", "time:mean", "time: maximum"),
        ("standard_name", "air_temperature", "air_temperature", "dew_point_temperature"),
        ("positive", "down", "DOWN", "up"),
    ],
)
def test_set_attrs_hides_no_change(name, shown, same, other):
    settings = {"dim": "time", "set_attrs": {"v": {name: shown}}}
    catalog = vr.Catalog("c.vref")
    catalog.append([measured(0, **{name: shown}), measured(1, **{name: same})], **settings)
    measured(2, **{name: other})
    calls = [
        lambda: vr.combine("*.nc", **settings),
        lambda: vr.combine([vr.combine(f"{day}.nc", **settings) for day in (0, 2)], **settings),
        lambda: vr.combine([vr.scan(f"{day}.nc").to_dict() for day in (0, 2)], **settings),
        lambda: catalog.append("*.nc"),
    ]
    for call in calls:
        with pytest.raises(vr.CombineError, match=rf"{name} '{other}' in .*2\.nc") as caught:
            call()
    catalog.append("*.nc", set_attrs=advised_attrs(caught))
    assert values(catalog) == [0, 1, 2]
    assert catalog.load().to_xarray()["v"].attrs == {name: shown}
    with raises("attribute-differs", r"'third' in .*3\.nc.*Catalog.configure") as caught:
        catalog.append(measured(3, **{name: "third"}))
    catalog.configure(set_attrs={"v": {name: shown, **advised_attrs(caught)["v"]}})
    catalog.append("3.nc")
    assert values(catalog) == [0, 1, 2, 3]


def test_files_that_are_all_mislabelled_alike_are_mended():
    catalog = vr.Catalog("c.vref")
    for day, units in enumerate(["degC", "Celsius"]):
        (notice,) = catalog.append(measured(day, units=units), **KELVIN).notices
        assert repr(units) in notice
    assert catalog.load().to_xarray()["v"].attrs == {"units": "K"}
    with pytest.raises(vr.CombineError, match="degF"):
        catalog.append(measured(2, units="degF"))
    catalog.append("2.nc", set_attrs={"v": {"replaced_units": "*"}})
    assert values(catalog) == [0, 1, 2]


def test_to_remove_the_units_hides_no_change_of_them():
    settings = {"dim": "time", "set_attrs": {"v": {"units": None}}}
    paths = [measured(0, units="K"), measured(1, units="kelvin"), measured(2)]
    assert "units" not in vr.combine(paths, **settings).to_xarray()["v"].attrs
    paths.append(measured(3, units="degC"))
    with pytest.raises(vr.CombineError, match=r"degC") as error:
        vr.combine(paths, **settings)
    settings["set_attrs"]["v"] |= advised_attrs(error)["v"]
    assert values(vr.combine(paths, **settings)) == [0, 1, 2, 3]


def test_set_attrs_hides_no_change_of_all_files_at_once():
    catalog = vr.Catalog("c.vref")
    catalog.append(measured(0, units="kelvin"), **KELVIN)
    with pytest.raises(vr.CombineError, match="degC"):
        catalog.append(measured(0, units="degC"))


def test_set_attrs_hides_no_change_of_the_labels_units():
    paths = [write("0.nc", [0], units="days"), write("1.nc", [24], units="hours")]
    with pytest.raises(vr.CombineError, match="'hours'"):
        vr.combine(paths, dim="time", set_attrs={"time": {"units": UNITS}})


def levels(day, labels, **attrs):
    field = np.arange(len(labels)) + 10.0 * day
    return write(f"{day}.nc", [day], {"v": (("time", "level"), [field])}, {"level": ("level", labels, attrs)})


@pytest.mark.parametrize(
    ("first", "second", "attrs"),
    [
        ([850, 500], [500, 850], {}),
        ([850.0, 500], [925.0, 850, 500], {}),
        (["wheat", "rye"], ["rye", "wheat"], {}),
        ([b"wheat", b"rye"], [b"rye", b"wheat"], {}),
        (np.array([0, 6], "m8[h]"), np.array([3, 6], "m8[h]"), {}),
        ([0, 1], [3, 2], {"units": UNITS}),
    ],
    ids=["reversed", "a new level", "strings", "characters", "lead times", "reversed dates"],
)
def test_isel_takes_one_label_in_all_files(first, second, attrs):
    settings = {"dim": "time", "isel": {"level": 0}}
    catalog = vr.Catalog("c.vref")
    catalog.append([levels(0, first, **attrs), levels(1, first, **attrs)], **settings)
    levels(2, second, **attrs)
    for sources in (["0.nc", "2.nc"], [catalog, "2.nc"], [vr.scan(f"{day}.nc").to_dict() for day in (0, 2)]):
        with pytest.raises(vr.CombineError, match=r"taken at level=.*2\.nc"):
            vr.combine(sources, **settings)
    with pytest.raises(vr.CombineError, match=r"drop_variables=\['level'\]"):
        catalog.append("2.nc")
    catalog.append("2.nc", drop_variables=["level"])
    assert values(catalog) == [0, 10, 20]


@pytest.mark.parametrize(
    ("first", "second", "attrs", "settings"),
    [
        ([850, 500], [850.0, 700, 500], {}, {}),
        (np.float32([0.1, 1]), [0.1, 1], {}, {}),
        ([0.1, 1], [0.11, 1], {}, {"tolerance": 0.1}),
        ([0, 1], [2, 3], {"units": UNITS}, {}),
    ],
    ids=["other levels elsewhere", "a wider float", "within the tolerance", "each file's own dates"],
)
def test_isel_accepts_the_same_label(first, second, attrs, settings):
    paths = [levels(0, first, **attrs), levels(1, second, **attrs)]
    ours = vr.combine(paths, dim="time", isel={"level": 0}, **settings).to_xarray()
    xr.testing.assert_identical(ours, xr.concat([xr.load_dataset(p).isel(level=0, drop=True) for p in paths], "time"))


def test_isel_compares_units_and_auxiliary_coordinates():
    with pytest.raises(vr.CombineError, match="850 Pa"):
        vr.combine([levels(0, [850], units="hPa"), levels(1, [850], units="Pa")], dim="time", isel={"level": 0})
    for day, names in enumerate([["Oslo", "Rome"], ["Rome", "Oslo"]]):
        write(f"{day}.nc", [day], {"v": (("time", "station"), [[1.0, 2]])}, {"name": ("station", names)})
    with pytest.raises(vr.CombineError, match="name=Rome"):
        vr.combine("*.nc", dim="time", isel={"station": 0})


@pytest.mark.parametrize("spelling", ["lat", "/lat", "../lat"])
def test_an_auxiliary_coordinate_above_the_group_is_compared(spelling):
    def grouped(day, y, lat):
        with editing(write(f"{day}.nc", [day], {"lat": ("y", lat)}, {"y": y})) as file:
            variable = file.createGroup("g").createVariable("w", "f4", ("time", "y"))
            variable[:] = [y]
            variable.coordinates = spelling
        return f"{day}.nc"

    catalog = vr.Catalog("c.vref")
    result = catalog.append([grouped(0, [0, 1], [50.0, 51]), grouped(1, [1, 0], [51.0, 50])], dim="time", group="g")
    os.utime("0.nc")
    assert result.notices == [] and values(catalog, "w") == [[0, 1], [0, 1]]
    assert "lat" not in catalog.load().to_xarray().variables
    with raises("values-differ", r"'lat'.*60\.0.*2\.nc.*identical=\['lat'\]"):
        catalog.append(grouped(2, [0, 1], [60.0, 61]))
    catalog.append("2.nc", identical=["lat"])
    assert len(values(catalog, "w")) == 3
