"""Under `group=`, the coordinates and grid mappings that lie in a sibling group are compared between files."""

import shutil
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import editing, values, write
from virtualref.formats.format import ScanOptions
from virtualref.formats.preparation import Preparation
from virtualref.formats.scan import scan_file
from virtualref.model.source import Scope
from virtualref.storage import Storage

pytestmark = pytest.mark.usefixtures("here")
SETTINGS = {"dim": "time", "group": "data"}


def grouped(day, lat=(50, 51), *, y=(0, 1), spelling="/geo/lat", parallel=30.0):
    with editing(write(f"{day}.nc", [day], {"v": ("y", [0, 0])}, {"y": list(y)})) as file:
        variable = file.createGroup("data").createVariable("w", "f4", ("time", "y"))
        variable[:] = [y]
        variable.coordinates = f"{spelling} /geo/track"
        variable.grid_mapping = "/geo/crs"
        geo = file.createGroup("geo")
        geo.createVariable("lat", "f8", ("y",))[:] = lat
        geo.createVariable("track", "f8", ("time", "y"))[:] = day
        geo.createVariable("crs", "i4").setncatts({"grid_mapping_name": "mercator", "standard_parallel": parallel})
    return f"{day}.nc"


def as_zarr(path):
    store = path.replace(".nc", ".zarr")
    with netCDF4.Dataset(path) as file:
        groups = ["/", *file.groups]
    for group in groups:
        with xr.open_dataset(path, group=group, decode_cf=False) as dataset:
            dataset.to_zarr(store, group=group, mode="a", consolidated=False)
    return store


@pytest.mark.parametrize("spelling", ["/geo/lat", "../geo/lat"])
def test_a_static_coordinate_must_be_equal(spelling):
    catalog = vr.Catalog("c.vref")
    paths = [grouped(0, spelling=spelling), grouped(1, (51, 50), y=(1, 0), spelling=spelling)]
    result = catalog.append(paths, **SETTINGS)
    assert result.notices == []
    assert values(catalog, "w") == [[0, 1], [0, 1]]
    assert set(catalog.load().to_xarray().variables) == {"time", "w"}
    with raises("values-differ", r"'lat'.*60\.0.*2\.nc.*identical=\['lat'\]", kind=vr.CombineError):
        catalog.append(grouped(2, (60, 61), spelling=spelling))
    catalog.append("2.nc", identical=["lat"])
    assert len(values(catalog, "w")) == 3


@pytest.mark.parametrize(
    "source",
    [
        vr.scan,
        lambda path: vr.scan(path, group="data"),
        lambda path: vr.scan(path).to_dict(),
        as_zarr,
        lambda path: vr.combine([path], **SETTINGS),
    ],
)
def test_references_are_compared_too(source):
    first = source(grouped(0))
    assert vr.combine([first, source(grouped(1))], **SETTINGS).to_xarray().sizes["time"] == 2
    with pytest.raises(vr.CombineError, match=r"'lat'.*60\.0"):
        vr.combine([first, source(grouped(2, (60, 61)))], **SETTINGS)


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"rename": {"lat": "phi", "y": "row"}}, "phi"), ({"isel": {"y": 1}}, "lat")],
)
def test_a_prepared_coordinate_is_compared(settings, name):
    paths = [grouped(0), grouped(1), grouped(2, (50, 61))]
    vr.combine(paths[:2], **SETTINGS, **settings)
    with pytest.raises(vr.CombineError, match=rf"'{name}'.*61\.0"):
        vr.combine(paths, **SETTINGS, **settings)
    vr.combine(paths, **SETTINGS, **settings, drop_variables=[name])


def test_a_grid_mapping_must_be_equal():
    with pytest.raises(vr.CombineError, match="standard_parallel"):
        vr.combine([grouped(0), grouped(1, parallel=60.0)], **SETTINGS)


def test_nameless_axes_go_by_their_lengths():
    for day, lat in enumerate([50.0, 50.0, 60.0]):
        with h5py.File(f"{day}.h5", "w") as file:
            file["data/w"] = np.full((2, 3), day)
            file["data/w"].attrs["coordinates"] = "/geo/lat"
            file["geo/lat"] = np.full((2, 3), lat)
    settings = {**SETTINGS, "label": "index"}
    assert vr.combine(["0.h5", "1.h5"], **settings).to_xarray()["w"].shape == (2, 2, 3)
    with pytest.raises(vr.CombineError, match=r"'lat'.*60\.0"):
        vr.combine("*.h5", **settings)


@pytest.mark.parametrize("settings", [{}, {"rename": {"lat": "phi"}}])
def test_the_digest_leaves_them_out(settings):
    options = ScanOptions(Scope("data", preparation=Preparation.of(settings).text))
    path = str(Path(grouped(0)).absolute())
    before = scan_file(path, Storage(), options)
    with h5py.File(path, "a") as file:
        del file["geo/lat"], file["geo/crs"], file["geo/track"]
    after = scan_file(path, Storage(), options)
    assert len(before.hidden) == len(after.hidden) + 3
    assert before.source.digest == after.source.digest


def test_a_moved_file_is_still_read():
    Path("old").mkdir()
    for day in (0, 1):
        Path(grouped(day)).rename(f"old/{day}.nc")
    vr.Catalog("c.vref").append("old/*.nc", **SETTINGS)
    shutil.copytree("old", "new", copy_function=shutil.copyfile)
    shutil.rmtree("old")
    moved = vr.load("c.vref", remap={str(Path("old").absolute()): str(Path("new").absolute())})
    assert moved.to_xarray()["w"].values.tolist() == [[0, 1], [0, 1]]
