"""Where an image's pixels lie: x, y and the grid mapping."""

import hashlib
import json
import math
from typing import Any

import numpy as np

from virtualref.formats.describing import Decoder, computed, inline
from virtualref.formats.grid_mappings import grid_mapping_attributes
from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.gdal import Profile
from virtualref.model.georeference import UPRIGHT
from virtualref.model.semantic_attrs import CRS, DEFINITION, ROUNDING, TRANSFORM
from virtualref.model.stored import StoredArray


def map_coordinates(dims: tuple[str, str], shape: tuple[int, int], profile: Profile) -> dict[str, StoredArray]:
    """The centres of the pixels, by rioxarray's arithmetic, so that xarray aligns the two."""
    if profile.transform is None:
        return {}
    (y, x) = dims
    (left, x_by_column, x_by_row, top, y_by_column, y_by_row) = profile.transform
    first_x = x_by_column * 0.5 + x_by_row * 0.5 + left
    first_y = y_by_column * 0.5 + y_by_row * 0.5 + top
    if _is_upright(profile):
        return {y: _axis(y, "Y", first_y, y_by_row, shape[0]), x: _axis(x, "X", first_x, x_by_column, shape[1])}
    planes = {f"xc{x[1:]}": (first_x, x_by_row, x_by_column), f"yc{y[1:]}": (first_y, y_by_row, y_by_column)}
    decoder = Decoder("tiff", {"kind": "plane", "shape": list(shape)})
    return {name: computed(dims, shape, "<f8", np.array(one, "<f8").tobytes(), decoder) for name, one in planes.items()}


def _is_upright(profile: Profile) -> bool:
    if (transform := profile.transform) is None or not all(map(math.isfinite, transform)):
        return False
    return transform[2] == transform[4] == 0 and 0 not in (transform[1], transform[5])


def _axis(dim: str, axis: str, first: float, step: float, length: int) -> StoredArray:
    rounding = np.float64(f"1e{round(math.log10(abs(step))) - 6}")
    return inline([dim], np.arange(length) * step + first, {"axis": axis, ROUNDING: rounding})


def grid_mapping(profile: Profile) -> StoredArray:
    """Return the grid mapping, with the attributes that rioxarray gives it."""
    attrs: dict[str, Any] = dict(grid_mapping_attributes(profile.wkt)) if profile.wkt else {CRS: "none"}
    if profile.transform:
        attrs[TRANSFORM] = " ".join(map(str, profile.transform))
    if profile.gcps:
        attrs["gcps"] = json.dumps({"type": "FeatureCollection", "features": list(map(_feature, profile.gcps))})
    if profile.rpcs:
        attrs["rpcs"] = json.dumps(profile.rpcs)
    return inline([], np.int64(0), attrs | {DEFINITION: _placement(profile)})


def vertical_part(wkt: str) -> str:
    """Spell the datum, the direction and the unit of a compound CRS's vertical part. Nothing gives nothing."""
    if not wkt:
        return ""
    vertical = import_extra("pyproj", "tiff").CRS.from_wkt(wkt).sub_crs_list[-1]
    axis = vertical.axis_info[0]
    datum = (vertical.source_crs or vertical).datum
    return f"{axis.direction} from {datum.name}, in units of {axis.unit_conversion_factor:.9g} m"


def _feature(point: dict[str, Any]) -> dict[str, Any]:
    geometry = {"type": "Point", "coordinates": [point[name] for name in "xyz" if point[name] is not None]}
    properties = {name: point[name] for name in ("id", "info", "row", "col")}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def _placement(profile: Profile) -> str:
    """What files must share for their pixels to coincide, where no x and y show it."""
    if profile.transform:
        return UPRIGHT if _is_upright(profile) else f"placed by the transform {profile.transform}"
    if profile.gcps or profile.rpcs:
        digest = hashlib.sha256(json.dumps([profile.gcps, profile.rpcs], sort_keys=True).encode()).hexdigest()
        return f"placed by {'ground control points' if profile.gcps else 'RPCs'} with the hash {digest[:16]}"
    return "not georeferenced"
