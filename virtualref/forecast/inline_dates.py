"""Reading dates that are stored inline in the references, for many files at once.

The reader takes such files one by one, and decodes each by its own units. That is too slow for 100,000 of them.
"""

import re
import warnings

import numpy as np
import pandas as pd

from virtualref.model.axis_map import NEW
from virtualref.model.cf import calendar_of, decode
from virtualref.model.chunks import Ints, grouped
from virtualref.model.layout import Encoding
from virtualref.model.pieces import LoadedPieces, Piece
from virtualref.model.times import GREGORIAN, NANOSECONDS, NAT, TimeUnits
from virtualref.model.virtual import VirtualArray
from virtualref.views.labels import Dates, values_of
from virtualref.views.take import spans
from virtualref.views.view import ViewContext

# A reference date in an encoding's key, in a form and a range in which numpy and xarray read it alike.
_REFERENCE = re.compile(r'(?<= since )((?:19|20)\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?)(?=")')
_EPOCH = "1970-01-01"


def read_ticks(context: ViewContext, array: VirtualArray, units: TimeUnits) -> Ints:
    """Return an array's dates as ticks of `units`, rounded down. They are NAT where there is no date."""
    pieces = array.pieces
    if context.tables is None or isinstance(pieces.store, LoadedPieces) or not len(pieces):
        return _as_ticks(values_of(array, context.reader), units)
    files, file_of_row = np.unique(pieces.number, return_inverse=True)
    tables, keys = context.tables(files, array.name)
    ticks = np.full(array.shape, NAT)
    origins = [spans(array, axis)[0] for axis in range(len(array.shape))]
    for _, rows in grouped(pieces.kinds(np.arange(len(pieces)))):
        piece = pieces[rows[0]]
        values = _inline_values(piece, tables[file_of_row[rows]].tolist())
        if values is None:
            return _as_ticks(values_of(array, context.reader), units)
        offsets = np.indices(piece.shape).reshape(len(piece.shape), values.shape[1])
        places = tuple(origin[rows, np.newaxis] + offset for origin, offset in zip(origins, offsets, strict=True))
        decoded = _decode_rows(values, keys[file_of_row[rows]], units)
        ticks[places] = decoded if places else decoded[0, 0]
    return ticks


def _inline_values(piece: Piece, tables: list[bytes]) -> np.ndarray | None:
    """Return a row of stored values for each file's encoded manifest, selected and ordered as `piece` selects them.

    Return None unless every manifest holds its whole array inline, laid out like that of `piece`.
    """
    stored = piece.stored
    if not stored.is_by_value or stored.layout.dtype.kind not in "iuf" or len(stored.table.inline) != stored.nbytes:
        return None
    # A manifest's bytes end with its inline data. All that comes before is equal for manifests that are alike.
    head = stored.table.to_bytes()[: -stored.nbytes]
    if set(map(len, tables)) != {len(head) + stored.nbytes}:
        return None
    block = np.frombuffer(b"".join(tables), np.uint8).reshape(len(tables), -1)
    if (block[:, : len(head)] != np.frombuffer(head, np.uint8)).any():
        return None
    values = np.ascontiguousarray(block[:, len(head) :]).view(stored.layout.dtype)
    return values[:, _flat_positions(piece)]


def _flat_positions(piece: Piece) -> Ints:
    """Return where each of a piece's elements lies in its flattened stored array."""
    axis_map = piece.axis_map
    indices = [np.full(piece.shape, start) for start in axis_map.start]
    for axis, positions in enumerate(np.indices(piece.shape)):
        if axis_map.axes[axis] != NEW:
            indices[axis_map.axes[axis]] = np.array(axis_map.positions(axis))[positions]
    if not indices:
        return np.zeros(piece.shape, np.int64).reshape(-1)
    return np.reshape(np.ravel_multi_index(indices, piece.stored.shape), -1)


def _decode_rows(values: np.ndarray, keys: np.ndarray, units: TimeUnits) -> Ints:
    """Decode each row of stored dates to ticks. `keys` has the key of each row's encoding."""
    codes, distinct_keys = pd.factorize(keys)
    shared_keys, shifts = _shift_to_epoch(distinct_keys.tolist(), units)
    shared_codes, encodings = pd.factorize(np.array(shared_keys, object))
    ticks = np.empty(values.shape, np.int64)
    for code, rows in grouped(shared_codes[codes]):
        with warnings.catch_warnings(action="ignore"):  # that far dates become cftime objects
            dates = decode(values[rows], Encoding(encodings[code]))
        ticks[rows] = _as_ticks(dates, units)
    return np.where(ticks == NAT, NAT, ticks + shifts[codes, np.newaxis])


def _shift_to_epoch(keys: list[str], units: TimeUnits) -> tuple[list[str], Ints]:
    """Rewrite the keys of encodings to count from 1970. Return them, and the ticks to add to the dates of each.

    Many feeds count from each file's own run, and xarray takes far longer to parse units than to decode values.
    """
    unshifted = keys, np.zeros(len(keys), np.int64)
    if units.cftime or len(keys) == 1:
        return unshifted
    shifted = []
    references = []
    for key in keys:
        parts = _REFERENCE.split(key)
        has_reference = len(parts) > 1
        shifted.append(f"{parts[0]}{_EPOCH}{parts[-1]}" if has_reference else key)
        references.append(parts[1] if has_reference else _EPOCH)
    if any(calendar_of(Encoding(key)) not in GREGORIAN for key in set(shifted)):
        return unshifted
    return shifted, units.ticks(np.array(references, "M8[ns]"))


def _as_ticks(values: np.ndarray, units: TimeUnits) -> Ints:
    """Convert decoded dates to ticks of `units`, rounded down. Anything that is not a date becomes NAT."""
    if values.dtype.hasobject:
        values = np.where(np.equal(values, None), np.nan, values)  # type: ignore[call-overload]
    dates = Dates.of(values)
    if dates is None:
        return np.full(values.shape, NAT)
    tick = NANOSECONDS[units.unit]
    scaled = dates.ticks // (tick // dates.tick) if tick > dates.tick else dates.ticks * (dates.tick // tick)
    return np.where(dates.ticks == NAT, NAT, scaled)
