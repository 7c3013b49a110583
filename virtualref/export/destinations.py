"""Where an export may write: never over a source, nor into one."""

import os
from collections.abc import Iterable
from contextlib import suppress

from virtualref.errors import ExportError, explain
from virtualref.model.source import Scope
from virtualref.scanners.files import open_candidate
from virtualref.scanners.formats import FORMATS
from virtualref.storage import Storage, urls


def check_apart(url: str, protected: Iterable[str]) -> None:
    """Raise ExportError if the file or folder `url` is, holds or lies in one of the `protected` ones."""
    place = _resolved(url)
    for other in protected:
        found = _resolved(other)
        if urls.is_under(place, found) or urls.is_under(found, place):
            raise ExportError(
                f"cannot write {url}: that would change {other}, from which this dataset is read. Nothing was changed. "
                "Choose another path."
            )


def write_references(url: str, storage: Storage, data: bytes) -> None:
    """Never over a data file, which a command would replace if its arguments were swapped."""
    try:
        with suppress(FileNotFoundError), open_candidate(url, storage, Scope()) as candidate:
            for kind in (kind for kind in FORMATS if candidate.stamp.size and kind.recognises(candidate)):
                raise ExportError(f"cannot write {url}: it is a data file ({kind.title}). Choose another path.")
        storage.write(url, data)
    except OSError as error:
        raise ExportError(f"cannot write {url}: {explain(error)}. Choose another path.") from error


def _resolved(url: str) -> str:
    url = url.rsplit("::", 1)[-1].removeprefix("file://") if urls.is_chained(url) else url
    return os.path.realpath(url) if urls.is_local(url) else url
