"""The start of a window comes from a GRIB file that has the field."""

import pytest

import virtualref as vr
from tests.formats.grib.test_identity import field, old_field, write_days
from tests.support.grib import T2M, TP, member, message, noise, window, write
from tests.update.test_grib_feeds import DIMS, HOUR, check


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


@pytest.mark.parametrize("start", ["tp_start", "begin"])
def test_a_rename_that_joins_two_centres_joins_their_windows(tmp_path, start):
    paths = write_days(tmp_path, field(TP, window(0, 6)), field(TP, window(3, 6), centre=54, paramId=228228))
    rename = {"tp_centre54": "tp"} | ({"tp_start": start} if start != "tp_start" else {})
    catalog = vr.Catalog(tmp_path / "a.vref")
    catalog.append(paths, dim=DIMS)
    catalog.configure(rename=rename)
    for references in catalog.load(), vr.combine(paths, dim=DIMS, rename=rename):
        ds = references.to_xarray()
        assert list(ds) == ["tp"] and ds["tp"].ancillary_variables == start
        assert ((ds[start] - ds["time"]) / HOUR).values.ravel().tolist() == [0, 3]


@pytest.mark.parametrize(("dropped", "names"), [([], ["t2m", "tp"]), (["tp"], ["t2m"])])
def test_a_start_is_a_coordinate_though_the_first_file_has_none(tmp_path, dropped, names):
    first = old_field(paramId=228, P1=6) + old_field(P1=6)
    second = field(window(0, 6), sample="GRIB2", paramId=228, dataDate=20240102)
    second += field(T2M, sample="GRIB2", step=6, dataDate=20240102)
    paths = [write(tmp_path / "1.grib", first), write(tmp_path / "2.grib", second)]
    ds = vr.combine(paths, dim=DIMS, drop_variables=dropped).to_xarray()
    assert sorted(ds) == names and ds.coords["tp_start"][1] == ds["time"][1]
    assert dropped or ds["tp"].ancillary_variables == "tp_start"
