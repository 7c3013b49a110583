"""What a reader would get wrong is refused by every copy and export, and the remedies work."""

import importlib.util

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.errors import raises

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
WRITERS = ["materialize", "to_netcdf", "to_json", "to_parquet"]
if importlib.util.find_spec("icechunk"):
    WRITERS.append("to_icechunk")


@pytest.fixture
def reversed_above(tmp_path):
    """The root's `y` runs backwards in the second file, and the group has a `y` of its own."""
    for time, y in enumerate([[0, 1, 2], [2, 1, 0]]):
        dataset = xr.Dataset({"top": (("time", "y"), [y])}, {"time": [time], "y": y})
        dataset.to_netcdf(tmp_path / f"{time}.nc")
        with netCDF4.Dataset(tmp_path / f"{time}.nc", "a") as file:
            group = file.createGroup("g")
            group.createDimension("y", 3)
            group.createVariable("v", "f4", ("time", "y"))[:] = [y]
    return str(tmp_path / "?.nc")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_tree_that_the_engine_refuses_is_not_written(reversed_above, tmp_path, writer):
    with raises("inexact-export", r"'g/v'.*1\.nc", 'group="g"', kind=vr.ExportError):
        getattr(vr.combine(reversed_above, dim="time"), writer)(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_parts_of_such_a_tree_can_be_presented(reversed_above):
    references = vr.combine(reversed_above, dim="time")
    with pytest.raises(vr.ExportError, match="cannot export or copy this tree"):
        references.to_store()
    assert xr.open_zarr(references[["top"]].to_store())["top"].values.tolist() == [[0, 1, 2], [0, 1, 2]]
    group = xr.open_zarr(vr.combine(reversed_above, dim="time", group="g").to_store())
    assert group["v"].values.tolist() == [[0, 1, 2], [2, 1, 0]]
    assert "y" not in group.coords


@pytest.mark.parametrize("writer", WRITERS)
def test_text_that_reads_like_a_gap_is_refused(tmp_path, writer):
    xr.Dataset({"v": ("time", [1.0]), "note": ("time", ["<missing>"])}, {"time": [0]}).to_netcdf(tmp_path / "0.nc")
    xr.Dataset({"v": ("time", [2.0])}, {"time": [1]}).to_netcdf(tmp_path / "1.nc")
    with pytest.raises(vr.ExportError, match=r"'note'.*0\.nc"):
        getattr(vr.combine(tmp_path / "?.nc", dim="time"), writer)(tmp_path / "out")
    assert xr.open_zarr(vr.scan(tmp_path / "0.nc").to_store())["note"].values.tolist() == ["<missing>"]


def test_byte_strings_that_zarr_v3_would_not_mask_are_refused(tmp_path):
    for name, flags in {"filled.nc": [b"1", b"-"], "full.nc": [b"1", b"2"]}.items():
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            file.createDimension("time", 2)
            file.createVariable("time", "i4", ("time",))[:] = [0, 1]
            file.createVariable("flag", "S1", ("time",), fill_value=b"-")[:] = np.array(flags)
    filled = vr.scan(tmp_path / "filled.nc")
    for present in (filled.to_store, lambda: filled.to_dict(zarr_format=3)):
        with raises("inexact-export", r"'flag'.*set_attrs", kind=vr.ExportError):
            present()
    xr.testing.assert_equal(stock.open_dataset(filled.to_dict()), xr.load_dataset(tmp_path / "filled.nc"))
    as_stored = vr.combine(tmp_path / "filled.nc", dim="time", set_attrs={"flag": {"_FillValue": None}})
    assert xr.open_zarr(as_stored.to_store())["flag"].values.tolist() == [b"1", b"-"]
    assert xr.open_zarr(vr.scan(tmp_path / "full.nc").to_store())["flag"].values.tolist() == [b"1", b"2"]
