"""Checking the values that an update would take out of a Zarr copy."""

from collections.abc import Collection, Mapping, Sequence

from virtualref.errors import Remedy, Wording
from virtualref.export.materialize.destination import Destination
from virtualref.export.materialize.earlier import open_earlier
from virtualref.export.materialize.ledger import CopyLedger, parse_json
from virtualref.export.materialize.losses import Replacement, unnamed_part
from virtualref.export.materialize.parts import SlabPart
from virtualref.export.materialize.sharding import Shape

_RECORD_THE_SOURCES = Remedy(
    "If an earlier release made the copy, first run materialize on the version of the catalog that it was made from (",
    Wording.either(python="load it with version=", command="--version"),
    "), which records its sources.",
)


def check_removals(
    destination: Destination, removals: Mapping[str, Collection[Shape]], replacement: Replacement
) -> None:
    """Raise ExportError if removing some shards from a copy could lose values.

    `removals` has the shards to remove, by array. An array of the copy that it does not name is removed whole.
    """
    removed = {}
    for path, shards in destination.shards.items():
        positions = [position for position in removals.get(path, shards) if shards[position].size]
        if positions:
            removed[path] = _recorded_parts_of_shards(destination, path, positions)
    if not removed:
        return
    names_its_sources = all(isinstance(ledger, CopyLedger) for ledger in destination.ledgers.values())
    replacement.check_no_loss(
        removed,
        open_earlier(destination),
        is_foreign=not replacement.shares_a_source(destination.source_records()),
        unnamed_remedies=[] if names_its_sources else [_RECORD_THE_SOURCES],
    )


def _recorded_parts_of_shards(
    destination: Destination, path: str, positions: Sequence[Shape]
) -> list[Sequence[SlabPart]]:
    """Return the parts that the ledger records for each distinct slab that the given shards lie in.

    The ledger of an earlier release records no parts, so it gives one part of unknown origin for each shard.
    """
    ledger = destination.ledgers[path]
    if isinstance(ledger, CopyLedger):
        slabs = {tuple(position[axis] for axis in ledger.axes) for position in positions}
        return [ledger.slabs.get(slab, ()) for slab in sorted(slabs)]
    metadata = parse_json(destination.array_metadata(path))
    lengths = metadata["chunk_grid"]["configuration"]["chunk_shape"] if metadata else ledger.shape
    parts: list[Sequence[SlabPart]] = []
    for position in positions:
        start = tuple(number * length for number, length in zip(position, lengths, strict=True))
        stop = tuple(first + length for first, length in zip(start, lengths, strict=True))
        parts.append([unnamed_part(start, stop)])
    return parts
