"""Whether every value survives the type that its variable is promoted to. Only reading the values can tell."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from virtualref.errors import ReadError
from virtualref.model.cf import CommonType, DecodedType, LossError
from virtualref.model.pieces import Pieces
from virtualref.model.times import UNSEEN
from virtualref.model.values import TEXT
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.table.assemble import Assembly
from virtualref.table.file_table import FileTable

_WIDEST = (CommonType(np.dtype(np.float64)), CommonType(TEXT))


class PromotionLoss(NamedTuple):
    path: str
    dtype: np.dtype  # that the variable would have
    file: int
    url: str
    cause: str
    others: list[int]  # the files that lack the variable, or have it in a type that is safe


def find_losses(before: FileTable, after: FileTable, fresh: Collection[int], reader: Reader) -> Iterator[PromotionLoss]:
    """In what `after` shows and `before` did not. `fresh` are the files that were scanned in between."""
    types = defaultdict[str, dict[int, DecodedType]](dict)  # by path and schema
    for number, schema in after.active_schemas.items():
        for path, variable in schema.variables.items():
            if any(_is_at_risk(variable.type, widest) for widest in _WIDEST):
                types[path][number] = variable.type
    arrays = Assembly(after).group().all_arrays() if types else {}
    earlier = None
    for path in sorted(types.keys() & arrays.keys()):
        array = arrays[path]
        common_type = arrays[path].common_type
        files = arrays[path].pieces.number
        risky = [number for number, own in types[path].items() if common_type and _is_at_risk(own, common_type)]
        if not risky:
            continue
        earlier = Assembly(before).group().all_arrays() if earlier is None else earlier
        is_new = np.isin(files, list(fresh)) | ~_was_shown(array, earlier.get(path))
        for row in np.flatnonzero(np.isin(after.schemas[files], risky) & is_new).tolist():
            if cause := _loss_in(array, row, reader):
                others = after.active[~np.isin(after.schemas[after.active], risky)].tolist()
                yield PromotionLoss(path, array.dtype, int(files[row]), after.url(int(files[row])), cause, others)
                break


def _is_at_risk(decoded: DecodedType, common_type: CommonType) -> bool:
    return decoded.time_units.unit == UNSEEN if decoded.time_units else common_type.can_lose(decoded.dtype)


def _was_shown(array: VirtualArray, before: VirtualArray | None) -> np.ndarray:
    """For each piece, whether it was there before, in the same type."""
    if before is None or before.common_type != array.common_type or before.pieces.axes != array.pieces.axes:
        return np.zeros(len(array.pieces), bool)
    return np.isin(_boxes(array.pieces), _boxes(before.pieces))


def _boxes(pieces: Pieces) -> np.ndarray:
    rows = np.ascontiguousarray(np.column_stack([pieces.number, pieces.start, pieces.step, pieces.length]))
    return rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]


def _loss_in(array: VirtualArray, row: int, reader: Reader) -> str:
    try:
        for _ in reader.read_piece(array, row):
            pass
    except SparseError as error:
        return f"that cannot be checked, as {error}"
    except ReadError as error:  # any other failure is reported when the piece is read
        return str(error.__cause__) if isinstance(error.__cause__, LossError) else ""
    return ""
