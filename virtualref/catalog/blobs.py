"""Schemas, templates and chunk tables as the bytes that a catalog stores."""

import base64
import json
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from virtualref.catalog import format1
from virtualref.concat.records import FileRecord, PackedTables
from virtualref.concat.schema import Home, Schema, Variable
from virtualref.concat.template import Pinned, Template
from virtualref.model.cf import DecodedType
from virtualref.model.layout import Layout
from virtualref.model.source import Scope
from virtualref.model.values import attrs_from_json, attrs_to_json, dumps


def dump_schema(schema: Schema) -> bytes:
    document = {"version": 2, **vars(schema)}
    document["variables"] = {path: _variable_to_json(variable) for path, variable in schema.variables.items()}
    document["label_kinds"] = [decoded and decoded.to_json() for decoded in document.pop("label_types")]
    return dumps(document).encode()


@lru_cache(maxsize=1024)
def load_schema(data: bytes) -> Schema:
    document = json.loads(data)
    document = document if document.pop("version", None) else format1.upgrade_schema(document)
    parsed: dict[str, Any] = {
        "scope": Scope(document["scope"][0], tuple(document["scope"][1]), *document["scope"][2:]),
        "variables": {path: _variable_from_json(variable) for path, variable in document["variables"].items()},
        "label_types": tuple(decoded and DecodedType.from_json(decoded) for decoded in document.pop("label_kinds")),
    }
    return Schema(**_with_tuples(document) | parsed)


def _variable_to_json(variable: Variable) -> dict[str, Any]:
    document = variable._asdict()
    document |= {"layout": variable.layout.storage_to_json(), "padding": base64.b64encode(variable.padding).decode()}
    document["kind"] = document.pop("type").to_json()
    return {name: value for name, value in document.items() if name != "keys" or value}


def _variable_from_json(document: dict[str, Any]) -> Variable:
    parsed: dict[str, Any] = {
        "layout": Layout.storage_from_json(document["layout"]),
        "padding": base64.b64decode(document["padding"]),
        "type": DecodedType.from_json(document.pop("kind")),
        "fixed": tuple(map(tuple, document.get("fixed", ()))),
        "is_recoded": document.get("is_recoded", False),
        "keys": tuple(document.get("keys", ())),
        "own_lengths": tuple(map(tuple, document["own_lengths"])),
    }
    return Variable(**_with_tuples(document) | parsed)


def _with_tuples(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in document.items()}


def dump_template(template: Template) -> bytes:
    document = {
        "variables": {path: [pinned.dims, attrs_to_json(pinned.attrs)] for path, pinned in template.variables.items()},
        "groups": {path: attrs_to_json(attrs) for path, attrs in template.groups.items()},
        "directions": template.directions,
        "labels": {dim: attrs_to_json(attrs) for dim, attrs in template.labels.items()},
    }
    return dumps(document).encode()


def load_template(data: bytes) -> Template:
    document = json.loads(data)
    return Template(
        {path: Pinned(tuple(dims), attrs_from_json(attrs)) for path, (dims, attrs) in document["variables"].items()},
        {path: attrs_from_json(attrs) for path, attrs in document["groups"].items()},
        document["directions"],
        {dim: attrs_from_json(attrs) for dim, attrs in document["labels"].items()},
    )


@dataclass(frozen=True, slots=True, eq=False)
class Bundles(PackedTables):
    """The chunk tables of one file by path, each parsed when it is asked for."""

    schema: Schema
    by_home: Mapping[Home, Any]  # bytes, or None where they were not loaded

    def bytes_of(self, path: str) -> bytes:
        return table_in(self.by_home[self.schema.variables[path].home], positions(self.schema)[path][1])

    def __iter__(self) -> Iterator[str]:
        return iter(self.schema.variables)

    def __len__(self) -> int:
        return len(self.schema.variables)


def table_in(bundle: bytes, slot: int) -> bytes:
    start, stop = struct.unpack_from("<2Q", bundle, 8 * slot)
    return bundle[start:stop]


def dump_bundle(record: FileRecord, home: Home) -> bytes:
    """The offset of each chunk table of that home and of the end, then the tables."""
    if isinstance(record.tables, Bundles):
        return bytes(record.tables.by_home[home])
    parts = [record.tables[path].to_bytes() for path, one in record.schema.variables.items() if one.home == home]
    offsets = accumulate(map(len, parts), initial=8 * (len(parts) + 1))
    return b"".join([struct.pack(f"<{len(parts) + 1}Q", *offsets), *parts])


@lru_cache(maxsize=1024)
def positions(schema: Schema) -> dict[str, tuple[int, int]]:
    """Each variable's line in a file's `encodings`, and its slot in its bundle."""
    counts, found = Counter[Home](), {}
    for line, (path, variable) in enumerate(schema.variables.items()):
        found[path] = (line, counts[variable.home])
        counts[variable.home] += 1
    return found
