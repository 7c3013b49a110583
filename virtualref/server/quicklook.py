"""Drawing one two-dimensional slice of a variable as a picture."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from starlette.datastructures import QueryParams

from virtualref.model.virtual import VirtualArray
from virtualref.server.arrays import is_time, unpacked_spec
from virtualref.server.failures import bad_request
from virtualref.server.versions import OpenVersion
from virtualref.views.labels import labels_of
from virtualref.views.view import ViewContext

# These sizes are in pixels.
_SIZE = 640
_BAR_HEIGHT = 12
_LEGEND_HEIGHT = 36
_MOST_CELLS = 8192  # along each axis. Of a larger field the middle is shown, as all its chunks would have to be read
_COLOURS = np.array([(40, 20, 90), (50, 100, 160), (40, 165, 140), (150, 210, 80), (250, 235, 60)])  # low to high


class MapSlice(NamedTuple):
    """The last two axes of a variable, at one position along each of the others."""

    path: str
    array: VirtualArray
    position: tuple[int, ...]

    @classmethod
    def from_query(cls, context: ViewContext, query: QueryParams) -> "MapSlice | None":
        """Return the slice that a query such as ``?variable=t2m&at=0&at=3`` names, or None if nothing can be drawn.

        The default is the first variable, in the last file that has it.
        """
        paths = drawable_paths(context)
        path = query.get("variable", paths[0] if paths else None)
        if path is None:
            return None
        if path not in paths:
            raise bad_request("There is no such variable of numbers with two dimensions or more.")
        array = context.arrays[path]
        given = query.getlist("at")
        if not given:
            return cls(path, array, _corner_of_last_piece(context.present(path))[:-2])
        position = tuple(map(_parse_position, given))
        lengths = array.shape[:-2]
        is_inside = all(0 <= index < length for index, length in zip(position, lengths, strict=False))
        if len(position) != len(lengths) or not is_inside:
            raise bad_request(f"Give one at= for each of the first axes, below their lengths {lengths}.")
        return cls(path, array, position)

    @property
    def is_cropped(self) -> bool:
        """Whether the slice is so large that only its middle is drawn."""
        return max(self.array.shape[-2:]) > _MOST_CELLS


def _parse_position(text: str) -> int:
    """Return the position that a query gives, or -1 unless it is a whole number that fits in 64 bits."""
    return int(text) if text.isdecimal() and len(text) < 19 else -1


def drawable_paths(context: ViewContext) -> list[str]:
    """List the arrays of numbers that have two dimensions or more, with the data variables first."""
    paths = []
    for path, array in context.arrays.items():
        has_numbers = array.dtype.kind in "biuf" and not is_time(array.attrs)
        if has_numbers and len(array.shape) >= 2 and all(array.shape):
            paths.append(path)
    return sorted(paths, key=lambda path: path not in context.view.fields)


def _corner_of_last_piece(array: VirtualArray) -> tuple[int, ...]:
    """Return the position in an array at which the data of its last file begin."""
    corner = [0] * len(array.shape)
    pieces = array.pieces
    if len(pieces) and pieces.axes:
        last = np.lexsort(pieces.origin.T[::-1])[-1]
        for axis, origin in zip(pieces.axes, pieces.origin[last], strict=True):
            corner[axis] = int(origin)
    return tuple(corner)


def image(version: OpenVersion, query: QueryParams) -> bytes:
    """Draw the slice that a query names as a PNG.

    Coordinates grow upwards and to the right, and missing values are transparent.
    """
    context = version.dataset.view_context
    field = MapSlice.from_query(context, query)
    if field is None:
        raise bad_request("No variable has two dimensions.")
    array = field.array
    spans = [_middle(length) for length in array.shape[-2:]]
    stride = math.ceil(max(map(len, spans)) / _SIZE)
    slices = [slice(span.start, span.stop, stride) for span in spans]
    stored = version.reader.read(array, [*field.position, *slices])
    values = unpacked_spec(array).elements(stored).astype(float)
    row_dim, column_dim = array.dims[-2:]
    if _direction(labels_of(context, field.path, row_dim)) > 0:  # a picture's first row is at the top
        values = values[::-1]
    if _direction(labels_of(context, field.path, column_dim)) < 0:
        values = values[:, ::-1]
    return _draw(values)


def _middle(length: int) -> range:
    """Return the positions along an axis that are drawn: all of them, or the middle of a very long one."""
    start = max(length - _MOST_CELLS, 0) // 2
    return range(start, min(start + _MOST_CELLS, length))


def _direction(labels: np.ndarray | None) -> int:
    """Return 1 if some labels ascend, -1 if they descend, and 0 if that is unknown."""
    if labels is None or labels.dtype.kind not in "iufmM":
        return 0
    return int(labels[-1] > labels[0]) - int(labels[-1] < labels[0])


def _draw(values: np.ndarray) -> bytes:
    """Return a PNG of a two-dimensional array, with a colour bar beneath it."""
    finite = values[np.isfinite(values)]
    if finite.size:
        low = finite.min()
        high = finite.max()
        texts = [f"{low:.6g}", f"{high:.6g}"]
    else:
        low = high = 0
        texts = ["no values here", ""]
    zoom = _SIZE / max(values.shape)
    width = max(round(values.shape[1] * zoom), 1)
    height = max(round(values.shape[0] * zoom), _BAR_HEIGHT)
    picture = Image.new("RGBA", (_SIZE, height + _LEGEND_HEIGHT))
    picture.paste(_colour(values, low, high).resize((width, height), Image.Resampling.NEAREST))

    picture.paste("white", (0, height, *picture.size))
    bar = np.tile(np.arange(_SIZE), (_BAR_HEIGHT, 1))
    picture.paste(_colour(bar, 0, _SIZE - 1), (0, height + 6))
    for text, x, anchor in zip(texts, (0, _SIZE), ("ld", "rd"), strict=True):
        ImageDraw.Draw(picture).text((x, picture.height - 2), text, "black", anchor=anchor, font_size=13)

    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()


def _colour(values: np.ndarray, low: float, high: float) -> Image.Image:
    """Return an image with a pixel for each value, coloured on a scale from `low` to `high`."""
    levels = np.linspace(low, high, len(_COLOURS))
    is_finite = np.isfinite(values)
    filled = np.where(is_finite, values, low)
    channels = [np.interp(filled, levels, channel) for channel in _COLOURS.T]
    opacity = np.where(is_finite, 255, 0)
    return Image.fromarray(np.dstack([*channels, opacity]).astype(np.uint8))
