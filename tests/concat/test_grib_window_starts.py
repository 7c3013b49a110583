"""The start of a window comes from a GRIB file that has the field."""

import pytest

import virtualref as vr
from tests.concat.test_grib_feeds import DIMS, HOUR, check
from tests.support.grib import T2M, TP, member, message, noise, window, write


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("numbers", [(0, 1), (1, 1)], ids=["another member has it", "another file has it"])
def test_a_file_may_lack_its_rain_at_one_step(tmp_path, numbers, order):
    def rain(number, step):
        return message(noise([number, step]), TP, window(step - 6, step, template=11), perturbationNumber=number)

    def warmth(number):
        return [message(noise(step), T2M, member(number), step=step) for step in (6, 12)]

    first, second = numbers
    rest = [rain(second, 12)] if first == second else [*warmth(second), rain(second, 6), rain(second, 12)]
    paths = [write(tmp_path / "a", *warmth(first), rain(first, 6)), write(tmp_path / "b", *rest)][::order]
    catalog = vr.Catalog(tmp_path / "a.vref")
    for path in paths:
        catalog.append(path, dim=[*DIMS, "number"])
    for references in catalog.load(), vr.combine(paths, dim=[*DIMS, "number"]):
        check(ds := references.to_xarray(), paths)
        assert ((ds["tp_start"] - ds["time"]) / HOUR).values.ravel().tolist() == [0, 6]


def test_members_whose_windows_differ_are_refused(tmp_path):
    made = [
        message(noise(n), TP, window(start, 12, template=11), perturbationNumber=n) for n, start in enumerate([0, 6])
    ]
    with pytest.raises(vr.CombineError, match="tp_start"):
        vr.combine([write(tmp_path / str(n), one) for n, one in enumerate(made)], dim=[*DIMS, "number"])
