"""What a shard is made of: parts of stored arrays, and the files that they come from.

The digests here are stored in every copy. A change to what they cover, or to how that is encoded, makes all copies
write their shards again, so it needs a new `ledger.FORMAT`.
"""

import hashlib
import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import redact
from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.model.cf import CommonType
from virtualref.model.chunks import StoreObject
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.pieces import Piece
from virtualref.model.source import Stamp
from virtualref.model.stored import StoredArray
from virtualref.model.values import dtype_to_json, dumps, native
from virtualref.storage import urls
from virtualref.zarr_spec.codecs import OWN_DECODER

HIDDEN_QUERY = "?***"  # in a recorded URL, this and a hash stand for the query
_DIGEST_LENGTH = 24
# Raise it when a format comes to work out other values from the same bytes, so that copies write those again.
_REVISION_OF_COMPUTED = 2


class SourceRecord(NamedTuple):
    """What a copy records of a source."""

    url: str  # see `recorded_url`. It is empty for values that the references held without naming a file
    size: int
    token: str  # as the dataset has recorded it
    checksum: str
    format: str
    # The token that the file had when it was read, if that was another and no checksum shows the bytes to be the same.
    token_when_read: str = ""

    @property
    def latest_stamp(self) -> Stamp:
        """The stamp that the file had when the copy was made from it."""
        return Stamp(self.size, self.token_when_read or self.token)

    def has_bytes_of(self, other: "SourceRecord") -> bool:
        """Return whether two records are of the same bytes. Without checksums, the file must be untouched."""
        if self.size != other.size:
            return False
        if self.checksum and other.checksum:
            return self.checksum == other.checksum
        return (self.url, self.token, self.token_when_read) == (other.url, other.token, other.token_when_read)


class SlabPart(NamedTuple):
    """The box of a copy's array that one piece fills within one slab."""

    start: Shape
    stop: Shape
    digest: str  # of all that turns the bytes of its sources into its values
    records: tuple[SourceRecord, ...]
    is_inline: bool  # whether the references hold its values, so that the digest covers them

    def has_values_of(self, other: "SlabPart") -> bool:
        """Return whether two parts put the same values in the same place."""
        if (self.start, self.stop, self.digest) != (other.start, other.stop, other.digest):
            return False
        if self.is_inline:
            return True
        if len(self.records) != len(other.records):
            return False
        return all(map(SourceRecord.has_bytes_of, self.records, other.records))


def recorded_url(url: str) -> str:
    """Return a URL as a ledger records it. Any query may hold a secret, so it is replaced by a hash."""
    if urls.is_local(url):
        return url
    public = redact(urls.without_query(url))
    if public == url:
        return url
    return public + HIDDEN_QUERY + _digest(url)


def parts_of(
    piece: Piece, records: tuple[SourceRecord, ...], sharding: ShardLayout
) -> Iterator[tuple[Shape, SlabPart]]:
    """Yield each slab that a piece reaches into, with the piece's part in it."""
    array = sharding.spec.source
    contents = _digest_of_contents(piece, array.common_type)
    is_inline = not piece.stored.table.sources(piece.source)
    for slab, start, stop in slabs_under(piece, sharding):
        window = piece.axis_map
        for axis in array.pieces.axes:
            window = window.window(axis, start[axis] - piece.origin[axis], 1, stop[axis] - start[axis])
        facts = {
            "contents": contents,
            "axes": window.axes,
            "start": window.start,
            "steps": window.steps,
            "picks": window.picks,
        }
        yield slab, SlabPart(start, stop, _digest(facts), records, is_inline)


def slabs_under(piece: Piece, sharding: ShardLayout) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Yield each slab that a piece reaches into, with the start and the stop of the box that they share.

    A *slab* is all the shards at one position along the combined axes. They are made of the same pieces.
    """
    axes = sharding.combined_axes
    end = [origin + length for origin, length in zip(piece.origin, piece.shape, strict=True)]
    sizes = sharding.shards
    reached = [range(piece.origin[axis] // sizes[axis], -(-end[axis] // sizes[axis])) for axis in axes]
    for slab in itertools.product(*reached):
        start = list(piece.origin)
        stop = list(end)
        for axis, number in zip(axes, slab, strict=True):
            start[axis] = max(start[axis], number * sizes[axis])
            stop[axis] = min(stop[axis], (number + 1) * sizes[axis])
        yield slab, tuple(start), tuple(stop)


def _digest_of_contents(piece: Piece, common_type: CommonType | None) -> str:
    """Hash where the chunks of a piece's stored array lie in its sources, and how they are decoded."""
    stored = piece.stored
    table = stored.table
    facts = {
        "layout": stored.layout.storage_to_json(),
        "decoding": _describe_decoding(common_type, stored.layout.dtype, stored.layout.encoding),
        "shape": stored.shape,
        "extent": stored.extent,
        "padding": stored.padding.hex(),
        "characters": piece.characters,
        "objects": [[item.key, item.size] for item in table.objects if isinstance(item, StoreObject)],
        "chunks": len(table),
    }
    if is_computed(stored):
        facts["revision"] = _REVISION_OF_COMPUTED
    digest = hashlib.sha256(dumps(facts).encode())
    for column in (table.index, table.offset, table.nbytes, table.filter_mask, table.place):
        digest.update(b"-" if column is None else b"+" + column.astype("<i8", copy=False).tobytes())
    digest.update(table.inline)
    return digest.hexdigest()


def is_computed(stored: StoredArray) -> bool:
    """Return whether a format computes an array from a few inlined bytes, as GRIB does for latitudes."""
    return stored.table.is_inline and any(step.id == OWN_DECODER for step in stored.layout.filters)


def _describe_decoding(common_type: CommonType | None, dtype: np.dtype, encoding: Encoding) -> dict[str, Any] | None:
    """Return the facts that decide how stored values are decoded, or None if they stay as they are."""
    if common_type is None or is_raw(common_type, dtype, encoding):
        return None
    facts: dict[str, Any] = {"encoding": encoding.key, "dtype": dtype_to_json(common_type.dtype)}
    if (times := common_type.time_units) is not None:
        facts |= {"calendar": times.calendar, "unit": times.unit, "epoch": times.epoch, "cftime": times.cftime}
    return facts


@lru_cache(maxsize=256)
def is_raw(common_type: CommonType, dtype: np.dtype, encoding: Encoding) -> bool:
    """Return whether decoding leaves the stored values as they are, as for floats whose variable gains a gap."""
    masks_only_nan = all(
        name in MASKS and isinstance(value, float | np.floating) and np.isnan(value)
        for name, value in encoding.attrs.items()
    )
    return dtype.kind == "f" and common_type.dtype == native(dtype) and masks_only_nan


def _digest(facts: object) -> str:
    """Return a short hash of a JSON value."""
    return hashlib.sha256(dumps(facts).encode()).hexdigest()[:_DIGEST_LENGTH]
