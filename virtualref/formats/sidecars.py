"""Deciding whether the sidecars of a TIFF still say what they said when it was scanned.

Their stamps decide where they are as recorded. Otherwise a new scan does, so that new statistics in an `.aux.xml`, or
a copy of a world file, make nothing stale.
"""

import os
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from virtualref.errors import ReadError, ScanError, StaleSourceError, explain, listed
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.model.sidecars import Sidecars, parse_sidecars, sidecar_names
from virtualref.model.source import Source
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import time_in_token
from virtualref.storage.sidecars import LocalFolders, SidecarFinder, Stamps

REMEMBERED_SECONDS = 60.0  # for how long a reader goes by what it has found beside a remote file
_SidecarKey = tuple[str, str]  # a URL and its `Source.sidecars`


def changed_sidecars(recorded: Mapping[str, str], finder: SidecarFinder) -> dict[str, Stamps | OSError]:
    """Return the sidecars of each TIFF that has others than its `Source.sidecars` say, or why that cannot be told."""
    # A page of links may leave sidecars out. Reads rely on it to save requests, but this asks for each name.
    parsed = {url: parse_sidecars(text)._replace(is_listed=False) for url, text in recorded.items()}
    for url, text in recorded.items():
        if not text and not finder.is_cheap(url):
            parsed[url] = Sidecars({}, is_placed=True)
    return {url: stamps for url, stamps in finder.find(parsed).items() if stamps != parsed[url].stamps}


def cannot_tell(url: str, error: OSError) -> str:
    return f"cannot tell whether {url} has sidecars: {explain(error)}. Check storage_options, or try again later."


def sidecar_problems(recorded: Mapping[str, str], storage: Storage) -> dict[str, ReadError]:
    """Return an error for each TIFF whose sidecars, new ones included, no longer say what was recorded."""
    changed = changed_sidecars(recorded, SidecarFinder(storage))

    def problem(url: str) -> ReadError | None:
        stamps = changed[url]
        if isinstance(stamps, OSError):
            return ReadError(cannot_tell(url, stamps))
        return _staleness(url, parse_sidecars(recorded[url]), stamps, storage)

    return {url: error for url, error in storage.each(problem, changed).items() if isinstance(error, ReadError)}


def _staleness(url: str, recorded: Sidecars, stamps: Stamps, storage: Storage) -> StaleSourceError | None:
    """Return the error for a TIFF whose sidecars have other `stamps`, unless they have the same effect."""
    if not (stamps or recorded.effect):
        return None
    try:
        scan = scan_file(url, storage, ScanOptions(on_unsupported="skip"))
    except ScanError as error:
        return StaleSourceError(f"the sidecars of {url} have changed since it was scanned, and now: {error}")
    if parse_sidecars(scan.source.sidecars).effect == recorded.effect:
        return None
    names = [name for name in {**recorded.stamps, **stamps} if stamps.get(name) != recorded.stamps.get(name)]
    return StaleSourceError(
        f"{url} has other values, coordinates or units than when it was scanned, since {listed(names)} beside it "
        "came, changed or went. Append it again to take the new ones, or restore its sidecars."
    )


def check_sidecar_contents(source: Source, storage: Storage) -> None:
    """Raise StaleSourceError if a TIFF's sidecars say something else than was recorded, whatever their stamps."""
    recorded = parse_sidecars(source.sidecars)
    if recorded.stamps and _staleness(source.url, recorded, dict(recorded.stamps), storage):
        raise StaleSourceError(
            f"{source.url} has other values, coordinates or units than when it was scanned, though "
            f"{listed(list(recorded.stamps))} beside it kept the same size and time. Restore its sidecars, or append "
            "it with force=True (--force) to take the new ones."
        )


def with_time_of_sidecars(source: Source) -> Source:
    """Return a source that counts as modified when its sidecars were, if they are later and change what it holds."""
    modified = source.stamp.modified
    if modified is None or not parse_sidecars(source.sidecars).effect:
        return source
    return replace(source, stamp=replace(source.stamp, modified=max([modified, *sidecar_times(source)])))


def sidecar_times(source: Source) -> list[float]:
    """Return when the sidecars of a source were modified, as far as their stamps say."""
    stamps = parse_sidecars(source.sidecars).stamps.values()
    times = (time_in_token(source.url, stamp.token) for stamp in stamps)
    return [modified for modified in times if modified is not None]


class _RemoteLooks:
    """The listings and the checks of remote TIFFs that one process has made since a moment."""

    def __init__(self, storage: Storage) -> None:
        self.finder = SidecarFinder(storage)
        self.passed: set[_SidecarKey] = set()
        self.locks: dict[_SidecarKey, threading.Lock] = {}
        self._process = os.getpid()
        self._since = time.monotonic()

    def is_current(self) -> bool:
        return time.monotonic() - self._since < REMEMBERED_SECONDS and self._process == os.getpid()


class SidecarWatch:
    """Checks sidecars for a reader: beside a local file at each read, and beside a remote one once a minute."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._token = os.urandom(16)
        self._folders = LocalFolders()
        self._looks = _RemoteLooks(storage)
        self._accepted: dict[_SidecarKey, Stamps] = {}  # the last stamps that passed, where they are not those recorded

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_watch, (self._token, self.storage)

    def forget(self) -> None:
        """Have each remote file looked at again."""
        self._looks = _RemoteLooks(self.storage)

    def needs_requests(self, source: Source) -> bool:
        """Tell whether a check of a source would have to wait for remote storage."""
        return urls.is_remote(source.url) and (source.url, source.sidecars) not in self._current_looks().passed

    def check_sidecars(self, source: Source) -> None:
        """Raise StaleSourceError if a source's sidecars no longer say what was recorded, or OSError."""
        recorded = parse_sidecars(source.sidecars)
        if not urls.is_remote(source.url):
            self._judge(source, self._look_locally(source.url, recorded))
            return
        key = (source.url, source.sidecars)
        looks = self._current_looks()
        with looks.locks.setdefault(key, threading.Lock()):  # one thread looks, and the others use its answer
            if key not in looks.passed:
                self._judge(source, looks.finder.find_one(source.url, recorded))
                looks.passed.add(key)

    def has_same_sidecars(self, url: str, sidecars: str) -> bool:
        """Tell whether a local file's sidecars have stamps that are known to be right. Raise OSError."""
        recorded = parse_sidecars(sidecars)
        return self._look_locally(url, recorded) == self._accepted.get((url, sidecars), recorded.stamps)

    def _current_looks(self) -> _RemoteLooks:
        if not self._looks.is_current():
            self.forget()
        return self._looks

    def _judge(self, source: Source, stamps: Stamps) -> None:
        key = (source.url, source.sidecars)
        recorded = parse_sidecars(source.sidecars)
        if stamps == self._accepted.get(key, recorded.stamps):
            return
        if error := _staleness(source.url, recorded, stamps, self.storage):
            self.forget()  # the listing must not outlast the user's restoring the sidecars
            self.storage.stamp(source.url)  # if the TIFF itself is gone, that is the error to raise
            raise error
        self._accepted[key] = stamps

    def _look_locally(self, url: str, recorded: Sidecars) -> Stamps:
        names: Collection[str]
        if url.startswith("/"):
            names = self._folders.candidates(url, is_placed=recorded.is_placed)
        else:
            names = sidecar_names(urls.file_name(url), is_placed=recorded.is_placed)
        return self._looks.finder.ask(url, [*names, *recorded.stamps])


def _unpickled_watch(token: bytes, storage: Storage) -> SidecarWatch:
    """Return one watch for all copies in a process, or each task of a dask worker would look again."""
    watches = _watches_with(token)
    if not watches:
        watches.append(SidecarWatch(storage))
    return watches[0]


@lru_cache(maxsize=16)
def _watches_with(token: bytes) -> list[SidecarWatch]:
    return []
