"""Imported pieces as scanned ones. The whole-file codec needs to know the format of a file and the dataset in it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from virtualref.errors import ScanError, StaleSourceError
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED, least_size, means_the_same, storage_fingerprint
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
    """Replaces each imported piece of an array that a scan of its file bears out. Each file is scanned once."""

    def __init__(self, storage: Storage, reader: Reader, by_file: Callable[[VirtualArray], VirtualArray]) -> None:
        """`by_file` gives an array with a piece for each file."""
        self._storage = storage
        self._reader = reader
        self._by_file = by_file
        self._scans: dict[Source, Scan | None] = {}

    def __call__(self, array: VirtualArray) -> VirtualArray:
        array = self._by_file(array)
        pieces = list(array.pieces)
        imported = [piece for piece in pieces if piece.source.format == IMPORTED and not piece.stored.table.objects]
        if not imported:
            return array
        new = {piece.source for piece in imported if least_size(piece.stored) is not None} - self._scans.keys()
        found = scan_files([source.url for source in new], self._storage, ScanOptions(on_unsupported="skip"))
        self._scans |= {source: self._if_current(source, found[source.url]) for source in new}
        pieces = [_swapped(piece, array, self._scans.get(piece.source)) for piece in pieces]
        if _needs_inlining(array, pieces):
            values = self._reader.read(array)
            stored = StoredArray.by_value(array.name, array.dims, values, attrs=array.attrs, role=array.role)
            return VirtualArray.whole(array.name, NO_SOURCE, stored)
        return replace(array, pieces=Pieces.of(pieces))

    def _if_current(self, source: Source, scan: Scan | ScanError) -> Scan | None:
        with suppress(OSError, StaleSourceError):
            if isinstance(scan, Scan) and self._reader.current_stamp(source) == scan.source.stamp:
                return scan
        return None


def _needs_inlining(array: VirtualArray, pieces: Sequence[Piece]) -> bool:
    """Where references inlined all of a file's chunks, they do not say which file it was, and no codec can read it."""
    unknown = any(least_size(piece.stored) is None for piece in pieces)
    drifts = len({piece.stored.layout for piece in pieces}) > 1
    return array.role == "data" and unknown and drifts and array.nbytes <= _MAX_INLINED_BYTES


def _swapped(piece: Piece, array: VirtualArray, scan: Scan | None) -> Piece:
    stored = piece.stored
    (shape, axes, steps, start, picks) = piece.axis_map
    if scan is None or (least := least_size(stored)) is None:
        return piece
    wanted = storage_fingerprint(stored, least)
    for found in scan.arrays.values():
        added = len(stored.shape) - len(found.shape)  # combining puts new axes in front
        if stored.shape != (1,) * added + found.shape or storage_fingerprint(found, least) != wanted:
            continue
        if array.common_type is None:  # the values pass through as stored, under the references' attributes
            found = replace(found, layout=replace(found.layout, encoding=stored.layout.encoding))
        elif not means_the_same(replace(stored, attrs=found.attrs), found):  # only the encodings matter here
            continue
        axes = tuple(NEW if axis < added else axis - added for axis in axes)
        steps = tuple(0 if axis == NEW else step for axis, step in zip(axes, steps, strict=True))
        axis_map = AxisMap(shape, axes, steps, start[added:], tuple((axis - added, at) for axis, at in picks))
        return piece._replace(source=scan.source, stored=found, axis_map=axis_map)
    return piece
