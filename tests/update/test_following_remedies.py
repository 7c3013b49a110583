"""A remedy can be followed as it stands, even where the setting that it names already has entries."""

import pytest

import virtualref as vr
from tests.support.command import run
from tests.support.errors import advised_settings, raises
from tests.support.small import values, write

pytestmark = pytest.mark.usefixtures("here")


def days_that_differ_in(*names):
    """Write two files, in which each of some static variables has another value."""
    return [write(f"{day}.nc", [day], {"v": ("time", [1.0]), **dict.fromkeys(names, day)}) for day in range(2)]


def test_a_list_keeps_its_entries():
    paths = days_that_differ_in("g", "h")
    with raises("values-differ", r"Pass expand=\['h', 'g'\] to keep") as caught:
        vr.combine(paths, dim="time", expand="h")
    combined = vr.combine(paths, dim="time", **advised_settings(caught.value)[0])
    assert values(combined, "g") == values(combined, "h") == [0, 1]
    output = run("append", "c.vref", *paths, "--dim", "time", "--expand", "h", code=1).output
    assert "Pass --expand h,g to keep" in output
    run("append", "c.vref", *paths, "--expand", "h,g")


def test_a_long_list_keeps_its_entries_without_showing_them():
    names = [f"h{number}" for number in range(30)]
    with raises("values-differ", r"Pass expand=\['g'\] in addition to the present entries") as caught:
        vr.combine(days_that_differ_in("g", *names), dim="time", expand=names)
    assert advised_settings(caught.value)[0] == {"expand": [*names, "g"]}


def test_set_attrs_keeps_its_entries():
    paths = [write(f"{day}.nc", [day], {"v": ("time", [1.0], {"units": text})}) for day, text in enumerate("Km")]
    with raises("attribute-differs") as caught:
        vr.combine(paths, dim="time", set_attrs={"v": {"units": "K"}})
    advised = advised_settings(caught.value)[0]
    assert advised == {"set_attrs": {"v": {"units": "K", "replaced_units": "m"}}}
    assert vr.combine(paths, dim="time", **advised).to_xarray()["v"].units == "K"


def test_a_needless_dimension_with_a_coordinate_leads_with_isel():
    paths = [write("0.nc", [0]), write("1.nc", [1], {"v": (("time", "expver"), [[1.0]])}, {"expver": [1]})]
    with raises("structure-differs") as caught:
        vr.combine(paths, dim="time")
    assert caught.value.remedies[0].settings == {"isel": {"expver": 0}}


def test_a_file_without_attributes_is_not_said_to_have_an_empty_list():
    with raises("missing-label", "no such attribute, nor any other"):
        vr.combine(write("0.nc", [0]), dim="time", label="attr:run")
