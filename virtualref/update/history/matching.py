"""Finding the labels of a file's old record in its new one, where the dataset would take them to be the same."""

from collections.abc import Sequence

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_index
from virtualref.table.align import Align
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import Labels
from virtualref.table.pixels import stated_rounding
from virtualref.table.records import FileRecord
from virtualref.table.tiles import Tile, are_numbers, rounding_among

NO_POSITION = -1


def label_positions(old: FileRecord, new: FileRecord, align: Align) -> list[Ints]:
    """Return, along each combine dimension, the position in the new record of each label of the old one.

    A label that the new record does not have gets `NO_POSITION`.
    """
    by_dim = zip(align.settings.dims, old.labels, new.labels, strict=True)
    return [_match_labels(old_labels, new_labels, dim, align.template) for dim, old_labels, new_labels in by_dim]


def _match_labels(old: Labels, new: Labels, dim: str, template: FirstFileMetadata) -> Ints:
    """Return the position among the new labels of each old label. Floats match if they differ only by rounding."""
    by_key = {key: position for position, key in enumerate(new.keys.tolist())}
    positions = np.array([by_key.get(key, NO_POSITION) for key in old.keys.tolist()])
    dtypes = [labels.type.dtype for labels in (old, new) if labels.type and are_numbers(labels.type)]
    are_floats = len(dtypes) == 2 and all(dtype.kind == "f" for dtype in dtypes)
    if not are_floats or (positions != NO_POSITION).all():
        return positions
    attrs = template.labels.get(dim, {})
    if dim in template.pixel_dims:
        rounding = rounding_among([Tile.of(old.keys, dtypes[0], attrs), Tile.of(new.keys, dtypes[1], attrs)], attrs)
    else:
        rounding = stated_rounding(attrs)
    nearest = _find_nearest(new.keys, old.keys)
    is_same = np.equal(*round_to_narrower(new.keys[nearest], old.keys, dtypes))
    is_same |= np.abs(new.keys[nearest] - old.keys) <= rounding
    return np.where(is_same, nearest, NO_POSITION)


def round_to_narrower(
    values: np.ndarray, others: np.ndarray, dtypes: Sequence[np.dtype]
) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of floats rounded to the narrowest of the `dtypes` in which they were stored.

    Values that are then equal differ only because a file was rewritten in another precision.
    """
    narrowest = min(dtypes, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        return values.astype(narrowest), others.astype(narrowest)


def _find_nearest(keys: np.ndarray, wanted: np.ndarray) -> Ints:
    """Return the position of the nearest key to each wanted number."""
    order = np.argsort(keys)
    ascending = keys[order]
    midpoints = (ascending[1:] + ascending[:-1]) / 2
    return order[midpoints.searchsorted(wanted)]


def unmatch_changed_coordinates(positions: list[Ints], old: FileRecord, new: FileRecord, dims: Sequence[str]) -> None:
    """Set the entries of `label_positions` to `NO_POSITION`, in place, wherever the file's own coordinate has changed.

    Under label="index" the labels are positions, and only that coordinate shows whether they mean the same records.
    """
    for path, variable in new.schema.variables.items():
        if not (is_index(path, variable) and variable.dims[0] in dims):
            continue
        old_values = old.values_of(path)
        new_values = new.values_of(path)
        if old_values is None or new_values is None:
            continue
        length = min(len(old_values), len(new_values))
        old_values = old_values[:length]
        new_values = new_values[:length]
        are_both_missing = (old_values != old_values) & (new_values != new_values)
        has_changed = (old_values != new_values) & ~are_both_missing
        positions[dims.index(variable.dims[0])][:length][has_changed] = NO_POSITION
