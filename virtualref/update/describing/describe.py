"""The record of one file, from its scan and its labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from virtualref.errors import CombineError, VirtualRefError
from virtualref.formats import fingerprints
from virtualref.formats.format import MAX_INLINE_BYTES, Skipped
from virtualref.model.cf import DecodedType, calendar_of, decode, fitting_time_units
from virtualref.model.dimensions import is_index, with_coordinates
from virtualref.model.layout import Encoding
from virtualref.model.source import Source
from virtualref.model.stored import Scan, StoredArray, is_named, split_path
from virtualref.model.times import TimeUnits
from virtualref.model.units import is_same_unit
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.table.align import Align
from virtualref.table.cells import Cells
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import Labels
from virtualref.table.presence import find_cells
from virtualref.table.records import FileRecord, LabelledScan, State, origin_of
from virtualref.table.schema import Schema, StorageClass, VariableSchema
from virtualref.table.settings import Settings
from virtualref.update.checks.originals import attrs_with_originals, check_against_history
from virtualref.update.describing.inherited import inherited_arrays
from virtualref.update.rejections import leave_out, passing, spelled, unchecked

_SMALL_BYTES = 4 << 10
_LONGEST_SPARSE = 1 << 30
_MOST_SPARSE_CHUNKS = 1 << 28


def describe(scan: Scan, labels: tuple[Labels, ...], table: FileTable, reader: Reader) -> FileRecord:
    settings = table.settings
    origin = origin_of(scan)
    _check_links(scan, settings)
    inherited = inherited_arrays(scan, settings)
    scan = replace(scan, arrays={**scan.arrays, **inherited}) if inherited else scan
    schema, arrays = _schema(scan, labels, settings, reader)
    schema = table.shared(schema)
    check_against_history(schema, scan.source.url, table, reader)
    own_dims = {dim for dim, lacks in zip(settings.dims, schema.lacks, strict=True) if not lacks}
    fields = {
        path: array
        for path, array in arrays.items()
        if array.role == "data" and own_dims <= set(array.dims) and path not in schema.label_variables
    }
    return FileRecord(
        replace(scan.source, fingerprints=_fingerprints(scan.source, schema, arrays, settings, reader)),
        schema,
        {path: array.layout.encoding for path, array in arrays.items()},
        {path: array.table for path, array in arrays.items()},
        labels,
        find_cells(scan, fields, settings.dims, [len(found.keys) for found in labels]),
        template=FirstFileMetadata.of_file(
            scan, schema, dict(zip(settings.dims, labels, strict=True)), _earlier_template(scan)
        ),
        origin=origin,
    )


def _earlier_template(scan: Scan) -> FirstFileMetadata | None:
    """Return the template under which a file was combined before, as far as it is about the same variables."""
    origin = origin_of(scan)
    if origin is not None and isinstance(scan, LabelledScan) and scan.is_renamed:
        return replace(origin, variables={})
    return origin


def _check_links(scan: Scan, settings: Settings) -> None:
    """Refuse a dangling link. Its target may come later, and the variable would go on reading as missing."""
    if settings.on_unsupported == "skip":
        return
    for path, reason in scan.skipped.items():
        if isinstance(reason, Skipped) and not is_named(path, settings.drop_variables):
            raise CombineError(
                f"cannot combine {path!r} of {scan.source.url}: {reason}. Links into other files are not followed, "
                f"even once they lead somewhere. Copy the dataset into the file, or pass {leave_out(path)}, or "
                f"{spelled({'on_unsupported': 'skip'})} for all such datasets."
            )


def describe_empty(scan: Scan, table: FileTable) -> FileRecord:
    """A file with no records has one cell, which is removed, so that it is known until its stamp changes."""
    source = scan.source
    count = len(table.settings.dims)
    schema = Schema(
        source.format, source.scope, {}, (), {}, {}, (None,) * count, ("",) * count, (True,) * count, scan.group
    )
    record = FileRecord(
        source, table.shared(schema), {}, {}, (Labels(np.arange(1), None),) * count, Cells.whole([1] * count)
    )
    return replace(record.dropped(), state=State.SKIPPED)


def _schema(
    scan: Scan, labels: Sequence[Labels], settings: Settings, reader: Reader
) -> tuple[Schema, dict[str, StoredArray]]:
    """The file's schema, and the arrays of its variables."""
    source = scan.source
    lengths = {dim: len(found.keys) for dim, found in zip(settings.dims, labels, strict=True)}
    labelled = {dim for dim, found in zip(settings.dims, labels, strict=True) if found.type is not None}
    # The labels take the place of the variables named like their dimension.
    arrays = {
        path: array
        for path, array in with_coordinates(scan.arrays).items()
        if split_path(path)[1] not in labelled and not is_named(path, settings.drop_variables)
    }
    all_dims = {dim for array in scan.arrays.values() for dim in array.dims}
    lacks = tuple(dim not in all_dims for dim in settings.dims)
    characters = _character_arrays(scan, settings)
    variables = {}
    directions = {}
    for path, array in arrays.items():
        with _explaining(source, path, array):
            variable = _variable(source, path, array, path in characters, settings, reader)
        variables[path] = variable.without_lengths(lengths)
    for path, array in {**scan.hidden, **scan.arrays}.items():
        if is_index(path, array) and array.dims[0] not in settings.dims and array.role != "lateral":
            odd = _explaining(source, path, array) if path in arrays else suppress(Exception)  # if dropped, no matter
            with odd:
                directions[path] = _direction(source, array, reader)
    directions = {path: direction for path, direction in directions.items() if direction}
    labelling = (tuple(found.type for found in labels), tuple(found.variable for found in labels), lacks)
    structure = (variables, tuple(scan.groups), scan.skipped, directions)
    return Schema(source.format, source.scope, *structure, *labelling, scan.group), arrays


@contextmanager
def _explaining(source: Source, path: str, array: StoredArray) -> Iterator[None]:
    try:
        yield
    except VirtualRefError:
        raise
    except Exception as error:  # odd attributes can make xarray raise anything
        decoding = f"xarray cannot decode it with {array.layout.encoding} ({error})"
        cause = str(error) if isinstance(error, SparseError) else decoding
        raise CombineError(
            f"cannot combine {path!r} of {source.url}: {cause}. Correct the file, or pass {leave_out(path)}."
        ) from error


def _variable(
    source: Source, path: str, array: StoredArray, characters: bool, settings: Settings, reader: Reader
) -> VariableSchema:
    layout = array.layout
    if max(array.shape, default=0) > _LONGEST_SPARSE or math.prod(array.grid) > _MOST_SPARSE_CHUNKS:
        SparseError.check(array)  # which would exhaust the memory of whoever lists the dataset's chunks
    dtype = np.dtype(f"S{max(array.shape[-1], 1)}") if characters else layout.dtype
    attrs = attrs_with_originals(source, array, reader, settings)
    decoded = DecodedType.of(dtype, layout.encoding, attrs, _time_units(source, array, reader))
    is_small = array.table.is_inline and (array.role != "data" or len(array.table.inline) <= _SMALL_BYTES)
    home = _home(path, array, settings) if is_small else "tables"
    stored = (array.dataset, array.dims, array.shape, replace(layout, encoding=Encoding()), array.role, array.bounds_of)
    extras = (array.extent, array.padding, array.coordinates or (), array.omits_fill, array.fixed, array.is_recoded)
    return VariableSchema(*stored, *extras, array.keys, decoded, characters, home)


def _time_units(source: Source, array: StoredArray, reader: Reader) -> TimeUnits | None:
    """Times are read whole. Their range decides their type, and one that cannot be decoded must not get in."""
    layout = array.layout
    if layout.dtype.kind not in "iuf" or (calendar := calendar_of(layout.encoding)) is None:
        return None
    if array.table.is_inline or array.fixed:
        SparseError.check(array)
        blocks = iter([reader.read_kept(source, array)])
    elif not len(array.table) and array.extent is None:
        blocks = iter([np.repeat(layout.fill_value, all(array.shape))])
    else:
        blocks = reader.read_piece(VirtualArray.whole(array.dataset, source, array))
    return fitting_time_units(blocks, layout.encoding, calendar)


def _direction(source: Source, array: StoredArray, reader: Reader) -> int:
    """1 for an index coordinate that ascends, -1 for one that descends, and else 0."""
    SparseError.check(array, MAX_INLINE_BYTES)  # opening the dataset reads it whole
    if array.layout.dtype.kind not in "iufmM" or array.shape[0] < 2:
        return 0
    values = decode(reader.read_stored(source, array), array.layout.encoding)
    if values.dtype == object and not all(values):
        return 0
    direction = _direction_of(values)
    if not direction and values.dtype.kind in "iuf" and _is_longitude(array):
        # Across Greenwich or the date line they jump by a whole turn, as in 358, 359, 0, 1.
        return _direction_of(np.unwrap(values.astype(float), period=360))
    return direction


def _direction_of(values: np.ndarray) -> int:
    if (values[1:] > values[:-1]).all():
        return 1
    return -1 if (values[1:] < values[:-1]).all() else 0


def _is_longitude(array: StoredArray) -> bool:
    return is_same_unit(str(array.attrs.get("units")), "degrees_east")


def _home(path: str, array: StoredArray, settings: Settings) -> StorageClass:
    """A guess at whether other files have the same values. A wrong one only costs space."""
    varies = array.role == "data" or array.layout.encoding.is_time or set(array.dims) & set(settings.dims)
    named = any(is_named(name, settings.expanded + settings.identical) for name in (path, array.bounds_of))
    return "values" if varies or named or not array.dims else "common"


def _character_arrays(scan: Scan, settings: Settings) -> set[str]:
    """The char arrays that xarray joins into strings: their last dimension has no coordinate and no other use."""
    candidates = {path: one for path, one in scan.arrays.items() if one.layout.dtype == "S1" and any(one.dims[-1:])}
    if not candidates:
        return set()
    other_uses = {split_path(path) for path in scan.arrays}
    for path, array in scan.arrays.items():
        dims = array.dims[:-1] if array.layout.dtype.kind == "S" else array.dims
        other_uses.update((split_path(path)[0], dim) for dim in dims)
    return {
        path
        for path, array in candidates.items()
        if (split_path(path)[0], array.dims[-1]) not in other_uses and array.dims[-1] not in settings.dims
    }


def _fingerprints(
    source: Source, schema: Schema, arrays: Mapping[str, StoredArray], settings: Settings, reader: Reader
) -> str:
    """Of the variables that are not inline, and that other files must have too."""
    align = Align(settings, FirstFileMetadata())
    found = {**fingerprints.from_text(source.fingerprints)}
    for path, along in align.along(schema).items():
        array = arrays[path]
        is_shared = len(along) < len(settings.dims) and not align.is_unchecked(schema, path)
        if path in found or array.table.is_inline or not is_shared:
            continue
        try:
            if fingerprint := fingerprints.fingerprint_of(source, array, reader):
                found[path] = fingerprint
        except SparseError as error:
            raise CombineError(
                f"cannot combine {path!r} of {source.url}: it must be compared with the other files, and {error}. "
                f"Pass {passing('expand', path)} to keep each file's own, {unchecked(path)}, or {leave_out(path)}."
            ) from error
    return fingerprints.to_text(found)
