"""Which transport serves each protocol but the local disk's."""

from collections.abc import Callable, Mapping
from typing import Any

from virtualref.storage import urls
from virtualref.storage.azure import AzureTransport
from virtualref.storage.chains import ArchiveTransport, CacheTransport
from virtualref.storage.ftp import FtpTransport
from virtualref.storage.hosts import HostTransport
from virtualref.storage.http import HttpTransport
from virtualref.storage.options import by_protocol
from virtualref.storage.remote import RemoteTransport
from virtualref.storage.s3 import S3Transport
from virtualref.storage.transport import Transport, Wrapped

_PLAIN: dict[str, type[RemoteTransport]] = {
    **dict.fromkeys(urls.HOSTS, HostTransport),
    **dict.fromkeys(urls.AZURE, AzureTransport),
    "ftp": FtpTransport,
    "http": HttpTransport,
    "https": HttpTransport,
    "s3": S3Transport,
}


def transport_for(
    protocol: str, is_chained: bool, options: Mapping[str, Any], storage: Callable[[Mapping[str, Any]], Wrapped]
) -> Transport:
    """As in fsspec, flat options are for the first link of a chained URL."""
    if protocol in urls.CACHES:
        return CacheTransport(protocol, options, storage(by_protocol(options)))
    if is_chained and protocol in ("zip", "tar"):
        return ArchiveTransport(protocol, options, storage(by_protocol(options)))
    return (RemoteTransport if is_chained else _PLAIN.get(protocol, RemoteTransport))(protocol, options)
