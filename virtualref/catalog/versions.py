"""The numbered version files: reading them, finding the latest, and creating the next."""

import json
import random
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from virtualref.catalog.packs import PackInfo, PackObject, damaged, unreachable
from virtualref.errors import CatalogError, explain
from virtualref.storage import Storage, urls
from virtualref.storage.transport import NotAtomicError

FORMAT_VERSION = 3
VERSIONS = "versions"
HINT = "latest"
_CREATE_ATTEMPTS = 4


@dataclass(frozen=True, slots=True)
class Version:
    """The contents of one version file."""

    version: int
    commit: str
    time: str  # ISO 8601, in UTC
    operation: str
    counts: Mapping[str, int]  # of files, by what happened to them
    files: Mapping[str, list[str]] = field(default_factory=dict)  # their URLs, if they are few
    files_pack: PackObject | None = None  # and otherwise
    settings: Mapping[str, Any] = field(default_factory=dict)
    template: int | None = None
    packs: tuple[PackInfo, ...] = ()
    expired: bool = False

    @property
    def objects(self) -> list[PackObject]:
        return [*(item for pack in self.packs for item in pack.objects), *filter(None, [self.files_pack])]

    def tombstone(self) -> "Version":
        return Version(self.version, self.commit, self.time, self.operation, self.counts, self.files, expired=True)

    def to_bytes(self) -> bytes:
        document = {
            "format_version": FORMAT_VERSION,
            "version": self.version,
            "commit": self.commit,
            "time": self.time,
            "operation": self.operation,
            "counts": self.counts,
            "files": self.files,
            "files_pack": self.files_pack and self.files_pack.to_json(),
            "settings": self.settings,
            "template": self.template,
            "packs": [pack.to_json() for pack in self.packs],
            "expired": self.expired,
        }
        return _with_checksum(document)

    @classmethod
    def from_bytes(cls, data: bytes, url: str, number: int) -> "Version":
        try:
            document = json.loads(data)
            if (found := document["format_version"]) > FORMAT_VERSION:
                raise CatalogError(
                    f"{url} has catalog format {found}, which is newer than this virtualref's {FORMAT_VERSION}. "
                    "Upgrade virtualref."
                )
            document = _verified(document)
            version = cls(
                version=document["version"],
                commit=document["commit"],
                time=document["time"],
                operation=document["operation"],
                counts=document["counts"],
                files=document["files"],
                files_pack=document["files_pack"] and PackObject.from_json(document["files_pack"]),
                settings=document["settings"],
                template=document["template"],
                packs=tuple(map(PackInfo.from_json, document["packs"])),
                expired=document["expired"],
            )
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(url, f"it is not a valid version file ({explain(error)})") from error
        if version.version != number:
            raise damaged(url, f"it holds version {version.version}")
        return version


def _checksum(document: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


def _with_checksum(document: Mapping[str, Any]) -> bytes:
    return json.dumps({**document, "crc32": _checksum(document)}).encode() + b"\n"


def _verified(document: dict[str, Any]) -> dict[str, Any]:
    if document.pop("crc32") != _checksum(document):
        raise ValueError("its checksum is wrong")
    return document


class VersionLog:
    def __init__(self, catalog: str, storage: Storage) -> None:
        self.catalog = catalog
        self.storage = storage
        self.folder = urls.join(catalog, VERSIONS)

    def url(self, number: int) -> str:
        return urls.join(self.folder, f"{number}.json")

    def read_many(self, numbers: list[int]) -> list[Version | None]:
        """None stands for a version that the storage says is absent. Any other failure is an error."""
        versions: list[Version | None] = []
        found = self.storage.each(self.storage.read, map(self.url, numbers))
        for number, (url, data) in zip(numbers, found.items(), strict=True):
            if isinstance(data, OSError) and not isinstance(data, FileNotFoundError | NotADirectoryError):
                raise unreachable(url, data) from data
            versions.append(None if isinstance(data, OSError) else Version.from_bytes(data, url, number))
        return versions

    def read(self, number: int) -> Version | None:
        return self.read_many([number])[0]

    def latest(self) -> Version | None:
        """Search upward from the hint. That needs no listing, so it works over HTTP."""
        floor = self._hint() or self._highest_listed()
        number = floor or 1
        known, following, beyond = self.read_many([number, number + 1, number + 2])
        if not (floor or known or following or beyond):
            return None
        known = known or self._existing(number)
        # Looking two ahead tells a lost file from the end of the history. The latest version is never expired.
        while following or beyond or known.expired:
            known = self._search_above(following or self._existing(known.version + 1))
            following, beyond = self.read_many([known.version + 1, known.version + 2])
        return known

    def _existing(self, number: int) -> Version:
        """A version that is known to have been made, though perhaps only since it was last looked for."""
        if (found := self.read(number)) is None:
            raise CatalogError(f"{self.url(number)} is missing, though it once existed. Restore it from a backup.")
        return found

    def _search_above(self, known: Version) -> Version:
        """Double the step until a version is absent, then halve it. Numbers have no gaps."""
        step = 1
        growing = True
        while step:
            found = self.read(known.version + step)
            known = found or known
            growing = growing and found is not None
            step = step * 2 if growing else step // 2
        return known

    def _hint(self) -> int:
        """A version that has existed, or 0."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            return int(_verified(json.loads(self.storage.read(urls.join(self.catalog, HINT))))["version"])
        return 0

    def _highest_listed(self) -> int:
        with suppress(OSError):
            names = () if urls.is_http(self.folder) else self.storage.list(self.folder)
            return max((int(name[:-5]) for name in names if re.fullmatch(r"[0-9]+\.json", name)), default=0)
        return 0

    def check_writable(self) -> None:
        try:
            self.storage.check_can_create(self.folder)
        except OSError as error:
            raise self.unwritable(error) from error

    def create(self, version: Version) -> bool:
        """Make `version` the next, unless another writer has. Returns whether it is ours.

        An OSError means that the version was still absent after the last try.
        """
        for attempt in range(_CREATE_ATTEMPTS):
            try:
                self.storage.create(self.url(version.version), version.to_bytes())
                break
            except OSError as error:
                failure = error
            # An error does not mean that nothing was written, and a retry can collide with its own success.
            if (found := self.read(version.version)) is not None:
                if found.commit != version.commit:
                    return False
                break
            if not urls.is_remote(self.catalog) or attempt == _CREATE_ATTEMPTS - 1:
                raise failure
            time.sleep(random.uniform(0.05, 0.2) * 2**attempt)
        with suppress(OSError):
            self.storage.write(
                urls.join(self.catalog, HINT), _with_checksum({"version": version.version}), durable=False
            )
        return True

    def unwritable(self, error: OSError) -> CatalogError:
        if isinstance(error, NotAtomicError):
            return CatalogError(
                f"cannot write the catalog {self.catalog}: {error}, so it cannot create a file atomically and two "
                "writers could lose a release. Keep the catalog on a POSIX disk, or on an object store with "
                "conditional writes."
            )
        return CatalogError(
            f"cannot write the catalog {self.catalog}: {explain(error)}. Its previous version is intact. Check "
            "permissions and free space, and run again."
        )
