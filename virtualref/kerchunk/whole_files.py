"""References through the whole-file codec. They hold no byte ranges, so their files are scanned for those."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.errors import ScanError
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import with_leading
from virtualref.formats.pool import scan_files
from virtualref.kerchunk.imported import ArrayPart, Imported, places_of
from virtualref.model.cf import calendar_of
from virtualref.model.chunks import INLINE, ChunkManifest
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.values import native
from virtualref.storage import Storage
from virtualref.zarr_spec.codecs import WHOLE_FILE


def with_byte_ranges(imported: Imported, storage: Storage) -> Imported:
    """With a part for each file of such an array. A file that does not plainly fit is still read by the codec."""
    arrays = imported.arrays
    paths = [path for path, array in arrays.items() if [step.id for step in array.layout.filters] == [WHOLE_FILE]]
    chunks = {path: [chunk for part in imported.parts(path) for chunk in _chunks(part)] for path in paths}
    places = sorted({int(at) for parts in chunks.values() for part in parts for at in places_of(part.stored.table)})
    found = scan_files([imported.sources[at].url for at in places], storage, ScanOptions(on_unsupported="skip"))
    scans = {
        at: scan
        for at, scan in zip(places, found.values(), strict=True)
        if not isinstance(scan, ScanError) and scan.source.stamp == imported.sources[at].stamp
    }
    irregular = {path: tuple(_from_scan(part, scans) for part in parts) for path, parts in chunks.items() if parts}
    return replace(imported, irregular={**imported.irregular, **irregular})


def _chunks(part: ArrayPart) -> Iterator[ArrayPart]:
    """Each chunk as a part of its own."""
    stored = part.stored
    chunks = part.stored.layout.chunks
    for index, position in enumerate(np.ndindex(stored.grid)):
        rows = stored.table.find(np.array([index]))
        table = stored.table.take(rows[rows >= 0])
        corner = [at * chunk for at, chunk in zip(position, chunks, strict=True)]
        shape = tuple(min(chunk, size - at) for at, chunk, size in zip(corner, chunks, stored.shape, strict=True))
        origin = tuple(at + start for at, start in zip(corner, part.origin, strict=True))
        yield ArrayPart(origin, replace(stored, shape=shape, table=replace(table, index=table.index * 0)))


def _from_scan(part: ArrayPart, scans: Mapping[int, Scan]) -> ArrayPart:
    chunk = part.stored
    place = int(chunk.table.place[0]) if chunk.table.place is not None and len(chunk.table) else INLINE
    if place not in scans or (chunk.table.offset[0], chunk.table.nbytes[0]) != (0, scans[place].source.stamp.size):
        return part
    settings = json.loads(str(chunk.layout.filters[0].params))
    found = scans[place].arrays.get(str(settings.get("dataset")).strip("/"))
    if found is None or found.layout.dtype.hasobject or len(found.shape) > len(chunk.shape):
        return part
    found = with_leading(found, chunk.dims[: len(chunk.dims) - len(found.dims)])
    found = _as_decoded(found, chunk) if settings.get("decode_cf") else _as_stored(found, chunk)
    found = found and _padded(found, chunk, settings)
    if found is None:
        return part
    table: ChunkManifest = found.table
    places = np.full(len(table), place) if table.place is None else np.where(table.place == INLINE, INLINE, place)
    own = {"table": replace(table, place=places), "dims": chunk.dims, "role": chunk.role, "bounds_of": chunk.bounds_of}
    return ArrayPart(part.origin, replace(found, coordinates=None, **own))  # type: ignore[arg-type]


def _as_stored(found: StoredArray, chunk: StoredArray) -> StoredArray | None:
    if native(found.layout.dtype) != native(chunk.layout.dtype) and not _is_plain(chunk):
        return None
    return replace(found, attrs=chunk.attrs, layout=replace(found.layout, encoding=chunk.layout.encoding))


def _as_decoded(found: StoredArray, chunk: StoredArray) -> StoredArray | None:
    if calendar_of(found.layout.encoding) is not None or not _is_plain(chunk):
        return None
    attrs = {name: value for name, value in chunk.attrs.items() if name != "_FillValue"}
    return replace(found, attrs={**attrs, **found.layout.encoding.attrs})


def _is_plain(chunk: StoredArray) -> bool:
    """Whether an array's own attributes leave its values as they are."""
    return all(name == "_FillValue" and value != value for name, value in chunk.layout.encoding.attrs.items())


def _padded(found: StoredArray, chunk: StoredArray, settings: Mapping[str, Any]) -> StoredArray | None:
    if found.shape == chunk.shape:
        return found
    is_short = all(length <= wanted for length, wanted in zip(found.shape, chunk.shape, strict=True))
    pads_with_nan = chunk.layout.dtype.kind == "f" and settings.get("fill_value") in (None, "NaN")
    masked = found.layout.encoding.attrs.get("_FillValue") if settings.get("decode_cf") else None
    missing = np.nan if found.layout.dtype.kind == "f" else masked
    if not (is_short and pads_with_nan) or missing is None or found.extent or found.table.is_inline:
        return None
    padding = np.array(missing, found.layout.dtype).tobytes()
    return replace(found, shape=chunk.shape, extent=found.shape, padding=padding)
