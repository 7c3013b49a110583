"""A damaged GRIB file costs only itself."""

import bz2
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import grib, grib_fuzz, grib_grids
from tests.support.errors import raises
from tests.support.grib import T2M, message, noise, write

pytestmark = pytest.mark.usefixtures("here")
ROOT = Path(__file__).parents[3]


def values_of(data):
    (field,) = vr.scan(write("a.grib", data)).to_xarray().data_vars.values()
    return field.values.ravel()


def changed(data, section, byte, mask):
    parts = grib.sections_of(data)
    parts[section] = parts[section][:byte] + bytes([parts[section][byte] ^ mask]) + parts[section][byte + 1 :]
    return grib.assembled(data, parts.values())


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory as Linux does")
def test_no_damage_ends_the_process_or_takes_its_memory(tmp_path):
    command = [sys.executable, "-m", "tests.support.grib_fuzz", str(tmp_path), "0", "61"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    last_line = done.stdout.splitlines()[-1]
    assert done.returncode == 0, f"{last_line}\n{done.stderr[-2000:]}"
    assert all(outcome in last_line for outcome in ("read", "ScanError", "ReadError"))


@pytest.fixture(scope="module")
def packed():
    return grib_grids.in_each_packing()


def test_sound_fields_pass_the_checks(packed):
    for name, data in packed.items():
        np.testing.assert_array_equal(values_of(data), grib.fields("a.grib", places=False)[0].values.ravel(), name)
    for data, expected in (grib_grids.run_lengths(), *map(grib_grids.older_second_order, (0x10, 0x20, 0x30))):
        np.testing.assert_array_equal(values_of(data), expected)


@pytest.mark.parametrize(
    ("name", "section", "byte", "mask", "cause"),
    [
        ("simple", 5, 19, 8, "bytes left"),
        ("simple with gaps", 6, 20, 1, "values for"),
        ("complex_spatial_differencing", 5, 36, 8, "a field is damaged"),
        ("complex", 5, 31, 16, "groups"),
        ("complex", 5, 45, 1, "groups that hold"),
        ("second_order", 5, 21, 8, "groups"),
        ("jpeg", 7, 14, 1, "an image of"),
        ("png", 5, 19, 8, "pixels of 16"),
        ("ccsds", 5, 22, 32, "blocks of 0"),
        ("ieee", 5, 11, 3, "bytes left"),
        ("run lengths", 7, 6, 64, "runs that hold"),
    ],
)
def test_a_size_that_contradicts_the_others_is_a_read_error(packed, name, section, byte, mask, cause):
    with raises("damaged-chunk", rf"a\.grib.*{cause}.*Replace the file", kind=vr.ReadError):
        values_of(changed(packed[name], section, byte, mask))


@pytest.mark.parametrize(
    ("section", "byte", "mask"),
    [(3, 6, 8), (3, 10, 2), (3, 13, 255), (3, 13, 1), (3, 31, 1), (4, 8, 8), (4, 19, 255), (5, 5, 16), (5, 8, 16)],
)
def test_a_damaged_header_keeps_only_its_own_file_out(section, byte, mask):
    write("good.grib", message(noise(0), T2M))
    write("bad.grib", changed(message(noise(1), T2M, step=6), section, byte, mask))
    with pytest.raises(vr.ScanError, match=r"bad\.grib"):
        vr.scan("bad.grib")
    catalog = vr.Catalog("c.vref")
    result = catalog.append("*.grib", dim="step", on_error="skip", workers=1)
    assert [Path(url).name for url in result.rejected] == ["bad.grib"]
    np.testing.assert_array_equal(catalog.load().to_xarray()["t2m"], [noise(0)])


@pytest.mark.parametrize("latitude", [90.0, -551.0])
def test_a_grid_outside_its_projection_does_not_end_the_scan_of_several_grids(latitude):
    outside = grib_grids.on_grid("mercator", latitudeOfFirstGridPointInDegrees=latitude)
    tree = xr.open_datatree(vr.scan(write("a.grib", outside, message(noise(0), T2M))), engine="virtualref")
    assert ["latitude" in group.coords for _, group in sorted(tree.children.items())] == [False, True]


@pytest.mark.parametrize("padding", [b"", bytes(30)], ids=["", "padded"])
def test_the_remains_of_an_older_message_can_be_skipped(padding):
    new = message(noise(0), T2M)
    older = message(noise(1, (20, 20)), T2M)
    path = write("a.grib", new, older[len(new) :], padding)
    with raises("unsupported-dataset", r'a\.grib.*no beginning.*on_unsupported="skip"', kind=vr.ScanError):
        vr.scan(path)
    for option in ({"on_unsupported": "skip"}, {"drop_variables": ["trailing_bytes"]}):
        np.testing.assert_array_equal(vr.combine(path, dim="time", **option).to_xarray()["t2m"], [noise(0)])
    assert list(vr.scan(path, on_unsupported="skip").skipped) == ["trailing_bytes"]


@pytest.mark.parametrize("packer", [gzip, bz2])
def test_each_stream_of_a_compressed_file_counts(packer):
    first, second, third = (packer.compress(message(noise(step), T2M, step=step)) for step in range(3))
    assert vr.scan(write("a.z", first, second, third, bytes(99))).to_xarray().sizes["step"] == 3
    flipped = [second[:at] + bytes([second[at] ^ 4]) + second[at + 1 :] for at in (0, 60)]
    for middle in (*flipped, bytes(len(second))):
        with pytest.raises(vr.ScanError, match=r"a\.z.*damaged"):
            vr.scan(write("a.z", first, middle, third))
    with pytest.raises(vr.ScanError, match=r"a\.z.*damaged"):
        vr.scan(write("a.z", first, flipped[1]))


def with_total_length(data, length):
    return data[:4] + length.to_bytes(3) + data[7:]


def test_a_length_that_covers_later_messages_loses_none():
    first, second, third = (message(noise(step), sample="GRIB1", step=step) for step in range(3))
    with raises("unreadable-file", rf"a\.grib.*ends after {len(first)} of.*Replace the file", kind=vr.ScanError):
        vr.scan(write("a.grib", with_total_length(first, len(first + second)), second, third))
    padded = with_total_length(first[:-4] + bytes(200) + b"7777", len(first) + 200)
    (field,) = vr.scan(write("b.grib", padded, bytes(50), second)).to_xarray().data_vars.values()
    np.testing.assert_array_equal(field.squeeze(), [noise(0), noise(1)])


def test_a_length_in_units_of_120_bytes_is_read_and_checked():
    def as_large(data, length):
        units = -(-(length - 4) // 120)
        at = grib_fuzz.section_starts(data)[-1]
        return with_total_length(data[:at] + (120 * units - length + 4).to_bytes(3) + data[at + 3 :], 0x800000 | units)

    first, second = (message(noise(step, (20, 30)), sample="GRIB1", step=step) for step in range(2))
    np.testing.assert_array_equal(values_of(as_large(first, len(first))), noise(0, (20, 30)).ravel())
    with pytest.raises(vr.ScanError, match=r"a\.grib.*values for 600 points"):
        vr.scan(write("a.grib", as_large(first, len(first + second)), second))


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("is_part", [False, True])
@pytest.mark.parametrize("length", [0, 1, 4, 72])
def test_a_damaged_length_of_a_row_is_a_scan_error(edition, is_part, length):
    data = bytearray(grib_grids.reduced("gg", edition, is_part=is_part))
    data[grib_fuzz.grid_section(data)[-1]] = length
    if (edition, is_part, length) == (2, True, 4):  # within the rounding of a part's rows, so only the places are lost
        assert "latitude" not in vr.scan(write("a.grib", data)).to_xarray()
        return
    with raises("unreadable-file", r"a\.grib.*damaged.*Replace the file", kind=vr.ScanError):
        vr.scan(write("a.grib", data))


def test_a_section_that_eccodes_reads_up_to_the_end_of_the_message_is_a_scan_error():
    with_vertical_coordinates = bytearray(grib_grids.reduced("gg", 1))
    with_vertical_coordinates[grib_fuzz.grid_section(with_vertical_coordinates)[3]] = 8
    with_longer_local_definition = bytearray(message(noise(0), sample="GRIB1"))
    with_longer_local_definition[48] = 27
    for data in (with_vertical_coordinates, with_longer_local_definition):
        with pytest.raises(vr.ScanError, match=r"a\.grib.*a section is damaged"):
            vr.scan(write("a.grib", data))


@pytest.mark.parametrize("name", ["simple in 1", "simple with gaps in 1"])
def test_a_grid_that_has_lost_a_column_is_a_scan_error(packed, name):
    data = bytearray(packed[name])
    data[grib_fuzz.grid_section(data)[7]] -= 1
    with pytest.raises(vr.ScanError, match=r"a\.grib.*720 values for 696 points"):
        vr.scan(write("a.grib", data))


def test_reduced_grids_have_the_places_of_eccodes_unless_it_ignores_their_direction():
    for edition in (1, 2):
        path = write("a.grib", grib_grids.reduced("gg", edition, is_part=True))
        np.testing.assert_array_equal(vr.scan(path).to_xarray()["longitude"], grib.fields(path)[0].longitudes)
    northwards = {"latitudeOfFirstGridPointInDegrees": -59.444, "latitudeOfLastGridPointInDegrees": 59.444}
    for keys in ({"jScansPositively": 1, **northwards}, {"iScansNegatively": 1}):
        np.testing.assert_array_equal(values_of(grib_grids.reduced("gg", 2, **keys)), np.arange(40))
        assert "latitude" not in vr.scan("a.grib").to_xarray()
