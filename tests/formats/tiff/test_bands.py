"""What a TIFF's metadata says of its bands, against rioxarray: their units, their names and their dimension."""

import numpy as np
import pytest
import rasterio.shutil
import xarray as xr
from rasterio.enums import ColorInterp

import virtualref as vr
from tests.support.errors import raises
from tests.support.tiff import TILED, assert_like_rioxarray, by_rioxarray, opened, pixels, write_tiff, write_tiles

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
BY_DATE = {"dim": "time", "label": "name:%Y%m%d", "workers": 1}
ATTRS = {"units": "K", "long_name": "temperature", "standard_name": "air_temperature"}


def scene(folder, day, *, count=1, items=(), **options):
    """Write a scene. `items` has the metadata of each band."""
    path = write_tiff(folder / f"202401{day:02}.tif", pixels(shape=(count, 3, 4), seed=day), **options)
    with opened(path, "r+") as target:
        for band, of_band in enumerate(items, 1):
            target.update_tags(band, **of_band)
    return path


def named(folder, names):
    return [scene(folder, day, bands={"descriptions": [name]}) for day, name in enumerate(names, 1)]


def shown(references):
    return references.to_xarray()["band_data"].attrs


UNIT_PLACES = {
    "an item of the band": lambda unit: {"items": [{"units": unit}]},
    "an item of the image": lambda unit: {"tags": {"units": unit}},
    "upper case": lambda unit: {"tags": {"UNITS": unit}},
    "items of two bands": lambda unit: {"count": 2, "items": [{"units": unit}] * 2},
    "the second band": lambda unit: {"count": 2, "items": [{"units": "K"}, {"units": unit}]},
    "dates": lambda unit: {"items": [{"units": f"days since {2000 + len(unit)}-01-01"}]},
}


@pytest.mark.parametrize("place", UNIT_PLACES)
def test_files_whose_metadata_has_other_units_do_not_stack(tmp_path, place):
    paths = [scene(tmp_path, day, **UNIT_PLACES[place](unit)) for day, unit in enumerate(("m", "m", "ft"), 1)]
    stack = vr.combine(paths[:2], **BY_DATE).to_xarray()["band_data"]
    np.testing.assert_array_equal(stack, [by_rioxarray(path)["band_data"] for path in paths[:2]])
    with pytest.raises(vr.CombineError, match=r"(?s)(?=.*20240103\.tif).*('ft'|since 2002)"):
        vr.combine(paths, **BY_DATE)


def test_a_unit_in_the_metadata_is_one_with_a_band_s_own(tmp_path):
    paths = [scene(tmp_path, 1, items=[{"units": "m"}]), scene(tmp_path, 2, bands={"units": ["metre"]})]
    assert shown(vr.combine(paths, **BY_DATE))["units"] == by_rioxarray(paths[0])["band_data"].attrs["units"]
    overruled = scene(tmp_path, 3, items=[{"units": "m"}], bands={"units": ["ft"]})
    assert shown(vr.scan(overruled))["units"] == by_rioxarray(overruled)["band_data"].attrs["units"] == "ft"
    with pytest.raises(vr.CombineError, match="ft"):
        vr.combine([*paths, overruled], **BY_DATE)


@pytest.mark.parametrize("rename", [{}, {"band": "channel", "band_data": "v"}], ids=["plain", "renamed"])
def test_the_band_that_isel_takes_keeps_its_name_and_unit(tmp_path, rename):
    bands = {"descriptions": ["height", "heat"], "units": ["m", "K"]}
    paths = [scene(tmp_path, day, count=2, bands=bands) for day in (1, 2)]
    settings = {**BY_DATE, "rename": rename, "isel": {rename.get("band", "band"): -1}}
    name = rename.get("band_data", "band_data")
    stack = vr.combine(paths, **settings).to_xarray()[name]
    expected = [by_rioxarray(path)["band_data"][-1] for path in paths]
    np.testing.assert_array_equal(stack, expected)
    for attribute in ("long_name", "units"):
        assert stack.attrs[attribute] == expected[0].attrs[attribute][-1]
    overruled = vr.combine(paths, set_attrs={name: {"long_name": "warmth"}}, **settings).to_xarray()[name]
    assert (overruled.attrs["long_name"], overruled.attrs["units"]) == ("warmth", "K")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["NDVI 2024", "NDVI 2024"], "NDVI 2024"),
        (["NDVI 2024-01-01", "NDVI 2024-01-02"], None),
        (["2024_01_01", "2024_01_02"], None),
        (["31 Jan 2024 NDVI", "1 February 2024 NDVI"], None),
        (["NDVI", "cloud mask"], "differs between files: 'NDVI', 'cloud mask'"),
        (["B04_20240101", "B08_20240102"], "differs between files: 'B04_…', 'B08_…'"),
        (["NDVI", ""], "differs between files: 'NDVI', none"),
        (["", "NDVI"], "differs between files: none, 'NDVI'"),
    ],
)
def test_a_name_is_shown_only_if_all_files_have_it(tmp_path, names, expected):
    first, second = paths = named(tmp_path / "in", names)
    assert shown(vr.combine(paths, **BY_DATE)).get("long_name") == expected
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(first, **BY_DATE)
    assert shown(catalog.load()).get("long_name") == by_rioxarray(first)["band_data"].attrs.get("long_name")
    notices = catalog.append(second).notices
    assert shown(catalog.load()).get("long_name") == expected
    assert [second in notice for notice in notices] == ([True] if "differs" in str(expected) else [])


def test_dated_names_go_on_from_references_into_a_catalog(tmp_path):
    paths = named(tmp_path / "in", [f"NDVI 2024-01-0{day}" for day in (1, 2, 3)])
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(vr.combine(paths[:2], **BY_DATE), **BY_DATE)
    assert not catalog.append(paths[2]).notices
    assert "long_name" not in shown(catalog.load())


def test_both_remedies_for_mixed_names_work(tmp_path):
    paths = named(tmp_path / "in", ["NDVI", "cloud mask", "NDVI"])
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(paths, **BY_DATE)
    catalog.drop(sources=[paths[1]])
    assert shown(catalog.load())["long_name"] == "NDVI"
    catalog.append(paths, force=True)
    catalog.configure(set_attrs={"band_data": {"long_name": "index"}})
    assert shown(catalog.load())["long_name"] == "index"


def test_a_mosaic_of_two_bands_says_so(tmp_path):
    for name, columns in (("red", (0, 4)), ("nir", (4, 8))):
        write_tiles(tmp_path, pixels(shape=(1, 3, 8)), [(0, 3)], [columns], name=name, bands={"descriptions": [name]})
    assert shown(vr.combine(tmp_path, dim=["y", "x"]))["long_name"] == "differs between files: 'red', 'nir'"


def translated(folder, start, count, dim="time", **options):
    """Have GDAL make a TIFF of a netCDF variable."""
    attrs = {"units": "days since 2024-01-01", "calendar": "standard"} if dim == "time" else {"units": "hPa"}
    coords = {
        dim: (dim, np.arange(start, start + count, dtype="f8"), attrs),
        "lat": ("lat", [52.0, 51, 50], {"units": "degrees_north"}),
        "lon": ("lon", [1.0, 2, 3, 4], {"units": "degrees_east"}),
    }
    values = pixels("f4", (count, 3, 4), seed=start)
    xr.Dataset({"tas": ((dim, "lat", "lon"), values, ATTRS)}, coords).to_netcdf(folder / f"{start}.nc")
    rasterio.shutil.copy(folder / f"{start}.nc", folder / f"{start}.tif", driver="GTiff", **options)
    return folder / f"{start}.tif"


def with_numpy_dates(dataset):
    return dataset.convert_calendar("standard", use_cftime=False) if "time" in dataset.dims else dataset


@pytest.mark.parametrize(("dim", "count"), [("time", 1), ("time", 3), ("level", 2)])
def test_tiffs_from_netcdf_have_its_variable_and_dimension(tmp_path, dim, count):
    paths = [translated(tmp_path, 0, count, dim), translated(tmp_path, 5, count, dim, interleave="band")]
    expected = [with_numpy_dates(by_rioxarray(path))["tas"] for path in paths]
    xr.testing.assert_equal(vr.scan(paths[0]).to_xarray()["tas"], expected[0])
    series = vr.combine(paths, dim=dim).to_xarray()["tas"]
    xr.testing.assert_equal(series, xr.concat(expected, dim))
    for name in ATTRS:
        assert {series.attrs[name]} == set(np.ravel(expected[0].attrs[name]))  # rioxarray repeats a unit by band


def test_labels_that_do_not_fit_the_bands_are_not_applied(tmp_path):
    items = {"NETCDF_DIM_EXTRA": "{time}", "NETCDF_DIM_time_DEF": "{3,6}", "NETCDF_DIM_time_VALUES": "{0,1,2}"}
    image = vr.scan(scene(tmp_path, 1, count=2, tags=items)).to_xarray()["band_data"]
    assert image["band"].values.tolist() == [1, 2]
    np.testing.assert_array_equal(image, pixels(shape=(2, 3, 4), seed=1))


@pytest.mark.parametrize("options", [{}, {"interleave": "band", **TILED}], ids=["by pixel", "by band"])
@pytest.mark.parametrize(("dtype", "nodata"), [("i8", 2**53 + 4), ("i8", -(2**63)), ("u8", 2**63)])
def test_the_neighbours_of_a_large_nodata_are_values(tmp_path, dtype, nodata, options):
    values = pixels(dtype, (2, 3, 4))
    values[0, 0, :2] = [nodata, nodata + 1]
    path = write_tiff(tmp_path / "a.tif", values, **options)
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")  # rasterio's own setter would round the nodata
    text = (
        (tmp_path / "a.vrt").read_text().replace("<SimpleSource>", f"<NoDataValue>{nodata}</NoDataValue><SimpleSource>")
    )
    (tmp_path / "a.vrt").write_text(text)
    rasterio.shutil.copy(tmp_path / "a.vrt", tmp_path / "b.tif", driver="GTiff", **options)
    dataset = vr.scan(tmp_path / "b.tif").to_xarray()
    assert dataset["band_data"].isnull().sum() == 1
    assert_like_rioxarray(tmp_path / "b.tif", dataset)


def test_a_unit_of_dates_leaves_the_pixels_numbers(tmp_path):
    path = scene(tmp_path, 1, bands={"units": ["days since 2000-01-01"]})
    dataset = vr.scan(path).to_xarray()
    assert_like_rioxarray(path, dataset)
    assert dataset["band_data"].attrs["tag_units"] == "days since 2000-01-01"


def test_colours_in_another_order_do_not_stack(tmp_path):
    def coloured(day, *names):
        return scene(tmp_path, day, count=3, bands={"colorinterp": [ColorInterp[name] for name in names]})

    paths = [coloured(1, "red", "green", "blue"), scene(tmp_path, 2, count=3)]
    assert vr.combine(paths, **BY_DATE).to_xarray().sizes["time"] == 2
    paths.append(coloured(3, "blue", "green", "red"))
    with raises("attribute-differs", r"virtualref_rgb_bands '3, 2, 1' in \S+20240103\.tif.*set_attrs"):
        vr.combine(paths, **BY_DATE)
    waived = vr.combine(paths, set_attrs={"band_data": {"virtualref_rgb_bands": None}}, **BY_DATE)
    assert_like_rioxarray(paths[2], waived.to_xarray().isel(time=2, drop=True))


def test_an_item_for_unpacking_is_shown_only_if_all_files_have_the_same(tmp_path):
    items = {"scale_factor": "0.1", "Offset": "5"}
    paths = [scene(tmp_path, 1, tags=items), scene(tmp_path, 2, tags=items | {"scale_factor": "0.01"})]
    catalog = vr.Catalog(tmp_path / "c.vref")
    (notice,) = catalog.append(paths, **BY_DATE).notices
    assert f"is '0.1' in {paths[0]} and varies in 1 other file, but none is shown" in notice
    attrs = shown(catalog.load())
    assert "tag_scale_factor" not in attrs
    assert attrs["Offset"] == "5"
    scales = vr.combine(paths, promote={"scale": "band_data/tag_scale_factor"}, **BY_DATE).to_xarray()["scale"]
    assert scales.values.astype(float).tolist() == [0.1, 0.01]
