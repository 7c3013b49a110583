"""The places to which an export may write. It never writes over a source, nor into one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import ujson

from virtualref.export.remedies import CHOOSE_ANOTHER_PATH, destination_error, write_error
from virtualref.formats.registry import formats
from virtualref.formats.scan import open_source
from virtualref.model.sidecars import SIDECAR_ENDINGS, sidecar_names
from virtualref.model.source import Scope
from virtualref.storage import Storage, local, urls
from virtualref.storage.sidecars import sibling


def check_apart(url: str, protected: Iterable[str]) -> None:
    """Raise ExportError if the file or folder at `url` is a protected URL, contains such a URL or lies under one.

    The name of a protected file's sidecar is rejected too, whether or not that sidecar exists.
    """
    may_be_sidecar = urls.file_name(url).lower().endswith(SIDECAR_ENDINGS)
    place = urls.place(url)
    server = urls.server(url)
    for source_url in protected:
        source_place = urls.place(source_url)
        named_servers = {server, urls.server(source_url)} - {""}
        if len(named_servers) > 1:
            continue
        if urls.is_under(place, source_place) or urls.is_under(source_place, place):
            raise destination_error(url, f"that would change {source_url}, from which this dataset is read")
        if may_be_sidecar and place.lower() in _places_of_sidecars(source_url):
            problem = f"that is the name of a sidecar of {source_url}, from which this dataset is read"
            raise destination_error(url, problem)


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
    """Yield an open file that replaces `url` whole when the block ends.

    Any temporary files that a killed export to `url` has left are removed first.
    """
    if urls.is_local(url):
        local.clear_leftovers(*os.path.split(url))
    with storage.writing(url) as file:
        if urls.is_local(url):
            local.hold(file)
        yield file


def write_references(url: str, storage: Storage, references: Mapping[str, Any]) -> None:
    """Write Kerchunk references as a JSON file, which appears whole or not at all.

    Raise ExportError if there is a data file at `url`. A command whose arguments were swapped would destroy that file.
    """
    try:
        if title := data_format_at(url, storage):
            raise destination_error(url, f"it is a data file ({title})")
        with replacing_file(url, storage) as file:
            file.write(ujson.dumps(references, escape_forward_slashes=False).encode())
    except OSError as error:
        raise write_error(url, error, CHOOSE_ANOTHER_PATH) from error
