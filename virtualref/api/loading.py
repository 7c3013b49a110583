"""Opening what is at a URL: a catalog, or references in one of Kerchunk's formats."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from virtualref.api.dataset_sources import (
    CombinedDatasetSource,
    DatasetSource,
    FileDatasetSource,
    ImportedDatasetSource,
)
from virtualref.api.trust import Access
from virtualref.catalog.store import CatalogStore
from virtualref.errors import CatalogError, ScanError, UsageError
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.kerchunk.files import is_named_as_file, read_references
from virtualref.kerchunk.importer import Importer
from virtualref.model.virtual import VirtualArray
from virtualref.storage import Options, Storage, urls
from virtualref.table.assemble import Assembly


def load_dataset_source(
    target: urls.PathLike | Mapping[str, Any],
    *,
    version: int | None = None,
    allow: Iterable[urls.PathLike] | None = None,
    remap: Mapping[Any, urls.PathLike] | None = None,
    storage_options: Options = None,
    catalog_options: Options = None,
    may_scan: bool = False,
) -> DatasetSource:
    """See `load`. With `may_scan`, the target may also be a data file."""
    data = Storage(storage_options)
    if isinstance(target, Mapping):
        _check_no_version("a dict", version)
        return import_dict(target, Access.of(None, allow, remap), data)
    url = urls.normalize(target)
    own = data if catalog_options is None else Storage(catalog_options)
    store = CatalogStore(url, own)
    access = Access.of(url, allow, remap)
    if not is_named_as_file(url):  # asking for a catalog needs no listing, and costs a catalog nothing extra
        try:
            return open_catalog(store, version, access, data)
        except CatalogError:
            if store.log.latest() is not None:
                raise
    try:
        found = read_references(url, own)
    except IsADirectoryError:
        if store.log.latest() is not None:
            return open_catalog(store, version, access, data)
        raise CatalogError(
            f"there is no catalog at {url}: that folder is neither a catalog nor parquet references. If it holds "
            "data files, pass it to vr.combine or Catalog.append (virtualref append)."
        ) from None
    except FileNotFoundError:
        if is_named_as_file(url) and store.log.latest() is not None:
            return open_catalog(store, version, access, data)
        raise CatalogError(
            f"there is no catalog at {url}, and no references: it does not exist. Check the path; the first append "
            "makes a catalog."
        ) from None
    if found is None and not may_scan:
        raise ScanError(
            f"{target} is neither a catalog nor Kerchunk references. If it is a data file, index it with "
            "vr.scan or vr.combine (virtualref scan, virtualref append)."
        )
    _check_no_version(url, version)
    if found is None:
        return FileDatasetSource(data, scan_file(url, data, ScanOptions()))
    return ImportedDatasetSource(
        data, Importer(url, access.locate, data).from_stored(found, own), remap=tuple(access.remap.items())
    )


def import_dict(document: Mapping[str, Any], access: Access, data: Storage) -> DatasetSource:
    return ImportedDatasetSource(
        data, Importer(access.origin, access.locate, data).from_document(document), remap=tuple(access.remap.items())
    )


def _check_no_version(name: object, version: int | None) -> None:
    if version is not None:
        raise UsageError(f"version={version} applies to a catalog, and {name} is not one")


def open_catalog(store: CatalogStore, number: int | None, access: Access, data: Storage) -> DatasetSource:
    version, table = store.open(number, access.remap)
    if access.prefixes is not None:
        access.check(table.urls(table.active))
    pinned = _VersionOpener(store.url, version.version, version.commit, tuple(access.remap.items()), store)
    return CombinedDatasetSource(data, table, store.url, pinned, remap=pinned.remap)


@dataclass(frozen=True)
class _VersionOpener:
    """Opens an array of one version in another process, so that a dask graph need not carry its references."""

    url: str
    version: int
    commit: str
    remap: tuple[tuple[str, str], ...]
    store: CatalogStore = field(compare=False)

    def __call__(self, path: str) -> VirtualArray:
        return _arrays(self)[path]


@lru_cache(maxsize=4)
def _arrays(pinned: _VersionOpener) -> dict[str, VirtualArray]:
    version, table = pinned.store.open(pinned.version, dict(pinned.remap))
    if version.commit != pinned.commit:
        raise CatalogError(f"{pinned.url} was replaced by another catalog since it was opened. Open it again.")
    return Assembly(table).group().all_arrays()
