import itertools
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support.files import concatenated, forecast, write
from tests.support.samples import combine_samples, padded, write_samples
from virtualref.errors import UsageError
from virtualref.read import Reader

CHIP = {"sample": 1, "y": 4, "x": 4, "time": 1}


def cut(variable, origin, size):
    box = {dim: slice(start, start + size[dim]) for dim, start in origin.items()}
    return variable.isel(box, missing_dims="ignore").values


def check_all(windows, variables):
    for number, item in enumerate(windows.__getitems__(range(len(windows)))):
        for name, variable in variables.items():
            np.testing.assert_array_equal(item[name], cut(variable, windows.origin(number), windows.size), strict=True)


@given(data=st.data())
def test_windows_are_those_of_the_grid_that_hold_data(ragged, data):
    refs, oracle = ragged
    band = oracle["B02"].variable
    dims = data.draw(st.sets(st.sampled_from(band.dims), min_size=1))
    size = {dim: data.draw(st.integers(1 + 2 * (dim in "yx"), band.sizes[dim])) for dim in band.dims if dim in dims}
    stride = {dim: data.draw(st.integers(1 + (dim in "yx"), 5)) for dim in size if data.draw(st.booleans())}
    memory = data.draw(st.sampled_from([1, 8000, "1MB"]))
    windows = vr.ml.Windows(refs, size=size, stride=stride, variables=["B02"], max_memory=memory)

    steps = (range(0, band.sizes[dim] - n + 1, stride.get(dim, n)) for dim, n in size.items())
    grid = [dict(zip(size, starts, strict=True)) for starts in itertools.product(*steps)]
    expected = [origin for origin in grid if not np.isnan(cut(band, origin, size)).all()]
    assert [windows.origin(number) for number in range(len(windows))] == expected
    check_all(windows, {"B02": band})
    assert sorted(itertools.chain(*windows.batches(7))) == list(range(len(windows)))


def test_it_is_a_sequence_of_independent_copies(ragged):
    refs, oracle = ragged
    windows = vr.ml.Windows(refs, size={"sample": 1, "time": -1})
    assert len(list(windows)) == len(windows) == 6
    assert list(windows[0]) == ["B02", "B03"]
    windows[-1]["B03"][...] = 0
    np.testing.assert_array_equal(windows[np.int64(-1)]["B03"], oracle["B03"].values[5:])
    assert windows.origin(-2) == {"sample": 4, "time": 0}
    assert windows.__getitems__([]) == []
    for outside in (6, -7, 10**30):
        with pytest.raises(IndexError):
            windows[outside]
    with pytest.raises(TypeError):
        windows[1.5]


def test_dates_and_labels_come_along_without_keeping_padding(ragged):
    refs, oracle = ragged
    names = ["sample", "time", "B03"]
    windows = vr.ml.Windows(refs, size={"sample": 1, "time": 1}, variables=names)
    assert len(windows) == 38
    check_all(windows, {"B03": oracle["B03"].variable, "time": refs.to_xarray()["time"].variable})
    assert (windows[-1]["sample"].item(), windows[-1]["time"][0, 0]) == (5, oracle["time"].values[5, 2])


def test_bands_in_groups_through_a_catalog(tmp_path):
    paths = write_samples(tmp_path / "set", [3, 6], grouped=True, zarr_format=2)
    catalog = vr.Catalog(tmp_path / "set.vref")
    catalog.append(combine_samples(paths), dim="sample", label=r"regex:s(\d+)\.zarr", ragged=["time"], expand=["time"])
    assert vr.ml.Windows(catalog.load(), size=CHIP).variables == ("B02/data", "B03/data")
    windows = pickle.loads(pickle.dumps(vr.ml.Windows(catalog.load(), size=CHIP, variables=["/B03/data"])))
    assert len(windows) == 9 * 4
    check_all(windows, {"/B03/data": padded(paths, "B03")["data"].variable})


@pytest.mark.parametrize("scales", [(0.125, 0.125), (0.125, 0.25)])
def test_packed_values_are_decoded_across_a_change_of_chunks(tmp_path, scales):
    paths = []
    for release, (scale, chunks) in enumerate(zip(scales, [(1, 2, 3, 4), (1, 4, 2, 5)], strict=True)):
        dataset = forecast(release)
        dataset["t2m"][0, 1, 2] = np.nan
        encoding = {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}
        paths.append(write(dataset, tmp_path / f"{release}.nc", chunks=chunks, **encoding))
    windows = vr.ml.Windows(vr.combine(paths), size={"release": 1, "lat": 2, "lon": 3}, stride={"lat": 1})
    assert len(windows) == 2 * 4 * 2
    check_all(windows, {"t2m": concatenated(paths)["t2m"].variable})


def test_text_durations_and_scalars_are_as_xarray_shows_them(tmp_path):
    variables = {"name": ("n", [b"ab", b"c", b"def"]), "lead": ("n", np.arange(3).astype("m8[h]")), "level": 2.5}
    xr.Dataset(variables | {"valid": ("n", [True, False, True])}).to_netcdf(tmp_path / "a.nc")
    oracle = xr.load_dataset(tmp_path / "a.nc")
    windows = vr.ml.Windows(vr.scan(tmp_path / "a.nc"), size={"n": 2}, stride={"n": 1}, variables=list(oracle))
    check_all(windows, {name: oracle[name].variable for name in oracle})


def test_a_batch_is_read_in_one_plan(ragged, monkeypatch):
    windows = vr.ml.Windows(ragged[0], size=CHIP)
    plans, read_many = [], Reader.read_many
    monkeypatch.setattr(Reader, "read_many", lambda *arguments: plans.append(1) or read_many(*arguments))
    assert len(windows.__getitems__(range(0, len(windows), 5))) == 31
    assert len(plans) == 1


def test_a_billion_windows_take_little_memory(tmp_path):
    values = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (1000, 1100, 1100))  # a sparse file
    values[-1, -3:, -3:] = 7
    values.flush()
    refs = vr.scan(tmp_path / "a.npy")
    size = {"dim_0": 1, "dim_1": 3, "dim_2": 3}
    vr.ml.Windows(refs, size=size)  # for the imports
    tracemalloc.start()
    windows = vr.ml.Windows(refs, size=size, stride=dict.fromkeys(size, 1))
    last, peak = windows[-1]["data"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(windows), last.tolist()) == (1000 * 1098 * 1098, [[[7] * 3] * 3])
    assert peak < 10e6


TABLE = {"sample": [1, 2, 0, 1], "y": [4, 0, 1, 3], "x": [0, 0, 2, 4], "time": [11, 5, 4, 3]}
LABELS = {"crop": ["rye", "oat", "flax", "hemp"], "share": [0.5, 1.0, 0.25, 0.0]}


@pytest.mark.parametrize("form", ["dict", "pandas", "indexed", "arrow", "parquet"])
def test_origins_bring_their_labels(ragged, tmp_path, form):
    refs, oracle = ragged
    frame = pd.DataFrame(TABLE | LABELS, index=[7, 3, 9, 1])
    frame.to_parquet(tmp_path / "labels.parquet")
    forms = {"dict": TABLE | LABELS, "pandas": frame, "indexed": frame.set_index("sample")}
    forms |= {"arrow": pa.table(TABLE | LABELS), "parquet": tmp_path / "labels.parquet"}
    windows = vr.ml.Windows(refs, size=CHIP, variables="B03", origins=forms[form])
    kept = [0, 2, 3]  # sample 2 has one date
    assert [windows.origin(number) for number in range(3)] == [{dim: TABLE[dim][n] for dim in TABLE} for n in kept]
    assert [(item["crop"], item["share"]) for item in windows] == [("rye", 0.5), ("flax", 0.25), ("hemp", 0.0)]
    assert list(windows[0]) == ["B03", "crop", "share"]
    check_all(windows, {"B03": oracle["B03"].variable})
    assert sorted(itertools.chain(*windows.batches(2))) == [0, 1, 2]


def test_an_empty_table_gives_no_windows(ragged):
    windows = vr.ml.Windows(ragged[0], size=CHIP, origins={dim: [] for dim in CHIP})
    assert (len(windows), list(windows.batches(4))) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": {}}, "at least one dimension"),
        ({"size": {"z": 1}}, "no data variable has"),
        ({"size": {"y": 1, "z": 1}}, "names 'z'"),
        ({"size": {"y": 9}}, "1 to 8"),
        ({"size": {"y": 0}}, "1 to 8"),
        ({"size": {"y": 2.0}}, "1 to 8"),
        ({"variables": ["B99"]}, "no variable 'B99'"),
        ({"variables": []}, "is empty"),
        ({"stride": {"y": 0}}, "at least 1"),
        ({"stride": {"z": 1}}, "dimensions in `size`"),
        ({"stride": {}, "origins": TABLE}, "only one"),
        ({"max_memory": "lots"}, "max_memory"),
        ({"origins": 3}, "is a int"),
        ({"origins": "absent.parquet"}, "does not exist"),
        ({"origins": {"sample": [0]}}, "no column for"),
        ({"origins": TABLE | {"y": [0]}}, "one length"),
        ({"origins": TABLE | {"y": [0, 5, 0, 0]}}, "row 1 .* 0 to 4"),
        ({"origins": TABLE | {"y": [0, 0, -1, 0]}}, "row 2"),
        ({"origins": TABLE | {"y": [0, 0, 0, np.nan]}}, "row 3"),
        ({"origins": TABLE | {"y": list("abcd")}}, "not labels"),
        ({"origins": TABLE | {"B02": [0] * 4}}, "both a variable and a column"),
        ({"origins": TABLE, "size": {"sample": 1}}, "span whole"),
    ],
)
def test_wrong_arguments_are_named(ragged, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        vr.ml.Windows(ragged[0], **{"size": CHIP} | arguments)


def test_torch_is_not_imported():
    subprocess.run([sys.executable, "-c", "import sys, virtualref.ml; assert 'torch' not in sys.modules"], check=True)
