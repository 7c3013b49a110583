"""The best estimate of a GRIB feed that has further fields at some lead times."""

import datetime as dt
from itertools import product

import numpy as np
import pytest

import virtualref as vr
from tests.support import grib
from tests.support.grib import T2M, TP, message, noise, window, write

pytestmark = pytest.mark.quick


def test_a_second_window_does_not_hold_back_the_best_estimate(tmp_path):
    paths = []
    for hour, step in product(range(2), range(3)):
        start = grib.RUN + dt.timedelta(hours=hour)
        rain = [message(noise(at), TP, window(at, step), run=start) for at in {0, max(step - 1, 0)}]
        paths.append(write(tmp_path / f"{hour}_{step}", message(noise(hour), T2M, run=start, step=step), *rain))
    best = vr.combine(paths, dim=["time", "step"]).forecast().best().to_xarray()
    assert (best["step"] / np.timedelta64(1, "h")).values.tolist() == [0, 0, 1, 2]
