"""The digest of a file that was imported without a scan: what the references say of it, for a later scan to confirm.

Two scans are compared whole. References say less: they may leave out variables, hold small chunks themselves, add
axes of length 1, and lose the attributes' types. So this digest is a list of fingerprints, one for each array.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from virtualref.model.cf import calendar_of, decode
from virtualref.model.chunks import INLINE
from virtualref.model.layout import FILTER_NAMES, MASKS, Encoding, Layout
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.model.values import dumps, objects_from_bytes

# The digest is a JSON list with the name, a rule and a hash for each array. A rule of 0 or more means that the hash is
# of the places of the chunks that have at least that size. -1 means that it is of all the values, and -1 - n that it is
# of the first n values.
_BY_VALUE = -1
_CHECKSUM_BYTES = 4
_SAME_FILTER = {"bz2": "bzip2"}
_LARGEST_EXACT_INTEGER = 1 << 53  # in a float64


def is_digest_of_scan(digest: str) -> bool:
    """Return whether an imported file has been scanned since. Its digest is then that of the scan, and not a list."""
    return bool(digest) and not digest.startswith("[")


def fingerprint(scan: Scan) -> str:
    """Return the digest of an imported file, given what the references say of the arrays that lie in it."""
    written_lengths = _written_lengths(scan)
    entries: list[tuple[str, int, str]] = []
    for array in scan.arrays.values():
        name = split_path(array.dataset)[1]
        dtype = array.layout.dtype
        if array.is_by_value:
            count = 0 if dtype.hasobject else written_lengths.get(array.dims, 0)
            data = array.table.inline[: count * dtype.itemsize or None]
            entries.append((name, _BY_VALUE - count, _inline_fingerprint(data, dtype, array.layout.encoding)))
            continue
        least = least_size(array)
        if least is not None:
            entries.append((name, least, _hash(storage_fingerprint(array, least), _meaning(array))))
    return dumps(entries)


def _written_lengths(scan: Scan) -> dict[tuple[str, ...], int]:
    """Return the length in the file of each dimension that the references have padded, by a tuple of its name."""
    lengths: dict[tuple[str, ...], int] = {}
    for array in scan.arrays.values():
        for dim, written, length in zip(array.dims, array.extent or array.shape, array.shape, strict=True):
            if 0 < written < length:
                lengths[(dim,)] = written
    return lengths


def confirms(digest: str, scan: Scan, read: Callable[[StoredArray], np.ndarray]) -> bool:
    """Return whether a file has every fingerprint in the digest of the given imported references.

    `scan` is the file's scan without any inlined values, and `read` returns the stored values of one of its arrays.
    """
    by_name: dict[str, list[StoredArray]] = {}
    for path, array in scan.arrays.items():
        by_name.setdefault(split_path(path)[1], []).append(array)
    for name, rule, recorded in json.loads(digest):
        arrays = by_name.get(name, [])
        candidates: list[str] = []
        if rule > _BY_VALUE:
            for array in arrays:
                storage = storage_fingerprint(array, rule)
                candidates += [_hash(storage, meaning) for meaning in _possible_meanings(array)]
        elif arrays:
            count = _BY_VALUE - rule or None
            candidates += [_values_fingerprint(read(array).ravel()[:count], array.layout.encoding) for array in arrays]
        elif name in scan.groups[""]:
            candidates += _attribute_fingerprints(scan.groups[""][name])
        else:  # this is a label that was never in the file. It may have come from the file's name
            continue
        if recorded not in candidates:
            return False
    return True


def least_size(array: StoredArray) -> int | None:
    """Return the size of an array's smallest chunk that lies in the file, or None if no chunk does.

    The references may hold any smaller chunks inline.
    """
    sizes = sizes_without_checksums(array)
    if array.table.place is not None:
        sizes = sizes[array.table.place != INLINE]
    return max(int(sizes.min()), 0) if len(sizes) else None


def storage_fingerprint(array: StoredArray, least: int) -> str:
    """Return a hash of how an array is stored, and of where its chunks of at least `least` bytes lie."""
    table = array.table
    layout = array.layout
    sizes = sizes_without_checksums(array)
    is_counted = sizes >= least
    if table.place is not None:
        is_counted &= table.place != INLINE
    masks = np.zeros_like(sizes) if table.filter_mask is None else table.filter_mask
    axes = [pair for pair in zip(array.extent or array.shape, layout.chunks, strict=True) if pair != (1, 1)]
    storage = [layout.dtype.str, axes, filter_names(layout), layout.order is None]
    columns = [column[is_counted].tobytes() for column in (table.index, table.offset, sizes, masks)]
    return _hash(dumps(storage), *columns)


def means_the_same(imported: StoredArray, scanned: StoredArray) -> bool:
    """Return whether the attributes of an imported array and of a scanned one give their values the same meaning."""
    return _meaning(imported) in _possible_meanings(scanned)


def filter_names(layout: Layout) -> list[str]:
    """Return the names of a layout's filters, which are the same whether HDF5 or numcodecs describes them.

    A checksum is left out, because Kerchunk leaves it out.
    """
    names = [FILTER_NAMES.get(step.id) or _SAME_FILTER.get(str(step.id), str(step.id)) for step in layout.filters]
    return [name for name in names if name != "fletcher32"]


def with_leading(stored: StoredArray, dims: Sequence[str]) -> StoredArray:
    """Return an array with new axes of length 1, named `dims`, in front. Its elements must have a fixed size.

    This moves no chunk in the grid.
    """
    ones = (1,) * len(dims)
    layout = stored.layout
    order = layout.order
    if order:
        order = (*range(len(dims)), *(axis + len(dims) for axis in order))
    return replace(
        stored,
        dims=(*dims, *stored.dims),
        shape=ones + stored.shape,
        extent=ones + stored.extent if stored.extent else stored.extent,
        layout=replace(layout, chunks=ones + layout.chunks, order=order),
    )


def sizes_without_checksums(array: StoredArray) -> np.ndarray:
    """Return the size of each chunk without the checksum at its end, which Kerchunk leaves out."""
    filters = array.layout.filters
    has_checksum = bool(filters) and str(filters[-1]) == "fletcher32"
    return array.table.nbytes - (_CHECKSUM_BYTES if has_checksum else 0)


def _meaning(array: StoredArray, **instead: Any) -> str:
    """Return as text the attributes that say what an array's values mean, without their types.

    A mask of NaN is left out, because it masks nothing. The keywords take the place of the array's own attributes.
    """
    attrs = {"units": array.attrs.get("units"), **array.layout.encoding.attrs, **instead}
    plain = {}
    for name, value in sorted(attrs.items()):
        items = np.ravel(value)
        if items.dtype.kind in "iuf" and not np.isnan(items).all():
            plain[name] = items.astype(np.float64).tolist()
        elif isinstance(value, str) and value.strip() and name not in MASKS:
            plain[name] = value.strip()
    return dumps(plain)


def _possible_meanings(array: StoredArray) -> list[str]:
    """Return each `_meaning` that references to a scanned array may rightly have.

    Where a file has no `_FillValue`, Zarr v2 references may have its storage fill value as one.
    """
    if "_FillValue" in array.attrs:
        return [_meaning(array)]
    return [_meaning(array), _meaning(array, _FillValue=array.layout.fill_value)]


@lru_cache(maxsize=64)  # the static coordinates are the same for each file
def _inline_fingerprint(data: bytes, dtype: np.dtype, encoding: Encoding) -> str:
    """Return the `_values_fingerprint` of an inline array, given its bytes."""
    values = objects_from_bytes(data) if dtype.hasobject else np.frombuffer(data, dtype)
    return _values_fingerprint(values, encoding)


def _values_fingerprint(values: np.ndarray, encoding: Encoding) -> str:
    """Return a hash that is equal for the same numbers, times or text, whatever their types and time units."""
    if values.dtype.kind in "iuf" and calendar_of(encoding) is not None:
        with suppress(ValueError, OverflowError):  # then the numbers themselves are compared
            values = decode(values, encoding.without(MASKS))
    kind = values.dtype.kind
    values = values.reshape(-1)
    if kind in "mM":
        return _hash(kind, values.astype(f"{kind}8[ns]").tobytes())
    has_huge_integers = kind in "iu" and values.size and np.abs(values).max() > _LARGEST_EXACT_INTEGER
    if kind in "biuf" and not has_huge_integers:
        return _hash(np.where(values == values, values, np.nan).astype(np.float64).tobytes())
    return _hash(*(item if isinstance(item, bytes) else str(item) for item in values.tolist()))


def _attribute_fingerprints(value: Any) -> Iterator[str]:
    """Yield the fingerprint of an attribute's value as each type that a coordinate made from it may have."""
    for dtype in (None, np.float64, "M8[ns]"):
        with suppress(ValueError, TypeError):
            yield _values_fingerprint(np.array(value, dtype), Encoding())


def _hash(*parts: str | bytes) -> str:
    """Return a short hash of the given texts and bytes. It also covers where each of them ends."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:16]
