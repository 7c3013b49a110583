"""Finding the labels of a file's old record in its new one, as the dataset would take them to be the same."""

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


def label_positions(old: FileRecord, new: FileRecord, align: Align) -> list[Ints]:
    """Return, along each combine dimension, the position in the new record of each label of the old one, or -1."""
    along = zip(align.settings.dims, old.labels, new.labels, strict=True)
    return [_positions(before, now, dim, align.template) for dim, before, now in along]


def _positions(before: Labels, now: Labels, dim: str, template: FirstFileMetadata) -> Ints:
    exact = {key: at for at, key in enumerate(now.keys.tolist())}
    positions = np.array([exact.get(key, -1) for key in before.keys.tolist()])
    dtypes = [labels.type.dtype for labels in (before, now) if labels.type and are_numbers(labels.type)]
    are_floats = len(dtypes) == 2 and all(dtype.kind == "f" for dtype in dtypes)
    if not are_floats or (positions >= 0).all():
        return positions
    attrs = template.labels.get(dim, {})
    rounding = stated_rounding(attrs)
    if dim in template.pixel_dims:
        tiles = [Tile.of(before.keys, dtypes[0], attrs), Tile.of(now.keys, dtypes[1], attrs)]
        rounding = rounding_among(tiles, attrs)
    nearest = _nearest(now.keys, before.keys)
    narrowest = min(dtypes, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        is_same = now.keys[nearest].astype(narrowest) == before.keys.astype(narrowest)
    is_same |= np.abs(now.keys[nearest] - before.keys) <= rounding
    return np.where(is_same, nearest, -1)


def _nearest(keys: np.ndarray, wanted: np.ndarray) -> Ints:
    """Return the position of the nearest key to each wanted number."""
    order = np.argsort(keys)
    midpoints = (keys[order][1:] + keys[order][:-1]) / 2
    return order[midpoints.searchsorted(wanted)]


def without_other_coordinates(positions: list[Ints], old: FileRecord, new: FileRecord, dims: Sequence[str]) -> None:
    """Under label="index", a position is the same label only where the file's own coordinate is still the same."""
    for path, variable in new.schema.variables.items():
        if not (is_index(path, variable) and variable.dims[0] in dims):
            continue
        before = old.values_of(path)
        now = new.values_of(path)
        if before is not None and now is not None:
            count = min(len(before), len(now))
            is_missing = (before[:count] != before[:count]) & (now[:count] != now[:count])
            positions[dims.index(variable.dims[0])][:count][(before[:count] != now[:count]) & ~is_missing] = -1
