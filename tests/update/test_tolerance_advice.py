"""A `tolerance` holds for all static floats, so it is advised only where it is tiny for each of them."""

import numpy as np
import pytest
import xarray as xr

import virtualref as vr

pytestmark = pytest.mark.usefixtures("here")
X = np.arange(4) * 50_000.0 + 1e6


def day_file(day, x, **statics):
    dataset = xr.Dataset({"v": (("time", "x"), np.full((1, len(x)), day))}, {"time": [day], "x": x})
    dataset.assign(statics).to_netcdf(f"{day}.nc")
    return f"{day}.nc"


def advised(paths):
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(paths, dim="time")
    (difference,) = caught.value.differences
    return difference.lossless_settings


@pytest.mark.parametrize(
    "statics",
    [
        {"level": ("level", [10.0])},
        {"level": ("level", [1000.0, 500.0, 495.0])},
        {"depth": ((), 0.0)},
        {"mask": ("x", [0.0, 1, 1, 0])},
    ],
    ids=["one level", "uneven levels", "a zero", "a mask"],
)
def test_none_is_advised_that_would_cover_another_variable(statics):
    assert advised([day_file(0, X, **statics), day_file(1, X + 1, **statics)]) == {"expand": ["x"]}
    paths = [day_file(0, X, **statics), day_file(1, X + 1e-5, **statics)]
    assert advised(paths) == {"tolerance": 1e-4}
    np.testing.assert_array_equal(vr.combine(paths, dim="time", tolerance=1e-4).to_xarray().x, X)


def test_a_variable_of_only_an_earlier_file_counts():
    assert advised([day_file(0, X, height=2.0), day_file(1, X + 1)]) == {"expand": ["x"]}
    assert advised([day_file(0, X), day_file(1, X + 1)]) == {"tolerance": 10}


def test_none_is_advised_that_would_cover_the_finest_step_of_its_own_axis():
    assert advised([day_file(0, [0.01, 0.02, 1000]), day_file(1, [0.02, 0.03, 1000])]) == {"expand": ["x"]}
