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
from virtualref.model.layout import Layout
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray, split_path
from virtualref.model.values import dumps, native
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError


class Fingerprint(NamedTuple):
    """A hash of the stored values of one array in one file.

    Attributes
    ----------
    dataset
        The array's path in its file.
    header
        The array's dimensions, shape, type and encoding as text. It is hashed before the values, so that equal digests
        mean the same values, the same way round.
    digest
        The hash.
    """

    dataset: str
    header: str
    digest: str

    @classmethod
    def of(cls, source: Source, array: StoredArray, reader: Reader, header: str = "") -> "Fingerprint":
        """Read an array and return its fingerprint. Raise ReadError, or SparseError if too little of it is written.

        `header` is hashed in place of the array's own, so that the result can be compared with a recorded one.
        """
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
    """Return an array's fingerprint, or None if the array is imported and a later scan could not confirm it.

    Imported references may give another fill value than the file has, or may name files that are out of reach.
    """
    if source.was_scanned:
        return Fingerprint.of(source, array, reader)
    with suppress(ReadError):
        return Fingerprint.of(source, array, reader) if len(array.table) else None
    return None


def header_of(dims: tuple[str, ...], shape: tuple[int, ...], layout: Layout, fixed: Sequence[object] = ()) -> str:
    """Return the `Fingerprint.header` of an array. `fixed` are the positions that `isel` takes of it."""
    return f"{dims} {shape} {native(layout.dtype)} {layout.encoding.key}{fixed or ''}"


def to_text(fingerprints: Mapping[str, Fingerprint]) -> str:
    """Return the text for `Source.fingerprints`, given the fingerprints by the paths of their variables."""
    document = {path: [item.dataset, item.header, item.digest] for path, item in fingerprints.items()}
    return dumps(document) if document else ""


@lru_cache(maxsize=256)
def from_text(text: str) -> Mapping[str, Fingerprint]:
    """Read the text of `Source.fingerprints`, and return the fingerprints by the paths of their variables."""
    return {
        path: Fingerprint(dataset=dataset, header=header, digest=digest)
        for path, (dataset, header, digest) in json.loads(text or "{}").items()
    }


def still_hold(recorded: Source, now: Source, arrays: Iterable[StoredArray], reader: Reader) -> bool:
    """Return whether the `arrays` of a new scan, whose source is `now`, have all the `recorded` fingerprints."""
    by_path = {array.dataset: array for array in arrays}
    for expected in from_text(recorded.fingerprints).values():
        if expected.dataset in by_path:
            candidates = [by_path[expected.dataset]]
        else:  # imported references know only bare names
            name = split_path(expected.dataset)[1]
            candidates = [array for path, array in by_path.items() if split_path(path)[1] == name]
        digests = (Fingerprint.of(now, array, reader, expected.header).digest for array in candidates)
        try:
            if expected.digest not in digests:
                return False
        except SparseError:
            return False
    return True
