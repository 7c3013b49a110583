"""Each kind of catalog that a release has written opens whole, reads after a `touch`, and takes appends."""

import os
import shutil

import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.make_stored import PREFIX, STORED
from tests.catalog.stored_kinds import KINDS, kinds_of
from virtualref.catalog.versions import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def assert_whole(references, expected):
    groups = xr.open_groups(references, engine="virtualref")
    assert list(groups) == list(expected)
    for name, dataset in expected.items():
        xr.testing.assert_equal(groups[name], dataset)
        for variable in dataset.data_vars:
            xr.testing.assert_identical(groups[name][variable].variable, dataset[variable].variable)


def touch(folder, time):
    for path in folder.rglob("*"):
        os.utime(path, (time, time))


@pytest.mark.parametrize(("number", "name"), [(n, name) for n in range(1, FORMAT_VERSION + 1) for name in kinds_of(n)])
def test_it_opens_and_goes_on(tmp_path, number, name):
    folder = shutil.copytree(STORED / f"format{number}" / "kinds" / name, tmp_path / name)
    kind, catalog, archive = KINDS[name], vr.Catalog(folder / "catalog.vref"), folder / "archive"
    prefix, before = f"{PREFIX}-{name}", kind.expected(archive)
    assert_whole(catalog.load(remap={prefix: archive}), before)
    relocated = catalog.relocate(prefix, archive).version
    touch(archive, 1)
    assert_whole(catalog.load(), before)

    new = kind.save(archive, 3)
    assert catalog.append(new).added == [str(new)]
    assert_whole(catalog.load(), kind.expected(archive))
    assert catalog.verify(deep=True)
    assert_whole(catalog.load(relocated), before)
