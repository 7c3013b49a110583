"""Finding the sidecars of TIFFs with few requests.

A listing that is at hand answers for all its files. Otherwise a local folder is listed unless it is large, an object
store is asked for the keys that begin like the TIFF's, and elsewhere each name is asked for. For a reader, a server's
folder is listed if many of its TIFFs are read, and their append went by its listing.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from glob import has_magic
from itertools import islice
from urllib.parse import quote

from virtualref.errors import explain
from virtualref.model.sidecars import SIDECAR_ENDINGS, Sidecars, sidecar_names, stem_of
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.access import Storage
from virtualref.storage.evidence import SETTLING_SECONDS

FolderListing = Mapping[str, Stamp | None]  # by URL, as `Storage.glob` gives it
Stamps = dict[str, Stamp]  # of one TIFF's sidecars, by name
_Folder = dict[str, tuple[str, Stamp | None]]  # each name that could be a sidecar's, and its stamp, by lower case

_OBJECT_STORES = ("s3", "gs", *urls.AZURE)
_ALWAYS_LISTED = 1000  # in a larger folder GDAL, too, asks for each name
_ENTRIES_PER_FILE = 100  # listing so many local entries costs about as much as asking for one TIFF's sidecars
_FEWEST_VISITS = 16
_FEWEST_REMOTE_VISITS = 4  # for fewer files, asking for each name costs less than a long page of links
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_NO_SUCH_NAME = "virtualref-absent-"  # before a sidecar's name, it makes one that no file has
_STEM = "/"  # stands for a TIFF's stem in a spelling. No file's name has it


def sibling(url: str, name: str) -> str:
    """Return the URL of another file in the same folder. On HTTP it keeps the query, which may let the client in."""
    if url.startswith("/"):
        return url[: url.rfind("/") + 1] + name
    own, *outer = urls.links(urls.without_caches(url))
    path = urls.without_query(own)
    folder = path[: path.rfind("/") + 1]
    if urls.is_http(own):
        return folder + quote(name, errors="surrogateescape") + own[len(path) :]
    return "::".join([folder + name, *outer])


class SidecarFinder:
    """Finds sidecars for one call, during which it lists no folder twice. It starts from the `listings` at hand."""

    def __init__(self, storage: Storage, listings: Iterable[FolderListing] = ()) -> None:
        self._storage = storage
        self._listed: dict[str, _Folder] = {}  # by the URL of each remote file whose siblings are known
        self._local: dict[str, _Folder] = {}  # by path
        self._served: dict[str, _Folder] = {}  # by URL, all names in a folder that was asked for. Empty if that failed
        self._forbidden: set[str] = set()  # the folders of object stores that may not be listed
        self._visits: Counter[str] = Counter()
        self._locks: dict[str, threading.Lock] = {}
        for listing in listings:
            self._note(listing)

    def find(self, recorded: Mapping[str, Sidecars]) -> dict[str, Stamps | OSError]:
        """Return the sidecars that each TIFF has now. Those that it had are asked for even if no listing shows them."""
        self._list_local_folders(recorded)
        found: dict[str, Stamps | OSError] = {}
        doubtful = []
        for url, sidecars in recorded.items():
            if self._folder_of(url) == {} and not sidecars.stamps:
                found[url] = {}
            else:
                doubtful.append(url)
        return found | self._storage.each(lambda url: self.find_one(url, recorded[url]), doubtful)

    def is_cheap(self, url: str) -> bool:
        """Tell whether looking for more kinds of sidecar takes no more requests."""
        return url in self._listed or not urls.is_remote(url) or _is_listed_by_prefix(url)

    def spellings(self, many: Collection[str]) -> frozenset[str] | None:
        """Return in short what the listings show beside some files, for `names_as_listed`. None if they do not tell."""
        if not all(urls.file_name(url).lower().endswith((".tif", ".tiff")) for url in many):
            return None
        self._list_local_folders(many)
        spellings = set()
        for url in many:
            folder = self._folder_of(url)
            if folder is None:
                return None
            stem = stem_of(urls.file_name(url))
            for name in _listed_sidecars(url, folder, is_placed=False):
                spellings.add(_STEM + name.removeprefix(stem) if name.startswith(stem) else name)
        return frozenset(spellings)

    def find_one(self, url: str, recorded: Sidecars) -> Stamps:
        """Return the sidecars that one TIFF has now, or raise OSError. Several threads may call this at once."""
        folder = self._folder_of(url)
        if folder is None and _is_listed_by_prefix(url):
            folder = self._list_by_prefix(url)
        elif folder is None and recorded.is_listed and self._is_often_visited(url):
            folder = self._list_served(url)
        if folder is None:
            listed = dict[str, Stamp | None].fromkeys(sidecar_names(urls.file_name(url), is_placed=recorded.is_placed))
        else:
            listed = _listed_sidecars(url, folder, is_placed=recorded.is_placed)
        stamps = {name: stamp for name, stamp in listed.items() if stamp is not None and stamp.token}
        unknown = [name for name in {**listed, **recorded.stamps} if name not in stamps]
        return stamps | self.ask(url, unknown)

    def ask(self, url: str, names: Iterable[str]) -> Stamps:
        """Return the stamps of those of the named siblings that exist. Raise OSError if the storage does not say."""
        if url.startswith("/"):
            folder = sibling(url, "")
            names = [name for name in names if os.access(folder + name, os.F_OK)]  # far quicker than a failing stat
            if not names:
                return {}
        outcomes = self._outcomes(url, names)
        refusals = {}
        for name, outcome in outcomes.items():
            if isinstance(outcome, PermissionError):
                refusals[name] = outcome
            elif isinstance(outcome, OSError) and not isinstance(outcome, _ABSENT):
                raise outcome
        if refusals:
            tells_absence = any(isinstance(outcome, FileNotFoundError) for outcome in outcomes.values())
            self._check_refusals(url, refusals, may_tell_absence=tells_absence or len(refusals) == 1)
        return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Stamp)}

    def _outcomes(self, url: str, names: Iterable[str]) -> dict[str, Stamp | OSError]:
        located = {sibling(url, name): name for name in names if urls.protocol(url) != "data"}
        return {located[sidecar]: outcome for sidecar, outcome in self._storage.each(self._stamp, located).items()}

    def _stamp(self, url: str) -> Stamp:
        """On HTTP it asks for a byte, since a refusal of HEAD proves nothing and would take a second request."""
        if urls.is_http(url):
            return self._storage.read_ranges(url, [(0, 1)])[1]
        return self._storage.stamp_of_file(url)

    def _check_refusals(self, url: str, refusals: Mapping[str, PermissionError], *, may_tell_absence: bool) -> None:
        """Raise PermissionError if anything shows that a sidecar which may not be read exists.

        A bucket that may not be listed, and a URL that is signed for one object, give 403 for whatever is absent. A
        server may also refuse all names that end alike.
        """
        folder = self._folder_of(url)
        if folder is None:
            folder = self._list_by_prefix(url) if _is_listed_by_prefix(url) else self._list_served(url)
        existing = [name for name in refusals if folder and folder.get(name.lower(), ("", None))[0] == name]
        if not existing and may_tell_absence:
            answers = self._outcomes(url, (_NO_SUCH_NAME + name for name in refusals))
            existing = [name for name in refusals if isinstance(answers[_NO_SUCH_NAME + name], FileNotFoundError)]
        if existing:
            cause = explain(refusals[existing[0]])
            raise PermissionError(f"{existing[0]} beside it exists, and must be made readable or removed: {cause}")

    def _is_often_visited(self, url: str) -> bool:
        folder = sibling(url, "")
        self._visits[folder] += 1
        return self._visits[folder] >= _FEWEST_REMOTE_VISITS

    def _list_served(self, url: str) -> _Folder | None:
        """List a remote TIFF's folder, once for all its files. Return None unless that shows the TIFF itself."""
        location = sibling(url, "")
        with self._locks.setdefault(location, threading.Lock()):
            if location not in self._served:
                try:
                    entries = self._storage.list(location)
                except OSError:
                    entries = {}
                stamps = {urls.decoded(url, key): stamp for key, stamp in entries.items()}
                self._served[location] = {name.lower(): (name, stamp) for name, stamp in stamps.items()}
        folder = self._served[location]
        return folder if urls.file_name(url).lower() in folder else None

    def _folder_of(self, url: str) -> _Folder | None:
        return self._local.get(sibling(url, "")) if url.startswith("/") else self._listed.get(url)

    def _note(self, listing: FolderListing) -> None:
        folders: dict[str, _Folder] = {}
        listed = {}
        for url, stamp in listing.items():
            folder = listed[url] = folders.setdefault(sibling(url, ""), {})
            name = urls.file_name(url)
            if name.lower().endswith(SIDECAR_ENDINGS):
                folder[name.lower()] = (name, stamp)
        self._listed.update(listed)  # at the end, so that no other thread finds a folder half filled

    def _list_by_prefix(self, url: str) -> _Folder | None:
        """Return None if the bucket may not be listed."""
        location = sibling(url, "")
        if location in self._forbidden:
            return None
        try:
            listing = self._storage.glob(sibling(url, stem_of(urls.file_name(url)) + "*"))
        except OSError as error:
            if isinstance(error.__cause__, PermissionError):
                self._forbidden.add(location)
            return None
        self._note(listing)
        return self._listed.get(url)

    def _list_local_folders(self, many: Iterable[str]) -> None:
        counts = Counter(sibling(url, "") for url in many if url.startswith("/"))
        for path in counts.keys() - self._local.keys():
            folder = _list_locally(path, max(_ALWAYS_LISTED, _ENTRIES_PER_FILE * counts[path]))
            if folder is not None:
                self._local[path] = folder


class LocalFolders:
    """Remembers which local folders hold possible sidecars, for a reader that comes to many of their files.

    A listing stands for as long as its folder keeps its modification time. Several threads may use this at once.
    """

    def __init__(self) -> None:
        self._visits: Counter[str] = Counter()
        self._listings: dict[str, tuple[int, _Folder]] = {}  # each with the folder's time before it was listed

    def candidates(self, path: str, *, is_placed: bool) -> Collection[str]:
        """Return the names that the sidecars of a local TIFF can have now. Raise OSError."""
        parent, _, name = path.rpartition("/")
        folder = self._listing(f"{parent}/")
        if folder is None:
            return sidecar_names(name, is_placed=is_placed)
        return _listed_sidecars(path, folder, is_placed=is_placed)

    def _listing(self, path: str) -> _Folder | None:
        if path in self._listings:
            modified, listed = self._listings[path]
            if os.stat(path).st_mtime_ns == modified:
                return listed
            self._listings.pop(path, None)
            self._visits[path] = 0
        self._visits[path] = visits = self._visits[path] + 1
        if visits < _FEWEST_VISITS or visits.bit_count() > 1:  # a large folder is tried again as the visits double
            return None
        status = os.stat(path)
        if time.time() - status.st_mtime < SETTLING_SECONDS:  # it could change again and keep this time
            return None
        folder = _list_locally(path, _ENTRIES_PER_FILE * visits)
        if folder is not None:
            self._listings[path] = (status.st_mtime_ns, folder)
        return folder


def _list_locally(path: str, limit: int) -> _Folder | None:
    """Return None if a folder has more entries than the limit, or cannot be listed. Its files may still be readable."""
    try:
        with os.scandir(path) as entries:
            names = [entry.name for entry in islice(entries, limit + 1)]
    except OSError:
        return None
    if len(names) > limit:
        return None
    return {name.lower(): (name, None) for name in names if name.lower().endswith(SIDECAR_ENDINGS)}


def names_as_listed(url: str, spellings: Iterable[str], *, is_placed: bool) -> list[str]:
    """Return the only names that a TIFF's sidecars can have, given the `SidecarFinder.spellings` of its append."""
    name = urls.file_name(url)
    heeded = {sidecar.lower() for sidecar in sidecar_names(name, is_placed=is_placed)}
    names = (spelling.replace(_STEM, stem_of(name)) for spelling in spellings)
    return sorted(name for name in names if name.lower() in heeded)


def _listed_sidecars(url: str, folder: _Folder, *, is_placed: bool) -> dict[str, Stamp | None]:
    if not folder:
        return {}
    names = map(str.lower, sidecar_names(urls.file_name(url), is_placed=is_placed))
    return dict(folder[name] for name in names if name in folder)


def _is_listed_by_prefix(url: str) -> bool:
    return urls.protocol(url) in _OBJECT_STORES and not has_magic(url)
