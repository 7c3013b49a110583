"""The ledger: the record, beside each array of a copy, of what its shards are made of.

It is written *before* the shards, once the shards that it does not describe are emptied or gone. A shard appears whole
or not at all. So wherever a run was killed, any shard that is not empty is what the ledger says, and nothing needs to
be recorded as shards are finished.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtualref.export.materialize.parts import SlabPart, SourceRecord
from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.export.materialize.survey import ArraySurvey
from virtualref.model.values import dumps
from virtualref.zarr_spec.metadata import encode

LEDGER = ".virtualref.json"  # inside the array's folder, where zarr never lists and so never warns of it
FORMAT = 2  # for format 1, see `ledger1.py`

Slabs = Mapping[Shape, tuple[SlabPart, ...]]  # a slab that has no pieces has no entry


@dataclass(frozen=True, slots=True)
class CopyLedger:
    """What the shards of one array are made of."""

    path: str  # of the array in the copy
    form: str  # a hash of how values become a shard's bytes
    shape: Shape
    axes: tuple[int, ...]  # the axes along which the files are combined
    slabs: Slabs
    metadata: str  # the text of the array's `zarr.json`, which an unfinished copy does not have

    @classmethod
    def of(cls, path: str, sharding: ShardLayout, survey: ArraySurvey) -> "CopyLedger":
        """Return the ledger that describes a surveyed array of the dataset."""
        return cls(
            path=path,
            form=hash_form(sharding, FORMAT),
            shape=sharding.shape,
            axes=sharding.combined_axes,
            slabs=sorted_slabs(survey),
            metadata=encode(sharding.document).decode(),
        )

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "CopyLedger":
        """Parse a ledger. Raise ValueError, LookupError or TypeError unless it is a ledger of this format."""
        if document["format"] != FORMAT:
            raise ValueError(f"it has the format {document['format']}")
        return cls(
            path=document["path"],
            form=document["form"],
            shape=tuple(map(int, document["shape"])),
            axes=tuple(map(int, document["axes"])),
            slabs=slabs_from_json(document),
            metadata=document["metadata"],
        )

    def to_bytes(self) -> bytes:
        """Return the contents of the ledger's file."""
        document = {"format": FORMAT, "path": self.path, "form": self.form, "shape": self.shape, "axes": self.axes}
        return dumps({**document, **slabs_to_json(self.slabs), "metadata": self.metadata}).encode()

    def source_records(self) -> Iterator[SourceRecord]:
        """Yield the sources of each part. A source of several parts is yielded several times."""
        for parts in self.slabs.values():
            for part in parts:
                yield from part.records

    def shards_still_right(self, new: "CopyLedger", sharding: ShardLayout) -> np.ndarray:
        """Return a mask of the new ledger's shards, which is true where this ledger gives the same bytes."""
        if self.form != new.form:
            return np.zeros(sharding.counts, bool)

        def is_same(slab: Shape) -> bool:
            """Return whether both ledgers make a slab of the same values."""
            old_parts = self.slabs.get(slab, ())
            new_parts = new.slabs.get(slab, ())
            return len(old_parts) == len(new_parts) and all(map(SlabPart.has_values_of, old_parts, new_parts))

        return shards_in_same_slabs(self.shape, sharding, is_same)


def hash_form(sharding: ShardLayout, ledger_format: int) -> str:
    """Hash how the values of an array become the bytes of its shards."""
    spec = sharding.spec
    storage = [sharding.document[key] for key in ("data_type", "chunk_grid", "codecs")]
    facts = [ledger_format, storage, spec.packing.key, spec.source.pieces.axes]
    return hashlib.sha256(dumps(facts).encode()).hexdigest()[:24]


def shards_in_same_slabs(old_shape: Shape, sharding: ShardLayout, is_same: Callable[[Shape], bool]) -> np.ndarray:
    """Return a mask of the shards whose slab is the same, and through which the array's end has not moved."""
    same = np.ones(sharding.counts, bool)
    for axis, (before, after) in enumerate(zip(old_shape, sharding.shape, strict=True)):
        if before != after:
            first_changed = min(before, after) // sharding.shards[axis]
            np.moveaxis(same, axis, 0)[first_changed:] = False
    for slab in np.ndindex(*(sharding.counts[axis] for axis in sharding.combined_axes)):
        if not is_same(slab):
            same[slab_key(slab, sharding)] = False
    return same


def slab_key(slab: Shape, sharding: ShardLayout) -> tuple[int | slice, ...]:
    """Return the index that selects a slab's shards from the grid of all."""
    numbers = dict(zip(sharding.combined_axes, slab, strict=True))
    return tuple(numbers.get(axis, slice(None)) for axis in range(len(sharding.shape)))


def sorted_slabs(survey: ArraySurvey) -> Slabs:
    """Return a survey's parts by slab, in an order that does not depend on the order of the files."""
    return {slab: tuple(sorted(parts)) for slab, parts in sorted(survey.parts.items())}


def slabs_to_json(slabs: Slabs) -> dict[str, Any]:
    """Return slabs as JSON: a list of their sources, and a list of parts that refer to those by number."""
    numbers: dict[SourceRecord, int] = {}
    rows = []
    for slab, parts in slabs.items():
        for part in parts:
            sources = [numbers.setdefault(record, len(numbers)) for record in part.records]
            rows.append([slab, part.start, part.stop, part.digest, sources, part.is_inline])
    records = [
        [record.url, record.size, record.token, record.checksum, record.format, record.token_when_read]
        for record in numbers
    ]
    return {"sources": records, "parts": rows}


def slabs_from_json(document: Mapping[str, Any]) -> Slabs:
    """Parse the slabs that `slabs_to_json` has written."""
    records = [
        SourceRecord(url=url, size=size, token=token, checksum=checksum, format=name, token_when_read=when_read)
        for url, size, token, checksum, name, when_read in document["sources"]
    ]
    slabs: dict[Shape, list[SlabPart]] = {}
    for slab, start, stop, digest, sources, is_inline in document["parts"]:
        part_records = tuple(records[number] for number in sources)
        part = SlabPart(start=tuple(start), stop=tuple(stop), digest=digest, records=part_records, is_inline=is_inline)
        slabs.setdefault(tuple(slab), []).append(part)
    return {slab: tuple(parts) for slab, parts in slabs.items()}


def parse_json(data: bytes | None) -> Mapping[str, Any]:
    """Return the fields of a JSON object. Any other data, or None, gives an empty mapping."""
    try:
        document = json.loads(data or b"")
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}
