"""What an append accepts, but reports in a notice."""

import os

import pytest

import virtualref as vr
from tests.support.small import editing, write

pytestmark = pytest.mark.usefixtures("here")


def notices(sources, **settings):
    return vr.Catalog("c.vref").append(sources, dim="time", **settings).notices


def file(day, names, **attrs):
    return write(f"{day}{names}.nc", [day], {name: ("time", [1.0], attrs) for name in names})


def test_a_renamed_variable_is_told_of_once():
    assert notices([file(0, "at"), file(1, "at")]) == []
    appeared, vanished = notices(file(2, "au"))
    assert "'u' appeared at time=2020-01-03" in appeared and "2au.nc" in appeared
    assert "--rename u=t" in appeared.for_command and appeared.settings == {"rename": {"u": "t"}}
    assert "'t' vanished at time=2020-01-03" in vanished
    assert notices(file(3, "au")) == []
    assert notices(file(4, "au"), rename={"u": "t"}) == [
        "the settings have changed, for which 2 files had to be scanned again"
    ]


def test_files_of_one_release_may_come_one_by_one():
    notices([file(0, "a"), file(0, "b")])
    assert [notices(file(*one)) for one in [(1, "a"), (1, "b"), (2, "a")]] == [[], [], []]
    (notice,) = notices(file(3, "a"))
    assert "'b' vanished" in notice


def test_attributes_that_are_not_the_ones_shown():
    def radar(day, gain, **attrs):
        with editing(file(day, "v", scale_factor=day + 1.0, **attrs)) as opened:
            opened.createGroup("what").gain = gain
            opened.history = str(day)
        return f"{day}v.nc"

    assert notices([radar(0, 1, long_name="a"), radar(1, 1, long_name="a")]) == []
    variable, group = notices([radar(2, 2, long_name="b", comment="c"), radar(3, 3, long_name="b")])
    assert all(word in variable for word in ("'v'", "'comment'", "'long_name'", "2v.nc and 1 other file"))
    assert "'what': the attribute 'gain' is 2" in group and "but 1 is shown" in group
    assert not [line for line in notices(radar(4, 4, long_name="a"), promote={"gain": "what/gain"}) if "'gain'" in line]


def test_another_spelling_of_a_unit_is_not_worth_a_notice():
    assert notices([file(0, "v", units="K"), file(1, "v", units="kelvin")]) == []


@pytest.mark.parametrize("sources", ["*.nc", ".", "1v.nc"])
def test_held_files_that_are_gone(sources):
    notices([file(0, "v"), file(1, "v")])
    os.unlink("0v.nc")
    (notice,) = notices(sources)
    assert "1 file of the dataset is gone" in notice and "0v.nc" in notice
    vr.Catalog("c.vref").drop(missing=True)
    assert notices(sources) == []


def test_a_coordinate_with_repeated_values():
    assert notices([write("a.nc", [0, 1]), write("b.nc", [2])], label="index") == []
    (notice,) = notices(write("c.nc", [1, 3]))
    assert all(word in notice for word in ("repeated", "2020-01-02", "c.nc", "a.nc"))
    vr.Catalog("c.vref").drop(labels=[0])
    assert notices(write("d.nc", [0])) == []
