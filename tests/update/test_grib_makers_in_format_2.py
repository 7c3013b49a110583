"""A catalog of format 2 goes on with its feed, however it has GRIB fields that now get other names.

The release that wrote format 2 made the stored catalog, of `write_stored("memory://archive")` with SETTINGS.
"""

import shutil
from pathlib import Path

import fsspec
import pytest

from tests.formats.grib.test_identity import ending, on_day, with_local_section
from tests.support.errors import raises
from tests.support.grib import T2M, TP, U, V, member, parameter, surface, window, write
from tests.update.test_grib_makers import constant, values_by_day
from tests.update.test_grib_names_in_format_2 import copy_of

STORED = Path(__file__).with_name("stored_grib_makers")
SETTINGS = {"dim": ["time", "step"], "drop_variables": ["t2m_96a296"]}
U10, V10 = U | surface(103, 10), V | surface(103, 10)
PRESSURE, CAPE, SNOW = (parameter(*codes) | surface(1) for codes in ((3, 0), (7, 6), (1, 11)))
CORRECTED = {"typeOfGeneratingProcess": 11}


def signed(number, code):
    return T2M | member(number) | {"typeOfEnsembleForecast": code}


def sound(day):
    """Make the fields that the stored catalog has rightly, with the values 1 to 8."""
    fields = [signed(1, 2), signed(2, 3), U10 | CORRECTED, U10]
    fields += [V10 | {"typeOfGeneratingProcess": code} for code in (0, 2)]
    fields.append(T2M | {"productDefinitionTemplateNumber": 15, "statisticalProcess": 0})
    made = [constant(keys, value) for value, keys in enumerate(fields, 1)]
    made.append(with_local_section(constant(SNOW, 8), b"\0\1run %d" % day))
    return [on_day(data, day) for data in made]


def merged(day):
    return [on_day(constant(PRESSURE | (CORRECTED if day == 2 else {}), 1 + (day == 2)), day)]


def swapped(day):
    made = [on_day(constant(CAPE | {"typeOfGeneratingProcess": code}, code), day) for code in (0, 2)]
    return made[::-1] if day == 2 else made


def late(day):
    """Make a window as NDFD does, whose forecast time is that of its end."""
    return [on_day(constant(TP | window(12, 24) | ending(2024, 1, day, 12), 1), day)]


def write_stored(prefix):
    for day in (1, 2):
        for make in (sound, merged, swapped, late):
            with fsspec.open(f"{prefix}/{make.__name__}{day}.grib2", "wb") as file:
                file.write(b"".join(make(day)))


@pytest.fixture
def catalog(tmp_path):
    return copy_of(STORED, tmp_path)


def test_each_series_goes_on_and_a_dropped_one_stays_out(tmp_path, catalog):
    expected = values_by_day(catalog.load())
    assert [expected[name][2] for name in ("t2m", "u10", "repeat_1/u10", "repeat_1/v10")] == [[1, 2], 3, 4, 6]
    catalog.append(write(tmp_path / "3.grib2", *sound(3)[::-1]))
    shutil.rmtree(tmp_path / "archive")
    catalog.drop(before="2024-01-03")
    catalog.append(write(tmp_path / "4.grib2", *sound(4)))
    catalog.append(write(tmp_path / "5.grib2", sound(5)[3], sound(5)[5]))
    alone = {"repeat_1/u10": {5: 4}, "repeat_1/v10": {5: 6}}
    going_on = ("t2m", "u10", "v10", "sde", *alone)
    expected = {name: dict.fromkeys((3, 4), expected[name][2]) | alone.get(name, {}) for name in going_on}
    assert {name: by_day for name, by_day in values_by_day(catalog.load()).items() if by_day} == expected


@pytest.mark.parametrize(
    ("make", "cause", "expected"),
    [
        (merged, "different kinds of field", {"sp": {1: 1, 3: 1}, "sp_biascorrected": {2: 2}}),
        (swapped, "their order", {"cape": {1: 2, 2: 2, 3: 2}, "cape_generation0": {1: 0, 2: 0, 3: 0}}),
        (late, "other runs or steps", {"tp": {1: 1, 2: 1, 3: 1}}),
    ],
)
def test_a_faulty_variable_is_refused_until_it_is_mended(tmp_path, catalog, make, cause, expected):
    path = write(tmp_path / "archive" / "3.grib2", *make(3))
    with raises("outdated-record", rf"3\.grib2.*{cause}.*force=True"):
        catalog.append(path)
    catalog.append(str(tmp_path / "archive"), force=True)
    catalog.append(write(tmp_path / "4.grib2", *make(4)))
    values = values_by_day(catalog.load())
    assert {name: {day: value for day, value in values[name].items() if day < 4} for name in expected} == expected
    assert all(values[name][4] == by_day[3] for name, by_day in expected.items() if 3 in by_day)
    assert catalog.load().to_xarray()["step"].dt.total_seconds().values.tolist() == [0, 12 * 3600]
