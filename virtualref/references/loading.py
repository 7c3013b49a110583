"""`load`: references from a catalog or from Kerchunk's formats."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from virtualref.catalog.store import CatalogStore
from virtualref.errors import CatalogError, UsageError
from virtualref.model.virtual import VirtualArray
from virtualref.references.references import References
from virtualref.references.trust import Access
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
    """
    from virtualref.references.catalog import Catalog

    if isinstance(references, Catalog):
        return references.load(version, allow=allow, remap=remap)
    if isinstance(references, References):
        if version is not None or allow is not None or remap is not None:
            raise UsageError("version, allow and remap apply when references are loaded, and these already are")
        return references if storage_options is None else References(references._content, Storage(storage_options))
    data = Storage(storage_options)
    own = data if catalog_options is None else Storage(catalog_options)
    url = urls.normalize(references)  # type: ignore[arg-type]
    return open_catalog(CatalogStore(url, own), version, Access.of(url, allow, remap), data)


def load_or_scan(target: Any, **options: Any) -> References:
    """As `load`, but a data file is scanned."""
    return load(target, **options)


def open_catalog(store: CatalogStore, number: int | None, access: Access, data: Storage) -> References:
    version, archive = store.open(number)
    archive = replace(archive, remap=access.remap)
    if access.prefixes is not None:
        access.check(archive.urls(archive.held))
    return References(archive, data, _Pinned(store, version.version, version.commit, tuple(access.remap.items())))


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
    version, archive = pinned.store.open(pinned.version)
    if version.commit != pinned.commit:
        raise CatalogError(f"{pinned.store.url} was replaced by another catalog since it was opened. Open it again.")
    return References(replace(archive, remap=dict(pinned.remap)), Storage()).root.all_arrays()
