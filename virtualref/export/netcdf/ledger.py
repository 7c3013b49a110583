"""The record of a netCDF copy's sources, which decides whether the copy may be replaced.

It follows the end of the HDF5 file, where no reader looks. An attribute would show in the dataset. HDF5 also cuts the
record off when another program changes the file, and the file is then no longer taken for a mere copy.
"""

import json
import os
import struct
import zlib
from collections.abc import Mapping
from typing import BinaryIO

from virtualref.errors import ExportError, Remedy, ScanError
from virtualref.export.destinations import data_format_at
from virtualref.export.materialize.comparison import groups_of
from virtualref.export.materialize.ledger import FORMAT, Slabs, slabs_from_json, slabs_to_json
from virtualref.export.materialize.losses import Removed, Replacement, unnamed_part
from virtualref.export.remedies import ALLOW_LOSS
from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.model.source import Scope
from virtualref.model.values import dumps
from virtualref.model.virtual import Group
from virtualref.storage import Storage

_SIGNATURE = f"virtualref sources {FORMAT}".encode()
_FOOTER = struct.Struct(f"<Q{len(_SIGNATURE)}s")  # the length of the record before it, and the signature


def append_ledger(file: BinaryIO, slabs: Mapping[str, Slabs]) -> None:
    """Append the record of each array's slabs to a finished netCDF file."""
    record = zlib.compress(dumps({path: slabs_to_json(parts) for path, parts in slabs.items()}).encode())
    file.seek(0, os.SEEK_END)
    file.write(record + _FOOTER.pack(len(record), _SIGNATURE))


def check_replaceable(replacement: Replacement, storage: Storage) -> None:
    """Raise ExportError if a data file is in the way, and may hold the only copy of some values."""
    url = replacement.url
    if data_format_at(url, storage) is None:
        return
    try:
        scan = scan_file(url, storage, ScanOptions(Scope(), "raise"))
    except ScanError as error:
        raise ExportError(
            f"cannot write {url}: it is a data file whose values cannot be checked. Nothing was changed.",
            code="invalid-destination",
            facts={"destination": url},
            details=[error.cause],
            remedies=[
                *error.remedies,
                Remedy("To keep the file, choose another path."),
                Remedy("To replace it, pass ", ALLOW_LOSS, ".", loses=True),
            ],
        ) from error
    root = Group.of_scan(scan)
    old = groups_of(root, reader_for(storage))
    removed: Removed
    slabs = read_ledger(url, storage, scan.source.stamp.size)
    if slabs is not None:
        removed = {path: list(parts.values()) for path, parts in slabs.items()}
    else:
        arrays = root.all_arrays().items()
        removed = {path: [[unnamed_part((0,) * len(array.shape), array.shape)]] for path, array in arrays}
    replacement.check_no_loss(removed, old)


def read_ledger(url: str, storage: Storage, size: int) -> dict[str, Slabs] | None:
    """Return the record at the end of a file of `size` bytes, by array, or None if it has none."""
    end = size - _FOOTER.size
    if end < 0:
        return None
    (footer,), _ = storage.read_ranges(url, [(end, size)])
    length, signature = _FOOTER.unpack(footer)
    if signature != _SIGNATURE or length > end:
        return None
    (record,), _ = storage.read_ranges(url, [(end - length, end)])
    try:
        return {path: slabs_from_json(document) for path, document in json.loads(zlib.decompress(record)).items()}
    except (zlib.error, ValueError, LookupError, TypeError):
        return None
