"""What a file keeps of its drops and its lost conflicts when it comes again."""

import os
import re
import shutil
import time
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import deliver, editing, touch, values, write
from virtualref.formats import checksums
from virtualref.update.history.returning import KEEPS

pytestmark = pytest.mark.usefixtures("here")
PACKED = {"v": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -32000, "zlib": True}}


@pytest.fixture(params=["small", "large"])
def catalog(request, monkeypatch, here):
    """A catalog of files that have checksums, or that stand for those too large for one."""
    if request.param == "large":
        monkeypatch.setattr(checksums, "CHEAP_BYTES", 0)
    return vr.Catalog("c.vref")


def cron(catalog):
    return catalog.append("*.nc", dim="time", on_conflict="replace")


def add_attribute(path):
    with editing(path) as file:
        file.history = "checked"
    touch(path)


SAME_VALUES = {
    "touch": touch,
    "attribute": add_attribute,
    "packed": lambda path: deliver(path, [0, 1, 2], [0, -999, 2], encoding=PACKED),
    "units added": lambda path: deliver(path, [0, 1, 2], {"v": ("time", [0.0, -999, 2], {"units": "K"})}),
    "descending": lambda path: deliver(path, [2, 1, 0], [2, -999, 0]),
    "other time units": lambda path: deliver(path, [0, 24, 48], [0, -999, 2], units="hours since 2020-01-01"),
}
DECISIONS = {
    "label": (lambda catalog: catalog.drop(labels="2020-01-02"), [0, 2, 9]),
    "file": (lambda catalog: catalog.drop(sources="month.nc"), [9]),
    "correction": (lambda catalog: (deliver("fix.nc", [1], [1]), cron(catalog)), [0, 1, 2, 9]),
}


def decided(catalog, decision):
    deliver("month.nc", [0, 1, 2], [0, -999, 2])
    deliver("later.nc", [9])
    cron(catalog)
    decide, expected = DECISIONS[decision]
    decide(catalog)
    return expected


@pytest.mark.parametrize("change", SAME_VALUES)
@pytest.mark.parametrize("decision", DECISIONS)
def test_a_decision_stands_while_the_values_are_the_same(catalog, decision, change):
    expected = decided(catalog, decision)
    for _ in range(2):
        SAME_VALUES[change]("month.nc")
        cron(catalog)
        assert values(catalog) == expected


@pytest.mark.parametrize("days", [[0, 1, 2], [0, 1, 2, 3]], ids=["rewritten", "grown too"])
@pytest.mark.parametrize("decision", DECISIONS)
def test_other_values_end_it(catalog, decision, days):
    decided(catalog, decision)
    deliver("month.nc", days, [0, 11, 2, 3][: len(days)])
    cron(catalog)
    assert values(catalog) == [*[0, 11, 2, 3][: len(days)], 9]


@pytest.mark.parametrize("decision", DECISIONS)
def test_it_outlasts_a_run_that_meets_the_file_empty(catalog, decision):
    expected = decided(catalog, decision)
    deliver("month.nc", [], [])
    cron(catalog)
    assert not cron(catalog).changes()
    deliver("month.nc", [0, 1, 2], [0, -999, 2])
    cron(catalog)
    assert values(catalog) == expected


@pytest.mark.parametrize("decision", DECISIONS)
@pytest.mark.parametrize("lacking", ["labels", "variable"])
def test_it_outlasts_a_run_that_meets_half_of_the_file(catalog, decision, lacking):
    def month(days=(0, 1, 2), names="uv"):
        data = {"u": ("time", np.float64(days)), "v": ("time", np.float64([0, -999, 2])[: len(days)])}
        deliver("month.nc", list(days), {name: data[name] for name in names})
        cron(catalog)

    deliver("later.nc", [9])
    month()
    decide, expected = DECISIONS[decision]
    decide(catalog)
    month(days=[0]) if lacking == "labels" else month(names="u")
    month()
    assert values(catalog) == expected


@pytest.mark.parametrize("decision", DECISIONS)
def test_a_copy_shares_it_and_keeps_it_once_the_original_is_gone(catalog, decision):
    expected = decided(catalog, decision)
    touch("month.nc", 1000.5)  # a fraction of a second, by which a copy without a checksum is known
    cron(catalog)
    shutil.copy2("month.nc", "backup.nc")
    result = cron(catalog)
    assert values(catalog) == expected
    assert any("stay out" in notice for notice in result.notices) == (decision == "file")
    os.unlink("month.nc")
    catalog.drop(missing=True)
    add_attribute("backup.nc")
    cron(catalog)
    assert values(catalog) == expected


def test_a_copy_that_is_named_by_itself_is_a_new_file(catalog):
    decided(catalog, "correction")
    catalog.append(shutil.copy2("month.nc", "again.nc"), on_conflict="replace")
    assert values(catalog) == [0, -999, 2, 9]


@pytest.mark.parametrize(("last", "expected"), [("fix.nc", [3, 4]), ("month.nc", [5, -999])])
def test_new_values_of_one_variable_do_not_bring_back_anothers(catalog, last, expected):
    def both(name, u, v):
        deliver(name, [0], {"u": ("time", [u]), "v": ("time", [v])})

    both("month.nc", 1.0, -999.0)
    both("fix.nc", 3.0, 4.0)
    cron(catalog)
    both("month.nc", 5.0, -999.0)
    with pytest.raises(vr.CombineError, match=r"month\.nc.*'v' is still the one that .*fix\.nc has replaced"):
        cron(catalog)
    catalog.append([*{"month.nc", "fix.nc"} - {last}, last], force=True, on_conflict="replace")
    cron(catalog)
    assert values(catalog, "u") + values(catalog, "v") == expected


def test_a_variable_that_the_correction_left_alone_holds_back_no_new_values(catalog):
    for name, v in (("month.nc", -999.0), ("fix.nc", 4.0), ("month.nc", 6.0)):
        deliver(name, [0], {"u": ("time", [1.0]), "v": ("time", [v])})
        cron(catalog)
    assert values(catalog) == [6]


def test_a_stray_label_in_the_future_does_not_empty_a_stalled_feed(catalog):
    deliver("month.nc", [0, 1, 2])
    deliver("typo.nc", [70_000])
    cron(catalog)
    catalog.drop(older_than="1d")
    assert values(catalog) == [2, 70_000]


def test_a_file_from_the_future_does_not_wait_for_ever(catalog):
    deliver("month.nc", [0], stamp=time.time() + 30 * 86400)
    with raises("setting-does-not-apply", r"month\.nc.*future.*touch", kind=vr.ScanError):
        catalog.append("*.nc", dim="time", min_age="5m")


def test_it_is_about_the_values_that_a_waiting_file_has_then(catalog):
    deliver("month.nc", [0, 1, 2], [0, -999, 2])
    cron(catalog)
    with editing("month.nc") as file:
        file.history = "checked"
    deliver("fix.nc", [1], [1])
    assert catalog.append("*.nc", on_conflict="replace", min_age="5m").waiting
    cron(catalog)
    assert values(catalog) == [0, 1, 2]


def test_a_file_whose_one_label_becomes_a_dimension_keeps_it(catalog):
    day = ((), 0, {"units": "days since 2020-01-01"})
    for name, value in (("feed.nc", -999.0), ("fix.nc", 1.0)):
        deliver(name, None, {"v": ("x", [value])}, {"time": day})
        cron(catalog)
    deliver("feed.nc", [0, 1], {"v": (("time", "x"), [[-999.0], [2]])})
    cron(catalog)
    assert values(catalog) == [[1], [2]]


def test_a_long_correction_outlasts_a_file_that_rolls_on(catalog):
    days = np.arange(1500)
    deliver("rolling.nc", days, np.full(1500, -999))
    deliver("fix.nc", days)
    cron(catalog)
    deliver("rolling.nc", days + 1, [*np.full(1499, -999), 1500])
    cron(catalog)
    assert values(catalog) == list(range(1501))


def test_a_field_that_comes_at_a_dropped_label_is_told_of(catalog):
    decided(catalog, "label")
    deliver("month.nc", [0, 1, 2], {"v": ("time", [0.0, -999, 2]), "u": ("time", [1.0, 1, 1])})
    assert any("gained fields at dropped labels" in notice for notice in cron(catalog).notices)
    assert values(catalog) == [0, 2, 9]


def test_retention_covers_what_a_file_gains_or_regains_at_its_labels(catalog):
    def run(name, days, steps):
        deliver(name, days, {"v": (("time", "step"), np.ones((len(days), steps)))}, {"step": np.arange(steps)})
        catalog.append("*.nc", dim=["time", "step"])

    run("old.nc", [0, 1], 1)
    run("new.nc", [2], 1)
    catalog.drop(keep_last=1)
    run("old.nc", [0], 2)
    run("old.nc", [0, 1, 3], 2)
    assert values(catalog) == [[1, None], [1, 1]]


def test_each_label_has_its_own_decision(catalog):
    deliver("month.nc", [0, 1, 2], [0, -999, -999])
    deliver("fix.nc", [1, 2], [1, 2])
    cron(catalog)
    deliver("month.nc", [0, 1, 2], [10, 11, -999])
    cron(catalog)
    assert values(catalog) == [10, 11, 2]


def test_a_correction_of_one_variable_goes_by_that_variable(catalog):
    def month(u, v):
        deliver("month.nc", [0], {"u": ("time", [u]), "v": ("time", [v])})
        cron(catalog)
        return values(catalog, "u") + values(catalog, "v")

    month(1.0, -999.0)
    deliver("fix.nc", [0], [2])
    cron(catalog)
    assert month(5.0, -999.0) == [5, 2]
    assert month(5.0, 6.0) == [5, 6]


def test_new_values_under_a_correction_are_a_new_conflict(catalog):
    decided(catalog, "correction")
    deliver("month.nc", [0, 1, 2], [0, 11, 2])
    with pytest.raises(vr.CombineError, match=r"month\.nc: it has 'v' at time=2020-01-02.*fix\.nc already holds"):
        catalog.append("*.nc")


@pytest.mark.parametrize("mended", ["grid", "units"])
def test_a_changed_file_is_dropped_as_it_is_and_returns_once_it_is_mended(catalog, mended):
    def day(number, x=1, units="K"):
        deliver(f"{number}.nc", [number], {"v": (("time", "x"), [[number]], {"units": units})}, {"x": [x]})

    day(0)
    day(1)
    cron(catalog)
    day(1, **({"x": 2} if mended == "grid" else {"units": "m"}))
    catalog.drop(sources="1.nc")
    assert not cron(catalog).changes()
    day(1)
    assert cron(catalog).added
    assert values(catalog) == [[0], [1]]


def test_a_file_that_was_dropped_as_damaged_returns_once_it_is_sound(catalog):
    deliver("0.nc", [0], {"v": (("time", "x"), [np.arange(500.0)])})
    sound = Path(deliver("1.nc", [1], {"v": (("time", "x"), [np.arange(500.0)])}, encoding={"v": {"zlib": True}}))
    data = sound.read_bytes()
    sound.write_bytes(data[:-60] + bytes(20) + data[-40:])
    cron(catalog)
    assert list(catalog.verify(deep=True).problems) == [str(sound)]
    catalog.drop(sources=sound)
    touch(sound)
    assert not cron(catalog).added
    sound.write_bytes(data)
    assert cron(catalog).added == [str(sound)]


@pytest.mark.parametrize("criterion", [{"before": "2020-01-03"}, {"keep_last": 1}, {"older_than": "1d"}])
def test_no_rewrite_undoes_retention(catalog, criterion):
    deliver("month.nc", [0, 1, 2], [0, -999, 2])
    deliver("first.nc", [1], [1])
    deliver("second.nc", [1], [1.5])
    cron(catalog)
    catalog.drop(**criterion)
    deliver("month.nc", [0, 1, 2], [10, 11, 12])
    deliver("first.nc", [1], [7])
    cron(catalog)
    catalog.drop(sources="second.nc")
    assert values(catalog) == [12]
    catalog.append("month.nc", force=True)
    assert values(catalog) == [10, 11, 12]


@pytest.mark.parametrize(("criterion", "left"), [({"keep_last": 2}, [1, 2]), ({"older_than": "1d"}, [2])])
def test_retention_counts_the_releases_that_have_data(catalog, criterion, left):
    with netCDF4.Dataset(write("month.nc", np.arange(5), {}), "a") as file:
        file.createVariable("v", "f8", ("time",), fill_value=np.nan, chunksizes=(1,))[:3] = [0, 1, 2]
    cron(catalog)
    catalog.drop(**criterion)
    assert values(catalog) == [*left, None, None]


@pytest.mark.parametrize("label", [None, "index"])
def test_a_missing_file_is_forgotten_and_not_banned(catalog, label):
    for day in range(3):
        deliver(f"{day}.nc", [2 * day, 2 * day + 1])
    catalog.append("*.nc", dim="time", label=label)
    catalog.drop(labels=2 if label else "2020-01-03")
    os.rename("1.nc", "away")
    catalog.drop(missing=True)
    os.rename("away", "1.nc")
    assert catalog.append("*.nc").added == [os.path.abspath("1.nc")]
    assert values(catalog) == [0, 1, 3, 4, 5]
    assert not catalog.append("*.nc").changes()


@pytest.mark.parametrize("is_touched", [False, True])
@pytest.mark.parametrize("decision", DECISIONS)
def test_decisions_go_by_the_same_values_under_new_settings(catalog, decision, is_touched):
    expected = decided(catalog, decision)
    catalog.configure(rename={"v": "w"}, set_attrs={"w": {"add_offset": 100.0}})
    for change in [touch, add_attribute] if is_touched else [add_attribute]:
        change("month.nc")
        cron(catalog)
        assert values(catalog, "w") == [value + 100 for value in expected]
    catalog.configure(set_attrs=None)
    deliver("month.nc", [0, 1, 2], [0, 11, 2])
    cron(catalog)
    assert values(catalog, "w") == [0, 11, 2, 9]


def test_a_zarr_store_is_known_by_its_contents(here):
    def store(name, day, value):
        dataset = xr.Dataset({"v": ("time", [value])}, {"time": [day]})
        dataset.to_zarr(name, mode="w", consolidated=False, encoding={"v": {"compressors": None}})

    store("a.zarr", 0, 1.0)
    catalog = vr.Catalog("c.vref")
    catalog.append("*.zarr", dim="time")
    for path in Path("a.zarr").rglob("*"):
        touch(path)
    assert values(catalog) == [1]
    store("a.zarr", 0, 2.0)
    with pytest.raises(vr.StaleSourceError, match="checksum differs"):
        values(catalog)


def test_the_manual_prints_the_table():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "changing-files.md").read_text()
    for change, keeps in KEEPS.items():
        (row,) = re.findall(rf"^\| {change.value} \|.*", manual, re.MULTILINE)
        words = ["yes" if keeps.retention else "no", keeps.decisions.value, "yes" if keeps.time else "no"]
        assert row.endswith(f"| {' | '.join(words)} |")
