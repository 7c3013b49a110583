"""Overlaps, merges, several dimensions, and which variables gain one."""

import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support.errors import raises
from tests.support.files import CORPUS, START, concatenated, forecast, needs_corpus, opened, release_file, write

SERIES = json.loads((CORPUS / "series/series.json").read_text()) if CORPUS.is_dir() else []


@needs_corpus
@pytest.mark.parametrize("series", SERIES, ids=lambda series: series["name"])
def test_real_series(series):
    paths, dim = [CORPUS / "series" / series["name"] / name for name in series["files"]], series["dim"]
    expected = concatenated(paths, dim, sort=False)
    if series["name"] != "nemo-sst-monthly":
        xr.testing.assert_identical(vr.combine(paths[::-1], dim=dim).to_xarray(), expected)
        return
    with pytest.raises(vr.CombineError, match="already holds"):
        vr.combine(paths, dim=dim)
    xr.testing.assert_identical(vr.combine(paths, dim=dim, label="index").to_xarray(), expected)
    by_time = vr.combine(paths[::-1], dim=dim, label="var:time_centered").to_xarray()
    xr.testing.assert_equal(by_time, expected.assign_coords({dim: expected["time_centered"].values}))


@given(
    files=st.lists(
        st.tuples(st.lists(st.integers(0, 5), min_size=1, max_size=4, unique=True), st.sampled_from(["u", "v", "uv"])),
        min_size=2,
        max_size=5,
    ),
    on_conflict=st.sampled_from(["skip", "replace", "error"]),
)
@settings(max_examples=settings().max_examples // 2)
def test_overlaps_are_settled_label_by_label(tmp_path_factory, files, on_conflict):
    folder, parts, cells, clash = tmp_path_factory.mktemp("overlaps"), [], {}, False
    for seed, (releases, variables) in enumerate(files):
        parts.append(forecast(releases, variables=variables, seed=seed))
        for name in variables:
            for release in parts[-1]["release"].values:
                clash |= (name, release) in cells
                if on_conflict == "replace" or (name, release) not in cells:
                    cells[name, release] = parts[-1][[name]].sel(release=[release])
    paths = [write(part, folder / f"{number}.nc", chunks=(2, 2, 3, 4)) for number, part in enumerate(parts)]
    if clash and on_conflict == "error":
        with pytest.raises(vr.CombineError, match="already holds"):
            vr.combine(paths)
        return
    expected = xr.merge(cells.values(), join="outer", compat="no_conflicts")
    xr.testing.assert_equal(vr.combine(paths, on_conflict=on_conflict).to_xarray(), expected)
    catalog = vr.Catalog(folder / "catalog")
    for path in paths:
        catalog.append(path, on_conflict=on_conflict)
    xr.testing.assert_equal(catalog.load().to_xarray(chunks={"step": -1, "lat": -1, "lon": -1}), expected)


@given(data=st.data())
@settings(max_examples=settings().max_examples * 3 // 8)
def test_several_dimensions(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("members")
    whole = xr.concat([forecast(range(4), seed=member) for member in range(3)], xr.DataArray([0, 1, 2], dims="member"))
    whole = whole.transpose("release", "member", ...).assign_coords(
        weight=("member", [0.5, 0.25, 0.125]), issued=whole.release + np.timedelta64(1, "h")
    )
    rows, columns = (
        data.draw(st.sampled_from(cuts))
        for cuts in ([[[0], [1], [2], [3]], [[0, 1], [2, 3]], [[0, 2], [1, 3]]], [[[0], [1], [2]], [[0, 1], [2]]])
    )
    blocks = data.draw(st.lists(st.sampled_from([(r, c) for r in rows for c in columns]), min_size=1, unique_by=str))
    parts = [whole.isel(release=releases, member=members) for releases, members in blocks]
    paths = [write(part, folder / f"{number}.nc") for number, part in enumerate(parts)]
    expected = xr.merge(parts, join="outer", compat="no_conflicts").sortby("release")
    references = vr.combine(paths[0], dim=["release", "member"])
    for path in paths[1:]:
        references = references.append(path)
    xr.testing.assert_equal(references.to_xarray(), expected)
    xr.testing.assert_equal(vr.combine(paths, dim=["release", "member"]).to_xarray(chunks={}), expected)


def test_members_from_names_and_combining_in_two_steps(tmp_path):
    parts = {(r, m): forecast(r, seed=m) for r in range(2) for m in (1, 2)}
    paths = {key: write(part, tmp_path / f"r{key[0]}_m{key[1]}.nc") for key, part in parts.items()}
    members = xr.DataArray([1, 2], dims="member")
    expected = xr.concat([xr.concat([parts[r, m] for r in range(2)], "release") for m in (1, 2)], members)
    label = {"member": r"regex:_m(\d)"}
    xr.testing.assert_equal(vr.combine(tmp_path, dim=["release", "member"], label=label).to_xarray(), expected)
    by_member = [vr.combine([paths[r, m] for r in range(2)]) for m in (1, 2)]
    xr.testing.assert_equal(vr.combine(by_member, dim="member", label=label).to_xarray(), expected)


def test_sources_of_every_kind_mix(tmp_path):
    paths = [release_file(tmp_path / "abcde"[number], number) for number in range(5)]
    sources = [vr.scan(paths[4]), tmp_path / "a", str(tmp_path / "b/*.nc"), vr.combine(paths[2:4])]
    xr.testing.assert_identical(vr.combine(sources).to_xarray(), concatenated(paths))
    xr.testing.assert_identical(vr.scan(paths[0]).append(paths[1:]).to_xarray(), concatenated(paths))
    with pytest.raises(vr.CombineError, match="keeps those labels"):
        vr.combine(sources, label="index")
    with pytest.raises(vr.ScanError, match=r"\*\.h5 matches no file"):
        vr.combine([paths[0], tmp_path / "*.h5"])


def test_which_variables_gain_a_dimension_that_the_files_lack(tmp_path):
    def part(number):
        dataset = forecast(number).isel(release=0)
        valid = dataset.release + dataset.step * np.timedelta64(1, "h")
        dataset = dataset.assign_coords(valid_time=valid.assign_attrs(bounds="valid_bounds"), height=2.0)
        dataset["valid_time"].encoding["units"] = f"hours since 2024-01-0{number + 1}"
        dataset["t2m"].attrs["grid_mapping"], dataset["lat"].attrs["bounds"] = "crs", "lat_bounds"
        bounds = {
            "valid_bounds": (("step", "two"), np.stack([valid, valid], 1)),
            "lat_bounds": (("lat", "two"), np.ones((5, 2))),
        }
        return dataset.assign(crs=0, quality=number, **bounds)

    paths = [write(part(number), tmp_path / f"{number}.nc") for number in range(2)]
    expected = xr.concat(map(opened, paths), "release", compat="equals", data_vars="all", coords=["valid_time"])
    expected = expected.assign({name: expected[name].isel(release=0, drop=True) for name in ("crs", "lat_bounds")})
    xr.testing.assert_identical(vr.combine(paths).to_xarray(), expected)


def test_expand_and_ragged_with_each_files_own_coordinate(tmp_path):
    parts = [
        xr.Dataset({"v": ("time", np.arange(n, dtype="u2"))}, {"time": START + np.arange(n) * n * 10**9})
        for n in (2, 4, 3)
    ]
    paths = [write(part, tmp_path / f"s{number}.nc") for number, part in enumerate(parts)]
    with pytest.raises(vr.CombineError, match=r"expand=\['time'\]"):
        vr.combine(paths, dim="sample", label="index", ragged="time")
    ours = vr.combine(paths, dim="sample", label="index", ragged="time", expand="time").to_xarray()
    for number, part in enumerate(parts):
        padded = part.pad(time=(0, 4 - part.sizes["time"]))
        np.testing.assert_array_equal(ours["v"][number].values, padded["v"].values.astype("f4"), strict=True)
        np.testing.assert_array_equal(ours["time"].values[number], padded["time"].values)


@pytest.mark.parametrize("large", [False, True], ids=["held by value", "by reference"])
def test_a_static_variable_that_starts_to_change(tmp_path, large):
    shape = (1, 200, 200) if large else (1, 3, 3)
    parts = [
        forecast(number, shape=shape).assign_coords(height=(("lat", "lon"), np.full(shape[1:], number // 2)))
        for number in range(3)
    ]
    paths = [write(part, tmp_path / f"{number}.nc") for number, part in enumerate(parts)]
    references = vr.combine(paths[:2])
    with pytest.raises(vr.CombineError, match=r"'height'.* is 1 at .*2\.nc but 0 in .*0\.nc"):
        references.append(paths[2])
    xr.testing.assert_identical(
        references.append(paths[2], identical="height").to_xarray()["height"], parts[0]["height"]
    )
    expanded = references.append(paths[2], expand="height").to_xarray()
    xr.testing.assert_identical(expanded, xr.concat(parts, "release", data_vars="minimal", coords=["height"]))


def test_an_append_compares_static_variables_without_opening_old_files(tmp_path):
    parts = [forecast(number).assign(mask=(("lat", "lon"), np.eye(5, 6))) for number in range(2)]
    paths = [write(part, tmp_path / f"{number}.nc", zlib=bool(number)) for number, part in enumerate(parts)]
    references = vr.combine(paths[0])
    (tmp_path / "0.nc").rename(tmp_path / "away")
    references = references.append(paths[1])
    (tmp_path / "away").rename(paths[0])
    xr.testing.assert_identical(references.to_xarray(), concatenated(paths))


def test_static_floats_may_differ_by_the_rounding_of_the_narrower(tmp_path):
    lat = np.linspace(0.1, 0.9, 5)
    paths = [
        write(forecast(n).assign_coords(lat=values), tmp_path / f"{n}.nc")
        for n, values in enumerate([lat.astype("f4"), lat, lat + 1e-12])
    ]
    np.testing.assert_array_equal(vr.combine(paths[:2]).to_xarray()["lat"].values, lat.astype("f4"), strict=True)
    with pytest.raises(vr.CombineError, match="'lat'"):
        vr.combine(paths)


def test_files_of_one_release_must_agree_on_what_they_share(tmp_path):
    def part(name, hours):
        return write(
            forecast(0, variables=name).assign_coords(issued=("release", [START + np.timedelta64(hours, "h")])),
            tmp_path / f"{name}.nc",
        )

    assert set(vr.combine([part("u", 1), part("v", 1)]).to_xarray()) == {"u", "v"}
    with pytest.raises(vr.CombineError, match=r"'issued'.*02:00.*w\.nc.*01:00.*u\.nc"):
        vr.combine([part("u", 1), part("w", 2)])


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.int16(3), {}),
        (np.int64(3), {}),
        (True, {}),
        ("text", {}),
        (np.bytes_(b"ab"), {}),
        (START, {}),
        (np.timedelta64(5, "ns"), {}),
        (7, {"units": "days since 2000-01-01", "calendar": "360_day"}),
    ],
    ids=repr,
)
@pytest.mark.parametrize("absent", [0, 2])
def test_an_absent_variable_of_any_type_is_missing(tmp_path, values, attrs, absent):
    parts = [
        forecast(n) if n == absent else forecast(n).assign(extra=("release", np.array([values]), attrs))
        for n in range(3)
    ]
    paths = [write(part, tmp_path / f"{number}.nc") for number, part in enumerate(parts)]
    ours = vr.combine(paths).to_xarray()["extra"]
    assert list(ours.isnull()) == [n == absent for n in range(3)]
    assert ours.values[1] == opened(paths[1])["extra"].values[0]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize("other", [{}, {"id": ("release", [0.5])}], ids=["a gap", "a float"])
def test_a_promotion_that_would_lose_a_value_is_refused(tmp_path, order, other):
    paths = [
        write(forecast(0).assign(id=("release", [2**53 + 1])), tmp_path / "a.nc"),
        write(forecast(1).assign(other), tmp_path / "b.nc"),
    ]
    with raises("lossy-conversion", r"'id'.*b\.nc.*a\.nc.*9007199254740993.*drop_variables", kind=vr.CombineError):
        vr.combine(paths[order[0]]).append(paths[order[1]])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.assign(t2m=d.t2m.isel(step=0, drop=True)), "dimensions"),
        (lambda d: d.assign(t2m=d.t2m.astype(str)), "strings.*numbers"),
        (lambda d: d.assign(t2m=d.t2m.assign_attrs(units="days since 2000-01-01")), "times.*numbers"),
        (lambda d: d.assign(t2m=d.t2m.isel(release=0, drop=True)), "expand"),
    ],
)
def test_incompatible_dimensions_or_types_are_refused(tmp_path, edit, message):
    paths = [release_file(tmp_path, 0), write(edit(forecast(1)), tmp_path / "other.nc")]
    with raises("structure-differs", f"'t2m'.*{message}", kind=vr.CombineError):
        vr.combine(paths)


def test_stored_values_show_only_where_all_files_encode_alike(tmp_path):
    packed = {"dtype": "i2", "scale_factor": np.float32(0.125), "_FillValue": -1}
    paths = [
        write(forecast(n), tmp_path / f"{n}.nc", **{**packed, "scale_factor": np.float32(0.125 / (1 + n // 2))})
        for n in range(3)
    ]
    xr.testing.assert_identical(
        vr.combine(paths[:2]).to_xarray(decode_cf=False), concatenated(paths[:2], decode_cf=False)
    )
    xr.testing.assert_identical(
        vr.combine(paths).to_xarray(decode_cf=False)["t2m"].variable, concatenated(paths)["t2m"].variable
    )


def test_the_first_file_added_fixes_attributes_and_orientation(tmp_path):
    turned = forecast(1).isel(lat=slice(None, None, -1)).transpose(..., "lon", "lat").assign_attrs(title="turned")
    paths = [write(forecast(0).assign_attrs(title="plain"), tmp_path / "0.nc"), write(turned, tmp_path / "1.nc")]
    xr.testing.assert_identical(vr.combine(paths[::-1]).to_xarray().isel(release=[0]), opened(paths[0]))
    xr.testing.assert_identical(vr.combine(paths[1]).append(paths[0]).to_xarray().isel(release=[1]), opened(paths[1]))


def test_groups(tmp_path):
    paths = [tmp_path / f"{number}.nc" for number in range(2)]
    for number, path in enumerate(paths):
        whole = forecast(number, variables="uv").isel(lat=slice(None, None, -1 if number else 1))
        tree = {
            "/": whole.drop_vars(["u", "v"]),
            "a": whole[["u"]],
            "a/b": whole[["v"]],
            "meta": xr.Dataset({"version": 3}),
        }
        xr.DataTree.from_dict(tree).to_netcdf(path)
    expected = forecast([0, 1], variables="uv")
    tree = xr.open_datatree(vr.combine(paths[::-1]), engine="virtualref")
    xr.testing.assert_identical(tree["a/b"].to_dataset(), expected[["v"]])
    assert tree["meta/version"].values == 3
    for sources in (paths[::-1], [vr.scan(path) for path in paths]):
        only = vr.combine(sources, group="a").to_xarray()
        np.testing.assert_array_equal(only["release"], expected["release"])
        np.testing.assert_array_equal(only["u"], expected["u"])


def test_dask_chunks_follow_the_files(tmp_path):
    layouts = [([0], 1), ([1, 2, 3], 2), ([4, 5], 5)]
    paths = [release_file(tmp_path, releases, chunks=(length, 3, 2, 6)) for releases, length in layouts]
    assert vr.combine(paths).to_xarray(chunks={})["t2m"].chunks == ((1, 2, 1, 2), (3, 1), (2, 2, 1), (6,))
