"""Converting the chunk references of an array to a chunk manifest, from JSON keys or from parquet files."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from virtualref.errors import is_integer
from virtualref.kerchunk.documents import Malformed, blame_key, inline_bytes
from virtualref.model.chunks import INLINE, ChunkManifest, Ints
from virtualref.model.stored import join_path
from virtualref.storage import Storage, urls
from virtualref.zarr_spec.keys import ChunkKeys

WHOLE = -1  # stands for the length of a chunk that is a whole file, until the file's size is known
MAX_PARQUET_FILES = 1_000_000
_LARGEST = 1 << 61
_FILES_AT_ONCE = 64

Numbering = dict[str, int]  # a number for each URL in the references, in the order in which they are first seen


class KeyGrid(NamedTuple):
    """The grid of an array's chunks, and how their keys are formatted."""

    path: str  # of the array
    shape: tuple[int, ...]  # the number of chunks along each axis
    keys: ChunkKeys

    def key(self, index: int) -> str:
        """Return the full key of the chunk at a flat index in the grid."""
        position = [int(number) for number in np.unravel_index(index, self.shape)]
        return join_path(self.path, self.keys.key(position))


def parse_range(value: Sequence[Any]) -> tuple[str, int, int]:
    """Return the URL, offset and length in a reference that points to a file. The length may be `WHOLE`."""
    has_url = len(value) in (1, 3) and isinstance(value[0], str)
    if not has_url or not value[0] or "\0" in value[0]:
        raise ValueError(f"{value!r:.200} is neither [url] nor [url, offset, length]")
    if len(value) == 1:
        return value[0], 0, WHOLE
    url, offset, length = value
    for number in (offset, length):
        is_whole_number = type(number) is int or is_integer(number)  # the first test is much the quicker
        if not (is_whole_number and 0 <= number < _LARGEST):
            raise ValueError(f"the offset and the length in {value!r:.200} must be whole numbers, 0 or more")
    if offset == 0 and length == 0:
        return url, 0, WHOLE
    return url, offset, length


def manifest_from_keys(grid: KeyGrid, refs: Mapping[str, Any], numbering: Numbering) -> ChunkManifest:
    """Build the chunk manifest of an array from its references, whose keys are relative to the array.

    New URLs are added to `numbering`, and the places in the manifest are numbers from it.
    """
    index = _parse_keys(grid, list(refs))
    inline = bytearray()
    rows: list[int] = []
    try:
        for value in refs.values():
            if isinstance(value, list | tuple):
                url, offset, length = parse_range(value)
                rows += (numbering.setdefault(url, len(numbering)), offset, length)
            else:
                data = inline_bytes(value)
                rows += (INLINE, len(inline), len(data))
                inline += data
    except ValueError:
        failed_key = list(refs)[len(rows) // 3]
        with blame_key(join_path(grid.path, failed_key)):
            raise
    place, offsets, lengths = np.array(rows, np.int64).reshape(-1, 3).T
    return ChunkManifest.build(index, offsets, lengths, place=place, inline=bytes(inline))


def _parse_keys(grid: KeyGrid, names: list[str]) -> Ints:
    """Convert the keys of chunks to flat indices in their grid. Raise Malformed for a key that is not in the grid."""
    prefix, separator = grid.keys
    fields = [r"(?:0|[1-9][0-9]{0,17})"] * len(grid.shape)
    if prefix:
        fields.insert(0, prefix)
    pattern = re.compile(re.escape(separator).join(fields) or "0?")
    for name in names:
        if not pattern.fullmatch(name):
            example = grid.keys.key([0] * len(grid.shape))
            raise Malformed(f"{join_path(grid.path, name)!r} is not a chunk's key, such as {example!r}")
    if not (names and grid.shape):
        return np.zeros(len(names), np.int64)
    text = separator.join(names)
    if prefix:
        text = text.replace(prefix + separator, "")
    positions = np.fromstring(text, np.int64, sep=separator).reshape(len(names), -1)
    is_outside = (positions >= grid.shape).any(axis=1)
    if is_outside.any():
        key = join_path(grid.path, names[is_outside.argmax()])
        raise Malformed(f"{key!r} lies outside its grid of {grid.shape} chunks")
    return np.asarray(np.ravel_multi_index(tuple(positions.T), grid.shape), np.int64)


def manifest_from_parquet(
    grid: KeyGrid, folder: str, record_size: int, storage: Storage, numbering: Numbering
) -> ChunkManifest:
    """Build the chunk manifest of an array from its parquet files in `folder`. New URLs are added to `numbering`.

    In fsspec's layout, row r of `refs.<n>.parq` is chunk n * record_size + r. Unwritten chunks may have no file.
    """
    count = math.prod(grid.shape)
    inline = bytearray()
    columns = [np.empty((4, 0), np.int64)]
    file_count = -(-count // record_size)
    for number, key, data in _read_parquet_files(grid, folder, file_count, storage):
        first = number * record_size
        with blame_key(key):
            rows, place, offset, length = _parse_parquet(data, min(record_size, count - first), numbering, inline)
        is_invalid = (np.minimum(offset, length) < 0) | (np.maximum(offset, length) >= _LARGEST)
        if is_invalid.any():
            chunk_key = grid.key(first + rows[is_invalid.argmax()])
            raise Malformed(f"{chunk_key!r} has no valid offset and size in {key!r}")
        length[(place != INLINE) & (offset == 0) & (length == 0)] = WHOLE
        columns.append(np.stack([rows + first, place, offset, length]))
    index, place, offset, length = np.concatenate(columns, axis=1)
    return ChunkManifest.build(index, offset, length, place=place, inline=bytes(inline))


def _read_parquet_files(grid: KeyGrid, folder: str, count: int, storage: Storage) -> Iterator[tuple[int, str, bytes]]:
    """Yield the number, the key and the content of each of an array's `count` parquet files that exists."""
    if count > MAX_PARQUET_FILES:
        raise Malformed(f"{grid.path!r} takes {count} parquet files, and the limit is {MAX_PARQUET_FILES}")
    if ".." in grid.path.split("/") or "::" in grid.path:
        raise Malformed(f"{grid.path!r} leads out of the folder")
    for first in range(0, count, _FILES_AT_ONCE):
        keys = [join_path(grid.path, f"refs.{n}.parq") for n in range(first, min(first + _FILES_AT_ONCE, count))]
        contents = storage.each(storage.read, (urls.join(folder, key) for key in keys))
        for number, (key, data) in enumerate(zip(keys, contents.values(), strict=True), first):
            if isinstance(data, bytes):
                yield number, key, data
            elif not isinstance(data, FileNotFoundError):
                raise data


class _ParquetRows(NamedTuple):
    """The rows of a parquet file that refer to a chunk, as columns."""

    row: Ints
    place: Ints  # the number of the URL, or INLINE
    offset: Ints
    length: Ints


def _parse_parquet(data: bytes, limit: int, numbering: Numbering, inline: bytearray) -> _ParquetRows:
    """Parse the first `limit` rows of a parquet file. Inline data is appended to `inline`, and URLs to `numbering`."""
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).slice(0, limit)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from error
    if not {"path", "raw"} & set(table.column_names):
        raise ValueError(f"it has the columns {table.column_names}, not path, offset, size and raw")

    def column(name: str, kind: pa.DataType) -> pa.Array:
        """Return a column in a given type. A column that is absent is all null."""
        if name not in table.column_names or table[name].null_count == len(table):
            return pa.nulls(len(table), kind)
        return table[name].cast(kind).combine_chunks()

    paths = column("path", pa.large_string()).dictionary_encode()
    raw = column("raw", pa.large_binary())
    numbers = [numbering.setdefault(parse_range([url])[0], len(numbering)) for url in paths.dictionary.to_pylist()]
    place = np.array([*numbers, -1], np.int64)[paths.indices.fill_null(-1).to_numpy()]
    offset = np.array(column("offset", pa.int64()).fill_null(-1))
    length = np.array(column("size", pa.int64()).fill_null(-1))
    inlined = np.flatnonzero(raw.is_valid().to_numpy(zero_copy_only=False))
    for row, value in zip(inlined.tolist(), map(inline_bytes, raw.take(inlined).to_pylist()), strict=True):
        place[row] = INLINE
        offset[row] = len(inline)
        length[row] = len(value)
        inline += value
    rows = np.flatnonzero(place != -1)
    return _ParquetRows(row=rows, place=place[rows], offset=offset[rows], length=length[rows])
