"""A catalog whose TIFFs an earlier release scanned tells which of them it misreads, and an append mends it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.stored_tiffs import FOLDER, PREFIX, save
from tests.support.errors import raises
from tests.support.tiff import by_rioxarray

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")


def stored(tmp_path, kind):
    """Return a copy of a stored catalog, its folder of files and their paths."""
    folder = shutil.copytree(FOLDER / kind, tmp_path / kind)
    archive = folder / "archive"
    catalog = vr.Catalog(folder / "catalog.vref")
    catalog.relocate(f"{PREFIX}/{kind}", archive)
    return catalog, archive, sorted(map(str, archive.glob("*.tif")))


def assert_values(image, archive):
    expected = [by_rioxarray(path).to_dataarray()[0] for path in sorted(archive.glob("*.tif"))]
    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("kind", ["mask", "near_nodata", "sidecar"])
def test_verify_names_the_misread_files_and_an_append_mends_them(tmp_path, kind):
    catalog, archive, (_, misread) = stored(tmp_path, kind)
    problems = catalog.verify(deep=True).problems
    assert list(problems) == [misread]
    assert "Append it again" in str(problems[misread])

    (notice,) = [line for line in catalog.append(save(archive, kind, 3)).notices if "earlier release" in line]
    assert "Append those again" in notice
    result = catalog.append(archive)
    assert result.replaced == [misread]
    assert any(misread in line and "earlier release" in line for line in result.notices)
    assert_values(catalog.load().to_xarray()["band_data"], archive)
    assert catalog.verify(deep=True).ok


def test_a_copy_of_misread_files_is_mended_by_its_next_update(tmp_path):
    catalog, archive, _ = stored(tmp_path, "mask")
    catalog.load().materialize(tmp_path / "copy.zarr")
    catalog.append(archive)
    catalog.load().materialize(tmp_path / "copy.zarr")
    assert_values(xr.open_zarr(tmp_path / "copy.zarr")["band_data"], archive)


def test_an_export_checks_the_sidecars_of_early_records(tmp_path):
    catalog, _, _ = stored(tmp_path, "sidecar")
    with pytest.raises(vr.StaleSourceError, match="beside it"):
        catalog.load().to_json(tmp_path / "out.json")


def test_files_that_were_read_rightly_are_scanned_once_and_stay_unchanged(tmp_path):
    catalog, archive, paths = stored(tmp_path, "from_netcdf")
    assert catalog.verify(deep=True).ok
    totals = []
    for _ in range(2):
        counts = [0]
        result = catalog.append(archive, progress=lambda done, total, counts=counts: counts.append(total))
        assert (result.unchanged, result.changes(), result.notices) == (paths, {}, [])
        totals.append(max(counts))
    assert totals == [2, 0]


@pytest.mark.parametrize("is_rescanned", [False, True])
def test_a_feed_from_netcdf_keeps_its_names(tmp_path, is_rescanned):
    catalog, archive, _ = stored(tmp_path, "from_netcdf")
    if is_rescanned:
        catalog.append(archive)
    assert len(catalog.append([save(archive, "from_netcdf", 3), vr.scan(save(archive, "from_netcdf", 4))]).added) == 2
    dataset = catalog.load().to_xarray()
    assert list(dataset.data_vars) == ["band_data"]
    assert dataset["band_data"].dims == ("time", "band", "y", "x")
    assert_values(dataset["band_data"], archive)


def test_units_in_the_metadata_are_compared_with_those_of_early_records(tmp_path):
    catalog, archive, (in_metres, in_feet) = stored(tmp_path, "units")
    assert list(catalog.verify(deep=True).problems) == [in_feet]
    with raises("files-differ", r"20240102\.tif.*'ft'.*drop it with `sources`", kind=vr.CombineError):
        catalog.append(archive)
    catalog.drop(sources=[in_feet])
    with pytest.raises(vr.CombineError, match="'ft'"):
        catalog.append(save(archive, "units", 3))
    Path(archive, "20240103.tif").unlink()
    shutil.copy(in_metres, archive / "20240104.tif")
    assert len(catalog.append(archive).added) == 1
    assert catalog.load().to_xarray()["band_data"].attrs["units"] == "m"
    assert catalog.verify(deep=True).ok


def test_the_first_file_s_name_is_no_longer_shown_for_another(tmp_path):
    catalog, archive, (_, cloud_mask) = stored(tmp_path, "names")
    assert list(catalog.verify(deep=True).problems) == [cloud_mask]
    catalog.append(archive)
    assert catalog.load().to_xarray()["band_data"].attrs["long_name"] == "differs between files: 'NDVI', 'cloud mask'"
    assert catalog.verify(deep=True).ok


def test_tiles_that_merged_by_their_sparse_blocks_stay_so_until_one_is_to_win(tmp_path):
    catalog, archive, paths = stored(tmp_path, "sparse")
    north, south = (by_rioxarray(path)["band_data"].sortby("y") for path in paths)
    assert sorted(catalog.append(archive).unchanged) == paths
    np.testing.assert_array_equal(catalog.load().to_xarray()["band_data"], north.fillna(south))
    catalog.append(archive, prefer="not:north*")
    np.testing.assert_array_equal(catalog.load().to_xarray()["band_data"], south)
