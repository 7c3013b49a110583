"""What xarray's netcdf4 engine gives besides values and attributes."""

import h5py
import netCDF4
import pytest
import xarray as xr

import virtualref as vr
from tests.support.small import editing, write

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]


@pytest.mark.parametrize("group", [None, "", "/", "a", "/a", "a/b"])
def test_the_keys_of_open_groups(group):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createGroup("a/b/c")
    ours, theirs = (xr.open_groups("a.nc", engine=engine, group=group) for engine in ("virtualref", "netcdf4"))
    assert list(ours) == list(theirs)
    assert xr.open_datatree("a.nc", engine="virtualref", group=group).groups == xr.DataTree.from_dict(theirs).groups


def test_a_variable_names_its_first_file(here):
    paths = [write(here / "b.nc", [1], {"v": ("time", [1.0]), "w": ("time", [1.0])}), write(here / "a.nc", [0])]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths, dim="time")
    for references in (catalog.load(), vr.load(catalog.load().to_dict())):
        sources = {name: one.encoding["source"] for name, one in references.to_xarray().variables.items()}
        assert sources == {"time": paths[1], "v": paths[1], "w": paths[0]}
    with xr.open_dataset(paths[0], engine="netcdf4") as theirs:
        assert vr.scan(paths[0]).to_xarray().v.encoding["source"] == theirs.v.encoding["source"]


def test_an_enum_keeps_its_name_and_is_written_as_one():
    for day in (0, 1):
        with editing(write(f"{day}.nc", [day])) as file:
            file.createEnumType("u1", "surface", {"sea": 0, "land": 1})
            cloud = file.createEnumType("u1", "cloud", {"clear": 0, "cirrus": 1})
            file.createVariable("sky", cloud, ("time",))[:] = day
    with xr.open_dataset("0.nc", engine="netcdf4") as theirs:
        expected = dict(theirs.sky.encoding["dtype"].metadata)
    catalog = vr.Catalog("c.vref")
    catalog.append("?.nc", dim="time")
    for references in (vr.scan("0.nc"), catalog.load(), vr.combine(catalog.load())):
        assert references.to_xarray().sky.encoding["dtype"].metadata == expected
    catalog.load().to_xarray().to_netcdf("copy.nc", engine="netcdf4")
    with netCDF4.Dataset("copy.nc") as file:
        assert (file["sky"].datatype.name, file["sky"][:].tolist()) == ("cloud", [0, 1])


def test_an_enum_without_a_name_gets_one():
    with h5py.File("a.h5", "w") as file:
        for name, members in {"a": {"x": 0}, "b": {"y": 0}, "c": {"x": 0}}.items():
            file.create_dataset(name, (1,), h5py.enum_dtype(members))
    dataset = vr.scan("a.h5").to_xarray()
    assert [dataset[name].encoding["dtype"].metadata["enum_name"] for name in "abc"] == [
        f"_AnonymousEnum{number}" for number in (1, 2, 1)
    ]
