"""Where an export may write: never over a source, nor into one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import ujson

from virtualref.errors import ExportError, explain
from virtualref.formats.registry import formats
from virtualref.formats.scan import open_source
from virtualref.model.source import Scope
from virtualref.storage import Storage, urls


def check_apart(url: str, protected: Iterable[str]) -> None:
    """Raise ExportError if the file or folder `url` is, holds or lies in one of the `protected` ones."""
    place, server = urls.place(url), urls.server(url)
    for other in protected:
        found, servers = urls.place(other), {server, urls.server(other)} - {""}
        if len(servers) < 2 and (urls.is_under(place, found) or urls.is_under(found, place)):
            raise ExportError(
                f"cannot write {url}: that would change {other}, from which this dataset is read. Nothing was changed. "
                "Choose another path."
            )


def data_format_at(url: str, storage: Storage) -> str | None:
    """Return the title of the format of the data file at `url`, or None if there is no such file."""
    with suppress(FileNotFoundError), open_source(url, storage, Scope()) as opened:
        if opened.stamp.size:
            return next((kind.title for kind in formats() if kind.recognises(opened)), None)
    return None


def write_references(url: str, storage: Storage, references: Mapping[str, Any]) -> None:
    """Never over a data file, which a command would replace if its arguments were swapped."""
    try:
        if title := data_format_at(url, storage):
            raise ExportError(f"cannot write {url}: it is a data file ({title}). Choose another path.")
        storage.write(url, ujson.dumps(references, escape_forward_slashes=False).encode())
    except OSError as error:
        raise ExportError(f"cannot write {url}: {explain(error)}. Choose another path.") from error
