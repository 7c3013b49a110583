"""Leaving out the fields that a file has more than once, as after a download that was appended twice."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from virtualref.formats.format import OpenFile
from virtualref.formats.grib.decoding import decode
from virtualref.formats.grib.keys import FieldKey
from virtualref.formats.grib.kinds import DescribedField


def without_repeats(fields: Sequence[DescribedField], opened: OpenFile) -> list[DescribedField]:
    """Return the fields in their order, without those whose labels and values equal those of an earlier field.

    Values are read only for fields that have the same labels and the same packing as another.
    """
    candidates: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for position, field in enumerate(fields):
        candidates[_get_description(field)].append(position)
    ends_with_bucket = {_get_window_end(field) for field in fields if field.start}
    repeats = set()
    for positions in candidates.values():
        first = fields[positions[0]]
        # NCEP sends a total since the run began, and a bucket that it empties every few hours. Until it first does so,
        # the two are identical, and GFS files have both.
        is_also_a_bucket = first.kind.has_buckets and _get_window_end(first) not in ends_with_bucket
        copies_to_keep = 2 if is_also_a_bucket else 1
        if len(positions) <= copies_to_keep:
            continue
        by_values = defaultdict(list)
        for position in positions:
            by_values[_hash_values(fields[position], opened)].append(position)
        for equal_positions in by_values.values():
            repeats.update(equal_positions[copies_to_keep:])
    return [field for position, field in enumerate(fields) if position not in repeats]


def _get_description(field: DescribedField) -> tuple[object, ...]:
    """Return everything that two fields must have in common before their values are worth comparing."""
    kind = field.kind
    labels = (field.time, field.start, field.step, field.number, *kind.positions.items())
    return kind.key, field.maker, kind.definition, field.grid.name, labels, field.field.packing


def _get_window_end(field: DescribedField) -> tuple[FieldKey, int, int]:
    """Return the key, time and step of a field, which a total shares with the bucket that ends when it does."""
    return field.kind.key, field.time, field.step


def _hash_values(field: DescribedField, opened: OpenFile) -> bytes:
    """Read a field and return a digest of its values, or of its bytes if it cannot be decoded."""
    (chunk,) = opened.read_ranges([(field.field.start, field.field.stop)])
    try:
        contents = decode(memoryview(chunk), **field.grid.decoder.settings).tobytes()
    except ValueError:  # such a field fails when it is read, and must not keep the others from being scanned
        contents = chunk
    return hashlib.sha256(contents).digest()
