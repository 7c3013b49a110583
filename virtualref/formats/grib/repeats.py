"""Leaving out the fields that a file has more than once, as after a download that was appended twice."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from virtualref.formats.format import OpenFile
from virtualref.formats.grib.decoding import decode
from virtualref.formats.grib.keys import FieldKey
from virtualref.formats.grib.kinds import DescribedField


def without_repeats(fields: Sequence[DescribedField], opened: OpenFile) -> list[DescribedField]:
    """Return the fields in their order, without those whose labels and values equal an earlier one's.

    Only fields with the same labels and the same packing are read.
    """
    candidates: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for position, field in enumerate(fields):
        candidates[_description(field)].append(position)
    with_bucket = {_window_end(field) for field in fields if field.start}
    repeats = set()
    for positions in candidates.values():
        first = fields[positions[0]]
        # Until NCEP first empties its bucket, that equals the total since the run began. GFS files have both.
        is_also_a_bucket = first.kind.has_buckets and _window_end(first) not in with_bucket
        wanted = 2 if is_also_a_bucket else 1
        if len(positions) <= wanted:
            continue
        by_values = defaultdict(list)
        for position in positions:
            by_values[_hash_of_values(fields[position], opened)].append(position)
        for equal in by_values.values():
            repeats.update(equal[wanted:])
    return [field for position, field in enumerate(fields) if position not in repeats]


def _description(field: DescribedField) -> tuple[object, ...]:
    kind = field.kind
    labels = (field.time, field.start, field.step, field.number, *kind.positions.items())
    return kind.key, field.maker, kind.definition, field.grid.name, labels, field.field.packing


def _window_end(field: DescribedField) -> tuple[FieldKey, int, int]:
    return field.kind.key, field.time, field.step


def _hash_of_values(field: DescribedField, opened: OpenFile) -> bytes:
    (chunk,) = opened.read_ranges([(field.field.start, field.field.stop)])
    try:
        contents = decode(memoryview(chunk), **field.grid.decoder.settings).tobytes()
    except ValueError:  # a field that cannot be decoded fails when it is read, and does not keep the others out
        contents = chunk
    return hashlib.sha256(contents).digest()
