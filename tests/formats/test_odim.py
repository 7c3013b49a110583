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
