"""Projected and rotated grids lie where WMO's tables, ecCodes and GDAL put them."""

import struct

import eccodes
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr

import virtualref as vr
from tests.support import grib
from tests.support.grib_grids import COLUMNS, GRIDS, ROWS, first_point, on_grid, sample

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Use `@` matmul")]
EDITIONS = [(name, edition) for name in GRIDS for edition in (1, 2) if GRIDS[name]["template"][edition - 1]]
FROM_FIRST_POINT = ["lambert", "lambert_south", "albers", "polar", "polar_south", "mercator", "azimuthal"]


def read(message):
    (field,) = vr.scan(grib.write("a.grib", message)).to_xarray().data_vars.values()
    return field.squeeze().load()


def by_value(field, *names):
    """Return coordinates in the order of the values, which count the points as they are stored."""
    order = np.argsort(field.values.ravel())
    return [field[name].broadcast_like(field).transpose(*field.dims).values.ravel()[order] for name in names]


def geographic(crs, x, y):
    crs = pyproj.CRS(crs.to_wkt())
    return pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True).transform(x, y)


def in_gdal():
    with rasterio.open("a.grib") as file:
        order = np.argsort(file.read(1).ravel())
        x, y = file.xy(*np.unravel_index(order, file.shape))
        return geographic(file.crs, x, y)


def in_eccodes(message):
    handle = eccodes.codes_new_from_message(message)
    try:
        return [eccodes.codes_get_array(handle, key) for key in ("longitudes", "latitudes")]
    finally:
        eccodes.codes_release(handle)


def assert_same_places(places, expected, tolerance=1e-5):
    np.testing.assert_allclose((np.subtract(places, expected) + 180) % 360, 180, rtol=0, atol=tolerance)


def assert_mapping_gives_places(field):
    x, y, *places = by_value(field, "x", "y", "longitude", "latitude")
    assert_same_places(geographic(field.rio.crs, x, y), places)
    parameters = {
        name: value for name, value in field.spatial_ref.attrs.items() if name not in ("crs_wkt", "spatial_ref")
    }
    assert_same_places(geographic(pyproj.CRS.from_cf(parameters), x, y), places)
    assert field.rio.transform() * (0.5, 0.5) == pytest.approx((field.x.item(0), field.y.item(0)))


@pytest.mark.parametrize(("name", "edition"), EDITIONS)
def test_places_and_grid_mapping(name, edition):
    # GDAL misreads the west longitude of this transverse Mercator, and takes one satellite's parameters for all.
    keys = {"longitudeOfReferencePoint": 2_000_000} if name == "transverse" else {}
    message = on_grid(name, edition=edition, mode=0 if name == "space_view" else 64, **keys)
    field = read(message)
    assert_mapping_gives_places(field)
    if name.startswith("polar"):
        assert field.spatial_ref.latitude_of_projection_origin == (-90 if name == "polar_south" else 90)
    if name == "space_view":
        assert_same_places(by_value(field, "longitude", "latitude"), in_eccodes(message))
    elif (name, edition) == ("albers", 1):  # which GDAL does not read, and ecCodes takes for Lambert's
        np.testing.assert_allclose(field.latitude, read(on_grid(name, shapeOfTheEarth=0)).latitude)
    else:
        assert_same_places(by_value(field, "longitude", "latitude"), in_gdal())


@pytest.mark.parametrize("name", ["lambert", "polar", "mercator", "rotated"])
def test_places_that_eccodes_has_right_equal_its_own(name):
    message = on_grid(name)
    np.testing.assert_array_equal(by_value(read(message), "longitude", "latitude"), in_eccodes(message))


def steps_from_first_point(mode):
    """Return how many columns east and rows north each stored value lies, by WMO's flag table 3.4."""
    is_by_column = mode & 32
    length = ROWS if is_by_column else COLUMNS
    line, within = np.divmod(np.arange(ROWS * COLUMNS), length)
    if mode & 16:
        within = np.where(line % 2, length - 1 - within, within)
    column, row = (line, within) if is_by_column else (within, line)
    return -column if mode & 128 else column, row if mode & 64 else -row


def check_scanning(name, edition, mode):
    field = read(on_grid(name, edition=edition, mode=mode))
    x, y, longitude, latitude = by_value(field, "x", "y", "longitude", "latitude")
    east, north = steps_from_first_point(mode)
    if name in FROM_FIRST_POINT:
        first = [GRIDS[name][f"{axis}OfFirstGridPointInDegrees"] for axis in ("longitude", "latitude")]
        assert_same_places([longitude[0], latitude[0]], first)
    spacing = (90_000, 70_000) if name in FROM_FIRST_POINT else (x.std() / east.std(), y.std() / north.std())
    np.testing.assert_allclose([x - x[0], y - y[0]], [east * spacing[0], north * spacing[1]], atol=1e-3)
    assert_same_places(geographic(field.rio.crs, x, y), [longitude, latitude])


@pytest.mark.parametrize("mode", range(0, 256, 16))
def test_scanning_modes(mode):
    names = [*FROM_FIRST_POINT, "rotated", "space_view"]
    for name in ("lambert", "polar_south", "mercator", names[mode // 16 % len(names)]):
        check_scanning(name, 2, mode)
    if not mode & 16:  # edition 1 has no rows that alternate
        check_scanning(["lambert", "polar_south", "mercator", "rotated"][mode // 32 % 4], 1, mode)


def stated(axis, value, digits=0):
    return {f"scaleFactorOf{axis}": digits, f"scaledValueOf{axis}": value}


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        *((shape, {}) for shape in (0, 2, 4, 5, 8)),
        (1, stated("RadiusOfSphericalEarth", 6_370_000)),
        (3, stated("EarthMajorAxis", 6_377_397, 3) | stated("EarthMinorAxis", 6_356_079, 3)),
        (7, stated("EarthMajorAxis", 6_378_206) | stated("EarthMinorAxis", 6_356_584)),
    ],
)
def test_shapes_of_the_earth(shape, keys):
    field = read(on_grid("polar" if shape % 2 else "lambert", shapeOfTheEarth=shape, **keys))
    assert_same_places(by_value(field, "longitude", "latitude"), in_gdal(), 1e-7)


def test_mercator_whose_corners_are_not_in_the_order_of_its_values():
    upright = read(on_grid("mercator"))
    corner = {f"{name}OfLastGridPointInDegrees": upright[name][-1, -1].item() for name in ("latitude", "longitude")}
    field = read(on_grid("mercator", mode=0, **corner))
    assert_same_places(by_value(field, "longitude", "latitude"), in_gdal())


def test_mercator_whose_last_point_overrules_its_orientation():
    upright = read(on_grid("mercator_date_line"))
    corner = {f"{name}OfLastGridPointInDegrees": upright[name][-1, -1].item() for name in ("latitude", "longitude")}
    xr.testing.assert_allclose(
        read(on_grid("mercator_date_line", orientationOfTheGridInDegrees=200.0, **corner)), upright
    )


@pytest.mark.parametrize("name", ["polar", "polar_south"])
@pytest.mark.parametrize("key", ["LaDInDegrees", "projectionCentreFlag"])
def test_a_polar_grid_shows_its_pole_where_flag_and_parallel_disagree(name, key):
    other = GRIDS["polar_south" if name == "polar" else "polar"]
    field = read(on_grid(name, **{key: other.get(key, other["2:LaDInDegrees"])}))
    read(on_grid(name))
    assert_same_places(by_value(field, "longitude", "latitude"), in_gdal())


@pytest.mark.parametrize("kind", ["rotated_gg_pl", "reduced_rotated_gg_pl_32"])
def test_gaussian_grids_are_rotated(kind):
    handle = eccodes.codes_new_from_message(sample(f"{kind}_grib2"))
    eccodes.codes_set(handle, "latitudeOfSouthernPoleInDegrees", -40.0)
    eccodes.codes_set(handle, "longitudeOfSouthernPoleInDegrees", 10.0)
    field = read(eccodes.codes_get_message(handle))
    eccodes.codes_release(handle)
    places = [field[name].values.ravel()[0] for name in ("longitude", "latitude")]
    assert_same_places(places, [190, 40], 3)  # the first row is the one next to the north pole


def with_grid(template, body, centre=7):
    plain = grib.message(np.arange(20.0).reshape(ROWS, COLUMNS), grib.T2M, centre=centre)
    parts = grib.sections_of(plain)
    parts[3] = struct.pack(">IBBIHH", 38 + len(body), 3, 0, 20, 0, template) + parts[3][14:38] + body
    return grib.assembled(plain, parts.values())


def microdegrees(*angles):
    return b"".join((round(abs(angle) * 1e6) | int(angle < 0) << 31).to_bytes(4) for angle in angles)


def test_other_templates_for_a_rotated_grid():
    plain = read(on_grid("rotated", latitudeOfLastGridPointInDegrees=2.0))
    first, last = ([plain[name][at, at].item() for name in ("latitude", "longitude")] for at in (0, -1))
    ncep = bytes(8) + microdegrees(*first) + b"\x38" + microdegrees(50, 10, 1, 1) + b"\x40" + microdegrees(*last)
    listed = bytes(8) + b"\x30\x40" + microdegrees(*plain.x.values % 360, *plain.y.values, -40, 10, 0)
    for message in (with_grid(32769, ncep), with_grid(5, listed)):
        field = read(message)
        assert_mapping_gives_places(field)
        assert_same_places(by_value(field, "longitude", "latitude"), by_value(plain, "longitude", "latitude"))


def test_a_gaussian_grid_that_is_stored_by_columns():
    handle = eccodes.codes_new_from_message(sample("regular_gg_sfc_grib2"))
    by_rows = read(eccodes.codes_get_message(handle))
    eccodes.codes_set(handle, "jPointsAreConsecutive", 1)
    xr.testing.assert_identical(read(eccodes.codes_get_message(handle)).latitude, by_rows.latitude)
    eccodes.codes_release(handle)


def test_what_is_not_on_the_earth_has_no_place():
    field = read(on_grid("space_view", dx=4, dy=4, Xp=2000, Yp=1500, Xo=0, Yo=0))
    assert field.latitude[0, 0].isnull() and field.longitude[1, 2] == pytest.approx(9.5)


UNPLACEABLE = {
    "no Earth": ("lambert", {"shapeOfTheEarth": 1, **stated("RadiusOfSphericalEarth", 0)}),
    "no cone": ("lambert", {"Latin2InDegrees": -30.0}),
    "odd rows offset": ("rotated", {"mode": 64 + 8}),
    "even rows offset": ("lambert", {"mode": 64 + 4}),
    "columns offset": ("azimuthal", {"mode": 64 + 2}),
    "an angle": ("rotated", {"angleOfRotation": 20.0}),
    "an angle in edition 1": ("rotated", {"edition": 1, "angleOfRotationInDegrees": 20.0}),
    "an angle as an integer": ("rotated", {"angleOfRotation": struct.unpack(">f", microdegrees(20))[0]}),
    "oblique": ("mercator", {"orientationOfTheGridInDegrees": 30.0}),
    "either pole": ("polar", {"projectionCentreFlag": 128, **first_point(0, 340)}),
}


@pytest.mark.parametrize(("name", "keys"), UNPLACEABLE.values(), ids=UNPLACEABLE)
def test_a_grid_that_cannot_be_placed_has_values_and_no_coordinates(name, keys):
    field = read(on_grid(name, **keys))
    assert not {"x", "y", "latitude", "spatial_ref"} & set(field.coords)
    np.testing.assert_array_equal(field.values.ravel(), np.arange(20))
    placed = grib.write("b.grib", on_grid(name, edition=keys.get("edition", 2), step=6))
    with pytest.raises(vr.CombineError, match="separately"):
        vr.combine([placed, "a.grib"], dim="step")


def test_a_staggered_regular_grid_has_no_coordinates():
    assert "latitude" not in read(grib.message(grib.noise(0), scanningMode=2)).coords


def test_edition_1_has_no_staggering():
    xr.testing.assert_equal(read(on_grid("lambert", edition=1, mode=64 + 8)), read(on_grid("lambert", edition=1)))


@pytest.mark.parametrize("name", ["lambert", "rotated"])
@pytest.mark.parametrize("part", [{"y": slice(1, 2)}, {"x": [2]}, {"x": slice(2, 3), "y": slice(1, 2)}], ids=str)
def test_a_view_of_one_row_or_column_has_its_transform(name, part):
    whole = read(on_grid(name))
    view = vr.scan("a.grib").isel(part)
    view.to_netcdf("part.nc")
    first = (whole.x.isel(part, missing_dims="ignore").item(0), whole.y.isel(part, missing_dims="ignore").item(0))
    for dataset in (view.to_xarray(), xr.load_dataset("part.nc")):
        transform = dataset[whole.name].rio.transform()
        assert transform * (0.5, 0.5) == pytest.approx(first)
        assert (transform.a, transform.e) == pytest.approx(whole.rio.resolution())


def test_a_grid_of_one_row_has_its_transform():
    expected = read(on_grid("lambert", mode=0)).rio.transform()
    message = on_grid("lambert", mode=0, values=np.arange(COLUMNS), Ny=1)
    (field,) = vr.scan(grib.write("a.grib", message)).to_xarray().data_vars.values()
    assert field.rio.transform().almost_equals(expected)


def test_the_same_first_point_in_another_direction_is_another_grid():
    paths = [grib.write(f"{mode}.grib", on_grid("lambert", mode=mode, step=mode)) for mode in (64, 0)]
    with pytest.raises(vr.CombineError, match=r"0\.grib"):
        vr.combine(paths, dim="step")
    both = grib.write("both.grib", on_grid("lambert"), on_grid("lambert", mode=0, step=6))
    groups = xr.open_datatree(vr.scan(both), engine="virtualref").children.values()
    assert sorted(np.sign(group["y"].diff("y")[0].item()) for group in groups) == [-1, 1]


def test_a_rotated_grid_may_change_its_direction():
    values = np.arange(20.0).reshape(ROWS, COLUMNS)
    paths = [
        grib.write("0.grib", on_grid("rotated", mode=64, step=0, values=values.ravel())),
        grib.write("6.grib", on_grid("rotated", mode=128, step=6, values=values[::-1, ::-1].ravel())),
    ]
    (field,) = vr.combine(paths, dim="step").to_xarray().data_vars.values()
    np.testing.assert_array_equal(field, [values, values])


def test_a_cropped_copy_keeps_its_place():
    whole = read(on_grid("lambert"))
    vr.scan("a.grib").isel(x=slice(1, 4), y=slice(1, 3)).to_netcdf("crop.nc")
    with xr.open_dataset("crop.nc") as crop:
        assert crop[whole.name].rio.crs == whole.rio.crs
        assert crop[whole.name].rio.bounds() == pytest.approx(whole[1:3, 1:4].rio.bounds())


def test_a_copy_without_x_and_y_and_with_misplaced_latitudes_is_replaced():
    references = vr.scan(grib.write("a.grib", on_grid("lambert", mode=0)))
    right = references.to_xarray()
    earlier = right.drop_vars(["x", "y", "spatial_ref"]).assign_coords(latitude=right.latitude.variable + 1)
    earlier.drop_encoding().to_netcdf("copy.nc")
    references.to_netcdf("copy.nc")
    np.testing.assert_array_equal(xr.load_dataset("copy.nc").latitude, right.latitude)
