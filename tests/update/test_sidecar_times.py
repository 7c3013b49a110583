"""A TIFF is as young as its sidecars, and a deep check reads them."""

import os
from pathlib import Path

import numpy as np
import pytest

import virtualref as vr
from tests.support.small import touch, values
from tests.support.tiff import write_tiff

pytestmark = pytest.mark.usefixtures("here")
STACK = {"dim": "time", "label": "name:%Y%m%d"}
STATISTICS = '<Metadata><MDI key="STATISTICS_MEAN">20</MDI></Metadata>'


def scene(path, value):
    return touch(write_tiff(path, np.full((1, 1, 1), value, "i2")))


def sidecar(path, body):
    Path(f"{path}.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{body}</PAMRasterBand></PAMDataset>')
    return f"{path}.aux.xml"


def pixel(catalog):
    return np.ravel(values(catalog, "band_data")).item()


@pytest.mark.parametrize(("body", "expected"), [("<Scale>0.5</Scale>", 10), (STATISTICS, 7)])
def test_a_sidecar_makes_its_file_the_later_only_if_it_changes_it(body, expected):
    scene("a_20240101.tif", 20)
    scene("b_20240101.tif", 7)
    touch(sidecar("a_20240101.tif", body))
    catalog = vr.Catalog("c.vref")
    catalog.append("*.tif", on_conflict="replace", **STACK)
    assert pixel(catalog) == expected


def test_a_file_waits_while_its_sidecar_is_younger_than_min_age():
    path = scene("20240101.tif", 20)
    Path(f"{path}.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"><Scale>0.')
    catalog = vr.Catalog("c.vref")
    assert catalog.append("*.tif", min_age="5m", **STACK).waiting == [path]
    touch(sidecar(path, "<Scale>0.5</Scale>"))
    catalog.append("*.tif", min_age="5m", **STACK)
    assert pixel(catalog) == 10


def test_a_deep_check_finds_a_sidecar_that_has_changed_under_its_stamp():
    path = scene("20240101.tif", 20)
    stamp = os.stat(touch(sidecar(path, "<Scale>0.5</Scale>"))).st_mtime
    catalog = vr.Catalog("c.vref")
    catalog.append(path, **STACK)
    assert catalog.verify(deep=True).ok
    touch(sidecar(path, "<Scale>1.5</Scale>"), stamp)
    assert "force=True" in str(catalog.verify(deep=True).problems[path])
    catalog.append(path, force=True)
    assert pixel(catalog) == 30
