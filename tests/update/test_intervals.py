"""The interval of a cell method is part of what a value means, where two files state one."""

import pytest

import virtualref as vr
from tests.support.small import values, write
from virtualref.model.cf import DecodedType

pytestmark = pytest.mark.usefixtures("here")


def summed(day, comment, axes="time:"):
    return write(f"{day}.nc", [day], {"v": ("time", [float(day)], {"cell_methods": f"{axes} sum {comment}"})})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(interval: 1 hour)", "(interval: 60 minutes)"),
        ("(interval: 0.5 day)", "(interval:12hrs comment: by (two) gauges)"),
        ("(interval: 1 year)", "(interval: 12 months)"),
        ("(interval: 1 h comment: interval: 2 h)", "(interval: 3.6e3 s)"),
        ("(from 24 files)", "(from 23 files)"),
        ("", "(interval: 6 hours)"),
    ],
)
def test_spellings_of_one_interval_and_free_comments_are_harmless(first, second):
    assert values(vr.combine([summed(0, first), summed(1, second)], dim="time")) == [0, 1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(interval: 1 hour)", "(interval: 6 hours)"),
        ("(interval: 1 month)", "(interval: 30 days)"),
        ("(interval: 1 m)", "(interval: 1 min)"),
        ("(interval: hourly)", "(interval: daily)"),
    ],
)
def test_another_interval_is_refused_also_after_a_file_that_states_none(first, second):
    catalog = vr.Catalog("c.vref")
    catalog.append([summed(0, ""), summed(1, first)], dim="time")
    with pytest.raises(vr.CombineError, match=r"has cell_methods .*interval.* in .*2\.nc but .*interval.* in .*1\.nc"):
        catalog.append(summed(2, second))
    catalog.append("2.nc", set_attrs={"v": {"cell_methods": None}})
    assert values(catalog) == [0, 1, 2]


def test_an_interval_is_shown_only_while_all_files_state_it():
    def shown():
        return catalog.load().to_xarray()["v"].cell_methods.strip()

    catalog = vr.Catalog("c.vref")
    catalog.append([summed(0, "(interval: 1 hour)"), summed(1, "")], dim="time")
    assert shown() == "time: sum"
    catalog.drop(keep_last=1)
    catalog.append(summed(2, "(interval: 6 hours)"))
    assert shown() == "time: sum"
    catalog.drop(keep_last=1)
    assert shown() == "time: sum (interval: 6 hours)"


def test_each_axis_has_its_own_interval():
    first = summed(0, "(interval: 1 km interval: 2 km)", "x: y:")
    assert values(vr.combine([first, summed(1, "(interval: 2000 m interval: 1 km)", "y: x:")], dim="time")) == [0, 1]
    with pytest.raises(vr.CombineError, match="cell_methods"):
        vr.combine([first, summed(1, "(interval: 1 km interval: 2 km)", "y: x:")], dim="time")


def test_records_of_earlier_formats_have_the_first_files_interval(monkeypatch):
    whole = DecodedType.to_json
    with monkeypatch.context() as patch:
        patch.setattr(DecodedType, "to_json", lambda decoded: whole(decoded)[:6])
        vr.Catalog("c.vref").append(summed(0, "(interval: 1 hour comment: first)"), dim="time")
    catalog = vr.Catalog("c.vref")
    catalog.append(summed(1, "(interval: 60 min)"))
    assert catalog.load().to_xarray()["v"].cell_methods == "time: sum (interval: 1 hour comment: first)"
    with pytest.raises(vr.CombineError, match="cell_methods"):
        catalog.append(summed(2, "(interval: 6 hours)"))
