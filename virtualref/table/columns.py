"""URLs, labels and cells as they are stored in the columns of a ledger."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from virtualref.model.chunks import Ints
from virtualref.model.values import dumps
from virtualref.table.cells import Cells, Region
from virtualref.table.records import Decision, Dormant, FileRecord

REMAPPED = "is_remapped"  # a column that only a table in memory has


def url_to_bytes(url: str) -> bytes:
    """A file's name need not be valid UTF-8."""
    return url.encode(errors="surrogateescape")


def url_from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def to_bits(labels: np.ndarray | None) -> Ints:
    """Floats are stored as their bits, so that one column serves for all numbers and times. Text has another."""
    if labels is None or labels.dtype == object:
        return np.empty(0, np.int64)
    return labels.astype(np.float64).view(np.int64) if labels.dtype.kind == "f" else labels.astype(np.int64, copy=False)


def from_bits(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (bits.view(np.float64) if dtype.kind == "f" else bits).astype(dtype, copy=False)


def dump_boxes(cells: Cells) -> str:
    """All but the priorities and the file's lengths, so that many files have the same text."""
    absent = {path: np.flatnonzero(mask).tolist() for path, mask in cells.absent.items() if mask.any()}
    is_whole = cells.priority.size == 1 and not absent
    return "" if is_whole else dumps({"edges": [edges[1:-1].tolist() for edges in cells.edges], "absent": absent})


def load_cells(boxes: str, lengths: Sequence[int], priorities: ArrayLike) -> Cells:
    document = json.loads(boxes) if boxes else {"edges": [[]] * len(lengths), "absent": {}}
    edges = tuple(np.array([0, *inner, length]) for inner, length in zip(document["edges"], lengths, strict=True))
    priority = np.array(priorities, np.int32).reshape([len(along) - 1 for along in edges])
    numbers = np.arange(priority.size).reshape(priority.shape)
    return Cells(edges, priority, {path: np.isin(numbers, some) for path, some in document["absent"].items()})


def dump_decisions(record: FileRecord) -> str:
    """Encode a record's decisions, as runs that share their variables, with its dormant ones and its retired labels."""
    if not (record.decisions or record.dormant or record.retired):
        return ""
    runs = []
    for variables, run in groupby(record.decisions, key=attrgetter("variables")):
        parts = [[item.region.start, item.region.stop, _joined(item.digests), item.priority] for item in run]
        runs.append({"variables": variables, "parts": parts})
    dormant = [
        [keys, reason, decision.variables, _joined(decision.digests), decision.priority]
        for keys, reason, decision in record.dormant
    ]
    return dumps({"runs": runs, "dormant": dormant, "retired": record.retired})


def with_loaded_decisions(record: FileRecord, text: str) -> FileRecord:
    if not text:
        return record
    document = json.loads(text)
    decisions = tuple(
        Decision(Region(tuple(start), tuple(stop)), tuple(run["variables"]), _split(digests), priority)
        for run in document["runs"]
        for start, stop, digests, priority in run["parts"]
    )
    dormant = tuple(
        Dormant(tuple(keys), reason, Decision(Region((), ()), tuple(variables), _split(digests), priority))
        for keys, reason, variables, digests, priority in document["dormant"]
    )
    retired = tuple((axis, key) for axis, key in document["retired"])
    return replace(record, decisions=decisions, dormant=dormant, retired=retired)


def _joined(digests: tuple[str, ...] | None) -> str | None:
    return None if digests is None else " ".join(digests)


def _split(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(text.split())


def to_lists(parts: Sequence[Any], kind: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.int32)
    filled = [part for part in parts if len(part)]
    return pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(filled) if filled else [], kind))


def from_lists(column: pa.Array) -> tuple[Ints, np.ndarray]:
    """Where each list starts, with the end last; and all their items."""
    offsets = column.offsets.to_numpy()
    return offsets - offsets[0] if offsets[0] else offsets, column.flatten().to_numpy(zero_copy_only=False)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
