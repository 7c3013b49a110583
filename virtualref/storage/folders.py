"""Replacing a folder of files that belong together."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from virtualref.storage import local, urls
from virtualref.storage.access import Storage


def replacing(storage: Storage, url: str, keys: Collection[str], *, last: str) -> AbstractContextManager[str]:
    """Gives a local folder to fill. It takes the place of the files `keys` in `url` if the block ends without an error.

    Readers take the folder for whole while it has the file `last`.
    """
    return (_renaming if urls.is_local(url) else _uploading)(storage, url, keys, last)


@contextmanager
def _renaming(storage: Storage, url: str, keys: Collection[str], last: str) -> Iterator[str]:
    """On a disk, the finished files only have to be renamed, which takes no space."""
    is_new = not os.path.lexists(url)
    local.clear_leftovers(url)
    finished = [key for key in keys if not urls.TEMPORARY.match(key)]  # any others are a running writer's
    with local.temporary_folder(url) as new:
        try:
            yield new
            _mirror(storage, new, url, finished, last, os.renames)
        except BaseException:
            shutil.rmtree(url if is_new else new, ignore_errors=True)
            raise


@contextmanager
def _uploading(storage: Storage, url: str, keys: Collection[str], last: str) -> Iterator[str]:
    """An object store cannot rename a folder. So the old files are kept here, to be put back after a failure."""

    def copy(source: str, target: str) -> None:
        storage.write(target, storage.read(source), durable=False)

    with tempfile.TemporaryDirectory() as new, tempfile.TemporaryDirectory() as old:
        yield new
        for key in keys:
            copy(urls.join(url, key), urls.join(old, key))
        try:
            _mirror(storage, new, url, keys, last, copy)
        except BaseException:
            with suppress(OSError):
                _mirror(storage, old, url, storage.list(new, recursive=True), last, copy)
            raise


def _mirror(
    storage: Storage, folder: str, url: str, present: Collection[str], last: str, put: Callable[[str, str], None]
) -> None:
    keys = storage.list(folder, recursive=True)
    for key in (last, *(key for key in present if key not in keys)):
        storage.delete(urls.join(url, key))
    for key in sorted(keys, key=lambda key: key == last):
        put(urls.join(folder, key), urls.join(url, key))
