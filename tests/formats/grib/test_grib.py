"""One GRIB file against ecCodes."""

import bz2
import gzip
import re

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import grib
from tests.support.errors import raises
from tests.support.files import CORPUS, needs_corpus
from tests.support.grib import GH, T2M, TP, T, U, V, message, noise, parameter, pressure, surface, window, write

HOLED = np.where(noise(1, (12, 15)) < 30, np.nan, noise(2, (12, 15)))


def slices(path):
    """Each field that is there: its variable, at its labels."""
    references = vr.scan(path)
    for node in xr.open_datatree(references, engine="virtualref").subtree:
        for variable in node.to_dataset().data_vars.values():
            outer = variable.dims[: -1 if variable.dims[-1] == "values" else -2]
            is_held = variable.load().notnull().any(variable.dims[len(outer) :]).values
            yield from (variable[tuple(at)] for at in np.argwhere(is_held))


def check(path, oracle=None):
    """Every field is there once, under its labels and at its places, and nothing else is."""
    left = {}
    for one in slices(path):
        left.setdefault((one["time"].values[()], one["step"].values[()], one.values.tobytes()), []).append(one)
    for field in grib.fields(oracle or path):
        if np.isnan(field.values).all():
            continue
        found = left[field.time, field.step.astype("m8[ns]"), field.values.tobytes()]
        ours = next(one for one in found if one.name.startswith(field.name) or field.name == "unknown")
        found[:] = [one for one in found if one is not ours]
        assert ours.shape == field.values.shape and ours["valid_time"] == field.time + field.step
        assert "number" not in ours.coords or ours["number"] == field.number
        assert ours.attrs["GRIB_typeOfLevel"] not in ours.coords or ours[ours.GRIB_typeOfLevel] == field.level
        for name, expected in (("latitude", field.latitudes), ("longitude", field.longitudes)):
            if expected is not None:
                np.testing.assert_array_equal(ours[name].variable.set_dims(ours.sizes), expected)
    assert not any(left.values())


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("grib/*.*")), ids=lambda path: path.name)
def test_public_files(path):
    check(path)


@pytest.mark.parametrize(
    "values", [noise(0, (12, 15)) + 9990, HOLED, np.full((12, 15), 9999.0)], ids=["", "holed", "9999"]
)
def test_packings(tmp_path, values):
    values = np.tile(values, (6, 1))  # ecCodes fails to write a PNG that does not shrink
    packings = ["simple", "ccsds", "jpeg", "png", "ieee", "complex", "complex_spatial_differencing", "second_order"]
    made = [message(values, T2M, step=step, packingType=f"grid_{name}") for step, name in enumerate(packings)]
    made += [message(values, sample="GRIB1", step=20 + at, packingType=f"grid_{packings[at]}") for at in (0, -1)]
    check(write(tmp_path / "a.grib", *made))


@pytest.mark.parametrize("mode", range(0, 256, 16))
def test_scanning_orders(tmp_path, mode):
    ends = grib.grid(12, 15, south_first=bool(mode & 64), east_first=bool(mode & 128))
    check(write(tmp_path / "a.grib2", message(HOLED, T2M, ends, scanningMode=mode)))


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("sample", ["polar_stereographic_sfc", "reduced_gg_pl_32", "regular_gg_sfc", "rotated_ll_sfc"])
def test_grids(tmp_path, sample, edition):
    handle = grib.eccodes.codes_grib_new_from_samples(sample := f"{sample}_grib{edition}")
    points = grib.eccodes.codes_get(handle, "numberOfDataPoints")
    grib.eccodes.codes_release(handle)
    check(write(tmp_path / "a.grib", message(noise(0, points), sample=sample)))


def test_fields_of_one_message_share_its_sections_and_its_bitmap(tmp_path):
    made = [message(HOLED + at, one, surface(103, 10)) for at, one in enumerate([U, V, T])]
    u, v, t = map(grib.sections_of, made)
    other = grib.sections_of(message(noise(3), T2M))
    parts = [*u.values(), v[4], v[5], b"\0\0\0\6\6\xfe", v[7], *(t[n] for n in (4, 5, 6, 7))]
    path = write(tmp_path / "a.grib2", grib.assembled(made[0], [*parts, *(other[n] for n in (3, 4, 5, 6, 7))]))
    check(path, write(tmp_path / "apart.grib2", *made, message(noise(3), T2M)))
    ds = vr.scan(write(tmp_path / "b.grib2", grib.assembled(made[0], parts))).to_xarray()
    for _ in range(2):  # through the cache, where their bytes begin at one place
        assert [ds[name][0, 1].item() for name in ("u10", "v10")] == [HOLED[0, 1], HOLED[0, 1] + 1]


def test_a_large_message_of_edition_1(tmp_path):
    large = message(noise(0, 2100 * 2100), grib.grid(2100, 2100, step=0.01), sample="GRIB1", bitsPerValue=31)
    assert len(large) > 1 << 24 and int.from_bytes(large[4:7]) != len(large)
    path = write(tmp_path / "a.grib", large, large[:23] + b"\x0c" + large[24:])  # at another hour
    (variable,) = vr.scan(path).to_xarray().data_vars.values()
    np.testing.assert_array_equal(variable.squeeze()[1], grib.fields(path, places=False)[1].values)


def two():
    return message(noise(0), T2M), message(noise(1), T, pressure(500))


@pytest.mark.parametrize("between", [bytes(117), b"\r\r\n\x03\x01\r\r\n123\r\r\nYTPA50 KWBC 010000 GRIB\r\r\n"])
def test_padding_and_bulletins(tmp_path, between):
    first, second = two()
    check(
        write(tmp_path / "a", between, first, between * 50, second, between[:4]), write(tmp_path / "b", first, second)
    )


@pytest.mark.parametrize("packer", [gzip, bz2])
def test_compressed_whole(tmp_path, packer):
    plain, packed = write(tmp_path / "a", *two()), b"".join(map(packer.compress, two()))
    check(path := write(tmp_path / "a.z", packed), plain)
    with pytest.raises(vr.ExportError, match="no byte ranges"):
        vr.scan(path).to_json(tmp_path / "a.json")
    with pytest.raises(vr.ScanError, match=r"cut\.z.*truncated"):
        vr.scan(write(tmp_path / "cut.z", packed[:-9]))
    ds = vr.scan(path).to_xarray()
    write(path, packer.compress(message(noise(5) + 1, T2M) + two()[1]))
    with pytest.raises(vr.StaleSourceError):
        ds["t2m"].load()


@pytest.mark.parametrize("sample", ["regular_ll_sfc_grib2", "GRIB1"])
def test_a_file_cut_anywhere_within_a_message_is_rejected(tmp_path, sample):
    one = message(HOLED[:2, :3], sample=sample, bitmapPresent=1)
    for end in range(1, len(one)):
        with raises("truncated-file", r"a\.grib.*truncated.*try again later", kind=vr.ScanError):
            vr.scan(write(tmp_path / "a.grib", one, one[:end]))
    with pytest.raises(vr.ScanError, match="damaged"):  # a download that was given its whole size at the start
        vr.scan(write(tmp_path / "a.grib", one, one[:-20], bytes(20)))


NAMES = {
    "t2m": T2M,
    "t": T | pressure(500),
    "gh": GH | pressure(500),
    "t_isobaricInPa": T | surface(100, 40),
    "t_surface": T | surface(1),
    "t_tropopause": T | surface(7),
    "t_heightAboveGround_80": T | surface(103, 80),
    "t_heightAboveGround_100": T | surface(103, 100),
    "t_sigma_0p995": T | surface(104, 995) | {"scaleFactorOfFirstFixedSurface": 3},
    "t_level250_3": T | surface(250, 3),
    "prmsl": parameter(3, 1) | surface(101),
    "tp": TP | window(0, 6),
    "prate": parameter(1, 7) | surface(1),
    "prate_avg": parameter(1, 7) | surface(1) | window(0, 6, 0),
    "t2m_error": T2M | {"typeOfGeneratingProcess": 7},
    "t2m_ensmean": T2M | {"productDefinitionTemplateNumber": 2, "derivedForecast": 0},
    "t2m_percentile90": T2M | {"productDefinitionTemplateNumber": 6, "percentileValue": 90},
    "param_0_1_253": parameter(1, 253) | surface(1),
    **{
        f"tp_prob_gt_{text}": TP
        | window(0, 6, template=9)
        | {"probabilityType": 1, "scaleFactorOfUpperLimit": 3, "scaledValueOfUpperLimit": limit}
        for text, limit in (("0p254", 254), ("10", 10_000))
    },
    **{
        name: {"productDefinitionTemplateNumber": 40, "constituentType": code} | parameter(20, 2) | surface(1)
        for name, code in (("co", 4), ("param_0_20_2_species9999", 9999))
    },
}


def test_a_name_depends_on_its_field_alone(tmp_path):
    made = {name: message(noise(at), keys) for at, (name, keys) in enumerate(NAMES.items())}
    together = vr.scan(path := write(tmp_path / "all.grib2", *made.values())).to_xarray()
    assert list(together.data_vars) == list(NAMES)
    for name, one in made.items():
        assert list(vr.scan(write(tmp_path / name, one)).to_xarray().data_vars) == [name]
    assert "units" not in together["tp_prob_gt_10"].attrs and together["tp"].units == "kg m**-2"
    check(path)


def test_what_an_unfamiliar_template_says_keeps_fields_apart(tmp_path):
    spatial = [
        {"productDefinitionTemplateNumber": 15, "statisticalProcess": 2, "numberOfPointsUsed": n} for n in (4, 9)
    ]
    ds = vr.scan(write(tmp_path / "a", *(message(noise(0), T2M, keys) for keys in spatial))).to_xarray()
    assert all(re.fullmatch("t2m_[0-9a-f]{6}", name) for name in ds.data_vars)
    assert [one.GRIB_numberOfPointsUsed for one in ds.data_vars.values()] == [4, 9]


def test_fields_that_have_one_place_go_to_groups(tmp_path):
    windows = [(6, 9), (0, 9), (0, 9), (0, 3)]
    path = write(tmp_path / "a", *(message(noise(at), TP, window(*one)) for at, one in enumerate(windows)))
    check(path)
    tree = xr.open_datatree(vr.scan(path), engine="virtualref")
    starts = [(node["tp_start"] - node["time"]).values / np.timedelta64(1, "h") for node in tree.subtree]
    np.testing.assert_array_equal(starts, [[0, 0], [np.nan, 0], [np.nan, 6]])
    np.testing.assert_array_equal(tree["tp"], [noise(3), noise(1)])


def test_each_grid_has_a_group(tmp_path):
    made = [message(noise(0), T2M), message(noise(1), T2M, grib.grid(4, 5, west=10)), message(noise(2, (3, 3)), T2M)]
    check(path := write(tmp_path / "a", *made))
    assert len(xr.open_datatree(vr.scan(path), engine="virtualref").children) == 3


def test_the_mean_and_the_spread_of_an_ensemble_in_edition_1(tmp_path):
    made = [message(noise(0), sample="regular_ll_sfc_grib1", marsType=kind) for kind in ("fc", "em", "es")]
    assert list(vr.scan(write(tmp_path / "a", *made)).to_xarray()) == ["t2m", "t2m_ensmean", "t2m_ensstd"]


def test_a_message_that_a_download_left_blank(tmp_path):
    first, second = two()
    with pytest.raises(vr.ScanError, match="damaged"):
        vr.scan(write(tmp_path / "a", first, bytes(4), second[4:], first))
    result = vr.Catalog(tmp_path / "a.vref").append(write(tmp_path / "a", first, bytes(999), second), dim="time")
    assert "fields are missing" in " ".join(result.notices)


MONTHLY = window(0, 1, 0) | {"indicatorOfUnitForTimeRange": 3, "lengthOfTimeRange": 1}


@pytest.mark.parametrize(
    ("keys", "sample", "step"),
    [
        ({"indicatorOfUnitOfTimeRange": 0, "forecastTime": 75}, "regular_ll_sfc_grib2", "75m"),
        ({"indicatorOfUnitOfTimeRange": 11, "forecastTime": 3}, "regular_ll_sfc_grib2", "18h"),
        ({"indicatorOfUnitOfTimeRange": 2, "forecastTime": 3}, "regular_ll_sfc_grib2", "72h"),
        ({"unitOfTimeRange": 0, "timeRangeIndicator": 0, "P1": 45}, "GRIB1", "45m"),
        ({"unitOfTimeRange": 13, "timeRangeIndicator": 0, "P1": 3}, "GRIB1", "45m"),
        ({"indicatorOfUnitOfTimeRange": 3, "forecastTime": 2}, "regular_ll_sfc_grib2", "60D"),
        (MONTHLY | {"indicatorOfUnitOfTimeRange": 3, "forecastTime": 1}, "regular_ll_sfc_grib2", "60D"),
        (MONTHLY, "regular_ll_sfc_grib2", "31D"),
        ({"unitOfTimeRange": 3, "timeRangeIndicator": 0, "P1": 1}, "GRIB1", "31D"),
        ({"timeRangeIndicator": 10, "P1": 1, "P2": 44}, "GRIB1", "300h"),
    ],
)
def test_units_of_steps(tmp_path, keys, sample, step):
    ds = vr.scan(write(tmp_path / "a", message(noise(0), keys, sample=sample))).to_xarray()
    assert ds["step"] == np.timedelta64(int(step[:-1]), step[-1])


@pytest.mark.parametrize("edition", [1, 2])
def test_a_repeated_message_counts_once(tmp_path, edition):
    if edition == 1:
        fields = [message(noise(step), sample="regular_ll_sfc_grib1", step=step) for step in (0, 6)]
    else:
        fields = [message(noise(level), T, pressure(level), step=12) for level in (850, 500)]
        fields += [message(noise(start), TP, window(start, 12)) for start in (0, 6)]
    once = write(tmp_path / "once", *fields)
    thrice = write(tmp_path / "thrice", *fields, *fields, *fields)
    expected, ours = (xr.open_datatree(vr.scan(path), engine="virtualref") for path in (once, thrice))
    xr.testing.assert_identical(ours, expected)
    check(thrice, once)


def test_a_message_with_the_same_headers_and_other_values_is_kept(tmp_path):
    path = write(tmp_path / "a", message(noise(1), T2M), message(noise(1)[::-1], T2M))
    assert xr.open_datatree(vr.scan(path), engine="virtualref").groups == ("/", "/repeat_1")
    check(path)
