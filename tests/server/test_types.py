"""Each type, name and attribute arrives exactly by both routes, or is visibly left out."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small
from tests.support.files import concatenated
from tests.support.serving import address, by_opendap, by_zarr, get, serving
from virtualref.server.dap import dataset as dap
from virtualref.server.dap import responses
from virtualref.server.dap.names import in_netcdf

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]


def served(paths, **settings):
    vr.Catalog("a.vref").append(paths, **{"dim": "time", **settings})
    return serving("a.vref")


def two_files(data, **options):
    return [small.write(f"{day}.nc", [day], data, **options) for day in (1, 2)]


def test_the_ends_of_every_type():
    data = {
        kind: np.array([np.iinfo(kind).min, 0, np.iinfo(kind).max], kind)
        for kind in ["i1", "u1", "i2", "u2", "i4", "u4"]
    }
    data |= {kind: np.array([np.finfo(kind).tiny, np.nan, -np.inf], kind) for kind in ("f4", "f8")}
    data |= {"i8": np.array([-(2**53), 0, 2**62]), "bool": np.array([True, False, True])}
    paths = two_files({name: (("time", "x"), values[None]) for name, values in data.items()} | {"one": 2.5})
    with served(paths, identical=["one"]) as url:
        for found in (by_zarr(f"{address(url)}.zarr"), by_opendap(f"{address(url)}.dap")):
            xr.testing.assert_identical(found, concatenated(paths, "time"))
        nodes = json.loads(get(f"{address(url)}.zarr/zarr.json").body)["consolidated_metadata"]["metadata"]
    assert all(nodes[name]["fill_value"] not in data[name].tolist() for name in ("i1", "u1", "i2", "u2", "bool"))


def test_clients_need_not_unpack():
    packing = {"scale_factor": np.float32(0.1), "add_offset": np.float32(3), "valid_max": np.int16(99)}
    data = {
        "packed": (("time", "x"), np.int16([[1, -9, -8]]), {**packing, "_FillValue": -9, "missing_value": -8}),
        "unsigned": (("time", "x"), np.int8([[-1, 0, 1]]), {"_Unsigned": "true"}),
        "masked": (("time", "x"), np.int16([[0, 1, 2]]), {"_FillValue": 0, "valid_max": np.int16(5)}),
    }
    with served(paths := two_files(data)) as url, pytest.warns(xr.SerializationWarning):
        expected = concatenated(paths, "time")
        for found in (
            by_zarr(f"{address(url)}.zarr", decode_cf=False),
            by_opendap(f"{address(url)}.dap", decode_cf=False),
        ):
            for name in data:
                np.testing.assert_array_equal(found[name], expected[name])
            assert found["packed"].attrs.keys() <= {"_FillValue", "valid_max"}
            assert found["packed"].attrs["valid_max"] == pytest.approx(12.9)
            assert found["masked"].attrs["valid_max"] == 5


@pytest.mark.parametrize("with_gap", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_default_fill_is_masked_for_netcdf_clients_and_a_number_for_xarray(dtype, with_gap):
    paths = [small.write("1.nc", [1, 2], {"w": ("time", [1, 2])})]
    with small.editing(paths[0]) as file:
        file.createVariable("v", dtype, ("time",))[0] = 7
    if with_gap:
        paths.append(small.write("3.nc", [3], {"w": ("time", [3])}))
    with served(paths) as url:
        vr.Catalog("a.vref").load().to_netcdf("copy.netcdf")
        for route in (f"{address(url)}.dap", "copy.netcdf"):
            with netCDF4.Dataset(route) as file:
                assert file["v"][:].tolist() == ([7, None, None] if with_gap else [7, None])
            np.testing.assert_array_equal(by_opendap(route)["v"][:2], xr.load_dataset(paths[0])["v"])


def test_attributes_name_variables_and_dimensions_as_they_are_served():
    attrs = {"cell_measures": "area: cell.area", "cell_methods": "x.1: mean", "geometry": "POINT (1.5 2)"}
    data = {"v": (("time", "x.1"), [[1.0]], attrs), "cell.area": ("x.1", [2.0])}
    with served(two_files(data)) as url, netCDF4.Dataset(f"{address(url)}.dap") as file:
        assert file[file["v"].cell_measures.split()[1]][:].tolist() == [2]
        assert file["v"].cell_methods == f"{file['v'].dimensions[1]}: mean"
        assert file["v"].geometry == attrs["geometry"]


def test_what_dap2_lacks_is_left_out_visibly():
    for release in (1, 2):
        odd = {"id": [2**53 + 1], "z": [1j], "record": np.zeros(1, "i4,f8"), "none": np.zeros((1, 0))}
        small.write_hdf5(f"{release}.h5", release, fine=[2**53], half=np.float16([0.1]), **odd, **{"g/v": [release]})
    with served("*.h5", dim="release") as url:
        found, whole = by_opendap(f"{address(url)}.dap"), by_zarr(f"{address(url)}.zarr")
        assert by_opendap(f"{address(url)}.dap", "g")["v"].values.tolist() == [[1], [2]]
        assert "DAP2 has no 64-bit integers" in get(f"{url}/").body.decode()
    assert found.keys() == {"fine", "half"} and found["half"][0, 0] == np.float16(0.1) == whole["half"][0, 0]
    assert {line.split(":")[0] for line in found.attrs["virtualref_left_out"].splitlines()} == {*odd, "g"}
    assert whole["id"].values.tolist() == [[2**53 + 1]] * 2 and whole["z"][0, 0] == 1j


def test_what_is_too_much_to_look_at_is_checked_as_it_is_read(monkeypatch):
    monkeypatch.setattr(dap, "_SMALL_VALUES", 1)
    data = {"id": np.array([[7, 2**53 + 1]]), "text": np.array([["short", "x" * 257]], object)}
    data["path"] = np.array([[b"a", b"C:\\new"]])
    with served(two_files({name: (("time", "x"), values) for name, values in data.items()})) as url:
        with netCDF4.Dataset(f"{address(url)}.dap#noprefetch") as remote:
            assert remote["id"][:, 0].tolist() == [7, 7] and remote["text"][:, :1].tolist() == [["short"]] * 2
        for name in data:
            refused = get(f"{address(url)}.dap.dods?{name}")
            assert refused.status == 501 and b"Read it as Zarr" in refused.body


def test_the_integer_that_r_takes_for_missing(monkeypatch):
    data = {"low": np.int32([[1, -(2**31)]]), "plain": np.int32([[1, 1 - 2**31]])}
    with served(two_files({name: (("time", "x"), values) for name, values in data.items()})) as url:
        found = by_opendap(f"{address(url)}.dap")
    assert (found["low"].dtype, found["plain"].dtype) == ("f8", "i4")
    assert found["low"].values.tolist() == [[1, -(2**31)]] * 2

    monkeypatch.setattr(dap, "_SMALL_VALUES", 1)
    with serving("a.vref") as url:
        assert get(f"{address(url)}.dap.dods?low[0:1][0],plain").status == 200
        refused = get(f"{address(url)}.dap.dods?low")
    assert refused.status == 501 and b"Read it as Zarr" in refused.body


def test_no_attribute_says_where_the_sources_lie(here):
    (folder := here / "my archive").mkdir()
    (here / "link").symlink_to(folder)
    attrs = {
        "history": f"ncks -O {folder}/raw/1.nc {here}/link/1.nc; cdo remap,{folder}/grid.txt file://{folder}/1.nc",
        "inputs": [f"{folder}/a.nc", f"read from {folder}."],
        "origin": "https://me:hunter2@example.org/a.nc?token=hunter2",
        "kept": f"m/s, see https://example.org/doc and /scratch/run/a.nc or {here}/link2/a.nc",
    }
    data = {"v": (("time", "y", "x"), [[[1.0]]], {**attrs, "units": f"as in {folder}/units.txt"})}
    with served(small.write(here / "link/1.nc", [1], data, attrs=attrs)) as url:
        datasets = [by_zarr(f"{address(url)}.zarr"), by_opendap(f"{address(url)}.dap")]
        page = get(f"{url}/").body.decode()
    assert "my archive" not in page and "hunter2" not in page and "/link/" not in page
    for found in (*datasets, *(dataset["v"] for dataset in datasets)):
        assert found.attrs["history"] == "ncks -O *** ***; cdo remap,*** file://***"
        assert "my archive" not in str(found.attrs["inputs"]) and "read from ***." in str(found.attrs["inputs"])
        assert found.attrs["origin"] == "https://***@example.org/a.nc?token=***"
        assert found.attrs["kept"] == attrs["kept"]


def test_text():
    data = {"long": ("time", np.array(["é" * 99], object)), "chars": ("time", np.array([b"ab"])), "one": "x"}
    paths = [*two_files(data), small.write("3.nc", [3], {name: data[name] for name in ("chars", "one")})]
    with served(paths, identical=["one"]) as url:
        for found in (by_zarr(f"{address(url)}.zarr"), by_opendap(f"{address(url)}.dap")):
            assert found["long"].values[:2].tolist() == ["é" * 99] * 2 and found["long"].isnull()[2]
            assert found["chars"].values.tolist() == [b"ab"] * 3 and found["one"] == "x"


def test_text_that_netcdf_clients_would_alter():
    data = {"path": np.array(["C:\\new"], object), "nul": np.array([b"a\0b"]), "fine": np.array([b'"a"\n'])}
    paths = two_files({name: ("time", values) for name, values in data.items()})
    with served(paths) as url:
        found = by_opendap(f"{address(url)}.dap")
        xr.testing.assert_equal(by_zarr(f"{address(url)}.zarr"), concatenated(paths, "time"))
    assert list(found) == ["fine"] and found["fine"][0] == b'"a"\n'
    assert found.attrs["virtualref_left_out"].count("backslash") == 2


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_times_in_drifting_units_with_a_gap(calendar):
    def times(number, units):
        return {"v": ("time", [1.0]), "seen": ("time", [number], {"units": units, "calendar": calendar})}

    paths = [
        small.write("1.nc", [1], times(1500, "milliseconds since 2020-01-01"), calendar=calendar),
        small.write(
            "2.nc", [50], times(3, "hours since 1999-01-01"), units="hours since 2020-01-01", calendar=calendar
        ),
        small.write("3.nc", [3], calendar=calendar),
    ]
    with served(paths) as url:
        expected = vr.load("a.vref").to_xarray()
        for found in (by_zarr(f"{address(url)}.zarr"), by_opendap(f"{address(url)}.dap")):
            if calendar == "360_day":
                assert found.attrs["virtualref_left_out"].startswith("seen: ")
            xr.testing.assert_equal(found, expected if calendar == "standard" else expected.drop_vars("seen"))


def test_times_that_no_float_equals_are_text():
    ticks = [1_700_000_000_000_000_001, 1_800_000_000_000_000_003]
    for tick in ticks:
        time = ("time", [tick], {"units": "nanoseconds since 1970-01-01", "bounds": "ends"})
        small.write(f"{tick}.nc", None, {"v": ("time", [1]), "ends": (("time", "n"), [[0, 2**60]])}, {"time": time})
    with served("*.nc") as url:
        np.testing.assert_array_equal(by_opendap(f"{address(url)}.dap")["ends"], np.array([[0, 2**60]] * 2, "M8[ns]"))
        assert by_opendap(f"{address(url)}.dap")["time"].values.astype("M8[ns]").view("i8").tolist() == ticks
        assert by_zarr(f"{address(url)}.zarr")["time"].values.view("i8").tolist() == ticks


def test_a_group_has_the_coordinates_above_it():
    for path in two_files({"v": ("time", [0.0])}, coords={"x": [10.0, 20.0]}):
        with small.editing(path) as file:
            file.createVariable("a b/c.d/w", "f8", ("time", "x"))[:] = [[1, 2]]
    with served("*.nc") as url:
        found = by_opendap(f"{address(url)}.dap", "a%20b/c.d")
        assert found["w"].sel(x=20).values.tolist() == [2, 2] and found["time"].dt.day.values.tolist() == [2, 3]
        np.testing.assert_array_equal(by_zarr(f"{address(url)}.zarr", "a b/c.d")["w"], found["w"])


@pytest.mark.parametrize("second", [[10.0, 20.0], [20.0, 10.0]])
def test_a_group_s_own_dimension_gets_no_other_s_labels(second):
    for day, labels in enumerate([[10.0, 20.0], second]):
        with small.editing(small.write(f"{day}.nc", [day], coords={"x": labels})) as file:
            file.createGroup("g?").createDimension("x", 2)
            file.createGroup("g").createDimension("x", 2)
            file.createVariable("g/w", "f8", ("time", "x"))[:] = [[1, 2]]
    with served("*.nc") as url:
        assert "x" not in by_opendap(f"{address(url)}.dap", "g").coords
        assert "add /g%3F to" in by_opendap(f"{address(url)}.dap").attrs["virtualref_left_out"]
        group = by_zarr(f"{address(url)}.zarr", "g")
    assert ("w" in group) == (second[0] == 10) != ("virtualref_left_out" in group.attrs)


NAMES = {
    "a b": "a%20b",
    "a.b[0],c&d": "a%2Eb%5B0%5D%2Cc%26d",
    "é": "_%C3%A9",
    "Grid": "Grid",
    "2t": "2t",
    "x};y": "x%7D%3By",
    "rain_global": "rain_global_",
    "DODS": "_DODS",
    'it\'s "a"*~!': 'it\'s%20"a"*~!',
    "50%41?": "50%2541%3F",
}


def test_names():
    data = {name: ("time", [float(number)], {name: name}) for number, name in enumerate([*NAMES, "é" * 99])}
    paths = two_files(data, coords={"z.0": 2.0})
    with served(paths, identical=["z.0"]) as url:
        found, whole = by_opendap(f"{address(url)}.dap"), by_zarr(f"{address(url)}.zarr")
    for number, (name, spelled) in enumerate(NAMES.items()):
        assert in_netcdf(name) == spelled
        assert found[spelled].values.tolist() == [number] * 2 and list(found[spelled].attrs.values()) == [name]
    assert len(found) == len(data) == len(whole) + 1 and "z%2E0" in found.coords
    assert whole.attrs["virtualref_left_out"].startswith("50%41?: ") and whole["a.b[0],c&d"][0] == 1


def test_a_name_that_is_kept_wins_over_one_that_is_changed():
    with served(two_files({"t_global_": ("time", [1.0]), "t_global": ("time", [2.0])})) as url:
        found = by_opendap(f"{address(url)}.dap")
    assert found["t_global_"][0] == 1 and found.attrs["virtualref_left_out"].startswith("t_global: another")


def test_attributes():
    text = 'a "quote", a \\n, a \\"; }\nData:\n# é <b>\\'
    attrs = {
        "text": text,
        "f4": np.float32(0.1),
        "f8": 1 / 3,
        "tiny": 5e-324,
        "list": [1.5, 2],
        "u4": np.uint32(2**32 - 1),
    }
    attrs |= {"i8": 2**40, "byte": np.uint8(200), "empty": ""}
    paths = two_files({"v": ("time", [0.0], attrs)}, attrs=attrs | {"nan": np.nan, "inf": -np.inf, "id": 2**53 + 1})
    with h5py.File(paths[0], "a") as file:
        file.attrs["nul"] = np.bytes_(b"a\0b")
    with served(paths) as url:
        found, whole = by_opendap(f"{address(url)}.dap"), by_zarr(f"{address(url)}.zarr")
        json.loads(get(f"{address(url)}.zarr/zarr.json").body, parse_constant=pytest.fail)
    for one in (found, found["v"], whole, whole["v"]):
        np.testing.assert_equal({name: one.attrs[name] for name in attrs}, attrs)
    np.testing.assert_equal([found.attrs[name] for name in ("nan", "inf", "id")], [np.nan, -np.inf, str(2**53 + 1)])
    assert [whole.attrs[name] for name in ("nan", "inf", "id")] == ["NaN", "-Infinity", 2**53 + 1]


def test_a_reply_of_many_blocks(monkeypatch):
    """It is long enough to wait on the disk, and its last file fails it before anything is sent."""
    monkeypatch.setattr(responses, "BLOCK_BYTES", 1 << 20)
    values = np.arange(2 * 7 * 300 * 200, dtype="f8").reshape(2, 7, 300, 200)
    paths = [small.write(f"{day}.nc", [day], {"v": (("time", *"zyx"), values[[day]])}) for day in (0, 1)]
    with served(paths) as url:
        np.testing.assert_array_equal(by_opendap(f"{address(url)}.dap")["v"], values)
        np.testing.assert_array_equal(by_zarr(f"{address(url)}.zarr")["v"], values)
        assert (
            get(f"{address(url)}.dap.dods?v", Range="bytes=-5000000").body == values.astype(">f8").tobytes()[-5000000:]
        )
        small.write(paths[1], [5])
        assert get(f"{address(url)}.dap.dods?v").status == 500
