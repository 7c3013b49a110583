"""In ODIM_H5, the most local `what` group describes a dataset."""

import h5py
import numpy as np
import pytest

import virtualref as vr

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore")]
RAW = np.array([[0, 10, 20], [30, 254, 255]], "u1")
WHAT = {"gain": 0.5, "offset": -32.0, "nodata": 255.0, "undetect": 0.0, "quantity": "VRADH"}
GROUP = "dataset1/data1"


def sweep(hour, outer=WHAT, **local):
    with h5py.File(f"{hour}.h5", "w") as file:
        file.create_group("what").attrs.update({"object": "SCAN", "date": "20240101", "time": f"{hour:02}0000"})
        file.create_group("dataset1/what").attrs.update(outer)
        file.create_group(f"{GROUP}/what").attrs.update(local)
        file[f"{GROUP}/data"] = RAW
    return f"{hour}.h5"


def decoded(**local):
    what = WHAT | local
    return np.where(np.isin(RAW, [what["nodata"], what["undetect"]]), np.nan, RAW * what["gain"] + what["offset"])


@pytest.mark.parametrize("local", [{"gain": 2.0}, {"offset": 1.0}, {"nodata": 254.0}, {"undetect": 10.0}])
def test_a_later_file_is_decoded_by_its_most_local_attributes(local):
    paths = [sweep(0), sweep(1)]
    catalog = vr.Catalog("c.vref")
    catalog.append(paths, **vr.suggest(paths, group=GROUP).settings)
    catalog.append(sweep(2, **local))
    expected = [decoded(), decoded(), decoded(**local)]
    np.testing.assert_array_equal(catalog.load().to_xarray()["data"], expected)
    afresh = vr.combine("*.h5", **vr.suggest("*.h5", group=GROUP).settings)
    np.testing.assert_array_equal(afresh.to_xarray()["data"], expected)


def test_a_more_local_quantity_is_refused():
    settings = vr.suggest([sweep(0), sweep(1)]).settings
    sweep(2, quantity="WRADH")
    with pytest.raises(vr.CombineError, match="WRADH"):
        vr.combine("*.h5", **settings)
    with pytest.raises(vr.CombineError, match="WRADH"):
        vr.suggest("*.h5")


def test_a_more_local_quantity_is_the_label():
    paths = [sweep(0), sweep(1, WHAT | {"quantity": "WRADH"})]
    settings = vr.suggest(paths, group=GROUP).settings
    combined = vr.combine([*paths, sweep(2, quantity="ZDR")], **settings)
    assert combined.to_xarray()["quantity"].values.tolist() == ["VRADH", "WRADH", "ZDR"]


def test_one_attribute_cannot_stand_for_datasets_that_differ():
    with h5py.File(sweep(0, quantity="ZDR"), "a") as file:
        file["dataset1/data2/data"] = RAW
    settings = {"dim": "time", "label": "index"}
    with pytest.raises(vr.VirtualRefError, match=r"0\.h5.*dataset1/data1/what/quantity"):
        vr.combine("*.h5", **settings, promote={"kind": "dataset1/what/quantity"})
    combined = vr.combine("*.h5", **settings, promote={"kind": "dataset1/data1/what/quantity"})
    assert combined.to_xarray()["kind"].values.tolist() == ["ZDR"]


def radar(minute, version="2_2", kind="SCAN", raw=RAW, **groups):
    """Each keyword has the attributes of a group, in whose path an underscore stands for a slash."""
    header = {"object": kind, "date": "20240101", "time": f"00{minute:02}00"}
    with h5py.File(f"{minute}.h5", "w") as file:
        file.attrs["Conventions"] = f"ODIM_H5/V{version}"
        file.create_group("what").attrs.update(header)
        file[f"{GROUP}/data"] = raw
        for path, attrs in {"dataset1_data1_what": WHAT, **groups}.items():
            file.require_group(path.replace("_", "/")).attrs.update(attrs)
    return f"{minute}.h5"


def suggested(paths):
    catalog = vr.Catalog("c.vref")
    catalog.append(paths, **vr.suggest(paths, group=GROUP).settings)
    return catalog


BY_HAND = {
    "group": GROUP,
    "dim": "time",
    "label": "attr:what/date+what/time:%Y%m%d%H%M%S",
    "set_attrs": {"data": {"scale_factor": f"attr:{GROUP}/what/gain", "add_offset": f"attr:{GROUP}/what/offset"}},
}


@pytest.mark.parametrize(
    ("quantity", "offset", "undetect", "dtype", "expected"),
    [
        ("ACRR", -0.5, 0.0, "u1", np.nan),
        ("RATE", 0.0, 0.0, "u1", 0),
        ("RATE", -0.5, 1.0, "u1", 0),
        ("DBZH", -32.0, 0.0, "u1", -32),
        ("DBZH", 0.0, 0.0, "i2", np.nan),
        ("DBZH", -32.0, 254.0, "u1", np.nan),
        ("VRADH", -32.0, 0.0, "u1", np.nan),
    ],
)
def test_undetect_is_a_number_only_where_that_is_true(quantity, offset, undetect, dtype, expected):
    what = WHAT | {"quantity": quantity, "offset": offset, "undetect": undetect}
    paths = [radar(minute, raw=np.array([[undetect, 20]], dtype), dataset1_data1_what=what) for minute in (0, 5)]
    for references in (suggested(paths).load(), vr.combine(paths, **BY_HAND)):
        np.testing.assert_array_equal(references.to_xarray()["data"][:, 0], [[expected, 10 + offset]] * 2)


def test_a_later_file_in_which_undetect_would_be_negative_rain():
    rain = WHAT | {"quantity": "ACRR", "offset": 0.0}
    catalog = suggested([radar(minute, dataset1_data1_what=rain) for minute in (0, 5)])
    catalog.append(radar(10, dataset1_data1_what=rain | {"offset": -0.5}))
    np.testing.assert_array_equal(catalog.load().to_xarray()["data"][:, 0, 0], [0, 0, np.nan])


def test_a_feed_that_moves_to_version_2_4_keeps_its_units():
    height = WHAT | {"quantity": "HGHT", "gain": 0.1, "offset": 0.0}
    older = [radar(minute, dataset1_where={"rstart": 0.05}, dataset1_data1_what=height) for minute in (0, 5)]
    catalog = suggested(older)
    catalog.append(radar(10, "2_4", dataset1_where={"rstart": 50.0}, dataset1_data1_what=height | {"gain": 100.0}))
    dataset = catalog.load().to_xarray()
    assert (dataset["rstart"].values.tolist(), dataset["rstart"].units) == ([50] * 3, "m")
    assert (dataset["data"].values[:, 0, 1].tolist(), dataset["data"].units) == ([1000] * 3, "m")


def test_an_attribute_in_two_units_is_refused_and_the_advice_works():
    catalog = vr.Catalog("c.vref")
    catalog.append(radar(0, how={"pulsewidth": 0.8}), **BY_HAND, promote={"pulse": "how/pulsewidth"})
    newer = radar(5, "2_4", how={"pulsewidth": 8e-7})
    with pytest.raises(vr.CombineError, match=r"'pulse'.* in s in .*5\.h5.*pulse:units=us"):
        vr.combine("*.h5", **catalog.load().settings)
    catalog.append(newer, set_attrs={"pulse": {"units": "us"}})
    assert catalog.load().to_xarray()["pulse"].values.tolist() == [0.8, 0.8]


def composite(minute, west, **groups):
    return radar(minute, kind="COMP", where={"projdef": "+proj=merc", "UL_lon": west, "UL_lat": 55.0}, **groups)


def test_each_composite_shows_its_own_area():
    catalog = suggested([composite(0, 5.0), composite(5, 5.0)])
    catalog.append([composite(10, 15.0), composite(15, 5.0, dataset1_where={"UL_lon": 25.0})])
    assert catalog.load().to_xarray()["UL_lon"].values.tolist() == [5, 5, 15, 25]


def test_another_area_is_refused_unless_it_is_shown():
    paths = [composite(0, 5.0), composite(5, 5.0 + 1e-9)]
    combined = vr.combine(paths, **BY_HAND)
    with pytest.raises(vr.CombineError, match=r"UL_lon 15.0 in .*10\.h5.*--promote UL_lon=where/UL_lon"):
        combined.append(composite(10, 15.0))
    shown = combined.append("10.h5", promote={"UL_lon": "where/UL_lon"})
    assert shown.to_xarray()["UL_lon"].values.round().tolist() == [5, 5, 15]


def test_the_root_speaks_for_a_dataset_that_does_not():
    paths = [radar(minute, what=WHAT, dataset1_data1_what={"gain": 2.0}) for minute in (0, 5)]
    np.testing.assert_array_equal(suggested(paths).load().to_xarray()["data"][0], decoded(gain=2.0))


def test_datasets_of_one_sweep_that_lie_apart():
    paths = [radar(m, dataset1_where={"rscale": 500.0}, dataset1_data2_where={"rscale": 250.0}) for m in (0, 5)]
    for path in paths:
        with h5py.File(path, "a") as file:
            file["dataset1/data2/data"] = RAW
    combined = vr.combine(paths, **vr.suggest(paths).settings)
    assert [combined.to_xarray(group=f"dataset1/data{n}")["rscale"][0] for n in (1, 2)] == [500, 250]
