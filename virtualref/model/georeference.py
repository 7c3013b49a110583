"""The attributes of a grid mapping that place pixels by their row and column, for a part of an image."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.model.semantic_attrs import BY_POSITION, TRANSFORM, without

ALL = range(1 << 62)  # every row, or every column
UPRIGHT = "placed by x and y"  # the DEFINITION of a format's grid mapping, if its transform is not rotated
_TOLERANCE = 0.01  # of a pixel


class Transform(NamedTuple):
    """GDAL's geotransform, in its order. It gives the place of a pixel's corner."""

    x: float
    x_by_column: float
    x_by_row: float
    y: float
    y_by_column: float
    y_by_row: float

    @classmethod
    def in_attrs(cls, attrs: Mapping[str, Any]) -> Self | None:
        """Return a grid mapping's transform, or None if it has none that can be read."""
        value = attrs.get(TRANSFORM, "")
        try:
            return cls(*map(float, value.split() if isinstance(value, str) else np.ravel(value)))
        except (TypeError, ValueError):
            return None

    @classmethod
    def of_centres(cls, x: np.ndarray, y: np.ndarray) -> Self | None:
        """Return the transform that puts pixels at these coordinates, or None if they do not determine one."""
        if min(len(x), len(y)) < 2:
            return None
        width = float(x[-1] - x[0]) / (len(x) - 1)
        height = float(y[-1] - y[0]) / (len(y) - 1)
        transform = cls.from_first_centre(x[0], y[0], width, height)
        return transform if transform.has_centres(x, y) else None

    @classmethod
    def from_first_centre(cls, x: float, y: float, width: float, height: float) -> Self:
        """Return the upright transform whose first pixel lies at a place. The width and the height have signs."""
        return cls(float(x) - width / 2, width, 0.0, float(y) - height / 2, 0.0, height)

    @property
    def is_upright(self) -> bool:
        return self.x_by_row == self.y_by_column == 0

    def has_centres(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Tell whether an upright transform puts pixels at these coordinates."""
        for centres, edge, step in ((x, self.x, self.x_by_column), (y, self.y, self.y_by_row)):
            expected = edge + (np.arange(len(centres)) + 0.5) * step
            if not np.allclose(centres, expected, rtol=0, atol=_TOLERANCE * abs(step)):
                return False
        return True

    def of_part(self, rows: range, columns: range) -> "Transform":
        """Return the transform under which some rows and columns keep their centres."""
        row = _edge(rows)
        column = _edge(columns)
        return Transform(
            x=self.x + column * self.x_by_column + row * self.x_by_row,
            x_by_column=self.x_by_column * columns.step,
            x_by_row=self.x_by_row * rows.step,
            y=self.y + column * self.y_by_column + row * self.y_by_row,
            y_by_column=self.y_by_column * columns.step,
            y_by_row=self.y_by_row * rows.step,
        )

    def to_text(self) -> str:
        return " ".join(str(number + 0.0) for number in self)  # the sum has no negative zero


def georeference_of_window(attrs: Mapping[str, Any], rows: range, columns: range) -> dict[str, Any]:
    """Return a grid mapping's attributes for some of its image's rows and columns. What cannot be read is left out."""
    placed = without(BY_POSITION, attrs)
    if transform := Transform.in_attrs(attrs):
        placed[TRANSFORM] = transform.of_part(rows, columns).to_text()
    for name, move in (("gcps", _move_control_points), ("rpcs", _move_rpcs)):
        try:
            document = json.loads(attrs[name])
            move(document, rows, columns)
        except (KeyError, TypeError, ValueError):
            continue
        placed[name] = json.dumps(document)
    return placed


def _edge(positions: range) -> float:
    """Return where the first of some pixels begins, once it is as wide as their step."""
    return positions.start + 0.5 - positions.step / 2


def _move_control_points(document: Any, rows: range, columns: range) -> None:
    for feature in document["features"]:
        point = feature["properties"]
        point["row"] = (point["row"] - _edge(rows)) / rows.step
        point["col"] = (point["col"] - _edge(columns)) / columns.step


def _move_rpcs(document: Any, rows: range, columns: range) -> None:
    """RPCs count from the centre of the first pixel, and not from its corner."""
    for axis, positions in (("line", rows), ("samp", columns)):
        document[f"{axis}_off"] = (document[f"{axis}_off"] - positions.start) / positions.step
        document[f"{axis}_scale"] /= positions.step
