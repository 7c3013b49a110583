"""A catalog of format 2, whose keys leave out some of what tells GRIB fields apart, goes on under its names.

The release that wrote format 2 made the stored catalog, of `feed(1)` at PREFIX/1.grib2 with dim="time".
"""

import shutil
from pathlib import Path

import pytest

import virtualref as vr
from tests.formats.grib.test_identity import ALONG, LAYER, ROTATED, SPATIAL, SULPHUR, field, on_day, series
from tests.support.grib import T2M, T, U, pressure, surface, write

STORED = Path(__file__).with_name("stored_grib")
PREFIX = "memory://archive"
WIND = (U, pressure(500), ALONG)
VOLCANIC = {"productDefinitionTemplateNumber": 76, "sourceSinkChemicalPhysicalProcess": 7}
# Each field of the catalog, with one that format 2 would have put under its name.
FIELDS = [
    ((SPATIAL, {"statisticalProcess": 0}), (SPATIAL, {"statisticalProcess": 2})),
    ((VOLCANIC, SULPHUR), ({"productDefinitionTemplateNumber": 40}, SULPHUR)),
    ((U, surface(103, 10), LAYER), (U, surface(103, 10))),
    ((T2M, {"typeOfGeneratingProcess": 11}), (T2M,)),
]


def messages(day, fields):
    return [on_day(field(ROTATED, *keys), day) for keys in fields]


def feed(day):
    return messages(day, [WIND, (T, pressure(500)), *(stored for stored, _ in FIELDS)])


def copy_of(stored, folder):
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    catalog = vr.Catalog(folder / "catalog.vref")
    catalog.relocate(PREFIX, folder / "archive")
    return catalog


@pytest.fixture
def catalog(tmp_path):
    return copy_of(STORED, tmp_path)


def test_the_same_fields_join_and_others_do_not(tmp_path, catalog):
    names = list(series(catalog.load()))
    others = [other for _, other in FIELDS]
    catalog.append(write(tmp_path / "2.grib2", *messages(2, [WIND, *others])))
    catalog.append(write(tmp_path / "3.grib2", *feed(3)))
    catalog.append(write(tmp_path / "4.grib2", *messages(4, others), *feed(4)))
    days = series(catalog.load())
    assert [days.pop(name) for name in names] == [[1, 2, 3, 4]] + [[1, 3, 4]] * 5
    assert list(days.values()) == [[2, 4]] * 4


def test_plain_fields_join_though_the_stored_file_is_gone(tmp_path, catalog):
    shutil.rmtree(tmp_path / "archive")
    before = set(catalog.load().to_xarray().data_vars)
    catalog.append(write(tmp_path / "2.grib2", *feed(2)[:2]))
    after = catalog.load().to_xarray()
    assert set(after.data_vars) == before and after["t"][1].notnull().all() and after["u"][1].notnull().all()
