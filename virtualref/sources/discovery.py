"""From what a user names (globs, folders, files) to the URLs of sources."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import cast

from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls
from virtualref.storage.access import STORE_METADATA
from virtualref.storage.secrets import learn_secrets

# In a folder, everything is taken for data except hidden files and these.
SIDECARS = (".csv", ".json", ".log", ".md", ".md5", ".parquet", ".part", ".sha256", ".tmp", ".txt", ".vref", ".xml")
# A glob takes all that it matches, but for what lies beside GRIB files and TIFFs and is named after them.
COMPANIONS = (
    *(".idx", ".index", ".aux", ".aux.xml", ".msk", ".ovr", ".prj", ".rpb", ".rpc", "_rpc.txt", ".rrd", ".tab"),
    *(".tfw", ".tif.xml", ".tiff.xml", ".tifw", ".tiffw", ".wld"),
)
_TIFF_EXTENSION = re.compile(r"(?i)\**\.tiff?\*?$")

_REFERENCES = (".json", ".json.gz", ".json.zst", ".json.zstd", ".parq", ".parquet", ".vref")

_LOOKED_AT = 8

FoundFiles = dict[str, Stamp | OSError]
ListedStamps = dict[str, Stamp | None]  # by URL, as the storage lists it


def names_references(url: str) -> bool:
    """Whether a source is, by its name, a set of references and not a data file."""
    return url.lower().endswith(_REFERENCES)


def find_sources(
    named: list[str], storage: Storage, neighbours: dict[str, ListedStamps] | None = None
) -> list[FoundFiles]:
    """For each normalised name, its sources in order, each with its stamp or the reason why it has none.

    A glob or a folder may have none, and stands for itself if it cannot be listed.
    On an object store their stamps come from the listing. For each remote glob or folder whose listing also shows
    the sidecars of its TIFFs, `neighbours` gains that whole listing.
    """
    plain = storage.stamps(name for name in named if not storage.is_pattern(name))
    found: list[FoundFiles] = []
    for name in named:
        if name in plain and not _is_folder(name, plain[name]):
            found.append({name: plain[name]})
            continue
        try:
            listed, whole = _folder(name, storage) if name in plain else _glob(name, storage)
        except OSError as error:
            found.append({name: error})
            continue
        if neighbours is not None and any(_TIFF_EXTENSION.search(urls.file_name(url)) for url in whole):
            neighbours[name] = whole
        for url in [] if name.lower().endswith(COMPANIONS) else [u for u in listed if u.lower().endswith(COMPANIONS)]:
            del listed[url]
        # A folder may be a Zarr store, and an empty object may mark a folder.
        looked_up = storage.stamps(url for url, stamp in listed.items() if not (stamp and stamp.size and stamp.token))
        stamps = looked_up if len(looked_up) == len(listed) else cast(FoundFiles, listed | looked_up)
        for url in [url for url, stamp in looked_up.items() if type(stamp) is not Stamp and _is_folder(url, stamp)]:
            del stamps[url]
        found.append(_outermost(stamps) if "**" in name else stamps)
    learn_secrets(_answered_urls(named, found), storage)
    return found


def _answered_urls(named: list[str], listings: list[FoundFiles]) -> Iterator[str]:
    """Yield those URLs with a query for which a server has just answered: the files first, and then the other names."""
    queried = [(name, listing) for name, listing in zip(named, listings, strict=True) if "?" in name]
    for _, listing in queried:
        yield from (url for url, stamp in listing.items() if isinstance(stamp, Stamp))
    for name, listing in queried:
        if not listing or isinstance(listing.get(name), FileNotFoundError):
            yield name


def deeper_glob(name: str, storage: Storage) -> str:
    """For a folder or a glob that gave no source: a glob that looks deeper, if there are folders where it looks."""
    folder, _, last = name.rpartition("/") if storage.is_pattern(name) else (name, "", "*")
    if "**" in name or storage.is_pattern(folder):
        return ""
    with suppress(OSError):
        doubtful = [url for url, stamp in _folder(folder, storage)[0].items() if not (stamp and stamp.size)]
        if any(_is_folder(*item) for item in storage.stamps(doubtful[:_LOOKED_AT]).items()):
            return f"{folder}/**/{last}"
    return ""


def _outermost(found: FoundFiles) -> FoundFiles:
    """Without what lies within another source, as the parts of a Zarr store do."""

    @cache
    def is_inner(folder: str) -> bool:
        return bool(folder) and (folder in found or is_inner(folder.rpartition("/")[0]))

    return {url: stamp for url, stamp in found.items() if not is_inner(url.rpartition("/")[0])}


def _is_folder(url: str, stamp: Stamp | OSError) -> bool:
    return isinstance(stamp, IsADirectoryError) and not names_references(url)


def _folder(url: str, storage: Storage) -> tuple[ListedStamps, ListedStamps]:
    """Return what in a folder may be data; and if it is remote, all that is in it."""
    endings = SIDECARS + COMPANIONS
    entries = storage.list(url)
    data = {
        urls.join(url, key): stamp
        for key, stamp in entries.items()
        if not (key.startswith((".", "README")) or key.lower().endswith(endings) or key in STORE_METADATA)
    }
    if not urls.is_remote(url):
        return data, {}
    return data, {urls.join(url, key): stamp for key, stamp in entries.items()}


def _glob(pattern: str, storage: Storage) -> tuple[ListedStamps, ListedStamps]:
    """Return what a glob matches; and where the same requests show them, that with the sidecars of remote TIFFs."""
    if not urls.is_remote(pattern):
        return storage.glob(pattern), {}
    head, rest, tail = urls.split_pattern(pattern)
    last = rest.rpartition("/")[2]
    if _TIFF_EXTENSION.search(last):
        whole = storage.glob(head + _TIFF_EXTENSION.sub("*", rest) + tail)
        return {url: stamp for url, stamp in whole.items() if _is_named_like(url, last)}, whole
    whole = storage.glob(pattern)
    takes_any_extension = last.endswith("*") and "." not in last
    return dict(whole), whole if takes_any_extension else {}


def _is_named_like(url: str, pattern: str) -> bool:
    """As in `Storage.glob`, a name on HTTP matches with its escapes or without."""
    name = urls.file_name(url)
    return fnmatchcase(name, pattern) or fnmatchcase(name, urls.decoded(url, pattern))
