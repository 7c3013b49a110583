"""`suggest`, given only files. Each value of each file must be in the dataset that its settings make."""

import itertools
import json
import os
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import virtualref as vr
from tests.support.errors import raises
from tests.support.files import CORPUS, concatenated, needs_corpus
from tests.support.small import UNITS, editing, write, write_hdf5
from virtualref.cli import main

pytestmark = pytest.mark.usefixtures("here")
START, HOUR = np.datetime64("2020-01-01", "ns"), np.timedelta64(3600 * 10**9, "ns")
SERIAL = itertools.count(1)


def save(path, coords=None, dims=(), name="v", attrs=None, length=2, **others):
    """Its values are in no other file."""
    shape = [
        np.size(coords[dim][1] if isinstance(coords[dim], tuple) else coords[dim]) if dim in (coords or {}) else 1
        for dim in dims
    ]
    field = np.array([next(SERIAL) for _ in range(int(np.prod(shape)) * length)], float).reshape(*shape, length)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    xr.Dataset({name: ((*dims, "x"), field), **others}, coords, attrs).to_netcdf(path)


def each(make, *ranges):
    return lambda: [make(*numbers) for numbers in itertools.product(*(ranges or [range(3)]))]


def at(hours):
    return START + np.asarray(hours) * HOUR


RUNS, LEADS, MEMBERS = (0, 6, 12), (0, 6, 12), (1, 2)
REFERENCE = {"standard_name": "forecast_reference_time"}
LAYOUTS = {  # how to write the files, and the settings that they need
    "times of their own": (
        each(lambda n: save(f"{n}.nc", {"time": at([2 * n, 2 * n + 1])}, ["time"])),
        {"dim": "time"},
    ),
    "a release": (each(lambda n: save(f"{n}.nc", attrs={"release": n})), {"dim": "release"}),
    "a time in the name": (
        each(lambda n: save(f"sst_2020-01-0{n + 1}T06.nc")),
        {"dim": "time", "label": "name:%Y-%m-%dT%H"},
    ),
    "a time in the folders": (
        each(lambda n: save(f"2020/01/0{n + 1}/a.nc")),
        {"dim": "time", "label": "name:%Y/%m/%d"},
    ),
    "a day of the year": (each(lambda n: save(f"A202000{n + 1}.L3.nc")), {"dim": "time", "label": "name:%Y%j"}),
    "a day of the year and a clock, before the time of making": (
        each(lambda n: save(f"VNP.A2020001.000{n}.002.202000210000{5 - n}.nc")),
        {"dim": "time", "label": "name:%Y%j.%H%M"},
    ),
    "tenths of a second": (
        each(lambda n: save(f"npp_d20200101_t13012{n}1_e1302493.nc")),
        {"dim": "time", "label": "name:%Y%m%d_t%H%M%S%f"},
    ),
    "the day first": (each(lambda n: save(f"rain_1{n + 1}012020.nc")), {"dim": "time", "label": "name:%d%m%Y"}),
    "a version that looks like a date": (
        each(lambda n: save(f"v2019042{n}/a.nc", attrs={"source_id": "abc"[n]})),
        {"dim": "source_id"},
    ),
    "a cycle and a lead time in the name": (
        each(lambda r, h: save(f"hrrr.20200101/hrrr.t{r:02}z.wrfsfcf{h:02}.nc"), RUNS, LEADS),
        {"dim": ["time", "step"], "label": ...},
    ),
    "a run after the valid time in the name": (
        each(
            lambda r, d: save(f"a_2020010{r + d}_R2020010{r}.nc", {"time": at([24 * (r + d)])}, ["time"]),
            (1, 2),
            (0, 1),
        ),
        {"dim": ["release", "step"], "label": {"release": "name:_R%Y%m%d", "step": "since:release"}, "rename": ...},
    ),
    "a control among the members": (
        each(lambda n: save(f"ge{'cpp'[n]}0{n}.0p50.nc", {"time": at([0])}, ["time"])),
        {"dim": ["time", "member"], "label": {"member": r"regex:/([^/_.]+)\.[^/_.]+\.[^/_.]+$"}},
    ),
    "stations whose times do not meet": (
        each(lambda n: save(f"{n}.nc", {"time": at([n, n + 3])}, ["time"], attrs={"station": "abc"[n]})),
        {"dim": "time", "promote": {"station": "station"}},
    ),
    "variables from different heights": (
        each(lambda n, z: save(f"{n}_{z}.nc", {"time": at([n]), "z": z}, ["time"], f"v{z}"), range(2), (2, 10)),
        {"dim": ["time", "z"]},
    ),
    "orbits of one day": (
        each(lambda n: save(f"{n}.nc", {"time": at([0])}, ["time"], attrs={"start_time": f"2020-01-01T0{n}"})),
        {"dim": "release", "label": "attr:start_time", "expand": ["time"]},
    ),
    "a year": (each(lambda n: save(f"cover_{1990 + n}.nc", None, ["time"])), {"dim": "time", "label": "name:%Y"}),
    "a time axis of zero": (
        each(lambda n: save(f"a2020010{n + 1}.nc", {"time": [0]}, ["time"])),
        {"dim": "time", "label": "name:%Y%m%d"},
    ),
    "a time in an attribute": (
        each(lambda n: save(f"{n}.nc", attrs={"date_created": f"2024-01-0{n + 1}", "start_time": f"2020-01-0{n + 1}"})),
        {"dim": "time", "label": "attr:start_time"},
    ),
    "a date and a time in attributes": (
        each(lambda n: save(f"{n}.nc", attrs={"StartDate": "20200101", "StartTime": f"0{n}0000"})),
        {"dim": "time", "label": "attr:StartDate+StartTime:%Y%m%d%H%M%S"},
    ),
    "times as text": (
        each(lambda n: save(f"{n}.nc", None, ["Time"], Times=("Time", np.array([f"2020-01-01_0{n}:00:00".encode()])))),
        {"dim": "Time", "label": "var:Times:%Y-%m-%d_%H:%M:%S"},
    ),
    "a file for each lead time": (
        each(lambda r, h: save(f"{r}_{h}.nc", {"time": at(r), "step": h * HOUR, "valid_time": at(r + h)}), RUNS, LEADS),
        {"dim": ["time", "step"]},
    ),
    "a file for each valid time": (
        each(lambda r, h: save(f"{r}_{h}.nc", {"time": at(r), "valid_time": at(r + h)}), RUNS, LEADS),
        {"dim": ["time", "step"], "label": {"step": "since:time"}},
    ),
    "a file for each run": (
        each(
            lambda r: save(
                f"{r}.nc",
                {"time": at(r), "step": np.array(LEADS) * HOUR, "valid_time": ("step", at(np.add(LEADS, r)))},
                ["step"],
            ),
            RUNS,
        ),
        {"dim": "time"},
    ),
    "runs with valid times": (
        each(lambda r: save(f"{r}.nc", {"time": at(np.add(LEADS, r)), "ref": ((), at(r), REFERENCE)}, ["time"]), RUNS),
        {"dim": ["ref", "step"], "label": {"step": "since:ref"}, "rename": {"time": "step"}},
    ),
    "runs in the name, with a valid time each": (
        each(lambda r, h: save(f"fc_20200101{r:02}_f{h:03}.nc", {"time": at([r + h])}, ["time"]), RUNS, LEADS),
        {
            "dim": ["release", "step"],
            "label": {"release": "name:%Y%m%d%H", "step": "since:release"},
            "rename": {"time": "step"},
        },
    ),
    "runs, leads and members in the name": (
        each(lambda r, h, m: save(f"gfs.20200101/{r:02}/mem{m}.f{h:03}.nc"), RUNS, LEADS, MEMBERS),
        {"dim": ["time", "member", "step"], "label": ...},
    ),
    "a file for each variable": (
        each(lambda n, name: save(f"{name}{n}.nc", {"time": at([n])}, ["time"], name, s=("time", [n])), range(2), "ab"),
        {"dim": "time"},
    ),
    "a file for each variable and lead time": (
        each(lambda h, name: save(f"{name}{h}.nc", {"time": at(0), "step": h * HOUR}, name=name), LEADS, "ab"),
        {"dim": ["time", "step"]},
    ),
    "lead times with variables of their own": (
        each(lambda h: save(f"{h}.nc", {"time": at(0), "step": h * HOUR}, **{f"only{h}": ("x", [1.0, 2])}), LEADS),
        {"dim": ["time", "step"]},
    ),
    "members in a variable": (
        each(lambda n, m: save(f"{n}{m}.nc", {"time": at([n]), "realization": m}, ["time"]), range(2), MEMBERS),
        {"dim": ["time", "realization"]},
    ),
    "members in an attribute": (
        each(
            lambda m: save(
                f"{m}.nc",
                {"time": at([0, 1])},
                ["time"],
                attrs={"variant_label": f"r{m}i1p1f1", "realization_index": m},
            ),
            MEMBERS,
        ),
        {"dim": ["time", "variant_label"]},
    ),
    "members in the name": (
        each(lambda m: save(f"tas_r{m}i1p1_1990.nc", {"time": at([0, 1])}, ["time"]), MEMBERS),
        {"dim": ["time", "member"], "label": ...},
    ),
    "models in the folders": (
        each(lambda m, n: save(f"{m}/{n}.nc", {"time": at([n])}, ["time"]), ["ec", "gfs"], range(2)),
        {"dim": ["time", "member"], "label": ...},
    ),
    "tiles": (
        each(lambda n, y: save(f"{n}{y}.nc", {"time": at([n]), "y": [y, y + 1]}, ["time", "y"]), range(2), (0, 2)),
        {"dim": ["time", "y"]},
    ),
    "granules": (
        each(lambda n: save(f"{n}.nc", {"time": at(n), "lat": ("x", np.arange(n + 2.0) + n)}, length=n + 2)),
        {"dim": "time", "ragged": ["x"], "expand": ["lat"]},
    ),
    "rounding": (
        each(lambda n: save(f"{n}.nc", {"time": at([n]), "x": [1, 2 + n * 1e-7]}, ["time"])),
        {"dim": "time", "tolerance": 1e-6},
    ),
    "units": (
        each(
            lambda n: save(
                f"{n}.nc", {"time": at([n])}, ["time"], w=("time", [n], {"units": ["K", "degK", "Kelvin"][n]})
            )
        ),
        {"dim": "time"},
    ),
    "a renamed time": (
        each(lambda n, dim=["time", "valid_time", "valid_time"]: save(f"{n}.nc", {dim[n]: at([n])}, [dim[n]])),
        {"dim": "time", "rename": {"valid_time": "time"}},
    ),
    "a renamed variable": (
        each(
            lambda n: save(f"{n}.nc", {"time": at([n])}, ["time"], **{"abb"[n]: ("time", [n], {"long_name": "rain"})})
        ),
        {"dim": "time", "rename": {"b": "a"}},
    ),
    "another variable": (
        each(
            lambda n: save(f"{n}.nc", {"time": at([n])}, ["time"], **{"abb"[n]: ("time", [n], {"long_name": "abb"[n]})})
        ),
        {"dim": "time"},
    ),
    "an empty file": (each(lambda n: save(f"{n}.nc", {"time": at([n][: n != 0])}, ["time"])), {"dim": "time"}),
    "numbers in the name": (each(lambda n: save(f"shot{n * 5}.nc")), {"dim": "release", "label": ...}),
}


def by_command(plan):
    result = CliRunner().invoke(main, [*shlex.split(plan.command)[1:], "--workers", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return vr.load("archive.vref")


def known(arrays):
    return sorted(value for array in arrays for value in np.ravel(array) if value == value)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout(name):
    write_files, settings = LAYOUTS[name]
    write_files()
    files, plan = [xr.load_dataset(path) for path in Path().glob("**/*.nc")], vr.suggest("**/*.nc")
    assert plan.settings == {key: plan.settings.get(key) if value is ... else value for key, value in settings.items()}
    ours = vr.combine("**/*.nc", **plan.settings).to_xarray()
    xr.testing.assert_identical(by_command(plan).to_xarray(), ours)
    names = {next(iter(file.data_vars)) for file in files}
    assert known(ours[name] for name in names) == known(next(iter(file.data_vars.values())) for file in files)
    assert name in ("granules", "variables from different heights") or not any(
        ours[name].isnull().any() for name in names
    )
    assert plan.for_command().endswith(plan.command)
    assert eval(f"dict({str(plan).splitlines()[-1]})") == plan.settings
    assert json.loads(json.dumps(plan.to_dict()))["settings"] == plan.settings


def large(n, steps):
    orography = (("y", "x"), np.full((20, 20), n))
    save(
        f"{n}.nc", {"time": at(np.arange(steps) + steps * n), "y": np.arange(20)}, ["time", "y"], length=20, z=orography
    )


CHOICES = {
    "on_conflict": lambda: [write(f"fc_2020010{name}.nc", [int(name[0])], [len(name)]) for name in ("1", "2", "2_v2")],
    "already holds": lambda: [
        write(f"{name}.nc", days, [1, 2]) for name, days in zip("abc", ([0, 1], [2, 3], [3, 4]), strict=True)
    ],
    "d02.* already holds": each(lambda d, n: write(f"wrfout_d0{d}_{n}.nc", [n], [d]), (1, 2), range(2)),
    "has units": lambda: [write(f"{n}.nc", [n], {"v": ("time", [1], {"units": "mK"[n]})}) for n in range(2)],
    "second catalog": each(lambda n: save(f"a2020010{n + 1}.nc", {"time": at([n]), "x": [n, n + 1]}, ["time"])),
    "repeats its 400 values 24 times": each(lambda n: large(n, 24)),
    "share no variables": lambda: [
        write("0.nc", [0], {"a": (("time", "x"), [[1]])}),
        write("1.nc", [5], {"b": ("k", [1])}),
    ],
    "do not form one dataset": lambda: [write_hdf5("0.nc", 0, a=[1]), write_hdf5("1.nc", 1, b=[1, 2])],
    "calendars differ": lambda: [write(f"{n}.nc", [n], calendar=name) for n, name in enumerate(["noleap", "360_day"])],
}


@pytest.mark.parametrize("cause", CHOICES)
def test_where_something_would_be_lost_it_gives_the_choices(cause):
    CHOICES[cause]()
    with raises("no-suggestion", r"\w\.nc", cause, kind=vr.CombineError):
        vr.suggest("*.nc")


@pytest.mark.parametrize("shared", [1, 2])
def test_files_that_repeat_the_next_ones_first_records_are_one_series(shared):
    for number in range(3):
        write(f"his_{number}.nc", 4 * number + np.arange(4 + shared))
    settings = vr.suggest("*.nc").settings
    assert settings == {"dim": "time"}
    assert vr.combine("*.nc", **settings).to_xarray()["v"].values.tolist() == list(range(12 + shared))


def test_a_large_variable_is_expanded_where_that_repeats_nothing():
    each(lambda n: large(n, 1))()
    assert vr.suggest("*.nc").settings == {"dim": "time", "expand": ["z"]}


def test_runs_that_do_not_overlap_yet():
    for run in (0, 24, 30):
        save(f"{run}.nc", {"time": at(np.add(LEADS, run)), "ref": ((), at(run), REFERENCE)}, ["time"])
    plan = vr.suggest(["0.nc", "24.nc"])
    assert plan.settings["dim"] == "time"
    assert "dim=['ref', 'step']" in plan.notices[0]
    assert "--dim ref,step" in plan.for_command()
    assert vr.suggest("*.nc").settings["dim"] == ["ref", "step"]


def test_settings_that_are_given_are_kept():
    CHOICES["has units"]()
    for n in range(2):
        with editing(f"{n}.nc") as file:
            file.createVariable("n", "i4")[...] = n
    assert vr.suggest("*.nc", drop_variables="v").settings == {"dim": "time", "expand": ["n"], "drop_variables": "v"}
    LAYOUTS["a time in the folders"][0]()
    assert vr.suggest("2020/**/*.nc", dim="day").settings == {"dim": "day", "label": "name:%Y/%m/%d"}
    with pytest.raises(vr.CombineError, match="no attribute 'a/b'"):
        vr.suggest("*.nc", promote={"a": "a/b"})


def test_files_that_cannot_be_read():
    write("0.nc", [0], units=UNITS)
    Path("1.nc").write_bytes(Path("0.nc").read_bytes()[:500])
    assert "1.nc" in vr.suggest("*.nc").notices[0]
    with h5py.File("0.nc", "a") as file:
        file.create_dataset("regions", (1,), h5py.regionref_dtype)
    with raises("no-suggestion", r"'regions' of .*0\.nc.*drop_variables"):
        vr.suggest("*.nc")


def test_a_sample_has_files_of_one_label():
    """Members are far apart in the listing, and the files are links to one."""
    save("one")
    for member, day in itertools.product(range(3), np.datetime64("2020-01-01") + np.arange(401)):
        os.makedirs(f"member{member}", exist_ok=True)
        os.link("one", f"member{member}/{day}_m{member}.nc")
    plan = vr.suggest("*/*.nc")
    assert plan.settings["dim"] == ["time", "member"] and plan.files == 1203 and len(plan.tried) <= 200
    assert f"a sample of {len(plan.tried)} of the 1203 files" in str(plan)


def in_corpus(folder):
    return sorted((CORPUS / folder).iterdir())


@needs_corpus
@pytest.mark.parametrize("folder", sorted(path.name for path in CORPUS.glob("series/*/")))
def test_a_real_series(folder):
    paths, plan = in_corpus(f"series/{folder}"), vr.suggest(CORPUS / "series" / folder)
    dim = plan.settings["dim"]
    expected = concatenated(paths, dim, sort=dim == "time")
    expected = expected if dim == "time" else expected.assign_coords({dim: expected["time_centered"].variable})
    xr.testing.assert_equal(by_command(plan).to_xarray(), expected)


@needs_corpus
def test_real_files_of_one_variable_each():
    paths = in_corpus("sets/one-variable-a-file")
    ours = by_command(vr.suggest(paths)).to_xarray()
    xr.testing.assert_equal(ours, xr.merge(map(xr.load_dataset, paths), compat="equals", join="exact"))


@needs_corpus
def test_real_lightning():
    paths = in_corpus("sets/glm-events")
    ours = by_command(vr.suggest(paths)).to_xarray()
    for file in map(xr.load_dataset, paths):
        part = ours.sel(product_time=file["product_time"]).isel({dim: slice(size) for dim, size in file.sizes.items()})
        for name in file.variables:
            np.testing.assert_array_equal(part[name].values, file[name].values, name)


@needs_corpus
def test_a_real_ensemble_of_two_calendars():
    paths = in_corpus("sets/ensemble-of-unequal-years")
    with pytest.raises(vr.CombineError, match=r"(?s)calendars differ.*standard.*ACCESS.*noleap.*BNU.*separately"):
        vr.suggest(paths)
    for some in (paths[1:4], paths[::4]):
        ours = vr.combine(some, **vr.suggest(some).settings).to_xarray()["tg_mean"]
        assert known([ours]) == known(xr.load_dataset(path)["tg_mean"] for path in some)
    stacked = vr.combine(paths, dim="member", label="index", ragged="time", drop_variables="time").to_xarray()
    np.testing.assert_array_equal(stacked["tg_mean"][4, :81], xr.load_dataset(paths[4])["tg_mean"])


@needs_corpus
@pytest.mark.parametrize("pattern", ["sets/odim-sweeps/*", "files/*/T_PAGZ*", "files/*/*pvol.dbzh*"])
@pytest.mark.parametrize("group", [None, "dataset1/data1"])
def test_real_radar(pattern, group):
    paths = sorted(CORPUS.glob(pattern), key=lambda path: path.name[-17:])
    groups = xr.open_groups(by_command(vr.suggest(paths, group=group)), engine="virtualref")
    for number, path in enumerate(paths):
        with h5py.File(path) as file:
            sweeps = [name for name in file if name.startswith("dataset")]
            for name in [group] if group else [f"{s}/{d}" for s in sweeps for d in file[s] if d.startswith("data")]:
                raw, what, sweep = file[name]["data"][...], file[name]["what"].attrs, name.split("/")[0]
                missing = [what["nodata"], *[what["undetect"]] * (b"VRAD" in np.bytes_(what["quantity"]))]
                ours = groups["/" if group else f"/{name}"]["data"]
                assert ours.dims == ("time", "azimuth", "range")
                expected = np.where(np.isin(raw, missing), np.nan, raw * what["gain"] + what["offset"])
                np.testing.assert_allclose(ours[number], expected, rtol=1e-6)
                angle = groups[f"/{sweep}" if len(sweeps) > 1 and not group else "/"]["angle"]
                assert angle[number] == file[sweep]["where"].attrs["elangle"]


@needs_corpus
@pytest.mark.parametrize(("name", "value"), [("undetect", 254.0), ("quantity", np.bytes_("VRADH"))])
def test_the_suggested_radar_settings_hide_no_change(name, value):
    for number, path in enumerate(in_corpus("sets/odim-sweeps")[:2]):
        Path(f"{number}.h5").write_bytes(path.read_bytes())
    settings = vr.suggest("*.h5").settings
    with h5py.File("1.h5", "a") as file:
        file["dataset1/data1/what"].attrs[name] = value
    with pytest.raises(vr.CombineError, match=r"odim_undetect 254|holds VRADH"):
        vr.combine("*.h5" if name == "undetect" else "1.h5", **settings)


@needs_corpus
def test_radar_of_several_quantities():
    for number, path in enumerate(in_corpus("sets/odim-sweeps")[:2]):
        Path(f"{number}.h5").write_bytes(path.read_bytes())
    settings = vr.suggest("*.h5").settings
    with h5py.File("1.h5", "a") as file:
        file["dataset1/data1/what"].attrs["quantity"] = np.bytes_("ZDR")
    with pytest.raises(vr.CombineError, match="ZDR"):
        vr.combine("*.h5", **settings)
    plan = vr.suggest("*.h5", group="dataset1/data1")
    assert vr.combine("*.h5", **plan.settings).to_xarray()["quantity"].values.tolist() == ["DBZH", "ZDR"]
