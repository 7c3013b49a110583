"""Which files found a catalog, and whose attributes it shows."""

import os

import pytest

import virtualref as vr
from tests.support.small import deliver, values

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def catalog(here):
    return vr.Catalog("c.vref")


def day(number, name="v", units="K", x=0, height=2.0, long_name="right"):
    data = {name: (("time", "x"), [[float(number)]], {"units": units, "long_name": long_name})}
    coords = {"x": [x], "height": height}
    return deliver(f"{number}{name}.nc", [number], data, coords, attrs={"history": f"day {number}"})


@pytest.mark.parametrize("label", [None, "index"])
@pytest.mark.parametrize("odd", [{"units": "m"}, {"x": 5}, {"height": 10.0}], ids=str)
def test_the_files_that_agree_found_it(catalog, odd, label):
    first = day(0, **odd)
    for number in (1, 2):
        day(number)
    with pytest.raises(vr.CombineError, match=r"in \S*0v\.nc but"):
        catalog.append("*.nc", dim="time", label=label)
    assert list(catalog.append("*.nc", dim="time", label=label, on_error="skip").rejected) == [first]
    assert values(catalog) == [[1], [2]]


def test_the_largest_of_several_sets_founds_it(catalog):
    for number, x in enumerate([1, 1, 2, 3, 3, 4, 4, 4, 5]):
        day(number, x=x)
    catalog.append("*.nc", dim="time", on_error="skip")
    assert values(catalog) == [[5], [6], [7]]


def test_files_that_go_with_either_set_do_not_decide(catalog):
    odd = day(0, units="m")
    for number in range(6):
        day(number, "u")
    for number in (1, 2):
        day(number)
    assert list(catalog.append("*.nc", dim="time", on_error="skip").rejected) == [odd]


def test_of_two_equal_sets_the_earlier_founds_it(catalog):
    for number in range(4):
        day(number, x=number // 2)
    catalog.append("*.nc", dim="time", on_error="skip")
    assert values(catalog) == [[0], [1]]


def shown(catalog):
    dataset = catalog.load().to_xarray()
    return dataset["v"].attrs["long_name"], dataset.attrs["history"]


LEAVING = {
    "retention": lambda catalog: catalog.drop(keep_last=1),
    "by name": lambda catalog: catalog.drop(sources="0v.nc"),
    "missing": lambda catalog: (os.unlink("0v.nc"), catalog.drop(missing=True)),
    "replaced": lambda catalog: catalog.append(
        deliver("fix.nc", [0], {"v": (("time", "x"), [[5.0]])}), on_conflict="replace"
    ),
}


@pytest.mark.parametrize("how", LEAVING)
def test_attributes_leave_with_their_file(catalog, how):
    catalog.append([day(0, long_name="wrong"), day(1)], dim="time")
    LEAVING[how](catalog)
    assert shown(catalog) == ("right", "day 1")
    assert catalog.load(1).to_xarray()["v"].attrs["long_name"] == "wrong"


def test_a_rewritten_file_brings_its_new_attributes(catalog):
    catalog.append([day(0, long_name="wrong"), day(1)], dim="time")
    catalog.append(day(0))
    assert shown(catalog) == ("right", "day 0")


def test_attributes_that_could_not_be_read_come_with_the_next_change(catalog):
    catalog.append([day(0, long_name="wrong"), day(1)], dim="time")
    os.rename("1v.nc", "away")
    catalog.drop(keep_last=1)
    os.rename("away", "1v.nc")
    catalog.append(day(2))
    assert shown(catalog) == ("right", "day 1")


def test_a_rolling_window_does_not_pile_up_old_attributes(catalog):
    for number in range(30):
        catalog.append(day(number), dim="time")
        catalog.drop(keep_last=2)
    _, table = catalog._store.open()
    assert sum(b"history" in blob for segment in table.segments for blob in segment.blobs) <= len(table.segments)


@pytest.mark.parametrize("how", ["retention", "replaced", "rewritten"])
def test_no_file_comes_to_lie_beyond_the_tolerance(catalog, how):
    for number, height in enumerate([2.0, 1.25, 2.75]):
        day(number, height=height)
    catalog.append("*.nc", dim="time", tolerance=1)
    leave = {
        "retention": lambda: catalog.drop(keep_last=2),
        "replaced": lambda: LEAVING["replaced"](catalog),
        "rewritten": lambda: catalog.append(day(0, height=1.5)),
    }[how]
    with pytest.raises(vr.CombineError, match=r"(?s)'height'.*2v\.nc.*tolerance"):
        leave()
    catalog.configure(tolerance=2)
    assert leave().version == 3
