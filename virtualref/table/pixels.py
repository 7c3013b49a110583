"""The combine dimensions that are the rows and the columns of a mosaic, and what a format says of their pixels."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from virtualref.model.conventions import is_horizontal
from virtualref.model.semantic_attrs import ROUNDING, TRANSFORM
from virtualref.model.stored import Attrs

# An attribute that the template adds to a raster's labels, as one label alone shows no spacing. It is never shown.
PIXEL_SIZE = "virtualref_pixel_size"

_STEP_IN_TRANSFORM = {"X": 1, "Y": 5}  # by the attribute `axis`
_is_image_name = re.compile(r"(?i)rows?|col(umn)?s?|[xy]_?dim|south_north|west_east").fullmatch
_is_degrees = re.compile(r"degrees?_?(north|east|N|E)").fullmatch


def find_pixel_dims(dims: Iterable[str], attrs: Mapping[str, Attrs], variables: Sequence[Sequence[str]]) -> list[str]:
    """Return those of some dimensions that span a map together with another one, as those of stations do not.

    `attrs` are those of the coordinates, by name, and `variables` has the dimensions of each variable.

    >>> find_pixel_dims(["time", "lat"], {}, [("time", "lat", "lon")]), find_pixel_dims(["lat"], {}, [("lat",)])
    (['lat'], [])
    """

    def is_on_map(dim: str) -> bool:
        known = attrs.get(dim, {})
        return is_horizontal(dim, known) or bool(_is_image_name(dim) or _is_degrees(str(known.get("units"))))

    def spans_a_map(dim: str) -> bool:
        return any(is_on_map(other) for shape in variables if dim in shape for other in shape if other != dim)

    return [dim for dim in dims if is_on_map(dim) and spans_a_map(dim)]


def stated_rounding(attrs: Attrs) -> float:
    """Return by how much a format says that the labels which it computes may be off, or else 0."""
    rounding = attrs.get(ROUNDING)
    return rounding if isinstance(rounding, float) else 0.0


def is_raster(attrs: Attrs) -> bool:
    """Tell whether the labels of a pixel dimension were computed from a transform, and are not stored in the files."""
    return ROUNDING in attrs


def with_pixel_size(attrs: Attrs, all_attrs: Iterable[Attrs]) -> Attrs:
    """Add to the attributes of a raster's coordinate the step of the one transform among all those of its file."""
    position = _STEP_IN_TRANSFORM.get(str(attrs.get("axis")))
    if position is None or not is_raster(attrs):
        return attrs
    transforms = {str(other[TRANSFORM]) for other in all_attrs if TRANSFORM in other}
    try:
        (transform,) = transforms
        return {**attrs, PIXEL_SIZE: abs(np.float64(transform.split()[position]))}
    except (ValueError, IndexError):
        return attrs
