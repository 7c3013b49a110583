"""Ledgers of format 1, which have one hash for each slab and do not name their sources.

Such a copy may have outlived its sources, and then its shards cannot be written again. So the first update works out
the old hashes once more, and takes over each shard that they vouch for. What is hashed here must never change.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtualref.export.materialize.ledger import hash_form, shards_in_same_slabs
from virtualref.export.materialize.parts import is_computed, is_raw, slabs_under
from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.export.stamps import StampOutcome
from virtualref.model.axis_map import NEW
from virtualref.model.cf import CommonType
from virtualref.model.chunks import StoreObject
from virtualref.model.pieces import Piece
from virtualref.model.source import Source, Stamp
from virtualref.model.values import dumps


@dataclass(frozen=True, slots=True)
class Ledger1:
    """The hashes of the slabs of one array."""

    path: str
    form: str
    shape: Shape
    slabs: Mapping[str, str]  # by the slab's numbers, joined by commas

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Ledger1":
        """Parse a ledger. Raise ValueError, LookupError or TypeError unless it is a ledger of format 1."""
        return cls(document["path"], document["form"], tuple(map(int, document["shape"])), dict(document["slabs"]))

    def shards_still_right(self, sharding: ShardLayout, answers: Mapping[Source, StampOutcome]) -> np.ndarray:
        """Return a mask of the dataset's shards, which is true where this ledger gives the same bytes."""
        if self.form != hash_form(sharding, 1):
            return np.zeros(sharding.counts, bool)
        hashes = _hash_slabs(sharding, answers)

        def is_same(slab: Shape) -> bool:
            return self.slabs.get(",".join(map(str, slab))) == hashes.get(slab)

        return shards_in_same_slabs(self.shape, sharding, is_same)


def _hash_slabs(sharding: ShardLayout, answers: Mapping[Source, StampOutcome]) -> dict[Shape, str]:
    """Return the hash that format 1 gives each slab. It is a sum over the parts, so their order is irrelevant."""
    array = sharding.spec.source
    sums: Counter[Shape] = Counter()
    for piece in array.pieces:
        if not all(piece.shape):
            continue
        identities = [_identify(source, answers[source]) for source in piece.stored.table.sources(piece.source)]
        contents = [_hash_contents(piece, array.common_type), identities]
        firsts = _first_positions(piece)
        for slab, start, stop in slabs_under(piece, sharding):
            axes = zip(firsts, piece.origin, start, stop, strict=True)
            box = [(first + low - origin, low, high - low) for first, origin, low, high in axes]
            sums[slab] += int.from_bytes(hashlib.sha256(dumps([contents, box]).encode()).digest()[:12])
    return {slab: f"{total:x}" for slab, total in sums.items()}


def _identify(source: Source, answer: StampOutcome) -> tuple[str, int, str]:
    """Return a source's URL, size and token. They are those of its present stamp, if it has answered."""
    stamp = answer if isinstance(answer, Stamp) else source.stamp
    return source.url, stamp.size, stamp.token


def _first_positions(piece: Piece) -> list[int]:
    """Return where a piece begins in its stored array. Along an axis that runs backwards, that counts from the end."""
    along = piece.axis_map.along
    axes = zip(along(piece.axis_map.start, 0), along(piece.stored.shape, 1), piece.axis_map.steps, strict=True)
    return [length - 1 - start if step < 0 else start for start, length, step in axes]


def _hash_contents(piece: Piece, common_type: CommonType | None) -> str:
    """Hash where a piece's chunks lie in its sources and how they are decoded, as format 1 does."""
    stored = piece.stored
    layout = stored.layout
    table = stored.table
    axis_map = piece.axis_map
    decoding = None
    if common_type is not None and not is_raw(common_type, layout.dtype, layout.encoding):
        decoding = [_format_type(common_type), layout.encoding.key]
    keys = [[item.key, item.size] for item in table.objects if isinstance(item, StoreObject)]
    flipped = [axis for axis, step in enumerate(axis_map.steps) if step < 0]
    storage = [layout.storage_to_json(), decoding, stored.shape, stored.extent, axis_map.axes, flipped, keys]
    facts: list[Any] = [storage, stored.padding.hex()]
    facts += [axis for axis, step in enumerate(axis_map.steps) if not step and axis_map.shape[axis] > 1]
    has_all_axes = len(set(axis_map.axes) - {NEW}) == len(axis_map.start)
    if not (has_all_axes and set(axis_map.steps) <= {-1, 0, 1}):
        facts += [axis_map.steps, axis_map.start]
    facts += axis_map.picks
    digest = hashlib.sha256(dumps(facts).encode())
    for column in (table.index, table.offset, table.nbytes, table.filter_mask, table.place):
        digest.update(b"|" if column is None else column.tobytes())
    digest.update(table.inline)
    if is_computed(stored):  # copies of that time may have misplaced a GRIB grid, so they must not match
        digest.update(b"revised")
    return digest.hexdigest()


def _format_type(common_type: CommonType) -> str:
    """Return the text that stands for a common type in the hashes of format 1."""
    dtype = common_type.dtype
    name = dtype.name if dtype.kind in "biufc" else dtype.str.removeprefix("|")
    clock = "None"
    if (times := common_type.time_units) is not None:
        clock = f"Clock(calendar='{times.calendar}', unit='{times.unit}', epoch={times.epoch}, cftime={times.cftime})"
    return f"Target(dtype=dtype('{name}'), clock={clock})"
