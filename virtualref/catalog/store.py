"""Opening a version as a file table, and committing a changed table as the next version."""

import logging
import random
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

import pyarrow as pa

from virtualref.catalog.packs import PACKS, Pack, PackDirectory, PackWriter
from virtualref.catalog.versions import HINT, VERSIONS, Version, VersionLog
from virtualref.errors import CatalogError, UsageError, is_integer, redact
from virtualref.storage import Storage, urls
from virtualref.table.columns import url_from_bytes, url_to_bytes
from virtualref.table.file_table import FileTable
from virtualref.table.settings import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")
OWN_KEYS = (HINT, PACKS, VERSIONS)  # all that a catalog's folder holds
_COMMIT_ATTEMPTS = 200
_LISTED_FILES = 20  # with more, their URLs go into a pack, so that version files stay small


class Update(NamedTuple):
    table: FileTable
    operation: str
    files: Mapping[str, list[str]]  # URLs, by what happened to them


class CatalogStore:
    def __init__(self, url: str, storage: Storage) -> None:
        self.url = url
        self.storage = storage
        self.log = VersionLog(url, storage)
        self.packs = PackDirectory(url, storage)

    def version(self, number: int | None = None) -> Version:
        """A version that can be opened; by default the latest."""
        if number is not None and not is_integer(number):
            raise UsageError(f"version must be a whole number, not {number!r}")
        found = self.log.latest() if number is None else self.log.read(number) if number > 0 else None
        if found is None and number is not None:
            raise CatalogError(f"{self.url} has no version {number}; its latest is {self.version().version}.")
        if found is None:
            raise self.absent()
        if found.expired:
            raise CatalogError(f"version {number} of {self.url} has been expired. Open a later one; `log` lists them.")
        return found

    def absent(self) -> CatalogError:
        return CatalogError(f"there is no catalog at {self.url}. Check the path; the first append makes a catalog.")

    def open(self, number: int | None = None, remap: Mapping[str, str] | None = None) -> tuple[Version, FileTable]:
        while True:
            version = self.version(number)
            try:
                return version, self.table(version, remap)
            except CatalogError:
                if number is not None or not self._is_superseded(version):
                    raise

    def table(self, version: Version, remap: Mapping[str, str] | None = None) -> FileTable:
        return FileTable(
            Settings.from_json(version.settings), self.packs.open(version.packs, remap or {}), version.template
        )

    def files(self, version: Version) -> dict[str, list[str]]:
        """The URLs that a version touched, by what happened to them."""
        if version.files_pack is None:
            return dict(version.files)
        table = self.packs.read_table(version.files_pack)
        files: dict[str, list[str]] = {kind: [] for kind in version.counts}
        for kind, url in zip(table["change"].to_pylist(), table["url"].to_pylist(), strict=True):
            files[kind].append(url_from_bytes(url))
        return files

    def transact(self, change: Callable[[FileTable | None], tuple[Update | None, T]]) -> tuple[int | None, T]:
        """Commit what `change` makes of the latest table, and after losing a race, of the new latest.

        Returns the resulting version's number and `change`'s own result.
        """
        for attempt in range(_COMMIT_ATTEMPTS):
            head = self.log.latest()
            try:
                update, result = change(self.table(head) if head else None)
                if update is None:
                    return head.version if head else None, result
                number = head.version + 1 if head else 1
                if self._commit(number, update):
                    logger.info("%s: %s made version %d", redact(self.url), update.operation, number)
                    return number, result
            except CatalogError:
                if head is None or not self._is_superseded(head):
                    raise
            logger.info("%s: another writer was first, so trying again", redact(self.url))
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 1)))
        raise CatalogError(
            f"cannot commit to {self.url}: other writers were first {_COMMIT_ATTEMPTS} times. Run again."
        )

    def _is_superseded(self, version: Version) -> bool:
        """Whether `expire` may have freed a version's packs while we were using them."""
        now = self.log.read(version.version)
        return now is not None and now.expired

    def check_can_start(self) -> None:
        """A new catalog must not be mixed into a folder that holds something else."""
        try:
            strangers = [key for key in self.storage.list(self.url) if key not in OWN_KEYS and not key.startswith(".")]
        except NotADirectoryError:
            strangers = [urls.file_name(self.url)]
        except OSError:  # it is absent, or the writes will say what is wrong
            return
        if strangers:
            raise CatalogError(
                f"{self.url} is not a catalog, and is in use ({strangers[0]}). Name a new or empty folder as the "
                "catalog, before the sources."
            )

    def _commit(self, number: int, update: Update) -> bool:
        self.log.check_writable()
        table = update.table.compacted()
        writer = PackWriter(self.packs, number)
        counts = {kind: len(many) for kind, many in update.files.items()}
        listed = sum(counts.values()) <= _LISTED_FILES
        try:
            packs = [one.info if isinstance(one, Pack) else writer.write_segment(one) for one in table.segments]
            files_pack = None if listed else writer.write("files", _files_table(update.files))
        except OSError as error:
            writer.discard()
            raise self.log.unwritable(error) from error
        now = datetime.now(UTC).isoformat()
        files = update.files if listed else {}
        contents = (table.settings.to_json(), table.template_blob, tuple(packs))
        version = Version(number, uuid.uuid4().hex, now, update.operation, counts, files, files_pack, *contents)
        try:
            won = self.log.create(version)
        except OSError as error:
            if not urls.is_remote(self.url):  # a request that timed out may yet arrive, and then needs its packs
                writer.discard()
            raise self.log.unwritable(error) from error
        if not won:
            writer.discard()
        return won


def _files_table(files: Mapping[str, list[str]]) -> pa.Table:
    touched = pa.array([url_to_bytes(url) for many in files.values() for url in many], pa.binary())
    return pa.table({"change": [kind for kind, many in files.items() for _ in many], "url": touched})
