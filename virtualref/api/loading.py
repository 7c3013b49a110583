"""`load`: references from a catalog or from Kerchunk's formats."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from virtualref.api.references import References
from virtualref.api.trust import Access
from virtualref.catalog.store import CatalogStore
from virtualref.errors import CatalogError, ScanError, UsageError
from virtualref.formats import ScanOptions, scan_file
from virtualref.kerchunk.files import is_named_as_file, read_references
from virtualref.kerchunk.importer import Importer, Locate
from virtualref.model.virtual import VirtualArray
from virtualref.storage import Options, Storage, urls


def load(
    references: urls.PathLike | Mapping[str, Any] | References,
    *,
    version: int | None = None,
    allow: Iterable[urls.PathLike] | None = None,
    remap: Mapping[Any, urls.PathLike] | None = None,
    storage_options: Options = None,
    catalog_options: Options = None,
) -> References:
    """Open a catalog, or Kerchunk references, without scanning the data files.

    Parameters
    ----------
    references
        A catalog's URL, or Kerchunk references as a dict or as the URL of a JSON file or a parquet folder.
    version
        A catalog's version; by default the latest.
    allow
        Prefixes that the references may point into. Without it, references loaded from a remote URL may
        point only into their own bucket or host.
    remap
        ``{old_prefix: new_prefix}``, for data that you reach by another URL than the writer did.
    storage_options
        Passed to fsspec, for the data and the references.
    catalog_options
        Passed to fsspec for the references instead.

    Raises
    ------
    CatalogError
        If there is nothing at the URL, a catalog is damaged, or the references point where they may not.
    ScanError
        If Kerchunk references are malformed, or the URL is that of a data file.
    """
    from virtualref.api.catalog import Catalog

    options = {"storage_options": storage_options, "catalog_options": catalog_options}
    if isinstance(references, Catalog):
        return references.load(version, allow=allow, remap=remap, **options)
    if isinstance(references, References):
        if version is not None or allow is not None or remap is not None:
            raise UsageError("version, allow and remap apply when references are loaded, and these already are")
        return references if storage_options is None else references._through(Storage(storage_options))
    found = _open(references, version=version, allow=allow, remap=remap, **options)
    if found is None:
        raise ScanError(
            f"{references} is neither a catalog nor Kerchunk references. If it is a data file, index it with "
            "vr.scan or vr.combine (virtualref scan, virtualref append)."
        )
    return found


def load_or_scan(target: Any, **options: Any) -> References:
    """As `load`, but a data file is scanned."""
    if not isinstance(target, str | os.PathLike):
        return load(target, **options)
    if (found := _open(target, **options)) is not None:
        return found
    _check_no_version(target, options.get("version"))
    storage = Storage(options.get("storage_options"))
    return References(scan_file(urls.normalize(target), storage, ScanOptions()), storage)


def _open(
    target: urls.PathLike | Mapping[str, Any],
    *,
    version: int | None = None,
    allow: Iterable[urls.PathLike] | None = None,
    remap: Mapping[Any, urls.PathLike] | None = None,
    storage_options: Options = None,
    catalog_options: Options = None,
) -> References | None:
    """None for a file or a Zarr store that holds no references."""
    data = Storage(storage_options)
    if isinstance(target, Mapping):
        _check_no_version("a dict", version)
        return import_dict(target, Access.of(None, allow, remap), data)
    url, own = urls.normalize(target), data if catalog_options is None else Storage(catalog_options)
    store, access = CatalogStore(url, own), Access.of(url, allow, remap)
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
    if found is None:
        return None
    _check_no_version(url, version)
    importer = Importer(url, _locator(access), data)
    document, is_parquet = found
    return References(
        importer.from_parquet(url, document, own) if is_parquet else importer.from_document(document), data
    )


def import_dict(document: Mapping[str, Any], access: Access, data: Storage) -> References:
    return References(Importer(access.origin, _locator(access), data).from_document(document), data)


def _locator(access: Access) -> Locate:
    def locate(url: str) -> str:
        located = urls.remap(urls.normalize(url), access.remap)
        access.check([located])
        return located

    return locate


def _check_no_version(name: object, version: int | None) -> None:
    if version is not None:
        raise UsageError(f"version={version} applies to a catalog, and {name} is not one")


def open_catalog(store: CatalogStore, number: int | None, access: Access, data: Storage) -> References:
    version, table = store.open(number)
    table = table.remapped(access.remap)
    if access.prefixes is not None:
        access.check(table.urls(table.active))
    pinned = _Pinned(store, version.version, version.commit, tuple(access.remap.items()))
    return References(table, data, pinned, catalog=store.url)


@dataclass(frozen=True)
class _Pinned:
    """Opens an array of one version in another process, so that a dask graph need not carry its references."""

    store: CatalogStore
    version: int
    commit: str
    remap: tuple[tuple[str, str], ...]

    def __hash__(self) -> int:
        return hash((self.commit, self.remap))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pinned) and (self.store.url, self.commit, self.remap) == (
            other.store.url,
            other.commit,
            other.remap,
        )

    def __call__(self, path: str) -> VirtualArray:
        return _arrays(self)[path]


@lru_cache(maxsize=4)
def _arrays(pinned: _Pinned) -> dict[str, VirtualArray]:
    version, table = pinned.store.open(pinned.version)
    if version.commit != pinned.commit:
        raise CatalogError(f"{pinned.store.url} was replaced by another catalog since it was opened. Open it again.")
    return References(table.remapped(dict(pinned.remap)), Storage()).root.all_arrays()
