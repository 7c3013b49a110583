"""Replacing a folder of files that belong together, so that no reader takes a mix of old and new files for complete."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from virtualref.storage import local, urls
from virtualref.storage.access import Storage


def replacing(storage: Storage, url: str, keys: Collection[str], *, last: str) -> AbstractContextManager[str]:
    """Yield a local folder to fill. Its files replace those in the folder `url` if the block ends without an error.

    Parameters
    ----------
    keys
        The relative paths of the files that are in the folder `url` beforehand.
    last
        The name of the file whose presence shows readers that the folder is complete. It is deleted first and
        written last.
    """
    if urls.is_local(url):
        return _replacing_by_rename(storage, url, keys, last)
    return _replacing_by_upload(storage, url, keys, last)


@contextmanager
def _replacing_by_rename(storage: Storage, url: str, keys: Collection[str], last: str) -> Iterator[str]:
    """Do the work of `replacing` on a disk. The new files only have to be renamed there, which takes no space."""
    is_new = not os.path.lexists(url)
    local.clear_leftovers(url)
    old_keys = [key for key in keys if not urls.TEMPORARY.match(key)]  # any others belong to a running writer
    with local.temporary_folder(url) as new_folder:
        try:
            yield new_folder
            _replace_files(storage, new_folder, url, old_keys, last, os.renames)
        except BaseException:
            shutil.rmtree(url if is_new else new_folder, ignore_errors=True)
            raise


@contextmanager
def _replacing_by_upload(storage: Storage, url: str, keys: Collection[str], last: str) -> Iterator[str]:
    """Do the work of `replacing` on an object store.

    A store cannot rename a folder. So the old files are backed up locally, and are put back after a failure.
    """

    def copy(source: str, target: str) -> None:
        storage.write(target, storage.read(source), durable=False)

    with tempfile.TemporaryDirectory() as new_folder, tempfile.TemporaryDirectory() as backup:
        yield new_folder
        for key in keys:
            copy(urls.join(url, key), urls.join(backup, key))
        try:
            _replace_files(storage, new_folder, url, keys, last, copy)
        except BaseException:
            with suppress(OSError):
                new_keys = storage.list(new_folder, recursive=True)
                _replace_files(storage, backup, url, new_keys, last, copy)
            raise


def _replace_files(
    storage: Storage, source: str, target: str, old_keys: Collection[str], last: str, put: Callable[[str, str], None]
) -> None:
    """Put the files of the folder `source` in the folder `target`, and delete the old files that none replaces.

    `put` moves or copies one file. The file `last` is deleted first and put last.
    """
    new_keys = storage.list(source, recursive=True)
    storage.delete(urls.join(target, last))
    for key in old_keys:
        if key not in new_keys:
            storage.delete(urls.join(target, key))
    for key in sorted(new_keys, key=lambda key: key == last):
        put(urls.join(source, key), urls.join(target, key))
