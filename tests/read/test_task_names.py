"""dask takes tasks of one name for the same, so a URL that has come to mean other values must give other names."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import virtualref as vr
from tests.support import small

dask = pytest.importorskip("dask")
pytestmark = pytest.mark.usefixtures("here")
OPENERS = {
    "dataset": lambda url: xr.open_dataset(url, engine="virtualref", chunks={}),
    "tree": lambda url: xr.open_datatree(url, engine="virtualref", chunks={}),
    "groups": lambda url: xr.open_groups(url, engine="virtualref", chunks={})["/"],
    "many": lambda url: xr.open_mfdataset([url], engine="virtualref"),
}


def replace_release(path):
    vr.Catalog("c.vref").append(path, dim="time", on_conflict="replace", workers=1)
    return "c.vref"


def rebuild(path):
    shutil.rmtree("c.vref", ignore_errors=True)
    return replace_release(path)


def export(path):
    vr.scan(path).to_json("c.json")
    return "c.json"


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("publish", [replace_release, rebuild, export])
def test_two_states_of_one_url_do_not_mix(publish, opener):
    """xarray adds the mtime of a plain path to the names, but has none for a URL."""
    states = []
    for value in (1, 2):
        url = Path(publish(small.write(f"{value}.nc", [0], [value]))).absolute().as_uri()
        states.append(OPENERS[opener](url)["v"].persist())
    assert (states[1] - states[0]).values.tolist() == [1]


def test_one_version_has_the_same_names_each_time():
    url = replace_release(small.write("0.nc", [0]))
    assert len({OPENERS["dataset"](url)["v"].data.name for _ in range(2)}) == 1
