"""Where an image's pixels lie: the x and y coordinates, and the grid mapping."""

import hashlib
import json
import math
from typing import Any

import numpy as np

from virtualref.formats.describing import Decoder, computed, inline
from virtualref.formats.grid_mappings import grid_mapping_attributes
from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.profile import Profile
from virtualref.model.georeference import UPRIGHT
from virtualref.model.semantic_attrs import CRS, DEFINITION, ROUNDING, TRANSFORM
from virtualref.model.stored import StoredArray


def map_coordinates(dims: tuple[str, str], shape: tuple[int, int], profile: Profile) -> dict[str, StoredArray]:
    """Return the coordinates of the centres of an image's pixels, by name. `dims` and `shape` have y first.

    An upright image gets the axes y and x, a rotated image gets the two-dimensional xc and yc, and an image without a
    transform gets none. The arithmetic is rioxarray's, so that xarray aligns the result with rioxarray's exactly.
    """
    if profile.transform is None:
        return {}
    y_dim, x_dim = dims
    height, width = shape
    left, x_by_column, x_by_row, top, y_by_column, y_by_row = profile.transform
    first_x = x_by_column * 0.5 + x_by_row * 0.5 + left
    first_y = y_by_column * 0.5 + y_by_row * 0.5 + top
    if _is_upright(profile.transform):
        return {
            y_dim: _describe_axis(y_dim, "Y", first_y, y_by_row, height),
            x_dim: _describe_axis(x_dim, "X", first_x, x_by_column, width),
        }
    return {
        f"xc{x_dim[1:]}": _describe_plane(dims, shape, first_x, x_by_row, x_by_column),
        f"yc{y_dim[1:]}": _describe_plane(dims, shape, first_y, y_by_row, y_by_column),
    }


def _is_upright(transform: tuple[float, ...]) -> bool:
    """Return whether a geotransform is finite, and makes x vary only by column and y only by row."""
    if not all(map(math.isfinite, transform)):
        return False
    _, x_by_column, x_by_row, _, y_by_column, y_by_row = transform
    return x_by_row == y_by_column == 0 and 0 not in (x_by_column, y_by_row)


def _describe_axis(dim: str, axis: str, first: float, step: float, length: int) -> StoredArray:
    """Return an evenly spaced coordinate, whose values may be rounded by about a millionth of a step."""
    exponent = round(math.log10(abs(step))) - 6
    rounding = np.float64(f"1e{exponent}")
    return inline([dim], np.arange(length) * step + first, {"axis": axis, ROUNDING: rounding})


def _describe_plane(
    dims: tuple[str, str], shape: tuple[int, int], first: float, by_row: float, by_column: float
) -> StoredArray:
    """Return a coordinate of a rotated image. The decoder computes it from its first value and its two steps."""
    decoder = Decoder("tiff", {"kind": "plane", "shape": list(shape)})
    data = np.array([first, by_row, by_column], "<f8").tobytes()
    return computed(dims, shape, "<f8", data, decoder)


def describe_grid_mapping(profile: Profile) -> StoredArray:
    """Return an image's grid mapping variable, with the attributes that rioxarray gives it."""
    attrs: dict[str, Any] = dict(grid_mapping_attributes(profile.wkt)) if profile.wkt else {CRS: "none"}
    if profile.transform:
        attrs[TRANSFORM] = " ".join(map(str, profile.transform))
    if profile.gcps:
        features = [_as_geojson_feature(point) for point in profile.gcps]
        attrs["gcps"] = json.dumps({"type": "FeatureCollection", "features": features})
    if profile.rpcs:
        attrs["rpcs"] = json.dumps(profile.rpcs)
    attrs[DEFINITION] = _format_placement(profile)
    return inline([], np.int64(0), attrs)


def format_vertical_crs(wkt: str) -> str:
    """Return the direction, the datum and the unit of a compound CRS's vertical part as text, or "" for no CRS.

    Catalogs store the text and compare files by it, so its wording must not change.
    """
    if not wkt:
        return ""
    vertical = import_extra("pyproj", "tiff").CRS.from_wkt(wkt).sub_crs_list[-1]
    axis = vertical.axis_info[0]
    datum = (vertical.source_crs or vertical).datum
    return f"{axis.direction} from {datum.name}, in units of {axis.unit_conversion_factor:.9g} m"


def _as_geojson_feature(point: dict[str, Any]) -> dict[str, Any]:
    """Return one of rasterio's ground control points as a GeoJSON feature."""
    coordinates = [point[axis] for axis in "xyz" if point[axis] is not None]
    properties = {name: point[name] for name in ("id", "info", "row", "col")}
    return {"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": coordinates}}


def _format_placement(profile: Profile) -> str:
    """Return a text that two images must share for their pixels to coincide, beyond what their x and y show.

    Catalogs store the text and compare files by it, so its wording must not change.
    """
    if profile.transform:
        return UPRIGHT if _is_upright(profile.transform) else f"placed by the transform {profile.transform}"
    if not profile.gcps and not profile.rpcs:
        return "not georeferenced"
    method = "ground control points" if profile.gcps else "RPCs"
    digest = hashlib.sha256(json.dumps([profile.gcps, profile.rpcs], sort_keys=True).encode()).hexdigest()
    return f"placed by {method} with the hash {digest[:16]}"
