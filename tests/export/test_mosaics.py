"""Exporting a mosaic of GeoTIFFs, whose rows run the other way than those of its tiles."""

import numpy as np
import pytest

import virtualref as vr
from tests.support import stock
from tests.support.command import run
from tests.support.tiff import pixels, write_tiles

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Use `@` matmul")]
VALUES = pixels(shape=(1, 32, 32))
HALVES = [(0, 16), (16, 32)]


def make_mosaic(compress="deflate"):
    paths = write_tiles(".", VALUES, HALVES, HALVES, compress=compress)
    run("append", "m.vref", *paths, "--dim", "y,x")
    return vr.load("m.vref")


def error_of(view, **options):
    with pytest.raises(vr.ExportError) as caught:
        view.to_dict(**options)
    return caught.value


def test_the_first_remedy_is_to_put_north_at_the_top():
    error = error_of(make_mosaic())
    assert "'y' runs the other way in" in error.cause
    assert "HDF5" not in error.cause
    assert "isel(y=slice(None, None, -1))" in error.remedies[0].text
    assert "--isel y=....-1" in error.remedies[0].text.for_command

    stdout = run("export", "m.vref", "m.json", "--isel", "y=....-1").stdout
    assert "Any Zarr reader" in stdout
    assert "'zlib'" in stdout
    np.testing.assert_array_equal(stock.open_dataset("m.json")["band_data"], VALUES)


def test_reversing_is_not_advised_where_it_would_not_be_enough():
    assert "isel" not in str(error_of(make_mosaic().isel(x=slice(3, 20))))


def test_a_window_is_said_to_cut_through_a_chunk():
    north_up = make_mosaic().isel(y=slice(None, None, -1))
    error = error_of(north_up.isel(x=slice(3, 20)))
    assert "cuts through a stored chunk of" in error.cause
    assert "along 'x', and references can name only whole chunks." in error.cause
    assert "is 16." in error.remedies[0].text
    exported = north_up.isel(x=slice(16, 32)).to_dict()
    np.testing.assert_array_equal(stock.open_dataset(exported)["band_data"], VALUES[..., 16:])


def test_asking_for_whole_files_says_that_they_must_be_hdf5():
    assert "HDF5" in error_of(make_mosaic(), chunks="file").cause


def test_native_references_to_lzw_need_virtualref():
    make_mosaic(compress="lzw")
    stdout = run("export", "m.vref", "m.json", "--isel", "y=....-1", "--chunks", "native").stdout
    assert "Only readers that have virtualref" in stdout
