"""What catalog format 1 stored, as format 2 has it. Rows of both formats lie side by side in one ledger."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from virtualref.formats.fingerprints import Fingerprint, header_of, to_text
from virtualref.model.dimensions import coordinates_by_name
from virtualref.model.layout import Encoding, Layout
from virtualref.model.times import GREGORIAN, UNSEEN


def upgrade_form(document: dict[str, Any]) -> dict[str, Any]:
    variables = document["variables"]
    shapes = {path: SimpleNamespace(dims=tuple(v["dims"]), shape=tuple(v["shape"])) for path, v in variables.items()}
    for path, variable in variables.items():
        del variable["digest"]
        variable["coordinates"] = coordinates_by_name(path, shapes)
        time_units = variable["kind"][2]
        if time_units and time_units[0] in GREGORIAN and time_units[1] == "ns" and variable["home"] == "tables":
            time_units[1] = UNSEEN  # times that are held by reference were not read
    for decoded in (*(variable["kind"] for variable in variables.values()), *filter(None, document["label_kinds"])):
        decoded.append(None)  # its meaning was not recorded
    return {**document, "version": 1, "group": document["scope"][0]}


def upgrade_ledger(ledger: pa.Table, names: Sequence[str] | None) -> pa.Table:
    """Some columns, or all, of which `fingerprints` may be absent. It is the last, and null stands for format 1."""
    if "fingerprints" in ledger.column_names or (names is not None and "fingerprints" not in names):
        return ledger
    return ledger.append_column("fingerprints", pa.nulls(len(ledger), pa.string()))


def fingerprints(schema_data: bytes, encodings: str) -> str:
    """The digests that a form had for its static variables."""
    return _fingerprints(schema_data, encodings) if _digested(schema_data) else ""


@lru_cache(maxsize=1024)
def _digested(schema_data: bytes) -> list[tuple[int, str, dict[str, Any]]]:
    variables = json.loads(schema_data)["variables"].items()
    return [(line, path, variable) for line, (path, variable) in enumerate(variables) if variable["digest"]]


@lru_cache(maxsize=1024)
def _fingerprints(schema_data: bytes, encodings: str) -> str:
    found, lines = {}, encodings.split("\n")
    for line, path, variable in _digested(schema_data):
        layout = replace(Layout.storage_from_json(variable["layout"]), encoding=Encoding(lines[line]))
        header = header_of(tuple(variable["dims"]), tuple(variable["shape"]), layout)
        found[path] = Fingerprint(variable["dataset"], header, variable["digest"])
    return to_text(found)
