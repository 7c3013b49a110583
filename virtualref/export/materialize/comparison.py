"""Looking for the values of an earlier copy, under their labels, in the dataset that is to replace it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from virtualref.adapters.xarray import open_group
from virtualref.export.materialize.ledger import Slabs
from virtualref.export.materialize.parts import SlabPart
from virtualref.model.boxes import IndexBox, tiles
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import grid_mappings
from virtualref.model.grid import trailing_box
from virtualref.model.semantic_attrs import differences
from virtualref.model.stored import ancestors, split_path
from virtualref.model.virtual import Group
from virtualref.read import ChunkCache, Reader

GroupOpener = Callable[[str], xr.Dataset]  # opens a group lazily, by its path. One that does not exist is empty
_BYTES_PER_ELEMENT = 64  # for both values, the copies that decoding makes of them, and the masks


class LostValue(NamedTuple):
    """A value that only the earlier copy has."""

    part: SlabPart
    place: str  # its labels, in words


class SourceFiles(Protocol):
    """The questions that a comparison asks about the files that a copy's values came from."""

    def survives(self, part: SlabPart, box: IndexBox, values: np.ndarray) -> np.ndarray:
        """Return a mask of the copy's values, in a box within a part, that are known to exist elsewhere."""

    def can_correct(self, part: SlabPart, new_values: np.ndarray) -> np.ndarray:
        """Return a mask of the new values from a part's files that count as corrections."""


def groups_of(root: Group, reader: Reader) -> GroupOpener:
    """Return the function that opens the groups of a virtual dataset."""
    nodes = dict(root.walk())
    reader = reader.tuned(cache=ChunkCache(0))

    @cache
    def open_by_path(path: str) -> xr.Dataset:
        return open_group(nodes[path], reader, None) if path in nodes else xr.Dataset()

    return open_by_path


class CopyComparison:
    """A comparison of one variable of an earlier copy with the same variable of the dataset.

    A value survives if the dataset has an equal value under the same labels. It also counts as surviving if its own
    file supplies a new value there, because a file that was rewritten and appended again is meant to replace its
    values.
    """

    def __init__(self, path: str, old: GroupOpener, new: GroupOpener, new_slabs: Slabs, max_memory: int) -> None:
        group, name = split_path(path)
        self._old = old(group).variables[name]
        is_label = name in old(group).coords and not self._old.dims
        self._may_be_corrected = not (is_label or is_in_another_crs(old, new, path))
        self._max_elements = max(max_memory // _BYTES_PER_ELEMENT, 1)
        self._labels = [find_labels(old, path, str(dim), length) for dim, length in self._old.sizes.items()]
        self._new = new(group).variables.get(name)
        if self._new is not None and set(self._new.dims) != set(self._old.dims):
            self._new = None
        self._positions: list[Ints] = []  # for each old axis and position, the new position or -1
        for (dim, length), labels in zip(self._old.sizes.items(), self._labels, strict=True):
            new_length = 0 if self._new is None else self._new.sizes[dim]
            new_labels = find_labels(new, path, str(dim), new_length)
            self._positions.append(_match_positions(labels, length, new_labels, new_length))
        self._other_labels = [
            (labels, new(holder).variables.get(other)) for holder, other, labels in find_other_labels(old, path)
        ]
        self._new_parts: dict[str, list[SlabPart]] = defaultdict(list)  # by the URL of each of their sources
        for parts in new_slabs.values():
            for part in parts:
                for record in part.records:
                    self._new_parts[record.url].append(part)

    def find_loss(self, parts: Sequence[SlabPart], files: SourceFiles) -> LostValue | None:
        """Return the first value in some neighbouring parts of the copy that survives neither here nor elsewhere."""
        for box in self._blocks(parts):
            positions = [axis[span.start : span.stop] for axis, span in zip(self._positions, box, strict=True)]
            values = self._old[tuple(slice(span.start, span.stop) for span in box)].values
            lost = np.zeros(values.shape, bool)
            for part in parts:
                lost[_cells_of(part, box)] = True
            lost &= ~are_missing(values)
            if lost.any():
                lost &= ~self._is_in_dataset(parts, box, values, positions, files)
            for part in parts:
                cells = _cells_of(part, box)
                if lost[cells].any():
                    shared = tuple(span[cut] for span, cut in zip(box, cells, strict=True))
                    lost[cells] &= ~files.survives(part, shared, np.asarray(values[cells]))
            if lost.any():
                cell = np.unravel_index(np.argmax(lost), lost.shape)
                holder = next(part for part in parts if _part_mask(part, box)[cell])
                return LostValue(
                    holder, self._format_place([span[offset] for span, offset in zip(box, cell, strict=True)])
                )
        return None

    def _blocks(self, parts: Sequence[SlabPart]) -> Iterator[IndexBox]:
        """Cut the box around the given parts into blocks of whole chunks that fit in memory."""
        box = tuple(
            range(min(part.start[axis] for part in parts), min(max(part.stop[axis] for part in parts), length))
            for axis, length in enumerate(self._old.shape)
        )
        preferred = self._old.encoding.get("preferred_chunks", {})
        chunks = [int(np.max(preferred.get(dim, 1))) for dim in self._old.dims]
        if math.prod(chunks) > self._max_elements:
            return tiles(box, trailing_box(chunks, self._max_elements))
        counts = [max(-(-len(span) // chunk), 1) for span, chunk in zip(box, chunks, strict=True)]
        in_block = trailing_box(counts, self._max_elements // math.prod(chunks))
        return tiles(box, [count * chunk for count, chunk in zip(in_block, chunks, strict=True)])

    def _is_rewritten(self, part: SlabPart, positions: Sequence[Ints]) -> np.ndarray:
        """Return a mask of the given new positions, which is true where an old part's files supply the dataset."""
        supplied = np.zeros([len(along) for along in positions], bool)
        old_urls = {record.url for record in part.records}
        if self._new is None or not self._may_be_corrected or not old_urls or "" in old_urls:
            return supplied
        axes = self._new.get_axis_num(self._old.dims)
        for new_part in self._new_parts.get(min(old_urls), ()):
            masks = [
                (new_part.start[axis] <= along) & (along < new_part.stop[axis])
                for axis, along in zip(axes, positions, strict=True)
            ]
            if all(mask.any() for mask in masks) and old_urls <= {record.url for record in new_part.records}:
                supplied[np.ix_(*masks)] = True
        return supplied

    def _is_in_dataset(
        self,
        parts: Sequence[SlabPart],
        box: IndexBox,
        values: np.ndarray,
        positions: Sequence[Ints],
        files: SourceFiles,
    ) -> np.ndarray:
        """Return a mask of the old values in a box that the dataset has, or has corrected.

        `positions` has, along each axis of the box, the new position of each old position, or -1.
        """
        survives = np.zeros(values.shape, bool)
        masks = [along >= 0 for along in positions]
        if self._new is None or not all(mask.any() for mask in masks):
            return survives
        key = {dim: along[mask] for dim, along, mask in zip(self._old.dims, positions, masks, strict=True)}
        new_values = self._new.isel(key).load().transpose(*self._old.dims).values
        shared = np.ix_(*masks)
        is_kept = are_equal(values[shared], new_values)
        if not is_kept.all():
            is_corrected = np.zeros(is_kept.shape, bool)
            for part in parts:
                is_rewritten = (_part_mask(part, box) & self._is_rewritten(part, positions))[shared] & ~is_kept
                if is_rewritten.any():
                    is_corrected[is_rewritten] = files.can_correct(part, new_values[is_rewritten])
            if is_corrected.any():
                is_kept = is_kept | (is_corrected & self._has_same_labels(box, masks, key))
        survives[shared] = is_kept
        return survives

    def _has_same_labels(
        self, box: IndexBox, masks: Sequence[np.ndarray], new_key: Mapping[Hashable, Ints]
    ) -> np.ndarray:
        """Return a mask of the cells whose scalar coordinates and other dates have not changed.

        The mask covers the cells of the box that `masks` keeps. `new_key` has their positions in the dataset.
        """
        axes = zip(self._old.dims, box, masks, strict=True)
        old_key = {dim: span.start + np.flatnonzero(mask) for dim, span, mask in axes}
        sizes = {dim: len(along) for dim, along in old_key.items()}
        is_same = np.ones(list(sizes.values()), bool)
        for old_labels, new_labels in self._other_labels:
            if new_labels is None or set(new_labels.dims) != set(old_labels.dims):
                return np.zeros_like(is_same)
            before = old_labels.isel(old_key, missing_dims="ignore").load()
            after = new_labels.isel(new_key, missing_dims="ignore").load().transpose(*before.dims)
            is_equal = are_equal(before.values, after.values) | are_missing(before.values)
            is_same &= xr.Variable(before.dims, is_equal).set_dims(sizes).values
        return is_same

    def _format_place(self, cell: Sequence[int]) -> str:
        """Return the labels of one element of the copy as text, or its positions where it has none."""
        places = []
        for dim, labels, position in zip(self._old.dims, self._labels, cell, strict=True):
            places.append(f"{dim}[{position}]" if labels is None else f"{dim}={labels[position]}")
        return ", ".join(places)


def find_other_labels(groups: GroupOpener, path: str) -> Iterator[tuple[str, Hashable, xr.Variable]]:
    """Yield the group, name and values of each coordinate, other than an index, that labels a variable.

    These are dates, and scalar coordinates, which are what is left of a dimension that a view selects from.
    """
    home_group, variable_name = split_path(path)
    sizes = groups(home_group).variables[variable_name].sizes
    for group in ancestors(path):
        for name, coordinate in groups(group).coords.variables.items():
            is_other = name != variable_name and name not in sizes
            fits = coordinate.sizes.items() <= sizes.items()
            if is_other and fits and (not coordinate.dims or holds_dates(coordinate)):
                yield group, name, coordinate


def is_in_another_crs(old: GroupOpener, new: GroupOpener, path: str) -> bool:
    """Return whether a variable's grid mapping has changed, so that equal labels mean other places."""
    return any(differences(_grid_mapping_attrs(old, path), _grid_mapping_attrs(new, path)))


def _grid_mapping_attrs(groups: GroupOpener, path: str) -> Mapping[str, Any]:
    """Return the attributes of a variable's grid mapping. They are empty if it has none."""
    group, name = split_path(path)
    variable = groups(group).variables.get(name)
    if variable is None:
        return {}
    for group, name in map(split_path, grid_mappings(path, variable.encoding | variable.attrs)):
        if name in groups(group).variables:
            return groups(group).variables[name].attrs
    return {}


def holds_dates(variable: xr.Variable) -> bool:
    """Return whether xarray has decoded a variable to dates, of any calendar."""
    return variable.dtype.kind == "M" or " since " in str(variable.encoding.get("units"))


def are_missing(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are NaN, NaT or None. A structured value is never missing."""
    return np.zeros(values.shape, bool) if values.dtype.kind == "V" else np.array(pd.isnull(values))


def are_equal(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a mask of the equal values in two arrays of one shape. It is false if their types cannot be compared."""
    try:
        return np.asarray(old == new)
    except (TypeError, ValueError):  # types that cannot be compared, such as dates of two calendars
        return np.zeros(old.shape, bool)


def find_labels(groups: GroupOpener, path: str, dim: str, length: int) -> pd.Index | None:
    """Return the labels of a variable's dimension, from its own group or the nearest one above it."""
    for group in ancestors(path):
        coordinate = groups(group).variables.get(dim)
        if coordinate is not None and dict(coordinate.sizes) == {dim: length}:
            return coordinate.to_index()
    return None


def _match_positions(old: pd.Index | None, old_length: int, new: pd.Index | None, new_length: int) -> Ints:
    """Return the new position that has the label of each old position, or -1.

    Without labels, or with repeated labels, a position can only match itself.
    """
    if old is not None and new is not None and new.is_unique:
        return new.get_indexer(old)
    positions = np.arange(old_length)
    is_same = positions < new_length
    if old is not None and new is not None:
        shared = min(old_length, new_length)
        is_same[:shared] = old[:shared].astype(object) == new[:shared].astype(object)
    elif old is not None or (new is not None and new_length != old_length):  # a whole axis may gain labels
        is_same[:] = False
    return np.where(is_same, positions, -1)


def _part_mask(part: SlabPart, box: IndexBox) -> np.ndarray:
    """Return a mask of the cells of a box that lie in a part."""
    mask = np.zeros([len(span) for span in box], bool)
    mask[_cells_of(part, box)] = True
    return mask


def _cells_of(part: SlabPart, box: IndexBox) -> tuple[slice, ...]:
    """Return the index of a part's cells within a box. The part may have a further axis, of characters."""
    axes = zip(box, part.start, part.stop, strict=False)
    return tuple(slice(max(start - span.start, 0), max(stop - span.start, 0)) for span, start, stop in axes)
