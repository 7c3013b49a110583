"""`expand` repeats a file's value at all its positions, on every route."""

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.life import routes
from tests.support import stock
from tests.support.errors import advised_settings, raises
from tests.support.small import values, write

pytestmark = pytest.mark.usefixtures("here")
DAYS = [[0, 1, 3], [2, 4]]
FILES = [0, 0, 1, 0, 1]  # at each day


def extras(number):
    grid = np.arange(6.0).reshape(2, 3) + 10 * number
    return {"n": 10 + number, "grid": (("y", "x"), grid), "name": np.array(f"run{number}", "S")}


@pytest.mark.parametrize("route", dict.fromkeys(routes.ROUTES), ids=lambda route: route.__name__)
def test_every_route(here, route):
    for number, days in enumerate(DAYS):
        write(f"{number}.nc", days, extras(number), {"level": [0]})
    ours = route(vr.combine("*.nc", dim="time", expand=list(extras(0))), [""], here)[""]
    expected = xr.concat([xr.Dataset(extras(number)) for number in FILES], "time")
    for name in expected:
        xr.testing.assert_equal(ours[name].variable, expected[name].variable)


def test_whole_files_and_windows():
    for number in range(2):
        write(f"{number}.nc", [2 * number, 2 * number + 1], extras(number), encoding={"grid": {"zlib": bool(number)}})
    references = vr.combine("*.nc", dim="time", expand=list(extras(0)))
    assert stock.open_dataset(references.to_dict(chunks="file"))["grid"].values[:, 0, 0].tolist() == [0, 0, 10, 10]
    windows = vr.ml.Windows(references, size={"time": 2}, variables=["grid"])
    assert [windows[at]["grid"][:, 0, 0].tolist() for at in range(len(windows))] == [[0, 0], [10, 10]]


def test_files_of_one_label_are_compared_at_each_position():
    write("u.nc", [0, 1], {"u": ("time", [1.0, 2]), "n": 7})
    write("v.nc", [1, 2], {"v": ("time", [3.0, 4]), "n": 7})
    assert values(vr.combine("*.nc", dim="time", expand="n"), "n") == [7, 7, 7]
    write("w.nc", [2], {"w": ("time", [5.0]), "n": 8})
    with pytest.raises(vr.CombineError, match=r"'n'.* is 8 in .*w\.nc but 7 in .*v\.nc"):
        vr.combine("*.nc", dim="time", expand="n")


@pytest.mark.parametrize("name", ["year", "aux"])
def test_identical_does_not_cover_a_ragged_dimension(name):
    for number, years in enumerate([[1950, 1951], [1970, 1971], [1950, 1951, 1952]]):
        write(f"{number}.nc", None, {"v": ("year", np.float64(years))}, {name: ("year", years)})
    settings = {"dim": "member", "label": "index", "identical": name}
    assert values(vr.combine(["0.nc", "2.nc"], ragged="year", **settings), name) == [1950, 1951, 1952]
    with raises("values-differ", r"1970.*1\.nc.*ragged", kind=vr.CombineError) as caught:
        vr.combine("*.nc", ragged="year", **settings)
    assert advised_settings(caught.value) == [{"expand": [name]}]
    catalog = vr.Catalog("c.vref")
    catalog.append(["0.nc", "1.nc"], **settings)
    with pytest.raises(vr.CombineError, match="1970"):
        catalog.append("2.nc", ragged="year")
    catalog.append("2.nc", ragged="year", expand=name)
    assert values(catalog, name) == values(catalog) == [[1950, 1951, None], [1970, 1971, None], [1950, 1951, 1952]]


@pytest.mark.parametrize("length", [1, 3])
def test_an_unchecked_coordinate_of_another_length_is_never_shown_beside_the_data(length):
    data = {"v": (("time", "level"), [[1.0, 2.0]]), "level": ("level", [5, 6])}
    odd = {"w": ("time", [0.0]), "level": ("level", np.arange(length))}
    catalog = vr.Catalog("c.vref")
    catalog.append(
        [write(f"{day}.nc", [day], one) for day, one in enumerate([data, odd, data])], dim="time", identical="level"
    )
    catalog.drop(sources=["0.nc"])
    catalog.append(write("3.nc", [3], data | {"w": odd["w"]}))
    dataset = catalog.load().to_xarray()
    assert (dataset.level.values.tolist(), dataset.v[1:].values.tolist()) == ([5, 6], [[1, 2]] * 2)


def test_what_identical_let_in_is_checked_when_it_is_expanded():
    for number, units in enumerate(["m", "km"]):
        write(f"{number}.nc", [number], {"v": ("time", [1.0]), "height": ((), 1.0, {"units": units})})
    references = vr.combine("*.nc", dim="time", identical="height")
    with pytest.raises(vr.CombineError, match="'km'"):
        references.append([], expand="height")
