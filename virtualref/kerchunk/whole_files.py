"""Importing references that use the whole-file codec. They have no byte ranges, so their files are scanned."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.errors import ScanError
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import with_leading
from virtualref.formats.pool import scan_files
from virtualref.kerchunk.imported import ArrayPart, Imported
from virtualref.model.cf import calendar_of
from virtualref.model.chunks import INLINE
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.values import native
from virtualref.storage import Storage
from virtualref.zarr_spec.codecs import WHOLE_FILE


def with_byte_ranges(imported: Imported, storage: Storage) -> Imported:
    """Replace each chunk that uses the whole-file codec by the byte ranges that a scan of its file finds.

    A file that does not plainly fit its chunk is still read through the codec.
    """
    chunks_by_path = {}
    places: set[int] = set()
    for path, array in imported.arrays.items():
        if [step.id for step in array.layout.filters] == [WHOLE_FILE]:
            chunks_by_path[path] = [chunk for part in imported.parts(path) for chunk in _split_into_chunks(part)]
            places |= imported.places(path)
    scans = _scan_unchanged_files(imported, sorted(places), storage)
    irregular = dict(imported.irregular)
    for path, chunks in chunks_by_path.items():
        if chunks:
            irregular[path] = tuple(_replace_by_dataset(chunk, scans) for chunk in chunks)
    return replace(imported, irregular=irregular)


def _scan_unchanged_files(imported: Imported, places: list[int], storage: Storage) -> dict[int, Scan]:
    """Scan the given files, and return by place the scans of those that still have the stamp they had on loading."""
    outcomes = scan_files(
        [imported.sources[place].url for place in places], storage, ScanOptions(on_unsupported="skip")
    )
    return {
        place: scan
        for place, scan in zip(places, outcomes.values(), strict=True)
        if not isinstance(scan, ScanError) and scan.source.stamp == imported.sources[place].stamp
    }


def _split_into_chunks(part: ArrayPart) -> Iterator[ArrayPart]:
    """Yield each chunk of a part as a part of its own."""
    stored = part.stored
    chunks = stored.layout.chunks
    for index, position in enumerate(np.ndindex(stored.grid)):
        rows = stored.table.find(np.array([index]))
        manifest = stored.table.take(rows[rows >= 0])
        manifest = replace(manifest, index=np.zeros_like(manifest.index))
        corner = [number * length for number, length in zip(position, chunks, strict=True)]
        axes = zip(corner, chunks, stored.shape, strict=True)
        shape = tuple(min(length, size - start) for start, length, size in axes)
        origin = tuple(start + offset for start, offset in zip(corner, part.origin, strict=True))
        yield ArrayPart(origin, replace(stored, shape=shape, table=manifest))


def _replace_by_dataset(part: ArrayPart, scans: Mapping[int, Scan]) -> ArrayPart:
    """Replace a part that is one whole-file chunk by its dataset in the scan of that file, if the dataset fits."""
    chunk = part.stored
    if chunk.table.place is None or not len(chunk.table):
        return part
    place = int(chunk.table.place[0])
    if place not in scans:
        return part
    is_whole_file = chunk.table.offset[0] == 0 and chunk.table.nbytes[0] == scans[place].source.stamp.size
    dataset = _matching_dataset(chunk, scans[place]) if is_whole_file else None
    if dataset is None:
        return part
    if dataset.table.place is None:
        places = np.full(len(dataset.table), place)
    else:
        places = np.where(dataset.table.place == INLINE, INLINE, place)
    manifest = replace(dataset.table, place=places)
    stored = replace(
        dataset, table=manifest, dims=chunk.dims, role=chunk.role, bounds_of=chunk.bounds_of, coordinates=None
    )
    return ArrayPart(part.origin, stored)


def _matching_dataset(chunk: StoredArray, scan: Scan) -> StoredArray | None:
    """Return the dataset that a chunk's codec names, adapted to give the codec's values, or None if it cannot be."""
    settings = json.loads(str(chunk.layout.filters[0].params))
    dataset = scan.arrays.get(str(settings.get("dataset")).strip("/"))
    if dataset is None or dataset.layout.dtype.hasobject or len(dataset.shape) > len(chunk.shape):
        return None
    dataset = with_leading(dataset, chunk.dims[: len(chunk.dims) - len(dataset.dims)])
    dataset = _as_decoded(dataset, chunk) if settings.get("decode_cf") else _as_stored(dataset, chunk)
    return None if dataset is None else _pad_to_chunk(dataset, chunk, settings)


def _as_stored(dataset: StoredArray, chunk: StoredArray) -> StoredArray | None:
    """Give a dataset the attributes of a chunk whose codec does not decode. Return None if they do not apply."""
    if native(dataset.layout.dtype) != native(chunk.layout.dtype) and not _decodes_to_itself(chunk):
        return None
    return replace(dataset, attrs=chunk.attrs, layout=replace(dataset.layout, encoding=chunk.layout.encoding))


def _as_decoded(dataset: StoredArray, chunk: StoredArray) -> StoredArray | None:
    """Let a dataset decode itself in place of a codec that decodes, or return None if the result could differ."""
    if calendar_of(dataset.layout.encoding) is not None or not _decodes_to_itself(chunk):
        return None
    attrs = {name: value for name, value in chunk.attrs.items() if name != "_FillValue"}
    return replace(dataset, attrs={**attrs, **dataset.layout.encoding.attrs})


def _decodes_to_itself(chunk: StoredArray) -> bool:
    """Return whether an array's attributes leave its values as they are. The only one allowed is a NaN `_FillValue`."""
    return all(name == "_FillValue" and value != value for name, value in chunk.layout.encoding.attrs.items())


def _pad_to_chunk(dataset: StoredArray, chunk: StoredArray, settings: Mapping[str, Any]) -> StoredArray | None:
    """Pad a dataset to the chunk's shape with NaN, as the codec does. Return None if the codec pads in another way."""
    if dataset.shape == chunk.shape:
        return dataset
    fits = all(length <= wanted for length, wanted in zip(dataset.shape, chunk.shape, strict=True))
    pads_with_nan = chunk.layout.dtype.kind == "f" and settings.get("fill_value") in (None, "NaN")
    if not (fits and pads_with_nan) or dataset.extent or dataset.table.is_inline:
        return None
    missing: Any = None  # the stored value that reads as NaN
    if dataset.layout.dtype.kind == "f":
        missing = np.nan
    elif settings.get("decode_cf"):
        missing = dataset.layout.encoding.attrs.get("_FillValue")
    if missing is None:
        return None
    padding = np.array(missing, dataset.layout.dtype).tobytes()
    return replace(dataset, shape=chunk.shape, extent=dataset.shape, padding=padding)
