"""Where files are, in Icechunk's terms."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from virtualref.errors import ExportError, UsageError
from virtualref.export.manifest.choice import Export
from virtualref.storage import Storage, urls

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


def containers_for(export: Export, config: Any) -> list[str]:
    """Return the prefixes of the containers through which the export is read, also those that `config` lacks.

    Readers must authorize each prefix by name, so a new one shuts them out. Any folder may gain a sibling, as a year
    does. So a new container is a whole bucket or host, or a top-level folder of the disk.
    """
    # Icechunk takes the longest prefix that matches, and matches none that has an escape.
    known = sorted((prefix for prefix in config.virtual_chunk_containers or () if "%" not in prefix), key=len)
    sources = (item for plan in export.plans.values() for item in plan.sources.items())
    prefixes = set()
    for source, has_objects in dict.fromkeys(sources):
        location = location_of(source.url) + ("/" if has_objects else "")
        matching = [prefix for prefix in known if location.startswith(prefix)]
        prefixes.add(matching[-1] if matching else top_of(location))
    return sorted(prefixes)


def missing_containers(export: Export, config: Any) -> list[str]:
    """Return the prefixes of the containers that must be added to `config`."""
    return [
        prefix for prefix in containers_for(export, config) if prefix not in (config.virtual_chunk_containers or ())
    ]


def top_of(location: str) -> str:
    """Return the prefix of a location's bucket, host or top-level folder.

    >>> top_of("file:///data/2024/01/a.nc"), top_of("s3://weather/2024/a.nc"), top_of("file:///a.nc")
    ('file:///data/', 's3://weather/', 'file:///')
    """
    if not location.startswith("file:"):
        return f"{urls.origin(location)}/"
    folder, slash, _ = location.removeprefix("file:///").partition("/")
    return f"file:///{folder}/" if slash and "%" not in folder else "file:///"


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
    server = _s3_server(storage)
    keys = {}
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
