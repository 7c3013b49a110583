"""The items in which GDAL keeps a netCDF variable's name and its third dimension, read as rioxarray reads them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

_VARIABLE = "NETCDF_VARNAME"
_DIMENSION = "NETCDF_DIM_"
_TAKEN_NAMES = ("x", "y", "xc", "yc", "spatial_ref")


class BandDimension(NamedTuple):
    """What the bands of an image stand for."""

    name: str
    labels: tuple[float, ...] | tuple[str, ...]
    attrs: dict[str, Any]


def variable_name(items: Mapping[str, str], dimension: BandDimension | None) -> str:
    """Return the name that the items give an image, or nothing if they give none that a variable can have."""
    name = items.get(_VARIABLE, "")
    dim = dimension.name if dimension else "band"
    return name if _is_free(name) and name not in (dim, f"{dim}_name", f"{dim}_units") else ""


def band_dimension(items: Mapping[str, str], bands: int) -> BandDimension | None:
    """Return the one dimension that has a label for each band. rioxarray cannot open a file that lists any other."""
    listed = _elements(items.get(f"{_DIMENSION}EXTRA", ""))
    names = [name for name in listed if f"{_DIMENSION}{name}_DEF" in items]
    if len(names) != 1:
        return None
    (name,) = names
    texts = _elements(items.get(f"{_DIMENSION}{name}_VALUES", ""))
    if len(texts) != bands or not _is_free(name):
        return None
    prefix = f"{name}#"
    attrs = {key.removeprefix(prefix): _value(text) for key, text in items.items() if key.startswith(prefix)}
    try:
        return BandDimension(name, tuple(map(float, texts)), attrs)
    except ValueError:
        return BandDimension(name, tuple(texts), attrs)


def unused_items(items: Mapping[str, str], name: str, dimension: BandDimension | None) -> dict[str, str]:
    """Return the items without those that have become the image's name or its dimension, or that repeat a band's."""
    used: list[str] = []
    if name:
        used += [_VARIABLE, f"{name}#"]
    if dimension:
        used += [_DIMENSION, f"{dimension.name}#"]
    return {key: text for key, text in items.items() if not key.startswith(tuple(used))}


def _is_free(name: str) -> bool:
    return bool(name) and "/" not in name and name not in _TAKEN_NAMES


def _elements(text: str) -> list[str]:
    """Split a list, which GDAL writes as {1,2} and rioxarray as [1. 2.]."""
    return text.strip("{}").split(",") if text.startswith("{") else text.strip("[]").split()


def _value(text: str) -> Any:
    for number in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            return number(text)
    return text
