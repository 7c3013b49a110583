"""Each refusal of combining, and each way out that its message names, followed to xarray's result."""

import ast
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.files import CORPUS, concatenated, needs_corpus
from tests.support.small import UNITS, editing, values, write, write_hdf5

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore")]
V = {"v": ("time", [1.0])}
LOSSY = ("identical", "drop_variables", "on_conflict")


@dataclass
class Case:
    """`files` are the keywords of `write`; by default each has the next day. `groups` adds datasets to a file."""

    cause: str
    ways_out: str  # the settings that the message names, in its order
    files: list
    settings: dict = field(default_factory=dict)

    def write(self):
        for day, file in enumerate(self.files):
            options = {"days": [day], "data": {}, **file}
            groups, data = options.pop("groups", {}), options.pop("data")
            values = np.arange(len(options["days"] or [0])) + 10.0 * day
            write(f"{day}.nc", data={"v": ("time", values), **data}, **options)
            for name, dataset in groups.items():
                with editing(f"{day}.nc") as opened:
                    group = opened.createGroup(name)
                    for dim, size in dataset.sizes.items():
                        group.createDimension(dim, size)
                dataset.to_netcdf(f"{day}.nc", mode="a", group=name)
        return [f"{day}.nc" for day in range(len(self.files))]


def each(name, *variables, **options):
    return [{"data": {name: variable}, **options} for variable in variables]


def along(*values, **attrs):
    return ("time", list(values), attrs)


def group(**variables):
    return {"groups": {"g": xr.Dataset(variables)}}


GRID = [{"data": {"w": (("time", "y"), [y])}, "coords": {"y": y}} for y in ([0.0, 1], [5.0, 6], [0.0, 1, 2])]
CRS = [((), 0, {"grid_mapping_name": name}) for name in ("mercator", "orthographic")]
CASES = {
    "a label twice": Case("already holds", "label on_conflict on_conflict", [{"days": [0]}] * 2),
    "a label twice, with other times": Case(
        "in which they differ",
        "label on_conflict on_conflict",
        [{"days": [0], "coords": {"mid": along(day, units=UNITS)}} for day in (7, 3)],
    ),
    "a file for each variable, with one that differs": Case(
        "would merge if",
        "drop_variables on_conflict on_conflict",
        [{"days": [0], "data": {name: along(2.0)}} for name in "ab"],
    ),
    "rounding": Case("rounding", "tolerance", [{**GRID[0], "coords": {"y": [0, 1 + e]}} for e in (0.0, 3e-7)]),
    "a cell method": Case(
        "has cell_methods",
        "set_attrs drop_variables",
        each("w", along(1, cell_methods="time: mean"), along(1, cell_methods="time: maximum")),
    ),
    "a renamed dimension": Case(
        "same names", "rename drop_variables", each("w", *((("time", d), [[1, 2]]) for d in "xy"))
    ),
    "a needless dimension": Case("only position", "isel drop_variables", each("w", (("time", "x"), [[1]]), along(1))),
    "a label twice in one file": Case("twice", "label", [{"days": [0, 0]}, {}]),
    "a missing label": Case("is missing", "label", [{}, {"days": [np.nan]}]),
    "too few labels": Case("1 value", "label", [{"days": [0, 1], "attrs": {"run": 1}}], {"label": "attr:run"}),
    "labels and none": Case("no labels", "label", [{}, {"days": None}]),
    "calendars": Case("calendars differ", "label+drop_variables", [{"calendar": "noleap"}, {"calendar": "360_day"}]),
    "months since": Case(
        "units differ", "label+drop_variables", [{"units": f"months since {year}-01-01"} for year in (2000, 2001)]
    ),
    "two lengths in a file": Case("has length 1", "group drop_variables", [group(w=along(1.0, 2.0))] * 2),
    "two labels in a file": Case("different labels", "group", [group(time=along(d), w=along(1.0)) for d in (7, 8)]),
    "a static value": Case("is 2 in", "expand identical", each("n", 1, 2)),
    "a static value, with several steps": Case(
        "is 2 in", "expand identical", [{"days": [0, 1], "data": {"n": 1}}, {"days": [2, 3, 4], "data": {"n": 2}}]
    ),
    "a static integer beside a float": Case("differs between", "identical", each("n", 2**53 + 1, 0.5)),
    "a grid": Case("is 5.0 at y", "expand", GRID[:2]),
    "a length": Case("has length 3", "ragged", GRID[::2]),
    "a ragged grid": Case("The grids differ", "expand", GRID[1:], {"ragged": ["y"]}),
    "a coordinate of one label": Case(
        "for the same label",
        "drop_variables",
        [{"days": [0], "data": {"v": along(1.0), name: along(2.0)}, "coords": {"c": along(name)}} for name in "ab"],
        {"expand": ["v"]},
    ),
    "dimensions": Case("has dimensions", "drop_variables", each("w", (("time", "x"), [[1, 2]]), along(1))),
    "the dimension": Case("has dimensions", "expand", each("w", along(1), 2)),
    "types": Case("nothing in common", "drop_variables", each("w", along(1), along("a"))),
    "units": Case("has units", "drop_variables", each("w", along(1, units="m"), along(1, units="km"))),
    "static units": Case("has units", "identical drop_variables", each("w", *(((), 1, {"units": u}) for u in "mK"))),
    "flags": Case(
        "flag_meanings", "drop_variables", each("w", along(1, flag_meanings="a"), along(1, flag_meanings="b"))
    ),
    "a projection": Case("grid_mapping_name", "identical drop_variables", each("crs", *CRS)),
    "a group and a variable": Case("is a group", "drop_variables", [{"data": {"g": 1}}, group(w=1)]),
    "a variable and a group": Case("is a variable", "drop_variables", [group(w=1), {"data": {"g": 1}}]),
    "a value named like a dimension": Case("single value", "drop_variables", [*each("w", ("n", [1])), *each("n", 1)]),
    "a coordinate of nobody's": Case(
        "does not say",
        "group",
        [
            {"groups": {"geo": xr.Dataset(coords={"y": y}), "g": xr.Dataset({"w": (("time", "y"), [y])})}}
            for y in ([0, 1], [1, 0])
        ],
    ),
    "a large integer": Case("has no equal", "drop_variables", [*each("id", along(2**53 + 1)), {}]),
    "an odd encoding": Case("cannot decode", "drop_variables", each("w", along(1), along(1, scale_factor="ten"))),
}


def ways_out(message):
    """Each as keywords of `combine`."""
    if both := re.search(r"--label (\S+) --drop-variables ([\w,/]+)", message):
        return [{"label": both[1], "drop_variables": both[2].split(",")}]
    named = re.findall(r"""\b(\w+)=(\[.*?\]|"[\w:/]+"|{.*?}+|1e-\d+(?= \())""", message)
    return [{name: ast.literal_eval(value)} for name, value in named if value != '"var:NAME"']


def prepared(part, rename=(), isel=(), **others):
    part = part.rename({old: new for old, new in dict(rename).items() if old in part.dims})
    return part.isel(dict(isel), drop=True, missing_dims="ignore")


def oracle(
    paths, *, label=None, group=None, on_conflict=None, expand=(), identical=(), ragged=(), drop_variables=(), **more
):
    """One group of each file, opened by itself, and joined."""
    dropped = [name.lstrip("/") for name in drop_variables]
    parts = [xr.load_dataset(path, group=group, drop_variables=dropped) for path in paths]
    parts = [prepared(part, **more) for part in parts]
    identical = ["y"] if "tolerance" in more else identical
    if group and "time" not in parts[0].coords and parts[0].sizes["time"] == 1:  # the labels are the root's
        parts = [
            part.assign_coords(time=xr.load_dataset(path)["time"]) for part, path in zip(parts, paths, strict=True)
        ]
    if label and label.startswith("var:"):
        parts = [part.assign_coords(time=part[label[4:]].variable) for part in parts]
    sizes = {dim: max(part.sizes[dim] for part in parts) for dim in ragged}
    for number, part in enumerate(parts):
        part = part.drop_indexes([name for name in (*expand, *ragged, *identical) if name in part.indexes])
        part = part.pad({dim: (0, size - part.sizes[dim]) for dim, size in sizes.items() if size > part.sizes[dim]})
        longest = max(parts, key=lambda other: other.nbytes)
        part = part.assign_coords({dim: longest[dim].variable for dim in ragged if dim not in expand})
        part = part.assign({name: parts[0][name].variable for name in identical})
        growing = {name: part[name].variable for name in expand if "time" not in part[name].dims}
        parts[number] = part.assign(
            {n: v.set_dims({"time": part.sizes["time"], **v.sizes}) for n, v in growing.items()}
        )
    if label == "index" and not all("time" in part.coords for part in parts):
        parts = [part.drop_vars("time", errors="ignore") for part in parts]
    elif (
        label != "index" and "time" in parts[0].coords and parts[0]["time"].variable.equals(parts[-1]["time"].variable)
    ):
        return xr.merge(parts[:: -1 if on_conflict == "replace" else 1], compat="override")
    joined = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="no_conflicts", join="exact")
    return joined if label == "index" or "time" not in joined.coords else joined.sortby("time")


@pytest.mark.parametrize("name", CASES)
def test_each_way_out_leads_to_xarrays_result(name):
    case = CASES[name]
    paths = case.write()
    with pytest.raises(vr.CombineError, match=case.cause) as caught:
        vr.combine(paths, dim="time", **case.settings)
    ways = ways_out(str(caught.value))
    assert re.search(r"\d\.nc", str(caught.value))
    assert " ".join(map("+".join, ways)) == case.ways_out
    assert ways == sorted(ways, key=lambda way: not way.keys().isdisjoint(LOSSY))
    for way in ways:
        settings = case.settings | way
        ours, expected = vr.combine(paths, dim="time", **settings).to_xarray(), oracle(paths, **settings)
        assert set(ours.variables) - {"time"} == set(expected.variables) - {"time"}, way
        for variable in expected.variables:
            xr.testing.assert_equal(
                ours.variables[variable].to_base_variable(), expected.variables[variable].to_base_variable()
            )


def test_tiles_that_lack_a_dimension_to_be_combined_along():
    paths = [write(f"{y}.nc", [0], {"w": (("time", "y"), [[y + 1.0]])}, coords={"y": [y]}) for y in range(2)]
    with pytest.raises(vr.CombineError, match="differ along 'y'") as caught:
        vr.combine(paths, dim="time")
    ours = vr.combine(paths, **ways_out(str(caught.value))[0]).to_xarray()
    xr.testing.assert_equal(ours, xr.combine_by_coords(list(map(xr.load_dataset, paths))))


def test_a_comparison_with_a_file_that_is_gone():
    paths = [
        write(f"{day}.nc", [day], {**V, "s": ("x", np.array([1, 2], dtype))}) for day, dtype in enumerate(["f4", "f8"])
    ]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths[0], dim="time")
    saved = Path(paths[0]).read_bytes()
    os.unlink(paths[0])
    with pytest.raises(vr.CombineError, match=r"must be compared.*Restore it.*identical=\['s'\]"):
        catalog.append(paths[1])
    unchecked = catalog.load().append(paths[1], identical=["s"])
    Path(paths[0]).write_bytes(saved)
    for references in (unchecked, catalog.load().append(paths[1])):
        xr.testing.assert_equal(references.to_xarray(), concatenated(paths, "time"))


def test_a_static_variable_that_is_too_large_to_compare():
    for day in range(2):
        with editing(write(f"{day}.nc", [day])) as file:
            file.createDimension("x", 2**28)
            file.createVariable("s", "f8", ("x",), chunksizes=(4,))[0] = day
    with pytest.raises(vr.CombineError, match=r"must be compared.*past the limit") as caught:
        vr.combine("*.nc", dim="time")
    datasets = [vr.combine("*.nc", dim="time", **way).to_xarray() for way in ways_out(str(caught.value))]
    assert [dataset["s"][..., 0].values.tolist() if "s" in dataset else None for dataset in datasets] == [
        [0, 1],
        0,
        None,
    ]


def test_files_that_are_all_empty():
    with pytest.raises(vr.CombineError, match=r"0\.nc: it is empty.*once it has data"):
        vr.combine(write("0.nc", np.zeros(0)), dim="time")
    xr.testing.assert_equal(vr.combine(write("0.nc", [0]), dim="time").to_xarray(), xr.load_dataset("0.nc"))


def test_references_along_another_dimension():
    catalog, members = vr.Catalog("c.vref"), vr.combine(write("1.nc", [1], attrs={"member": 0}), dim=["time", "member"])
    catalog.append(write("0.nc", [0], attrs={"member": 0}), dim="time")
    with pytest.raises(vr.CombineError, match="combined along 'member'") as caught:
        catalog.append(members)
    (way,) = ways_out(str(caught.value))
    assert vr.combine(["0.nc", members], **way).to_xarray()["v"].values.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dim": "release"}, r"dim= .*\['time'\]"),
        ({"label": "var:nothing"}, r"no such variable, only \[.*'time'"),
        ({"label": "var:stamp"}, "mixed kinds"),
        ({"label": "attr:nothing"}, r"no such attribute, only \['title'\]"),
        ({"label": "attr:title:%Y"}, "does not match format"),
        ({"label": "name:%Y%m%d"}, "holds no date"),
        ({"label": r"regex:run(\d)"}, "does not match"),
        ({"label": lambda url: 1 / 0}, "ZeroDivisionError"),
        ({"label": lambda url: None}, "cannot be a label"),
    ],
)
def test_a_label_that_is_not_there_says_what_is(settings, cause):
    path = write("0.nc", [0, 1], {"stamp": along("1", "one")}, attrs={"title": "none"})
    with pytest.raises(vr.CombineError, match=rf"0\.nc.*{cause}"):
        vr.combine(path, **{"dim": "time", **settings})
    xr.testing.assert_equal(vr.combine(path, dim="time").to_xarray(), xr.load_dataset(path))


@needs_corpus
def test_nemo_is_first_told_to_use_its_real_times():
    paths = sorted((CORPUS / "series/nemo-sst-monthly").iterdir())
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(paths, dim="time_counter")
    first = ways_out(str(caught.value))[0]
    assert first == {"label": "var:time_centered"}
    expected = concatenated(paths, "time_counter", sort=False)
    np.testing.assert_array_equal(vr.combine(paths, dim="time_counter", **first).to_xarray()["tos"], expected["tos"])


@needs_corpus
def test_lightning_takes_one_refusal():
    paths = sorted((CORPUS / "sets/glm-events").iterdir())
    with pytest.raises(vr.CombineError, match="virtualref suggest") as caught:
        vr.combine(paths, dim="product_time")
    assert str(caught.value).count("\n") <= 5
    settings = {name: value for way in ways_out(str(caught.value)) for name, value in way.items()}
    assert settings.keys() == {"ragged", "expand"}
    ours, last = vr.combine(paths, dim="product_time", **settings).to_xarray(), xr.load_dataset(paths[1])
    np.testing.assert_array_equal(ours["flash_lat"][1, : last.sizes["number_of_flashes"]], last["flash_lat"])


def refusal(paths, **settings):
    with pytest.raises(vr.CombineError, match="virtualref suggest") as caught:
        vr.combine(paths, **{"dim": "time", **settings})
    return str(caught.value)


def all_of(message):
    return {name: value for way in ways_out(message) for name, value in way.items() if name not in LOSSY}


def test_all_that_differs_is_named_at_once():
    def file(day, y, n, units, count):
        data = {"w": (("time", "y"), [[day, 1.0]], {"units": units}), "n": n, "c": (("time", "k"), [[1.0] * count])}
        return write(f"{day}.nc", [day], data, {"y": y})

    paths = [file(0, [1.0, 2], 1, "K", 1), file(1, [1.0, 2 + 1e-9], 2, "kelvin", 2)]
    settings = all_of(refusal(paths))
    assert settings == {"ragged": ["k"], "expand": ["n"], "tolerance": 1e-8}
    ours = vr.combine(paths, dim="time", **settings).to_xarray()
    assert (ours["n"].values.tolist(), ours["y"].values.tolist(), ours["w"].units) == ([1, 2], [1, 2], "K")
    message = refusal([paths[0], file(1, [1.0, 2], 2, "degC", 1)])
    assert "No setting reconciles 'w'" in message and "set_attrs" not in message
    assert [*ways_out(message)] == [{"expand": ["n"]}, {"drop_variables": ["w"]}]


def test_a_new_grid_leads_with_a_second_catalog():
    message = refusal(Case("", "", GRID[:2]).write())
    assert message.index("second catalog") < message.index("expand")


@pytest.mark.parametrize("coordinates", [["step"], ["valid_time"], ["step", "valid_time"]])
def test_a_file_for_each_lead_time(coordinates):
    start, paths = np.datetime64("2020-01-01", "ns"), []
    for hours in (0, 6):
        step = np.timedelta64(hours, "h").astype("m8[ns]")
        known = {"time": start, "step": step, "valid_time": start + step}
        coords = {name: known[name] for name in ("time", *coordinates)}
        paths.append(write(f"{hours}.nc", None, {"v": ("x", [hours + 0.5])}, coords))
    message = refusal(paths)
    assert "--dim time,step" in message
    ours = vr.combine(paths, **all_of(message)).to_xarray()
    assert ours["v"].sel(time=start, step="6h").values.tolist() == [6.5]


def test_runs_that_overlap_are_told_to_use_lead_times():
    paths = [write(f"{run}.nc", [run, run + 1], [run, 10], {"run": ((), run, {"units": UNITS})}) for run in (0, 1)]
    ours = vr.combine(paths, **all_of(refusal(paths))).to_xarray()
    assert ours["v"].transpose("run", "step").values.tolist() == [[0, 10], [1, 10]]


def test_a_renamed_time_dimension():
    paths = [write("0.nc", [0]), "1.nc"]
    xr.load_dataset(write("1.nc", [1])).rename(time="valid_time").to_netcdf("1.nc")
    assert values(vr.combine(paths, dim="time", **all_of(refusal(paths)))) == [0, 1]


def test_a_hundred_phony_dimensions_are_not_listed():
    paths = [write_hdf5(f"{n}.h5", n, **{f"g{k}/v": np.zeros(k + n + 1) for k in range(100)}) for n in range(2)]
    for dim in ("release", "time"):
        assert len(refusal(paths, dim=dim)) < 1500
