"""The checksums with which Icechunk detects that a file has changed since it was exported."""

import math
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import zarr

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, Remedy, Wording, code_of, explain, listed, option_name, remedies_of
from virtualref.export.icechunk_places import container_store, default_prefix, import_icechunk, location_of
from virtualref.export.manifest.choice import Export
from virtualref.export.manifest.freshness import check_fresh
from virtualref.export.manifest.plan import ChunkRanges
from virtualref.export.remedies import COPY_THE_DATA, STORAGE_OPTIONS, TO_JSON
from virtualref.model.source import Source, Stamp
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import unmarked
from virtualref.storage.stamps import HASHED, store_stamp

Checksum = dict[str, Any]  # keyword arguments of VirtualChunkSpec
# For a file that was not there to be stamped. No file has this ETag, so every read fails.
_UNREADABLE: Checksum = {"etag_checksum": "absent"}
# The ways to write an ETag. Icechunk takes one pair of quotes off, and HTTP needs the other pair.
_ETAG_TEMPLATES = ('""{}""', "{}")


class Checksums:
    """The checksums of an export's files, which make Icechunk reject a chunk once its file has changed.

    A checksum is the file's ETag where Icechunk is seen to enforce that. Otherwise it is the modification time, with
    which Icechunk rejects only a file of a later second. Icechunk reads GCS through the XML API, whose ETags are not
    those that gcsfs gives.
    """

    def __init__(self, export: Export, context: ReadContext) -> None:
        self._context = context
        self._stamps = check_fresh(export, context)
        self._listing = lru_cache(maxsize=16)(self._list_store)
        self._etag_templates: dict[str, str | None] = {}  # by the prefix of a container

        # The stamp that a catalog has recorded has no time, and the stamp that confirms it may have none either.
        without_time = [
            source for source, stamp in self._stamps.items() if stamp.modified is None and _needs_modified_time(source)
        ]
        present = context.storage.stamps({source.url for source in without_time})
        for source in without_time:
            self._stamps[source] = self._confirm_stamp(source, present[source.url])

        # Each file gets its checksum here, so that any error comes before anything is written.
        files: set[Source] = set()
        for plan in export.plans.values():
            files.update(source for source, is_store in plan.sources.items() if not is_store)
        self._absent = self._find_absent(files)
        self._by_file = {source: self._file_checksum(source) for source in sorted(files, key=attrgetter("url"))}

    def notes(self) -> list[str]:
        """Return the sentence that names the absent files, or no sentence if all files are there."""
        if not self._absent:
            return []
        absent = listed(sorted({source.url for source in self._absent}))
        return [f"Readers get an error for {absent}, until an export finds each in its place again."]

    def for_chunks(self, chunks: ChunkRanges) -> Checksum:
        """Return the checksum of the file, or of the object in a store, that holds some chunks."""
        if not chunks.key:
            return self._by_file[chunks.source]
        if chunks.source not in self._stamps:
            return _UNREADABLE
        stamp = self._listing(chunks.source).get(chunks.key)
        if stamp is None:
            return _UNREADABLE
        return self._stamp_checksum(chunks.source, chunks.url, stamp)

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
            example = min(file.url for file in absent)
            raise ExportError(
                f"cannot export to Icechunk: none of the files is there, such as {example}, "
                "so readers could not detect a change. Nothing was written.",
                code="file-not-found",
                facts={"url": example},
                remedies=[
                    Remedy("Restore the files, or export on a machine that has them."),
                    Remedy("If only readers have the files, name their folder with ", option_name("remap"), "."),
                ],
            )
        return absent

    def _remapped_folder(self, source: Source) -> str | None:
        """Return the folder in which the user has said that readers find a source, or None if there is none."""
        folders = (new for _, new in self._context.remap if urls.is_under(source.url, new))
        return max(folders, key=len, default="" if source.is_remapped else None)

    def _file_checksum(self, source: Source) -> Checksum:
        """Return the checksum of a source that is a single file, whether or not it is there."""
        if source in self._absent:
            return _UNREADABLE  # its time alone would let any older file pass for it
        if source not in self._stamps:
            return _checksum_of_absent(source)
        return self._stamp_checksum(source, urls.without_caches(source.url), self._stamps[source])

    def _stamp_checksum(self, source: Source, url: str, stamp: Stamp) -> Checksum:
        """Return the checksum of a source, or of one object of it, that lies at `url` and has this stamp."""
        if not stamp.size:
            return _UNREADABLE
        if urls.protocol(url) == "s3":
            return {"etag_checksum": stamp.token}
        tag = self._expected_etag(source, url, stamp)
        if tag is not None and (template := self._etag_template(url, tag)) is not None:
            return {"etag_checksum": template.format(tag)}
        if urls.is_local(url):
            return _not_after_nanoseconds(stamp.token)
        if stamp.modified is not None:
            return _not_after(math.ceil(stamp.modified))
        raise ExportError(
            f"cannot export to Icechunk: the server gives {url} no modification time, and no ETag that Icechunk can "
            "check, so readers would get wrong values once the file changes.",
            facts={"url": url},
            remedies=[COPY_THE_DATA, Remedy("Move the files to storage that has modification times or ETags.")],
        )

    def _expected_etag(self, source: Source, url: str, stamp: Stamp) -> str | None:
        """Return the ETag that Icechunk should find for a file that has this stamp, if it has one."""
        if urls.is_local(url):
            try:
                inode = os.stat(url).st_ino
            except OSError as error:
                raise _no_stamp_error(source, error) from error
            # This is how object_store, the library that Icechunk reads with, makes the ETag of a local file.
            microseconds = int(stamp.token) // 1000
            return f"{inode:x}-{microseconds:x}-{stamp.size:x}"
        is_tagged = stamp.token and stamp.token != str(stamp.modified) and not stamp.token.startswith(HASHED)
        return stamp.token if is_tagged else None

    def _etag_template(self, url: str, tag: str) -> str | None:
        """Return how ETags must be written for a file's container, which is tried out once.

        Return None if ETags are weak or ignored there.
        """
        if not (urls.is_local(url) or urls.is_http(url)):
            return None
        prefix = default_prefix(location_of(url))
        if prefix not in self._etag_templates:
            is_read = partial(_reads_with_etag, url, self._context.storage)
            accepted = next((template for template in _ETAG_TEMPLATES if is_read(template.format(tag))), None)
            is_enforced = accepted is not None and not is_read(accepted.format(f"not-{tag}"))
            self._etag_templates[prefix] = accepted if is_enforced else None
        return self._etag_templates[prefix]

    def _confirm_stamp(self, source: Source, present: Stamp | OSError) -> Stamp:
        """Return a source's present stamp. Raise ExportError if there is none, or the source has changed."""
        try:
            if isinstance(present, OSError):
                raise present
            if present != self._stamps[source] and present != self._context.reader.current_stamp(source):
                raise OSError("it keeps changing")
            return present
        except OSError as error:
            raise _no_stamp_error(source, error) from error

    def _list_store(self, source: Source) -> Mapping[str, Stamp | None]:
        """Return the stamps of the objects in a source that is a store, by key."""
        try:
            listing = self._context.storage.list(source.url, recursive=True)
        except OSError as error:
            raise _no_stamp_error(source, error) from error
        self._confirm_stamp(source, store_stamp(listing))
        return listing


def _needs_modified_time(source: Source) -> bool:
    """Return whether a source's checksum may have to be a time that its stamp's token does not give."""
    return urls.protocol(urls.without_caches(source.url)) not in ("file", "s3")


def _not_after(seconds: int) -> Checksum:
    """Return the checksum that rejects a file modified after a time.

    Icechunk keeps whole seconds, so the caller must round the time up.
    """
    return {"last_updated_at_checksum": datetime.fromtimestamp(seconds, UTC)}


def _not_after_nanoseconds(token: str) -> Checksum:
    """Return the checksum for a local file's token, which is its modification time in nanoseconds."""
    return _not_after(-(-int(token) // 10**9))


def _checksum_of_absent(source: Source) -> Checksum:
    """Return the checksum of a file that is not here, from its recorded stamp.

    The file must match that checksum where the reader is, or when it is back on S3. Raise ExportError if the recorded
    stamp does not give a checksum.
    """
    url = urls.without_caches(source.url)
    token = unmarked(source.stamp).token
    if urls.protocol(url) == "s3":
        return {"etag_checksum": token} if token else _UNREADABLE
    if urls.is_local(url) and token.isdigit():
        return _not_after_nanoseconds(token)
    raise _no_stamp_error(source, OSError("there is no such file to be reached from here"))


def _reads_with_etag(url: str, storage: Storage, etag: str) -> bool:
    """Return whether Icechunk reads a file's first byte when it expects this ETag."""
    icechunk = import_icechunk()
    location = location_of(url)
    prefix = default_prefix(location)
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


def _no_stamp_error(source: Source, error: OSError) -> ExportError:
    """Return the error for a source whose present stamp cannot be found out."""
    return ExportError(
        Wording(f"cannot export to Icechunk: it needs the present stamp of {source.url}, but ", explain(error), "."),
        code=code_of(error, "storage-failed"),
        facts={"url": source.url},
        remedies=[
            *remedies_of(error),
            Remedy("Check ", STORAGE_OPTIONS, "."),
            Remedy("Restore the file."),
            Remedy("Export with ", TO_JSON, "."),
            Remedy("Drop the file.", loses=True),
        ],
    )
