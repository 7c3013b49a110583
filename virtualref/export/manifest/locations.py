"""Which URLs an export may refer to: those that its reader takes for the same bytes, and that hold no secret."""

from collections.abc import Iterable

from virtualref.errors import ExportError
from virtualref.storage import urls

_WITHOUT_REFERENCES = "use to_store, or copy the data with materialize"


def check_locations(many: Iterable[str]) -> None:
    servers: dict[str, str] = {}
    for url in many:
        if url.startswith("/"):
            continue
        if urls.holds_secret(url := urls.without_caches(url)):
            raise ExportError(f"cannot export: {url} holds a secret, which no export stores. {urls.SECRET_ADVICE}")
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
