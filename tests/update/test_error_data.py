"""The codes, the facts and the remedies of an update's errors are true of the operation that failed."""

import os

import numpy as np
import pytest
from pyproj import CRS

import virtualref as vr
from tests.support.command import run
from tests.support.errors import advised_settings, raises
from tests.support.small import values, write

pytestmark = pytest.mark.usefixtures("here")


def test_a_conflict_with_a_deleted_file_cannot_be_compared():
    catalog = vr.Catalog("c.vref")
    catalog.append([write(f"{day}.nc", [day], {"v": (("time", "x"), np.ones((1, 500)))}) for day in (0, 1)], dim="time")
    os.unlink("0.nc")
    write("new.nc", [0], {"v": (("time", "x"), np.zeros((1, 500)))})
    with raises("cannot-compare", r"new\.nc.*0\.nc no longer exists") as caught:
        catalog.append("new.nc")
    relocate, drop, *_ = caught.value.remedies
    assert "`virtualref relocate`" in relocate.text.for_command
    assert "`virtualref drop` with --sources" in drop.text.for_command
    catalog.drop(**drop.settings)
    catalog.append("new.nc")
    assert catalog.load().to_xarray()["v"][:, 0].values.tolist() == [0, 1]


def test_keeping_the_settings_is_the_last_remedy_for_a_new_conflict():
    catalog = vr.Catalog("c.vref")
    catalog.append([write(f"{name}.nc", [0], {name: ("time", [n])}) for n, name in enumerate("vw")], dim="time")
    with raises("label-conflict") as caught:
        catalog.configure(rename={"w": "v"})
    assert caught.value.remedies[-1].text == "Keep the settings as they are."


def test_configure_is_told_the_whole_list():
    paths = [write(f"{day}.nc", [day], {"v": ("time", [1.0]), "g": day, "h": day}) for day in range(2)]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths, dim="time", expand="h", drop_variables="g")
    assert "Pass --expand h,g to" in run("configure", "c.vref", "--unset", "drop_variables", code=1).output
    with raises("values-differ") as caught:
        catalog.configure(drop_variables=None)
    catalog.configure(drop_variables=None, **advised_settings(caught.value)[0])
    assert values(catalog, "g") == values(catalog, "h") == [0, 1]


def test_a_drop_that_the_tolerance_blocks_names_configure():
    heights = [2.0, 1.9999991, 2.0000009]
    paths = [
        write(f"{day}.nc", [day], {"v": (("time", "y"), [[1.0, 2]])}, {"y": [1.0, h]}) for day, h in enumerate(heights)
    ]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths, dim="time", tolerance=1e-6)
    with raises("values-differ", r"It is 2\.0000009 at y\[1\] in \S*2\.nc but 1\.9999991 there") as caught:
        catalog.drop(keep_last=2)
    assert all("`Catalog.configure`" in remedy.text for remedy in caught.value.remedies if remedy.settings)
    assert caught.value.remedies[0].settings.keys() == {"tolerance"}
    catalog.configure(**caught.value.remedies[0].settings)
    catalog.drop(keep_last=2)
    assert values(catalog, "y") == [1, heights[1]]


@pytest.mark.parametrize(("first", "rejected"), [("large.nc", "float.nc"), ("float.nc", "large.nc")])
def test_a_lossy_conversion_names_the_rejected_file_and_the_other(first, rejected):
    write("large.nc", [0], {"id": ("time", [2**53 + 1])})
    write("float.nc", [1], {"id": ("time", [0.5])})
    with raises("lossy-conversion") as caught:
        vr.combine(first, dim="time").append(rejected)
    assert caught.value.facts["url"] == os.path.abspath(rejected)
    assert caught.value.facts["other_url"] == os.path.abspath(first)


def test_diff_names_append_for_on_conflict():
    paths = [write(f"{number}.nc", [0], {"v": ("time", [number])}) for number in range(2)]
    (error,) = vr.diff(paths, dim="time").errors.values()
    advice = [remedy.text.for_command for remedy in error.remedies if "on_conflict" in remedy.settings]
    assert [text.startswith("With `virtualref append`, ") for text in advice] == [True, True]
    assert "by their names or paths" in str(error)
    assert "if you already have a catalog" in str(error)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_notice_of_new_units_has_the_commands_spelling(workers):
    paths = [write(f"{day}.nc", [day], {"v": ("time", [1.0], {"units": "m"})}) for day in range(2)]
    output = run("append", "c.vref", *paths, "--dim", "time", "--set-attrs", "v:units=K", "--workers", workers).output
    assert "--set-attrs makes the units of 'v'" in output


def test_the_remedy_for_other_positions_has_the_commands_spelling():
    paths = [write(f"{day}.nc", [day], {"v": (("time", "y"), [[1.0, 2]])}, {"y": [day, 5]}) for day in range(2)]
    with raises("values-differ") as caught:
        vr.combine(paths, dim="time", isel={"y": 0})
    assert "by its label with --sel" in caught.value.for_command()


def test_groups_are_not_shown_as_a_python_list():
    with raises("unknown-name", "Pass one of '/' as `group`"):
        vr.scan(write("0.nc", [0]), group="typo")


def test_leaving_out_a_file_of_unknown_format_loses_it():
    with open("notes.txt", "w") as file:
        file.write("some text " * 100)
    with raises("unknown-format") as caught:
        vr.scan("notes.txt")
    assert [remedy.loses for remedy in caught.value.remedies if "Leave it out" in remedy.text] == [True]


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
def test_two_crss_are_shown_by_name_and_code(version):
    def file(day, code):
        crs = ((), 0, {"crs_wkt": CRS.from_epsg(code).to_wkt(version)})
        return write(f"{day}.nc", [day], {"v": ("time", [1.0], {"grid_mapping": "crs"}), "crs": crs})

    with raises("grid-differs", r"'WGS 84 / Pseudo-Mercator' \(EPSG:3857\) in .* but 'WGS 84' \(EPSG:4326\) in"):
        vr.combine([file(0, 4326), file(1, 3857)], dim="time")
