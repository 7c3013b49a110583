"""A feed's health, for feeds whose faults are known."""

import json
import os
import re
import time
from dataclasses import replace
from xml.etree import ElementTree

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small
from tests.support.command import run
from tests.support.forecasts import HOUR, START, dataset, write_fields, write_runs
from virtualref.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")
LONG, SHORT = (0, 3, 6, 9), (0, 3)


def at(*hours):
    return [START + hour * HOUR for hour in hours]


def catalog_of(paths, **settings):
    (catalog := vr.Catalog("c.vref")).append(paths, workers=1, **settings)
    return catalog


def status_of(runs, **options):
    return catalog_of(write_runs(runs), ragged="step").status(**options)


@pytest.fixture
def damaged():
    """It has lost a run and a file, and has half of its newest run."""
    lost = [(12, 6, "u"), *((18, lead, name) for lead in (6, 9) for name in "tu")]
    return catalog_of(write_fields([0, 12, 18], LONG, lost), dim=["release", "step"])


def test_each_fault_is_found(damaged):
    os.remove("0000-03-t.nc")
    status = damaged.status(every="6h", max_age="7h")
    assert not status and status.late
    assert (status.newest, status.missing) == (*at(18), at(6))
    assert status.incomplete == dict(
        zip(at(12, 18), [{"u": ["step=6h"]}, {"t": ["step=6h..9h"], "u": ["step=6h..9h"]}], strict=True)
    )
    assert status.gone == [os.path.abspath("0000-03-t.nc")]


def test_the_grid_shows_the_holes(damaged):
    assert run("status", "c.vref", "--every", "6h", code=1).stdout.splitlines()[:7] == [
        "                     u            t",
        "release              step=0h..9h  step=0h..9h",
        "2024-01-01T00:00:00  ####         ####",
        "2024-01-01T06:00:00  xxxx         xxxx",
        "2024-01-01T12:00:00  ##x#         ####",
        "2024-01-01T18:00:00  ##xx         ##xx",
        "# present   x missing   . not expected",
    ]


def test_a_monitor_gets_json(damaged):
    found = json.loads(run("status", "c.vref", "--every", "6h", "--json", code=1).stdout)
    assert found.pop("age") == pytest.approx(time.time() - at(18)[0].timestamp(), abs=600)
    assert found == {
        "ok": False,
        "newest": "2024-01-01T18:00:00",
        "late": False,
        "every": 21600,
        "missing": ["2024-01-01T06:00:00"],
        "incomplete": {
            "2024-01-01T12:00:00": {"u": ["step=6h"]},
            "2024-01-01T18:00:00": {"t": ["step=6h..9h"], "u": ["step=6h..9h"]},
        },
        "gone": [],
        "changed": [],
    }


def test_late_files_mend_it(damaged):
    damaged.append(write_fields([6, 24], LONG), workers=1)
    assert list(damaged.status().incomplete) == at(12, 18)
    assert damaged.status(since="2024-01-02").ok and damaged.status(since="5h").ok
    assert not damaged.status(since="6h").ok
    damaged.append(write_fields([12, 18], LONG), workers=1)
    assert run("status", "c.vref").stdout.endswith("All is well.\n")


def test_since_spares_only_what_is_before_it():
    catalog = catalog_of(paths := write_runs(dict.fromkeys([0, 6, 12, 30, 36], SHORT)))
    os.remove(paths[0])
    status = catalog.status(since="12h")
    assert (status.gone, status.missing) == ([], at(24))
    assert catalog.status(since="2024-01-02T06").ok
    assert catalog.status(since="2024-02").late


def test_the_picture_has_the_same_cells_and_names_stay_text():
    for day, names in enumerate(["<b>&", "<b>&", "", "<b>&", "<b>&"]):
        small.write(f"{day}.nc", [day], {f"v{name}": ("time", [1.0]) for name in ("", names)})
    html = vr.combine("*.nc", dim="time", workers=1)._repr_html_()
    picture = ElementTree.fromstring(html[html.rindex("<svg") : html.rindex("</svg>") + 6])
    assert "v<b>&" in picture.find("text").text and "<b>&" not in html
    fills = [cell.get("fill") for cell in picture.iter("rect")]
    assert len(fills) == 10 and [fills.count(fill) for fill in fills].index(1) == 4


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param({run: SHORT if run % 12 else LONG for run in range(0, 48, 6)}, id="short cycles"),
        pytest.param({run: SHORT if run % 12 else LONG for run in range(0, 24, 6)}, id="their first day"),
        pytest.param({run: SHORT if run % 72 else LONG for run in range(0, 264, 24)}, id="extended range"),
        pytest.param({run: {"t": SHORT} if run < 18 else SHORT for run in range(0, 36, 6)}, id="new"),
        pytest.param({run: {"t": LONG, "u": SHORT} for run in (0, 6)}, id="unlike variables"),
        pytest.param({0: LONG}, id="one run"),
    ],
)
def test_what_is_no_fault(runs):
    status = catalog_of(write_runs(runs), dim=["release", "step"]).status()
    assert status.ok, status


@pytest.mark.parametrize(
    ("changed", "lacks"),
    [
        ({48: SHORT}, {"t": ["step=6h..9h"], "u": ["step=6h..9h"]}),
        ({24: {"t": LONG}}, {"u": []}),
        ({42: (0,)}, {"t": ["step=3h"], "u": ["step=3h"]}),
        ({48: {"u": LONG}}, {"t": []}),
    ],
)
def test_a_fault_among_short_cycles(changed, lacks):
    runs = {run: SHORT if run % 12 else LONG for run in range(0, 54, 6)} | changed
    assert status_of(runs).incomplete == {at(*changed)[0]: lacks}


@pytest.mark.parametrize("hours", [1, 6, 24])
@pytest.mark.parametrize("cut", [{"t": LONG}, SHORT], ids=["a variable", "lead times"])
def test_a_feed_that_stays_cut_short_is_unwell_until_since_passes_its_whole_runs(hours, cut):
    catalog = catalog_of(write_runs({number * hours: LONG for number in range(4)}), ragged="step")
    for number in range(4, 21):
        catalog.append(write_runs({number * hours: cut}), workers=1)
        assert not catalog.status().ok, number
    since = re.search(r"pass --since (\S+)\.\n", run("status", "c.vref", code=1).stdout)[1]
    assert f'pass since="{since}".' in str(catalog.status())
    assert pd.Timestamp(since) == at(4 * hours)[0]
    assert run("status", "c.vref", "--since", since).stdout.endswith("All is well.\n")
    assert not catalog.status(since=at(3 * hours)[0]).ok
    assert catalog.load().forecast().latest().to_xarray()["release"] == at(20 * hours)[0]


def test_since_does_not_excuse_a_newest_run_that_is_short():
    assert not status_of({0: LONG, 24: LONG, 48: LONG, 72: SHORT}, since="0h").ok


def test_a_long_outage_of_a_field_is_not_taken_for_a_weekly_one():
    runs = {24 * day: SHORT if 3 <= day < 10 else LONG for day in range(11)}
    assert list(status_of(runs).incomplete) == at(*range(72, 240, 24))


def test_levels_that_are_cut_unevenly_stay_lacking():
    for day, length in enumerate([9, 9, 1, 2, 3, 4, 5, 6]):
        small.write(f"{day}.nc", [day], {"v": (("time", "z"), np.ones((1, length)))}, {"z": np.arange(length)})
    assert not catalog_of("*.nc", dim="time", ragged="z").status().ok


def test_losing_every_other_release_does_not_become_the_rhythm():
    days = [0, 1, 2, 3, *range(5, 20, 2)]
    catalog = catalog_of([small.write(f"{day}.nc", [day]) for day in days], dim="time")
    assert [label.day - 1 for label in catalog.status().missing] == list(range(4, 19, 2))
    assert catalog.status(since="2020-01-06").ok


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: os.truncate(path, 0), id="emptied"),
        pytest.param(lambda path: os.truncate(path, 2000), id="cut"),
        pytest.param(lambda path: small.write(path, [1], {"v": ("time", [7], {"units": "K"})}), id="rewritten"),
    ],
)
def test_a_file_that_has_changed_is_named(damage):
    catalog = catalog_of([small.write(f"{day}.nc", [day]) for day in range(3)], dim="time")
    damage("1.nc")
    os.utime("2.nc", (1e9, 1e9))
    status = catalog.status()
    assert not status.ok and not status.gone
    assert status.changed == list(catalog.verify().problems) == [os.path.abspath("1.nc")]
    assert json.loads(run("status", "c.vref", "--json", code=1).stdout)["changed"] == status.changed
    assert f"Changed: {status.changed[0]}" in str(status)
    assert "Changed: 1 file, whose values cannot be read." in status.findings(public=True)
    assert catalog.status(since="0d").ok
    small.write("1.nc", [1])
    catalog.append("*.nc", workers=1)
    assert catalog.status().ok


def test_since_still_sees_the_file_that_static_variables_are_read_from():
    height = (("y", "x"), np.ones((200, 200)))
    paths = [small.write(f"{day}.nc", [day], {"v": ("time", [1.0]), "height": height}) for day in range(3)]
    catalog = catalog_of(paths, dim="time")
    os.remove("1.nc")
    assert catalog.status(since="0d").ok
    os.truncate("0.nc", 0)
    assert catalog.status(since="0d").changed == [os.path.abspath("0.nc")]


def test_a_new_variable_is_soon_expected():
    runs = {run: SHORT if 48 <= run < 72 else {"t": SHORT} for run in range(0, 78, 6)}
    assert status_of(runs).incomplete == {at(72)[0]: {"u": []}}


@pytest.mark.parametrize(
    ("lengths", "coordinate", "lacks"),
    [
        ([3, 3, 3, 1], "shared", ["z=1..2"]),
        ([3, 3, 3, 1], "expanded", ["z[1..2]"]),
        ([3, 3, 3, 1], None, None),
        ([5, 3, 4, 2], "expanded", None),
    ],
)
def test_a_ragged_dimension_counts_if_it_has_labels_and_a_usual_length(lengths, coordinate, lacks):
    for day, length in enumerate(lengths):
        coords = {"z": np.arange(length) + day * (coordinate == "expanded")} if coordinate else {}
        small.write(f"{day}.nc", [day], {"v": (("time", "z"), np.ones((1, length)))}, coords)
    catalog = catalog_of("*.nc", dim="time", ragged="z", expand=["z"] * (coordinate == "expanded"))
    assert list(catalog.status().incomplete.values()) == ([{"v": lacks}] if lacks else [])


def test_each_group_has_its_own_lead_times():
    for start in (0, 6, 12):
        for group, leads in {"a": SHORT, "b": (0, 6, 12)[: 2 if start == 12 else 3]}.items():
            file = dataset(start, list(leads), ("t",)).drop_vars("place")
            file.to_netcdf(f"{start}.nc", "w" if group == "a" else "a", group=group)
    status = catalog_of("*.nc", ragged="step").status()
    assert status.incomplete == {at(12)[0]: {"b/t": ["step=12h"]}}
    assert "step=0h..12h  step=0h..3h" in str(status)


@pytest.mark.parametrize(
    ("days", "calendar", "missing"),
    [
        ([0, 1, 2, 5, 6], "standard", ["2020-01-04", "2020-01-05"]),
        ([0.01, 0.99, 2.02, 4.0, 4.98], "standard", ["2020-01-04"]),
        ([0, 1, 1.4, 2, 3], "standard", []),
        ([0, 31, 60, 121, 152], "standard", ["2020-04-01"]),
        ([15, 45, 75, 135], "360_day", ["2020-04-16"]),
        ([0, 366, 731, 1461], "standard", ["2023-01-01"]),
    ],
)
def test_the_rhythm(days, calendar, missing):
    catalog = catalog_of([small.write(f"{day}.nc", [day], calendar=calendar) for day in days], dim="time")
    assert [label.isoformat()[:10] for label in catalog.status().missing] == missing


def test_labels_that_are_numbers():
    catalog = catalog_of([small.write_hdf5(f"{n}.h5", n, v=[n]) for n in (10, 20, 40, 50)])
    assert (catalog.status().missing, catalog.status(every=5).missing) == ([30], [15, 25, 30, 35, 45])
    assert catalog.status(since=50).ok
    with pytest.raises(UsageError, match=r"real dates.*10, 20, 40, 50"):
        catalog.status(max_age="1h")


@pytest.mark.parametrize("dims", [["release"], ["step", "release"]])
def test_age_and_retention_go_by_the_clock(dims):
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    catalog = catalog_of(write_runs(dict.fromkeys([0, 24, 48], SHORT), start=now - 50 * HOUR), dim=dims)
    assert catalog.status(max_age="4h").ok and catalog.status(max_age="90min").late
    assert "needs a unit" in run("drop", "c.vref", "--older-than", "2", code=2).stderr
    run("drop", "c.vref", "--older-than", "2d")
    assert xr.open_dataset("c.vref").indexes["release"].tolist() == [now - 26 * HOUR, now - 2 * HOUR]
    catalog.drop(older_than=pd.Timedelta("1h"))
    assert catalog.status().newest == now - 2 * HOUR
    catalog.drop(sources="*.nc")
    assert not catalog.status().ok and catalog.status().newest is None


@pytest.mark.parametrize("options", [{"every": "soon"}, {"every": "0h"}, {"max_age": "7"}, {"since": "never"}])
def test_a_wrong_argument_is_named(options):
    with pytest.raises(vr.VirtualRefError, match=next(iter(options))):
        status_of(dict.fromkeys([0, 6], SHORT), **options)


def test_a_held_file_is_gone_though_another_supplies_all_its_labels():
    """A file in which nothing is written yet supplies no value, but `verify` and `drop` count it as held."""
    small.write("0.nc", [0], {"v": ("time", [1.0])})
    with netCDF4.Dataset(small.write("1.nc", [0], {}), "a") as file:
        file.createVariable("v", "f8", ("time",), fill_value=np.nan, chunksizes=(1,))
    catalog = catalog_of(["0.nc", "1.nc"], dim="time")
    os.unlink("1.nc")
    assert catalog.status().gone == list(catalog.verify().problems) == [os.path.abspath("1.nc")]


def test_the_verdict_names_the_problems(damaged):
    os.remove("0000-03-t.nc")
    os.truncate("0000-06-t.nc", 0)
    verdict = "Not well: the feed is late, 1 missing release, 2 incomplete releases, 1 file gone, 1 file changed."
    assert damaged.status(every="6h", max_age="7h").findings(public=True)[-1] == verdict
    assert damaged.status(since="0h").findings()[-1] == "Not well: 1 incomplete release."


@pytest.mark.parametrize(
    ("age", "text"), [("30h", "30.0h ago"), ("60h", "2.5 days ago"), ("-72h", "3.0 days from now")]
)
def test_a_long_age_is_shown_in_days(age, text):
    status = replace(status_of({0: LONG}), age=pd.Timedelta(age))
    assert status.findings()[0] == f"The newest is 2024-01-01T00:00:00, {text}."


def test_the_releases_that_are_not_listed_are_counted_last():
    status = status_of({24 * day: LONG if day < 4 else SHORT for day in range(17)})
    *listed, counted = (line for line in status.for_command().splitlines() if line.startswith("Incomplete"))
    assert len(listed) == 10
    assert counted == "Incomplete: also 3 earlier releases, which --json lists."
