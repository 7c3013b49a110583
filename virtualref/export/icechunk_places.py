"""Where files are, and which version of each, in Icechunk's terms."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from virtualref.errors import ExportError, UsageError, explain
from virtualref.export.manifest.choice import Export
from virtualref.export.manifest.freshness import check_fresh
from virtualref.export.manifest.plan import Ranges
from virtualref.model.source import Source, Stamp
from virtualref.storage import Storage, urls
from virtualref.storage.stamps import HASHED, store_stamp
from virtualref.views.readable import Readable

if TYPE_CHECKING:
    from virtualref.storage.s3 import S3Transport

_STORES = {"file": "local_filesystem_store", "s3": "s3_store", "gs": "gcs_store", "http": "http_store"}
_STORES["https"] = _STORES["http"]


def import_icechunk() -> ModuleType:
    try:
        import icechunk
    except ImportError as error:
        raise ExportError(
            "exporting to Icechunk needs Python 3.12 or later, and virtualref installed with its [icechunk] extra"
        ) from error
    return icechunk


class Checksums:
    """What makes Icechunk refuse a chunk once its file has changed: the ETag on S3, and elsewhere the time.

    Icechunk sends If-Match without the quotes that HTTP requires, and reads GCS through the XML API, whose ETags are
    not those that gcsfs gives. A catalog has neither a remote file's time nor the stamps of a store's objects. So
    those are asked for now, and count only if the source is unchanged.
    """

    def __init__(self, export: Export, readable: Readable) -> None:
        self._stamps, self._readable = check_fresh(export, readable.reader), readable
        self._listing = lru_cache(maxsize=16)(self._list)
        has_objects = {source: flag for plan in export.plans.values() for source, flag in plan.sources.items()}
        timed = [source for source in self._stamps if _protocol(source.url) not in ("file", "s3")]
        asked = [source for source in self._stamps if has_objects[source] and _protocol(source.url) == "s3"] + timed
        now = readable.storage.stamps({source.url for source in asked})
        self._stamps |= {source: self._confirmed(source, now[source.url]) for source in asked}

    def of(self, chunks: Ranges) -> dict[str, Any]:
        """As keywords of VirtualChunkSpec."""
        stamp = self._listing(chunks.source).get(chunks.key) if chunks.key else self._stamps[chunks.source]
        return _checksum(chunks.url, stamp) if stamp and stamp.size and stamp.token else {}

    def _confirmed(self, source: Source, now: Stamp | OSError) -> Stamp:
        try:
            if isinstance(now, OSError):
                raise now
            if now not in (source.stamp, self._stamps[source]) and now != self._readable.reader.current_stamp(source):
                raise OSError("it keeps changing")
            return now
        except OSError as error:
            raise _unstamped(source, error) from error

    def _list(self, source: Source) -> Mapping[str, Stamp | None]:
        try:
            listing = self._readable.storage.list(source.url, recursive=True)
        except FileNotFoundError:  # the reader may be elsewhere
            return {}
        except OSError as error:
            raise _unstamped(source, error) from error
        self._confirmed(source, store_stamp(listing))
        return listing


def _unstamped(source: Source, error: OSError) -> ExportError:
    return ExportError(
        f"cannot export to Icechunk: it needs the present stamp of {source.url}, but {explain(error)}. "
        "Check storage_options, try again later, or use to_json."
    )


def _protocol(url: str) -> str:
    return urls.protocol(urls.without_caches(url))


def _checksum(url: str, stamp: Stamp) -> dict[str, Any]:
    """Icechunk keeps whole seconds and refuses a file modified after them, so a time is rounded up."""
    if urls.is_local(url):
        seconds = -(-int(stamp.token) // 10**9)
    elif urls.protocol(url) == "s3":
        return {"etag_checksum": stamp.token}
    elif stamp.modified is not None:
        seconds = math.ceil(stamp.modified)
    else:  # Icechunk takes one pair of quotes off
        return {} if stamp.token.startswith(HASHED) else {"etag_checksum": f'""{stamp.token}""'}
    return {"last_updated_at_checksum": datetime.fromtimestamp(seconds, UTC)}


def location_of(url: str) -> str:
    """A location is a URL in the strict sense, whose path is percent-encoded."""
    if urls.is_local(url := urls.without_caches(url)):
        return f"file://{quote(url)}"
    if urls.protocol(url) not in _STORES or (urls.is_http(url) and "?" in url):
        raise ExportError(
            f"cannot export to Icechunk: it cannot refer to {url}, only to plain paths on {', '.join(_STORES)}. "
            "Use to_json or to_store, or copy the data with materialize."
        )
    origin = urls.origin(url)
    return url if urls.is_http(url) else origin + quote(url.removeprefix(origin))


def missing_containers(export: Export, config: Any) -> list[str]:
    """The prefixes to add: for each disk, bucket or host, the deepest folder that holds all its files."""
    known = tuple(prefix for prefix in config.virtual_chunk_containers or () if "%" not in prefix)
    folders: dict[str, set[str]] = {}
    sources = (item for plan in export.plans.values() for item in plan.sources.items())
    for location in {location_of(source.url) + "/" * has_objects for source, has_objects in sources}:
        if not location.startswith(known):
            top = "/".join(location.split("/")[: 4 if location.startswith("file:") else 3])
            folders.setdefault(top, set()).add(location.rpartition("/")[0])
    return sorted(map(_common_folder, folders.values()))


def _common_folder(folders: Iterable[str]) -> str:
    shared = []
    for parts in zip(*(folder.split("/") for folder in folders), strict=False):
        if len(set(parts)) > 1 or "%" in parts[0]:  # Icechunk matches no location to a prefix with an escape
            break
        shared.append(parts[0])
    return "/".join(shared) + "/"


def container_call(prefix: str) -> str:
    argument = repr(prefix.removeprefix("file://")) if urls.is_local(prefix) else ""
    store = f"icechunk.{_STORES[urls.protocol(prefix)]}({argument})"
    return f"config.set_virtual_chunk_container(icechunk.VirtualChunkContainer({prefix!r}, {store}))"


def container_store(prefix: str, storage: Storage) -> Any:
    """How a container reaches its files. It holds no credentials: each reader gives its own."""
    make = getattr(import_icechunk(), _STORES[urls.protocol(prefix)])
    if urls.protocol(prefix) == "s3":
        server = _s3_server(storage)
        return make(**server, s3_compatible=server["endpoint_url"] is not None)
    return make(prefix.removeprefix("file://")) if urls.is_local(prefix) else make()


def repository_storage(url: str, storage: Storage) -> Any:
    """On S3, with the credentials that s3fs has for these options: Icechunk would look only in the environment."""
    icechunk = import_icechunk()
    if urls.is_local(url):
        return icechunk.local_filesystem_storage(url)
    way_out = "Open the repository yourself, and pass a session."
    if urls.protocol(url) != "s3" or urls.is_chained(url):
        raise UsageError(f"{url} is neither local nor on S3. {way_out}")
    if _s3(storage).options.get("s3_additional_kwargs"):
        raise UsageError(f"cannot write {url} with s3_additional_kwargs, which Icechunk would not apply. {way_out}")
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    server, keys = _s3_server(storage), {}
    if found := _s3(storage).credentials():
        keys = {"access_key_id": found.access_key, "secret_access_key": found.secret_key, "session_token": found.token}
    elif not server["anonymous"]:
        raise UsageError(
            f"there are no credentials for {url}. Pass a profile, or a key and a secret, in storage_options."
        )
    return icechunk.s3_storage(bucket=bucket, prefix=prefix or None, **server, **keys)


def _s3(storage: Storage) -> "S3Transport":
    return cast("S3Transport", storage.transport("s3://"))


def _s3_server(storage: Storage) -> dict[str, Any]:
    """s3fs's options in Icechunk's words."""
    server = _s3(storage).server()
    return server._asdict() | {
        "region": server.region or ("us-east-1" if server.endpoint_url else None),
        "allow_http": str(server.endpoint_url).startswith("http://"),
        "force_path_style": server.endpoint_url is not None,
    }
