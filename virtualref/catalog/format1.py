"""What catalog format 1 stored, as format 2 has it. Packs of both formats lie side by side in one catalog."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from virtualref.formats.fingerprints import Fingerprint, header_of, to_text
from virtualref.model.dimensions import coordinates_by_name
from virtualref.model.grid import ranges
from virtualref.model.layout import Encoding, Layout
from virtualref.model.times import GREGORIAN, UNSEEN
from virtualref.table.cells import Cells
from virtualref.table.columns import dump_boxes, from_lists, with_column


def upgrade_schema(document: dict[str, Any]) -> dict[str, Any]:
    variables = document["variables"]
    shapes = {path: SimpleNamespace(dims=tuple(v["dims"]), shape=tuple(v["shape"])) for path, v in variables.items()}
    for path, variable in variables.items():
        del variable["digest"]
        variable |= {"coordinates": coordinates_by_name(path, shapes), "omits_fill": True, "own_lengths": ()}
        time_units = variable["kind"][2]
        if time_units and time_units[0] in GREGORIAN and time_units[1] == "ns" and variable["home"] == "tables":
            time_units[1] = UNSEEN  # times that are not inline were not read
    for decoded in (*(variable["kind"] for variable in variables.values()), *filter(None, document["label_kinds"])):
        decoded.append(None)  # its meaning was not recorded
    return {**document, "group": document["scope"][0], "knows_dropped": False, "widens_labels": False}


def upgrade_ledger(ledger: pa.Table, names: Sequence[str] | None) -> pa.Table:
    """Add the columns that format 2 brought, as far as they are among `names`. None stands for all names.

    Whoever asks for `boxes` asks for the ranks and the labels too.
    """
    missing = set(("fingerprints", "boxes") if names is None else names) - set(ledger.column_names)
    if "fingerprints" in missing:  # null stands for "see `fingerprints`", which needs blobs of other packs
        ledger = ledger.append_column("fingerprints", pa.nulls(len(ledger), pa.string()))
    if "boxes" in missing:
        ledger = _with_boxes(ledger)
    return ledger


def _with_boxes(ledger: pa.Table) -> pa.Table:
    """Format 1 had a priority for each cell."""
    offsets, ranks = from_lists(ledger["ranks"].combine_chunks())
    ranks = ranks.copy()
    starts = offsets[:-1]
    counts = np.ones(len(ledger), np.int64)
    boxes = [""] * len(ledger)
    axes = [name.removeprefix("keys_") for name in ledger.column_names if name.startswith("keys_")]
    for row in np.flatnonzero(np.minimum.reduceat(ranks, starts) < np.maximum.reduceat(ranks, starts)).tolist():
        lengths = [len(ledger[f"keys_{axis}"][row]) + len(ledger[f"texts_{axis}"][row]) for axis in axes]
        own = ranks[offsets[row] : offsets[row + 1]]
        cells = Cells(tuple(np.arange(length + 1) for length in lengths), own.reshape(lengths), {}).joined()
        counts[row] = cells.priority.size
        boxes[row] = dump_boxes(cells)
        own[: counts[row]] = cells.priority.ravel()
    rows, numbers = ranges(counts)
    priorities = pa.ListArray.from_arrays(np.append(0, counts.cumsum()).astype(np.int32), ranks[starts[rows] + numbers])
    return with_column(ledger, "ranks", priorities).append_column(
        "boxes", pa.array(boxes, pa.string()).dictionary_encode()
    )


def fingerprints(schema_data: bytes, encodings: str) -> str:
    """The digests that a schema had for its static variables."""
    return _fingerprints(schema_data, encodings) if _digested(schema_data) else ""


@lru_cache(maxsize=1024)
def _digested(schema_data: bytes) -> list[tuple[int, str, dict[str, Any]]]:
    variables = json.loads(schema_data)["variables"].items()
    return [(line, path, variable) for line, (path, variable) in enumerate(variables) if variable["digest"]]


@lru_cache(maxsize=1024)
def _fingerprints(schema_data: bytes, encodings: str) -> str:
    found = {}
    lines = encodings.split("\n")
    for line, path, variable in _digested(schema_data):
        layout = replace(Layout.storage_from_json(variable["layout"]), encoding=Encoding(lines[line]))
        header = header_of(tuple(variable["dims"]), tuple(variable["shape"]), layout)
        found[path] = Fingerprint(variable["dataset"], header, variable["digest"])
    return to_text(found)
