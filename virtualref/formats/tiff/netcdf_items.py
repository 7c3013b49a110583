"""The metadata items in which GDAL keeps the name and the third dimension of a variable that came from netCDF.

They are interpreted as rioxarray interprets them.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

_VARIABLE_ITEM = "NETCDF_VARNAME"
_DIMENSION_PREFIX = "NETCDF_DIM_"
_RESERVED_NAMES = ("x", "y", "xc", "yc", "spatial_ref")


class BandDimension(NamedTuple):
    """The netCDF dimension that the bands of an image stand for, such as time."""

    name: str
    labels: tuple[float, ...] | tuple[str, ...]  # one for each band
    attrs: dict[str, Any]  # the attributes of its coordinate

    def __repr__(self) -> str:
        """Return a fixed text, because it goes into the stored hash `Sidecars.effect`."""
        return f"Dimension(name={self.name!r}, labels={self.labels!r}, attrs={self.attrs!r})"


def parse_variable_name(items: Mapping[str, str], dimension: BandDimension | None) -> str:
    """Return the variable name that an image's items give, or "" if they give none that is valid and free."""
    name = items.get(_VARIABLE_ITEM, "")
    dim = dimension.name if dimension else "band"
    band_coordinates = (dim, f"{dim}_name", f"{dim}_units")
    return name if _is_usable_name(name) and name not in band_coordinates else ""


def parse_band_dimension(items: Mapping[str, str], bands: int) -> BandDimension | None:
    """Return the dimension that an image's items give to its bands.

    Return None unless they define exactly one dimension, with a usable name and a label for each band. rioxarray cannot
    open a file whose items list any other.
    """
    listed = _split_list(items.get(f"{_DIMENSION_PREFIX}EXTRA", ""))
    defined = [name for name in listed if f"{_DIMENSION_PREFIX}{name}_DEF" in items]
    if len(defined) != 1:
        return None
    (name,) = defined
    labels = _split_list(items.get(f"{_DIMENSION_PREFIX}{name}_VALUES", ""))
    if len(labels) != bands or not _is_usable_name(name):
        return None
    prefix = f"{name}#"
    attrs = {key.removeprefix(prefix): _parse_value(text) for key, text in items.items() if key.startswith(prefix)}
    try:
        return BandDimension(name, tuple(map(float, labels)), attrs)
    except ValueError:
        return BandDimension(name, tuple(labels), attrs)


def remove_used_items(items: Mapping[str, str], variable: str, dimension: BandDimension | None) -> dict[str, str]:
    """Return an image's items without those that gave its variable name or its dimension.

    The items "VARIABLE#attribute" are removed too, because they repeat the items of the bands.
    """
    prefixes: list[str] = []
    if variable:
        prefixes += [_VARIABLE_ITEM, f"{variable}#"]
    if dimension:
        prefixes += [_DIMENSION_PREFIX, f"{dimension.name}#"]
    return {key: text for key, text in items.items() if not key.startswith(tuple(prefixes))}


def _is_usable_name(name: str) -> bool:
    """Return whether a name is valid for an array, and is not that of a spatial coordinate."""
    return bool(name) and "/" not in name and name not in _RESERVED_NAMES


def _split_list(text: str) -> list[str]:
    """Return the elements of a list, which GDAL writes as {1,2} and rioxarray as [1. 2.]."""
    if text.startswith("{"):
        return text.strip("{}").split(",")
    return text.strip("[]").split()


def _parse_value(text: str) -> np.int64 | np.float64 | str:
    """Return the text of an item as an integer or a float if it is a number, and otherwise unchanged."""
    with suppress(ValueError, OverflowError):
        return np.int64(text)
    with suppress(ValueError, OverflowError):
        return np.float64(text)
    return text
