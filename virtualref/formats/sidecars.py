"""Deciding whether the sidecars of a TIFF still say what they said when it was scanned.

Their stamps decide where they are as recorded. Otherwise a new scan does, so that new statistics in an `.aux.xml`, or
a copy of a world file, make nothing stale.
"""

from collections.abc import Collection, Mapping
from typing import Any

from virtualref.errors import ReadError, ScanError, StaleSourceError, explain, listed
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.model.sidecars import Sidecars, parse_sidecars, sidecar_names
from virtualref.model.source import Source
from virtualref.storage import Storage, urls
from virtualref.storage.sidecars import LocalFolders, SidecarFinder, Stamps, ask_for_sidecars


def changed_sidecars(recorded: Mapping[str, str], finder: SidecarFinder) -> dict[str, Stamps | OSError]:
    """Return the sidecars of each TIFF that has others than its `Source.sidecars` say, or why that cannot be told."""
    parsed = {url: parse_sidecars(text) for url, text in recorded.items()}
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


class SidecarWatch:
    """Checks sidecars for a reader.

    It looks beside a local file at each read. Of a remote file it asks once, and only for the sidecars that its values
    depend on, since looking for new ones would multiply the requests of every read.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._folders = LocalFolders()
        self._accepted: dict[tuple[str, str], Stamps] = {}  # by URL and record, the last stamps that passed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage,)

    def check_sidecars(self, source: Source) -> None:
        """Raise StaleSourceError if a source's sidecars no longer say what was recorded, or OSError."""
        key = (source.url, source.sidecars)
        recorded = parse_sidecars(source.sidecars)
        if not urls.is_remote(source.url):
            stamps = self._look(source.url, recorded)
        elif recorded.effect and key not in self._accepted:
            stamps = ask_for_sidecars(source.url, recorded.stamps, self.storage)
        else:
            return
        if stamps != self._accepted.get(key, recorded.stamps):
            if error := _staleness(source.url, recorded, stamps, self.storage):
                self.storage.stamp(source.url)  # if the TIFF itself is gone, that is the error to raise
                raise error
            self._accepted[key] = stamps
        elif urls.is_remote(source.url):
            self._accepted[key] = stamps

    def has_same_sidecars(self, url: str, sidecars: str) -> bool:
        """Tell whether a local file's sidecars have stamps that are known to be right. Raise OSError."""
        recorded = parse_sidecars(sidecars)
        return self._look(url, recorded) == self._accepted.get((url, sidecars), recorded.stamps)

    def _look(self, url: str, recorded: Sidecars) -> Stamps:
        names: Collection[str]
        if url.startswith("/"):
            names = self._folders.candidates(url, is_placed=recorded.is_placed)
        else:
            names = sidecar_names(urls.file_name(url), is_placed=recorded.is_placed)
        return ask_for_sidecars(url, [*names, *recorded.stamps], self.storage)
