"""Each kind of catalog that a release has written opens whole, reads after a `touch`, and takes appends."""

import os
import shutil

import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.make_stored import COPIED, PREFIX, RELEASED_FORMATS, STORED
from tests.catalog.stored_kinds import KINDS, kinds_of

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def assert_whole(references, kind, expected):
    groups = xr.open_groups(references, engine="virtualref")
    assert list(groups) == list(expected)
    for name, dataset in expected.items():
        if kind.is_described:
            assert_same_dataset(groups[name], dataset)
        else:
            assert_same_values_and_places(groups[name], dataset)


def assert_same_dataset(dataset, expected):
    xr.testing.assert_equal(dataset, expected)
    for name in expected.data_vars:
        xr.testing.assert_identical(dataset[name].variable, expected[name].variable)


def assert_same_values_and_places(dataset, expected):
    for name in expected.data_vars:
        xr.testing.assert_equal(dataset[name].variable, expected[name].variable)
    for name in expected.coords:
        xr.testing.assert_allclose(dataset[name].variable, expected[name].variable, rtol=1e-12)


def touch(folder, time):
    for path in folder.rglob("*"):
        os.utime(path, (time, time))


@pytest.mark.parametrize(("number", "name"), [(n, name) for n in RELEASED_FORMATS for name in kinds_of(n)])
def test_it_opens_and_goes_on(tmp_path, number, name):
    folder = shutil.copytree(STORED / f"format{number}" / "kinds" / name, tmp_path / name)
    kind, catalog, archive = KINDS[name], vr.Catalog(folder / "catalog.vref"), folder / "archive"
    prefix, before = f"{PREFIX}-{name}", kind.expected(archive)
    assert_whole(catalog.load(remap={prefix: archive}), kind, before)
    relocated = catalog.relocate(prefix, archive).version
    touch(archive, 1)
    assert_whole(catalog.load(), kind, before)

    new = kind.save(archive, 3)
    assert catalog.append(new).added == [str(new)]
    assert_whole(catalog.load(), kind, kind.expected(archive))
    assert catalog.verify(deep=True)
    assert_whole(catalog.load(relocated), kind, before)


@pytest.mark.parametrize("number", RELEASED_FORMATS[1:])
def test_a_stored_copy_opens_and_takes_an_update(tmp_path, number):
    folder = shutil.copytree(STORED / f"format{number}" / "kinds" / COPIED, tmp_path / COPIED)
    kind = KINDS[COPIED]
    archive = folder / "archive"
    copy = folder / "copy.zarr"
    assert_same_dataset(xr.open_zarr(copy), kind.expected(archive)["/"])

    catalog = vr.Catalog(folder / "catalog.vref")
    catalog.relocate(f"{PREFIX}-{COPIED}", archive)
    catalog.append(kind.save(archive, 3))
    catalog.load().materialize(copy)
    assert_same_dataset(xr.open_zarr(copy), kind.expected(archive)["/"])
    assert catalog.load().materialize(copy).written == 0
