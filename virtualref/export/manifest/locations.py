"""The URLs that an export may refer to: those that give its reader the same bytes, and that hold no secret."""

from collections.abc import Collection

from virtualref.errors import ExportError, Remedy, ScanError, Wording
from virtualref.export.remedies import COPY_THE_DATA, READ_THROUGH_STORE
from virtualref.storage import Storage, urls
from virtualref.storage.secrets import SECRET_REMEDIES, find_secrets


def check_locations(source_urls: Collection[str], storage: Storage) -> None:
    """Raise ExportError unless an export may refer to all these URLs. `storage` is that of the data."""
    remote = [urls.without_caches(url) for url in source_urls if not url.startswith("/")]
    _check_no_secret(remote, storage)
    first_by_protocol: dict[str, str] = {}
    for url in remote:
        if urls.is_chained(url):
            problem = "lies within another file, and neither fsspec's references nor Icechunk follow a chained URL"
            raise _location_error(url, problem, Remedy("Unpack it, and combine the unpacked files."))
        if urls.names_version(url):
            problem = "is one version of an object, and a reader of the export would not get that version"
            raise _location_error(url, problem, Remedy("Copy that version to a key of its own, and combine that."))
        server = urls.server(url)
        if not server:
            continue
        other_url = first_by_protocol.setdefault(urls.protocol(url), url)
        if urls.server(other_url) != server:
            problem = f"and {other_url} are on two servers, and fsspec would read both from the same server"
            raise _location_error(url, problem, Remedy("Export each server's files by themselves."))


def _location_error(url: str, problem: str, remedy: Remedy) -> ExportError:
    """Return the error for a URL that references cannot express. The problem continues a sentence after the URL."""
    return ExportError(
        f"cannot export: {url} {problem}.", facts={"url": url}, remedies=[remedy, READ_THROUGH_STORE, COPY_THE_DATA]
    )


def _check_no_secret(remote: list[str], storage: Storage) -> None:
    """Raise ExportError if any of these URLs holds a credential, or if that cannot be found out."""
    try:
        secrets = find_secrets(remote, storage)
    except ScanError as error:
        raise ExportError(
            Wording("cannot export: ", error.cause),
            code=error.code,
            facts=error.facts,
            details=error.details,
            remedies=error.remedies,
        ) from error
    if secrets:
        redacted_url = next(iter(secrets.values()))
        raise ExportError(
            f"cannot export: {redacted_url} holds a secret, which no export stores.",
            code="secret-in-url",
            facts={"url": redacted_url},
            remedies=SECRET_REMEDIES,
        )
