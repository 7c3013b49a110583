"""Imported references: loading, going into an archive, and what happens when their files change."""

import copy
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support import stock
from tests.support.errors import raises
from tests.support.files import concatenated, forecast, opened, release_file, write
from tests.support.kerchunk import STATIC, assert_same, combined, saved, series, single, touch
from virtualref.errors import UsageError

NEW_CHUNKS = (1, 4, 5, 3)


@pytest.fixture
def files(tmp_path):
    return series(tmp_path / "data")


@pytest.fixture
def combined_json(tmp_path, files):
    return saved(combined(files), tmp_path / "combined.json")


def later(tmp_path, releases=(3, 4)):
    return series(tmp_path / "data", releases, chunks=NEW_CHUNKS)


def served(references, tmp_path, http):
    """The same references, to the files as the server has them."""
    refs = references["refs"].items()
    return {k: [v[0].replace(str(tmp_path), http.url), *v[1:]] if isinstance(v, list) else v for k, v in refs}


# What is at a URL


def test_a_data_file_is_scanned_by_the_engine_but_not_by_load(tmp_path, files):
    for path in (files[0], shutil.copy(files[0], tmp_path / "no_suffix")):
        with pytest.raises(vr.ScanError, match=r"virtualref\.scan"):
            vr.load(path)
        xr.testing.assert_identical(xr.open_dataset(path, engine="virtualref"), opened(files[0]))


@pytest.mark.parametrize("name", ["absent", "absent.vref", "absent.json", "absent.parquet", "absent.nc"])
def test_a_missing_path_says_so(tmp_path, http, name):
    for url in (tmp_path / name, f"{http.url}/{name}"):
        with pytest.raises(vr.CatalogError, match=f"{name}.*does not exist"):
            vr.load(url)


def test_a_folder_that_is_no_catalog_says_so(tmp_path, files):
    with raises("no-catalog", r"folder is neither.*virtualref\.combine", kind=vr.CatalogError):
        vr.load(tmp_path / "data")


@pytest.mark.parametrize("name", ["forecasts", "forecasts.json", "forecasts.parquet"])
def test_a_catalog_opens_under_any_name_and_over_http(tmp_path, files, http, name):
    vr.Catalog(tmp_path / name).append(files)
    assert_same(vr.load(tmp_path / name).to_xarray(), concatenated(files))
    assert_same(vr.load(f"{http.url}/{name}", remap={tmp_path: http.url}).to_xarray(), concatenated(files))
    with pytest.raises(vr.CatalogError, match="no version 7"):
        vr.load(tmp_path / name, version=7)


def test_only_a_catalog_has_versions(combined_json):
    with pytest.raises(UsageError, match="version"):
        vr.load(combined_json, version=1)


def test_the_engine_takes_references_with_dask_and_they_pickle(files, combined_json):
    lazy = xr.open_dataset(combined_json, engine="virtualref", chunks={})
    assert lazy["t2m"].data.chunksize == (1, 2, 3, 4)
    assert_same(pickle.loads(pickle.dumps(lazy)).load(), concatenated(files))
    assert_same(pickle.loads(pickle.dumps(vr.load(combined_json))).to_xarray(chunks={}).load(), concatenated(files))


# Trust


def test_remote_references_may_not_point_elsewhere(tmp_path, files, combined_json, http):
    url = f"{http.url}/combined.json"
    with pytest.raises(vr.CatalogError, match="allow="):
        vr.load(url)
    assert_same(vr.load(url, allow=[tmp_path / "data"]).to_xarray(), concatenated(files))
    assert_same(vr.load(url, remap={tmp_path: http.url}).to_xarray(), concatenated(files))


def test_nothing_is_touched_before_all_is_allowed(tmp_path, files, http):
    references = served(combined(files), tmp_path, http)
    references["t2m/2.1.1.1"][0] = f"{http.url}/private/secret"
    with pytest.raises(vr.CatalogError, match="private/secret"):
        vr.load(references, allow=[f"{http.url}/data"])
    references[".zattrs"] = [f"{http.url}/private/secret"]
    with pytest.raises(vr.CatalogError, match="private/secret"):
        vr.load(references, allow=[f"{http.url}/data"])
    assert not http.requests


def test_references_and_data_on_s3(tmp_path, files, s3, bucket):
    import s3fs

    vr.combine(files).to_parquet(tmp_path / "data/refs")
    s3fs.S3FileSystem(**s3).put(str(tmp_path / "data"), f"{bucket}/data", recursive=True)
    references = vr.load(f"{bucket}/data/refs", remap={tmp_path: bucket}, storage_options=s3)
    assert_same(references.to_xarray(), concatenated(files))


# Into an archive


@pytest.mark.parametrize("threshold", [0, 75, 500])
def test_stuck_references_take_files_with_new_chunks(tmp_path, files, threshold):
    new = later(tmp_path)
    references = vr.load(combined(files, inline_threshold=threshold)).append(new, dim="release")
    assert_same(references.to_xarray(), concatenated(files + new))
    assert_same(stock.open_dataset(references.to_dict()), concatenated(files + new))


def test_the_old_files_are_scanned_once_and_count_as_known(tmp_path, files, http):
    references = combined(files)
    inline = combined(files, inline_threshold=500)["refs"]
    references["refs"] |= {key: value for key, value in inline.items() if key.split("/")[0] in STATIC}
    saved(served(references, tmp_path, http), tmp_path / "combined.json")
    added = later(tmp_path)
    old, new = ([path.replace(str(tmp_path), http.url) for path in paths] for paths in (files, added))
    catalog = vr.Catalog(tmp_path / "forecasts.vref")
    assert catalog.append([tmp_path / "combined.json", *new], dim="release").added == old + new
    http.requests.clear()
    assert catalog.append(old + new).unchanged == old + new
    assert catalog.append(tmp_path / "combined.json").unchanged == old
    assert {method for method, path, _ in http.requests if any(url.endswith(path) for url in old)} == {"HEAD"}
    assert_same(catalog.load().to_xarray(), concatenated(files + added))


def test_the_dimension_is_inferred(tmp_path):
    paths = [write(forecast(n).rename(release="time"), tmp_path / f"{n}.nc") for n in range(3)]
    references = saved(combined(paths[:2], "time", coo_map={"time": "cf:time"}), tmp_path / "old.json")
    expected = concatenated(paths, "time")
    xr.testing.assert_equal(vr.load(references).append(paths[2]).to_xarray(), expected)
    vr.Catalog(tmp_path / "c").append([references, paths[2]])
    xr.testing.assert_equal(vr.load(tmp_path / "c").to_xarray(), expected)


@given(data=st.data())
def test_any_inlined_or_unwritten_chunks_survive_the_split(split_cases, data):
    references, inline = copy.deepcopy(split_cases[0]), split_cases[1]
    keys = [key for key in references["refs"] if key[:4] in ("t2m/", "u10/") and ".z" not in key]
    for prefix in data.draw(st.lists(st.sampled_from([key[:length] for key in keys for length in (4, 6, 8, 12)]))):
        drop = data.draw(st.booleans())
        for key in [key for key in keys if key.startswith(prefix) and key in references["refs"]]:
            references["refs"].pop(key) if drop else references["refs"].update({key: inline[key]})
    loaded = vr.load(references | {"virtualref": split_cases[2]})  # the evidence shows that the gaps are meant
    assert_same(vr.combine(loaded, dim="release").to_xarray(), loaded.to_xarray())


@pytest.fixture(scope="module")
def split_cases(tmp_path_factory):
    releases = [[0, 1], [2, 3], [4], [5, 6, 7]]
    paths = series(tmp_path_factory.mktemp("data"), releases, variables=["t2m", "u10"], chunks=(1, 2, 5, 6))
    references = combined(paths)
    assert_same(vr.load(references).to_xarray(), concatenated(paths))
    return references, combined(paths, inline_threshold=500)["refs"], vr.combine(paths).to_dict()["virtualref"]


def test_several_dimensions_and_a_missing_combination(tmp_path):
    def member(release, number):
        dataset = forecast(release, seed=number).expand_dims(member=[number + 1], axis=1)
        return write(dataset, tmp_path / f"{release}_{number}.nc")

    paths, dims = [member(release, number) for release in range(2) for number in range(2)], ["release", "member"]
    loaded = vr.load(combined(paths[:3], dims))
    assert_same(loaded.append(paths[3]).to_xarray(), vr.combine(paths, dim=dims).to_xarray())
    with raises("invalid-references", r"'t2m' comes from several files.*\['release', 'member'\]", kind=vr.CombineError):
        vr.combine(loaded, dim="release")


def test_combined_references_combine_along_a_new_dimension(tmp_path):
    members = [series(tmp_path / f"m{number}", range(2), seed=number) for number in (1, 2)]
    found = vr.combine([combined(paths) for paths in members], dim="member", label=r"regex:/m(\d)/").to_xarray()
    for number, paths in enumerate(members, 1):
        xr.testing.assert_equal(found.sel(member=number, drop=True), concatenated(paths))


def test_variables_in_files_of_their_own_and_static_ones(tmp_path):
    paths = {name: series(tmp_path / name, range(2), variables=[name]) for name in ("t2m", "u10")}
    static = write(xr.Dataset({"height": (("lat", "lon"), np.ones((5, 6)))}), tmp_path / "static.nc")
    refs = single(static)["refs"] | combined(paths["t2m"])["refs"] | combined(paths["u10"])["refs"]
    expected = xr.merge([opened(static), *map(concatenated, paths.values())], compat="equals", join="exact")
    references = vr.combine(refs)
    assert references.info()["files"] == 4
    xr.testing.assert_equal(references.to_xarray(), expected)
    loaded = vr.load(refs)
    touch(static)
    xr.testing.assert_equal(loaded.to_xarray(), expected)


@pytest.mark.parametrize("label", ["name:fc_%Y%m%d", r"regex:fc_(\d+)", "attr:run", "var:cycle", "index", len])
def test_single_file_references_take_any_label(tmp_path, label):
    paths = []
    for n in range(3):
        dataset = forecast(n).isel(release=0, drop=True).assign(cycle=n + 0.5).assign_attrs(run=n)
        paths.append(write(dataset, tmp_path / f"fc_2024010{n + 1}{'_' * n}.nc"))
    expected = vr.combine(paths, label=label).to_xarray()
    assert expected["t2m"].shape == (3, 4, 5, 6)
    assert_same(vr.combine([single(paths[0]), paths[1], single(paths[2], 30)], label=label).to_xarray(), expected)


def test_labels_that_kerchunk_took_from_an_attribute(tmp_path):
    datasets = [forecast(n).isel(release=0, drop=True).assign_attrs(run=n + 1) for n in range(3)]
    paths = [write(dataset, tmp_path / f"{n}.nc") for n, dataset in enumerate(datasets)]
    references = vr.load(combined(paths[:2], "run", coo_map={"run": "attr:run"})).append(paths[2], label="attr:run")
    touch(paths[1])
    xr.testing.assert_equal(references.to_xarray(), xr.concat(datasets, "run").assign_coords(run=[1, 2, 3]))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_packing_that_json_has_widened_matches_scanned_files(tmp_path, kind):
    packing = {"dtype": "i2", "scale_factor": kind(0.01), "add_offset": kind(100), "_FillValue": -999}
    paths = [write(forecast(n), tmp_path / f"{n}.nc", chunks=(1, 2, 3, 4), **packing) for n in range(3)]
    references = vr.load(combined(paths[:2])).append(paths[2])
    touch(paths[1])
    assert_same(references.to_xarray(), concatenated(paths))
    assert references.to_xarray(decode_cf=False)["t2m"].dtype == "i2"


def test_grid_mappings_and_characters_match_scanned_files(files):
    import netCDF4

    for path in files:
        with netCDF4.Dataset(path, "a") as file:
            file.createVariable("crs", "i4").grid_mapping_name = "latitude_longitude"
            file["t2m"].grid_mapping = "crs"
            file.createVariable("mode", "S1", (file.createDimension("letters", 3),))[:] = np.frombuffer(b"a b", "S1")
    assert_same(vr.combine([single(files[0]), *files[1:]]).to_xarray(), concatenated(files))


def test_dicts_globs_and_catalogs_mix_and_a_bad_one_is_rejected(tmp_path):
    paths = series(tmp_path / "data", range(6))
    for n in (1, 2):
        saved(single(paths[n]), tmp_path / f"ref_{n}.json")
    vr.Catalog(tmp_path / "a.vref").append(paths[3])
    vr.Catalog(tmp_path / "b").append(paths[4])
    good = [single(paths[0]), tmp_path / "ref_*.json", tmp_path / "a.vref", vr.Catalog(tmp_path / "b"), paths[5]]
    assert_same(vr.combine(good).to_xarray(), concatenated(paths))
    (tmp_path / "ref_3.json").write_text("{")
    result = vr.Catalog(tmp_path / "c").append([{"t2m/0": 1}, *good], on_error="skip")
    assert (result.added, set(result.rejected)) == (paths, {"sources[0]", str(tmp_path / "ref_3.json")})
    with pytest.raises(vr.ScanError, match=r"ref_3\.json"):
        vr.combine(good)


def test_two_parts_of_one_file_are_refused_and_not_lost(tmp_path):
    refs = single(release_file(tmp_path, 0, variables=["t2m", "u10"]))["refs"]
    parts = [{key: value for key, value in refs.items() if not key.startswith(name)} for name in ("t2m", "u10")]
    with pytest.raises(vr.CombineError, match="other parts of"):
        vr.combine(parts)


def test_a_catalog_of_wholly_inlined_references_verifies(tmp_path, files):
    catalog = vr.Catalog(tmp_path / "c")
    catalog.append([single(path, 500) for path in files])
    assert catalog.verify(deep=True).ok
    assert_same(catalog.load().to_xarray(), concatenated(files))


# Our own exports

DRIFTS = {
    "none": [{}, {}, {}],
    "chunks": [{}, {"chunks": NEW_CHUNKS}, {"chunks": None}],
    "packing": [{"dtype": "i2", "scale_factor": scale, "_FillValue": -1} for scale in (0.125, 0.0625)] + [{}],
}


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize("form", ["v2", "v3", "parquet", "uneven"])
def test_our_exports_read_back_by_byte_range_and_take_more(tmp_path, drift, form):
    releases = [[0, 1], [2], [3, 4, 5]] if form == "uneven" else [[0], [1], [2]]
    paths = [
        write(forecast(some), tmp_path / f"{some[0]}.nc", **{"chunks": (len(some), 2, 3, 4), **options})
        for some, options in zip(releases, DRIFTS[drift], strict=True)
    ]
    target = tmp_path / ("refs.parquet" if form == "parquet" else "refs.json")
    if form == "parquet":
        vr.combine(paths).to_parquet(target, record_size=7)
    else:
        vr.combine(paths).to_json(target, zarr_format={"v2": 2, "v3": 3}.get(form))
    loaded = vr.load(target)
    assert_same(loaded.to_xarray(), concatenated(paths))
    assert "virtualref.hdf5" not in str(loaded.info())
    touch(paths[1])
    assert_same(loaded.to_xarray(), concatenated(paths))
    assert_same(vr.load(loaded.to_dict()).to_xarray(), concatenated(paths))
    new = later(tmp_path, [9])
    assert_same(loaded.append(new).to_xarray(), concatenated(paths + new))


def test_whole_files_that_were_padded_or_gained_the_dimension(tmp_path):
    datasets = [forecast(n, shape=(4 - n, 5, 6)).isel(release=0) for n in range(3)]
    paths = [write(dataset, tmp_path / f"{n}.nc") for n, dataset in enumerate(datasets)]
    expected = vr.combine(paths, ragged=["step"])
    loaded = vr.load(vr.combine(paths[:2], ragged=["step"]).to_dict(chunks="file"))
    assert "virtualref.hdf5" not in str(loaded.info())
    touch(paths[1])
    xr.testing.assert_equal(loaded.append(paths[2], ragged=["step"]).to_xarray(), expected.to_xarray())


# Changed files


@pytest.fixture(params=["loaded", "appended", "catalog"])
def keep(request, tmp_path):
    """The three homes of an imported file."""

    def catalog(references):
        vr.Catalog(tmp_path / "c").append(references)
        return vr.load(tmp_path / "c")

    return {"loaded": vr.load, "appended": vr.combine, "catalog": catalog}[request.param]


@pytest.mark.parametrize("threshold", [0, 75])
def test_touched_and_copied_files_are_still_read(tmp_path, files, keep, threshold):
    references = keep(combined(files, inline_threshold=threshold))
    touch(files[0])
    os.replace(shutil.copy(files[1], tmp_path / "copy"), files[1])
    assert_same(references.to_xarray(), concatenated(files))


def rewrite(name, change):
    def edit(path):
        with h5py.File(path, "r+") as file:
            change(file[name])

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        lambda path: write(forecast(1), path, chunks=NEW_CHUNKS),
        lambda path: write(forecast(7), path),
        lambda path: write(forecast(1, variables=["u10"]), path),
        lambda path: write(forecast(1), path, dtype="i4", _FillValue=-1),
        lambda path: os.truncate(path, 2000),
        rewrite("lat", lambda lat: lat.write_direct(lat[()] + 1)),
        rewrite("release", lambda release: release.attrs.modify("units", "hours since 1999-01-01")),
        rewrite("t2m", lambda t2m: t2m.attrs.create("scale_factor", 2.0)),
        rewrite("t2m", lambda t2m: t2m.attrs.modify("units", "C")),
    ],
)
def test_a_changed_file_is_stale_even_with_the_same_byte_ranges(tmp_path, keep, edit):
    paths = [write(forecast(n), tmp_path / f"{n}.nc") for n in range(2)]
    dataset = keep(vr.combine(paths).to_dict()).to_xarray()
    edit(paths[1])
    touch(paths[1])
    with pytest.raises(vr.StaleSourceError, match=r"1\.nc"):
        dataset["t2m"][1].load()
    np.testing.assert_array_equal(dataset["t2m"][0], opened(paths[0])["t2m"][0])


def test_a_file_replaced_before_the_first_read_is_stale(tmp_path):
    path = write(forecast(0), tmp_path / "latest.nc")
    references = vr.load(single(path))
    touch(write(forecast(1), path))
    with pytest.raises(vr.StaleSourceError):
        references.to_xarray().load()


def test_a_missing_file_fails_only_its_own_reads_until_it_is_back(tmp_path, files, keep):
    document, expected = combined(files), concatenated(files)
    os.rename(files[1], tmp_path / "away")
    references = keep(document)
    dataset = references.to_xarray()
    np.testing.assert_array_equal(dataset["t2m"][2], expected["t2m"][2])
    with pytest.raises(vr.ReadError, match=r"fc_001\.nc: it does not exist"):
        dataset["t2m"][1].load()
    os.rename(tmp_path / "away", files[1])
    if keep is not vr.load:  # a table has never seen that file, so it must be appended
        dataset = references.append(files[1]).to_xarray()
    assert_same(dataset, expected)


def test_imported_files_are_relocated_verified_and_replaced(tmp_path, files, combined_json):
    catalog = vr.Catalog(tmp_path / "c")
    catalog.append(combined_json)
    shutil.copytree(tmp_path / "data", tmp_path / "moved", copy_function=shutil.copy)
    catalog.relocate(tmp_path / "data", tmp_path / "moved")
    corrected = release_file(tmp_path / "moved", 1, seed=5, chunks=NEW_CHUNKS)
    assert list(catalog.verify(deep=True).problems) == [corrected]
    assert catalog.append(tmp_path / "moved/*.nc").replaced == [corrected]
    assert_same(catalog.load().to_xarray(), concatenated([files[0], corrected, files[2]]))
