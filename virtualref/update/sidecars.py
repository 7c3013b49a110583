"""Finding the known TIFFs that have kept their stamps, but need a new scan all the same.

A sidecar is a file beside a TIFF, such as a mask or a world file, that changes what GDAL reads from it.
"""

import numpy as np

from virtualref.errors import ScanError
from virtualref.formats.sidecars import changed_sidecars, sidecar_search_error
from virtualref.formats.traits import traits_of
from virtualref.model.chunks import Ints
from virtualref.model.source import Stamp, parse_format
from virtualref.storage import Storage
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.file_table import FileTable
from virtualref.update.legacy.early_tiffs import find_early_tiffs
from virtualref.update.result import AppendResult


def recorded_sidecars(table: FileTable, files: Ints) -> dict[str, str]:
    """Return, by URL, the recorded `Source.sidecars` of each of the files that can have sidecars."""
    tiffs = files[np.isin(table.schemas[files], _schemas_with_sidecars(table))]
    imported = files[np.isin(table.schemas[files], _imported_schemas(table))]
    if len(imported):  # only the recorded text shows which of them are TIFFs
        is_tiff = np.array([bool(text) for text in table.sidecars(imported)])
        tiffs = np.union1d(tiffs, imported[is_tiff])
    if not len(tiffs):
        return {}
    return dict(zip(table.urls(tiffs), table.sidecars(tiffs), strict=True))


def take_outdated_tiffs(
    table: FileTable, result: AppendResult, finder: SidecarFinder, storage: Storage
) -> dict[str, Stamp]:
    """Take the files that need a new scan out of `result.unchanged`, and return their stamps by URL.

    They are the files whose sidecars have come, changed or gone, and those that an incomplete scanner recorded. A file
    for which that cannot be found out is entered in `result.rejected`.
    """
    if not result.unchanged:
        return {}
    schemas = _schemas_with_sidecars(table)
    if not schemas:
        return {}
    files, _ = table.matching("url", result.unchanged)
    files = files[np.isin(table.schemas[files], schemas)]  # `imports/records.py` has seen to the imported files
    is_early = np.isin(files, find_early_tiffs(table))
    outdated = changed_sidecars(recorded_sidecars(table, files[~is_early]), finder)
    outdated |= {url: {} for url in table.urls(files[is_early])}
    result.unchanged[:] = [url for url in result.unchanged if url not in outdated]
    stamps = {}
    for url, stamp in storage.stamps(outdated).items():
        sidecars = outdated[url]
        if isinstance(sidecars, OSError):
            result.rejected[url] = sidecar_search_error(ScanError, url, sidecars)
        elif isinstance(stamp, OSError):
            result.rejected[url] = sidecar_search_error(ScanError, url, stamp)
        else:
            stamps[url] = stamp
    return stamps


def _schemas_with_sidecars(table: FileTable) -> list[int]:
    """Return the numbers of the schemas whose format can have sidecars."""
    return [number for number, schema in table.all_schemas.items() if traits_of(schema.format).has_sidecars]


def _imported_schemas(table: FileTable) -> list[int]:
    """Return the numbers of the schemas of files that came as references, and were not scanned."""
    return [number for number, schema in table.all_schemas.items() if not parse_format(schema.format).was_scanned]
