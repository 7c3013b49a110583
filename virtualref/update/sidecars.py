"""Finding the known TIFFs that have kept their stamps, but need a new scan all the same."""

import numpy as np

from virtualref.errors import ScanError
from virtualref.formats.imported import IMPORTED
from virtualref.formats.sidecars import changed_sidecars, sidecar_search_error
from virtualref.model.chunks import Ints
from virtualref.model.sidecars import is_tiff_format
from virtualref.model.source import Stamp
from virtualref.storage import Storage
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.file_table import FileTable
from virtualref.update.legacy.early_tiffs import find_early_tiffs
from virtualref.update.result import AppendResult


def recorded_sidecars(table: FileTable, files: Ints) -> dict[str, str]:
    """Return by URL the `Source.sidecars` of those of the files that can have any."""
    tiffs = files[np.isin(table.schemas[files], _tiff_schemas(table))]
    imported = files[np.isin(table.schemas[files], _imported_schemas(table))]
    if len(imported):  # only the text shows which of them are TIFFs
        tiffs = np.union1d(tiffs, imported[np.array([bool(text) for text in table.sidecars(imported)])])
    if not len(tiffs):
        return {}
    return dict(zip(table.urls(tiffs), table.sidecars(tiffs), strict=True))


def outdated_tiffs(table: FileTable, result: AppendResult, finder: SidecarFinder, storage: Storage) -> dict[str, Stamp]:
    """Take the files that need a new scan out of `result.unchanged`, and return their stamps.

    Those are the ones whose sidecars have come, changed or gone, and the `early_tiffs`.
    """
    if not result.unchanged or not _tiff_schemas(table):
        return {}
    files, _ = table.matching("url", result.unchanged)
    files = files[np.isin(table.schemas[files], _tiff_schemas(table))]  # `imported_records.py` has seen to the others
    is_early = np.isin(files, find_early_tiffs(table))
    changed = changed_sidecars(recorded_sidecars(table, files[~is_early]), finder)
    changed |= {url: {} for url in table.urls(files[is_early])}
    result.unchanged[:] = [url for url in result.unchanged if url not in changed]
    stamps = {}
    for url, stamp in storage.stamps(changed).items():
        sidecars = changed[url]
        if isinstance(sidecars, OSError):
            result.rejected[url] = sidecar_search_error(ScanError, url, sidecars)
        elif isinstance(stamp, OSError):
            result.rejected[url] = sidecar_search_error(ScanError, url, stamp)
        else:
            stamps[url] = stamp
    return stamps


def _tiff_schemas(table: FileTable) -> list[int]:
    return [number for number, schema in table.all_schemas.items() if is_tiff_format(schema.format)]


def _imported_schemas(table: FileTable) -> list[int]:
    return [number for number, schema in table.all_schemas.items() if schema.format == IMPORTED]
