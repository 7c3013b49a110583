"""Single TIFFs, against rasterio and rioxarray."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

import virtualref as vr
from tests.support import stock
from tests.support.errors import raises
from tests.support.files import CORPUS, needs_corpus
from tests.support.tiff import (
    TILED,
    assert_like_rioxarray,
    assert_placed_like_rioxarray,
    assert_stored_like_rasterio,
    by_rioxarray,
    opened,
    pixels,
    write_tiff,
)

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
BLOCKS = {
    "tiles": TILED,
    "strips": {"blockysize": 16},  # the last is short
    "planar tiles, big-endian": {**TILED, "interleave": "band", "endianness": "big"},
    "planar strips, BigTIFF": {"blockysize": 16, "interleave": "band", "bigtiff": "yes"},
    "one strip, big-endian": {"blockysize": 37, "endianness": "big"},
}
CODINGS = [
    *(("i2", {"compress": name}) for name in ("none", "deflate", "lzw", "zstd", "lzma", "packbits", "lerc")),
    *((dtype, {"compress": "lzw", "predictor": 2}) for dtype in ("u1", "i4", "f4")),
    *((dtype, {"compress": "deflate", "predictor": 3}) for dtype in ("f4", "f8")),
    ("i1", {"compress": "lerc_zstd"}),
    ("u1", {"compress": "jpeg"}),
    ("u1", {"nbits": 7}),
    ("u2", {"nbits": 12, "compress": "lzw"}),
    ("u4", {"nbits": 24, "compress": "deflate"}),
    ("f4", {"nbits": 16, "compress": "zstd", "predictor": 3}),
    ("c8", {"compress": "deflate"}),
    ("c16", {"compress": "lzw"}),
    ("c8", {"dtype": "complex_int16"}),
]


def notices(path):
    return " ".join(vr.Catalog(f"{path}.vref").append([path], dim="n", label="index", workers=1).notices)


@pytest.mark.parametrize(("dtype", "coding"), CODINGS, ids=str)
def test_codings_in_several_kinds_of_block(tmp_path, dtype, coding):
    takes_all = coding in ({"compress": "none"}, {"compress": "deflate"}, {"compress": "lzw", "predictor": 2})
    for name, blocks in list(BLOCKS.items())[slice(None) if takes_all else slice(1, 3)]:
        path = write_tiff(tmp_path / f"{name}.tif", pixels(dtype), **coding, **blocks)
        assert_stored_like_rasterio(path, vr.scan(path))


@pytest.mark.parametrize("blocks", ["tiles", "strips"])
@pytest.mark.parametrize(
    ("bands", "high", "coding"),
    [
        (3, 255, {"compress": "jpeg", "photometric": "ycbcr"}),
        (3, 255, {"compress": "webp"}),
        (4, 255, {"compress": "webp", "webp_lossless": True}),
        (4, 255, {"photometric": "cmyk"}),
        (1, 1, {"nbits": 1}),
        (1, 1, {"nbits": 1, "compress": "ccittfax3"}),
        (1, 1, {"nbits": 1, "compress": "ccittfax4", "photometric": "miniswhite"}),
        (1, 15, {"nbits": 4, "photometric": "palette", "compress": "packbits"}),
    ],
    ids=str,
)
def test_codings_of_pictures(tmp_path, bands, high, coding, blocks):
    values = pixels("u1", (bands, 37, 41), high=high + 2) - 1
    values[3:, :16] = 255  # WebP leaves an opaque block's alpha out
    path = write_tiff(tmp_path / "a.tif", values, **coding, **BLOCKS[blocks])
    assert_stored_like_rasterio(path, vr.scan(path))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f2", {"compression": "zlib", "predictor": 3}),
        ("f2", {"byteorder": ">"}),
        ("u8", {"compression": "lzw", "predictor": 2, "byteorder": ">"}),
        ("u1", {"photometric": "ycbcr", "subsampling": (1, 1)}),
        ("u1", {"compression": "jpeg"}),  # each strip has its own tables
        ("u2", {"compression": "packbits", "predictor": True}),
    ],
    ids=str,
)
def test_another_writer(tmp_path, dtype, options):
    values, options = pixels(dtype, (37, 41, 3)), {"photometric": "rgb", "rowsperstrip": 16} | options
    tifffile.imwrite(path := tmp_path / "a.tif", values, **options)
    assert_stored_like_rasterio(path, vr.scan(path))


def test_a_strip_whose_size_libtiff_works_out(tmp_path):
    with tifffile.TiffFile(path := write_tiff(tmp_path / "a.tif", blockysize=37), mode="r+") as file:
        file.pages[0].tags["StripByteCounts"].overwrite(9)
    assert_stored_like_rasterio(path, vr.scan(path))
    assert "decodes the whole file" in notices(path)


def test_lerc_keeps_nan(tmp_path):
    values = np.where(pixels(shape=(1, 37, 41)) > 50, np.nan, 1.5).astype("f4")
    path = write_tiff(tmp_path / "a.tif", values, compress="lerc", **TILED)
    np.testing.assert_array_equal(vr.scan(path).to_xarray()["band_data"], values)


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", None), ("i2", -9), ("f4", np.nan), ("u1", 7.6), ("c8", 5)])
def test_sparse_blocks(tmp_path, dtype, nodata):
    for name, compress in (("tiles", "lzw"), ("strips", "none")):
        options = {"nodata": nodata, "compress": compress, "sparse_ok": True, **BLOCKS[name]}
        path = write_tiff(tmp_path / f"{name}.tif", pixels(dtype), window=((16, 32), (16, 32)), **options)
        assert_stored_like_rasterio(path, vr.scan(path))


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        *[("u1", "7", 7), ("u1", "7.0", 7), ("u1", "7.5", 7), ("u1", "-9999", 241), ("u1", "nan", 0), ("i1", "-3", -3)],
        *[("f4", "-3.4e38", -3.4e38), ("f4", "0.1", 0.1), ("f4", "-inf", -np.inf), ("f4", "nan", np.nan)],
        *[("f4", "-3.4028234664e+38", np.finfo("f4").min), ("f4", "-1.7976931348623157e+308", -np.inf), ("c8", "7", 7)],
    ],
)
def test_nodata_masks_what_gdal_masks(tmp_path, dtype, text, value):
    values = np.array([[value, 1, 8]], dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", values, extratags=[(42113, "s", 0, text)])
    with opened(path) as source:
        expected = np.where(source.read_masks(), values, np.nan)
    np.testing.assert_array_equal(vr.scan(path).to_xarray()["band_data"], expected)


def test_a_64_bit_nodata_is_not_rounded(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.ones((2, 2), "u8"), extratags=[(42113, "s", 0, str(2**64 - 2))])
    assert vr.scan(path).to_xarray(mask_and_scale=False)["band_data"].attrs["_FillValue"] == 2**64 - 2


def test_scale_offset_name_and_units(tmp_path):
    bands = {"scales": [0.5], "offsets": [-3], "descriptions": ["height"], "units": ["m"]}
    path = write_tiff(tmp_path / "a.tif", pixels(shape=(1, 9, 9)), nodata=7, bands=bands, tags={"SENSOR": "lidar"})
    found = vr.scan(path).to_xarray()
    xr.testing.assert_equal(found, expected := by_rioxarray(path))
    assert found["band_data"].attrs.items() >= expected["band_data"].attrs.items()


def test_what_differs_by_band_is_a_coordinate(tmp_path):
    bands = {"scales": [1, 2, 3], "offsets": [0, 0, 5], "descriptions": ["r", "g", "b"], "units": ["m", "K", "m"]}
    found = vr.scan(write_tiff(tmp_path / "a.tif", bands=bands)).isel(band=2).to_xarray()["band_data"]
    np.testing.assert_array_equal(found, pixels()[2] * 3 + 5)
    assert [found[f"band_{name}"].item() for name in ("name", "units")] == ["b", "m"]
    assert not found.attrs.keys() & {"units", "long_name"}


def test_metadata_that_gdal_does_not_act_on_changes_no_value(tmp_path):
    path = write_tiff(tmp_path / "a.tif", tags={"scale_factor": "10", "missing_value": "7", "coordinates": "lat"})
    found = vr.scan(path).to_xarray()["band_data"]
    np.testing.assert_array_equal(found, pixels(), strict=True)
    assert found.attrs["tag_scale_factor"] == "10"


@pytest.mark.parametrize(
    "options",
    [
        {"tags": {"AREA_OR_POINT": "Point"}},
        {"crs": "EPSG:4326", "transform": Affine(1 / 3600, 0, -120.1, 0, 1 / 3600, 33.3)},
        {"crs": "+proj=laea +lat_0=47 +lon_0=9 +R=6371000"},
        {"transform": Affine(17.3, 5.1, 100, 9.9, -8.6, 200)},
        {"crs": None},
    ],
    ids=["point", "south-up", "user-defined", "rotated", "no CRS"],
)
def test_georeferencing(tmp_path, options):
    path = write_tiff(tmp_path / "a.tif", **options)
    assert_placed_like_rioxarray(path, vr.scan(path).to_xarray())


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3413", "EPSG:3857", "EPSG:32633+5715"])
def test_the_grid_mapping_has_the_attributes_of_rioxarrays(tmp_path, crs):
    path = write_tiff(tmp_path / "a.tif", crs=crs)
    found = vr.scan(path).to_xarray()["spatial_ref"].attrs
    expected = by_rioxarray(path)["spatial_ref"].attrs
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_heights_and_depths_do_not_stack(tmp_path, version):
    heights, more_heights, depths = (
        write_tiff(tmp_path / f"{number}.tif", crs=f"EPSG:32633+{code}", geotiff_version=version)
        for number, code in enumerate((5714, 5714, 5715))
    )
    stack = vr.combine([heights, more_heights], dim="n", label="index").to_xarray()
    assert stack.rio.crs == by_rioxarray(heights).rio.crs
    with pytest.raises(vr.CombineError, match=r"2\.tif"):
        vr.combine([heights, depths], dim="n", label="index")


@pytest.mark.parametrize(("dtype", "code"), [("f4", 3), ("i2", 1), ("u2", 2)])
def test_the_old_tag_for_the_type(tmp_path, dtype, code):
    values = (pixels("f4", (37, 41)) - 50 * (dtype != "u2")).astype(dtype)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, values.view(f"u{values.itemsize}"), rowsperstrip=16, extratags=[(32996, "H", 1, code)])
    np.testing.assert_array_equal(vr.scan(path).to_xarray()["band_data"][0], values, strict=True)
    assert_stored_like_rasterio(path, vr.scan(path))


def test_without_a_transform_there_is_no_x_or_y(tmp_path):
    gcps = [GroundControlPoint(row, column, 9 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    plain = vr.scan(write_tiff(tmp_path / "a.tif", crs=None, transform=None)).to_xarray()
    tied = vr.scan(path := write_tiff(tmp_path / "b.tif", transform=None, gcps=gcps)).to_xarray()
    assert set(plain.coords) == set(tied.coords) == {"band", "spatial_ref"}
    assert (plain.rio.crs, tied.rio.crs) == (None, "EPSG:32633")
    assert [one.asdict() for one in tied.rio.get_gcps()] == [one.asdict() for one in by_rioxarray(path).rio.get_gcps()]


def test_overviews_and_masks_are_no_images(tmp_path):
    with opened(path := write_tiff(tmp_path / "a.tif", **TILED), "r+") as target:
        target.write_mask(pixels()[0] > 50)
        target.build_overviews([2])
    references = vr.scan(path)
    assert_stored_like_rasterio(path, references)
    assert xr.open_datatree(references, engine="virtualref").groups == ("/",)


def test_further_pages_are_groups(tmp_path):
    pages = [pixels("u1", (5, 6)), pixels("f4", (7, 8))]
    for page in pages:
        tifffile.imwrite(path := tmp_path / "a.tif", page, append=True)
    tree = xr.open_datatree(vr.scan(path), engine="virtualref")
    np.testing.assert_array_equal(tree["band_data"][0], pages[0])
    np.testing.assert_array_equal(tree["page_2/band_data"][0], pages[1])
    assert "page_2" in notices(path)
    tifffile.imwrite(path, pixels("u1", (5, 6, 4)), photometric="separated", append=True)
    with pytest.raises(vr.ScanError, match=r"'page_3' cannot be represented, since GDAL converts its colours"):
        vr.scan(path)
    np.testing.assert_array_equal(vr.scan(path, on_unsupported="skip").to_xarray()["band_data"][0], pages[0])


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interleave": "band", "nodata": 7},
        {"compress": "lzw", "endianness": "big", "nodata": 7},
        {"sparse_ok": True, "window": ((0, 16), (0, 16)), **TILED},
        {"sparse_ok": True, "window": ((0, 16), (0, 16)), "nodata": 7, **TILED},
    ],
)
def test_each_band_has_its_own_scale(tmp_path, dtype, options):
    bands = {"scales": [0.1, 2, 1], "offsets": [0, 5, -1.5]}
    path = write_tiff(tmp_path / "a.tif", pixels(dtype), bands=bands, **options)
    np.testing.assert_array_equal(vr.scan(path).to_xarray()["band_data"], by_rioxarray(path)["band_data"], strict=True)


@pytest.mark.parametrize("driver", ["GTiff", "COG"])
def test_a_file_that_is_cut_short_is_rejected(tmp_path, driver):
    whole = Path(path := write_tiff(tmp_path / "a.tif", driver=driver, compress="lzw")).read_bytes()
    for size in (5, 20, 200, 300, len(whole) // 2, len(whole) - 5):  # a COG repeats its last 4 bytes
        Path(path).write_bytes(whole[:size])
        with pytest.raises(vr.ScanError, match=r"a\.tif: it is truncated"):
            vr.scan(path)


@pytest.mark.parametrize("coding", [{"compress": "lzw"}, {"compress": "zstd", "nbits": 12}, {"compress": "lerc"}])
def test_a_damaged_strip_is_an_error(tmp_path, coding):
    with tifffile.TiffFile(path := write_tiff(tmp_path / "a.tif", blockysize=16, **coding), mode="r+") as file:
        sizes = file.pages[0].tags["StripByteCounts"]
        sizes.overwrite((sizes.value[0] * 3 // 4, *sizes.value[1:]))
    with pytest.raises(vr.ReadError, match=r"a\.tif: a chunk cannot be decoded as tiff"):
        vr.scan(path).to_xarray().load()


def test_a_compression_that_gdal_lacks_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels("u1", (9, 9)), compression="png")
    with pytest.raises(vr.ScanError, match=r"a\.tif: GDAL cannot read it .*codec"):
        vr.scan(path)


def test_a_touched_file_reads_and_a_rewritten_one_does_not(tmp_path):
    references = vr.scan(path := write_tiff(tmp_path / "a.tif"))
    os.utime(path, (1, 1))
    assert_stored_like_rasterio(path, references)
    write_tiff(path, nodata=7)
    with pytest.raises(vr.StaleSourceError):
        references.to_xarray().load()


def test_a_remote_scan_fetches_only_headers(tmp_path, http):
    path = write_tiff(tmp_path / "a.tif", pixels("f8", (1, 600, 600)), driver="COG", compress="none", blocksize=128)
    references = vr.scan(f"{http.url}/a.tif")
    assert sum(size for *_, size in http.requests) <= 256 << 10
    assert_stored_like_rasterio(path, references)


@pytest.mark.parametrize(
    "options", [{"blockysize": 16}, {"compress": "deflate", **TILED}, {"compress": "zstd", **TILED}], ids=str
)
def test_plain_chunks_export_with_stock_codecs(tmp_path, options):
    path = write_tiff(tmp_path / "a.tif", nodata=7, **options)
    exported = vr.scan(path).to_dict(zarr_format=3)
    assert "virtualref.format" not in str(exported) and isinstance(exported["refs"]["band_data/c/0/0/0"], list)
    xr.testing.assert_equal(stock.open_dataset(exported), by_rioxarray(path))


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    references = vr.scan(path := write_tiff(tmp_path / "a.tif", compress="lzw"))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with raises("missing-library", r"a\.tif: TIFF needs imagecodecs.*\[tiff\] extra", kind=vr.ScanError):
        vr.scan(path)
    with raises("missing-library", r"a\.tif: TIFF needs imagecodecs.*\[tiff\] extra", kind=vr.ReadError):
        references.to_xarray().load()


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("tiff/*")), ids=lambda path: path.name)
def test_a_public_file(path):
    references = vr.scan(path)
    assert_stored_like_rasterio(path, references)
    assert_like_rioxarray(path, references.to_xarray())
