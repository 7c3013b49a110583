"""Each error of combining, and each of its remedies, followed to xarray's result in Python and in the command."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.command import run
from tests.support.errors import advised_settings, raises
from tests.support.files import CORPUS, concatenated, needs_corpus
from tests.support.small import UNITS, editing, values, write, write_hdf5
from virtualref.errors import options
from virtualref.update.remedies import RUN_SUGGEST, SECOND_CATALOG

pytestmark = pytest.mark.usefixtures("here")
V = {"v": ("time", [1.0])}
LOSSY = ("identical", "drop_variables", "on_conflict")


@dataclass
class Case:
    """Some files that cannot be combined.

    Each entry of `files` has the keywords of `write`, and by default the next day. Its "groups" adds datasets to it.
    """

    code: str
    cause: str
    remedies: str  # the names of the settings of each remedy that has some, in the error's order
    files: list
    settings: dict = field(default_factory=dict)

    def write(self):
        for day, file in enumerate(self.files):
            keywords = {"days": [day], **file}
            groups = keywords.pop("groups", {})
            data = keywords.pop("data", {})
            values = np.arange(len(keywords["days"] or [0])) + 10.0 * day
            write(f"{day}.nc", data={"v": ("time", values), **data}, **keywords)
            for name, dataset in groups.items():
                with editing(f"{day}.nc") as opened:
                    group = opened.createGroup(name)
                    for dim, size in dataset.sizes.items():
                        group.createDimension(dim, size)
                dataset.to_netcdf(f"{day}.nc", mode="a", group=name)
        return [f"{day}.nc" for day in range(len(self.files))]


def each(name, *variables):
    """Return the keywords of one file for each version of a variable."""
    return [{"data": {name: variable}} for variable in variables]


def along(*values, **attrs):
    return ("time", list(values), attrs)


def group(**variables):
    return {"groups": {"g": xr.Dataset(variables)}}


GRID = [{"data": {"w": (("time", "y"), [y])}, "coords": {"y": y}} for y in ([0.0, 1], [5.0, 6], [0.0, 1, 2])]
CRS = [((), 0, {"grid_mapping_name": name}) for name in ("mercator", "orthographic")]
CASES = {
    "a label twice": Case("label-conflict", "already holds", "on_conflict on_conflict label", [{"days": [0]}] * 2),
    "a label twice, with other times": Case(
        "label-conflict",
        "they differ in 'mid'",
        "label on_conflict on_conflict",
        [{"days": [0], "coords": {"mid": along(day, units=UNITS)}} for day in (7, 3)],
    ),
    "a file for each variable, with one that differs": Case(
        "label-conflict",
        "would merge if",
        "on_conflict on_conflict drop_variables",
        [{"days": [0], "data": {name: along(2.0)}} for name in "ab"],
    ),
    "rounding": Case(
        "values-differ", "rounding", "tolerance", [{**GRID[0], "coords": {"y": [0, 1 + e]}} for e in (0.0, 3e-7)]
    ),
    "a cell method": Case(
        "attribute-differs",
        "has cell_methods",
        "set_attrs drop_variables",
        each("w", along(1, cell_methods="time: mean"), along(1, cell_methods="time: maximum")),
    ),
    "a renamed dimension": Case(
        "structure-differs", "same names", "rename drop_variables", each("w", *((("time", d), [[1, 2]]) for d in "xy"))
    ),
    "a needless dimension": Case(
        "structure-differs", "only position", "isel drop_variables", each("w", (("time", "x"), [[1]]), along(1))
    ),
    "a label twice in one file": Case("invalid-label", "twice", "label", [{"days": [0, 0]}, {}]),
    "a missing label": Case("invalid-label", "is missing", "label", [{}, {"days": [np.nan]}]),
    "too few labels": Case(
        "invalid-label", "1 value", "label", [{"days": [0, 1], "attrs": {"run": 1}}], {"label": "attr:run"}
    ),
    "labels and none": Case("invalid-label", "no labels", "label", [{}, {"days": None}]),
    "calendars": Case(
        "invalid-label", "calendars differ", "label+drop_variables", [{"calendar": "noleap"}, {"calendar": "360_day"}]
    ),
    "months since": Case(
        "invalid-label",
        "units differ",
        "label+drop_variables",
        [{"units": f"months since {year}-01-01"} for year in (2000, 2001)],
    ),
    "two lengths in a file": Case(
        "structure-differs", "has length 1", "group drop_variables", [group(w=along(1.0, 2.0))] * 2
    ),
    "two labels in a file": Case(
        "invalid-label", "different labels", "group", [group(time=along(d), w=along(1.0)) for d in (7, 8)]
    ),
    "a static value": Case("values-differ", "is 2 in", "expand identical", each("n", 1, 2)),
    "a static value, with several steps": Case(
        "values-differ",
        "is 2 in",
        "expand identical",
        [{"days": [0, 1], "data": {"n": 1}}, {"days": [2, 3, 4], "data": {"n": 2}}],
    ),
    "a static integer beside a float": Case("values-differ", "differs between", "identical", each("n", 2**53 + 1, 0.5)),
    "a grid": Case("grid-differs", "is 5.0 at y", "expand", GRID[:2]),
    "a length": Case("structure-differs", "has length 3", "ragged", GRID[::2]),
    "a ragged grid": Case("grid-differs", "The grids differ", "expand", GRID[1:], {"ragged": ["y"]}),
    "a coordinate of one label": Case(
        "values-differ",
        "for the same label",
        "drop_variables",
        [{"days": [0], "data": {"v": along(1.0), name: along(2.0)}, "coords": {"c": along(name)}} for name in "ab"],
        {"expand": ["v"]},
    ),
    "dimensions": Case(
        "structure-differs", "has dimensions", "drop_variables", each("w", (("time", "x"), [[1, 2]]), along(1))
    ),
    "the dimension": Case("structure-differs", "has dimensions", "expand", each("w", along(1), 2)),
    "types": Case("structure-differs", "nothing in common", "drop_variables", each("w", along(1), along("a"))),
    "units": Case(
        "attribute-differs", "has units", "drop_variables", each("w", along(1, units="m"), along(1, units="km"))
    ),
    "static units": Case(
        "attribute-differs", "has units", "identical drop_variables", each("w", *(((), 1, {"units": u}) for u in "mK"))
    ),
    "flags": Case(
        "attribute-differs",
        "flag_meanings",
        "drop_variables",
        each("w", along(1, flag_meanings="a"), along(1, flag_meanings="b")),
    ),
    "a projection": Case("attribute-differs", "grid_mapping_name", "identical drop_variables", each("crs", *CRS)),
    "a group and a variable": Case(
        "structure-differs", "is a group", "drop_variables", [{"data": {"g": 1}}, group(w=1)]
    ),
    "a variable and a group": Case(
        "structure-differs", "is a variable", "drop_variables", [group(w=1), {"data": {"g": 1}}]
    ),
    "a value named like a dimension": Case(
        "structure-differs", "single value", "drop_variables", [*each("w", ("n", [1])), *each("n", 1)]
    ),
    "a coordinate of nobody's": Case(
        "structure-differs",
        "does not say",
        "group",
        [
            {"groups": {"geo": xr.Dataset(coords={"y": y}), "g": xr.Dataset({"w": (("time", "y"), [y])})}}
            for y in ([0, 1], [1, 0])
        ],
    ),
    "a large integer": Case("lossy-conversion", "has no equal", "drop_variables", [*each("id", along(2**53 + 1)), {}]),
    "an odd encoding": Case(
        "undecodable-values", "cannot decode", "drop_variables", each("w", along(1), along(1, scale_factor="ten"))
    ),
}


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


def assert_equal_variables(ours, expected):
    assert set(ours.variables) - {"time"} == set(expected.variables) - {"time"}
    for name, variable in expected.variables.items():
        xr.testing.assert_equal(ours.variables[name].to_base_variable(), variable.to_base_variable())


def flags_in(remedy):
    """Return the flags that a remedy tells a user of the command to pass, as a shell would split them."""
    flags = options(**remedy.settings).for_command
    assert flags in remedy.text.for_command
    return shlex.split(flags)


@pytest.mark.parametrize("name", CASES)
def test_each_remedy_leads_to_xarrays_result(name):
    case = CASES[name]
    paths = case.write()
    with raises(case.code, case.cause, r"\d\.nc", kind=vr.CombineError) as caught:
        vr.combine(paths, dim="time", **case.settings)
    remedies = [remedy for remedy in caught.value.remedies if remedy.settings]
    assert " ".join("+".join(remedy.settings) for remedy in remedies) == case.remedies
    for remedy in remedies:
        assert remedy.loses or remedy.settings.keys().isdisjoint(LOSSY), remedy
    if case.code != "label-conflict":  # there, a correction is likelier than any remedy that loses nothing
        assert remedies == sorted(remedies, key=lambda remedy: remedy.loses)

    for number, remedy in enumerate(remedies):
        settings = case.settings | dict(remedy.settings)
        in_python = vr.combine(paths, dim="time", **settings)
        assert_equal_variables(in_python.to_xarray(), oracle(paths, **settings))

        catalog = f"{number}.vref"
        kept = {option: value for option, value in case.settings.items() if option not in remedy.settings}
        given_flags = shlex.split(options(dim="time", **kept).for_command)
        run("append", catalog, *paths, *given_flags, *flags_in(remedy))
        by_command = vr.Catalog(catalog).load()
        assert by_command.settings == in_python.settings
        xr.testing.assert_identical(by_command.to_xarray(), in_python.to_xarray())


def test_tiles_that_lack_a_dimension_to_be_combined_along():
    paths = [write(f"{y}.nc", [0], {"w": (("time", "y"), [[y + 1.0]])}, coords={"y": [y]}) for y in range(2)]
    with pytest.raises(vr.CombineError, match="differ along 'y'") as caught:
        vr.combine(paths, dim="time")
    ours = vr.combine(paths, **advised_settings(caught.value)[0]).to_xarray()
    xr.testing.assert_equal(ours, xr.combine_by_coords(list(map(xr.load_dataset, paths))))


def test_a_comparison_with_a_file_that_is_gone():
    paths = [
        write(f"{day}.nc", [day], {**V, "s": ("x", np.array([1, 2], dtype))}) for day, dtype in enumerate(["f4", "f8"])
    ]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths[0], dim="time")
    saved = Path(paths[0]).read_bytes()
    os.unlink(paths[0])
    with raises("cannot-compare", r"must be compared.*Restore the file.*identical=\['s'\]"):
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
    with raises("cannot-compare", r"must be compared.*past the limit") as caught:
        vr.combine("*.nc", dim="time")
    datasets = [vr.combine("*.nc", dim="time", **advised).to_xarray() for advised in advised_settings(caught.value)]
    assert [dataset["s"][..., 0].values.tolist() if "s" in dataset else None for dataset in datasets] == [
        [0, 1],
        0,
        None,
    ]


def test_files_that_are_all_empty():
    with pytest.raises(vr.CombineError, match=r"(?s)0\.nc: it is empty.*once it has data"):
        vr.combine(write("0.nc", np.zeros(0)), dim="time")
    xr.testing.assert_equal(vr.combine(write("0.nc", [0]), dim="time").to_xarray(), xr.load_dataset("0.nc"))


def test_references_along_another_dimension():
    catalog = vr.Catalog("c.vref")
    members = vr.combine(write("1.nc", [1], attrs={"member": 0}), dim=["time", "member"])
    catalog.append(write("0.nc", [0], attrs={"member": 0}), dim="time")
    with pytest.raises(vr.CombineError, match="combined along 'member'") as caught:
        catalog.append(members)
    (advised,) = advised_settings(caught.value)
    assert vr.combine(["0.nc", members], **advised).to_xarray()["v"].values.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dim": "release"}, r"Set `dim` to .*dimensions, 'time'"),
        ({"label": "var:nothing"}, r"no such variable, only '.*time'"),
        ({"label": "var:stamp"}, "mixed kinds"),
        ({"label": "attr:nothing"}, r"no such attribute, only 'title'"),
        ({"label": "attr:title:%Y"}, "does not match format"),
        ({"label": "name:%Y%m%d"}, "holds no date"),
        ({"label": r"regex:run(\d)"}, "does not match"),
        ({"label": lambda url: 1 / 0}, "ZeroDivisionError"),
        ({"label": lambda url: None}, "cannot be a label"),
    ],
)
def test_a_label_that_is_not_there_says_what_is(settings, cause):
    path = write("0.nc", [0, 1], {"stamp": along("1", "one")}, attrs={"title": "none"})
    with pytest.raises(vr.CombineError, match=rf"(?s)0\.nc.*{cause}"):
        vr.combine(path, **{"dim": "time", **settings})
    xr.testing.assert_equal(vr.combine(path, dim="time").to_xarray(), xr.load_dataset(path))


@needs_corpus
def test_nemo_is_first_told_to_use_its_real_times():
    paths = sorted((CORPUS / "series/nemo-sst-monthly").iterdir())
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(paths, dim="time_counter")
    first = advised_settings(caught.value)[0]
    assert first == {"label": "var:time_centered"}
    expected = concatenated(paths, "time_counter", sort=False)
    np.testing.assert_array_equal(vr.combine(paths, dim="time_counter", **first).to_xarray()["tos"], expected["tos"])


def error_of(paths, **settings):
    """Return the error for some files, which must end by naming `suggest`."""
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(paths, **{"dim": "time", **settings})
    assert caught.value.remedies[-1] == RUN_SUGGEST
    return caught.value


def first_advised(error):
    """Return the settings of an error's first remedy that has some, which must lose nothing."""
    remedy = next(remedy for remedy in error.remedies if remedy.settings)
    assert not remedy.loses
    return dict(remedy.settings)


@needs_corpus
def test_lightning_takes_one_error():
    paths = sorted((CORPUS / "sets/glm-events").iterdir())
    error = error_of(paths, dim="product_time")
    assert len(error.details) <= 4
    (settings,) = advised_settings(error)
    assert settings.keys() == {"ragged", "expand"}
    ours = vr.combine(paths, dim="product_time", **settings).to_xarray()
    last = xr.load_dataset(paths[1])
    np.testing.assert_array_equal(ours["flash_lat"][1, : last.sizes["number_of_flashes"]], last["flash_lat"])


def test_all_that_differs_is_named_at_once():
    def file(day, y, n, units, count):
        data = {"w": (("time", "y"), [[day, 1.0]], {"units": units}), "n": n, "c": (("time", "k"), [[1.0] * count])}
        return write(f"{day}.nc", [day], data, {"y": y})

    paths = [file(0, [1.0, 2], 1, "K", 1), file(1, [1.0, 2 + 1e-9], 2, "kelvin", 2)]
    error = error_of(paths)
    assert error.code == "files-differ"
    codes = {difference["variable"]: difference["code"] for difference in error.facts["differences"]}
    assert codes == {"c": "structure-differs", "n": "values-differ", "y": "values-differ"}
    settings = first_advised(error)
    assert settings == {"ragged": ["k"], "expand": ["n"], "tolerance": 1e-8}
    ours = vr.combine(paths, dim="time", **settings).to_xarray()
    assert (ours["n"].values.tolist(), ours["y"].values.tolist(), ours["w"].units) == ([1, 2], [1, 2], "K")

    paths[1] = file(1, [1.0, 2], 2, "degC", 1)
    error = error_of(paths)
    assert "No setting reconciles 'w'" in str(error)
    (settings,) = advised_settings(error)
    assert settings == {"expand": ["n"], "drop_variables": ["w"]}
    assert values(vr.combine(paths, dim="time", **settings), "n") == [1, 2]


def test_a_new_grid_leads_with_a_second_catalog():
    error = error_of(CASES["a grid"].write())
    assert error.remedies[0] == SECOND_CATALOG
    assert advised_settings(error) == [{"expand": ["y"]}]


@pytest.mark.parametrize("coordinates", [["step"], ["valid_time"], ["step", "valid_time"]])
def test_a_file_for_each_lead_time(coordinates):
    start = np.datetime64("2020-01-01", "ns")
    paths = []
    for hours in (0, 6):
        step = np.timedelta64(hours, "h").astype("m8[ns]")
        known = {"time": start, "step": step, "valid_time": start + step}
        coords = {name: known[name] for name in ("time", *coordinates)}
        paths.append(write(f"{hours}.nc", None, {"v": ("x", [hours + 0.5])}, coords))
    error = error_of(paths)
    assert "--dim time,step" in error.for_command()
    ours = vr.combine(paths, **first_advised(error)).to_xarray()
    assert ours["v"].sel(time=start, step="6h").values.tolist() == [6.5]


def test_runs_that_overlap_are_told_to_use_lead_times():
    paths = [write(f"{day}.nc", [day, day + 1], [day, 10], {"run": ((), day, {"units": UNITS})}) for day in (0, 1)]
    ours = vr.combine(paths, **first_advised(error_of(paths))).to_xarray()
    assert ours["v"].transpose("run", "step").values.tolist() == [[0, 10], [1, 10]]


def test_a_renamed_time_dimension():
    paths = [write("0.nc", [0]), "1.nc"]
    xr.load_dataset(write("1.nc", [1])).rename(time="valid_time").to_netcdf("1.nc")
    assert values(vr.combine(paths, dim="time", **first_advised(error_of(paths)))) == [0, 1]


def test_a_hundred_phony_dimensions_are_not_listed():
    paths = [write_hdf5(f"{n}.h5", n, **{f"g{k}/v": np.zeros(k + n + 1) for k in range(100)}) for n in range(2)]
    for dim in ("release", "time"):
        assert len(str(error_of(paths, dim=dim))) < 1500


def test_files_with_the_same_cause_are_reported_together():
    def measured(day, name, units):
        data = {"v": along(1.0, units="m"), "w": along(1.0, units="m")} | {name: along(1.0, units=units)}
        return write(f"{day}.nc", [day], data)

    changes = [("v", "m"), ("v", "km"), ("w", "km"), ("v", "cm")]
    paths = [measured(day, name, units) for day, (name, units) in enumerate(changes)]
    output = run("append", "c.vref", *paths, "--dim", "time", code=1).output
    assert output.count("cannot combine 'v'") == 1
    assert output.count("cannot combine 'w'") == 1
    assert "1 more file has the same kind of problem: 3.nc" in output
