"""Listing the versions of a catalog."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from virtualref.catalog.failures import unreachable
from virtualref.catalog.store import CatalogStore
from virtualref.catalog.versions import Version
from virtualref.errors import redact

_PAGE = 64  # how many version files are fetched together


@dataclass(frozen=True, slots=True)
class Commit:
    """One version in a catalog's history.

    Attributes
    ----------
    version : int
        The version's number, counted from 1.
    time : datetime.datetime
        When the version was made, in UTC.
    operation : str
        What made it: "append", "configure", "drop", "relocate" or "expire".
    counts : dict
        How many files it touched, by what happened to them, such as "added" or "dropped".
    files : dict
        The URLs of those files, under the same keys. An expired version keeps them only if they were few.
    expired : bool
        Whether the version can no longer be opened.
    """

    version: int
    time: datetime
    operation: str
    counts: dict[str, int]
    files: dict[str, list[str]]
    expired: bool


def list_commits(store: CatalogStore) -> list[Commit]:
    """Return all versions of a catalog, expired or not, oldest first."""
    versions = list(newest_first(store))
    return [
        Commit(
            version=version.version,
            time=datetime.fromisoformat(version.time),
            operation=version.operation,
            counts=dict(version.counts),
            files=_redacted_files(store, version),
            expired=version.expired,
        )
        for version in reversed(versions)
    ]


def newest_first(store: CatalogStore) -> Iterator[Version]:
    """Yield the versions of a catalog from the latest back to the first. Raise CatalogError if one is missing."""
    for newest in range(store.version().version, 0, -_PAGE):
        numbers = list(range(newest, max(newest - _PAGE, 0), -1))
        for number, version in zip(numbers, store.log.read_many(numbers), strict=True):
            if version is None:
                raise unreachable(store.log.url(number), FileNotFoundError())
            yield version


def _redacted_files(store: CatalogStore, version: Version) -> dict[str, list[str]]:
    """Return the URLs that a version touched, without secrets. An older catalog may hold one that is known only now."""
    return {
        change: [redact(url) if "://" in url else url for url in changed_urls]
        for change, changed_urls in store.files(version).items()
    }
