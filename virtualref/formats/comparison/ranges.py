"""Comparing an array of some references with a file by where its chunks lie, without reading its values."""

import math
from collections.abc import Sequence

import numpy as np

from virtualref.formats.comparison import decoding
from virtualref.formats.comparison.chunks import (
    ChunkPlacement,
    ReferencedArray,
    chunk_corners,
    containing_rows,
    has_shape_of,
    is_compressed,
    locate,
)
from virtualref.formats.comparison.discrepancy import NAME, SWAP, DiscrepancyKind
from virtualref.formats.comparison.findings import Findings, is_of_a_plugin
from virtualref.formats.comparison.positions import starts_along
from virtualref.formats.grib.naming import are_among
from virtualref.formats.imported import filter_names, sizes_without_checksums
from virtualref.model.chunks import INLINE, Ints
from virtualref.model.stored import StoredArray, split_path
from virtualref.storage import Storage
from virtualref.zarr_spec.codecs import WHOLE_FILE

_TITLES = ("standard_name", "long_name")  # these attributes stay when an array is renamed


def compare_ranges(findings: Findings, array: ReferencedArray, storage: Storage) -> bool:
    """Compare an array by where its chunks lie. Return False if it must be compared by its values instead."""
    if not len(array.rows):
        return False
    if any(step.id == WHOLE_FILE for step in array.stored.layout.filters):  # that codec finds the dataset itself
        return True
    scan = findings.scan
    namesakes = [array.path] if array.path in scan.arrays else []
    if not scan.group:  # the references may then be of any one group
        namesakes += [path for path in scan.arrays if path.endswith(f"/{array.path}")]
    for path in dict.fromkeys([*namesakes, *scan.arrays]):
        dataset = scan.arrays[path]
        if is_of_a_plugin(scan) and filter_names(array.stored.layout) != filter_names(dataset.layout):
            # Another program's codec decodes a format such as GRIB, in a way that no scan describes.
            rows = containing_rows(array, dataset)
            if rows is not None:
                findings.partial.add(array.path)
                _compare_keys(findings, array, dataset)
                findings.positions.add_messages(array, dataset, rows)
                return True
        elif placement := locate(array, dataset):
            _compare_names(findings, array, path, namesakes)
            _compare_keys(findings, array, dataset)
            findings.datasets[array.path] = path
            _compare_decoding(findings, array, dataset, placement)
            _compare_extent(findings, array, dataset, placement, storage)
            return True
    if any(scan.arrays[path].table.is_inline for path in namesakes):
        return False
    may_be_unscanned = scan.skipped or is_of_a_plugin(scan) or _has_inline_lookalike(findings, array)
    is_doubtful = may_be_unscanned and not namesakes and not scan.group
    kind = DiscrepancyKind.DOUBT if is_doubtful else DiscrepancyKind.MOVED
    findings.note(kind, array.path, "is not where they say, or not in that shape")
    return True


def _has_inline_lookalike(findings: Findings, array: ReferencedArray) -> bool:
    """Return whether an array may be a small dataset under another name. A scan keeps no byte ranges of those."""
    size = len(array.rows) * math.prod(array.stored.layout.chunks)
    return any(
        dataset.table.is_inline and math.prod(dataset.shape) == size and path not in findings.referenced
        for path, dataset in findings.scan.arrays.items()
    )


def _compare_names(findings: Findings, array: ReferencedArray, path: str, namesakes: Sequence[str]) -> None:
    """Record a discrepancy unless the dataset at `path`, where an array's chunks lie, has its name or its titles."""
    if path in namesakes:
        findings.group = path.removesuffix(array.path).strip("/")
        return
    scan = findings.scan
    titles_agree = []  # for each title that both have
    for name in _TITLES:
        in_references = decoding.plain_value(array.stored.attrs.get(name))
        in_file = decoding.plain_value(scan.arrays[path].attrs.get(name))
        if in_references and in_file:
            titles_agree.append(in_references == in_file)
    text = f"lies where the file has {path!r}"
    if scan.group and split_path(path)[0] != split_path(array.path)[0]:
        findings.note(DiscrepancyKind.MOVED, array.path, text)
    elif array.path in scan.arrays:
        findings.note(DiscrepancyKind.MOVED, array.path, text, aspect=SWAP)
    elif not all(titles_agree):
        findings.note(DiscrepancyKind.MOVED, array.path, text, aspect=NAME)
    elif not titles_agree:
        findings.note(DiscrepancyKind.DOUBT, array.path, text)


def _compare_keys(findings: Findings, array: ReferencedArray, dataset: StoredArray) -> None:
    """Record a discrepancy unless the fields at an array's byte ranges are of its kind, as their keys show."""
    findings.keys[array.path] = dataset.keys
    if not are_among(dataset.keys, array.stored.keys):
        text = "lies where the file has another kind or maker of field"
        findings.note(DiscrepancyKind.MOVED, array.path, text, aspect=NAME)


def _compare_decoding(
    findings: Findings, array: ReferencedArray, dataset: StoredArray, placement: ChunkPlacement
) -> None:
    """Record each difference in how the chunks are stored, and in the attributes that give the values their meaning."""
    stored = array.stored
    if decoding.storage_of(stored) != decoding.storage_of(dataset):
        findings.note_decoding(array.path, decoding.STORAGE, decoding.storage_of(stored), decoding.storage_of(dataset))
    elif _skips_filters(dataset, placement.rows) and not _skips_filters(stored, array.rows):
        findings.note_decoding(array.path, decoding.STORAGE, "all its filters", "chunks that skip some")
    for name, in_references, in_file in decoding.meaning_differences(stored, dataset):
        findings.note_decoding(array.path, name, in_references, in_file)
    if _has_units(stored) != _has_units(dataset):
        text = "has units only in the file, or only in the references"
        findings.note(DiscrepancyKind.DOUBT, array.path, text, aspect="units")


def _has_units(array: StoredArray) -> bool:
    """Return whether an array has a `units` attribute that is not blank."""
    return decoding.plain_value(array.attrs.get("units")) is not None


def _skips_filters(array: StoredArray, rows: Ints) -> bool:
    """Return whether any of the chunks in some rows of an array's table was stored without one of its filters."""
    return array.table.filter_mask is not None and bool(array.table.filter_mask[rows].any())


def _compare_extent(
    findings: Findings, array: ReferencedArray, dataset: StoredArray, placement: ChunkPlacement, storage: Storage
) -> None:
    """Record which positions an array takes from a dataset, and whether it leaves out any chunks among them."""
    shifts = []  # for each axis, the distinct distances from a chunk's place in the dataset to that in the array
    corners = array.corners
    for axis, file_axis in enumerate(placement.axes):
        starts = corners[:, axis]
        file_starts = starts_along(placement.corners, file_axis)
        shifts.append(np.unique(starts - file_starts).tolist())
        findings.positions.add(array, axis, dataset, file_axis, starts, file_starts)
    if not has_shape_of(array.stored, dataset) or any(shift != [0] for shift in shifts):
        findings.partial.add(array.path)
    if all(len(shift) == 1 for shift in shifts):
        _compare_other_chunks(findings, array, dataset, placement, [shift[0] for shift in shifts], storage)


def _compare_other_chunks(
    findings: Findings,
    array: ReferencedArray,
    dataset: StoredArray,
    placement: ChunkPlacement,
    shifts: Sequence[int],
    storage: Storage,
) -> None:
    """Compare the dataset's chunks that no byte range leads to. The references should hold those inline.

    `shifts` has, for each axis, what to add to a position in the dataset to get that in the array.
    """
    stored = array.stored
    other_rows = np.flatnonzero(np.bincount(placement.rows, minlength=len(dataset.table)) == 0)
    is_cut = math.prod(stored.layout.chunks) != math.prod(dataset.layout.chunks)
    if not len(other_rows) or is_cut:
        return
    file_corners = chunk_corners(dataset, other_rows)
    is_expected = np.ones(len(other_rows), bool)  # whether the chunk lies in the part that the array takes
    for removed_axis in set(range(len(dataset.shape))) - set(placement.axes):
        is_expected &= file_corners[:, removed_axis] == placement.corners[0, removed_axis]
    grid_positions = []
    for axis, file_axis in enumerate(placement.axes):
        starts = shifts[axis] + starts_along(file_corners, file_axis)
        supplied = findings.positions.by_dim[stored.dims[axis]]
        is_expected &= np.isin(starts + array.origin[axis], supplied.in_references)
        is_expected &= (starts >= 0) & (starts < (stored.extent or stored.shape)[axis])
        grid_positions.append(starts // stored.layout.chunks[axis])
    rows = stored.table.find(np.ravel_multi_index([column[is_expected] for column in grid_positions], stored.grid))
    if (rows < 0).any():
        findings.partial.add(array.path)
        findings.note_missing_chunks(array.path)
    if stored.table.place is None:
        return
    is_inline = (rows >= 0) & (stored.table.place[rows] == INLINE)
    file_rows = other_rows[is_expected][is_inline]
    if not _have_same_bytes(stored, rows[is_inline], dataset, file_rows, findings.scan.source.url, storage):
        findings.note(DiscrepancyKind.MOVED, array.path, "has other values in the file than the references hold")


def _have_same_bytes(
    stored: StoredArray, rows: Ints, dataset: StoredArray, file_rows: Ints, url: str, storage: Storage
) -> bool:
    """Return whether an array's inline chunks in `rows` have the bytes of a dataset's chunks in `file_rows`."""
    if not len(rows):
        return True
    sizes = sizes_without_checksums(stored)[rows]
    if is_compressed(dataset.layout) and not np.array_equal(sizes, sizes_without_checksums(dataset)[file_rows]):
        return False
    starts = dataset.table.offset[file_rows]
    in_file, _ = storage.read_ranges(url, list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True)))
    inline_ranges = zip(stored.table.offset[rows].tolist(), sizes.tolist(), strict=True)
    return b"".join(in_file) == b"".join(stored.table.inline[start : start + size] for start, size in inline_ranges)
