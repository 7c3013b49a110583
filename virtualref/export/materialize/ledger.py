"""The record, beside each array of a copy, of what its shards are made of.

It is written *before* the shards, once those that it no longer describes are gone. Shards appear whole. So any shard
that exists is what the ledger says, wherever a run was killed, and nothing needs recording as shards are finished.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from virtualref.export.materialize.sharding import Shape, Sharding
from virtualref.export.materialize.survey import Survey
from virtualref.model.values import dumps

LEDGER = ".virtualref.json"  # inside the array's folder, where zarr never lists and so never warns of it
_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Ledger:
    path: str  # of the array in the copy
    form: str  # a hash of how values become a shard's bytes
    shape: Shape
    slabs: Mapping[str, str]  # the fingerprints of `Survey`. A slab with no pieces has none

    @classmethod
    def of(cls, path: str, sharding: Sharding, survey: Survey) -> "Ledger":
        document, presented = sharding.document, sharding.presented
        form = [document[key] for key in ("data_type", "chunk_grid", "codecs")]
        digest = hashlib.sha256(dumps([_FORMAT, form, presented.packing.key, presented.source.pieces.axes]).encode())
        slabs = {_name(slab): f"{fingerprint:x}" for slab, fingerprint in sorted(survey.fingerprints.items())}
        return cls(path, digest.hexdigest()[:24], sharding.shape, slabs)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ledger | None":
        """None for anything but a ledger."""
        try:
            document = json.loads(data)
            return cls(document["path"], document["form"], tuple(map(int, document["shape"])), dict(document["slabs"]))
        except (ValueError, KeyError, TypeError):
            return None

    def to_bytes(self) -> bytes:
        return dumps({"path": self.path, "form": self.form, "shape": self.shape, "slabs": self.slabs}).encode()

    def unchanged_since(self, old: "Ledger | None", sharding: Sharding) -> np.ndarray:
        """For each shard, whether both ledgers give it the same bytes."""
        if old is None or old.form != self.form:
            return np.zeros(sharding.counts, bool)
        same, axes = np.ones(sharding.counts, bool), sharding.presented.source.pieces.axes
        for axis, (before, now) in enumerate(zip(old.shape, self.shape, strict=True)):
            if before != now:
                same[(slice(None),) * axis + (slice(min(before, now) // sharding.shards[axis], None),)] = False
        for slab in np.ndindex(*(sharding.counts[axis] for axis in axes)):
            if old.slabs.get(_name(slab)) != self.slabs.get(_name(slab)):
                same[slab_key(slab, sharding)] = False
        return same


def slab_key(slab: Shape, sharding: Sharding) -> tuple[int | slice, ...]:
    """Selects a slab's shards from the grid of all."""
    numbers = dict(zip(sharding.presented.source.pieces.axes, slab, strict=True))
    return tuple(numbers.get(axis, slice(None)) for axis in range(len(sharding.shape)))


def _name(slab: Shape) -> str:
    return ",".join(map(str, slab))
