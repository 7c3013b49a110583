"""History, and freeing the packs that no version needs any more."""

import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from virtualref.catalog.packs import unreachable
from virtualref.catalog.store import CatalogStore, Update
from virtualref.catalog.versions import Version
from virtualref.errors import CatalogError, redact
from virtualref.storage import urls
from virtualref.table.file_table import FileTable

ORPHAN_GRACE = 24 * 3600
_PAGE = 64


@dataclass(frozen=True, slots=True)
class Commit:
    """One version in a catalog's history.

    Attributes
    ----------
    version, time, operation
        Its number, when it was made (in UTC), and by what.
    counts, files
        How many files it added, replaced, moved, skipped or dropped, and their URLs. An expired version keeps
        the URLs only if they were few.
    expired
        Whether it can no longer be opened.
    """

    version: int
    time: datetime
    operation: str
    counts: dict[str, int]
    files: dict[str, list[str]]
    expired: bool


@dataclass(frozen=True, slots=True)
class Expiry:
    """What `expire` freed: the versions' numbers, and the count and size of the deleted packs."""

    versions: list[int]
    packs: int
    nbytes: int


def newest_first(store: CatalogStore) -> Iterator[Version]:
    for top in range(store.version().version, 0, -_PAGE):
        numbers = list(range(top, max(top - _PAGE, 0), -1))
        for number, version in zip(numbers, store.log.read_many(numbers), strict=True):
            if version is None:
                raise unreachable(store.log.url(number), FileNotFoundError())
            yield version


def history(store: CatalogStore) -> list[Commit]:
    return [
        Commit(
            v.version, datetime.fromisoformat(v.time), v.operation, dict(v.counts), _shown_files(store, v), v.expired
        )
        for v in reversed(list(newest_first(store)))
    ]


def _shown_files(store: CatalogStore, version: Version) -> dict[str, list[str]]:
    """Return the URLs that a version touched. An older catalog may hold a secret that has become known since."""
    return {kind: [redact(url) if "://" in url else url for url in many] for kind, many in store.files(version).items()}


def expire(store: CatalogStore, older_than: float) -> Expiry:
    """Turn the versions that were superseded more than `older_than` seconds ago into tombstones."""
    head = store.version()
    now = time.time()
    store.log.check_writable()
    try:
        abandoned = _old_objects(store, store.packs.folder, now)
        if any(_meant_for(name) > head.version for name in abandoned):
            # However old they are, their writer may only be slow. Taking its number makes it start again.
            store.transact(_fence)
        live = _live_versions(store)
        # Tombstones must be a prefix of the history, even if the writers' clocks disagree.
        count = 0
        while count < len(live) - 1 and now - datetime.fromisoformat(live[count + 1].time).timestamp() >= older_than:
            count += 1
        needed = {item.name for version in live[count:] for item in version.objects}
        freed = {item.name: item.size for version in live[:count] for item in version.objects} | abandoned
        freed = {name: freed[name] for name in freed.keys() - needed if _meant_for(name) <= live[-1].version}
        for version in live[:count]:
            store.storage.write(store.log.url(version.version), version.tombstone().to_bytes())
        doomed = [urls.join(store.packs.folder, name) for name in freed if "/" not in name]
        for folder in (store.url, store.log.folder):
            names = filter(urls.TEMPORARY.fullmatch, _old_objects(store, folder, now))
            doomed += [urls.join(folder, name) for name in names]
        for outcome in store.storage.each(store.storage.delete, doomed).values():
            if isinstance(outcome, OSError):
                raise outcome
    except OSError as error:
        raise store.log.unwritable(error) from error
    return Expiry([version.version for version in live[:count]], len(freed), sum(freed.values()))


def _fence(table: FileTable | None) -> tuple[Update, None]:
    if table is None:
        raise CatalogError("the catalog was deleted during expire")
    return Update(table, "expire", {}), None


def _live_versions(store: CatalogStore) -> list[Version]:
    live = list(itertools.takewhile(lambda version: not version.expired, newest_first(store)))
    return live[::-1] or _live_versions(store)  # none, if another expire has passed the head that we saw


def _old_objects(store: CatalogStore, folder: str, now: float) -> dict[str, int]:
    """The sizes of the packs and temporary files in a folder that are past the grace period."""
    return {
        name: stamp.size
        for name, stamp in store.storage.list(folder).items()
        if name.endswith((".parquet", ".tmp")) and stamp and stamp.modified and now - stamp.modified > ORPHAN_GRACE
    }


def _meant_for(name: str) -> int:
    match = re.match(r"([0-9]+)-[0-9a-f]{32}\.", name)
    return int(match[1]) if match else 0
