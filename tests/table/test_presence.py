"""A file has a variable only where it was written; and cost follows the files, not the product of their labels."""

import itertools
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support.memory import peak_megabytes
from tests.support.small import UNITS, editing, values
from virtualref.api.internal import dataset_source

pytestmark = pytest.mark.usefixtures("here")


def declare(path, days, written, *, chunk=1, fill=-999.0, format="NETCDF4"):
    """A file that declares `u` and `v`. `written` has some of their values, by name and day."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("time", len(days))
        file.createVariable("time", "i4", ("time",)).units = UNITS
        file["time"][:] = days
        for name in "uv":
            file.createVariable(name, "f8", ("time",), fill_value=fill, chunksizes=(chunk,))
            for day, value in written.get(name, {}).items():
                file[name][days.index(day)] = value
    return str(path)


def both(source):
    return values(source, "u"), values(source, "v")


def test_files_with_complementary_fields_merge():
    paths = [
        declare("a.nc", [0, 1], {"u": {0: 1, 1: 2}, "v": {0: 3}}),
        declare("b.nc", [1, 2], {"v": {1: 4, 2: 5}}),
    ]
    expected = xr.merge(map(xr.load_dataset, paths), join="outer", compat="no_conflicts")
    for number, order in enumerate([paths, paths[::-1]]):
        catalog = vr.Catalog(f"{number}.vref")
        for path in order:
            assert catalog.append(path, dim="time").added
        xr.testing.assert_equal(catalog.load().to_xarray(), expected)
        xr.testing.assert_equal(vr.combine(order, dim="time").to_xarray(), expected)


def test_a_correction_replaces_only_what_it_has_written():
    catalog = vr.Catalog("c.vref")
    catalog.append(declare("a.nc", [0, 1], {"u": {0: 1, 1: 2}, "v": {0: 3, 1: 4}}), dim="time")
    correction = declare("b.nc", [0, 1], {"v": {1: 9}})
    with pytest.raises(vr.CombineError, match=r"b\.nc: it has 'v' at time=2020-01-02.*a\.nc already holds"):
        catalog.append(correction)
    catalog.append(correction, on_conflict="replace")
    assert both(catalog) == ([1, 2], [3, 9])


def test_a_field_that_is_written_later_conflicts_then():
    catalog = vr.Catalog("c.vref")
    catalog.append([declare("a.nc", [0], {"u": {0: 1}}), declare("b.nc", [0], {"v": {0: 2}})], dim="time")
    with editing("a.nc") as file:
        file["v"][0] = 3
    with pytest.raises(vr.CombineError, match=r"a\.nc: it has 'v'.*b\.nc already holds"):
        catalog.append("a.nc")
    catalog.append("a.nc", on_conflict="skip")
    assert both(catalog) == ([1], [2])
    catalog.append("a.nc", on_conflict="replace", force=True)
    assert both(catalog) == ([1], [3])


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_a_file_that_is_still_empty_hides_nothing(on_conflict, order):
    catalog, paths = vr.Catalog("c.vref"), [declare("a.nc", [0, 1], {}), declare("b.nc", [0, 1], {"u": {0: 1}})]
    for path in paths[::order]:
        catalog.append(path, dim="time", on_conflict=on_conflict)
    assert values(catalog, "u")[0] == 1
    declare("a.nc", [0, 1], {"u": {1: 2}})
    catalog.append(paths, on_conflict=on_conflict)
    assert values(catalog, "u") == [1, 2]


def test_a_file_keeps_the_labels_at_which_it_has_nothing_yet():
    catalog = vr.Catalog("c.vref")
    catalog.append([declare("a.nc", [0, 1], {}), declare("b.nc", [0, 1], {"u": {0: 1}})], dim="time")
    catalog.drop(sources="a.nc")
    xr.testing.assert_equal(catalog.load().to_xarray(), xr.load_dataset("b.nc"))


@pytest.mark.parametrize("order", [1, -1])
def test_coordinates_come_from_the_file_that_has_data_and_else_from_any(order):
    paths = [declare("a.nc", [0, 1, 2], {"u": {0: 1}}), declare("b.nc", [0, 1, 2], {"u": {1: 2}})]
    for path, name, heights in [("a.nc", "h", [10, np.nan, 12]), ("b.nc", "h", [np.nan, 11, 12]), ("b.nc", "k", 5)]:
        with editing(path) as file:
            file.createVariable(name, "f8", ("time",))[:] = heights
            file["u"].coordinates = "h k"
    catalog = vr.Catalog("c.vref")
    for path in paths[::order]:
        catalog.append(path, dim="time")
    assert (values(catalog, "h"), values(catalog, "k")) == ([10, 11, 12], [5, 5, 5])


def test_leaving_out_what_a_correction_has_written_leaves_the_rest_alone():
    paths = [declare("a.nc", [0], {"u": {0: 1}, "v": {0: 2}}), declare("b.nc", [0], {"v": {0: 9}})]
    assert values(vr.combine(paths, dim="time", on_conflict="replace", drop_variables=["v"]), "u") == [1]


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
def test_a_file_that_is_filled_in_keeps_its_corrections_and_drops(on_conflict):
    catalog = vr.Catalog("c.vref")
    declare("a.nc", [0, 1, 2], {"u": {0: 1, 1: 2}})
    catalog.append(["a.nc", declare("b.nc", [1, 2], {"u": {1: 9}})], dim="time", on_conflict="replace")
    catalog.drop(before="2020-01-02")
    with editing("a.nc") as file:
        file["u"][2], file["v"][1:] = 3, [4, 5]
    catalog.append("*.nc", on_conflict=on_conflict)
    assert both(catalog) == ([9, 3], [4, 5])


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"u": {0: 1}, "v": {0: np.nan}}, {}),
        ({"v": {1: 1}}, {"chunk": 2}),
        ({"u": {0: 1}}, {"format": "NETCDF3_CLASSIC"}),
    ],
    ids=["stored NaN", "part of a chunk", "netCDF3"],
)
def test_what_counts_as_written(written, options):
    paths = [declare("a.nc", [0], {"v": {0: 5}}), declare("b.nc", [0, 1], written, **options)]
    with pytest.raises(vr.CombineError, match=r"'v' at time=2020-01-01.*already holds"):
        vr.combine(paths, dim="time")
    replaced = vr.combine(paths, dim="time", on_conflict="replace").to_xarray()
    xr.testing.assert_equal(replaced, xr.load_dataset("b.nc"))


def runs(path, written, *, days=(0, 1), steps=(0, 6, 12), fill=np.nan):
    """A file of several runs whose steps are no combine dimension. Each written field has the number of its file."""
    with netCDF4.Dataset(f"{path}.nc", "w") as file:
        for dim, labels in {"time": days, "step": steps, "y": [0, 1], "x": [0, 1]}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "i4", (dim,))[:] = labels
        file["time"].units = UNITS
        file.createVariable("v", "f4", ("time", "step", "y", "x"), fill_value=fill, chunksizes=(1, 1, 1, 2))
        for day, step, *rows in written:
            file["v"][(days.index(day), steps.index(step), *rows)] = path
    return f"{path}.nc"


@pytest.mark.parametrize("fill", [np.nan, None])
@pytest.mark.parametrize("order", [{}, {"days": (1, 0)}, {"steps": (12, 6, 0)}], ids=["alike", "days", "steps"])
def test_a_correction_takes_away_no_field_for_which_it_has_nothing(order, fill):
    held = [(0, 0), (0, 6), (0, 12), (1, 0), (1, 6)]
    paths = [runs(1, held, fill=fill), runs(2, [*held[:-1], (1, 12)], fill=fill, **order)]
    with pytest.raises(
        vr.CombineError, match=r"(?s)1\.nc by that of .*2\.nc, which lacks it at step=6.*dim=\['time', 'step'\]"
    ):
        vr.combine(paths, dim="time", on_conflict="replace")
    merged = vr.combine(paths, dim=["time", "step"], on_conflict="replace").to_xarray()
    assert merged["v"][..., 0, 0].values.tolist() == [[2, 2, 2], [2, 1, 2]]

    only_one_row_of_each = runs(2, [(day, step, 0) for day, step in held], fill=fill, **order)
    replaced = vr.combine([paths[0], only_one_row_of_each], dim="time", on_conflict="replace").to_xarray()
    xr.testing.assert_equal(replaced, xr.load_dataset("2.nc").sortby("time"))


def test_netcdfs_default_fill_replaces_no_value():
    paths = [declare("a.nc", [0], {"v": {0: 5}}, fill=None), declare("b.nc", [0, 1], {"u": {0: 1}}, fill=None)]
    merged = vr.combine(paths, dim="time", on_conflict="replace")
    assert values(merged, "v") == [5, float(xr.load_dataset("b.nc")["v"][1])]
    assert values(merged, "u")[0] == 1


def test_the_export_of_a_partial_correction_is_read_but_not_split():
    old = declare("a.nc", [0, 1, 2], {name: {0: 1, 1: 2, 2: 3} for name in "uv"})
    vr.combine([old, declare("b.nc", [1], {"v": {1: 9}})], dim="time", on_conflict="replace").to_json("c.json")
    assert both(vr.load("c.json")) == ([1, 2, 3], [1, 9, 3])
    with pytest.raises(vr.CombineError, match=r"'v' comes from .* partial correction\.\n  - Combine the data files"):
        vr.combine("c.json", dim="time")


def test_a_zarr_store_leaves_out_chunks_that_it_has():
    old = declare("a.nc", [0, 1], {"u": {0: 1, 1: 2}, "v": {0: 3, 1: 4}})
    new = xr.load_dataset(old).drop_encoding().where(lambda dataset: dataset < 4)
    new.to_zarr("b.zarr", encoding={"v": {"chunks": (1,)}}, consolidated=False)
    xr.testing.assert_equal(vr.combine([old, "b.zarr"], dim="time", on_conflict="replace").to_xarray(), new)


def tile(path, ys, xs, written, chunks, dims=("y", "x")):
    """`written` has the value of some chunks, by variable and position in the grid."""
    with netCDF4.Dataset(path, "w") as file:
        for dim, labels in zip(dims, (ys, xs), strict=True):
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", (dim,))[:] = labels
        for name in "uv":
            file.createVariable(name, "f4", dims, fill_value=np.nan, chunksizes=chunks, zlib=True)
        for (name, *corner), value in written.items():
            file[name][tuple(slice(at * n, (at + 1) * n) for at, n in zip(corner, chunks, strict=True))] = value
    return str(path)


@given(data=st.data(), on_conflict=st.sampled_from(["skip", "replace"]))
@settings(max_examples=settings().max_examples // 2)
def test_tiles_with_holes_equal_combine_first(tmp_path_factory, data, on_conflict):
    folder, paths = tmp_path_factory.mktemp("tiles"), []
    dims = ["level", "sample"]  # along which labels may interleave, as those of a map may not
    runs = st.builds(lambda *at: list(range(9)[slice(*at)]), st.integers(2, 5), st.none(), st.sampled_from([1, -1, 2]))
    for number in range(data.draw(st.integers(2, 4))):
        ys, xs, chunks = data.draw(runs), data.draw(runs), data.draw(st.sampled_from([(1, 2), (2, 1), (2, 2)]))
        grid = list(itertools.product("uv", range(-(-len(ys) // chunks[0])), range(-(-len(xs) // chunks[1]))))
        some = data.draw(st.lists(st.sampled_from(grid), min_size=1, unique=True))
        written = {at: 100 * number + grid.index(at) for at in some}
        paths.append(tile(folder / f"{number}.nc", ys, xs, written, chunks, dims))
    expected, *others = map(xr.load_dataset, paths if on_conflict == "skip" else paths[::-1])
    for other in others:
        expected = expected.combine_first(other)
    expected, catalog = expected.sortby(dims), vr.Catalog(folder / "catalog")
    for path in paths:
        catalog.append(path, dim=dims, on_conflict=on_conflict)
    xr.testing.assert_equal(catalog.load().to_xarray(), expected)
    xr.testing.assert_equal(vr.combine(paths, dim=dims, on_conflict=on_conflict).to_xarray(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("step", [1, -1], ids=["ascending", "descending"])
def test_four_large_tiles_take_little_memory(step):
    side, grid = 3600, list(itertools.product("u", range(4), range(4)))
    for row, column in np.ndindex(2, 2):
        ys, xs = np.arange(side)[::step] + side * row, np.arange(side) + side * column
        tile(f"{row}{column}.nc", ys, xs, dict.fromkeys(grid, 2 * row + column), (900, 900))
    code = "virtualref.Catalog('c.vref').append('*.nc', dim=['y', 'x']); xarray.open_dataset('c.vref')"
    before, after = peak_megabytes(
        "import virtualref, xarray; virtualref.Catalog, xarray.backends.list_engines()", code
    )
    assert after - before < 80
    corners = xr.open_dataset("c.vref", engine="virtualref")["u"][side - 1 : side + 1, side - 1 : side + 1]
    assert corners.values.tolist() == [[0, 1], [2, 3]]


def test_files_of_many_lengths_share_their_schema():
    days = np.split(np.arange(78), np.arange(1, 12).cumsum())
    paths = [
        declare(f"{len(own)}.nc", list(own), {"u": dict(zip(own, own, strict=True))}, chunk=len(own)) for own in days
    ]
    references = vr.combine(paths, dim="time")
    assert values(references, "u") == list(range(78))
    assert len(dataset_source(references).table().active_schemas) == 1
