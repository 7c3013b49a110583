"""The digest of a file that was imported without a scan: what the references say of it, for a later scan to confirm.

Two scans are compared whole. References tell less: they may leave out variables, hold small chunks themselves, add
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

IMPORTED = "imported"  # the `Source.format` of a file that is recorded as some references present it
# Each fingerprint comes with a number. 0 or more: compare where the chunks of at least that size lie.
# -1: compare all values. -1 - n: compare the first n.
_BY_VALUE = -1
_CHECKSUM_BYTES = 4
_SAME_FILTER = {"bz2": "bzip2"}


def is_digest_of_scan(digest: str) -> bool:
    """Tell whether an imported file has been scanned. Its digest is then that of the scan, and no list."""
    return bool(digest) and not digest.startswith("[")


def fingerprint(scan: Scan) -> str:
    """Of the arrays that lie in one file."""
    found: list[tuple[str, int, str]] = []
    padded: dict[tuple[str, ...], int] = {
        (dim,): length
        for array in scan.arrays.values()
        for dim, length, size in zip(array.dims, array.extent or array.shape, array.shape, strict=True)
        if 0 < length < size
    }
    for array in scan.arrays.values():
        name = split_path(array.dataset)[1]
        dtype = array.layout.dtype
        if array.is_by_value:
            first = 0 if dtype.hasobject else padded.get(array.dims, 0)
            data = array.table.inline[: first * dtype.itemsize or None]
            found.append((name, _BY_VALUE - first, _inline_fingerprint(data, dtype, array.layout.encoding)))
        elif (least := least_size(array)) is not None:
            found.append((name, least, _hash(storage_fingerprint(array, least), _meaning(array))))
    return dumps(found)


def confirms(digest: str, scan: Scan, read: Callable[[StoredArray], np.ndarray]) -> bool:
    """Whether a file, scanned without inlining any values, has every fingerprint."""
    by_name: dict[str, list[StoredArray]] = {}
    for path, array in scan.arrays.items():
        by_name.setdefault(split_path(path)[1], []).append(array)
    for name, number, recorded in json.loads(digest):
        arrays = by_name.get(name, [])
        first = _BY_VALUE - number or None
        if number > _BY_VALUE:
            found = [_hash(storage_fingerprint(one, number), meaning) for one in arrays for meaning in _meanings(one)]
        elif arrays:
            found = [_values_fingerprint(read(one).ravel()[:first], one.layout.encoding) for one in arrays]
        elif name in scan.groups[""]:
            found = list(_attribute_fingerprints(scan.groups[""][name]))
        else:  # a label that was never in the file, but came from its name, say
            continue
        if recorded not in found:
            return False
    return True


def least_size(array: StoredArray) -> int | None:
    """The size of the smallest chunk that lies in the file. Any smaller ones may have been inlined."""
    table = array.table
    sizes = (
        sizes_without_checksums(array) if table.place is None else sizes_without_checksums(array)[table.place != INLINE]
    )
    return max(int(sizes.min()), 0) if len(sizes) else None


def storage_fingerprint(array: StoredArray, least: int) -> str:
    """Of where the chunks of at least `least` bytes lie, and of how they are stored."""
    table = array.table
    layout = array.layout
    sizes = sizes_without_checksums(array)
    rows = sizes >= least if table.place is None else (sizes >= least) & (table.place != INLINE)
    masks = np.zeros_like(sizes) if table.filter_mask is None else table.filter_mask
    axes = [pair for pair in zip(array.extent or array.shape, layout.chunks, strict=True) if pair != (1, 1)]
    storage = [layout.dtype.str, axes, filter_names(layout), layout.order is None]
    return _hash(dumps(storage), *(column[rows].tobytes() for column in (table.index, table.offset, sizes, masks)))


def means_the_same(imported: StoredArray, scanned: StoredArray) -> bool:
    return _meaning(imported) in _meanings(scanned)


def filter_names(layout: Layout) -> list[str]:
    """Name the filters alike whether HDF5 or numcodecs describes them. Kerchunk leaves a checksum out."""
    names = [FILTER_NAMES.get(step.id) or _SAME_FILTER.get(str(step.id), str(step.id)) for step in layout.filters]
    return [name for name in names if name != "fletcher32"]


def with_leading(stored: StoredArray, dims: Sequence[str]) -> StoredArray:
    """Put axes of length 1 in front, which moves no chunk in the grid. The elements must be of fixed size."""
    ones = (1,) * len(dims)
    layout = stored.layout
    order = layout.order and (*range(len(dims)), *(axis + len(dims) for axis in layout.order))
    return replace(
        stored,
        dims=(*dims, *stored.dims),
        shape=ones + stored.shape,
        extent=stored.extent and ones + stored.extent,
        layout=replace(layout, chunks=ones + layout.chunks, order=order),
    )


def sizes_without_checksums(array: StoredArray) -> np.ndarray:
    """Return the size of each chunk without the checksum at its end, which Kerchunk leaves out."""
    filters = array.layout.filters
    return array.table.nbytes - _CHECKSUM_BYTES * (bool(filters) and str(filters[-1]) == "fletcher32")


def _meaning(array: StoredArray, **instead: Any) -> str:
    """The attributes that say what values mean, without their types. To mask NaN is to mask nothing."""
    attrs = {"units": array.attrs.get("units"), **array.layout.encoding.attrs, **instead}
    found = {}
    for name, value in sorted(attrs.items()):
        items = np.ravel(value)
        if items.dtype.kind in "iuf" and not np.isnan(items).all():
            found[name] = items.astype(np.float64).tolist()
        elif isinstance(value, str) and value.strip() and name not in MASKS:
            found[name] = value.strip()
    return dumps(found)


def _meanings(array: StoredArray) -> list[str]:
    """Where a file has no `_FillValue`, Zarr v2 references may have its storage fill as one."""
    if "_FillValue" in array.attrs:
        return [_meaning(array)]
    return [_meaning(array), _meaning(array, _FillValue=array.layout.fill_value)]


@lru_cache(maxsize=64)  # the static coordinates are the same for each file
def _inline_fingerprint(data: bytes, dtype: np.dtype, encoding: Encoding) -> str:
    return _values_fingerprint(objects_from_bytes(data) if dtype.hasobject else np.frombuffer(data, dtype), encoding)


def _values_fingerprint(values: np.ndarray, encoding: Encoding) -> str:
    """Equal for the same numbers, times or text, whatever their types and time units."""
    if values.dtype.kind in "iuf" and calendar_of(encoding) is not None:
        with suppress(ValueError, OverflowError):  # then the numbers themselves are compared
            values = decode(values, encoding.without(MASKS))
    kind = values.dtype.kind
    values = values.reshape(-1)
    if kind in "mM":
        return _hash(kind, values.astype(f"{kind}8[ns]").tobytes())
    if kind in "biuf" and not (kind in "iu" and values.size and np.abs(values).max() > 1 << 53):
        return _hash(np.where(values == values, values, np.nan).astype(np.float64).tobytes())
    return _hash(*(item if isinstance(item, bytes) else str(item) for item in values.tolist()))


def _attribute_fingerprints(value: Any) -> Iterator[str]:
    """An attribute, as each type that a coordinate made from it may have."""
    for dtype in (None, np.float64, "M8[ns]"):
        with suppress(ValueError, TypeError):
            yield _values_fingerprint(np.array(value, dtype), Encoding())


def _hash(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:16]
