"""The places of files and repositories, in Icechunk's terms.

A *location* is the URL of a file that a virtual chunk refers to. A *container* is an entry in a repository's
configuration, which says how to reach all the locations that have one prefix.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from virtualref.errors import ExportError, Remedy, UsageError, install_extra
from virtualref.export.manifest.choice import Export
from virtualref.export.remedies import COPY_THE_DATA, READ_THROUGH_STORE, STORAGE_OPTIONS, TO_JSON
from virtualref.storage import Storage, urls

if TYPE_CHECKING:
    from virtualref.storage.s3 import S3Transport

# By protocol, the name of Icechunk's function that describes such a store.
_STORES = {
    "file": "local_filesystem_store",
    "s3": "s3_store",
    "gs": "gcs_store",
    "http": "http_store",
    "https": "http_store",
}


def import_icechunk() -> ModuleType:
    """Return the icechunk module. Raise ExportError if it is not installed."""
    try:
        import icechunk
    except ImportError as error:
        raise ExportError(
            "exporting to Icechunk needs the icechunk library, which needs Python 3.12 or later.",
            code="missing-library",
            remedies=[install_extra("icechunk")],
        ) from error
    return icechunk


def location_of(url: str) -> str:
    """Return Icechunk's location for a file: a URL in the strict sense, whose path is percent-encoded.

    Raise ExportError if Icechunk cannot refer to the file.
    """
    url = urls.without_caches(url)
    if urls.is_local(url):
        return f"file://{quote(url)}"
    has_query = urls.is_http(url) and "?" in url
    if urls.protocol(url) not in _STORES or has_query:
        raise ExportError(
            f"cannot export to Icechunk: it cannot refer to {url}, only to plain paths on {', '.join(_STORES)}.",
            facts={"url": url},
            remedies=[Remedy("Export with ", TO_JSON, "."), READ_THROUGH_STORE, COPY_THE_DATA],
        )
    if urls.is_http(url):
        return url
    origin = urls.origin(url)
    return origin + quote(url.removeprefix(origin))


def containers_for(export: Export, config: Any) -> list[str]:
    """Return the prefixes of the containers through which an export is read, whether or not `config` has them.

    Readers must authorize each prefix by name, so a new prefix shuts them out. Any folder may gain a sibling, as the
    folder of a year does. A new container is therefore a whole bucket or host, or a top-level folder of the disk.
    """
    # Icechunk takes the longest prefix that matches, and matches none that has an escape.
    known = sorted((prefix for prefix in config.virtual_chunk_containers or () if "%" not in prefix), key=len)
    sources = (item for plan in export.plans.values() for item in plan.sources.items())
    prefixes = set()
    for source, has_objects in dict.fromkeys(sources):
        location = location_of(source.url) + ("/" if has_objects else "")
        matching = [prefix for prefix in known if location.startswith(prefix)]
        prefixes.add(matching[-1] if matching else default_prefix(location))
    return sorted(prefixes)


def missing_containers(export: Export, config: Any) -> list[str]:
    """Return the prefixes of the containers that must be added to `config`."""
    configured = config.virtual_chunk_containers or ()
    return [prefix for prefix in containers_for(export, config) if prefix not in configured]


def default_prefix(location: str) -> str:
    """Return the prefix of a location's bucket, host or top-level folder.

    >>> default_prefix("file:///data/2024/01/a.nc"), default_prefix("s3://weather/2024/a.nc"), default_prefix("file:///a.nc")
    ('file:///data/', 's3://weather/', 'file:///')
    """
    if not location.startswith("file:"):
        return f"{urls.origin(location)}/"
    folder, slash, _ = location.removeprefix("file:///").partition("/")
    return f"file:///{folder}/" if slash and "%" not in folder else "file:///"


def container_call(prefix: str) -> str:
    """Return the line of Python that adds the container for a prefix to a repository's configuration."""
    argument = repr(prefix.removeprefix("file://")) if urls.is_local(prefix) else ""
    store = f"icechunk.{_STORES[urls.protocol(prefix)]}({argument})"
    return f"config.set_virtual_chunk_container(icechunk.VirtualChunkContainer({prefix!r}, {store}))"


def container_store(prefix: str, storage: Storage) -> Any:
    """Return Icechunk's description of how a container reaches its files.

    It holds no credentials, because each reader gives its own.
    """
    describe_store = getattr(import_icechunk(), _STORES[urls.protocol(prefix)])
    if urls.protocol(prefix) == "s3":
        server = _s3_server(storage)
        return describe_store(**server, s3_compatible=server["endpoint_url"] is not None)
    return describe_store(prefix.removeprefix("file://")) if urls.is_local(prefix) else describe_store()


def repository_storage(url: str, storage: Storage) -> Any:
    """Return Icechunk's storage for a repository that is local or on S3.

    On S3 it has the credentials that s3fs finds for the storage options. Icechunk would look only in the environment.
    """
    icechunk = import_icechunk()
    if urls.is_local(url):
        return icechunk.local_filesystem_storage(url)
    facts = {"destination": url}
    pass_a_session = Remedy("Open the repository yourself in Python, and pass a session to to_icechunk.")
    if urls.protocol(url) != "s3" or urls.is_chained(url):
        raise UsageError(f"{url} is neither local nor on S3.", facts=facts, remedies=[pass_a_session])
    transport = _s3_transport(storage)
    if transport.options.get("s3_additional_kwargs"):
        raise UsageError(
            f"cannot write {url} with s3_additional_kwargs, which Icechunk would not apply.",
            facts=facts,
            remedies=[pass_a_session],
        )
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    server = _s3_server(storage)
    keys = {}
    if credentials := transport.credentials():
        keys = {
            "access_key_id": credentials.access_key,
            "secret_access_key": credentials.secret_key,
            "session_token": credentials.token,
        }
    elif not server["anonymous"]:
        raise UsageError(
            f"there are no credentials for {url}.",
            facts=facts,
            remedies=[Remedy("Pass a profile, or a key and a secret, in ", STORAGE_OPTIONS, ".")],
        )
    return icechunk.s3_storage(bucket=bucket, prefix=prefix or None, **server, **keys)


def _s3_transport(storage: Storage) -> "S3Transport":
    """Return the transport with which a storage reaches S3."""
    return cast("S3Transport", storage.transport("s3://"))


def _s3_server(storage: Storage) -> dict[str, Any]:
    """Return the options that s3fs has for the server, as keyword arguments for Icechunk."""
    server = _s3_transport(storage).server()
    return server._asdict() | {
        "region": server.region or ("us-east-1" if server.endpoint_url else None),
        "allow_http": str(server.endpoint_url).startswith("http://"),
        "force_path_style": server.endpoint_url is not None,
    }
