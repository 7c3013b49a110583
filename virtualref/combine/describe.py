"""From a scan to its entry."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from virtualref.combine.entry import Entry, join_tables
from virtualref.combine.form import Form, Home, Variable
from virtualref.combine.labels import Labels
from virtualref.combine.settings import Settings
from virtualref.combine.shaping import Shaping
from virtualref.combine.template import Template
from virtualref.errors import CombineError
from virtualref.model.cf import ValueType, calendar_of, decode
from virtualref.model.layout import Encoding
from virtualref.model.source import Source
from virtualref.model.stored import Contents, Scan, StoredArray, is_named, split_path
from virtualref.model.values import native
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import blocks

_SMALL_BYTES = 4 << 10
_LARGEST_DIGEST = 1 << 30


def make_entry(scan: Scan, labels: Sequence[Labels], settings: Settings, reader: Reader) -> Entry:
    form, arrays = _form(scan, labels, settings, reader)
    shaping, variables = Shaping(settings, Template()), dict(form.variables)
    for path, along in shaping.along(form).items():
        if not along and not shaping.is_unchecked(form, path) and scan.source.format != "imported":
            variables[path] = variables[path]._replace(digest=_digest(path, scan.source, arrays[path], reader))
    form = replace(form, variables=variables)
    encodings = [*(array.layout.encoding for array in arrays.values()), *(found.encoding for found in labels)]
    common, values, tables = (
        join_tables([array.table for path, array in arrays.items() if variables[path].home == home])
        for home in ("common", "values", "tables")
    )
    return Entry(scan.source, form.to_bytes(), "\n".join(e.text for e in encodings), common, values, tables)


def _form(
    scan: Scan, labels: Sequence[Labels], settings: Settings, reader: Reader
) -> tuple[Form, dict[str, StoredArray]]:
    """The file's form, and the arrays of its variables."""
    contents = scan.contents
    labelled = {dim for dim, found in zip(settings.dims, labels, strict=True) if found.kind is not None}
    # The labels take the place of the variables named like their dimension.
    arrays = {path: array for path, array in contents.arrays.items() if split_path(path)[1] not in labelled}
    all_dims = {dim for array in contents.arrays.values() for dim in array.dims}
    lacks = tuple(dim not in all_dims for dim in settings.dims)
    characters = _character_arrays(contents, settings)
    variables, directions = {}, {}
    for path, array in arrays.items():
        is_index = array.dims == (split_path(path)[1],) and array.dims[0] not in settings.dims
        variables[path], direction = _variable(scan.source, path, array, path in characters, is_index, reader)
        if direction:
            directions[path] = direction
        if array.table.is_inline and (array.role != "data" or len(array.table.inline) <= _SMALL_BYTES):
            variables[path] = variables[path]._replace(home=_home(path, array, settings))
    form = Form(
        scan.source.format,
        scan.source.scope,
        variables,
        tuple(contents.groups),
        contents.skipped,
        directions,
        tuple(found.kind for found in labels),
        tuple(found.variable for found in labels),
        lacks,
    )
    return form, arrays


def _variable(
    source: Source, path: str, array: StoredArray, characters: bool, is_index: bool, reader: Reader
) -> tuple[Variable, int]:
    """The variable, and its direction if it is an index coordinate that has one."""
    layout = array.layout
    dtype = np.dtype(f"S{max(array.shape[-1], 1)}") if characters else layout.dtype
    try:
        is_time = dtype.kind in "iuf" and calendar_of(layout.encoding) is not None
        needed = (is_time and array.table.is_inline) or (is_index and dtype.kind in "iufmM")
        values = decode(reader.read_stored(source, array), layout.encoding) if needed else None
        kind = ValueType.of(dtype, layout.encoding, array.attrs, values if is_time else None)
    except (ValueError, TypeError, OverflowError, LookupError) as error:
        raise CombineError(
            f"cannot combine {path!r} of {source.url}: xarray cannot decode it with {layout.encoding} ({error}). "
            f"Pass drop_variables=[{path!r}]."
        ) from error
    direction = 0
    if is_index and values is not None and len(values) > 1:
        order = values if kind.clock is None else kind.clock.ticks(values)
        direction = 1 if (order[1:] > order[:-1]).all() else -1 if (order[1:] < order[:-1]).all() else 0
    extras = (array.role, array.bounds_of, array.extent, array.padding)
    storage = replace(layout, encoding=Encoding())
    return Variable(array.dataset, array.dims, array.shape, storage, *extras, kind, characters, "tables"), direction


def _home(path: str, array: StoredArray, settings: Settings) -> Home:
    """A guess at whether other files have the same values. A wrong one only costs space."""
    varies = array.role == "data" or "since" in array.layout.encoding.text or set(array.dims) & set(settings.dims)
    named = any(is_named(name, settings.expand + settings.identical) for name in (path, array.bounds_of))
    return "values" if varies or named or not array.dims else "common"


def _character_arrays(contents: Contents, settings: Settings) -> set[str]:
    """The char arrays that xarray joins into strings: their last dimension has no coordinate and no other use."""
    candidates = {path: array for path, array in contents.arrays.items() if array.layout.dtype == "S1" and array.dims}
    if not candidates:
        return set()
    other_uses = {split_path(path) for path in contents.arrays}
    for path, array in contents.arrays.items():
        dims = array.dims[:-1] if array.layout.dtype.kind == "S" else array.dims
        other_uses.update((split_path(path)[0], dim) for dim in dims)
    return {
        path
        for path, array in candidates.items()
        if (split_path(path)[0], array.dims[-1]) not in other_uses and array.dims[-1] not in settings.dims
    }


def _digest(path: str, source: Source, array: StoredArray, reader: Reader) -> str:
    """Equal for two arrays only if they store the same values in the same way round."""
    layout = array.layout
    if array.table.is_inline:
        return ""
    digest = hashlib.sha256(f"{array.dims} {array.shape} {native(layout.dtype)} {layout.encoding.text}".encode())
    if not len(array.table) and array.extent is None:
        digest.update(layout.fill_value.astype(native(layout.dtype)).tobytes() + b"unwritten")
    elif math.prod(array.shape) * layout.dtype.itemsize > _LARGEST_DIGEST:
        return ""
    else:
        for block in blocks(array.shape):
            digest.update(reader.read_many([(VirtualArray.whole(path, source, array), block)])[0].tobytes())
    return digest.hexdigest()[:24]
