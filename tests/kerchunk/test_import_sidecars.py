"""References to TIFFs whose sidecars come, change or go after the export, against rioxarray."""

import os
from pathlib import Path

import numpy as np
import pytest

import virtualref as vr
from tests.formats.tiff.test_sidecars import BY_DATE, STATISTICS, UNPLACED, band, scenes, world, write_aux
from tests.support.tiff import by_rioxarray, pixels, write_tiff
from virtualref.errors import CombineError, ExportError, ScanError, StaleSourceError

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
HALF = band("<Scale>0.5</Scale>")


def assert_like_files(references, paths):
    expected = [by_rioxarray(path).band_data.values for path in paths]
    np.testing.assert_array_equal(references.to_xarray().band_data.values, expected)


def set_aux(path, content):
    if content:
        write_aux(path, content)
    else:
        Path(f"{path}.aux.xml").unlink(missing_ok=True)


@pytest.mark.parametrize(("before", "after"), [("", HALF), (HALF, "")])
def test_an_import_has_the_present_values_or_refuses(tmp_path, before, after):
    paths = scenes(tmp_path)
    for path in paths:
        set_aux(path, before)
    exported = vr.combine(paths, **BY_DATE).to_dict()
    set_aux(paths[1], after)
    assert_like_files(vr.combine(exported, **BY_DATE), paths)

    set_aux(paths[0], after)  # what differs from all the files may be an edit
    with pytest.raises(ScanError, match=r"20240101\.tif .* its sidecars give it other values"):
        vr.combine(exported, **BY_DATE)
    assert_like_files(vr.combine([exported, *paths], **BY_DATE), paths)


def test_a_scene_that_a_world_file_has_moved_is_not_stacked(tmp_path):
    paths = scenes(tmp_path, **UNPLACED)
    for path in paths:
        Path(path).with_suffix(".tfw").write_text(world())
    exported = vr.combine(paths, **BY_DATE).to_dict()
    Path(paths[1]).with_suffix(".tfw").write_text(world(9015))
    with pytest.raises(CombineError, match=r"9015\.0"):
        vr.combine(exported, **BY_DATE)
    with pytest.raises(ScanError, match="sidecars"):
        vr.combine(exported, dim="time")


def test_an_imported_tiff_follows_its_sidecars(tmp_path):
    paths = scenes(tmp_path)
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(vr.combine(paths, **BY_DATE).to_dict(), **BY_DATE)
    write_aux(paths[1], HALF)
    assert catalog.status().changed == [paths[1]]
    assert catalog.append(paths).replaced == [paths[1]]
    assert_like_files(catalog.load(), paths)


def test_a_tiff_that_has_its_label_from_references_is_watched_too(tmp_path):
    paths = scenes(tmp_path)
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(vr.combine(paths, **BY_DATE).to_dict(), dim="time")
    write_aux(paths[1], band(STATISTICS))
    catalog.append(paths)
    assert_like_files(catalog.load(), paths)

    write_aux(paths[1], HALF)
    assert catalog.status().changed == [paths[1]]
    assert list(catalog.verify().problems) == [paths[1]]
    assert list(catalog.append(paths, on_error="skip").rejected) == [paths[1]]
    catalog.append(vr.combine(paths[1], **BY_DATE).to_dict())
    assert_like_files(catalog.load(), paths)


def test_an_export_without_evidence_knew_no_sidecars(tmp_path):
    (path,) = scenes(tmp_path, 1)
    exported = tmp_path / "old.json"
    vr.scan(path).to_json(exported)
    exported.write_text(exported.read_text().partition(',"virtualref":')[0] + "}")
    in_a_minute = exported.stat().st_mtime + 60
    os.utime(exported, (in_a_minute, in_a_minute))
    write_aux(path, HALF)
    with pytest.raises(StaleSourceError, match="sidecars"):
        vr.load(exported).to_xarray().load()


def test_imported_tiffs_have_their_own_names(tmp_path):
    def write(day, name):
        return write_tiff(tmp_path / f"2024010{day}.tif", pixels(shape=(1, 5, 6)), bands={"descriptions": [name]})

    def name_in(references):
        return references.to_xarray().band_data.attrs["long_name"]

    paths = [write(1, "red"), write(2, "nir")]
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(vr.combine(paths, **BY_DATE).to_dict(), **BY_DATE)
    catalog.drop(sources=paths[1])
    assert name_in(catalog.load()) == "red"

    exported = catalog.load().to_dict()
    write(1, "nir")
    assert name_in(vr.combine(exported, **BY_DATE)) == "nir"


@pytest.mark.parametrize("name", ["20240101.tif.aux.xml", "20240101.TFW", "20240101.tif.msk"])
def test_no_export_takes_the_place_of_a_sidecar(tmp_path, name):
    (path,) = scenes(tmp_path, 1)
    write_aux(path, HALF)
    references = vr.scan(path)
    for export in (references.to_json, references.to_netcdf):
        with pytest.raises(ExportError, match=r"sidecar of .*20240101\.tif"):
            export(tmp_path / name)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["20240101.tif", "20240101.tif.aux.xml"]
    assert HALF in Path(f"{path}.aux.xml").read_text()
