"""A longitude wraps in `sel`."""

import re

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small
from tests.support.command import run
from virtualref.errors import UsageError

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]
EAST = np.arange(0.0, 360, 30)
GRIDS = {
    "east": EAST,
    "centred": EAST - 180,
    "descending": EAST[::-1],
    "closed": np.arange(0.0, 361, 30),
    "rolled": np.roll(EAST, 6),
    "integers": EAST.astype("u2"),
    "regional": np.arange(230.0, 301, 10),
    "over the seam": np.array([340.0, 350, 0, 10]),
}


def grid(labels, name="lon", **attrs):
    labels = GRIDS[labels] if isinstance(labels, str) else labels
    coordinate = (name, labels, attrs or {"units": "degrees_east"})
    return vr.scan(small.write("0.nc", [0], {"v": (name, np.arange(len(labels)))}, {name: coordinate}))


def selected(references, indexer, **options):
    """Return the labels that were selected, having checked that each has its own value."""
    part = references.sel(lon=indexer, **options).to_xarray()
    np.testing.assert_array_equal(references.to_xarray()["lon"].values[part["v"].values], part["lon"])
    return part["lon"].values.tolist()


def apart(labels, longitude):
    return np.abs((np.float64(labels) - longitude + 180) % 360 - 180)


@pytest.mark.parametrize("name", GRIDS)
def test_nearest_is_the_nearest_on_the_circle(name):
    references = grid(name)
    wanted = np.random.default_rng(0).uniform(-720, 720, 200)
    least = [apart(GRIDS[name], longitude).min() for longitude in wanted]
    np.testing.assert_allclose(apart(selected(references, wanted, method="nearest"), wanted), least, atol=1e-9)
    assert apart(selected(references, wanted[0], method="nearest"), wanted[0]) == pytest.approx(least[0])


@pytest.mark.parametrize(
    ("name", "indexer", "options", "labels"),
    [
        ("east", -90, {}, 270),
        ("east", [360, -30, 30], {}, [0, 330, 30]),
        ("centred", [270, 180], {}, [-90, -180]),
        ("closed", [0, 360, -30], {}, [0, 360, 330]),
        ("integers", -90.0, {}, 270),
        ("east", 358, {"method": "nearest", "tolerance": 3}, 0),
        ("east", [-1, -100], {"method": "pad"}, [330, 240]),
        ("east", 340, {"method": "backfill"}, 0),
        ("regional", -95, {"method": "pad"}, 260),
        ("east", slice(-60, 30), {}, [300, 330, 0, 30]),
        ("east", slice(300, 30), {}, [300, 330, 0, 30]),
        ("east", slice(-60, 60, 2), {}, [300, 0, 60]),
        ("east", slice(30, -30, -1), {}, [30, 0, 330]),
        ("east", slice(-130, -60), {}, [240, 270, 300]),
        ("east", slice(-70, None), {}, [300, 330]),
        ("east", slice(-180, 180), {}, np.roll(EAST, 6).tolist()),
        ("east", slice(None, -30), {}, EAST.tolist()),
        ("east", slice(-30, None), {}, [330]),
        ("descending", slice(-70, None), {}, EAST[9::-1].tolist()),
        ("descending", slice(300, 30, -1), {}, [300, 330, 0, 30]),
        ("centred", slice(150, 210), {}, [150, -180, -150]),
        ("centred", slice(150, -150), {}, [150, -180, -150]),
        ("descending", slice(30, -30), {}, [30, 0, 330]),
        ("closed", slice(-30, 30), {}, [330, 0, 30]),
        ("rolled", slice(-40, 40), {}, [330, 0, 30]),
        ("over the seam", slice(-15, 5), {}, [350, 0]),
        ("regional", slice(-100, -80), {}, [260, 270, 280]),
        ("regional", slice(None, -115), {}, [230, 240]),
        ("regional", slice(None, -50), {}, GRIDS["regional"].tolist()),
        ("regional", slice(-140, None), {}, GRIDS["regional"].tolist()),
        ("regional", slice(-50, None), {}, []),
    ],
)
def test_labels_a_turn_apart_are_one_meridian(name, indexer, options, labels):
    assert selected(grid(name), indexer, **options) == labels


@pytest.mark.parametrize(
    ("name", "indexer"),
    [
        ("east", slice(20, 100)),
        ("east", slice(0, 360)),
        ("east", slice(None, 360)),
        ("east", slice(None, 400)),
        ("east", slice(-180, None)),
        ("east", slice(-1000, 1000)),
        ("east", slice(100, 20)),
        ("east", slice(None)),
        ("east", EAST > 100),
        ("closed", slice(0, 30)),
        ("closed", slice(330, 360)),
        ("centred", slice(-180, 180)),
        ("descending", slice(100, 20)),
        ("rolled", slice(210, 90)),
        ("descending", slice(20, 100)),
        ("regional", slice(0, None)),
        ("regional", slice(0, 250)),
        ("regional", slice(10, 20)),
    ],
)
def test_what_xarray_answers_rightly_stays(name, indexer):
    assert selected(grid(name), indexer) == xr.load_dataset("0.nc").sel(lon=indexer)["lon"].values.tolist()


@pytest.mark.parametrize(
    ("name", "indexer", "between", "other_way"),
    [
        ("east", slice(40, -40), [330, 0, 30], EAST[2:11].tolist()),
        ("descending", slice(-40, 40), [30, 0, 330], EAST[10:1:-1].tolist()),
        ("descending", slice(40, 320), EAST[10:1:-1].tolist(), [30, 0, 330]),
        ("descending", slice(0, 360), EAST[::-1].tolist(), [0]),
        ("centred", slice(180, -180), (EAST - 180).tolist(), [-180]),
    ],
)
def test_a_backward_slice_is_refused_with_both_ways_to_write_it(name, indexer, between, other_way):
    references = grid(name)
    with pytest.raises(UsageError, match="either way round") as caught:
        references.sel(lon=indexer)
    advised = [slice(*map(float, ends)) for ends in re.findall(r"slice\((.*?), (.*?)\)", str(caught.value))]
    assert [selected(references, indexer) for indexer in advised] == [between, other_way]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_loses_no_label(dtype):
    labels = (np.arange(3600) / 10).astype(dtype)
    references = grid(labels)
    western = np.arange(-1800, 0) / 10
    for method in (None, "pad", "backfill"):
        assert selected(references, western, method=method) == labels[1800:].tolist()
    assert selected(references, slice(-0.3, 0.2)) == labels[[-3, -2, -1, 0, 1, 2]].tolist()
    assert selected(references, slice(-100.3, -100.1)) == labels[2597:2600].tolist()


@pytest.mark.parametrize(
    ("name", "indexer", "options"),
    [("east", -95, {}), ("east", -10, {"method": "nearest", "tolerance": 5}), ("regional", 220, {"method": "pad"})],
)
def test_a_longitude_that_is_not_there_is_named(name, indexer, options):
    with pytest.raises(KeyError, match=f"no label {indexer}"):
        grid(name).sel(lon=indexer, **options)


@pytest.mark.parametrize(
    ("name", "attrs", "wraps"),
    [
        ("x", {"units": "degree_E"}, True),
        ("x", {"standard_name": "longitude"}, True),
        ("Longitude", {"units": "degrees"}, True),
        ("lon", {"long_name": "without units"}, True),
        ("x", {"long_name": "without units"}, False),
        ("lon", {"units": "km"}, False),
        ("lon", {"standard_name": "longitude", "units": "radians"}, False),
        ("angle", {"units": "degrees"}, False),
    ],
)
def test_only_a_longitude_wraps(name, attrs, wraps):
    part = grid("east", name, **attrs).sel({name: -90}, method="nearest")
    assert part.to_xarray()[name] == (270 if wraps else 0)


@pytest.mark.parametrize(
    ("flags", "labels"),
    [("lon=-100 --method nearest", 270), ("lon=-30,30", [330, 30]), ("lon=-30..30", [330, 0, 30])],
)
def test_on_the_command_line(flags, labels):
    grid("east")
    run("append", "c.vref", "0.nc", "--dim", "time")
    run("export", "c.vref", "out.nc", "--sel", *flags.split())
    assert xr.load_dataset("out.nc")["lon"].values.tolist() == labels
