"""Which URLs an export may refer to: those that its reader takes for the same bytes, and that hold no secret."""

from collections.abc import Collection

from virtualref.errors import ExportError, ScanError
from virtualref.storage import Storage, urls
from virtualref.storage.secrets import find_secrets

_WITHOUT_REFERENCES = "use to_store, or copy the data with materialize"


def check_locations(many: Collection[str], storage: Storage) -> None:
    """Raise ExportError unless an export may refer to all these URLs. `storage` is that of the data."""
    remote = [urls.without_caches(url) for url in many if not url.startswith("/")]
    _check_no_secret(remote, storage)
    servers: dict[str, str] = {}
    for url in remote:
        if urls.is_chained(url):
            raise ExportError(
                f"cannot export: {url} lies within another file, and neither fsspec's references nor Icechunk follow "
                f"a chained URL. Unpack it and combine the unpacked files, {_WITHOUT_REFERENCES}."
            )
        if urls.names_version(url):
            raise ExportError(
                f"cannot export: {url} is one version of an object, and a reader of the export would not get that one. "
                f"Copy that version to a key of its own and combine that, {_WITHOUT_REFERENCES}."
            )
        if (server := urls.server(url)) and urls.server(other := servers.setdefault(urls.protocol(url), url)) != server:
            raise ExportError(
                f"cannot export: {url} and {other} are on two servers, and fsspec would read both from one. "
                f"Export each server's files by themselves, {_WITHOUT_REFERENCES}."
            )


def _check_no_secret(remote: list[str], storage: Storage) -> None:
    try:
        secrets = find_secrets(remote, storage)
    except ScanError as error:
        raise ExportError(f"cannot export: {error}") from error
    for shown in secrets.values():
        raise ExportError(f"cannot export: {shown} holds a secret, which no export stores. {urls.SECRET_ADVICE}")
