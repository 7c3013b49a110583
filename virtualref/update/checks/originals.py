"""Files must also agree in what `set_attrs` and `isel` hide of them.

`DecodedType.originals` records that as JSON: under "replaced", each attribute's own text and the one that is set; and
under "selected_by", each dropped coordinate's value at the position, or for dates their direction. For
"odim_unit" and "odim" (the description), see `PreparedArray`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from virtualref.errors import ReadError, ScanError
from virtualref.formats.prepared import PreparedArray, waived_texts, waiver_of
from virtualref.formats.scan import scan_file
from virtualref.model.cf import DecodedType, decode, join_characters
from virtualref.model.quantity import attr_means_the_same
from virtualref.model.semantic_attrs import ORIGINALS, is_same
from virtualref.model.source import Source
from virtualref.model.stored import Attrs, Scan, StoredArray, is_named
from virtualref.model.units import is_same_unit
from virtualref.model.values import attrs_to_json, dumps, value_from_json, value_to_json
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.map_coordinates import is_map_axis
from virtualref.table.schema import Schema
from virtualref.table.settings import Settings
from virtualref.update.checks.odim import odim_differences
from virtualref.update.rejections import Difference, Mismatch, passing, separately, setting_attrs

_rescans: WeakKeyDictionary[Reader, dict[str, Scan | None]] = WeakKeyDictionary()  # by URL, for one append


def attrs_with_originals(source: Source, array: StoredArray, reader: Reader, settings: Settings | None = None) -> Attrs:
    """Return an array's attributes, with what preparing it has hidden. Without `settings`, `isel` is passed over."""
    if not isinstance(array, PreparedArray):
        return array.attrs
    originals: dict[str, Any] = {}
    if array.replaced:
        originals["replaced"] = array.replaced
    if array.odim_unit:
        originals["odim_unit"] = array.odim_unit
    if array.odim_description:
        originals["odim"] = attrs_to_json(array.odim_description)
    for path, coordinate in array.selected_by.items():
        if settings is not None and not _is_dropped(path, settings) and not is_map_axis(source, coordinate):
            originals.setdefault("selected_by", {})[path] = _position(source, coordinate, reader)
    return {**array.attrs, ORIGINALS: dumps(originals)} if originals else array.attrs


def _is_dropped(path: str, settings: Settings) -> bool:
    within_group = path.removeprefix(f"{settings.group}/")
    return is_named(path, settings.drop_variables) or is_named(within_group, settings.drop_variables)


def _position(source: Source, coordinate: StoredArray, reader: Reader) -> list[Any]:
    """Return the value and the units of a coordinate where `isel` takes it. Each file has its own dates."""
    values = coordinate.values() if coordinate.is_by_value and not coordinate.fixed else None
    if values is None:
        values = reader.read_kept(source, coordinate)
    if values.dtype == "S1" and values.ndim:
        values = join_characters(values)
    elif values.ndim:
        return ["descending dates" if values[0] > values[-1] else "ascending dates", ""]
    value = decode(values.reshape(1), coordinate.layout.encoding)[0]
    if isinstance(value, np.timedelta64):
        return [value_to_json(value / np.timedelta64(1, "s")), "seconds"]
    if not isinstance(value, np.number):
        value = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return [value_to_json(value), str(coordinate.attrs.get("units", "")).strip()]


def originals_by_path(schema: Schema) -> dict[str, str]:
    """Return the originals of the variables and the labels that have any."""
    return {path: decoded.originals for path, decoded in _types(schema).items() if decoded.originals}


def _types(schema: Schema) -> dict[str, DecodedType]:
    labels = zip(schema.label_variables, schema.label_types, strict=True)
    types = {path: decoded for path, decoded in labels if path and decoded}
    return types | {path: variable.type for path, variable in schema.variables.items()}


def hidden_differences(
    schema: Schema, path: str, url: str, known: str, other: str, settings: Settings
) -> Iterator[Difference]:
    """Yield how the originals of a file's variable differ from those that are `known` of the file `other`."""
    new = json.loads(_types(schema)[path].originals or "{}")
    old = json.loads(known or "{}")
    yield from odim_differences(path, url, new, other, old, settings)
    for name, texts in new.get("replaced", {}).items():
        old_texts = old.get("replaced", {}).get(name)
        if old_texts and old_texts[1] == texts[1] and not attr_means_the_same(name, texts[0], old_texts[0]):
            way_out = _way_to_waive(schema, path, name, texts[1], [texts[0], old_texts[0]], settings)
            facts = (path, url, f"has {name} {texts[0]!r}", other, repr(old_texts[0]))
            yield Difference(*facts, way_out, last_resort={"drop_variables": [path]})
    for coordinate, position in new.get("selected_by", {}).items():
        old_position = old.get("selected_by", {}).get(coordinate)
        if not old_position or _is_dropped(coordinate, settings):
            continue
        if not _is_same_position(position, old_position, settings.tolerance):
            way_out = (
                "isel counts positions in each file's own order. Without it, files with the same labels are aligned, "
                f"and `sel` takes one by its label. {separately(passing('drop_variables', coordinate))}"
            )
            way_out = f"{way_out.removesuffix('.')} to take that position unchecked."
            facts = (path, url, f"is taken at {coordinate}={_shown(position)}", other, f"at {_shown(old_position)}")
            yield Difference(*facts, way_out, last_resort={"drop_variables": [coordinate]})


def _way_to_waive(schema: Schema, path: str, name: str, shown: str, texts: list[str], settings: Settings) -> str:
    entries = [given for key, given in settings.set_attrs.items() if is_named(path, (key,))]
    waived = [text for given in entries for text in waived_texts(name, given)]
    wrong = [*waived, *(text for text in texts if not attr_means_the_same(name, text, shown))]
    setting = setting_attrs(schema, path, {waiver_of(name): wrong[0] if len(wrong) == 1 else wrong})
    remedy = f"give `virtualref configure` {setting} with the rest of set_attrs" if waived else f"add {setting}"
    if not shown:
        return f"set_attrs would hide that. Combine these files separately. Only if both mean one unit, {remedy}."
    return (
        f"set_attrs would show {shown!r} for both, and converts no values. Combine these files separately. "
        f"Only if {shown!r} is true of both files' values, {remedy}."
    )


def _is_same_position(position: list[Any], other: list[Any], tolerance: float) -> bool:
    value = value_from_json(position[0])
    units = position[1]
    other_value = value_from_json(other[0])
    other_units = other[1]
    if units and other_units and not is_same_unit(units, other_units):
        return False
    are_floats = isinstance(value, np.floating) and isinstance(other_value, np.floating)
    return is_same(value, other_value) or bool(are_floats and abs(value - other_value) <= tolerance)


def _shown(position: list[Any]) -> str:
    return f"{value_from_json(position[0])!s} {position[1]}".strip()


def check_against_history(schema: Schema, url: str, table: FileTable, reader: Reader) -> None:
    """Raise Mismatch if a setting hides a change that a comparison of the active files' records would not show.

    `set_attrs` was given for what the files said then. So a text that it replaces must be that of every file that the
    table has held. Records of catalog formats 1 and 2 lack the originals, and one of their files is scanned for them.
    """
    differences: dict[str, Difference] = {}
    for path, originals in originals_by_path(schema).items():
        document = json.loads(originals)
        is_replacing = any(old != new for old, new in document.get("replaced", {}).values())
        earlier = _recorded_replacements(path, table) if is_replacing else []
        if is_replacing or document.keys() - {"replaced"}:
            earlier += _rescanned(path, table, reader)
        for known, file in earlier:
            if known != originals:
                for difference in hidden_differences(schema, path, url, known, table.url(file), table.settings):
                    differences.setdefault(path, difference)
    if differences:
        raise Mismatch.of(*differences.values())


def _recorded_replacements(path: str, table: FileTable) -> list[tuple[str, int]]:
    """Return what `set_attrs` has replaced in a variable, in active files and others, each with one such file."""
    replacements = []
    for number, schema in table.all_schemas.items():
        originals = originals_by_path(schema).get(path)
        if originals:
            replaced = json.loads(originals).get("replaced", {})
            replacements.append((dumps({"replaced": replaced}), int(np.argmax(table.schemas == number))))
    return replacements


def _rescanned(path: str, table: FileTable, reader: Reader) -> list[tuple[str, int]]:
    """Return a variable's originals in one active file, unless the record of any such file has them."""
    types = {number: _types(schema).get(path) for number, schema in table.active_schemas.items()}
    holders = {number: decoded for number, decoded in types.items() if decoded}
    if not holders or any(decoded.quantity is not None for decoded in holders.values()):
        return []
    files = table.active[np.isin(table.schemas[table.active], list(holders))]
    for file in (int(files[0]), int(files[-1])):  # the first may have been deleted
        scan = _scan_again(file, table, reader)
        if scan is not None and path in scan.arrays:
            with suppress(ReadError):
                attrs = attrs_with_originals(scan.source, scan.arrays[path], reader, table.settings)
                return [(attrs.get(ORIGINALS, ""), file)]
    units = next(iter(holders.values())).units  # with nothing to show that they were replaced
    replaced: Mapping[str, Any] = {"units": [units, units]} if units else {}
    return [(dumps({"replaced": replaced}), int(files[0]))]


def _scan_again(file: int, table: FileTable, reader: Reader) -> Scan | None:
    """Scan a file under the table's settings. Return None if it is no longer the file that was recorded."""
    if not isinstance(reader.storage, Storage):
        return None
    url = table.url(file)
    scans = _rescans.setdefault(reader, {})
    if url not in scans:
        scans[url] = None
        options = table.settings.scan_options
        scope = options.scope._replace(group=table.group_of(table.schema(table.schemas[file])))
        (record,) = table.records([file], tables=False)
        with suppress(ScanError, ReadError, OSError):
            reader.current_stamp(record.source)
            scans[url] = scan_file(url, reader.storage, options._replace(scope=scope, on_unsupported="skip"))
    return scans[url]
