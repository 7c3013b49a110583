"""The attributes of a grid mapping that place pixels by their row and column, and how they change when an image is cut.

They are GDAL's geotransform, its ground control points and its rational polynomial coefficients (RPCs).
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.model.semantic_attrs import BY_POSITION, TRANSFORM, without

ALL = range(1 << 62)  # every row, or every column
UPRIGHT = "placed by x and y"  # the DEFINITION of a format's grid mapping, if its transform is not rotated
_TOLERANCE = 0.01  # as a fraction of a pixel


class Transform(NamedTuple):
    """GDAL's geotransform, in GDAL's order. It gives the map coordinates of the corner of each pixel.

    The corner of a pixel is at `x + column * x_by_column + row * x_by_row`, and likewise for `y`.
    """

    x: float
    x_by_column: float
    x_by_row: float
    y: float
    y_by_column: float
    y_by_row: float

    @classmethod
    def in_attrs(cls, attrs: Mapping[str, Any]) -> Self | None:
        """Return the transform in the attributes of a grid mapping, or None if it is absent or cannot be read."""
        value = attrs.get(TRANSFORM, "")
        try:
            numbers = value.split() if isinstance(value, str) else np.ravel(value)
            return cls(*map(float, numbers))
        except (TypeError, ValueError):
            return None

    @classmethod
    def of_centres(cls, x: np.ndarray, y: np.ndarray) -> Self | None:
        """Return the transform that centres pixels on these coordinates, or None if they are too few or uneven."""
        if min(len(x), len(y)) < 2:
            return None
        width = float(x[-1] - x[0]) / (len(x) - 1)
        height = float(y[-1] - y[0]) / (len(y) - 1)
        transform = cls.from_first_centre(x[0], y[0], width, height)
        return transform if transform.has_centres(x, y) else None

    @classmethod
    def from_first_centre(cls, x: float, y: float, width: float, height: float) -> Self:
        """Return the upright transform whose first pixel is centred on (x, y). The width and height may be negative."""
        return cls(
            x=float(x) - width / 2,
            x_by_column=width,
            x_by_row=0.0,
            y=float(y) - height / 2,
            y_by_column=0.0,
            y_by_row=height,
        )

    @property
    def is_upright(self) -> bool:
        """Whether the image is not rotated, so that x depends only on the column and y only on the row."""
        return self.x_by_row == self.y_by_column == 0

    def has_centres(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Return whether this transform, which must be upright, centres its pixels on these coordinates."""
        for centres, edge, step in ((x, self.x, self.x_by_column), (y, self.y, self.y_by_row)):
            expected = edge + (np.arange(len(centres)) + 0.5) * step
            if not np.allclose(centres, expected, rtol=0, atol=_TOLERANCE * abs(step)):
                return False
        return True

    def of_part(self, rows: range, columns: range) -> "Transform":
        """Return the transform of an image made of some rows and columns of this one. Each pixel keeps its centre."""
        row = _first_edge(rows)
        column = _first_edge(columns)
        return Transform(
            x=self.x + column * self.x_by_column + row * self.x_by_row,
            x_by_column=self.x_by_column * columns.step,
            x_by_row=self.x_by_row * rows.step,
            y=self.y + column * self.y_by_column + row * self.y_by_row,
            y_by_column=self.y_by_column * columns.step,
            y_by_row=self.y_by_row * rows.step,
        )

    def to_text(self) -> str:
        """Return the transform as the text of a `GeoTransform` attribute."""
        return " ".join(str(number + 0.0) for number in self)  # adding zero turns -0.0 into 0.0


def georeference_of_window(attrs: Mapping[str, Any], rows: range, columns: range) -> dict[str, Any]:
    """Return the attributes of a grid mapping, adjusted for an image that is cut to some of its rows and columns.

    An attribute that places pixels but cannot be read is left out.
    """
    adjusted = without(BY_POSITION, attrs)
    if transform := Transform.in_attrs(attrs):
        adjusted[TRANSFORM] = transform.of_part(rows, columns).to_text()
    for name, move in (("gcps", _move_control_points), ("rpcs", _move_rpcs)):
        try:
            document = json.loads(attrs[name])
            move(document, rows, columns)
        except (KeyError, TypeError, ValueError):
            continue
        adjusted[name] = json.dumps(document)
    return adjusted


def _first_edge(positions: range) -> float:
    """Return where the first of the given pixels begins, once it is widened about its centre to their step."""
    return positions.start + 0.5 - positions.step / 2


def _move_control_points(document: dict[str, Any], rows: range, columns: range) -> None:
    """Change the GeoJSON of ground control points in place, so that it counts in the given rows and columns."""
    for feature in document["features"]:
        point = feature["properties"]
        point["row"] = (point["row"] - _first_edge(rows)) / rows.step
        point["col"] = (point["col"] - _first_edge(columns)) / columns.step


def _move_rpcs(document: dict[str, Any], rows: range, columns: range) -> None:
    """Change RPCs in place, so that they count in the given rows and columns.

    RPCs count from the centre of the first pixel, and not from its corner.
    """
    for axis, positions in (("line", rows), ("samp", columns)):
        document[f"{axis}_off"] = (document[f"{axis}_off"] - positions.start) / positions.step
        document[f"{axis}_scale"] /= positions.step
