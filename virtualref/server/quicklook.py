"""One field of a variable as a picture."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from starlette.datastructures import QueryParams

from virtualref.model.virtual import VirtualArray
from virtualref.server.arrays import is_time, unpacked
from virtualref.server.failures import malformed
from virtualref.server.versions import OpenVersion
from virtualref.views.labels import labels_of
from virtualref.views.view import ViewContext

# in pixels
_SIZE = 640
_BAR = 12
_LEGEND = 36
_MOST_CELLS = 8192  # along each axis. Of a larger field the middle is shown, as all its chunks would have to be read
_COLOURS = np.array([(40, 20, 90), (50, 100, 160), (40, 165, 140), (150, 210, 80), (250, 235, 60)])  # low to high


class MapSlice(NamedTuple):
    """The last two axes of a variable, at one position along each of the others."""

    path: str
    array: VirtualArray
    position: tuple[int, ...]

    @classmethod
    def chosen(cls, viewed: ViewContext, query: QueryParams) -> "MapSlice | None":
        """By ``?variable=PATH&at=0&at=3``. The default is the first variable, in the last file that has it."""
        paths = drawable(viewed)
        if (path := query.get("variable", next(iter(paths), None))) is None:
            return None
        if path not in paths:
            raise malformed("There is no such variable of numbers with two dimensions or more.")
        array = viewed.arrays[path]
        given = query.getlist("at")
        if not given:
            return cls(path, array, _newest(viewed.present(path))[:-2])
        position = tuple(int(text) if text.isdecimal() and len(text) < 19 else -1 for text in given)
        inside = all(0 <= at < length for at, length in zip(position, array.shape, strict=False))
        if len(position) != len(array.shape) - 2 or not inside:
            raise malformed(f"Give one at= for each of the first axes, below their lengths {array.shape[:-2]}.")
        return cls(path, array, position)

    @property
    def is_cropped(self) -> bool:
        return max(self.array.shape[-2:]) > _MOST_CELLS


def drawable(viewed: ViewContext) -> list[str]:
    """The fields first."""
    numbers = {path: one for path, one in viewed.arrays.items() if one.dtype.kind in "biuf" and not is_time(one.attrs)}
    paths = [path for path, array in numbers.items() if len(array.shape) >= 2 and all(array.shape)]
    return sorted(paths, key=lambda path: path not in viewed.view.fields)


def _newest(present: VirtualArray) -> tuple[int, ...]:
    corner = [0] * len(present.shape)
    pieces = present.pieces
    if len(pieces) and pieces.axes:
        for axis, origin in zip(pieces.axes, pieces.origin[np.lexsort(pieces.origin.T[::-1])[-1]], strict=True):
            corner[axis] = int(origin)
    return tuple(corner)


def image(version: OpenVersion, query: QueryParams) -> bytes:
    """A PNG in which coordinates grow upwards and to the right. What is missing is transparent."""
    viewed = version.content.view_context
    if (field := MapSlice.chosen(viewed, query)) is None:
        raise malformed("No variable has two dimensions.")
    array = field.array
    spans = [range(length)[max(length - _MOST_CELLS, 0) // 2 :][:_MOST_CELLS] for length in array.shape[-2:]]
    stride = math.ceil(max(map(len, spans)) / _SIZE)
    stored = version.reader.read(array, [*field.position, *(slice(one.start, one.stop, stride) for one in spans)])
    rows, columns = (_direction(labels_of(viewed, field.path, dim)) for dim in array.dims[-2:])
    return _drawn(unpacked(array).elements(stored).astype(float)[:: -rows or 1, :: columns or 1])


def _direction(labels: np.ndarray | None) -> int:
    """1 if they ascend, -1 if they descend, and 0 if that is unknown."""
    if labels is None or labels.dtype.kind not in "iufmM":
        return 0
    return int(labels[-1] > labels[0]) - int(labels[-1] < labels[0])


def _drawn(values: np.ndarray) -> bytes:
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    zoom = _SIZE / max(values.shape)
    size = max(round(values.shape[1] * zoom), 1), max(round(values.shape[0] * zoom), _BAR)
    picture = Image.new("RGBA", (_SIZE, size[1] + _LEGEND))
    picture.paste(_coloured(values, low, high).resize(size, Image.Resampling.NEAREST))
    picture.paste("white", (0, size[1], *picture.size))
    picture.paste(_coloured(np.tile(np.arange(_SIZE), (_BAR, 1)), 0, _SIZE - 1), (0, size[1] + 6))
    texts = [f"{low:.6g}", f"{high:.6g}"] if known.size else ["no values here", ""]
    for text, x, anchor in zip(texts, (0, _SIZE), ("ld", "rd"), strict=True):
        ImageDraw.Draw(picture).text((x, picture.height - 2), text, "black", anchor=anchor, font_size=13)
    picture.save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def _coloured(values: np.ndarray, low: float, high: float) -> Image.Image:
    levels = np.linspace(low, high, len(_COLOURS))
    known = np.isfinite(values)
    channels = [np.interp(np.where(known, values, low), levels, channel) for channel in _COLOURS.T]
    return Image.fromarray(np.dstack([*channels, 255 * known]).astype(np.uint8))
