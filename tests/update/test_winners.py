"""Which of two files has a label, and who takes it when that one leaves."""

import itertools
import json
import os

import numpy as np
import pytest

import virtualref as vr
from tests.support.command import run
from tests.support.errors import raises
from tests.support.small import deliver, touch, values
from virtualref.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")
HIGHEST = r"highest:/v(\d+)/"


@pytest.fixture
def catalog(here):
    """It has one file that no other contests, so that a missing file does not look like an outage."""
    catalog = vr.Catalog("c.vref")
    catalog.append(deliver("other/last.dat", [9]), dim="time")
    return catalog


def winner(catalog):
    return values(catalog)[0]


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("is_late", [False, True], ids=["in order", "the older file comes late"])
def test_of_a_globs_files_the_later_modified_wins(catalog, runs, is_late):
    files = [("day_preliminary.nc", 1), ("day.nc", 2)]
    for number, (name, value) in enumerate(files[::-1] if is_late else files):
        deliver(name, [0], [value], stamp=value)
        if runs == 2 or number:
            result = catalog.append("*.nc", on_conflict="replace")
    assert winner(catalog) == 2
    if runs == 1 or is_late:
        assert "day_preliminary.nc lost to" in result.notices[0]
        catalog.append("day_preliminary.nc", force=True, on_conflict="replace")
        assert winner(catalog) == 1


def test_a_touch_does_not_make_a_file_the_later(catalog):
    catalog.append(deliver("day.nc", [0], [-999], stamp=1))
    deliver("fix.nc", [0], [1], stamp=2)
    touch("day.nc", 3)
    catalog.append("day.nc")
    catalog.append("*.nc", on_conflict="replace")
    assert winner(catalog) == 1


@pytest.mark.parametrize("calls", [[["a/x.nc", "b/x.nc"]], ["a/x.nc", "b/x.nc"], [["a/*.nc", "b/*.nc"]], [["a", "b"]]])
def test_the_callers_order_comes_before_the_times(catalog, calls):
    deliver("b/x.nc", [0], [2])
    deliver("a/x.nc", [0], [1])
    for sources in calls:
        catalog.append(sources, on_conflict="replace")
    assert winner(catalog) == 2


def test_a_tie_is_refused_by_every_run_unless_the_values_are_equal(catalog):
    for name, day, value in (("a.nc", 0, 1), ("b.nc", 0, 1), ("c.nc", 1, 1), ("d.nc", 1, 2)):
        deliver(name, [day], [value], stamp=5)
    for _ in range(2):
        result = catalog.append("*.nc", on_conflict="replace", on_error="skip")
        assert list(map(os.path.basename, result.rejected)) == ["c.nc", "d.nc"]
        assert all("cannot tell which is the later" in str(error) for error in result.rejected.values())
        assert values(catalog) == [1, 9]
    catalog.append(["d.nc", "c.nc"], on_conflict="replace")
    assert values(catalog) == [1, 1, 9]


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
@pytest.mark.parametrize("order", [(9, 10, 2), (2, 9, 10), (10, 2, 9)])
def test_a_rule_decides_in_any_order_and_losers_step_in_by_it(catalog, order, on_conflict):
    for version in order:
        deliver(f"v{version}/a.nc", [0], [version])
        catalog.append("v*/*.nc", prefer=HIGHEST, on_conflict=on_conflict)
    for version in (10, 9):
        assert winner(catalog) == version
        os.unlink(f"v{version}/a.nc")
        assert len(catalog.drop(missing=True).restored) == 1
    deliver("v10/a.nc", [0], [10])
    catalog.append("v*/*.nc")
    assert winner(catalog) == 10


@pytest.mark.parametrize("held", [("u", "v", "uv"), ("u", "uv", "v"), ("v", "uw", "vw", "uv")], ids="-".join)
def test_each_variable_comes_from_its_highest_version_in_any_order_of_arrival(here, held):
    paths = [
        deliver(f"v{number}/a.nc", [0], {name: ("time", [float(number)]) for name in names})
        for number, names in enumerate(held)
    ]
    for number, order in enumerate(itertools.permutations(paths)):
        catalog = vr.Catalog(f"{number}.vref")
        catalog.append(order[:-1], dim="time", prefer=HIGHEST)
        catalog.append(order[-1])
        shown = catalog.load().to_xarray()
        for name in set("".join(held)):
            assert shown[name].item() == max(at for at, names in enumerate(held) if name in names), order


def test_rules_are_tried_in_order_and_then_on_conflict(catalog):
    rules = ["not:*_preliminary*", HIGHEST]
    for name, value in (("v1/a.nc", 1), ("v3/a_preliminary.nc", 3), ("v2/a.nc", 2)):
        catalog.append(deliver(name, [0], [value]), prefer=rules)
    assert (winner(catalog), catalog.settings["prefer"]) == (2, rules)
    with pytest.raises(vr.CombineError, match="already holds"):
        catalog.append(deliver("v2/b.nc", [0], [4]))
    with raises("fixed-setting", "prefer=", "Catalog.configure", kind=vr.CombineError):
        catalog.append([], prefer=rules[::-1])
    catalog.configure(prefer=rules[::-1])
    assert winner(catalog) == 3


def test_a_new_rule_decides_old_conflicts_again(catalog):
    both = {"u": ("time", [1.0]), "v": ("time", [1.0])}
    catalog.append([deliver("a.nc", [0], both), deliver("b.nc", [1], [1])])
    catalog.append(deliver("x_preliminary.nc", [0, 1], [-999, -999]), on_conflict="replace")
    assert len(catalog.append([], prefer="not:x_*").replaced) == 2
    assert values(catalog) == [1, 1, 9]


@pytest.mark.parametrize("is_relocated", [False, True])
def test_a_file_that_is_renamed_is_ranked_by_its_new_name(catalog, is_relocated):
    catalog.append([deliver("v1/a.nc", [0], [1]), deliver("v2/a.nc", [0], [2])], prefer=HIGHEST)
    os.rename("v2", "v0")
    if is_relocated:
        catalog.relocate("v2", "v0")
    catalog.append("v*/*.nc")
    assert winner(catalog) == 1


@pytest.mark.parametrize("rule", ["newest", "not:", "highest:v", "highest:(", 5])
def test_a_wrong_rule_is_named(catalog, rule):
    with pytest.raises(UsageError, match="prefer="):
        catalog.append([], prefer=[rule])


def test_the_command(here):
    for version in (10, 9):
        deliver(f"v{version}/a.nc", [0], [version])
    deliver("v1/b.nc", [1])
    run("append", "c.vref", "v*/*.nc", "--dim", "time", "--prefer", "not:*,*", "--prefer", HIGHEST)
    assert json.loads(run("info", "c.vref", "--json").stdout)["settings"]["prefer"] == ["not:*,*", HIGHEST]
    os.unlink("v10/a.nc")
    assert f"restored {here}/v9/a.nc" in run("drop", "c.vref", "--missing").stdout
    run("configure", "c.vref", "--unset", "prefer")
    assert "prefer" not in dict(vr.Catalog("c.vref").settings)


@pytest.mark.parametrize("how", ["missing", "sources", "rewritten"])
def test_the_last_to_have_held_a_label_takes_it_back(catalog, how):
    for name, value, stamp in (("month.nc", -999, 3), ("first.nc", 1, 2), ("second.nc", 2, 1)):
        catalog.append(deliver(name, [0], [value], stamp=stamp), on_conflict="replace")
    if how == "rewritten":
        result = catalog.append([deliver("second.nc", [5], [5]), "first.nc", "month.nc"])
        assert (result.added, result.unchanged) == ([os.path.abspath("first.nc")], [os.path.abspath("month.nc")])
    elif how == "sources":
        catalog.drop(sources="second.nc")
    else:
        os.unlink("second.nc")
        catalog.drop(missing=True)
    assert winner(catalog) == 1


def test_a_loser_that_is_away_steps_in_when_it_returns(catalog):
    catalog.append([deliver("month.nc", [0, 1]), deliver("fix.nc", [0], [5])], on_conflict="replace")
    os.rename("month.nc", "away")
    catalog.drop(sources="fix.nc")
    os.rename("away", "month.nc")
    assert values(catalog) == [1, 9]
    assert catalog.append("*.nc").replaced == [os.path.abspath("month.nc")]
    assert values(catalog) == [0, 1, 9]


@pytest.mark.parametrize("returns_as", ["first.nc", "moved.nc"])
def test_a_runner_up_that_is_away_takes_the_label_from_the_file_that_stood_in(catalog, returns_as):
    for name, value in (("month.nc", -999), ("first.nc", 1), ("second.nc", 2)):
        deliver(name, [0], [value])
        catalog.append("*.nc", on_conflict="replace")
    os.rename("first.nc", "away")
    assert catalog.drop(sources="second.nc").restored == [os.path.abspath("month.nc")]
    os.rename("away", returns_as)
    catalog.append("*.nc", on_conflict="replace")
    assert winner(catalog) == 1


def test_a_file_that_was_away_stays_behind_the_runner_up(catalog):
    for name, value, stamp in (("month.nc", -999, 3), ("first.nc", 1, 2), ("second.nc", 2, 1)):
        catalog.append(deliver(name, [0], [value], stamp=stamp), on_conflict="replace")
    os.rename("month.nc", "away")
    catalog.drop(sources="second.nc")
    os.rename("away", "month.nc")
    catalog.append("*.nc", on_conflict="replace")
    assert winner(catalog) == 1


def test_a_loser_that_no_longer_fits_is_refused_by_the_next_append(catalog):
    def in_units(name, day, units):
        return deliver(name, [day], {"v": ("time", [1.0], {"units": units})})

    catalog.append(in_units("old.nc", 0, "degC"))
    catalog.append([in_units("fix.nc", 0, "K"), in_units("next.nc", 1, "K")], on_conflict="replace")
    assert not catalog.drop(sources="fix.nc").restored
    with pytest.raises(vr.CombineError, match=r"degC.*old\.nc"):
        catalog.append("*.nc")


def test_an_equal_record_is_shared_for_as_long_as_it_is_equal(catalog):
    for number in range(3):
        deliver(f"his_{number}.nc", 2 * number + np.arange(3))
    assert len(catalog.append("*.nc").added) == 3
    assert values(catalog) == [0, 1, 2, 3, 4, 5, 6, 9]
    deliver("his_1.nc", [2, 3, 4], [2, 3, -4])
    with raises("label-conflict", r"his_1\.nc: it has 'v' at time=2020-01-05.* -4\.0 in one but 4\.0"):
        catalog.append("*.nc")
    catalog.drop(sources="his_1.nc")
    assert values(catalog) == [0, 1, 2, 4, 5, 6, 9]


def test_equal_numbers_for_other_bounds_are_a_conflict(here):
    for name, start in (("mean.nc", -1.0), ("longer_mean.nc", -7.0)):
        deliver(name, [0], [1], {"start": ("time", [start])})
    with raises("label-conflict", "already holds.*cannot be merged: 'start' is"):
        vr.combine("*.nc", dim="time")


@pytest.mark.parametrize(
    ("lower", "higher"),
    [("1.9", "1.10"), ("1.9.0", "1.10.0"), ("1.9", "1.9.1"), ("v9", "v10"), ("2r9", "02r10"), ("07A", "07B")],
)
def test_versions_are_compared_part_by_part(catalog, lower, higher):
    newer = deliver(f"in/{higher}/a.nc", [0], [2])
    older = deliver(f"in/{lower}/a.nc", [0], [1])
    catalog.append([newer, older], prefer="highest:/in/([^/]+)/", on_conflict="replace")
    assert winner(catalog) == 2


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("order", [1, -1])
def test_the_rule_that_prefers_corrected_files(order):
    paths = [deliver("day_corrected.nc", [0], [10]), deliver("day.nc", [0])]
    assert values(vr.combine(paths[::order], dim="time", prefer=r"highest:(_corrected)?\.nc$")) == [10]
