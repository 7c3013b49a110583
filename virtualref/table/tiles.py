"""The labels that the tiles of a mosaic have along its rows or its columns, and how far apart they lie."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.model.cf import DecodedType
from virtualref.model.chunks import Ints, grouped
from virtualref.model.grid import ranges
from virtualref.model.stored import Attrs
from virtualref.table.file_table import FileTable
from virtualref.table.labels import key_dtype
from virtualref.table.pixels import PIXEL_SIZE, stated_rounding

# All in pixels.
ROUNDING_SHARE = 1e-3  # labels that lie this close are one label
_MOST_ROUNDING = 1 / 8  # however coarse their type is
MOST_DRIFT = 0.05  # of the tiles on two sides of a gap, over which an error in the last digit of the pixel size adds up

_ROUNDING_STEPS = 4  # of a float type: so much may be lost in computing a label in that type


@dataclass(frozen=True, eq=False)
class Tile:
    """One file's labels along one pixel dimension."""

    keys: np.ndarray  # ascending, as float64
    dtype: np.dtype  # that the file has them in
    stated_step: float = 0  # the size of a pixel according to its format, or 0

    @classmethod
    def of(cls, labels: np.ndarray, dtype: np.dtype, attrs: Attrs) -> "Tile":
        return cls(np.sort(labels.astype(np.float64)), dtype, float(attrs.get(PIXEL_SIZE, 0)))

    @cached_property
    def low(self) -> float:
        return float(self.keys[0])

    @cached_property
    def high(self) -> float:
        return float(self.keys[-1])

    @cached_property
    def step(self) -> float:
        """The mean distance between its labels, or 0 if that is unknown."""
        return (self.high - self.low) / (len(self.keys) - 1) if len(self.keys) > 1 else self.stated_step

    @cached_property
    def shortest_step(self) -> float:
        return float(np.diff(self.keys).min()) if len(self.keys) > 1 else self.stated_step

    @cached_property
    def precision(self) -> float:
        """By how much its labels may be off because of their type."""
        if self.dtype.kind != "f":
            return 0
        return _ROUNDING_STEPS * float(np.finfo(self.dtype).eps) * max(abs(self.low), abs(self.high))

    @property
    def is_even(self) -> bool:
        return self.step - self.shortest_step <= ROUNDING_SHARE * self.step


def are_numbers(label_type: DecodedType | None) -> bool:
    return label_type is not None and label_type.time_units is None and label_type.dtype.kind in "iuf"


def read_tiles(table: FileTable, axis: int, files: Ints, own_attrs: Mapping[int, Attrs] = {}) -> dict[int, Tile]:
    """Return the tiles of those of some files whose labels are numbers. Files with equal labels share one object.

    `own_attrs` has, by file, the attributes of labels that need not be like the template's.
    """
    shown_attrs = table.template.labels[table.settings.dims[axis]]
    tiles = {}
    known: dict[object, Tile] = {}
    for number, members in grouped(table.schemas[files]):
        label_type = table.schema(number).label_types[axis]
        if label_type is None or not are_numbers(label_type):
            continue
        alike = files[members]
        lengths = table.lengths[alike, axis]
        member, position = ranges(lengths)
        all_labels = table.labels(axis, alike[member], position, key_dtype(label_type))
        for file, labels in zip(alike.tolist(), np.split(all_labels, lengths.cumsum()[:-1]), strict=True):
            attrs = own_attrs.get(file, shown_attrs)
            identity = (labels.tobytes(), label_type.dtype, attrs.get(PIXEL_SIZE))
            if identity not in known:
                known[identity] = Tile.of(labels, label_type.dtype, attrs)
            tiles[file] = known[identity]
    return tiles


def rounding_among(tiles: Collection[Tile], attrs: Attrs) -> float:
    """Return the distance up to which the labels of some tiles are one label. `attrs` are their coordinate's."""
    precision = max((tile.precision for tile in tiles), default=0)
    step = min((tile.shortest_step for tile in tiles if tile.shortest_step), default=0)
    rounding = min(max(precision, ROUNDING_SHARE * step), _MOST_ROUNDING * step) if step else precision
    return max(rounding, stated_rounding(attrs))


def common_step(tiles: Collection[Tile]) -> float:
    """Return the size of the pixels of some tiles, or 0 unless all have one and the same."""
    measured = [tile for tile in tiles if len(tile.keys) > 1] or [tile for tile in tiles if tile.step]
    if not measured or not all(tile.is_even for tile in measured):
        return 0
    step = max(measured, key=lambda tile: len(tile.keys)).step
    return step if all(abs(tile.step - step) <= 2 * ROUNDING_SHARE * step for tile in measured) else 0
