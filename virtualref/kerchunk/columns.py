"""The chunk references of one array, from JSON keys or from parquet, as columns."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from virtualref.errors import is_integer
from virtualref.kerchunk.documents import Malformed, inline_bytes, naming
from virtualref.model.chunks import INLINE, ChunkManifest, Ints
from virtualref.model.stored import join_path
from virtualref.storage import Storage, urls
from virtualref.zarr_spec.keys import ChunkKeys

WHOLE = -1  # in place of a length, until the file's size is known
MAX_PARQUET_FILES = 1_000_000
_LARGEST = 1 << 61
_FILES_AT_ONCE = 64

Numbering = dict[str, int]  # each URL as the references spell it, numbered as it is met


class KeyGrid(NamedTuple):
    """How an array's chunks are counted and named."""

    path: str
    shape: tuple[int, ...]
    keys: ChunkKeys

    def key(self, index: int) -> str:
        return join_path(self.path, self.keys.key([int(at) for at in np.unravel_index(index, self.shape)]))


def parse_range(value: Sequence[Any]) -> tuple[str, int, int]:
    """The URL, offset and length in a reference that points to a file."""
    if len(value) not in (1, 3) or not isinstance(value[0], str) or not value[0] or "\0" in value[0]:
        raise ValueError(f"{value!r:.200} is neither [url] nor [url, offset, length]")
    url, offset, length = value if len(value) == 3 else (value[0], 0, 0)
    for number in (offset, length):
        if not ((type(number) is int or is_integer(number)) and 0 <= number < _LARGEST):
            raise ValueError(f"the offset and the length in {value!r:.200} must be whole numbers, 0 or more")
    return url, offset, length if offset or length else WHOLE


def from_keys(grid: KeyGrid, refs: Mapping[str, Any], numbering: Numbering) -> ChunkManifest:
    """`refs` are by their keys within the array. The table's places count in `numbering`."""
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
        with naming(join_path(grid.path, list(refs)[len(rows) // 3])):
            raise
    place, offsets, lengths = np.array(rows, np.int64).reshape(-1, 3).T
    return ChunkManifest.build(index, offsets, lengths, place=place, inline=bytes(inline))


def _parse_keys(grid: KeyGrid, names: list[str]) -> Ints:
    prefix, separator = grid.keys
    numbers = [r"(?:0|[1-9][0-9]{0,17})"] * len(grid.shape)
    pattern = re.compile(re.escape(separator).join([prefix, *numbers] if prefix else numbers) or "0?")
    if (name := next((name for name in names if not pattern.fullmatch(name)), None)) is not None:
        raise Malformed(
            f"{join_path(grid.path, name)!r} is not a chunk's key, such as {grid.keys.key([0] * len(numbers))!r}"
        )
    if not (names and grid.shape):
        return np.zeros(len(names), np.int64)
    text = separator.join(names).replace(prefix + separator, "") if prefix else separator.join(names)
    positions = np.fromstring(text, np.int64, sep=separator).reshape(len(names), -1)
    if (outside := (positions >= grid.shape).any(axis=1)).any():
        raise Malformed(
            f"{join_path(grid.path, names[outside.argmax()])!r} lies outside its grid of {grid.shape} chunks"
        )
    return np.asarray(np.ravel_multi_index(tuple(positions.T), grid.shape), np.int64)


def from_parquet(grid: KeyGrid, folder: str, record_size: int, storage: Storage, numbering: Numbering) -> ChunkManifest:
    """fsspec's layout: row r of `refs.<n>.parq` is chunk n * record_size + r, and unwritten chunks may have no file."""
    count = math.prod(grid.shape)
    inline = bytearray()
    columns = [np.empty((4, 0), np.int64)]
    for number, key, data in _parquet_files(grid, folder, -(-count // record_size), storage):
        first = number * record_size
        with naming(key):
            rows, place, offset, length = _parquet_rows(data, min(record_size, count - first), numbering, inline)
        if (invalid := (np.minimum(offset, length) < 0) | (np.maximum(offset, length) >= _LARGEST)).any():
            raise Malformed(f"{grid.key(first + rows[invalid.argmax()])!r} has no valid offset and size in {key!r}")
        length[(place != INLINE) & (offset == 0) & (length == 0)] = WHOLE
        columns.append(np.stack([rows + first, place, offset, length]))
    index, place, offset, length = np.concatenate(columns, axis=1)
    return ChunkManifest.build(index, offset, length, place=place, inline=bytes(inline))


def _parquet_files(grid: KeyGrid, folder: str, count: int, storage: Storage) -> Iterator[tuple[int, str, bytes]]:
    if count > MAX_PARQUET_FILES:
        raise Malformed(f"{grid.path!r} takes {count} parquet files, and the limit is {MAX_PARQUET_FILES}")
    if ".." in grid.path.split("/") or "::" in grid.path:
        raise Malformed(f"{grid.path!r} leads out of the folder")
    for first in range(0, count, _FILES_AT_ONCE):
        keys = [join_path(grid.path, f"refs.{n}.parq") for n in range(first, min(first + _FILES_AT_ONCE, count))]
        found = storage.each(storage.read, (urls.join(folder, key) for key in keys))
        for number, (key, data) in enumerate(zip(keys, found.values(), strict=True), first):
            if isinstance(data, bytes):
                yield number, key, data
            elif not isinstance(data, FileNotFoundError):
                raise data


def _parquet_rows(data: bytes, limit: int, numbering: Numbering, inline: bytearray) -> tuple[Ints, Ints, Ints, Ints]:
    """The rows that are in use, and their place, offset and length. Their own data goes to the end of `inline`."""
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).slice(0, limit)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from error
    if not {"path", "raw"} & set(table.column_names):
        raise ValueError(f"it has the columns {table.column_names}, not path, offset, size and raw")

    def column(name: str, kind: pa.DataType) -> pa.Array:
        found = name in table.column_names and table[name].null_count < len(table)
        return table[name].cast(kind).combine_chunks() if found else pa.nulls(len(table), kind)

    paths = column("path", pa.large_string()).dictionary_encode()
    raw = column("raw", pa.large_binary())
    numbers = [numbering.setdefault(parse_range([url])[0], len(numbering)) for url in paths.dictionary.to_pylist()]
    place = np.array([*numbers, -1], np.int64)[paths.indices.fill_null(-1).to_numpy()]
    offset, length = (np.array(column(name, pa.int64()).fill_null(-1)) for name in ("offset", "size"))
    inlined = np.flatnonzero(raw.is_valid().to_numpy(zero_copy_only=False))
    for row, value in zip(inlined.tolist(), map(inline_bytes, raw.take(inlined).to_pylist()), strict=True):
        place[row] = INLINE
        offset[row] = len(inline)
        length[row] = len(value)
        inline += value
    rows = np.flatnonzero(place != -1)
    return rows, place[rows], offset[rows], length[rows]
