"""From the files' labels to positions along a combine dimension. All of it is vectorised over files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.chunks import Ints
from virtualref.model.units import is_same_unit
from virtualref.table.file_table import FileTable, distinct
from virtualref.table.labels import key_dtype
from virtualref.table.pixels import is_raster, stated_rounding
from virtualref.table.schema import Schema
from virtualref.table.tiles import common_step, read_tiles, rounding_among

_INDEX_BITS = 32  # an "index" key is the file's id, shifted by this, plus the position in the file
NOWHERE = -2  # the position of a label that its file no longer supplies. It is next to no other


class Axis(NamedTuple):
    """A combine dimension."""

    keys: np.ndarray  # ascending
    type: DecodedType | None  # what the keys are, as for `Labels`
    holders: tuple[Ints, Ints]  # for each key, a file that has it and its position there
    widths: tuple[int, ...]  # of the floats among the files' labels, descending
    positions: Ints  # of each label of each file, end to end
    offsets: Ints  # by file, where its labels begin in `positions`; and then their end
    rounding: float = 0  # labels that lie no further apart are one label
    pixel_size: float = 0  # of a raster whose tiles agree in it

    @classmethod
    def of(
        cls, table: FileTable, schemas: Mapping[int, Schema], axis: int, file: Ints, start: Ints, stop: Ints
    ) -> "Axis":
        """Sort the labels in some ranges of files that have these `schemas`. Raise ValueError if they have no order."""
        lengths = table.lengths[:, axis]
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        if offsets[-1] == len(lengths):  # each file has one label, as is usual
            items = file = distinct(file)
            within = np.zeros(len(file), np.int64)
        else:
            opened, closed = (np.bincount(offsets[file] + at, minlength=offsets[-1] + 1) for at in (start, stop))
            items = np.flatnonzero((opened - closed).cumsum())
            file = np.repeat(np.arange(len(lengths)), lengths)[items]
            within = items - offsets[file]
        types = {number: schema.label_types[axis] for number, schema in schemas.items()}
        common = common_label_type(list(types.values()))
        keys = _keys(table, axis, file, within, types, common) if common else (file << _INDEX_BITS) + within
        widths = {number: own.dtype.itemsize for number, own in types.items() if own and own.dtype.kind == "f"}
        descending = tuple(sorted(set(widths.values()), reverse=True))
        rounding, pixel_size = _spacing(table, axis, file)
        if rounding and len(descending) > 1:  # or a narrow label would equal several wide ones
            is_widest = np.isin(table.schemas[file], [number for number in widths if widths[number] == descending[0]])
            keys[is_widest] = without_rounding(keys[is_widest], rounding)
        for width in descending[1:]:
            _widen(keys, table, table.schemas[file], widths, width)
        keys = without_rounding(keys, rounding)
        positions = np.full(offsets[-1], NOWHERE)
        if (keys[1:] > keys[:-1]).all():
            positions[items] = np.arange(len(keys))
        else:
            keys, first, positions[items] = np.unique(keys, return_index=True, return_inverse=True)
            file = file[first]
            within = within[first]
        return cls(keys, common, (file, within), descending, positions, offsets, rounding, pixel_size)


def _spacing(table: FileTable, axis: int, files: Ints) -> tuple[float, float]:
    """Return `Axis.rounding` and `Axis.pixel_size` for some files, which may repeat."""
    dim = table.settings.dims[axis]
    attrs = table.template.labels.get(dim, {})
    if dim not in table.template.pixel_dims:
        return stated_rounding(attrs), 0
    tiles = dict.fromkeys(read_tiles(table, axis, distinct(files)).values())
    has_a_transform = is_raster(attrs) and all(tile.dtype.kind == "f" for tile in tiles)
    return rounding_among(tiles, attrs), common_step(tiles) if has_a_transform else 0


def without_rounding(keys: np.ndarray, rounding: float) -> np.ndarray:
    """Replace the keys that lie no further apart than `rounding` with the first of them."""
    if keys.dtype.kind != "f" or not rounding or not len(keys):
        return keys
    ordered, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    begins = np.diff(ordered, prepend=-np.inf) > rounding
    return keys[np.minimum.reduceat(first, np.flatnonzero(begins))][begins.cumsum() - 1][inverse]


def common_label_type(types: Sequence[DecodedType | None]) -> DecodedType | None:
    """The type that all these labels are kept as. Raises ValueError if there is none."""
    known = [decoded for decoded in types if decoded is not None]
    if not known:
        return None
    if len(known) < len(types):
        raise ValueError("only some of the files have labels")
    stated = [(decoded.units, decoded.calendar) for decoded in known if decoded.units]
    if any(calendar != stated[0][1] or not is_same_unit(units, stated[0][0]) for units, calendar in stated):
        raise ValueError("the units differ")
    (dtype, time_units) = CommonType.common(known)
    described = max(known, key=lambda own: bool(own.units))
    return DecodedType(dtype, dtype, time_units, described.units, described.calendar)


def _keys(
    table: FileTable, axis: int, file: Ints, within: Ints, types: Mapping[int, Any], common: DecodedType
) -> np.ndarray:
    """Some labels of some files, as keys of the `common` type."""
    keys = np.empty(len(file), key_dtype(common))
    alike = defaultdict(list)
    for number, own in types.items():
        alike[key_dtype(own), own.time_units and own.time_units.finest].append(number)
    for (dtype, time_units), numbers in alike.items():
        rows = np.isin(table.schemas[file], numbers) if len(alike) > 1 else slice(None)
        own = table.labels(axis, file[rows], within[rows], dtype)
        if dtype != keys.dtype and (np.abs(own) > 1 << 53).any():
            raise ValueError("integers this large cannot be told apart as floats")
        keys[rows] = common.time_units.finest.convert(own, time_units) if common.time_units else own
    return keys.astype(str) if keys.dtype == object else keys


def _widen(keys: np.ndarray, table: FileTable, schemas: np.ndarray, widths: dict[int, int], width: int) -> None:
    """A float label of one `width` becomes the wider one that is equal to it in its own type, if there is one."""
    is_wider = np.isin(schemas, [number for number in widths if widths[number] > width])
    rows = np.flatnonzero(np.isin(schemas, [number for number in widths if widths[number] == width]))
    is_exact = np.isin(schemas, [number for number in widths if not table.schema(number).widens_labels])
    wide = np.unique(keys[is_wider])
    with np.errstate(over="ignore"):
        rounded = wide.astype(f"f{width}")
        apart = keys[is_wider & is_exact].astype(f"f{width}")
    rows = rows[~(is_exact[rows] & np.isin(keys[rows], apart))]
    narrow = keys[rows].astype(rounded.dtype)
    first = rounded.searchsorted(narrow)
    stop = rounded.searchsorted(narrow, "right")
    if len(at := first[stop - first > 1]):
        raise ValueError(f"the {rounded.dtype} label {rounded[at[0]]!s} is both {wide[at[0]]} and {wide[at[0] + 1]}")
    keys[rows[stop > first]] = wide[first[stop > first]]
