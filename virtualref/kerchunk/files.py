"""Telling Kerchunk's JSON files and parquet folders from anything else at a URL."""

import codecs
import json
from contextlib import suppress

from virtualref.kerchunk.documents import COMPRESSIONS, naming, parse_json
from virtualref.kerchunk.importer import Stored, importing
from virtualref.storage import Storage, urls

_FOLDERS = (".parq", ".parquet", ".zarr")
_DATA = (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".hdf", ".he5", ".npy")
_HEAD_BYTES = 256


def is_named_as_file(url: str) -> bool:
    """Whether a name is that of references or of data, and so hardly that of a catalog."""
    return urls.file_name(url).lower().endswith((*COMPRESSIONS, *_FOLDERS, *_DATA))


def read_references(url: str, storage: Storage) -> Stored | None:
    """None for any other file, and for a Zarr store.

    Raises FileNotFoundError if nothing is there, IsADirectoryError for any other folder, and else ScanError.
    """
    with importing(url):
        try:
            return _read(url, storage)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            absence = error if isinstance(error, IsADirectoryError) else FileNotFoundError(url)
    raise absence


def _read(url: str, storage: Storage) -> Stored | None:
    name = urls.file_name(url).lower()
    if name.endswith(tuple(COMPRESSIONS)):
        return _read_json(url, storage)
    if not name.endswith(_DATA):
        with suppress(FileNotFoundError, NotADirectoryError), naming(".zmetadata"):
            metadata = urls.join(url, ".zmetadata")
            written = storage.stamp(metadata).modified
            document = json.loads(storage.read(metadata))
            return Stored(document, url, written) if isinstance(document, dict) and "record_size" in document else None
    try:
        (head,), _ = storage.read_ranges(url, [(0, _HEAD_BYTES)])
    except (FileNotFoundError, IsADirectoryError):
        storage.stamp(url)  # only a Zarr store has one
        return None
    is_json = bytes(head).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return _read_json(url, storage) if is_json else None


def _read_json(url: str, storage: Storage) -> Stored:
    written = storage.stamp(url).modified  # taken first, so that references which are replaced do not look newer
    return Stored(parse_json(storage.read(url), urls.file_name(url)), written=written)
