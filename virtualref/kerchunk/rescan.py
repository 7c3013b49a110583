"""Replacing imported pieces by scanned pieces, for an export that needs the whole-file codec.

That codec must know the format of a file and the name of the dataset in it, and references record neither.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from virtualref.errors import ScanError, StaleSourceError
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import least_size, means_the_same, storage_fingerprint
from virtualref.formats.pool import scan_files
from virtualref.model.axis_map import NEW, AxisMap
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.source import NO_SOURCE, Source
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage

_MAX_INLINED_BYTES = 64 << 20


class Rescanner:
    """Replaces each imported piece of an array by the dataset that a scan of its file confirms.

    Each file is scanned only once. `by_file` splits an array into one piece for each file.
    """

    def __init__(self, storage: Storage, reader: Reader, by_file: Callable[[VirtualArray], VirtualArray]) -> None:
        self._storage = storage
        self._reader = reader
        self._by_file = by_file
        self._scans: dict[Source, Scan | None] = {}

    def __call__(self, array: VirtualArray) -> VirtualArray:
        """Return an array with scanned pieces wherever possible, or with inline values if nothing else can work."""
        array = self._by_file(array)
        pieces = list(array.pieces)
        imported = [piece for piece in pieces if not piece.source.was_scanned and not piece.stored.table.objects]
        if not imported:
            return array
        self._scan({piece.source for piece in imported if least_size(piece.stored) is not None})
        pieces = [_as_scanned_piece(piece, array, self._scans.get(piece.source)) for piece in pieces]
        if _needs_inlining(array, pieces):
            values = self._reader.read(array)
            stored = StoredArray.by_value(array.name, array.dims, values, attrs=array.attrs, role=array.role)
            return VirtualArray.whole(array.name, NO_SOURCE, stored)
        return replace(array, pieces=Pieces.of(pieces))

    def _scan(self, sources: set[Source]) -> None:
        """Scan the files that have not been scanned yet, and remember the results."""
        new = sources - self._scans.keys()
        scans = scan_files([source.url for source in new], self._storage, ScanOptions(on_unsupported="skip"))
        for source in new:
            self._scans[source] = self._if_current(source, scans[source.url])

    def _if_current(self, source: Source, scan: Scan | ScanError) -> Scan | None:
        """Return a scan if it succeeded and saw the file that the references describe. Otherwise return None."""
        with suppress(OSError, StaleSourceError):
            if isinstance(scan, Scan) and self._reader.current_stamp(source) == scan.source.stamp:
                return scan
        return None


def _needs_inlining(array: VirtualArray, pieces: Sequence[Piece]) -> bool:
    """Return whether an array needs the whole-file codec but cannot use it, and is small enough to be inlined.

    If references have inlined all the chunks of a file, they do not say which file it was, so no codec can read it.
    """
    has_unknown_file = any(least_size(piece.stored) is None for piece in pieces)
    has_several_layouts = len({piece.stored.layout for piece in pieces}) > 1
    return array.role == "data" and has_unknown_file and has_several_layouts and array.nbytes <= _MAX_INLINED_BYTES


def _as_scanned_piece(piece: Piece, array: VirtualArray, scan: Scan | None) -> Piece:
    """Point a piece of `array` at the dataset in a scan that has the same chunks. Otherwise leave it as it is."""
    stored = piece.stored
    if scan is None:
        return piece
    smallest = least_size(stored)
    if smallest is None:
        return piece
    wanted = storage_fingerprint(stored, smallest)
    for dataset in scan.arrays.values():
        added = len(stored.shape) - len(dataset.shape)  # combining puts new axes in front
        if stored.shape != (1,) * added + dataset.shape or storage_fingerprint(dataset, smallest) != wanted:
            continue
        if array.common_type is None:  # the values pass through as stored, under the references' attributes
            dataset = replace(dataset, layout=replace(dataset.layout, encoding=stored.layout.encoding))
        elif not means_the_same(replace(stored, attrs=dataset.attrs), dataset):  # only the encodings matter here
            continue
        axis_map = _without_leading_axes(piece.axis_map, added)
        return piece._replace(source=scan.source, stored=dataset, axis_map=axis_map)
    return piece


def _without_leading_axes(axis_map: AxisMap, count: int) -> AxisMap:
    """Adapt an axis map to a stored array that does not have the first `count` axes, which all have length 1."""
    shape, axes, steps, start, picks = axis_map
    axes = tuple(NEW if axis < count else axis - count for axis in axes)
    steps = tuple(0 if axis == NEW else step for axis, step in zip(axes, steps, strict=True))
    picks = tuple((axis - count, positions) for axis, positions in picks)
    return AxisMap(shape, axes, steps, start[count:], picks)
