"""Which version of each file an export refers to, in Icechunk's terms."""

import math
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import zarr

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, explain, listed
from virtualref.export.icechunk_places import container_store, import_icechunk, location_of, top_of
from virtualref.export.manifest.choice import Export
from virtualref.export.manifest.freshness import check_fresh
from virtualref.export.manifest.plan import ChunkRanges
from virtualref.model.source import Source, Stamp
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import unmarked
from virtualref.storage.stamps import HASHED, store_stamp

Checksum = dict[str, Any]  # as keywords of VirtualChunkSpec
_UNREADABLE: Checksum = {"etag_checksum": "absent"}  # for what was not there to be stamped. No file has this ETag
_SPELLINGS = ('""{}""', "{}")  # of an ETag. Icechunk takes one pair of quotes off, and HTTP needs the other


class Checksums:
    """What makes Icechunk refuse a chunk once its file has changed.

    That is the file's ETag where Icechunk can be seen to enforce it. Otherwise it is the modification time, with which
    Icechunk refuses only a file of a later second. It reads GCS through the XML API, whose ETags are not those that
    gcsfs gives.
    """

    def __init__(self, export: Export, readable: ReadContext) -> None:
        self._readable = readable
        self._stamps = check_fresh(export, readable)
        self._listing = lru_cache(maxsize=16)(self._list)
        self._spellings: dict[str, str | None] = {}  # by container, how Icechunk wants an ETag there
        # The stamp that a catalog has recorded lacks the time, and so may the one that confirms it.
        timeless = [source for source, stamp in self._stamps.items() if stamp.modified is None and _is_timed(source)]
        present = readable.storage.stamps({source.url for source in timeless})
        self._stamps |= {source: self._confirmed(source, present[source.url]) for source in timeless}
        # Each file gets its checksum now, so that a refusal comes before anything is written.
        files = {source for plan in export.plans.values() for source, is_store in plan.sources.items() if not is_store}
        self._absent = self._find_absent(files)
        self._of_files = {source: self._of_file(source) for source in sorted(files, key=attrgetter("url"))}
        if self._absent and readable.tell:
            absent = listed(sorted({source.url for source in self._absent}))
            readable.tell(f"Readers get an error for {absent}, until an export finds each in its place again.")

    def of(self, chunks: ChunkRanges) -> Checksum:
        if not chunks.key:
            return self._of_files[chunks.source]
        stamp = self._listing(chunks.source).get(chunks.key) if chunks.source in self._stamps else None
        return _UNREADABLE if stamp is None else self._from_stamp(chunks.source, chunks.url, stamp)

    def _find_absent(self, files: set[Source]) -> set[Source]:
        """Return the local files that should be here and are not. Raise ExportError if that is all the files.

        A folder that `remap` names may exist only for the reader, unless some file is found in it here.
        """
        local = [source for source in files if urls.is_local(urls.without_caches(source.url))]
        missing = [source for source in local if source not in self._stamps]
        if not missing:
            return set()
        folders_here = {None, *(self._remapped_folder(source) for source in local if source in self._stamps)}
        absent = {source for source in missing if self._remapped_folder(source) in folders_here}
        if absent == files:
            raise ExportError(
                f"cannot export to Icechunk: none of the files is there, such as {min(file.url for file in absent)}, "
                "so readers could not tell whether one has changed. Nothing was written. Restore the files, or export "
                "where they are. If only readers have them, name their folder with remap (--remap OLD=NEW)."
            )
        return absent

    def _remapped_folder(self, source: Source) -> str | None:
        """Return the folder in which the user has said that readers find a source, or None if there is none."""
        folders = (new for _, new in self._readable.remap if urls.is_under(source.url, new))
        return max(folders, key=len, default="" if source.is_remapped else None)

    def _of_file(self, source: Source) -> Checksum:
        if source in self._absent:
            return _UNREADABLE  # its time alone would let any older file pass for it
        if source not in self._stamps:
            return _checksum_of_absent(source)
        return self._from_stamp(source, urls.without_caches(source.url), self._stamps[source])

    def _from_stamp(self, source: Source, url: str, stamp: Stamp) -> Checksum:
        """Return the checksum of a source, or of one object of it, that lies at `url` and has this stamp."""
        if not stamp.size:
            return _UNREADABLE
        if urls.protocol(url) == "s3":
            return {"etag_checksum": stamp.token}
        tag = self._tag(source, url, stamp)
        if tag is not None and (spelling := self._spelling(url, tag)) is not None:
            return {"etag_checksum": spelling.format(tag)}
        if urls.is_local(url):
            return _not_after_nanoseconds(stamp.token)
        if stamp.modified is not None:
            return _not_after(math.ceil(stamp.modified))
        raise ExportError(
            f"cannot export to Icechunk: the server gives {url} no modification time, and no ETag that Icechunk can "
            "check. So readers would get wrong values once the file changes. Copy the data with materialize, or move "
            "the files to storage that has times or ETags."
        )

    def _tag(self, source: Source, url: str, stamp: Stamp) -> str | None:
        """Return the ETag that Icechunk should find for a file that has this stamp, if it has one."""
        if urls.is_local(url):
            try:
                inode = os.stat(url).st_ino
            except OSError as error:
                raise _unstamped(source, error) from error
            return f"{inode:x}-{int(stamp.token) // 1000:x}-{stamp.size:x}"  # as its library, object_store, makes it
        is_tagged = stamp.token and stamp.token != str(stamp.modified) and not stamp.token.startswith(HASHED)
        return stamp.token if is_tagged else None

    def _spelling(self, url: str, tag: str) -> str | None:
        """Find how Icechunk wants ETags in a file's container. None if they are weak or ignored there."""
        if not (urls.is_local(url) or urls.is_http(url)):
            return None
        prefix = top_of(location_of(url))
        if prefix not in self._spellings:
            is_read = partial(_is_read, url, self._readable.storage)
            accepted = next((spelling for spelling in _SPELLINGS if is_read(spelling.format(tag))), None)
            is_enforced = accepted is not None and not is_read(accepted.format(f"not-{tag}"))
            self._spellings[prefix] = accepted if is_enforced else None
        return self._spellings[prefix]

    def _confirmed(self, source: Source, present: Stamp | OSError) -> Stamp:
        try:
            if isinstance(present, OSError):
                raise present
            if present != self._stamps[source] and present != self._readable.reader.current_stamp(source):
                raise OSError("it keeps changing")
            return present
        except OSError as error:
            raise _unstamped(source, error) from error

    def _list(self, source: Source) -> Mapping[str, Stamp | None]:
        try:
            listing = self._readable.storage.list(source.url, recursive=True)
        except OSError as error:
            raise _unstamped(source, error) from error
        self._confirmed(source, store_stamp(listing))
        return listing


def _is_timed(source: Source) -> bool:
    return urls.protocol(urls.without_caches(source.url)) not in ("file", "s3")


def _not_after(seconds: int) -> Checksum:
    """Icechunk keeps whole seconds and refuses a file modified after them, so a time must be rounded up."""
    return {"last_updated_at_checksum": datetime.fromtimestamp(seconds, UTC)}


def _not_after_nanoseconds(token: str) -> Checksum:
    """Take the token of a local file, which is its modification time in nanoseconds."""
    return _not_after(-(-int(token) // 10**9))


def _checksum_of_absent(source: Source) -> Checksum:
    """Return what the file must have where the reader is, or when it is back on S3, if its recorded stamp tells."""
    url = urls.without_caches(source.url)
    token = unmarked(source.stamp).token
    if urls.protocol(url) == "s3":
        return {"etag_checksum": token} if token else _UNREADABLE
    if urls.is_local(url) and token.isdigit():
        return _not_after_nanoseconds(token)
    raise _unstamped(source, OSError("there is no such file to be reached from here"))


def _is_read(url: str, storage: Storage, etag: str) -> bool:
    """Tell whether Icechunk reads a file's first byte under this ETag."""
    icechunk = import_icechunk()
    location = location_of(url)
    prefix = top_of(location)
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, container_store(prefix, storage)))
    access = icechunk.credentials.LocalFileSystemAccess if urls.is_local(url) else icechunk.credentials.HttpAccess
    repository = icechunk.Repository.create(
        icechunk.in_memory_storage(), config, authorize_virtual_chunk_access={prefix: access}
    )
    store = repository.writable_session("main").store
    array = zarr.create_array(store, name="byte", shape=(1,), dtype="u1", compressors=None)
    store.set_virtual_ref("byte/c/0", location, offset=0, length=1, checksum=etag)
    try:
        array[0]
    except icechunk.IcechunkError:
        return False
    return True


def _unstamped(source: Source, error: OSError) -> ExportError:
    return ExportError(
        f"cannot export to Icechunk: it needs the present stamp of {source.url}, but {explain(error)}. "
        "Check storage_options, restore or drop the file, or use to_json."
    )
