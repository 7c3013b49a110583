"""In ODIM_H5, the most local groups describe a dataset, and files are combined only where those agree."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import virtualref as vr
from tests.support.errors import advised_settings
from virtualref.table.keywords import merge_keywords

pytestmark = pytest.mark.usefixtures("here")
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
    with pytest.raises(vr.CombineError, match=r"'pulse'.* in s in .*5\.h5") as caught:
        vr.combine("*.h5", **catalog.load().settings)
    with_units = {**catalog.settings.set_attrs, "pulse": {"units": "us"}}
    assert {"set_attrs": with_units} in advised_settings(caught.value)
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
    with pytest.raises(vr.CombineError, match=r"UL_lon 15.0 in .*10\.h5") as caught:
        combined.append(composite(10, 15.0))
    assert {"promote": {"UL_lon": "where/UL_lon"}} in advised_settings(caught.value)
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


PLAIN = {"dim": "time", "label": "name:%Y%m%d%H%M"}
SITE = {"lat": 50.0, "lon": 5.0, "height": 100.0}
SWEEP = {"elangle": 0.5, "rscale": 500.0, "rstart": 0.0, "a1gate": 7}
HOUR = {"startdate": "20231231", "starttime": "230000", "enddate": "20240101", "endtime": "000000"}
PRODUCT = {"product": "RR", "prodpar": 1000.0, **HOUR}
GROUPS = {"where": SITE, "dataset1_where": SWEEP, "dataset1_what": PRODUCT, "dataset1_data1_what": WHAT}


def dated(minute, version="2_2", **changes):
    """Write a file whose name has its time. Each keyword has the attributes of a group that differ from the usual."""
    groups = {path: GROUPS.get(path, {}) | changes.get(path, {}) for path in GROUPS | changes}
    return str(Path(radar(minute, version, **groups)).rename(f"2024010100{minute:02}.h5"))


def with_advice(catalog, path):
    """Append a file that is rejected at first, with the settings that the error gives."""
    with pytest.raises(vr.CombineError) as caught:
        catalog.append(path)
    error = caught.value
    fix = merge_keywords(*(difference.lossless_settings for difference in error.differences))
    in_force = {name: catalog.settings[name] for name in fix if name in catalog.settings}
    assert fix and merge_keywords(in_force, fix) in advised_settings(error)
    assert catalog.append(path, **fix).added
    return catalog.load()


@pytest.mark.parametrize("settings", [PLAIN, PLAIN | {"group": GROUP}, BY_HAND], ids=["none", "group", "by hand"])
@pytest.mark.parametrize(
    ("group", "attribute", "value", "variable"),
    [
        ("dataset1_data1_what", "quantity", "WRADH", "quantity"),
        ("dataset1_what", "product", "MAX", "product"),
        ("dataset1_what", "prodpar", 2000.0, "prodpar"),
        ("dataset1_what", "starttime", "235500", "starttime"),
        ("dataset1_where", "elangle", 0.7, "angle"),
        ("dataset1_where", "rscale", 250.0, "rscale"),
        ("where", "lat", 50.5, "radar_lat"),
    ],
)
def test_another_field_is_refused_until_the_difference_is_shown(settings, group, attribute, value, variable):
    catalog = vr.Catalog("c.vref")
    catalog.append(dated(0), **settings)
    references = with_advice(catalog, dated(5, **{group: {attribute: value}}))
    owner = None if "group" in settings else "/".join(group.split("_")[:-1]) or None
    assert references.to_xarray(group=owner)[variable].values.tolist() == [GROUPS[group][attribute], value]


@pytest.mark.parametrize("group", [None, GROUP])
@pytest.mark.parametrize("local", [{"gain": 2.0}, {"offset": 1.0}, {"nodata": 254.0}, {"undetect": 10.0}], ids=str)
def test_another_packing_is_refused_until_it_is_applied(group, local):
    catalog = vr.Catalog("c.vref")
    catalog.append(dated(0), **PLAIN, group=group)
    references = with_advice(catalog, dated(5, dataset1_data1_what=local))
    values = references.to_xarray(group=None if group else GROUP)["data"]
    np.testing.assert_array_equal(values, [decoded(), decoded(**local)])


def test_another_start_of_the_range_is_shown_in_metres():
    catalog = vr.Catalog("c.vref")
    catalog.append(dated(0, dataset1_where={"rstart": 0.5}), **BY_HAND)
    references = with_advice(catalog, dated(5, "2_4", dataset1_where={"rstart": 0.5}))
    assert references.to_xarray()["rstart"].values.tolist() == [500, 0.5]


def test_neither_a_fixed_scale_nor_a_copied_attribute_hides_a_difference():
    catalog = vr.Catalog("c.vref")
    attrs = {"data": {"scale_factor": 0.5, "elevation": "attr:dataset1/where/elangle"}}
    catalog.append(dated(0), **PLAIN, group=GROUP, set_attrs=attrs)
    with pytest.raises(vr.CombineError, match=r"(?s)gain 2\.0.*configure"):
        catalog.append(dated(5, dataset1_data1_what={"gain": 2.0}))
    with pytest.raises(vr.CombineError, match=r"elangle 1\.5"):
        catalog.append(dated(10, dataset1_where={"elangle": 1.5}))


def test_a_file_that_states_no_packing_does_not_go_with_one_that_does():
    radar(0)
    radar(5, dataset1_data1_what={"quantity": "VRADH"})
    with pytest.raises(vr.CombineError, match="gain unset"):
        vr.combine("*.h5", dim="time", label="index")


def test_like_files_need_no_settings():
    dated(0, what={"source": "NOD:abc"}, dataset1_where={"rstart": 0.25})
    jitter = {"elangle": 0.48, "a1gate": 200, "rstart": 250.0}
    later = {"starttime": "230507", "endtime": "000458"}
    dated(5, "2_4", what={"object": "PVOL"}, dataset1_where=jitter, dataset1_what=later, how={"rpm": 2.0})
    np.testing.assert_array_equal(vr.combine("*.h5", **PLAIN).to_xarray(group=GROUP)["data"], [RAW, RAW])


def test_scans_are_compared_as_their_files_are():
    scans = [vr.scan(dated(0)), vr.scan(dated(5, dataset1_where={"rscale": 250.0}))]
    with pytest.raises(vr.CombineError, match=r"rscale 250"):
        vr.combine(scans, **PLAIN)
    with pytest.raises(vr.CombineError, match=r"rscale 250"):
        vr.combine([vr.combine([scan], **PLAIN) for scan in scans], **PLAIN)


def test_without_a_site_the_source_tells_radars_apart():
    sources = ["NOD:abc,CMT:one", "WMO:1,NOD:abc,CMT:two", "NOD:xyz"]
    paths = [radar(minute, what={"source": source}) for minute, source in enumerate(sources)]
    combined = vr.combine(paths[:2], **BY_HAND)
    with pytest.raises(vr.CombineError, match=r"NOD:xyz") as caught:
        combined.append(paths[2])
    assert {"promote": {"source": "what/source"}} in advised_settings(caught.value)


def test_suggest_shows_the_windows_of_accumulations_that_differ():
    paths = [dated(0), dated(5, dataset1_what={"starttime": "235500"})]
    dataset = suggested(paths).load().to_xarray()
    assert dataset["starttime"].values.tolist() == ["230000", "235500"]


def with_dataset(path, group, what):
    with h5py.File(path, "a") as file:
        file[f"{group}/data"] = RAW
        file.create_group(f"{group}/what").attrs.update(what)
    return path


def test_a_sweep_that_appears_later_is_unpacked_or_refused():
    first = dated(0)
    later = with_dataset(dated(5), "dataset2/data1", WHAT | {"gain": 2.0})
    by_hand = vr.Catalog("hand.vref")
    by_hand.append(first, **PLAIN, set_attrs={f"{GROUP}/data": BY_HAND["set_attrs"]["data"]})
    plan = vr.suggest(first)
    for references in (with_advice(by_hand, later), vr.combine([first, later], **plan.settings)):
        np.testing.assert_array_equal(references.to_xarray(group="dataset2/data1")["data"][1], decoded(gain=2.0))

    counts = {f"{GROUP}/data": BY_HAND["set_attrs"]["data"], "dataset2/data1/data": {"scale_factor": None}}
    raw = vr.combine([first, later], **PLAIN, set_attrs=counts)
    np.testing.assert_array_equal(raw.to_xarray(group="dataset2/data1")["data"][1], RAW)


def test_a_quality_field_does_not_take_the_packing_of_its_data():
    path = with_dataset(with_dataset(dated(0), f"{GROUP}/quality1", {"gain": 0.25}), f"{GROUP}/quality2", {})
    references = vr.combine(path, **BY_HAND)
    np.testing.assert_array_equal(references.to_xarray(group="quality1")["data"][0], RAW * 0.25)
    np.testing.assert_array_equal(references.to_xarray(group="quality2")["data"][0], RAW)


def test_copies_of_unpacked_files_are_not_taken_for_radar_files():
    for minute, gain in ((0, 0.5), (5, 2.0)):
        path = dated(minute, dataset1_data1_what={"gain": gain})
        vr.combine(path, **vr.suggest(path).settings).to_netcdf(f"{minute}.nc")
    values = vr.combine("*.nc", dim="time").to_xarray(group=GROUP)["data"]
    np.testing.assert_array_equal(values, [decoded(), decoded(gain=2.0)])


@pytest.mark.parametrize(("version", "units"), [("2_2", None), ("2_4", "m")])
def test_the_heights_of_a_profile_are_not_taken_for_kilometres(version, units):
    what = WHAT | {"quantity": "HGHT", "gain": 1.0, "offset": 0.0}
    heights = np.float32([[200], [400]])
    catalog = suggested([radar(minute, version, "VP", heights, dataset1_data1_what=what) for minute in (0, 5)])
    data = catalog.load().to_xarray()["data"]
    assert (data.values[0].tolist(), data.attrs.get("units")) == (heights.tolist(), units)


def test_sweeps_that_begin_at_other_bearings_are_refused_unless_those_are_shown():
    def sweep_from(minute, bearing):
        return radar(minute, dataset1_how={"startazA": np.array([bearing, bearing + 180]) % 360})

    catalog = suggested([sweep_from(0, 0.3), sweep_from(5, 359.6)])
    with pytest.raises(vr.CombineError, match=r"(?s)startazA 90.*promote"):
        catalog.append(sweep_from(10, 90.0))
    shown = vr.combine("*.h5", **vr.suggest("*.h5", group=GROUP).settings).to_xarray()["startazA"]
    assert shown.values[:, 0].tolist() == [0.3, 359.6, 90]


def test_the_advice_for_a_later_file_with_another_undetect_works():
    what = WHAT | {"quantity": "DBZH"}
    catalog = suggested([radar(minute, dataset1_data1_what=what) for minute in (0, 5)])
    later = radar(10, dataset1_data1_what=what | {"undetect": 10.0})
    with pytest.raises(vr.CombineError, match=r"configure.*'odim_undetect': None"):
        catalog.append(later)
    given = catalog.settings["set_attrs"]
    catalog.configure(set_attrs={path: attrs | {"odim_undetect": None} for path, attrs in given.items()})
    catalog.append(later)
    np.testing.assert_array_equal(catalog.load().to_xarray()["data"][1:, 0, :2], [[-32, -27], [-32, np.nan]])


def test_suggest_reads_undetect_only_from_the_files_that_have_it():
    without = {name: value for name, value in WHAT.items() if name != "undetect"}
    catalog = suggested([radar(0), radar(5, dataset1_data1_what=without)])
    np.testing.assert_array_equal(catalog.load().to_xarray()["data"][:, 0, 0], [np.nan, -32])
