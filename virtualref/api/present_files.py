"""Opening what a source holds now, with the names and the labels that its dataset would give it."""

from dataclasses import replace
from functools import partial

from virtualref.api.dataset_sources import CombinedDatasetSource, DatasetSource, FileDatasetSource, ViewDatasetSource
from virtualref.api.inputs import Inputs
from virtualref.errors import UsageError
from virtualref.export.materialize.changed_files import KnownFiles, PresentFile
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.model.source import Scope
from virtualref.model.virtual import Group
from virtualref.table.file_table import FileTable
from virtualref.update.identity import has_same_bytes


def known_files(content: DatasetSource) -> KnownFiles:
    """Return what a copy needs to find out whether a dataset's files still have its values."""
    return KnownFiles(content.urls(), partial(_open_present_file, content))


def _open_present_file(content: DatasetSource, url: str) -> PresentFile:
    """Scan the file at a URL as a source of a dataset. Raise VirtualRefError if that fails."""
    if isinstance(content, ViewDatasetSource):
        content = content.whole
    if isinstance(content, CombinedDatasetSource):
        return _open_as_one_of(content, url)
    recorded = content.scan.source if isinstance(content, FileDatasetSource) else None
    scope = Scope() if recorded is None else recorded.scope
    scan = scan_file(url, content.storage, ScanOptions(scope, "skip"))
    if recorded is None or recorded.url != url:
        return PresentFile(Group.of_scan(scan), is_appended=False)
    return PresentFile(Group.of_scan(scan), is_appended=has_same_bytes(recorded, scan.source, content.storage))


def _open_as_one_of(content: CombinedDatasetSource, url: str) -> PresentFile:
    """Combine one file by itself under a dataset's settings, so that no drop and no other file hides any of it."""
    table = content.files
    settings = table.settings
    options = settings.scan_options._replace(names=table.names())
    scan = scan_file(url, content.storage, options)
    # Its arrays have the dataset's names. With their keys, they would be named anew, as if it were the only file.
    named = replace(scan, arrays={path: replace(array, keys=()) for path, array in scan.arrays.items()})
    inputs = Inputs([_Scanned(FileDatasetSource(content.storage, named))], content.storage)
    try:
        alone = inputs.combined(FileTable(settings), {}, "error", 1, None)
    except UsageError:  # its labels come from a function, which a catalog does not store
        return PresentFile(Group.of_scan(scan), is_appended=False)
    records = table.records(list(table.find([url]).values()), tables=False)
    is_appended = any(has_same_bytes(record.source, scan.source, content.storage) for record in records)
    numbered_dims = {
        dim
        for schema in table.active_schemas.values()
        for dim, label_type in zip(settings.dims, schema.label_types, strict=True)
        if label_type is None
    }
    return PresentFile(alone.root, is_appended, frozenset(numbered_dims), frozenset(settings.dims))


class _Scanned:
    """A file that has been scanned already, in the form in which `Inputs` takes it."""

    def __init__(self, content: FileDatasetSource) -> None:
        self._source = content

    def _as_dataset_source(self) -> DatasetSource:
        return self._source
