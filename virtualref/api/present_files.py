"""Opening a source file as it is today, with the names and the labels that its dataset would give it.

Before a copy deletes values, it uses this to find out whether a source file still has them.
"""

from dataclasses import replace
from functools import partial

from virtualref.api.dataset_sources import CombinedDatasetSource, DatasetSource, FileDatasetSource, ViewDatasetSource
from virtualref.api.inputs import Inputs
from virtualref.errors import UsageError
from virtualref.export.materialize.changed_files import KnownFiles, PresentFile
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.model.source import Scope
from virtualref.model.stored import Scan
from virtualref.model.virtual import Group
from virtualref.table.file_table import FileTable
from virtualref.update.identity import has_same_bytes


def known_files(dataset: DatasetSource) -> KnownFiles:
    """Return what a copy needs to find out whether a dataset's files still have its values."""
    return KnownFiles(dataset.urls(), partial(_open_present_file, dataset))


def _open_present_file(dataset: DatasetSource, url: str) -> PresentFile:
    """Scan the file at a URL as a source of a dataset. Raise VirtualRefError if that fails."""
    if isinstance(dataset, ViewDatasetSource):
        dataset = dataset.whole
    if isinstance(dataset, CombinedDatasetSource):
        return _combine_alone(dataset, url)
    recorded = dataset.scan.source if isinstance(dataset, FileDatasetSource) else None
    scope = Scope() if recorded is None else recorded.scope
    scan = scan_file(url, dataset.storage, ScanOptions(scope, "skip"))
    if recorded is None or recorded.url != url:
        return PresentFile(Group.of_scan(scan), is_appended=False)
    return PresentFile(Group.of_scan(scan), is_appended=has_same_bytes(recorded, scan.source, dataset.storage))


def _combine_alone(dataset: CombinedDatasetSource, url: str) -> PresentFile:
    """Combine one file by itself under a dataset's settings, so that no drop and no other file hides any of it."""
    table = dataset.files
    settings = table.settings
    options = settings.scan_options._replace(names=table.names())
    scan = scan_file(url, dataset.storage, options)
    inputs = Inputs([FileDatasetSource(dataset.storage, _with_final_names(scan))], dataset.storage)
    try:
        alone = inputs.combine(FileTable(settings), {}, workers=1)
    except UsageError:  # its labels come from a function, which a catalog does not store
        return PresentFile(Group.of_scan(scan), is_appended=False)
    records = table.records(list(table.find([url]).values()), tables=False)
    is_appended = any(has_same_bytes(record.source, scan.source, dataset.storage) for record in records)
    return PresentFile(alone.root, is_appended, _numbered_dims(table), frozenset(settings.dims))


def _with_final_names(scan: Scan) -> Scan:
    """Return a scan whose arrays keep their names in any table.

    They have the dataset's names already. With their parameter keys, an empty table would name them anew, as if this
    were the only file.
    """
    return replace(scan, arrays={path: replace(array, keys=()) for path, array in scan.arrays.items()})


def _numbered_dims(table: FileTable) -> frozenset[str]:
    """Return the combine dimensions along which files are placed by their order, and not by labels."""
    dims = set()
    for schema in table.active_schemas.values():
        for dim, label_type in zip(table.settings.dims, schema.label_types, strict=True):
            if label_type is None:
                dims.add(dim)
    return frozenset(dims)
