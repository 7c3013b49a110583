"""Checking that every value survives the type that its variable is promoted to. Only reading the values shows that."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import ReadError, explain
from virtualref.model.cf import CommonType, DecodedType, LossError
from virtualref.model.pieces import Pieces
from virtualref.model.times import UNSEEN
from virtualref.model.values import TEXT
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.table.assemble import Assembly
from virtualref.table.file_table import FileTable

_WIDEST_TYPES = (CommonType(np.dtype(np.float64)), CommonType(TEXT))


class PromotionLoss(NamedTuple):
    """A value in one file that has no equal in the type that its variable would have in the dataset."""

    path: str
    dtype: np.dtype[Any]  # the type that the variable would have
    file: int  # the id of the file with that value
    url: str
    cause: str  # a clause that says which value it is
    others: list[int]  # the ids of the files that do not have the variable, or have it in a type that is safe


def find_losses(before: FileTable, after: FileTable, fresh: Collection[int], reader: Reader) -> Iterator[PromotionLoss]:
    """Yield the first loss in each variable, among the values that an update adds or promotes to another type.

    Parameters
    ----------
    before, after
        The table before and after the update.
    fresh
        The ids of the files that the update has scanned.
    """
    types = _types_at_risk(after)
    if not types:
        return
    arrays = Assembly(after).group().all_arrays()
    earlier_arrays = None
    for path in sorted(types.keys() & arrays.keys()):
        array = arrays[path]
        common_type = array.common_type
        if common_type is None:
            continue
        risky_schemas = [number for number, decoded in types[path].items() if _is_at_risk(decoded, common_type)]
        if not risky_schemas:
            continue
        if earlier_arrays is None:
            earlier_arrays = Assembly(before).group().all_arrays()
        files = array.pieces.number
        is_new = np.isin(files, list(fresh)) | ~_were_shown(array, earlier_arrays.get(path))
        for row in np.flatnonzero(np.isin(after.schemas[files], risky_schemas) & is_new).tolist():
            if cause := _find_loss_in_piece(array, row, reader):
                file = int(files[row])
                others = after.active[~np.isin(after.schemas[after.active], risky_schemas)].tolist()
                yield PromotionLoss(
                    path=path, dtype=array.dtype, file=file, url=after.url(file), cause=cause, others=others
                )
                break


def _types_at_risk(table: FileTable) -> dict[str, dict[int, DecodedType]]:
    """Return the types that could lose values in some promotion, by the variable's path and the schema's number."""
    types: dict[str, dict[int, DecodedType]] = defaultdict(dict)
    for number, schema in table.active_schemas.items():
        for path, variable in schema.variables.items():
            if any(_is_at_risk(variable.type, widest) for widest in _WIDEST_TYPES):
                types[path][number] = variable.type
    return types


def _is_at_risk(decoded: DecodedType, common_type: CommonType) -> bool:
    """Return whether some value of a type might have no equal in a common type."""
    if decoded.time_units:  # times were checked when their file was added, unless catalog format 1 recorded it
        return decoded.time_units.unit == UNSEEN
    return common_type.can_lose(decoded.dtype)


def _were_shown(array: VirtualArray, before: VirtualArray | None) -> np.ndarray:
    """Return for each piece of an array whether it was already in the earlier array, with the same type."""
    if before is None or before.common_type != array.common_type or before.pieces.axes != array.pieces.axes:
        return np.zeros(len(array.pieces), bool)
    return np.isin(_piece_keys(array.pieces), _piece_keys(before.pieces))


def _piece_keys(pieces: Pieces) -> np.ndarray:
    """Return one opaque value for each piece, which is equal for the same part of the same file."""
    rows = np.ascontiguousarray(np.column_stack([pieces.number, pieces.start, pieces.step, pieces.length]))
    return rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]


def _find_loss_in_piece(array: VirtualArray, row: int, reader: Reader) -> str:
    """Read one piece of an array, and return a clause about a value that would change, or "" if none would."""
    try:
        for _ in reader.read_piece(array, row):
            pass
    except SparseError as error:
        return f"that cannot be checked, because {explain(error)}"
    except ReadError as error:
        if isinstance(error.__cause__, LossError):  # any other failure is reported when a user reads the piece
            return explain(error.__cause__)
    return ""
