"""Where an export may write: never over a source, nor into one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import ujson

from virtualref.errors import ExportError, explain
from virtualref.formats.registry import formats
from virtualref.formats.scan import open_source
from virtualref.model.sidecars import SIDECAR_ENDINGS, sidecar_names
from virtualref.model.source import Scope
from virtualref.storage import Storage, local, urls
from virtualref.storage.sidecars import sibling


def check_apart(url: str, protected: Iterable[str]) -> None:
    """Raise ExportError if the file or folder `url` is, holds or lies in one of the `protected` ones.

    The name of a sidecar of one is refused too, whether or not that exists.
    """
    may_be_sidecar = urls.file_name(url).lower().endswith(SIDECAR_ENDINGS)
    place = urls.place(url)
    server = urls.server(url)
    for other in protected:
        found = urls.place(other)
        servers = {server, urls.server(other)} - {""}
        if len(servers) > 1:
            continue
        if urls.is_under(place, found) or urls.is_under(found, place):
            raise ExportError(
                f"cannot write {url}: that would change {other}, from which this dataset is read. Nothing was changed. "
                "Choose another path."
            )
        if may_be_sidecar and place.lower() in _places_of_sidecars(other):
            raise ExportError(
                f"cannot write {url}: that is the name of a sidecar of {other}, from which this dataset is read. "
                "Nothing was changed. Choose another path."
            )


def _places_of_sidecars(url: str) -> set[str]:
    """Return in lower case each place where GDAL would look for a sidecar, if the file at `url` were a TIFF."""
    names = sidecar_names(urls.file_name(url), is_placed=False)
    return {urls.place(sibling(url, name)).lower() for name in names}


def data_format_at(url: str, storage: Storage) -> str | None:
    """Return the title of the format of the data file at `url`, or None if there is no such file."""
    with suppress(FileNotFoundError), open_source(url, storage, Scope()) as opened:
        if opened.stamp.size:
            return next((kind.title for kind in formats() if kind.recognises(opened)), None)
    return None


@contextmanager
def replacing_file(url: str, storage: Storage) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `url` whole, after clearing up what a killed export to `url` has left."""
    if urls.is_local(url):
        local.clear_leftovers(*os.path.split(url))
    with storage.writing(url) as file:
        if urls.is_local(url):
            local.hold(file)
        yield file


def write_references(url: str, storage: Storage, references: Mapping[str, Any]) -> None:
    """Never over a data file, which a command would replace if its arguments were swapped."""
    try:
        if title := data_format_at(url, storage):
            raise ExportError(f"cannot write {url}: it is a data file ({title}). Choose another path.")
        with replacing_file(url, storage) as file:
            file.write(ujson.dumps(references, escape_forward_slashes=False).encode())
    except OSError as error:
        raise ExportError(f"cannot write {url}: {explain(error)}. Choose another path.") from error
