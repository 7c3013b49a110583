"""All the ways in which some references differ from a scan of one file that they name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.formats.comparison import decoding
from virtualref.formats.comparison.chunks import (
    ChunkPlacement,
    ReferencedArray,
    chunk_corners,
    containing_rows,
    is_compressed,
    locate,
    matching_axes,
)
from virtualref.formats.comparison.discrepancy import CHUNKS, NAME, SWAP, Discrepancy, DiscrepancyKind
from virtualref.formats.comparison.labels import places_that_spell
from virtualref.formats.grib.naming import are_among
from virtualref.formats.imported import filter_names, sizes_without_checksums
from virtualref.model.cf import decode
from virtualref.model.chunks import IN_SOURCE, INLINE, Ints
from virtualref.model.dimensions import is_index
from virtualref.model.layout import PACKING
from virtualref.model.stored import Scan, StoredArray, ancestors, join_path, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.zarr_spec.codecs import WHOLE_FILE

_TITLES = ("standard_name", "long_name")  # they stay when an array is renamed


class SuppliedPositions(NamedTuple):
    """The positions along one dimension that a file supplies."""

    in_references: Ints
    in_file: Ints
    dim: str | None  # its name in the file; None if the file lacks it


class FileComparison:
    """Compares on construction. Raises ReadError or OSError if the file cannot be read.

    Attributes
    ----------
    datasets
        By an array's path in the references, the path of the dataset that it stands for.
    partial
        The arrays that take only a part of their dataset, or take it in another order, if the references describe this
        file alone.
    keys
        By an array's path in the references, the keys of the dataset that its chunks lie in.
    """

    def __init__(self, arrays: Sequence[ReferencedArray], scan: Scan, storage: Storage, reader: Reader) -> None:
        self.scan = scan
        self.datasets: dict[str, str] = {}
        self.partial: set[str] = set()
        self.keys: dict[str, tuple[str, ...]] = {}
        self.differences: list[Discrepancy] = []
        self._storage = storage
        self._reader = reader
        self._referenced = {array.path: array.stored for array in arrays}
        self._positions: dict[str, SuppliedPositions] = {}
        self._group = ""  # of the file, where the references describe only that one and do not say so
        unlocated = [array for array in arrays if not self._compare_ranges(array)]
        for array in unlocated:
            if len(array.rows) and (path := self.namesake(array.path)):
                self._cover_from_start(array, scan.arrays[path])
        for array in unlocated:
            self._compare_values(array)

    def namesake(self, path: str) -> str | None:
        """Return the dataset that has an array's name, in its group or in one above it."""
        path = join_path(self._group, path)
        name = split_path(path)[1]
        candidates = (join_path(group, name) for group in ancestors(path))
        return next((candidate for candidate in candidates if candidate in self.scan.arrays), None)

    def _note(self, kind: DiscrepancyKind, path: str, text: str, aspect: str = "", **details: Any) -> None:
        self.differences.append(Discrepancy(kind, path, f"{path!r} {text}", aspect, **details))

    # Byte ranges

    def _compare_ranges(self, array: ReferencedArray) -> bool:
        """Compare an array by where its chunks lie. Return False if it must be compared by its values instead."""
        if not len(array.rows):
            return False
        if any(step.id == WHOLE_FILE for step in array.stored.layout.filters):  # that codec finds the dataset itself
            return True
        namesakes = [array.path] if array.path in self.scan.arrays else []
        if not self.scan.group:  # the references may then be of any one group
            namesakes += [path for path in self.scan.arrays if path.endswith(f"/{array.path}")]
        for path in dict.fromkeys([*namesakes, *self.scan.arrays]):
            dataset = self.scan.arrays[path]
            if self._has_foreign_codec(array, dataset):
                if (rows := containing_rows(array, dataset)) is not None:
                    self.partial.add(array.path)
                    self._check_keys(array, dataset)
                    self._cover_messages(array, dataset, rows)
                    return True
            elif location := locate(array, dataset):
                self._check_name(array, path, namesakes)
                self._check_keys(array, dataset)
                self._compare_located(array, path, location)
                return True
        if any(self.scan.arrays[path].table.is_inline for path in namesakes):
            return False
        may_be_unscanned = self.scan.skipped or is_of_a_plugin(self.scan) or self._has_inline_lookalike(array)
        kind = (
            DiscrepancyKind.DOUBT if may_be_unscanned and not (namesakes or self.scan.group) else DiscrepancyKind.MOVED
        )
        self._note(kind, array.path, "is not where they say, or not in that shape")
        return True

    def _has_foreign_codec(self, array: ReferencedArray, dataset: StoredArray) -> bool:
        """Tell whether another program's codec decodes a format such as GRIB, in a way that no scan describes."""
        return is_of_a_plugin(self.scan) and filter_names(array.stored.layout) != filter_names(dataset.layout)

    def _cover_messages(self, array: ReferencedArray, dataset: StoredArray, rows: Ints) -> None:
        """Note the positions of an array whose chunks are whole messages of a dataset, in some of its `rows`.

        Programs stack messages along different dimensions, so only a name shows that two of those are the same.
        """
        file_corners = chunk_corners(dataset, rows)
        for axis, file_axis in enumerate(matching_axes(array.stored, dataset)):
            dim = array.stored.dims[axis]
            if array.stored.layout.chunks[axis] == 1:
                file_axis = next((at for at, name in enumerate(dataset.dims) if name.startswith(dim)), None)
            starts = array.corners[:, axis]
            file_starts = np.zeros_like(starts) if file_axis is None else file_corners[:, file_axis]
            self._cover(array, axis, dataset, file_axis, starts, file_starts)

    def _has_inline_lookalike(self, array: ReferencedArray) -> bool:
        """Tell whether the array may be a small dataset under another name. A scan keeps no byte ranges of those."""
        size = len(array.rows) * math.prod(array.stored.layout.chunks)
        return any(
            dataset.table.is_inline and math.prod(dataset.shape) == size and path not in self._referenced
            for path, dataset in self.scan.arrays.items()
        )

    def _check_name(self, array: ReferencedArray, path: str, namesakes: Sequence[str]) -> None:
        """Check that the dataset at an array's byte ranges is that array, and not one that has taken its place."""
        if path in namesakes:
            self._group = path.removesuffix(array.path).strip("/")
            return
        attrs = (array.stored.attrs, self.scan.arrays[path].attrs)
        titles = [[decoding.plain_value(some.get(name)) for some in attrs] for name in _TITLES]
        are_equal = [ours == theirs for ours, theirs in titles if ours and theirs]
        text = f"lies where the file has {path!r}"
        if self.scan.group and split_path(path)[0] != split_path(array.path)[0]:
            self._note(DiscrepancyKind.MOVED, array.path, text)
        elif array.path in self.scan.arrays:
            self._note(DiscrepancyKind.MOVED, array.path, text, aspect=SWAP)
        elif not all(are_equal):
            self._note(DiscrepancyKind.MOVED, array.path, text, aspect=NAME)
        elif not are_equal:
            self._note(DiscrepancyKind.DOUBT, array.path, text)

    def _check_keys(self, array: ReferencedArray, dataset: StoredArray) -> None:
        """Check that the GRIB fields at an array's byte ranges are of its kind, which no attribute shows in full."""
        self.keys[array.path] = dataset.keys
        if not are_among(dataset.keys, array.stored.keys):
            self._note(
                DiscrepancyKind.MOVED, array.path, "lies where the file has another kind or maker of field", aspect=NAME
            )

    def _compare_located(self, array: ReferencedArray, path: str, location: ChunkPlacement) -> None:
        stored = array.stored
        dataset = self.scan.arrays[path]
        self.datasets[array.path] = path
        if decoding.storage_of(stored) != decoding.storage_of(dataset):
            self._note_decoding(array.path, decoding.STORAGE, decoding.storage_of(stored), decoding.storage_of(dataset))
        elif _skips_filters(dataset, location.rows) and not _skips_filters(stored, array.rows):
            self._note_decoding(array.path, decoding.STORAGE, "all its filters", "chunks that skip some")
        for name, in_references, in_file in decoding.meaning_differences(stored, dataset):
            self._note_decoding(array.path, name, in_references, in_file)
        if len({decoding.plain_value(some.attrs.get("units")) is None for some in (stored, dataset)}) > 1:
            self._note(
                DiscrepancyKind.DOUBT,
                array.path,
                "has units only in the file, or only in the references",
                aspect="units",
            )

        shifts = []
        corners = array.corners
        for axis, file_axis in enumerate(location.axes):
            starts = corners[:, axis]
            file_starts = np.zeros_like(starts) if file_axis is None else location.corners[:, file_axis]
            shifts.append(np.unique(starts - file_starts))
            self._cover(array, axis, dataset, file_axis, starts, file_starts)
        if not _has_shape_of(stored, dataset) or any(shift.tolist() != [0] for shift in shifts):
            self.partial.add(array.path)
        if all(len(shift) == 1 for shift in shifts):
            self._compare_other_chunks(array, dataset, location, [int(shift[0]) for shift in shifts])

    def _note_decoding(self, path: str, aspect: str, in_references: Any, in_file: Any) -> None:
        text = f"has the {aspect} {_shown(in_file)} in the file but {_shown(in_references)} in the references"
        encoding = self.scan.arrays[self.datasets[path]].layout.encoding
        of_times = aspect in decoding.TIMES and decoding.are_times(np.zeros(1), encoding.without(PACKING))
        gives_times = aspect in decoding.TIMES and not of_times and self._referenced[path].layout.encoding.is_time
        only_adds = (in_file is None and not of_times) or gives_times
        self._note(
            DiscrepancyKind.DECODING,
            path,
            text,
            aspect,
            in_file=in_file,
            contradicts_times=of_times,
            only_adds=only_adds,
        )

    def _cover(
        self,
        array: ReferencedArray,
        axis: int,
        dataset: StoredArray,
        file_axis: int | None,
        starts: Ints,
        file_starts: Ints,
    ) -> None:
        """Note which positions along one axis the file supplies, given where its chunks begin."""
        stored = array.stored
        length = (stored.extent or stored.shape)[axis]
        file_length = 1 if file_axis is None else (dataset.extent or dataset.shape)[file_axis]
        known = self._positions.get(stored.dims[axis])
        if known is not None and len(known.in_file) == file_length:
            return
        starts, firsts = np.unique(starts, return_index=True)
        steps = np.arange(min(stored.layout.chunks[axis], length))
        positions = np.add.outer(starts, steps).ravel()
        file_positions = np.add.outer(file_starts[firsts], steps).ravel()
        if length == file_length and np.array_equal(positions, file_positions):
            positions = file_positions = np.arange(length)
        is_inside = (positions < length) & (file_positions < file_length)
        if known is None or len(known.in_file) < is_inside.sum():
            dim = None if file_axis is None else dataset.dims[file_axis]
            covered = SuppliedPositions(positions[is_inside] + array.origin[axis], file_positions[is_inside], dim)
            self._positions[stored.dims[axis]] = covered

    def _compare_other_chunks(
        self, array: ReferencedArray, dataset: StoredArray, location: ChunkPlacement, shifts: Sequence[int]
    ) -> None:
        """Check the dataset's chunks that no byte range leads to. The references should hold those themselves."""
        stored = array.stored
        others = np.flatnonzero(np.bincount(location.rows, minlength=len(dataset.table)) == 0)
        is_cut = math.prod(stored.layout.chunks) != math.prod(dataset.layout.chunks)
        if not len(others) or is_cut:
            return
        file_corners = chunk_corners(dataset, others)
        is_wanted = np.ones(len(others), bool)
        for removed_axis in set(range(len(dataset.shape))) - set(location.axes):
            is_wanted &= file_corners[:, removed_axis] == location.corners[0, removed_axis]
        columns = []
        for axis, file_axis in enumerate(location.axes):
            column = shifts[axis] + (np.zeros_like(others) if file_axis is None else file_corners[:, file_axis])
            is_wanted &= np.isin(column + array.origin[axis], self._positions[stored.dims[axis]].in_references)
            is_wanted &= (column >= 0) & (column < (stored.extent or stored.shape)[axis])
            columns.append(column // stored.layout.chunks[axis])
        rows = stored.table.find(np.ravel_multi_index([column[is_wanted] for column in columns], stored.grid))
        if (rows < 0).any():
            self.partial.add(array.path)
            self._note(DiscrepancyKind.MOVED, array.path, "has chunks in the file that the references lack", CHUNKS)
        if stored.table.place is not None:
            is_inline = (rows >= 0) & (stored.table.place[rows] == INLINE)
            if not self._have_same_bytes(stored, rows[is_inline], dataset, others[is_wanted][is_inline]):
                self._note(DiscrepancyKind.MOVED, array.path, "has other values in the file than the references hold")

    def _have_same_bytes(self, stored: StoredArray, rows: Ints, dataset: StoredArray, file_rows: Ints) -> bool:
        if not len(rows):
            return True
        sizes = sizes_without_checksums(stored)[rows]
        if is_compressed(dataset.layout) and not np.array_equal(sizes, sizes_without_checksums(dataset)[file_rows]):
            return False
        starts = dataset.table.offset[file_rows]
        ranges = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
        chunks, _ = self._storage.read_ranges(self.scan.source.url, ranges)
        held = zip(stored.table.offset[rows].tolist(), sizes.tolist(), strict=True)
        return b"".join(chunks) == b"".join(stored.table.inline[start : start + size] for start, size in held)

    # Values

    def _cover_from_start(self, array: ReferencedArray, dataset: StoredArray) -> None:
        """Note the positions of an array whose chunks cannot be located, as if they began with the dataset."""
        for axis, file_axis in enumerate(matching_axes(array.stored, dataset)):
            starts = array.corners[:, axis]
            if array.stored.dims[axis] not in self._positions:
                self._cover(array, axis, dataset, file_axis, starts, starts - starts.min())

    def _compare_values(self, array: ReferencedArray) -> None:
        """Compare an array that is inline in the references, or in the scan."""
        path = self._counterpart(array)
        if path is None:
            self._compare_with_attribute(array)
            return
        stored = array.stored
        dataset = self.scan.arrays[path]
        keys = self._keys(array, dataset)
        rows = None if keys is None else _rows_under(array, keys[0])
        if keys is None or rows is None:
            if len(array.rows):
                self._note(DiscrepancyKind.DOUBT, array.path, "has another shape in the file")
            return
        self.datasets[array.path] = path
        is_complete = len(dataset.table) == math.prod(dataset.grid)
        lacks_chunks = (rows < 0).any() and (is_complete or (rows >= 0).sum() < len(dataset.table))
        is_reordered = any((np.diff(positions) < 0).any() for positions in keys[1])
        if lacks_chunks or is_reordered or not _has_shape_of(stored, dataset):
            self.partial.add(array.path)
        if lacks_chunks and not dataset.table.is_inline:
            self._note(DiscrepancyKind.MOVED, array.path, "has chunks in the file that the references lack", CHUNKS)
        if (rows < 0).all():
            return

        values = self._read_referenced(array, keys[0], rows)
        is_written = _for_each_element(rows >= 0, keys[0], stored.layout.chunks)
        file_axes = [axis for axis in matching_axes(stored, dataset) if axis is not None]
        file_values = np.moveaxis(self._read(path, dataset, keys[1]), file_axes, list(range(len(file_axes))))
        self._compare_stored_values(array, values[is_written], dataset, file_values.reshape(values.shape)[is_written])

    def _counterpart(self, array: ReferencedArray) -> str | None:
        """Return the dataset that an array without byte ranges stands for."""
        covered = self._positions.get(array.stored.dims[0]) if is_index(array.path, array.stored) else None
        if covered and covered.dim:  # the references may have renamed the dimension
            return self.namesake(join_path(split_path(array.path)[0], covered.dim))
        return self.namesake(array.path)

    def _compare_stored_values(
        self, array: ReferencedArray, values: np.ndarray, dataset: StoredArray, file_values: np.ndarray
    ) -> None:
        stored = array.stored
        differences = list(decoding.meaning_differences(stored, dataset))
        if decoding.have_same_meaning(values, stored.layout.encoding, file_values, dataset.layout.encoding):
            decoded = decoding.TIMES if stored.layout.encoding.has("units") else ()
            differences = [item for item in differences if item[0] not in (*PACKING, *decoded)]
        elif not decoding.are_equal(values, file_values):
            is_rounded = stored.role != "data" and decoding.differ_by_rounding(values, file_values)
            if not is_rounded:
                self._note_other_values(array, values, dataset, file_values)
                return
        for name, in_references, in_file in differences:
            self._note_decoding(array.path, name, in_references, in_file)

    def _note_other_values(
        self, array: ReferencedArray, values: np.ndarray, dataset: StoredArray, file_values: np.ndarray
    ) -> None:
        if file_values.dtype.names and values.dtype != file_values.dtype:
            self._note(DiscrepancyKind.DOUBT, array.path, "holds the file's records in another form")
            return
        encoding = array.stored.layout.encoding
        file_has_times = decoding.are_times(file_values, dataset.layout.encoding)
        references_have_times = decoding.are_times(values, encoding)
        attrs = self.scan.groups.get(self._group, {})
        spelled_in = places_that_spell(values, encoding, self.scan.source.url, attrs) if references_have_times else ()
        self._note(
            DiscrepancyKind.VALUES,
            array.path,
            "has other values in the file",
            in_file=hash((str(file_values.tolist()), dataset.layout.encoding)),
            contradicts_times=file_has_times,
            only_adds=references_have_times and not file_has_times,
            spelled_in=frozenset(spelled_in),
        )

    def _keys(self, array: ReferencedArray, dataset: StoredArray) -> tuple[list[Ints], list[Ints]] | None:
        """Return the positions at which the array and the dataset should be equal, or None if nothing tells."""
        stored = array.stored
        key = []
        file_key = [np.arange(length) for length in dataset.shape]
        for axis, file_axis in enumerate(matching_axes(stored, dataset)):
            whole = np.arange(stored.shape[axis])
            covered = self._positions.get(stored.dims[axis])
            if covered is None or not np.isin(covered.in_references - array.origin[axis], whole).all():
                key.append(whole)
                continue
            key.append(covered.in_references - array.origin[axis])
            if file_axis is not None and covered.in_file.max(initial=0) < dataset.shape[file_axis]:
                file_key[file_axis] = covered.in_file
        size = math.prod(map(len, key))
        return (key, file_key) if 0 < size == math.prod(map(len, file_key)) else None

    def _read_referenced(self, array: ReferencedArray, key: Sequence[Ints], rows: Ints) -> np.ndarray:
        """Read some values as the references give them, from the chunks in `rows`."""
        stored = array.stored
        if stored.table.place is not None and not stored.is_by_value:
            table = stored.table.take(np.unique(rows[rows >= 0]))
            stored = replace(stored, table=replace(table, place=np.where(table.place == INLINE, INLINE, IN_SOURCE)))
        return self._read(array.path, stored, key)

    def _read(self, path: str, stored: StoredArray, key: Sequence[Ints]) -> np.ndarray:
        if stored.is_by_value and key:  # as coordinates are, and to plan a read would take longer than the rest
            return stored.values()[np.ix_(*key)]
        return self._reader.read(VirtualArray.whole(path, self.scan.source, replace(stored, fixed=())), key)

    def _compare_with_attribute(self, array: ReferencedArray) -> None:
        """Compare a label with the global attribute of its name, from which Kerchunk's `coo_map` often takes it."""
        attrs: Mapping[str, Any] = self.scan.groups.get(self._group, {})
        covered = self._positions.get(array.path)
        if array.path not in attrs or not is_index(array.path, array.stored):
            return
        if covered is None or len(covered.in_references) != 1:
            return
        key = [covered.in_references]
        rows = _rows_under(array, key)
        if rows is None:
            return
        labels = decode(self._read_referenced(array, key, rows), array.stored.layout.encoding)
        if not any(decoding.are_equal(labels, value) for value in _as_each_type(attrs[array.path])):
            in_file = decoding.plain_value(attrs[array.path])
            self._note(
                DiscrepancyKind.VALUES, array.path, f"is {_shown(in_file)} in the file's attributes", in_file=in_file
            )


def _rows_under(array: ReferencedArray, key: Sequence[Ints]) -> Ints | None:
    """Return the grid of table rows under some positions, with -1 where unwritten, or None if another file has one."""
    stored = array.stored
    cells = [np.unique(positions // size) for positions, size in zip(key, stored.layout.chunks, strict=True)]
    index = np.ravel_multi_index(np.ix_(*cells), stored.grid, mode="clip") if cells else np.zeros((), np.int64)
    rows = stored.table.find(np.ravel(index))
    written = rows[rows >= 0]
    places = stored.table.place
    if places is not None and not ((places[written] == INLINE) | np.isin(written, array.rows)).all():
        return None
    return rows.reshape(np.shape(index))


def _for_each_element(by_chunk: np.ndarray, key: Sequence[Ints], chunks: Sequence[int]) -> np.ndarray:
    """Repeat what is known of each chunk under some positions for each of those positions."""
    cells = [np.unique(positions // size, return_inverse=True)[1] for positions, size in zip(key, chunks, strict=True)]
    return np.asarray(by_chunk[np.ix_(*cells)])


def is_of_a_plugin(scan: Scan) -> bool:
    return "/" in scan.source.format


def _skips_filters(array: StoredArray, rows: Ints) -> bool:
    return array.table.filter_mask is not None and bool(array.table.filter_mask[rows].any())


def _has_shape_of(stored: StoredArray, dataset: StoredArray) -> bool:
    """Tell whether an array has a dataset's shape, but for axes of length 1 in front."""
    added = len(stored.shape) - len(dataset.shape)
    is_in_order = matching_axes(stored, dataset) == (*[None] * added, *range(len(dataset.shape)))
    return is_in_order and stored.shape == (1,) * added + dataset.shape


def _as_each_type(value: Any) -> Iterator[np.ndarray]:
    for dtype in (None, np.float64, "M8[ns]"):
        with suppress(ValueError, TypeError):
            yield np.array(value, dtype)


def _shown(value: Any) -> str:
    return repr(value[0] if isinstance(value, tuple) and len(value) == 1 else value)
