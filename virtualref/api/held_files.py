"""Which of a table's files are gone or have changed, for `status`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from virtualref.catalog.missing_files import GONE
from virtualref.errors import CatalogError, ReadError, StaleSourceError, explain
from virtualref.formats.sidecars import sidecar_problems
from virtualref.model.chunks import Ints
from virtualref.model.pieces import LoadedPieces
from virtualref.model.source import Stamp
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable, distinct
from virtualref.update.sidecars import recorded_sidecars


def static_files(table: FileTable, arrays: Iterable[VirtualArray], dim: str) -> Ints:
    """Return the files from which every label along `dim` reads the variables that do not lie along it."""
    files: set[int] = set()
    for array in arrays:
        if dim in array.dims or isinstance(array.pieces.store, LoadedPieces):
            continue
        suppliers = distinct(array.pieces.number)
        for file, (source, _, stored) in zip(suppliers.tolist(), table.arrays(suppliers, array.name), strict=True):
            if stored.table.sources(source):  # otherwise the references hold the values
                files.add(file)
    return np.array(sorted(files), np.int64)


def gone_and_changed(table: FileTable, files: Ints, storage: Storage, reader: Reader) -> tuple[list[str], list[str]]:
    """Return the URLs of the files that no longer exist, and of those that can no longer be read as recorded.

    Only a file with a new stamp, or with other sidecars, is opened.
    """
    urls = table.urls(files)
    stamps = storage.stamps(urls)
    gone = []
    existing: dict[int, Stamp] = {}
    for file, url in zip(files.tolist(), urls, strict=True):
        stamp = stamps[url]
        if isinstance(stamp, GONE):
            gone.append(url)
        elif isinstance(stamp, OSError):
            raise _cannot_tell(url, stamp)
        else:
            existing[file] = stamp

    ids = np.array(list(existing), np.int64)
    is_unchanged = np.array(table.has_stamps(ids, list(existing.values())), bool)
    changed = []
    for record in table.records(ids[~is_unchanged], tables=False):
        try:
            reader.current_stamp(replace(record.source, sidecars=""), existing[record.id])  # those come below
        except ReadError:
            changed.append(record.url)
        except GONE:
            gone.append(record.url)
        except OSError as error:
            raise _cannot_tell(record.url, error) from error
    for url, problem in sidecar_problems(recorded_sidecars(table, ids), storage).items():
        if not isinstance(problem, StaleSourceError):
            raise CatalogError(str(problem)) from problem
        if url not in changed and url not in gone:
            changed.append(url)
    return gone, changed


def _cannot_tell(url: str, error: OSError) -> CatalogError:
    return CatalogError(
        f"cannot tell whether {url} exists and is unchanged: {explain(error)}. "
        "Check storage_options, or try again later."
    )
