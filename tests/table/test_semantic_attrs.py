"""An attribute that misleads is a wrong value."""

import ast
import re

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import editing, values, write
from virtualref.model.cf import DecodedType

pytestmark = pytest.mark.usefixtures("here")
FLAGS = {"flag_values": np.int8([0, 1]), "flag_meanings": "good bad"}
CONIC = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [30.1, 60.0]}


def flagged(day, attrs):
    return write(f"{day}.nc", [day], {"v": ("time", np.int8([1]), attrs)})


def projected(day, attrs, name="crs"):
    return write(f"{day}.nc", [day], {"v": ("time", [1.0], {"grid_mapping": name}), name: ((), 0, attrs)})


@pytest.mark.parametrize(
    ("make", "first", "change"),
    [
        (flagged, FLAGS, {"flag_meanings": "bad good"}),
        (flagged, FLAGS, {"flag_values": np.int8([1, 2])}),
        (flagged, FLAGS, {"flag_masks": np.int8([1, 2])}),
        (projected, CONIC, {"standard_parallel": [30.1, 61.0]}),
        (projected, CONIC, {"false_easting": 5e5}),
        (projected, CONIC, {"grid_mapping_name": "albers_conical_equal_area"}),
        (projected, {"crs_wkt": "UTM 32"}, {"crs_wkt": "UTM 33"}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_change_of_meaning_is_refused_until_the_old_files_are_gone(make, first, change):
    catalog, (name,) = vr.Catalog("c.vref"), change
    catalog.append(make(0, first), dim="time")
    catalog.append(make(1, {}))  # which says nothing, and so goes with both
    with pytest.raises(vr.CombineError, match=rf"{name}.*2\.nc but .*0\.nc"):
        catalog.append(make(2, first | change))
    catalog.drop(keep_last=1)
    catalog.append("2.nc")
    catalog.drop(keep_last=1)
    for references in (catalog.load(), vr.combine(catalog)):
        np.testing.assert_array_equal(
            references.to_xarray()["v" if make is flagged else "crs"].attrs[name], change[name]
        )


@pytest.mark.parametrize(
    ("make", "first", "change"),
    [
        (flagged, FLAGS, {"flag_values": np.int16([0, 1]), "flag_meanings": " good\nbad", "comment": "new"}),
        (flagged, FLAGS, {"flag_values": np.int8([1, 0]), "flag_meanings": "bad good"}),
        (flagged, FLAGS, {"flag_values": "0, 1"}),
        (projected, CONIC, {"standard_parallel": np.float32([30.1, 60]), "false_easting": 0, "crs_wkt": "LCC"}),
    ],
)
def test_other_spellings_and_comments_are_no_change(make, first, change):
    assert values(vr.combine([make(0, first), make(1, first | change)], dim="time")) == [1, 1]


def test_a_grid_mapping_may_be_renamed_but_not_exchanged():
    references = vr.combine([projected(0, CONIC), projected(1, CONIC, "lcc")], dim="time")
    with pytest.raises(vr.CombineError, match=r"grid_mapping 'other'"):
        references.append(projected(2, CONIC | {"standard_parallel": 45.0}, "other"))


@pytest.mark.parametrize("spelling", ["crs", "/crs", "../crs"])
def test_a_grid_mapping_above_the_group_is_compared(spelling):
    for day in range(2):
        with editing(projected(day, CONIC | {"standard_parallel": day})) as file:
            file.createGroup("g").createVariable("w", "f4", ("time",)).grid_mapping = spelling
    with pytest.raises(vr.CombineError, match="standard_parallel"):
        vr.combine("*.nc", dim="time", group="g")


def test_an_enums_members_must_not_change():
    for day, members in enumerate([{"rain": 0, "snow": 1}, {"snow": 1, "rain": 0}, {"snow": 0, "rain": 1}]):
        with editing(write(f"{day}.nc", [day])) as file:
            file.createVariable("kind", file.createEnumType("u1", "weather", members), ("time",))[:] = 1
    with pytest.raises(vr.CombineError, match=r"'kind'.*enum members.*snow=0.*2\.nc"):
        vr.combine(["0.nc", "1.nc"], dim="time").append("2.nc")


def packed(day, scale, high=100, value=50):
    attrs = {"scale_factor": scale, "add_offset": type(scale)(273), "valid_range": np.int16([0, high])}
    return write(f"{day}.nc", [day], {"v": ("time", np.int16([value]), attrs)})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([(0.5,), (0.25,)], [298, 285.5]),
        ([(0.5,), (0.5, 300, 200)], [298, 373]),
        ([(np.float32(0.5),), (np.float32(0.5),)], [298, 298]),
    ],
    ids=["another scale", "another range", "unpacked for Zarr"],
)
def test_a_valid_range_fits_the_values_shown(files, expected):
    references = vr.combine([packed(day, *file) for day, file in enumerate(files)], dim="time")
    for number, dataset in enumerate([references.to_xarray(), xr.open_zarr(references.to_store(), chunks=None)]):
        dataset.to_netcdf(f"copy{number}")
        with netCDF4.Dataset(f"copy{number}") as copy:  # which masks what lies outside the range
            assert copy["v"][:].tolist() == expected


def test_a_valid_range_that_all_files_have_is_shown():
    dataset = vr.combine([packed(0, 0.5), packed(1, 0.5)], dim="time").to_xarray()
    assert dataset["v"].attrs["valid_range"].tolist() == [0, 100]


def test_the_labels_range_is_not_the_first_files():
    for day in range(2):
        with editing(write(f"{day}.nc", [day])) as file:
            file["time"].valid_max = day
    assert "valid_max" not in vr.combine("*.nc", dim="time").to_xarray()["time"].attrs


def described(day, **attrs):
    return write(f"{day}.nc", [day], {"v": ("time", [float(day)], attrs)})


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("units", "K", "Kelvin"),
        ("units", "degC", "degrees Celsius"),
        ("units", "m s-1", "m/s"),
        ("units", "m s**-1", "metres per second"),
        ("units", "kg m-2 s-1", "kg/(m^2 s)"),
        ("units", "W m-2", "W·m⁻²"),
        ("units", "hPa", "mbar"),
        ("units", "kg kg-1", "kg/kg"),
        ("cell_methods", "time: mean", "time:  Mean (interval: 1 hour comment: (nested) text)"),
        ("cell_methods", "lat: lon: mean time: point", "time: point lon: mean lat: mean"),
        ("positive", "down", "Down"),
        ("standard_name", "air_temperature", " air_temperature "),
    ],
)
def test_two_spellings_need_no_setting(name, first, second):
    paths = [described(0, **{name: first}), described(1, **{name: second})]
    assert vr.suggest(paths).settings == {"dim": "time"}
    xr.testing.assert_identical(
        vr.combine(paths, dim="time").to_xarray(), xr.concat(map(xr.load_dataset, paths), "time")
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("K", "degC"),
        ("kg kg-1", "1"),
        ("kg kg-1", "mol mol-1"),
        ("mm", "Mm"),
        ("s", "S"),
        ("mbar", "Mbar"),
        ("ms-1", "m s-1"),
        ("W/m2 K", "W m-2 K"),
        ("10³ m", "103 m"),
        ("%", "1"),
    ],
)
def test_units_differ_unless_they_are_known_to_be_one(first, second):
    with pytest.raises(vr.CombineError, match="has units"):
        vr.combine([described(0, units=first), described(1, units=second)], dim="time")


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("cell_methods", "time: mean", "time: maximum"),
        ("cell_methods", "time: mean", "area: mean"),
        ("cell_methods", "area: mean", "area: mean where land"),
        ("cell_methods", "time: maximum area: mean", "area: mean time: maximum"),
        ("cell_methods", "mean", "sum"),
        ("positive", "up", "down"),
        ("standard_name", "air_temperature", "air_temperature standard_error"),
    ],
)
@pytest.mark.parametrize("path", ["v", "time"])
def test_another_quantity_is_refused_and_the_remedy_shows_neither(path, name, first, second):
    for day, text in enumerate([first, second]):
        with editing(described(day)) as file:
            file[path].setncattr(name, text)
    catalog = vr.Catalog("c.vref")
    catalog.append("0.nc", dim="time")
    with pytest.raises(vr.CombineError, match=rf"has {name} '{second}' in .*1\.nc but '{first}' in .*0\.nc") as caught:
        catalog.append("1.nc")
    catalog.append("1.nc", set_attrs=ast.literal_eval(re.search(r"set_attrs=({.*?}+) ", str(caught.value))[1]))
    assert values(catalog) == [0, 1] and name not in catalog.load().to_xarray()[path].attrs


@pytest.mark.parametrize("name", ["cell_methods", "positive", "standard_name"])
def test_a_quantity_is_shown_only_while_all_files_state_it(name):
    catalog = vr.Catalog("c.vref")
    catalog.append([described(0, **{name: "a"}), described(1), described(2, **{name: "a"})], dim="time")
    for references in (catalog.load(), vr.combine(catalog)):
        assert references.to_xarray()["v"].attrs == {}
    catalog.drop(keep_last=1)
    assert catalog.load().to_xarray()["v"].attrs == {name: "a"}


@pytest.fixture
def as_format_2(monkeypatch):
    """Append as format 2 did, whose records end before the quantity and the originals."""

    def append(sources, **settings):
        whole = DecodedType.to_json
        with monkeypatch.context() as patch:
            patch.setattr(DecodedType, "to_json", lambda decoded: whole(decoded)[:6])
            vr.Catalog("c.vref").append(sources, dim="time", **settings)
        return vr.Catalog("c.vref")

    return append


def test_records_without_a_quantity_have_the_first_files(as_format_2):
    catalog = as_format_2(described(0, cell_methods="time: mean"))
    with pytest.raises(vr.CombineError, match="cell_methods"):
        catalog.append(described(1, cell_methods="time: maximum"))
    catalog.append(described(2, cell_methods="time: mean"))
    assert catalog.load().to_xarray()["v"].attrs == {"cell_methods": "time: mean"}


def test_units_that_an_earlier_suggest_set_hide_no_change(as_format_2):
    catalog = as_format_2([described(0, units="K"), described(1, units="kelvin")], set_attrs={"v": {"units": "K"}})
    with raises("attribute-differs", r"'degC'.*replaced_units", kind=vr.CombineError):
        catalog.append(described(2, units="degC"))
    catalog.append(described(3, units="degK"))
    assert values(catalog) == [0, 1, 3]


def test_records_without_originals_are_mended_as_before(as_format_2):
    catalog = as_format_2(described(0, units="degC"), set_attrs={"v": {"units": "K"}})
    with pytest.raises(vr.CombineError, match=r"'degF'.*'degC'"):
        catalog.append(described(1, units="degF"))
    catalog.append(described(2, units="degC"))
    assert values(catalog) == [0, 2]


def test_records_without_originals_are_compared_by_their_position(as_format_2):
    for day, levels in enumerate([[850, 500], [500, 850]]):
        write(f"{day}.nc", [day], {"v": (("time", "level"), [levels])}, {"level": levels})
    with pytest.raises(vr.CombineError, match="level=500"):
        as_format_2("0.nc", isel={"level": 0}).append("1.nc")


def test_labels_may_spell_their_unit_in_two_ways():
    for depth, units in enumerate(["m", "metres", "km"]):
        write(f"{depth}.nc", None, {"v": ("z", [1.0])}, {"z": ("z", [depth], {"units": units})})
    references = vr.combine(["0.nc", "1.nc"], dim="z")
    assert values(references, "z") == [0, 1] and references.to_xarray()["z"].units == "m"
    with pytest.raises(vr.CombineError, match="units differ"):
        references.append("2.nc")
