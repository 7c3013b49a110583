"""GRIB fields that differ only in who made them are one series, until a file shows that they are two things."""

import random
from functools import cache

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.formats.grib.test_identity import EDITION_1, on_day
from tests.support.errors import raises
from tests.support.grib import T2M, T, member, message, parameter, surface, window, write

OLD = {"sample": EDITION_1}
REFORECAST = T2M | {"productDefinitionTemplateNumber": 60, "perturbationNumber": 1}
SEASONAL = OLD | {"localDefinitionNumber": 15, "marsStream": "mmsf"}
# The field that keeps the usual name, the other, and its name.
TWINS = {
    "controls": (*(T2M | member(0) | {"typeOfEnsembleForecast": code} for code in (1, 0)), "t2m_kind0"),
    "analyses": (OLD | {"marsType": "an"}, OLD | {"marsType": "4v"}, "t2m_4v"),
    "centres": (T2M, T2M | {"centre": 54}, "t2m_centre54"),
    "systems": (SEASONAL | {"systemNumber": 4}, SEASONAL | {"systemNumber": 5}, "t2m_system5"),
    "a member and a lone forecast": (
        T2M | member(1) | {"typeOfGeneratingProcess": 4},
        T2M | {"typeOfGeneratingProcess": 2},
        "t2m_generation2",
    ),
    "reforecasts": (*(REFORECAST | {"YearOfModelVersion": n} for n in (2020, 2021)), "t2m_YearOfModelVersion2021"),
}


def constant(keys, value):
    return message(np.full((4, 5), value), **keys)


def write_day(folder, day, *fields):
    """Each field is its keys and its value."""
    return write(folder / f"{day}.grib", *(on_day(constant(*one), day) for one in fields))


def values_by_day(references):
    """Return for each variable of each group the distinct values that it has on each day."""
    values = {}
    for group, ds in xr.open_groups(references, engine="virtualref").items():
        for name, variable in ds.data_vars.items():
            if "latitude" not in variable.dims:
                continue
            by_day = {}
            for day, part in zip(variable["time"].dt.day.values.tolist(), variable.values, strict=True):
                if held := np.unique(part[~np.isnan(part)]).tolist():
                    by_day[day] = held[0] if len(held) == 1 else held
            values[f"{group}/{name}".strip("/")] = by_day
    return values


@pytest.mark.parametrize("pair", TWINS)
def test_twins_keep_their_names_in_any_order_and_alone(tmp_path, pair):
    usual, other, name = TWINS[pair]
    days = [[(other, 2), (usual, 1)], [(usual, 1), (other, 2)], [(other, 2)], [(usual, 1)]]
    paths = [write_day(tmp_path, day, *fields) for day, fields in enumerate(days, 1)]
    expected = {"t2m": {1: 1, 2: 1, 4: 1}, name: {1: 2, 2: 2, 3: 2}}
    for path in paths:
        vr.Catalog(tmp_path / "a.vref").append(path, dim="time")
    assert values_by_day(vr.load(tmp_path / "a.vref")) == expected
    assert values_by_day(vr.combine([paths[3], paths[2], *paths[:2]], dim="time")) == expected


def test_the_twin_that_a_catalog_has_keeps_its_name(tmp_path):
    usual, other, _ = TWINS["analyses"]
    catalog = vr.Catalog(tmp_path / "a.vref")
    catalog.append(write_day(tmp_path, 1, (other, 2)), dim="time")
    catalog.append(write_day(tmp_path, 2, (usual, 1), (other, 2)))
    catalog.append(write_day(tmp_path, 3, (other | {"generatingProcessIdentifier": 9}, 2)))
    assert values_by_day(catalog.load()) == {"t2m": {1: 2, 2: 2, 3: 2}, "t2m_an": {2: 1}}


def test_twins_that_a_catalog_has_as_one_series_are_refused_until_it_is_mended(tmp_path):
    usual, other, name = TWINS["systems"]
    catalog = vr.Catalog(tmp_path / "a.vref")
    paths = [write_day(tmp_path, 1, (usual, 1)), write_day(tmp_path, 2, (other, 2))]
    catalog.append(paths, dim="time")
    paths.append(write_day(tmp_path, 3, (other, 2), (usual, 1)))
    with raises("outdated-record", r"3\.grib.*differ in 'system'.*2\.grib.*force=True"):
        catalog.append(paths)
    catalog.append(paths, force=True)
    assert values_by_day(catalog.load()) == {"t2m": {1: 1, 3: 1}, name: {2: 2, 3: 2}}


def test_a_dropped_twin_stays_out_when_it_comes_alone(tmp_path):
    usual, other, name = TWINS["analyses"]
    catalog = vr.Catalog(tmp_path / "a.vref")
    catalog.append(write_day(tmp_path, 1, (usual, 1), (other, 2)), dim="time", drop_variables=[name])
    catalog.append(write_day(tmp_path, 2, (other, 2), (OLD | {"paramId": 165}, 3)))
    assert values_by_day(catalog.load()) == {"t2m": {1: 1}, "u10": {2: 3}}


def test_fields_that_differ_only_in_their_layout_go_to_groups_in_one_order(tmp_path):
    first, second = ((T2M | {"tablesVersion": version}, version) for version in (4, 21))
    paths = [write_day(tmp_path, 1, first, second), write_day(tmp_path, 2, second, first)]
    assert values_by_day(vr.combine(paths, dim="time")) == {"t2m": {1: 4, 2: 4}, "repeat_1/t2m": {1: 21, 2: 21}}


def test_two_centres_are_one_series_only_under_rename(tmp_path):
    paths = [write_day(tmp_path, day, (T2M | {"centre": centre}, day)) for day, centre in ((1, 7), (2, 54))]
    assert values_by_day(vr.combine(paths, dim="time")) == {"t2m": {1: 1}, "t2m_centre54": {2: 2}}
    assert values_by_day(vr.combine(paths, dim="time", rename={"t2m_centre54": "t2m"})) == {"t2m": {1: 1, 2: 2}}


def test_centres_along_a_label_share_a_variable_but_for_their_local_numbers(tmp_path):
    local = [T | surface(210), T2M | window(0, 0, 200), parameter(1, 253) | surface(1)]
    local.append({"productDefinitionTemplateNumber": 40, "constituentType": 40001} | parameter(20, 2) | surface(1))
    paths = [
        write(tmp_path / f"{centre}.grib", *(constant(keys | {"centre": centre}, centre) for keys in [T2M, *local]))
        for centre in (54, 85)
    ]
    ds = vr.combine(paths, dim=["time", "origin"], label={"origin": r"regex:(\d+)\.grib"}).to_xarray()
    corners = ds.isel(time=0, latitude=0, longitude=0).fillna(0)
    values = sorted(variable.values.tolist() for variable in corners.data_vars.values())
    assert values == [[0, 85]] * 4 + [[54, 0]] * 4 + [[54, 85]]


THINGS = [
    T2M | {"typeOfGeneratingProcess": 2},
    T2M | {"typeOfGeneratingProcess": 0},
    T2M | {"typeOfGeneratingProcess": 11},
    T2M | {"typeOfGeneratingProcess": 8},
    T2M | {"typeOfGeneratingProcess": 2, "centre": 54},
    T2M | {"typeOfGeneratingProcess": 0, "centre": 54},
]


@cache
def thing(number, value, tables):
    return constant(THINGS[number] | {"tablesVersion": tables}, value)


@pytest.mark.parametrize("seed", range(3))
def test_each_thing_keeps_one_variable_over_appends_drops_and_corrections(tmp_path, seed):
    """The first file has all the things. A value tells its thing and how often its file has been written."""
    chance = random.Random(seed)
    store = tmp_path / "a.vref"
    model = {}
    variables = {}
    for turn in range(10):
        if len(model) > 1 and (turn == 3 or chance.random() < 0.2):
            day = min(model)
            vr.Catalog(store).drop(sources=tmp_path / f"{day}.grib")
            del model[day]
        else:
            is_correction = bool(model) and chance.random() < 0.25
            day = chance.choice(sorted(model)) if is_correction else turn + 1
            count = chance.randint(1, 4) if model else len(THINGS)
            numbers = sorted(model[day]) if is_correction else chance.sample(range(len(THINGS)), count)
            chance.shuffle(numbers)
            model[day] = {number: 100 * number + turn for number in numbers}
            made = [thing(number, value, 4 if turn < 5 else 21) for number, value in model[day].items()]
            path = write(tmp_path / f"{day}.grib", *(on_day(data, day) for data in made))
            source = vr.scan(path) if chance.random() < 0.3 else path
            vr.Catalog(store).append(source, dim="time", force=is_correction)
        shown = {name: by_day for name, by_day in values_by_day(vr.load(store)).items() if by_day}
        variables = variables or {by_day[1] // 100: name for name, by_day in shown.items()}
        expected = {}
        for day, values in model.items():
            for number, value in values.items():
                expected.setdefault(variables[number], {})[day] = value
        assert shown == expected and variables[0] == "t2m"
