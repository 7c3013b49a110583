"""Two spellings of one CRS are equal, and two CRSs are not."""

import itertools
import subprocess
import sys

import pytest
from pyproj import CRS

import virtualref as vr
from tests.support.small import write
from virtualref.formats.grid_mappings import grid_mapping_attributes
from virtualref.model.crs import is_same_crs

pytestmark = pytest.mark.usefixtures("here")
DISTINCT = [
    *(f"EPSG:{code}" for code in (4326, 4269, 4258, 4283, 7844, 4807, 3857, 3395, 32633, 32733, 25833, 3413, 3031)),
    *(f"EPSG:{code}" for code in (2263, 32118, 5513, 5514, 3035, 27700, 2053, 32661)),
    *(f"EPSG:32633+{code}" for code in (5714, 5715, 5773, 3855)),
    "+proj=utm +zone=33 +ellps=GRS80",
    "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121",
    "+proj=utm +zone=33 +ellps=intl +towgs84=-84,-107,-120",
]
CONE = "+proj=lcc +lat_0=40 +lat_1={} +lat_2={} +lon_0={} +R=6371229"
PARAMETERS = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [30.0, 60.0],
    "latitude_of_projection_origin": 40.0,
    "longitude_of_central_meridian": -97.5,
    "earth_radius": 6371229.0,
}


def wkt(crs, version="WKT1_GDAL"):
    return CRS(crs).to_wkt(version, output_axis_rule=version != "WKT1_ESRI")


def mapped(crs, version="WKT1_GDAL"):
    return dict(grid_mapping_attributes(wkt(crs, version)))


def files(*mappings):
    variables = [{"v": ("time", [1.0], {"grid_mapping": "crs"}), "crs": ((), 0, attrs)} for attrs in mappings]
    return [write(f"{day}.nc", [day], content) for day, content in enumerate(variables)]


def test_no_two_systems_are_taken_for_one():
    texts = {crs: wkt(crs) for crs in DISTINCT}
    assert not [pair for pair in itertools.combinations(DISTINCT, 2) if is_same_crs(*map(texts.get, pair))]


@pytest.mark.parametrize("code", [4326, 4269, 32633, 3035, 3413, 2263, 27700, 32661, 3857])
def test_each_dialect_of_wkt_is_the_same_system(code):
    for version in ("WKT1_GDAL", "WKT1_ESRI", "WKT2_2015", "WKT2_2019"):
        assert is_same_crs(f"EPSG:{code}", wkt(code, version)), version


SHIFTED = wkt(25833).replace('AUTHORITY["EPSG","6258"]', 'TOWGS84[0,0,0,0,0,0,0],AUTHORITY["EPSG","6258"]')
SAME = {
    "dialects": (mapped(32633), mapped(32633, "WKT2_2019")),
    "parameters for a code": (mapped(32633), mapped("+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +datum=WGS84")),
    "the shift that GDAL 2 added": (mapped(25833), dict(grid_mapping_attributes(SHIFTED))),
    "parallels and longitudes in WKT": (mapped(CONE.format(30, 60, -97.5)), mapped(CONE.format(60, 30, 262.5))),
    "parallels in CF": (PARAMETERS, PARAMETERS | {"standard_parallel": [60.0, 30.0]}),
    "longitudes in CF": (PARAMETERS, PARAMETERS | {"longitude_of_central_meridian": 262.5}),
    "a sphere as an ellipsoid": (PARAMETERS, mapped(CONE.format(30, 60, -97.5))),
    "parameters and WKT": (PARAMETERS, {"spatial_ref": wkt(CONE.format(30, 60, -97.5))}),
    "a code and WKT": ({"epsg": 32633}, {"crs_wkt": wkt(32633)}),
    "PROJ texts": ({"proj4": CONE.format(30, 60, 10)}, {"proj4": CONE.format(30.0, 60.0, 10.0) + " +no_defs"}),
}
DIFFERENT = {
    "heights and depths": (mapped("EPSG:32633+5714"), mapped("EPSG:32633+5715")),
    "a vertical part": (mapped(32633), mapped("EPSG:32633+5714")),
    "datums under two names": (
        PARAMETERS | {"crs_wkt": wkt("EPSG:32633+5714")},
        PARAMETERS | {"spatial_ref": wkt("EPSG:32633+5715")},
    ),
    "parameters against their own WKT": (mapped(32633), mapped(32633, "WKT2_2019") | {"false_easting": 0.0}),
    "radii": (PARAMETERS, PARAMETERS | {"earth_radius": 6367470.0}),
    "parameters and WKT": (PARAMETERS, {"spatial_ref": wkt(CONE.format(30, 61, -97.5))}),
    "a code and WKT": ({"epsg": 32634}, {"crs_wkt": wkt(32633)}),
    "names that PROJ would look up": ({"crs_wkt": "WGS 84"}, {"crs_wkt": "WGS84"}),
}


@pytest.mark.parametrize("case", SAME)
def test_spellings_of_one_system_combine(case):
    paths = files(*SAME[case])
    for ordered in (paths, paths[::-1]):
        assert vr.combine(ordered, dim="time").to_xarray().sizes["time"] == 2


@pytest.mark.parametrize("case", DIFFERENT)
def test_two_systems_are_refused(case):
    paths = files(*DIFFERENT[case])
    for ordered in (paths, paths[::-1]):
        with pytest.raises(vr.CombineError, match="'crs'"):
            vr.combine(ordered, dim="time")


def test_pyproj_is_needed_only_where_texts_differ():
    program = f"""
import sys
from virtualref.model.semantic_attrs import differences
one, other = {{"crs_wkt": {wkt(4326)!r}, "false_easting": 0}}, {{"crs_wkt": {wkt(4326, "WKT2_2019")!r}}}
assert not list(differences(one, dict(one))) and "pyproj" not in sys.modules
sys.modules["pyproj"] = None
assert list(differences(one, other)) == ["crs_wkt"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
