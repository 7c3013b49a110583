"""Hashes of the values that a file shares with other files.

A shared variable, such as a large latitude field, must be equal in all files. Equal hashes spare an append the
comparison by value. They are also checked where a file is known only by its scan, as under `remap`.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from virtualref.errors import ReadError
from virtualref.formats.imported import IMPORTED
from virtualref.model.layout import Layout
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray, split_path
from virtualref.model.values import dumps, native
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError


class Fingerprint(NamedTuple):
    dataset: str  # the array's path in its file
    header: str  # hashed before the values, so that equal digests mean the same values, the same way round
    digest: str

    @classmethod
    def of(cls, source: Source, array: StoredArray, reader: Reader, header: str = "") -> "Fingerprint":
        """Raises SparseError or ReadError."""
        layout = array.layout
        header = header or header_of(array.dims, array.shape, array.layout, array.fixed)
        digest = hashlib.sha256(header.encode())
        if not len(array.table) and array.extent is None:
            digest.update(layout.fill_value.astype(native(layout.dtype)).tobytes() + b"unwritten")
        else:
            for block in reader.read_piece(VirtualArray.whole(array.dataset, source, array)):
                digest.update(block.tobytes())
        return cls(array.dataset, header, digest.hexdigest()[:24])


def fingerprint_of(source: Source, array: StoredArray, reader: Reader) -> Fingerprint | None:
    """None where a later scan could not confirm it: references may give another fill, or name files out of reach."""
    if source.format != IMPORTED:
        return Fingerprint.of(source, array, reader)
    with suppress(ReadError):
        return Fingerprint.of(source, array, reader) if len(array.table) else None
    return None


def header_of(dims: tuple[str, ...], shape: tuple[int, ...], layout: Layout, fixed: Sequence[object] = ()) -> str:
    return f"{dims} {shape} {native(layout.dtype)} {layout.encoding.key}{fixed or ''}"


def to_text(fingerprints: Mapping[str, Fingerprint]) -> str:
    """As `Source.fingerprints` holds them, by the variable's path."""
    document = {path: [item.dataset, item.header, item.digest] for path, item in fingerprints.items()}
    return dumps(document) if document else ""


@lru_cache(maxsize=256)
def from_text(text: str) -> Mapping[str, Fingerprint]:
    return {
        path: Fingerprint(dataset=dataset, header=header, digest=digest)
        for path, (dataset, header, digest) in json.loads(text or "{}").items()
    }


def still_hold(recorded: Source, now: Source, arrays: Iterable[StoredArray], reader: Reader) -> bool:
    """Whether the `arrays` of a new scan have the recorded values. Imported references know only bare names."""
    by_path = {array.dataset: array for array in arrays}
    for known in from_text(recorded.fingerprints).values():
        named = [array for path, array in by_path.items() if split_path(path)[1] == split_path(known.dataset)[1]]
        candidates = [by_path[known.dataset]] if known.dataset in by_path else named
        try:
            if not any(Fingerprint.of(now, one, reader, known.header).digest == known.digest for one in candidates):
                return False
        except SparseError:
            return False
    return True
