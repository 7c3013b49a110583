"""Finding which of a table's files are gone or have changed, for `status`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from virtualref.catalog.missing_files import GONE
from virtualref.errors import (
    CatalogError,
    ReadError,
    Remedy,
    StaleSourceError,
    Wording,
    code_of,
    explain,
    option_name,
    remedies_of,
)
from virtualref.formats.sidecars import sidecar_problems
from virtualref.model.chunks import Ints
from virtualref.model.pieces import LoadedPieces
from virtualref.model.source import Stamp
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable, distinct
from virtualref.update.sidecars import recorded_sidecars


def find_static_files(table: FileTable, arrays: Iterable[VirtualArray], dim: str) -> Ints:
    """Return the ids of the files that supply the variables without `dim`, on which every label depends."""
    files: set[int] = set()
    for array in arrays:
        if dim in array.dims or isinstance(array.pieces.store, LoadedPieces):
            continue
        suppliers = distinct(array.pieces.number)
        for file, (source, _, stored) in zip(suppliers.tolist(), table.arrays(suppliers, array.name), strict=True):
            if stored.table.sources(source):  # otherwise the references hold the values
                files.add(file)
    return np.array(sorted(files), np.int64)


def find_gone_and_changed(
    table: FileTable, files: Ints, storage: Storage, reader: Reader
) -> tuple[list[str], list[str]]:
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
            raise _lookup_error(url, stamp)
        else:
            existing[file] = stamp

    ids = np.array(list(existing), np.int64)
    is_unchanged = np.array(table.has_stamps(ids, list(existing.values())), bool)
    changed = []
    for record in table.records(ids[~is_unchanged], tables=False):
        try:
            reader.current_stamp(replace(record.source, sidecars=""), existing[record.id])  # sidecars are checked below
        except ReadError:
            changed.append(record.url)
        except GONE:
            gone.append(record.url)
        except OSError as error:
            raise _lookup_error(record.url, error) from error
    for url, problem in sidecar_problems(recorded_sidecars(table, ids), storage).items():
        if not isinstance(problem, StaleSourceError):
            raise CatalogError(
                problem.cause,
                code=problem.code,
                facts=problem.facts,
                details=problem.details,
                remedies=problem.remedies,
            ) from problem
        if url not in changed and url not in gone:
            changed.append(url)
    return gone, changed


def _lookup_error(url: str, error: OSError) -> CatalogError:
    """Return the error for a file that the storage could not look up."""
    general = [Remedy("Check ", option_name("storage_options"), "."), Remedy("Try again later.")]
    return CatalogError(
        Wording(f"cannot tell whether {url} exists and is unchanged: ", explain(error), "."),
        code=code_of(error, "storage-failed"),
        facts={"url": url},
        remedies=remedies_of(error) or general,
    )
