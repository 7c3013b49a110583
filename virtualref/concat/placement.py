"""From labels to positions, and from positions to boxes. All of it is vectorised over files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from virtualref.concat.labels import INDEX_BITS
from virtualref.concat.segment import REMOVED, State
from virtualref.concat.table import FileTable, has_float_keys
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.chunks import Ints


class Axis(NamedTuple):
    """A combine dimension."""

    keys: np.ndarray  # ascending
    type: DecodedType | None  # what the keys are, as for `Labels`
    holder: Ints  # for each key, a file that has it
    item: Ints  # and its position among all files' labels, as `FileTable.lists` gives them
    widths: tuple[int, ...]  # of the floats among the files' labels, descending


class Boxes(NamedTuple):
    """Boxes of files, as for `Pieces`."""

    file: Ints
    start: Ints
    origin: Ints
    length: Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """One row for each combination of labels that a file holds."""

    axes: tuple[Axis, ...]
    file: Ints
    cell: Ints  # its position among the file's ranks
    rank: np.ndarray
    local: Ints  # (rows, axes): its position in the file
    position: Ints  # (rows, axes): its position in the dataset

    @classmethod
    def of(cls, table: FileTable) -> "Cells":
        """Raises ValueError if the files' labels are of kinds that have no common order."""
        starts, ranks = table.lists("ranks")
        file = np.repeat(np.arange(len(table)), np.diff(starts))
        cell = np.arange(len(file)) - starts[file]
        if len(table.active) < len(table) or (ranks == REMOVED).any():
            # The state is asked too: only held files' URLs are checked when a foreign catalog is opened.
            live = (ranks != REMOVED) & (table.states[file] == State.ACTIVE)
            file, cell, ranks = file[live], cell[live], ranks[live]
        numbers = distinct(table.schemas[table.active]).tolist()
        axes, rest = [], cell
        local, position = np.empty((2, len(table.settings.dims), len(file)), np.int64)
        for axis in reversed(range(len(local))):
            types = {number: table.schema(number).label_types[axis] for number in numbers}
            decoded = common_label_type(list(types.values()))
            starts, keys = table.lists(f"{'texts' if decoded and decoded.family == 'strings' else 'keys'}_{axis}")
            rest, local[axis] = np.divmod(rest, np.diff(starts)[file]) if axis else (rest, rest)
            item = starts[file] + local[axis]
            keys = _common_keys(keys[item], file, table.schemas, types, decoded)
            widths = {number: own.dtype.itemsize for number, own in types.items() if own and has_float_keys(own)}
            descending = tuple(sorted(set(widths.values()), reverse=True))
            for width in descending[1:]:
                _widen(keys, table, table.schemas[file], widths, width)
            if (keys[1:] > keys[:-1]).all():
                position[axis] = np.arange(len(keys))
                axes.append(Axis(keys, decoded, file, item, descending))
            else:
                keys, first, position[axis] = np.unique(keys, return_index=True, return_inverse=True)
                axes.append(Axis(keys, decoded, file[first], item[first], descending))
        return cls(tuple(axes[::-1]), file, cell, ranks, local.T, position.T)

    def places(self, along: Sequence[int], rows: Ints | slice = slice(None)) -> Ints:
        """For some rows, one number for their position along those axes."""
        if len(along) == 1:
            return self.position[rows, along[0]]
        return np.ravel_multi_index(
            tuple(self.position[rows][:, along].T), [len(self.axes[axis].keys) for axis in along]
        )

    def volume(self, along: Sequence[int]) -> int:
        return math.prod(len(self.axes[axis].keys) for axis in along)

    def winners(self, rows: Ints, along: Sequence[int], preference: Ints) -> Ints:
        """Of the `rows` at each place, the one that supplies it: by rank, then by its file's `preference`."""
        places = self.places(along, rows)
        if (places[1:] > places[:-1]).all():
            return rows
        rank = self.rank[rows] if len(along) == len(self.axes) else np.zeros(len(rows), np.int32)
        order = np.lexsort((-preference[self.file[rows]], -rank, places))
        return rows[order[np.diff(places[order], prepend=-1) > 0]]

    def boxes(self, rows: Ints, along: Sequence[int]) -> Boxes:
        """Join the cells that are neighbours both in their file and in the dataset."""
        file, start, origin = self.file[rows], self.local[rows][:, along], self.position[rows][:, along]
        boxes = Boxes(file, start, origin, np.ones_like(start))
        if len(distinct(file)) == len(file):
            return boxes
        for column in reversed(range(len(along))):
            boxes = _join_along(boxes, column)
        order = np.lexsort(boxes.origin.T[::-1])
        return Boxes(*(values[order] for values in boxes))


def distinct(numbers: np.ndarray) -> Ints:
    """`np.unique` for small non-negative integers, without the sort."""
    return np.flatnonzero(np.bincount(numbers))


def common_label_type(types: Sequence[DecodedType | None]) -> DecodedType | None:
    """The kind that all these labels are kept as. Raises ValueError if there is none."""
    known = [decoded for decoded in types if decoded is not None]
    if not known:
        return None
    if len(known) < len(types):
        raise ValueError("only some of the files have labels")
    if len({(decoded.units, decoded.calendar) for decoded in known if decoded.units}) > 1:
        raise ValueError("the units differ")
    common_type = CommonType.common(known)
    described = max(known, key=lambda own: bool(own.units))
    return DecodedType(
        common_type.dtype, common_type.dtype, common_type.time_units, described.units, described.calendar
    )


def _common_keys(
    keys: np.ndarray, file: Ints, schemas: np.ndarray, types: dict[int, DecodedType | None], decoded: DecodedType | None
) -> np.ndarray:
    if decoded is None:
        return (file << INDEX_BITS) + keys
    if decoded.family == "strings":
        return keys.astype(str)
    common = keys.view(np.float64).copy() if has_float_keys(decoded) else keys
    for number, own in types.items():
        assert own is not None
        if own.time_units and decoded.time_units and own.time_units.cftime != decoded.time_units.cftime:
            rows = schemas[file] == number
            common[rows] = decoded.time_units.finest.convert(keys[rows], own.time_units.finest)
        elif has_float_keys(decoded) and not has_float_keys(own):
            rows = schemas[file] == number
            common[rows] = keys[rows]
            if (np.abs(keys[rows]) > 1 << 53).any():
                raise ValueError("integers this large cannot be told apart as floats")
    return common


def _widen(keys: np.ndarray, table: FileTable, schemas: np.ndarray, widths: dict[int, int], width: int) -> None:
    """A float label of one `width` becomes the wider one that is equal to it in its own type, if there is one."""
    is_wider = np.isin(schemas, [number for number in widths if widths[number] > width])
    rows = np.flatnonzero(np.isin(schemas, [number for number in widths if widths[number] == width]))
    # Format 1 took them for two labels, and both stay where it did.
    is_old = np.isin(schemas, [number for number in widths if table.schema(number).version == 1])
    wide = np.unique(keys[is_wider])
    with np.errstate(over="ignore"):
        rounded, apart = wide.astype(f"f{width}"), keys[is_wider & is_old].astype(f"f{width}")
    rows = rows[~(is_old[rows] & np.isin(keys[rows], apart))]
    narrow = keys[rows].astype(rounded.dtype)
    first, stop = rounded.searchsorted(narrow), rounded.searchsorted(narrow, "right")
    if len(at := first[stop - first > 1]):
        raise ValueError(f"the {rounded.dtype} label {rounded[at[0]]!s} is both {wide[at[0]]} and {wide[at[0] + 1]}")
    keys[rows[stop > first]] = wide[first[stop > first]]


def _join_along(boxes: Boxes, column: int) -> Boxes:
    others = [axis for axis in range(boxes.start.shape[1]) if axis != column]
    shift = boxes.origin[:, column] - boxes.start[:, column]
    same = [boxes.file, shift, *boxes.start[:, others].T, *boxes.length[:, others].T]
    order = np.lexsort((boxes.start[:, column], *same[::-1]))
    file, start, origin, length = (values[order] for values in boxes)
    continues = start[1:, column] == start[:-1, column] + length[:-1, column]
    for values in same:
        continues &= np.diff(values[order]) == 0
    firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
    joined = length[firsts]
    joined[:, column] = np.add.reduceat(length[:, column], firsts)
    return Boxes(file[firsts], start[firsts], origin[firsts], joined)
