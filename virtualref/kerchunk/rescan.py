"""Imported pieces as scanned ones. The whole-file codec needs to know the format of a file and the dataset in it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED, least_size, means_the_same, storage_fingerprint
from virtualref.formats.pool import scan_files
from virtualref.formats.recheck import Recheck
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.virtual import GAINED, Group, LoadedPieces, Oriented, VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage

_MAX_INLINED_BYTES = 64 << 20


def rescanned(root: Group, storage: Storage, reader: Reader) -> Group:
    """The same dataset, with each imported piece that a scan bears out replaced."""
    arrays = root.all_arrays()
    pieces = {path: array.pieces.detach(np.arange(len(array.pieces))) for path, array in arrays.items()}
    held = {path: found.store.fetch(np.unique(found.number)) for path, found in pieces.items()}
    sources = {
        one.source.url: one.source
        for many in held.values()
        for one in many
        if one.source.format == IMPORTED and not one.stored.table.objects and least_size(one.stored) is not None
    }
    scans = {
        url: scan
        for url, scan in scan_files(list(sources), storage, ScanOptions(on_unsupported="skip")).items()
        if isinstance(scan, Scan) and _is_current(sources[url], scan, storage)
    }
    for path, array in arrays.items():
        store = LoadedPieces(tuple(_swapped(one, array, scans) for one in held[path]))
        arrays[path] = replace(array, pieces=replace(pieces[path], store=store))
        if _needs_inlining(array, store.arrays):
            held_array = StoredArray.by_value(path, array.dims, reader.read(array), attrs=array.attrs, role=array.role)
            arrays[path] = VirtualArray.whole(path, Source("", Stamp(0, "")), held_array)
    return Group.from_paths(arrays, {path: group.attrs for path, group in root.walk()})


def _needs_inlining(array: VirtualArray, pieces: Sequence[Oriented]) -> bool:
    """Where references inlined all of a file's chunks, they do not say which file it was, and no codec can read it."""
    unknown = any(one.source.format == IMPORTED and least_size(one.stored) is None for one in pieces)
    drifts = len({one.stored.layout for one in pieces}) > 1
    is_small = math.prod(array.shape) * array.dtype.itemsize <= _MAX_INLINED_BYTES
    return array.role == "data" and unknown and drifts and is_small


def _is_current(source: Source, scan: Scan, storage: Storage) -> bool:
    return source.stamp == scan.source.stamp or Recheck(storage)(source) == scan.source.stamp


def _swapped(one: Oriented, array: VirtualArray, scans: Mapping[str, Scan]) -> Oriented:
    stored, least = one.stored, least_size(one.stored)
    if one.source.format != IMPORTED or one.source.url not in scans or least is None:
        return one
    scan, mark = scans[one.source.url], storage_fingerprint(stored, least)
    for found in scan.contents.arrays.values():
        if storage_fingerprint(found, least) != mark or (axes := _axes(stored, found)) is None:
            continue
        if array.common_type is None:  # the values pass through as stored, under the references' attributes
            found = replace(found, layout=replace(found.layout, encoding=stored.layout.encoding))
        elif not means_the_same(replace(stored, attrs=found.attrs), found):  # only the encodings matter here
            continue
        return Oriented(scan.source, found, tuple(GAINED if at == GAINED else axes[at] for at in one.axes), one.flipped)
    return one


def _axes(imported: StoredArray, scanned: StoredArray) -> Sequence[int] | None:
    """For each axis of the imported array, that of the scanned one. Combining puts new axes in front."""
    gained = len(imported.shape) - len(scanned.shape)
    if gained < 0 or imported.shape != (1,) * gained + scanned.shape:
        return None
    return [*[GAINED] * gained, *range(len(scanned.shape))]
