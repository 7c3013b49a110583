"""The attributes of a CF grid mapping, for the formats that state a CRS in another way."""

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np

from virtualref.errors import BadData, Remedy
from virtualref.model.crs import cf_parameters


@lru_cache(maxsize=256)
def grid_mapping_attributes(crs: str) -> Mapping[str, Any]:
    """Return the attributes that rioxarray's `write_crs` gives a grid mapping, without `GeoTransform`.

    `crs` is WKT, which `crs_wkt` and `spatial_ref` repeat as it is, or PROJ text, for which they get WKT 2.
    Where CF has no parameters for a CRS, the result has only those two. Raise ValueError for other text.
    """
    import pyproj

    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        remedies = [Remedy("Correct the file."), Remedy("Upgrade pyproj.")]
        raise BadData(f"PROJ cannot read its CRS ({error})", remedies=remedies) from error
    wkt = crs if pyproj.crs.is_wkt(crs) else parsed.to_wkt()
    attributes = {name: _as_attribute(value) for name, value in cf_parameters(crs).items()}
    return MappingProxyType({**attributes, "crs_wkt": wkt, "spatial_ref": wkt})


def _as_attribute(value: Any) -> Any:
    """Return a parameter with the type that it has when it is read from a netCDF file."""
    if isinstance(value, str):
        return value
    numbers = np.array(value, np.float64)
    numbers.setflags(write=False)
    return numbers[()]
