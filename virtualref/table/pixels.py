"""The combine dimensions that are the rows and the columns of a mosaic, and what a format says of their pixels."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from virtualref.model.conventions import is_horizontal
from virtualref.model.semantic_attrs import ROUNDING, TRANSFORM
from virtualref.model.stored import Attrs

# An attribute that the template adds to a raster's labels, as one label alone shows no spacing. It is never shown.
PIXEL_SIZE = "virtualref_pixel_size"

_STEP_IN_TRANSFORM = {"X": 1, "Y": 5}  # the position of the pixel size in a transform, by the attribute `axis`
_IMAGE_DIM = re.compile(r"(?i)rows?|col(umn)?s?|[xy]_?dim|south_north|west_east")
_DEGREES = re.compile(r"degrees?_?(north|east|N|E)")


def find_pixel_dims(dims: Iterable[str], attrs: Mapping[str, Attrs], variables: Sequence[Sequence[str]]) -> list[str]:
    """Return the dimensions that span a map together with another one. The latitudes of stations, say, do not.

    `attrs` are those of the coordinates, by name, and `variables` has the dimensions of each variable.

    >>> find_pixel_dims(["time", "lat"], {}, [("time", "lat", "lon")]), find_pixel_dims(["lat"], {}, [("lat",)])
    (['lat'], [])
    """

    def is_on_map(dim: str) -> bool:
        """Return whether a dimension's name or attributes say that it is horizontal."""
        dim_attrs = attrs.get(dim, {})
        if is_horizontal(dim, dim_attrs):
            return True
        return bool(_IMAGE_DIM.fullmatch(dim) or _DEGREES.fullmatch(str(dim_attrs.get("units"))))

    def spans_a_map(dim: str) -> bool:
        """Return whether some variable has this dimension together with another horizontal one."""
        companions = set().union(*(variable_dims for variable_dims in variables if dim in variable_dims))
        return any(is_on_map(other) for other in companions - {dim})

    return [dim for dim in dims if is_on_map(dim) and spans_a_map(dim)]


def stated_rounding(attrs: Attrs) -> float:
    """Return the rounding error that a format states for the labels that it computes, or 0 if it states none."""
    rounding = attrs.get(ROUNDING)
    return rounding if isinstance(rounding, float) else 0.0


def is_raster(attrs: Attrs) -> bool:
    """Return whether the labels of a pixel dimension were computed from a transform, and not stored in the files."""
    return ROUNDING in attrs


def with_pixel_size(attrs: Attrs, all_attrs: Iterable[Attrs]) -> Attrs:
    """Return the attributes of a raster's x or y with its pixel size added, if its file has exactly one transform.

    `all_attrs` has the attributes of each variable of that file.
    """
    position = _STEP_IN_TRANSFORM.get(str(attrs.get("axis")))
    if position is None or not is_raster(attrs):
        return attrs
    transforms = {str(other[TRANSFORM]) for other in all_attrs if TRANSFORM in other}
    try:
        [transform] = transforms
        return {**attrs, PIXEL_SIZE: abs(np.float64(transform.split()[position]))}
    except (ValueError, IndexError):
        return attrs
