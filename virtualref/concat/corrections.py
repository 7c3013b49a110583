"""A correction takes a variable's place at a cell whole. It must not take away fields for which it brings nothing."""

from collections.abc import Iterable

import numpy as np

from virtualref.concat.records import FileRecord
from virtualref.concat.refusals import passing
from virtualref.concat.settings import Settings
from virtualref.errors import CombineError


def lost_fields(new: FileRecord, old: FileRecord, paths: Iterable[str], settings: Settings) -> CombineError | None:
    """Only arrays with `keys` are known to be collections of fields, each with its own level and member."""
    for path in sorted(path for path in paths if path and old.schema.variables[path].keys):
        for dim in (dim for dim in old.schema.variables[path].value_dims if dim not in settings.dims):
            if lost := sorted(_held(old, path, dim) - _held(new, path, dim)):
                return CombineError(
                    f"cannot replace {path!r} of {old.url} by that of {new.url}, which lacks it at {dim}={lost[0]}. "
                    f"In a new catalog with {passing('dim', *settings.dims, dim)}, a correction replaces only the "
                    "fields that it has. Or drop the old file first, which loses the others."
                )
    return None


def _held(record: FileRecord, path: str, dim: str) -> set[float]:
    """The labels along a dimension at which a variable has a chunk; none unless each label has its own."""
    stored, coordinate = record.stored(path), record.schema.variables[path].coordinate(dim)
    labels = record.values_of(coordinate) if coordinate else None
    if labels is None or stored.layout.chunks[stored.dims.index(dim)] != 1:
        return set()
    return set(labels[np.unravel_index(stored.table.index, stored.grid)[stored.dims.index(dim)]].tolist())
