"""Where files are, and which version of each, in Icechunk's terms."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from types import ModuleType
from typing import Any
from urllib.parse import quote

from virtualref.errors import ExportError, UsageError
from virtualref.export.choice import Export
from virtualref.export.freshness import check_fresh
from virtualref.export.plan import Ranges
from virtualref.export.view import View
from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls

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
    """What makes Icechunk refuse a chunk once its file has changed."""

    def __init__(self, export: Export, view: View) -> None:
        self._stamps, self._storage = check_fresh(export, view.reader), view.storage
        self._listing = lru_cache(maxsize=16)(self._list)

    def of(self, chunks: Ranges) -> dict[str, Any]:
        """As keywords of VirtualChunkSpec. A scan keeps no stamp for each object of a store, so those are today's."""
        stamp = self._listing(chunks.source.url).get(chunks.key) if chunks.key else self._stamps[chunks.source]
        return _checksum(chunks.url, stamp) if stamp and stamp.size and stamp.token else {}

    def _list(self, url: str) -> Mapping[str, Stamp | None]:
        try:
            return self._storage.list(url, recursive=True)
        except OSError:  # as on most HTTP servers
            return {}


def _checksum(url: str, stamp: Stamp) -> dict[str, Any]:
    """Icechunk keeps whole seconds and refuses a file modified after them, so a time is rounded up."""
    if urls.is_local(url):
        seconds = -(-int(stamp.token) // 10**9)
    elif re.fullmatch(r"\d+\.\d+", stamp.token):  # from a server that gives no ETag
        seconds = math.ceil(float(stamp.token))
    else:
        return {"etag_checksum": stamp.token}
    return {"last_updated_at_checksum": datetime.fromtimestamp(seconds, UTC)}


def location_of(url: str) -> str:
    """A location is a URL in the strict sense, whose path is percent-encoded."""
    if urls.is_local(url):
        return f"file://{quote(url)}"
    if urls.is_chained(url) or urls.protocol(url) not in _STORES or (urls.is_http(url) and "?" in url):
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
    for location in {location_of(source.url) + "/" * is_directory for source, is_directory in sources}:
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
    icechunk, options = import_icechunk(), storage.options
    if urls.is_local(url):
        return icechunk.local_filesystem_storage(url)
    if urls.protocol(url) != "s3" or urls.is_chained(url):
        raise UsageError(f"{url} is neither local nor on S3. Open the repository yourself, and pass a session.")
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    keys = {"access_key_id": "key", "secret_access_key": "secret", "session_token": "token"}
    credentials = {name: options[option] for name, option in keys.items() if options.get(option)}
    if not credentials and not options.get("anon"):
        credentials = {"from_env": True}
    return icechunk.s3_storage(bucket=bucket, prefix=prefix or None, **_s3_server(storage), **credentials)


def _s3_server(storage: Storage) -> dict[str, Any]:
    """s3fs's options in Icechunk's words."""
    client = storage.options.get("client_kwargs") or {}
    endpoint = storage.options.get("endpoint_url") or client.get("endpoint_url")
    return {
        "region": client.get("region_name") or ("us-east-1" if endpoint else None),
        "endpoint_url": endpoint,
        "allow_http": str(endpoint).startswith("http://"),
        "force_path_style": endpoint is not None,
        "anonymous": bool(storage.options.get("anon")),
    }
