"""Dimensions are matched by what they are, and floats of two widths in the narrower."""

import shutil

import h5py
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.small import editing, values, write, write_hdf5

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]
UP, DOWN = [0, 1, 2], [2, 1, 0]


def both_routes(**settings):
    return [vr.combine(sources, dim="time", **settings) for sources in ("*.nc", [vr.scan(f"{n}.nc") for n in (0, 1)])]


@pytest.mark.parametrize("length", [3, 4])
def test_a_groups_own_dimension_is_not_the_roots(length):
    row = list(range(length))
    for day, y in enumerate([UP, DOWN]):
        with editing(write(f"{day}.nc", [day], {}, {"y": y})) as file:
            file.createGroup("g").createDimension("y", length)
            file["g"].createVariable("v", "f4", ("time", "y"))[:] = [row]
    whole = vr.combine("*.nc", dim="time")
    assert values(whole, group="g") == [row, row]
    assert [values(references) for references in both_routes(group="g")] == [[row, row]] * 2
    with pytest.raises(vr.VirtualRefError, match="open_groups"):
        xr.open_datatree(whole, engine="virtualref")


def test_a_coordinate_in_a_sibling_group_orients_its_dimension():
    for day, y in enumerate([UP, DOWN]):
        with editing(write(f"{day}.nc", [day], {})) as file:
            file.createDimension("y", 3)
            file.createGroup("geo").createVariable("y", "f4", ("y",))[:] = y
            file.createGroup("g").createVariable("v", "f4", ("time", "y"))[:] = [y]
    whole = vr.combine("*.nc", dim="time")
    assert (values(whole, "y", group="geo"), values(whole, group="g")) == (UP, [UP, UP])
    assert [values(references) for references in both_routes(group="g")] == [[UP, UP]] * 2


def test_a_siblings_coordinate_of_another_dimension_orients_nothing():
    for day, y in enumerate([UP, DOWN]):
        xr.Dataset(coords={"y": y}).to_netcdf(write(f"{day}.nc", [day], {}), group="geo", mode="a")
        xr.Dataset({"v": (("time", "y"), [UP])}).to_netcdf(f"{day}.nc", group="g", mode="a")
    assert [values(references) for references in both_routes(group="g")] == [[UP, UP]] * 2


def test_dimension_scales_of_one_name_are_told_apart():
    for release, (y, scale) in enumerate([(UP, "a/y"), (DOWN, "a/y"), (UP, "b/y")]):
        with h5py.File(write_hdf5(f"{release}.h5", release, **{"a/y": y, "b/y": UP, "d/u": UP, "d/v": y}), "a") as file:
            file["a/y"].make_scale(), file["b/y"].make_scale()
            for name, path in (("d/u", "b/y"), ("d/v", scale)):
                file[name].dims[0].attach_scale(file[path])
    references = vr.combine(["0.h5", "1.h5"])
    assert values(references, "u", group="d") == values(references, "v", group="d") == [UP, UP]
    with pytest.raises(vr.CombineError, match=r"'d/v'.*'b/y'.*'a/y'"):
        references.append("2.h5")


@pytest.mark.parametrize("imported", [False, True])
def test_a_dropped_coordinate_still_orients(imported):
    paths = [write(f"{day}.nc", [day], {"v": (("time", "y"), [y])}, {"y": y}) for day, y in enumerate([UP, DOWN, DOWN])]
    sources = [vr.scan(path).to_dict() for path in paths] if imported else paths
    at_once = vr.combine(sources, dim="time", drop_variables="y")
    later = vr.combine(sources[:2], dim="time").append(sources[2], drop_variables="y")
    for references in (at_once, later, vr.combine(at_once)):
        assert values(references) == [UP] * 3
        assert "y" not in references.to_xarray().variables
    write("1.nc", [1], {"v": (("time", "y"), [UP])}, {"y": UP})
    with pytest.raises(vr.StaleSourceError):
        values(at_once)


def test_a_groups_dropped_coordinate_is_not_the_roots():
    for day, y in enumerate([UP, DOWN]):
        with editing(write(f"{day}.nc", [day], {}, {"y": y})) as file:
            file.createGroup("g").createDimension("y", 3)
            file["g"].createVariable("y", "f4", ("y",))[:] = UP
            file["g"].createVariable("v", "f4", ("time", "y"))[:] = [UP]
    assert [values(references, group="g") for references in both_routes(drop_variables="g/y")] == [[UP, UP]] * 2


def test_a_ragged_coordinate_pads_the_groups_that_share_it():
    write("1.nc", [1], {}, {"y": UP})
    with editing(write("0.nc", [0], {}, {"y": UP[:2]})) as file:
        file.createGroup("g").createVariable("v", "f4", ("time", "y"))[:] = [[5, 6]]
    tree = xr.open_datatree(vr.combine("*.nc", dim="time", ragged="y"), engine="virtualref")
    np.testing.assert_array_equal(tree["g/v"][0], [5, 6, np.nan])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_phony_dimensions_go_by_their_variables(order):
    v = np.arange(6).reshape(2, 3)
    for release, strangers in enumerate([{}, {"a": np.ones(3)}, {"b": np.ones(5), "a": np.ones(3)}]):
        write_hdf5(f"{release}.h5", release, v=v + release, **strangers)
    catalog, paths = vr.Catalog("c.vref"), [f"{release}.h5" for release in order]
    for path in paths:
        catalog.append(path)
    for references, first in ((vr.combine(paths), "0.h5"), (catalog.load(), paths[0])):
        dataset = references.to_xarray()
        assert dataset["v"].values.tolist() == [(v + release).tolist() for release in range(3)]
        assert dataset["v"].dims[1:] == vr.scan(first).to_xarray()["v"].dims
        assert dataset["b"].shape == (3, 5)
    assert not [change for change in vr.diff(paths).changes if change.variable == "v"]
    shutil.copy("1.h5", "copy"), shutil.copy("copy", "1.h5")
    assert catalog.verify(deep=True)


def test_combining_along_a_phony_dimension():
    write_hdf5("0.h5", 0, v=np.zeros((2, 3)))
    write_hdf5("1.h5", 1, a=np.zeros(3), v=np.ones((1, 3)))
    assert values(vr.combine("*.h5", dim="phony_dim_0")) == [[0] * 3, [0] * 3, [1] * 3]


@pytest.mark.parametrize("order", [1, -1])
def test_a_grid_shifted_by_one_float32_step_is_refused(order):
    for day, y in enumerate([np.float32([9e6, 9e6 + 1]), np.float64([9e6 + 1, 9e6 + 2])][::order]):
        write(f"{day}.nc", [day], {"v": (("time", "y"), [[1.0, 2]])}, {"y": y})
    with pytest.raises(vr.CombineError, match="'y'"):
        vr.combine("*.nc", dim="time")


@pytest.mark.parametrize("order", [1, -1])
def test_labels_of_two_widths(order):
    write("u.nc", None, {"u": ("z", [1.0, 2])}, {"z": np.float32([0.1, 0.7])})
    write("v.nc", None, {"v": ("z", [3.0, 4])}, {"z": [0.1, 0.9]})
    catalog = vr.Catalog("c.vref")
    for path in ["u.nc", "v.nc"][::order]:
        catalog.append(path, dim="z")
    assert (values(catalog, "u"), values(catalog, "v")) == ([1, 2, None], [3, None, 4])
    write("again.nc", None, {"u": ("z", [9.0])}, {"z": [0.7]})
    write("near.nc", None, {"w": ("z", [9.0])}, {"z": [0.1 + 1e-12]})
    write("good.nc", None, {"u": ("z", [5.0])}, {"z": [2.0]})
    again, near = map(str, catalog.append("*.nc", on_error="skip").rejected.values())
    assert "already holds" in again and "near.nc" in near and "is both" in near
    catalog.drop(before=0.7)
    assert values(catalog, "u") == [2, None, 5]
